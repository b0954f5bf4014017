//! A publisher and a subscriber, in the mesh or at brokers.

use std::task::Waker;
use std::time::Instant;

use fanwire_sys::process::Incarnation;
use fanwire_zmtp::frame;

use crate::discovery::Record;
use crate::intake::Intake;
use crate::outlet::{Destination, Outlet, Wire};
use crate::protocol::relay::{ConnId, Message};
use crate::protocol::{Batch, Item, LONGEST_TRANSIT, Request};
use crate::relay::{Client, Notice};
use crate::status::NodeStatus;
use crate::{Delivery, NodeId, NodeOptions, NodeStats, Receiver, TopicFilter, TopicOptions};

/// One node's outlet, intake and, if it uses brokers, client.
#[derive(Debug)]
pub struct Ends {
    born: Instant,
    outlet: Outlet<Outbox>,
    intake: Intake,
    client: Option<Client>,
    receiver: Receiver,
    has_changed: bool,
    next_tick: Instant,
}

/// Where a message goes, or is from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hop {
    /// The connection to a publisher.
    Publisher(u64),
    /// The connection from a subscriber.
    Subscriber(u64),
    /// Any multicast group.
    Group,
    /// The connection to a broker.
    Broker(ConnId),
}

#[derive(Debug, Default)]
struct Outbox(Vec<(Hop, Vec<u8>)>);

impl Ends {
    /// Its time of day starts at zero.
    pub fn new(id: u64, options: &NodeOptions, born: Instant) -> Self {
        let intake = Intake::new(NodeId(id), options, Waker::noop().clone());
        Self {
            born,
            outlet: Outlet::new(NodeId(id), options, Outbox::default()),
            receiver: Receiver::new(intake.general_queue(), true, Incarnation::current()),
            intake,
            client: options.uses_brokers().then(|| Client::new(NodeId(id), options)),
            has_changed: true,
            next_tick: born,
        }
    }

    /// Registers a topic, or unregisters it if it is.
    pub fn toggle_topic(&mut self, topic: &str, options: TopicOptions, now: Instant) {
        if self.outlet.unregister(topic, now).is_err() {
            self.outlet.register(topic, Some(options), now).expect("the name is a right one");
        }
        self.has_changed = true;
    }

    /// Subscribes, or unsubscribes if it has.
    pub fn toggle_filter(&mut self, filter: &TopicFilter, now: Instant) {
        if self.intake.unsubscribe(filter).is_err() {
            self.intake.subscribe(filter, now).expect("the filter is a right one");
        }
        self.has_changed = true;
    }

    /// Returns whether the history has taken the value.
    pub fn publish(&mut self, topic: &str, value: &[u8], now: Instant) -> bool {
        self.outlet.extend(topic, value)
            || self.outlet.append(topic, value, || now).unwrap_or(false)
    }

    /// The next message or gap for the program.
    pub fn receive(&mut self) -> Option<Delivery> {
        self.receiver.try_recv().ok()?
    }

    /// A connection has been made.
    pub fn connect(&mut self, hop: Hop) {
        match (hop, &mut self.client) {
            (Hop::Publisher(node), _) => self.intake.connect(NodeId(node)),
            (Hop::Broker(conn), Some(client)) => client.on_connect(conn),
            _ => {}
        }
    }

    /// It has ended.
    pub fn disconnect(&mut self, hop: Hop, now: Instant) {
        match (hop, &mut self.client) {
            (Hop::Publisher(node), _) => self.intake.disconnect(NodeId(node)),
            (Hop::Subscriber(node), _) => self.outlet.disconnect(NodeId(node), now),
            (Hop::Broker(conn), Some(client)) => client.on_disconnect(conn, &mut self.intake, now),
            _ => {}
        }
    }

    /// Discovery says that a publisher is gone for now, and perhaps where its topics end.
    pub fn release(&mut self, node: u64, ends: Vec<(u32, u64)>) {
        self.intake.on_ends(NodeId(node), ends);
        self.intake.release(NodeId(node), true);
    }

