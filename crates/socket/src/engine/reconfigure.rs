//! Replacing the options of a socket that is in use, as the C library does.
//!
//! As in libzmq, an endpoint keeps the options that concern its connections, such as security, the
//! largest message and heartbeats. Those that concern the socket and its queues apply at once.

use super::Engine;
use crate::Options;

impl Engine {
    pub(crate) fn set_options(&mut self, options: Options) {
        self.route_staged(false);
        self.filter.inverted = options.quirks.invert_matching;
        let queueing = |options: &Options| {
            (options.overflow, options.quirks.send_messages, options.quirks.receive_messages)
        };
        let affects_queues = queueing(&options) != queueing(&self.options);
        self.options = options;
        if affects_queues {
            self.update_queues();
        }
    }

    fn update_queues(&mut self) {
        let (sending, receiving) = (self.send_queue(), self.receive_queue(None));
        let marks = self.marks();
        for (_, peer) in &mut self.peers {
            peer.outbox.follow(&sending);
            if let Some(connection) = peer.connection() {
                connection.post_marks(marks);
            }
        }
        let held = self.attachments.iter_mut().filter_map(|(_, at)| at.held.as_mut());
        for queue in held.chain(self.channels.parked_queues()) {
            queue.follow(&sending);
        }
        self.inboxes.follow(&receiving);
        self.resume_reading();
    }
}
