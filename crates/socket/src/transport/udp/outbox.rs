//! Gathering datagrams of one size for one address, which then go out in one call with GSO.

use std::io;
use std::net::SocketAddr;

use fanwire_core::Reason;
use fanwire_sys::udp::RunSender;
use socket2::Socket;

use super::datagram::{Datagram, MAX_DATAGRAM};

/// The most datagrams of one call that every kernel with GSO takes.
const MAX_SEGMENTS: usize = 64;
/// A larger datagram goes by itself, because it may have to be fragmented, which GSO refuses.
const LARGEST_SEGMENT: usize = 1452;

#[derive(Debug)]
pub(super) struct Outbox {
    sender: RunSender,
    bytes: Vec<u8>,
    /// The address and the size of the datagrams that wait, and their number.
    shape: Option<(SocketAddr, usize)>,
    count: usize,
    /// The messages that could not be sent.
    pub(super) lost: u64,
    /// Why the last of them could not, and whether that has yet to be told.
    failure: Option<Reason>,
    is_failure_new: bool,
}

impl Outbox {
    pub(super) fn new(socket: &Socket) -> Self {
        Self {
            sender: RunSender::new(socket),
            bytes: Vec::new(),
            shape: None,
            count: 0,
            lost: 0,
            failure: None,
            is_failure_new: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn datagrams(&self) -> usize {
        self.count
    }

    /// Adds a datagram, or counts the message that has none as lost. Returns false if the socket is full.
    pub(super) fn push(&mut self, socket: &Socket, datagram: io::Result<Datagram<'_>>) -> bool {
        let datagram = match datagram {
            Ok(datagram) => datagram,
            Err(error) => {
                self.lose(1, error);
                return true;
            }
        };
        let (len, shape) = (datagram.len(), Some((datagram.to, datagram.len())));
        let joins = shape == self.shape
            && (1..=LARGEST_SEGMENT).contains(&len)
            && self.count < MAX_SEGMENTS
            && self.bytes.len() + len <= MAX_DATAGRAM;
        if !joins && !self.flush(socket) {
            return false;
        }
        datagram.put(&mut self.bytes);
        self.shape = shape;
        self.count += 1;
        true
    }

    /// Sends what waits. Returns false if the socket is full.
    pub(super) fn flush(&mut self, socket: &Socket) -> bool {
        while let Some((to, len)) = self.shape.filter(|_| self.count > 0) {
            let sent = match self.sender.send(socket, &to.into(), &self.bytes, len) {
                Ok(bytes) => bytes.checked_div(len).unwrap_or(1),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
                Err(error) => {
                    self.lose(self.count, error);
                    self.count
                }
            };
            self.bytes.drain(..sent * len);
            self.count -= sent;
        }
        true
    }

    /// Returns why messages have been lost, unless it has returned the same cause last time.
    pub(super) fn take_new_failure(&mut self) -> Option<Reason> {
        std::mem::take(&mut self.is_failure_new).then(|| self.failure.clone()).flatten()
    }

    fn lose(&mut self, messages: usize, error: io::Error) {
        self.lost += messages as u64;
        let reason = Some(Reason::from(error));
        self.is_failure_new |= reason != self.failure;
        self.failure = reason;
    }
}