    /// Returns whether the message was well-formed.
    pub fn take(&mut self, from: Hop, message: &[u8], now: Instant) -> bool {
        match (from, &mut self.client) {
            (Hop::Subscriber(node), _) => {
                let Ok(request) = Request::parse(message) else { return false };
                assert_eq!(Request::parse(&request.body()).as_ref(), Ok(&request));
                let written = match &request {
                    Request::Subscribe(asked) => {
                        asked.written(now - self.born, now, LONGEST_TRANSIT)
                    }
                    _ => now,
                };
                self.outlet.handle(NodeId(node), request, written, now);
                true
            }
            (Hop::Broker(conn), Some(client)) => {
                if let Ok(parsed) = Message::parse(message) {
                    assert_eq!(Message::parse(&parsed.body()), Ok(parsed));
                }
                client.on_message(conn, message, &mut self.intake, now)
            }
            _ => Batch::parse(message).is_ok_and(|batch| self.intake.handle(batch, now)),
        }
    }

    /// Does what is due. Returns the messages to send, and when more will be due.
    pub fn turn(&mut self, now: Instant) -> (Vec<(Hop, Vec<u8>)>, Option<Instant>) {
        self.outlet.flush(now);
        if now >= self.next_tick {
            self.has_changed |= self.outlet.tick(now);
            self.next_tick = now + self.outlet.period();
        }
        let deadline = if self.client.is_some() { self.relay(now) } else { self.request(now) };
        (std::mem::take(&mut self.outlet.wire().0), deadline)
    }

    /// Asks the brokers and the other nodes for their statuses.
    pub fn inquire(&mut self) {
        self.client.iter_mut().for_each(Client::inquire);
    }

    /// Says goodbye, as with no linger.
    pub fn leave(&mut self, now: Instant) {
        self.outlet.hurry(now);
        self.outlet.say_farewell();
        self.client.iter_mut().for_each(Client::leave);
    }

    /// Its counters, and its status as it is sent.
    pub fn report(&mut self, now: Instant) -> (NodeStats, Vec<u8>) {
        let (mut stats, mut status) = (NodeStats::default(), NodeStatus::default());
        self.outlet.flush(now);
        self.outlet.count(&mut stats);
        self.intake.count(&mut stats);
        self.outlet.describe(&mut status);
        self.intake.describe(&mut status.figures);
        (stats, status.encode())
    }

    fn request(&mut self, now: Instant) -> Option<Instant> {
        let out = &mut self.outlet.wire().0;
        let mut say =
            |to: NodeId, request: Request| out.push((Hop::Publisher(to.0), request.body()));
        self.intake.tell(true, || (now - self.born, now), &mut say);
        self.intake.speak(now, say)
    }

    fn relay(&mut self, now: Instant) -> Option<Instant> {
        let (client, clocks) = (self.client.as_mut()?, || (now - self.born, now));
        if std::mem::take(&mut self.has_changed) {
            let ((published, ended), subscribed) = (self.outlet.offers(), self.intake.filters());
            let watches = subscribed.is_empty();
            let record = Record { published, subscribed, ended, ..Record::default() };
            client.set_record(&record, watches, now);
        }
        let deadline = client.dial(&mut self.intake, now, clocks);
        self.outlet.wire().take_mail(client);
        client.serve(&mut self.outlet, clocks);
        self.outlet.wire().take_mail(client);
        for notice in client.take_notices() {
            if let Notice::Inquiry(conn, node) = notice {
                let answer = Message::Status { node, status: &self.report(now).1 }.body();
                self.outlet.wire().0.push((Hop::Broker(conn), answer));
            }
        }
        deadline
    }
}

impl Outbox {
    fn take_mail(&mut self, client: &mut Client) {
        while let Some((conn, frames)) = client.poll_transmit() {
            self.send(&Destination::Broker(conn), &frames);
        }
    }
}

impl Wire for Outbox {
    fn send(&mut self, to: &Destination, frames: &[u8]) {
        let hop = match *to {
            Destination::Node(node) => Hop::Subscriber(node.0),
            Destination::Group(_) => Hop::Group,
            Destination::Broker(conn) => Hop::Broker(conn),
        };
        self.0.extend(frame::messages(frames).map(|message| (hop, message.first.to_vec())));
    }

    fn has_plain(&self) -> bool {
        false
    }

    fn send_plain<'a>(&mut self, _: impl Iterator<Item = (&'a str, Item<'a>)>) -> u64 {
        0
    }

    fn has_room(&self) -> bool {
        true
    }
}
