//! The members that use sockets.

use std::collections::BTreeMap;
use std::time::Duration;

use fanwire::{
    Error, Event, Gap, KeyPair, Monitor, Multipart, Options, Overflow, PeerId, PeerStats, Proxy,
    Publisher, Received, SharedKey, Subscriber, XPublisher, XSubscriber,
};

use super::{Member, Outcome};
use crate::message::{socket_parts, verify_socket_parts};
use crate::protocol::{Config, Item, Source, Stream};
use crate::scenario::{Role, Scenario};
use crate::topics::Topics;

/// The queues are small, so that a burst overflows them and memory levels off early in a run.
const QUEUE_BYTES: usize = 1 << 20;
const WINDOW_BYTES: usize = 4 << 20;
const RECOVERY: Duration = Duration::from_secs(4);

/// The seats of the two proxies in [`Scenario::Proxy`]. The publisher sends to the first, and the subscribers
/// receive from the second.
const FIRST_PROXY: usize = 1;
const SECOND_PROXY: usize = 2;

/// Which end of a stream a socket is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Sending,
    Receiving,
}

/// Maps a subscriber's present and past peers to the streams that they carry.
#[derive(Debug)]
struct Peers {
    config: &'static Config,
    topics: Topics,
    monitor: Monitor,
    /// For each peer, the seat of the publisher whose messages it carries.
    seats: BTreeMap<PeerId, usize>,
}

pub(super) fn start(member: &'static Member) -> Outcome {
    let role = member.config.role();
    if let Some(topics) = role.wants() {
        subscribe(member, topics)?;
    }
    match role {
        Role::Publisher | Role::PublisherAndSubscriber => publish(member),
        Role::Proxy => forward(member),
        _ => Ok(()),
    }
}

fn publish(member: &'static Member) -> Outcome {
    let config @ &Config { scenario, seat, .. } = &member.config;
    let mut publisher = Publisher::with_options(options(config, Side::Sending)?)?;
    watch(member, publisher.monitor()?);
    match scenario {
        Scenario::Ipc => {
            for subscriber in scenario.seats_where(Role::subscribes) {
                publisher.connect(endpoint(config, seat, subscriber))?;
            }
        }
        Scenario::Proxy => publisher.connect(proxy_input(config))?,
        _ => {
            publisher.bind(endpoint(config, seat, seat))?;
        }
    }
    member.spawn(move |member| {
        // A proxy counts as one subscriber, however many it has.
        let most = if scenario == Scenario::Proxy { 1 } else { usize::MAX };
        let awaited = member.awaited_subscribers(Topics::Major).min(most);
        publisher.wait_for_subscribers(Topics::Major.name(), awaited, Duration::MAX)?;
        member.publish(|stamp| publisher.send(Multipart(&socket_parts(stamp))))
    });
    Ok(())
}

fn subscribe(member: &'static Member, topics: Topics) -> Outcome {
    let config @ &Config { scenario, seat, .. } = &member.config;
    let mut subscriber = Subscriber::with_options(options(config, Side::Receiving)?)?;
    let mut peers =
        Peers { config, topics, monitor: subscriber.monitor()?, seats: BTreeMap::new() };
    watch(member, subscriber.monitor()?);
    subscriber.subscribe(topics.name())?;
    for publisher in scenario.seats_where(Role::publishes) {
        let endpoint = endpoint(config, publisher, seat);
        if scenario == Scenario::Ipc {
            subscriber.bind(endpoint)?;
        } else {
            subscriber.connect(endpoint)?;
        }
    }
    member.spawn(move |member| {
        loop {
            match subscriber.recv()? {
                Received::Message(message) => {
                    let stream = peers.stream(message.peer());
                    member.record_message(stream, verify_socket_parts(message.parts()))
                }
                Received::Gap(gap) => member.record(peers.stream(gap.peer()), item(gap)),
            }
        }
    });
    Ok(())
}

