//! A node's connections in the mesh: those that it makes to its publishers, and those that its
//! subscribers make to it.

mod dialling;
mod serving;

use std::collections::VecDeque;
use std::time::Instant;

use crate::discovery::{Change, Hint, Record};
use crate::protocol::relay::Message;
use crate::protocol::request::Request;
use crate::protocol::{ConnId, ParseError};
use crate::publisher::Input;
use crate::subscriber::Subscriber;
use crate::witness::Witness;
use crate::{ConnKey, NodeId, Output};
use dialling::Dialling;
use serving::Serving;

#[derive(Debug)]
pub(crate) struct Mesh {
    id: NodeId,
    pub(crate) dialling: Dialling,
    pub(crate) serving: Serving,
    pub(crate) witness: Witness<()>,
}

impl Mesh {
    pub(crate) fn new(id: NodeId, now: Instant) -> Self {
        let witness = Witness::new(now);
        Self { id, dialling: Dialling::new(id), serving: Serving::default(), witness }
    }

    /// Acts on a change that discovery has reported. A member `is_local` if shared memory reaches
    /// it.
    pub(crate) fn on_change(
        &mut self,
        change: Change,
        is_local: bool,
        subscriber: &mut Subscriber,
        outputs: &mut VecDeque<Output>,
        now: Instant,
    ) {
        match change {
            Change::Present(ref member) => {
                let empty = Record::default();
                let old = self.dialling.record(member.id).unwrap_or(&empty);
                self.witness.on_record(member.id, old, &member.record, (), now);
            }
            Change::Absent(node, _) => {
                self.serving.expel(node, "its node has left the cluster", outputs)
            }
            Change::Suspected(node) => {
                if let Some(then) = self.dialling.heard(node).max(self.serving.heard(node)) {
                    outputs.push_back(Output::Hint(Hint::Heard(node, then)));
                }
            }
            _ => {}
        }
        self.dialling.on_change(change, is_local, subscriber, outputs, now);
    }

    /// Handles a message on a connection that a subscriber or a watcher has made. Returns whether
    /// the message was well-formed.
    pub(crate) fn on_accepted(
        &mut self,
        conn: ConnId,
        message: &[u8],
        inputs: &mut Vec<Input>,
        outputs: &mut VecDeque<Output>,
        now: Instant,
    ) -> bool {
        match Request::parse(message) {
            Ok(request) => {
                inputs.extend(self.serving.on_request(self.id, conn, request, outputs, now))
            }
            Err(ParseError::Malformed) => return false,
            Err(_) => match Message::parse(message) {
                Ok(Message::Inquire { .. }) => {
                    outputs.push_back(Output::Inquiry(ConnKey::Accepted(conn), self.id))
                }
                Ok(Message::Question { span, .. }) => {
                    let testimony = &self.witness.testify(span, |_, ()| true, now).encode();
                    let answer = Message::Testimony { witness: self.id, testimony };
                    outputs.push_back(Output::Answer(conn, answer.encode()))
                }
                _ => {}
            },
        }
        true
    }
}
