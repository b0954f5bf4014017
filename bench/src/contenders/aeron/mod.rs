//! Aeron, with its C media driver embedded in the worker and run on the worker's own thread.
//!
//! That is its fastest arrangement on two cores. It has no way to sleep until a message comes, so it polls.

mod ffi;

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;
use std::{hint, thread};

use anyhow::{Context, Result};
use fanwire::Endpoint;
use fanwire_workload::clock::now_ns;

use self::ffi::{Client, Publication, Subscription};
use super::{Contender, Publish, Side, Subscribe};
use crate::workload::{Link, Pattern, Transport, Workload};

const SETTINGS: &[(&str, &str)] = &[
    ("AERON_THREADING_MODE", "INVOKER"),
    ("AERON_DIR_DELETE_ON_START", "true"),
    ("AERON_PERFORM_STORAGE_CHECKS", "false"),
    ("AERON_TERM_BUFFER_SPARSE_FILE", "false"),
    ("AERON_IPC_TERM_BUFFER_LENGTH", "1m"),
    ("AERON_TERM_BUFFER_LENGTH", "4m"),
    ("AERON_MTU_LENGTH", "1408"),
    ("AERON_SOCKET_SO_SNDBUF", "4m"),
    ("AERON_SOCKET_SO_RCVBUF", "4m"),
    ("AERON_RCV_INITIAL_WINDOW_LENGTH", "2m"),
    ("AERON_SENDER_IO_VECTOR_CAPACITY", "16"),
    ("AERON_RECEIVER_IO_VECTOR_CAPACITY", "16"),
    ("AERON_NETWORK_PUBLICATION_MAX_MESSAGES_PER_SEND", "16"),
];
const TUNED_TIMERS: &[(&str, &str)] = &[
    ("AERON_NAK_MULTICAST_MAX_BACKOFF", "1us"),
    ("AERON_RETRANSMIT_UNICAST_DELAY", "0"),
    ("AERON_RETRANSMIT_UNICAST_LINGER", "1us"),
];
/// The most messages in one poll.
const BATCH: usize = 256;
/// Over IPC the driver only does housekeeping, so it gets a turn only after this many empty polls.
const POLLS_A_TURN: u32 = 4096;

/// How long an idle reader sleeps. One that stays right behind the writer takes each cache line away from it,
/// which cuts the rate to a third. With the timer slack the sleep lasts 50 µs, which measures better than
/// spinning for 2 or 10 µs.
const BACK_OFF: Duration = Duration::from_micros(1);

thread_local! {
    static CLIENT: OnceCell<Rc<Client>> = const { OnceCell::new() };
}

/// Aeron with its default repair timers or, if `TUNED`, with the shortest ones.
pub struct Aeron<const TUNED: bool>(Workload);

/// A publication or a subscription, and how it waits.
pub struct End<T> {
    inner: T,
    client: Rc<Client>,
    workload: Workload,
    polls: u32,
}

impl<const TUNED: bool> Contender for Aeron<TUNED> {
    const NAME: &str = if TUNED { "aeron-tuned" } else { "aeron" };
    const SIDE: Side = Side::Peer;
    const SEES_GROUP: bool = true;
    type Publisher = End<Publication>;
    type Subscriber = End<Subscription>;

    fn supports(workload: Workload) -> bool {
        match workload.transport {
            Transport::Epgm => workload.link == Link::Open && workload.spins == TUNED,
            transport => transport == Transport::Shm && !TUNED && !workload.has_frames(),
        }
    }

    fn new(workload: Workload) -> Result<Self> {
        ffi::configure(SETTINGS.iter().chain(if TUNED { TUNED_TIMERS } else { &[] }));
        Ok(Self(workload))
    }

    fn publisher(&self, endpoint: &str) -> Result<End<Publication>> {
        let flow_control = format!("|fc=min,g:/{}", self.0.subscribers);
        self.open(endpoint, &flow_control, Client::publication)
    }

    fn subscriber(&self, endpoint: &str, _: &[&str]) -> Result<End<Subscription>> {
        self.open(endpoint, "", Client::subscription)
    }
}

impl<const TUNED: bool> Aeron<TUNED> {
    /// Each host has a driver. The number that ends the endpoint names the stream.
    fn open<T>(
        &self,
        endpoint: &str,
        udp_options: &str,
        open: fn(&Client, &str, i32) -> Result<T>,
    ) -> Result<End<T>> {
        let endpoint: Endpoint = endpoint.parse()?;
        let address = endpoint.address();
        let stream =
            address.rsplit([':', '-']).next().context("the endpoint has no number")?.parse()?;
        let group = address.split_once(';').filter(|_| endpoint.is_multicast());
        let (host, channel) = group.map_or(("local", "aeron:ipc".into()), |(host, group)| {
            (host, format!("aeron:udp?endpoint={group}|interface={host}{udp_options}"))
        });
        let client = match CLIENT.with(|client| client.get().cloned()) {
            Some(client) => client,
            None => Rc::new(Client::new(&format!("/run/aeron-{host}"))?),
        };
        CLIENT.with(|known| drop(known.set(client.clone())));
        Ok(End { inner: open(&client, &channel, stream)?, client, workload: self.0, polls: 0 })
    }
}

impl<T> End<T> {
    /// Runs the driver. With more processes than cores, an idle process then yields its core.
    fn idle(&mut self) {
        if self.client.work() == 0 && self.workload.subscribers > 1 {
            thread::yield_now();
        }
    }
}

impl Publish for End<Publication> {
    fn wait_for_subscribers(&mut self, count: usize, _: &[&str]) -> Result<()> {
        while !self.inner.is_connected()
            || (!self.workload.is_multicast() && self.client.readers() < count)
        {
            self.idle();
        }
        Ok(())
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        while !self.inner.offer(message)? {
            self.idle();
        }
        Ok(())
    }

    fn pause_until(&mut self, due: u64) -> Result<()> {
        self.idle();
        while now_ns() < due {
            self.idle();
        }
        Ok(())
    }
}

impl End<Subscription> {
    #[inline]
    fn poll(&mut self, most: usize, mut read: impl FnMut(&[u8])) -> Result<usize> {
        loop {
            if let count @ 1.. = self.inner.poll(most, &mut read)? {
                return Ok(count);
            }
            self.polls += 1;
            match self.workload {
                Workload { pattern: Pattern::RoundTrip, .. }
                    if !self.polls.is_multiple_of(POLLS_A_TURN) =>
                {
                    hint::spin_loop()
                }
                Workload {
                    pattern: Pattern::Stream,
                    transport: Transport::Shm,
                    subscribers: 1,
                    ..
                } => {
                    self.idle();
                    thread::sleep(BACK_OFF);
                }
                _ => self.idle(),
            }
        }
    }
}

impl Subscribe for End<Subscription> {
    #[inline]
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let (mut read, mut value) = (Some(read), None);
        self.poll(1, |message| value = read.take().map(|read| read(message)))?;
        value.context("a poll for one message gave two")
    }

    #[inline]
    fn recv_some(&mut self, mut check: impl FnMut(&[u8]) -> Result<()>) -> Result<usize> {
        let mut outcome = Ok(());
        let count = self.poll(BATCH, |message| {
            if let Err(error) = check(message) {
                outcome = Err(error);
            }
        })?;
        outcome.map(|()| count)
    }
}
