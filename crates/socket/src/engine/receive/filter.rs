//! A subscriber's subscriptions. They are state, outside any queue, and each new peer gets them all.

use fanwire_zmtp::{Command, PrefixMap, SocketType, frame};

use crate::engine::Engine;
use crate::{Error, PeerId, Reason};
use fanwire_core::limits::MAX_PREFIX;

#[derive(Debug, Default)]
pub(in crate::engine) struct Filter {
    /// How often each prefix has been subscribed to.
    prefixes: PrefixMap<u64>,
    bytes: usize,
    shrunk: bool,
    /// Of a socket that has subscribers too, the peers that publish. Some may have gone.
    pub(in crate::engine) publishers: Vec<PeerId>,
    /// It lets through what does not match.
    pub(in crate::engine) inverted: bool,
}

impl Filter {
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.prefixes.is_empty()
    }

    pub(in crate::engine) fn matches(&self, topic: &[u8]) -> bool {
        self.prefixes.matches(topic) != self.inverted
    }

    /// Whether a prefix was ever withdrawn. If so, what a publisher has filtered may no longer match.
    pub(super) fn has_shrunk(&self) -> bool {
        self.shrunk
    }

    pub(in crate::engine) fn for_each(&self, visit: impl FnMut(&[u8])) {
        self.prefixes.for_each(visit);
    }

    pub(super) fn longest_match(&self, topic: &[u8]) -> usize {
        self.prefixes.matching(topic).last().map_or(0, |(len, _)| len)
    }

    /// Unless all of the messages match, copies those that do to `kept` and returns their number.
    pub(in crate::engine) fn sift(&self, frames: &[u8], kept: &mut Vec<u8>) -> Option<usize> {
        if self.prefixes.matches_everything() && !self.inverted {
            return None;
        }
        let (mut messages, mut len, mut count) = (frame::messages(frames), 0, 0);
        while let message = messages.next()?
            && self.matches(message.first)
        {
            (len, count) = (len + message.bytes.len(), count + 1);
        }
        kept.clear();
        kept.extend_from_slice(&frames[..len]);
        for message in messages.filter(|message| self.matches(message.first)) {
            kept.extend_from_slice(message.bytes);
            count += 1;
        }
        Some(count)
    }
}

impl Engine {
    pub(crate) fn subscribe(&mut self, prefix: &[u8]) -> Result<(), Error> {
        let filter = &mut self.filter;
        if let Some(count) = filter.prefixes.get_mut(prefix) {
            *count += 1;
            if self.options.quirks.repeated_subscriptions {
                self.tell_publishers(true, prefix);
            }
            return Ok(());
        }
        Error::check_limit("the prefix's size in bytes", prefix.len(), MAX_PREFIX)?;
        Error::check_limit(
            "the number of subscriptions",
            filter.prefixes.len() + 1,
            self.options.max_subscriptions,
        )?;
        Error::check_limit(
            "the subscriptions' size in bytes",
            filter.bytes + prefix.len(),
            self.options.max_subscription_bytes(),
        )?;
        *filter.prefixes.entry(prefix) = 1;
        filter.bytes += prefix.len();
        self.tell_publishers(true, prefix);
        Ok(())
    }

    pub(crate) fn unsubscribe(&mut self, prefix: &[u8]) -> Result<(), Error> {
        let count = self.filter.prefixes.get_mut(prefix).ok_or(Error::NotSubscribed)?;
        *count -= 1;
        if *count == 0 {
            self.filter.prefixes.remove(prefix);
            (self.filter.bytes, self.filter.shrunk) = (self.filter.bytes - prefix.len(), true);
            self.tell_publishers(false, prefix);
            if self.options.quirks.two_way {
                // The prefix may have been a node's, whose leaving no subscriber's has shown.
                self.note_deserted(prefix);
            }
        }
        Ok(())
    }

    /// Whether a socket that has subscribers too has a connection to a publisher.
    pub(crate) fn has_publishers(&self) -> bool {
        self.filter.publishers.iter().any(|id| self.keys.contains_key(id))
    }

    fn tell_publishers(&mut self, subscribe: bool, prefix: &[u8]) {
        self.tell_groups(self.filter.prefixes.len());
        let keys: Vec<_> = match self.options.quirks.two_way {
            true => {
                self.filter.publishers.iter().filter_map(|id| self.keys.get(id).copied()).collect()
            }
            false => self.peers.iter().map(|(key, _)| key).collect(),
        };
        // A plain subscriber's program knows of the pause between its subscriptions.
        let two_way = self.options.quirks.two_way;
        let forwards = two_way || self.socket_type == SocketType::XSub;
        let renews = subscribe && self.filter.shrunk && forwards;
        for key in keys {
            let inbox = self.peers[key].inbox.filter(|_| renews && self.peers[key].info.fanwire);
            let Some(connection) = self.peers[key].connection() else { continue };
            let Some(negotiated) = connection.session().map(|session| session.negotiated) else {
                continue;
            };
            if let Some(inbox) = inbox {
                // A subscription counts from the look that has brought it. So the messages that a
                // two-way socket has read since that look still go to the new subscriber.
                let read = match two_way {
                    true => self.inboxes.read_before_look(inbox),
                    false => self.inboxes.read(inbox),
                };
                Command::Renew { read, prefix }.put(connection.wire.commands());
            }
            negotiated.put_subscription(connection.wire.commands(), subscribe, prefix);
            // Changes that pile up for a publisher that is not reading are cheaper to replace with
            // a new connection, which gets only the present set.
            if connection.wire.len()
                > 2 * self.options.max_subscription_bytes() + self.options.max_message_bytes
            {
                self.doom(key, Reason::Overflow);
            }
            self.mark_dirty(key);
        }
    }
}
