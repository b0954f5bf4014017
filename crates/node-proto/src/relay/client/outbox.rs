//! The frames that wait to be sent to each broker.

use std::collections::BTreeMap;

use crate::Output;
use crate::protocol::ConnId;
use crate::protocol::relay::Message;

#[derive(Debug, Default)]
pub(super) struct Outbox(BTreeMap<ConnId, Vec<u8>>);

impl Outbox {
    pub(super) fn put(&mut self, conn: ConnId, message: Message<'_>) {
        message.put(self.0.entry(conn).or_default());
    }

    pub(super) fn put_frames(&mut self, conn: ConnId, frames: &[u8]) {
        self.0.entry(conn).or_default().extend_from_slice(frames);
    }

    /// Empties the outbox, with one output for each connection.
    pub(super) fn take(&mut self) -> impl Iterator<Item = Output> {
        std::mem::take(&mut self.0).into_iter().map(|(conn, frames)| Output::Send(conn, frames))
    }
}
