//! The simulation's driver: each socket is a core on a host of its own, with a small program that sends numbered
//! messages and notes what it receives.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use fanwire_core::{Endpoint, Event, Reason};
use fanwire_netem::{HostId, Network};
use fanwire_zmtp::{Gap, SocketType, frame};

use super::ms;
use super::network::{Kernel, address};
use crate::{Config, Core, Destination, Notice, Outgoing, Output, SubscriptionChange, Task};

const STEP: Duration = ms(1);
/// The size of each message.
pub(super) const MESSAGE_BYTES: usize = 1000;

pub(super) struct World {
    pub(super) kernel: Kernel,
    pub(super) random: fastrand::Rng,
    seed: u64,
    start: Instant,
    /// The time since the start.
    pub(super) time: Duration,
    /// By host. There is none on a host whose process has been killed.
    sockets: Vec<Option<Socket>>,
}

pub(super) struct Socket {
    pub(super) core: Core,
    /// Whether its program takes what arrives.
    pub(super) reads: bool,
    pub(super) sent: u64,
    pub(super) received: Vec<Item>,
    pub(super) events: Vec<(Duration, Event)>,
    pub(super) notices: Vec<Notice>,
    pub(super) tasks: Vec<Task>,
}

/// What a program receives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Item {
    Message(u64),
    Gap(Gap),
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let start = Instant::now();
        let (kernel, random) =
            (Kernel::new(Network::new(seed, start)), fastrand::Rng::with_seed(seed));
        Self { kernel, random, seed, start, time: Duration::ZERO, sockets: Vec::new() }
    }

    /// A publisher on host 0, and a subscriber to everything on host 1 that has connected to it.
    pub(super) fn with_pair(seed: u64, publisher: &Config, subscriber: &Config) -> Self {
        let mut world = Self::new(seed);
        world.add(SocketType::Pub, publisher);
        world.add(SocketType::Sub, subscriber);
        world.bind(0);
        world.subscribe(1, SubscriptionChange::Subscribe(b""));
        world.connect(1, 0);
        world.until("the subscription has arrived", |world| {
            world[0].core.routing().has_subscribers(b"", 1)
        });
        world
    }

    pub(super) fn add(&mut self, socket_type: SocketType, config: &Config) -> HostId {
        let host = self.kernel.lock().network.add_host();
        self.sockets.push(None);
        self.start(host, socket_type, config);
        host
    }

    /// Starts a new process on a host.
    pub(super) fn start(&mut self, host: HostId, socket_type: SocketType, config: &Config) {
        let entropy = |bytes: &mut [u8]| {
            fastrand::fill(bytes);
            Ok(())
        };
        let mut core =
            Core::new(socket_type, config, entropy, self.random.u64(..), self.start + self.time);
        core.context().reporter.wants_notices = true;
        let (received, events, notices, tasks) = Default::default();
        self.sockets[host] =
            Some(Socket { core, reads: true, sent: 0, received, events, notices, tasks });
    }

    pub(super) fn kill(&mut self, host: HostId) {
        self.kernel.lock().network.kill(host);
        self.sockets[host] = None;
    }

    pub(super) fn bind(&mut self, host: HostId) {
        let listener = self.kernel.listener(host);
        self[host].core.listen(endpoint(host), listener).unwrap();
    }

    pub(super) fn connect(&mut self, host: HostId, to: HostId) {
        self.dial(host, endpoint(to), Destination::Address(address(to)));
    }

    pub(super) fn dial(&mut self, host: HostId, endpoint: Endpoint, destination: Destination) {
        let connector = self.kernel.connector(host, destination);
        self[host].core.connect(endpoint, Outgoing::Connector(connector)).unwrap();
    }

    pub(super) fn subscribe(&mut self, host: HostId, change: SubscriptionChange<'_>) {
        self[host].core.routing().subscribe(change).unwrap();
        self[host].core.routing().flush();
    }

    /// Sends up to `count` messages, for as long as none has to wait. Returns how many went.
    pub(super) fn send(&mut self, host: HostId, count: usize) -> usize {
        let (is_frozen, socket) = (self.is_frozen(host), &mut self[host]);
        for sent in 0..count {
            if is_frozen || !socket.core.make_room(None, MESSAGE_BYTES + 9) {
                return sent;
            }
            let (mut body, mut frames) = ([socket.sent as u8; MESSAGE_BYTES], Vec::new());
            body[..8].copy_from_slice(&socket.sent.to_be_bytes());
            frame::put(&mut frames, 0, &body);
            socket.core.routing().send_frames(&frames.into(), 1, MESSAGE_BYTES + 9);
            socket.sent += 1;
        }
        count
    }

    pub(super) fn cut(&mut self, a: HostId, b: HostId, time: Duration) {
        self.kernel.lock().network.cut(a, b, time);
    }

    pub(super) fn freeze(&mut self, host: HostId, time: Duration) {
        self.kernel.lock().network.freeze(host, time);
    }

    /// Something on the path ends all of a host's streams.
    pub(super) fn reset(&mut self, host: HostId) {
        let network = &mut self.kernel.lock().network;
        for stream in network.streams_of(host) {
            network.reset(stream);
        }
    }

    /// Limits the bytes a second that reach a host.
    pub(super) fn throttle(&mut self, host: HostId, rate: usize) {
        self.kernel.lock().network.host(host).down.rate = rate;
    }

    /// Lets time pass, and calls `act` before each step.
    pub(super) fn run(&mut self, time: Duration, mut act: impl FnMut(&mut Self)) {
        let end = self.time + time;
        while self.time < end {
            act(self);
            self.step();
        }
    }

    pub(super) fn idle(&mut self, time: Duration) {
        self.run(time, |_| {});
    }

    /// Lets time pass until a condition holds, and returns how much that took.
    #[track_caller]
    pub(super) fn until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&mut Self) -> bool,
    ) -> Duration {
        let began = self.time;
        while !holds(self) {
            assert!(self.time < began + ms(120_000), "it never came true that {what}");
            self.step();
        }
        self.time - began
    }

    fn is_frozen(&self, host: HostId) -> bool {
        self.kernel.lock().network.frozen_until(host).is_some()
    }

    fn step(&mut self) {
        self.time += STEP;
        let (time, now) = (self.time, self.start + self.time);
        self.kernel.lock().network.advance(now);
        for host in 0..self.sockets.len() {
            self.kernel.lock().deliver();
            let (is_frozen, ready) = (self.is_frozen(host), self.kernel.lock().ready(host));
            if let Some(socket) = self.sockets[host].as_mut().filter(|_| !is_frozen) {
                socket.core.context().now = now;
                socket.core.handle_ready(ready);
                socket.core.handle_timeout(now);
                socket.take_messages();
                socket.take_outputs(time);
            }
        }
    }
}

