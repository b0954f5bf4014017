//! What a link to a single peer can do beyond what every [`Link`] can.

use bytes::Bytes;
use fanwire_core::auth::Verdict;
use fanwire_zmtp::Command;

use super::{Link, LinkContext, PoolReader};
use crate::queue::Run;

/// A link that holds a ZMTP session with one peer, from connecting through the handshake to its end.
pub trait SessionLink: Link {
    /// Whether the transport has yet to reach the peer.
    fn is_connecting(&self) -> bool;

    /// Whether the link has stopped reading for want of room.
    fn is_paused(&self) -> bool;

    /// Whether the peer has said that its stream is complete.
    fn heard_goodbye(&self) -> bool;

    /// The bytes that wait for the transport, beyond the reach of any overflow policy.
    fn backlog(&self) -> usize;

    /// The number of messages among those bytes.
    fn unwritten_messages(&self) -> usize;

    /// The size of the largest message that may be sent.
    fn max_message_bytes(&self) -> usize;

    /// Whether frames are sent as they are, so that a reference to them can take their place.
    fn is_verbatim(&self) -> bool;

    /// The peer's access to the socket's pool, if it [has any](super::Capabilities::has_pool).
    fn pool_reader(&self) -> Option<&dyn PoolReader>;

    /// Like [`Self::pool_reader`], for changes.
    fn pool_reader_mut(&mut self) -> Option<&mut dyn PoolReader>;

    /// Adds messages to the backlog, whatever their size.
    fn put_run(&mut self, run: Run<'_>);

    /// Like [`Self::put_run`], for frames whose last one ends with `tail`. That is not copied.
    fn put_with_tail(&mut self, head: &[u8], tail: &Bytes, messages: usize);

    /// Adds a message of one part that no counter is to include.
    fn put_greeting(&mut self, body: &[u8]);

    /// Adds a command to the backlog.
    fn put_command(&mut self, command: Command<'_>);

    /// Tells the peer all of the socket's subscriptions.
    fn put_subscriptions(&mut self, context: &LinkContext<'_>);

    /// Queues a heartbeat if our receive queue has dropped messages since the last. Returns whether it has.
    fn report_drops(&mut self, context: &LinkContext<'_>) -> bool;

    /// Tells a transport with a [window](super::MessageWindow) the socket's present high-water marks.
    fn update_marks(&mut self, context: &LinkContext<'_>);

    /// Lets a transport with a window take any amount from now on. Returns whether it has a window.
    fn lift_window(&mut self) -> bool;

    /// Has the poller report the link no more.
    fn unwatch(&mut self, context: &LinkContext<'_>);

    /// Goes on with a handshake that has waited for the program's verdict.
    fn on_verdict(&mut self, verdict: Verdict, context: &mut LinkContext<'_>);

    /// Tells libzmq's monitor how the connection has ended. It hears little if the program has asked for the end.
    fn notify_end(&self, was_open: bool, is_detached: bool, context: &mut LinkContext<'_>);
}
