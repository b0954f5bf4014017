//! What a publisher does about each thing that its node has heard.

use std::time::Duration;

use super::input::Input;
use super::packer::{Packer, Transport};
use super::startup::Startup;
use super::store::Store;
use super::subscribers::Subscribers;
use super::uplink::Uplink;
use crate::Config;
use crate::discovery::Member;
use crate::protocol::BATCH;
use crate::protocol::request::Request;

/// A member's record is assumed to arrive at most this long, plus a few round trips, after its
/// subscriptions were made.
pub(crate) const RECORD_DELAY: Duration = Duration::from_millis(500);

/// Hands inputs to the parts of a publisher that they concern.
pub(super) struct Dispatch<'a, T> {
    pub(super) store: &'a mut Store,
    pub(super) subscribers: &'a mut Subscribers,
    pub(super) startup: &'a mut Startup,
    pub(super) out: &'a mut Packer<T>,
    pub(super) config: &'a Config,
    /// The messages that were unconfirmed by the members whose death these inputs have told of.
    pub(super) missed_by_the_dead: u64,
}

impl<T: Transport> Dispatch<'_, T> {
    pub(super) fn handle(&mut self, mut input: Input) {
        if let Input::Request(_, Request::Subscribe(subscribe))
        | Input::Ask(.., Request::Subscribe(subscribe)) = &mut input
            && let Some(created) = self.config.host_clock
        {
            subscribe.use_shared_clock(created, self.out.clock);
        }
        let store = &mut *self.store;
        let out = &mut *self.out;
        let subscribers = &mut *self.subscribers;
        match input {
            Input::Hello(conn, hello) => {
                if hello.is_patient {
                    out.transport.on_patient(conn);
                }
                subscribers.greet(hello.subscriber, conn, hello.largest, store, out)
            }
            Input::Request(node, request) => subscribers.on_request(node, request, store, out),
            Input::Disconnect(node) => subscribers.disconnect(node, store, out),
            Input::Ask(broker, circuit, request) => {
                subscribers.on_ask((broker, circuit), request, store, out)
            }
            Input::HangUp(broker, node, serial) => {
                subscribers.on_hang_up((broker, node, serial), store, out)
            }
            Input::Suspected(node) => subscribers.on_suspicion(node, store, out),
            Input::Member(member) => self.on_member(&member),
            Input::Departure { node, may_return } => {
                let missed_for = may_return.then_some(self.config.history_time);
                let unconfirmed = subscribers.on_departure(node, missed_for, store, out);
                // Messages that a member misses by leaving of its own accord do not count as
                // undeliverable.
                if may_return {
                    self.missed_by_the_dead += unconfirmed;
                }
            }
            Input::BrokerUp(broker, largest, settles) => {
                out.uplinks.insert(broker, Uplink::new(largest.max(BATCH)));
                self.startup.on_broker_up(settles);
            }
            Input::BrokerDown(broker) => {
                subscribers.on_broker_lost(broker, store, out);
                out.uplinks.remove(&broker);
            }
            Input::Isolated => {
                store.seal(out);
                for topic in store.table.topics.iter() {
                    store.unlisted.add(topic.key, &store.history);
                }
                store.unlisted.on_isolated(&store.history);
                self.startup.on_isolated();
            }
            Input::Listed(registrations) => {
                for key in store.unlisted.on_listed(registrations, &store.history) {
                    store.table.topics[key.id()].renew_offer(out.now);
                }
                self.startup.on_listed(out.now);
            }
            Input::Taken(broker, bytes) => {
                if let Some(uplink) = out.uplinks.get_mut(&broker) {
                    uplink.on_taken(bytes, out.now);
                }
            }
            Input::PlainCount(gateway, name, count) => {
                if let Some(id) = store.table.topics.id(&name) {
                    store.table.topics[id].set_plain_count(gateway, count);
                }
            }
        }
    }

    /// Takes a member's new record, and holds the messages that its new filters may ask for.
    fn on_member(&mut self, member: &Member) {
        let store = &mut *self.store;
        store.seal(self.out);
        let wants_more = store.members.update(member, &store.table.topics);
        self.subscribers.drop_if_uninterested(member.id, store);
        if !wants_more {
            return;
        }
        // While nothing was known of the other nodes, any of them may have subscribed long ago.
        let may_be_old = self.out.now < self.startup.forming || !store.unlisted.is_empty();
        let delay = RECORD_DELAY + 4 * member.round_trip;
        let since = self.out.clock.saturating_sub(delay.as_nanos() as u64);
        let place = if may_be_old || since == 0 { 0 } else { store.history.log.place_at(since) };
        self.subscribers.expect(member.id, place, store, self.out.now);
    }
}