impl Socket {
    /// When each of its peers left, and why.
    pub(super) fn departures(&self) -> Vec<(Duration, Reason)> {
        let departures = self.events.iter().filter_map(|(time, event)| match event {
            Event::Disconnected { reason, .. } => Some((*time, reason.clone())),
            _ => None,
        });
        departures.collect()
    }

    /// Checks that its messages are in order, and that each hole has a gap of the right size at its place. Returns
    /// the numbers of messages that were delivered and that were in counted gaps, and of gaps of unknown size.
    #[track_caller]
    pub(super) fn account(&self) -> (u64, u64, u64) {
        let (mut next, mut is_broken) = (0, false);
        let (mut delivered, mut lost, mut breaks) = (0, 0, 0);
        for item in &self.received {
            match *item {
                Item::Message(number) => {
                    assert!(
                        number == next || (is_broken && number > next),
                        "{number} came in the place of {next}"
                    );
                    (next, is_broken) = (number + 1, false);
                    delivered += 1;
                }
                Item::Gap(Gap::Exact(count)) => {
                    next += count;
                    lost += count;
                }
                Item::Gap(_) => {
                    is_broken = true;
                    breaks += 1;
                }
            }
        }
        (delivered, lost, breaks)
    }

    fn take_messages(&mut self) {
        let mut batches = VecDeque::new();
        while self.reads {
            self.core.routing().take_batches(&mut batches);
            let Some(batch) = batches.pop_front() else { return };
            self.received.extend(batch.gaps.clone().map(Item::Gap));
            for message in
                frame::messages(&batch.frames).filter(|it| it.first.len() == MESSAGE_BYTES)
            {
                let (number, rest) = message.first.split_first_chunk().unwrap();
                assert!(rest.iter().all(|byte| *byte == number[7]), "a message is damaged");
                self.received.push(Item::Message(u64::from_be_bytes(*number)));
            }
            self.core.context().inboxes.return_batch(batch);
        }
    }

    fn take_outputs(&mut self, time: Duration) {
        while let Some(output) = self.core.poll_output() {
            match output {
                Output::Event(event) => self.events.push((time, *event)),
                Output::Notice(notice) => self.notices.push(notice.1),
                Output::Task(task) => self.tasks.push(task),
                Output::Closed => {}
            }
        }
    }
}

pub(super) fn endpoint(host: HostId) -> Endpoint {
    format!("tcp://{}", address(host)).parse().unwrap()
}

impl Index<HostId> for World {
    type Output = Socket;

    fn index(&self, host: HostId) -> &Socket {
        self.sockets[host].as_ref().expect("the host's process runs")
    }
}

impl IndexMut<HostId> for World {
    fn index_mut(&mut self, host: HostId) -> &mut Socket {
        self.sockets[host].as_mut().expect("the host's process runs")
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The seed was {}, and the time {:?}.", self.seed, self.time);
        }
    }
}
