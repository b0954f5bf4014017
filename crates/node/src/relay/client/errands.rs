//! What has come from the brokers for the node as a publisher.

use std::time::{Duration, Instant};

use fanwire_socket::Reason;

use super::Client;
use crate::NodeId;
use crate::discovery::Change;
use crate::outlet::{Outlet, Wire};
use crate::protocol::Request;
use crate::protocol::relay::{Circuit, ConnId, Message};

#[derive(Debug)]
pub(super) enum Errand {
    /// With the broker's largest value, and the time by which its other nodes have come.
    Open(ConnId, usize, Instant),
    Close(ConnId),
    Isolate,
    Listed(Instant),
    Change(Change),
    Ask(ConnId, Circuit, Request),
    HangUp(ConnId, NodeId, Option<u64>),
    Taken(ConnId, u64),
    Crowd(NodeId, String, u32),
    /// A word that is to follow all that has been published.
    Say(ConnId, Message<'static>),
}

impl Client {
    pub(crate) fn has_errands(&self) -> bool {
        !self.errands.is_empty()
    }

    /// `clocks` gives the time since 1970 and the present instant.
    pub(crate) fn serve(
        &mut self,
        outlet: &mut Outlet<impl Wire>,
        clocks: impl Fn() -> (Duration, Instant),
    ) {
        let (clock, now) = clocks();
        for errand in self.errands.drain(..) {
            match errand {
                Errand::Open(conn, largest, settles) => {
                    outlet.open_uplink(conn, largest);
                    outlet.expect_members(settles);
                }
                Errand::Close(conn) => outlet.close_uplink(conn, now),
                Errand::Isolate => outlet.isolate(now),
                Errand::Listed(time) => outlet.on_listed(time, now),
                Errand::Change(Change::Present(member)) => outlet.on_member(&member, now),
                Errand::Change(Change::Absent(node, reason)) => {
                    outlet.hang_up(node, now);
                    outlet.on_departure(node, reason != Reason::Closed);
                }
                Errand::Change(Change::Ends(..) | Change::Refused(..)) => {}
                Errand::Ask(conn, circuit, request) => {
                    outlet.on_ask((conn, circuit), request, (clock, now));
                }
                Errand::HangUp(conn, node, serial) => outlet.on_hang_up(conn, node, serial, now),
                Errand::Taken(conn, bytes) => outlet.on_taken(conn, bytes),
                Errand::Crowd(gateway, topic, count) => outlet.on_crowd(gateway, &topic, count),
                Errand::Say(conn, message) => {
                    outlet.flush(now);
                    self.mail.put(conn, message);
                }
            }
        }
        outlet.catch_up();
    }
}
