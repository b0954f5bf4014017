//! The members that use sockets.

use std::collections::BTreeMap;
use std::time::Duration;

use fanwire::{
    Error, Event, Gap, KeyPair, Monitor, Multipart, Options, Overflow, PeerId, PeerStats, Proxy,
    Publisher, Received, SharedKey, Subscriber, XPublisher, XSubscriber,
};

use super::{Member, Outcome};
use crate::message::Stamp;
use crate::scene::{Role, Scene};
use crate::talk::{Item, Orders, Source, Stream};
use crate::topics::Topics;

/// Small enough to be overflowed, and for memory to level off early.
const QUEUE_BYTES: usize = 1 << 20;
const WINDOW_BYTES: usize = 4 << 20;
const RECOVERY: Duration = Duration::from_secs(4);

/// Who a subscriber's peers are and were.
#[derive(Debug)]
struct Peers {
    orders: &'static Orders,
    topics: Topics,
    monitor: Monitor,
    /// The place of the publisher whose messages each peer brings.
    places: BTreeMap<PeerId, usize>,
}

pub(super) fn start(member: &'static Member) -> Outcome {
    let role = member.orders.scene.cast()[member.orders.place].role;
    if let Some(topics) = role.wants() {
        subscribe(member, topics)?;
    }
    match role {
        Role::Publisher | Role::Both => publish(member),
        Role::Proxy => forward(member),
        _ => Ok(()),
    }
}

fn publish(member: &'static Member) -> Outcome {
    let orders @ &Orders { scene, place, .. } = &member.orders;
    let mut publisher = Publisher::with_options(options(orders, true)?)?;
    watch(member, publisher.monitor()?);
    match scene {
        Scene::Ipc => {
            for subscriber in scene.places(Role::subscribes) {
                publisher.connect(endpoint(orders, place, subscriber))?;
            }
        }
        Scene::Proxy => publisher.connect(proxy_input(orders))?,
        _ => drop(publisher.bind(endpoint(orders, place, place))?),
    }
    member.spawn(move |member| {
        // A proxy counts as one subscriber, however many it has.
        let most = if scene == Scene::Proxy { 1 } else { usize::MAX };
        let awaited = member.awaited(Topics::Major).min(most);
        publisher.wait_for_subscribers(Topics::Major.name(), awaited, Duration::MAX)?;
        member.publish(|stamp| publisher.send(Multipart(&stamp.parts())))
    });
    Ok(())
}

fn subscribe(member: &'static Member, topics: Topics) -> Outcome {
    let orders @ &Orders { scene, place, .. } = &member.orders;
    let mut subscriber = Subscriber::with_options(options(orders, false)?)?;
    let mut peers =
        Peers { orders, topics, monitor: subscriber.monitor()?, places: BTreeMap::new() };
    watch(member, subscriber.monitor()?);
    subscriber.subscribe(topics.name())?;
    for publisher in scene.places(Role::publishes) {
        match endpoint(orders, publisher, place) {
            endpoint if scene == Scene::Ipc => drop(subscriber.bind(endpoint)?),
            endpoint => subscriber.connect(endpoint)?,
        }
    }
    member.spawn(move |member| {
        loop {
            match subscriber.recv()? {
                Received::Message(message) => {
                    let stream = peers.stream(message.peer());
                    member.note_message(stream, Stamp::of_parts(message.parts()))
                }
                Received::Gap(gap) => member.note(peers.stream(gap.peer()), item(gap)),
            }
        }
    });
    Ok(())
}

impl Peers {
    /// Reads events until the peer is known.
    fn stream(&mut self, id: PeerId) -> Stream {
        while !self.places.contains_key(&id) {
            let event = self.monitor.try_recv().expect("events go before messages");
            if let Event::Connected { peer, .. } = event {
                self.places.insert(peer.id, origin(self.orders, &peer));
            }
        }
        Stream { source: Source::Place(self.places[&id]), topics: self.topics }
    }
}

fn item(gap: Gap) -> Item {
    match gap.lost() {
        Some(lost) if gap.is_upper_bound() => Item::AtMost(lost),
        Some(lost) => Item::Exact(lost),
        None => Item::Unknown,
    }
}

/// The first proxy binds both sides, and the second connects to it.
fn forward(member: &'static Member) -> Outcome {
    let orders = &member.orders;
    let input = XSubscriber::with_options(options(orders, false)?)?;
    let output = XPublisher::with_options(options(orders, true)?)?;
    watch(member, input.monitor()?);
    watch(member, output.monitor()?);
    match orders.place {
        1 => drop(input.bind(proxy_input(orders))?),
        _ => input.connect(tcp(orders, 1))?,
    }
    output.bind(tcp(orders, orders.place))?;
    member.spawn(|_| Ok(Proxy::new(input, output).run()?));
    Ok(())
}

fn watch(member: &'static Member, monitor: Monitor) {
    member.spawn(move |member| {
        while let Some(event) = monitor.recv() {
            member.note_event(&event, matches!(event, Event::Disconnected { .. }));
        }
        Ok(())
    });
}

fn options(orders: &Orders, is_sender: bool) -> Result<Options, Error> {
    let options = Options::new().queue_bytes(QUEUE_BYTES)?;
    let options = options.recovery_bytes(WINDOW_BYTES)?.recovery(RECOVERY)?;
    let [server, client] = [1, 2].map(|byte| KeyPair::from_secret([byte; 32]));
    Ok(match orders.scene {
        Scene::Ipc => options.overflow(Overflow::DropOldest),
        Scene::Curve if is_sender => options.overflow(Overflow::Block).curve_key(&server),
        Scene::Curve => options.curve_key(&client).curve_server_key(server.public())?,
        Scene::EpgmKey => options.key(SharedKey::from_bytes([3; 32])).peer_repair(!is_sender),
        Scene::Pgm => options.overflow(Overflow::Block),
        _ => options,
    })
}

/// Where a subscriber gets a publisher's messages.
fn endpoint(orders: &Orders, publisher: usize, subscriber: usize) -> String {
    match orders.scene {
        Scene::Ipc => format!("ipc:///run/soak-{publisher}-{subscriber}"),
        Scene::Inproc => "inproc://soak".into(),
        Scene::Shm => format!("shm://soak-{publisher}"),
        Scene::Epgm | Scene::EpgmKey => "epgm://eth0;239.192.1.1:5555".into(),
        Scene::Pgm => "pgm://eth0;239.192.1.1:5555".into(),
        Scene::Proxy => tcp(orders, 2),
        _ => tcp(orders, publisher),
    }
}

fn tcp(orders: &Orders, place: usize) -> String {
    format!("tcp://{}:5555", orders.addresses[place])
}

fn proxy_input(orders: &Orders) -> String {
    format!("tcp://{}:5556", orders.addresses[1])
}

/// The place of the publisher whose messages a subscriber's peer brings.
fn origin(orders: &Orders, peer: &PeerStats) -> usize {
    let is_origin = |&place: &usize| match orders.scene.is_multicast() {
        true => peer.address.starts_with(&format!("{} ", orders.addresses[place])),
        false => peer.endpoint.to_string() == endpoint(orders, place, orders.place),
    };
    orders.scene.places(Role::publishes).into_iter().find(is_origin).expect("peers are of the cast")
}