impl Peers {
    /// The stream that a peer carries. For a new peer, it reads the monitor's events to learn who that is.
    fn stream(&mut self, id: PeerId) -> Stream {
        while !self.seats.contains_key(&id) {
            let event = self.monitor.try_recv().expect("a peer's event comes before its messages");
            if let Event::Connected { peer, .. } = event {
                self.seats.insert(peer.id, origin(self.config, &peer));
            }
        }
        Stream { source: Source::Seat(self.seats[&id]), topics: self.topics }
    }
}

fn item(gap: Gap) -> Item {
    match gap.lost() {
        Some(lost) if gap.is_upper_bound() => Item::BoundedGap(lost),
        Some(lost) => Item::ExactGap(lost),
        None => Item::UnknownGap,
    }
}

/// Runs a proxy. The first proxy binds both of its sides, and the second connects its input to the first.
fn forward(member: &'static Member) -> Outcome {
    let config = &member.config;
    let input = XSubscriber::with_options(options(config, Side::Receiving)?)?;
    let output = XPublisher::with_options(options(config, Side::Sending)?)?;
    watch(member, input.monitor()?);
    watch(member, output.monitor()?);
    if config.seat == FIRST_PROXY {
        input.bind(proxy_input(config))?;
    } else {
        input.connect(tcp(config, FIRST_PROXY))?;
    }
    output.bind(tcp(config, config.seat))?;
    member.spawn(|_| Ok(Proxy::new(input, output).run()?));
    Ok(())
}

fn watch(member: &'static Member, monitor: Monitor) {
    member.spawn(move |member| {
        while let Some(event) = monitor.recv() {
            match event {
                Event::Disconnected { .. } => member.record_departure(&event),
                _ => member.record_event(&event),
            }
        }
        Ok(())
    });
}

fn options(config: &Config, side: Side) -> Result<Options, Error> {
    let options = Options::new().queue_bytes(QUEUE_BYTES)?;
    let options = options.recovery_bytes(WINDOW_BYTES)?.recovery(RECOVERY)?;
    let [server, client] = [1, 2].map(|byte| KeyPair::from_secret([byte; 32]));
    Ok(match config.scenario {
        Scenario::Ipc => options.overflow(Overflow::DropOldest),
        Scenario::Curve if side == Side::Sending => {
            options.overflow(Overflow::Block).curve_key(&server)
        }
        Scenario::Curve => options.curve_key(&client).curve_server_key(server.public())?,
        Scenario::EpgmKey => {
            options.key(SharedKey::from_bytes([3; 32])).peer_repair(side == Side::Receiving)
        }
        Scenario::Pgm => options.overflow(Overflow::Block),
        _ => options,
    })
}

/// Where a subscriber gets a publisher's messages.
fn endpoint(config: &Config, publisher: usize, subscriber: usize) -> String {
    match config.scenario {
        Scenario::Ipc => format!("ipc:///run/soak-{publisher}-{subscriber}"),
        Scenario::Inproc => "inproc://soak".into(),
        Scenario::Shm => format!("shm://soak-{publisher}"),
        Scenario::Epgm | Scenario::EpgmKey => "epgm://eth0;239.192.1.1:5555".into(),
        Scenario::Pgm => "pgm://eth0;239.192.1.1:5555".into(),
        Scenario::Proxy => tcp(config, SECOND_PROXY),
        _ => tcp(config, publisher),
    }
}

fn tcp(config: &Config, seat: usize) -> String {
    format!("tcp://{}:5555", config.addresses[seat])
}

fn proxy_input(config: &Config) -> String {
    format!("tcp://{}:5556", config.addresses[FIRST_PROXY])
}

/// The seat of the publisher whose messages a subscriber's peer carries.
fn origin(config: &Config, peer: &PeerStats) -> usize {
    let is_origin = |&seat: &usize| {
        if config.scenario.is_multicast() {
            peer.address.starts_with(&format!("{} ", config.addresses[seat]))
        } else {
            peer.endpoint.to_string() == endpoint(config, seat, config.seat)
        }
    };
    let mut publishers = config.scenario.seats_where(Role::publishes).into_iter();
    publishers.find(is_origin).expect("every peer is a member of the scenario")
}
