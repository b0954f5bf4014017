//! Every contender, with the worker compiled for it.

use anyhow::{Context, Result};

use crate::contenders::bus::Bus;
use crate::contenders::bus::node::NodeBus;
use crate::contenders::topics::TopicContender;
use crate::contenders::*;
use crate::recordings::{self, DISK, NO_RECORDER, RECORDER};
use crate::worker;
use crate::workload::{Pattern, Service, Topics, Trial, Workload};

/// Every contender, in the order of the tables' columns.
pub const ALL: &[Entry] = &[
    Entry::with_topics::<fanwire::Fanwire<false>>(),
    Entry::of::<spinning::Spinning>(),
    Entry::of::<fanwire::Fanwire<true>>(),
    Entry {
        name: TENTH,
        supports: Workload::is_scaled,
        vary: Workload::tenth,
        ..Entry::of::<fanwire::Fanwire<false>>()
    },
    Entry {
        name: FIRST_SUBSCRIBER,
        supports: |workload| workload.has_frames() && workload.subscribers > 1,
        vary: |workload| Workload { subscribers: 1, ..workload },
        ..Entry::of::<fanwire::Fanwire<false>>()
    },
    Entry::of::<tasks::Tasks>(),
    Entry::of::<threaded::Threaded>(),
    Entry::of::<scraped::Scraped>(),
    Entry::with_topics::<::fanwire::Node>(),
    Entry {
        name: ONE_TOPIC,
        supports: |workload| workload.pattern == Pattern::Feed(Topics::in_turn(2)),
        vary: |workload| Workload { pattern: Pattern::Feed(Topics::in_turn(1)), ..workload },
        ..Entry::with_topics::<::fanwire::Node>()
    },
    Entry {
        name: ONE_SUBSCRIBER,
        supports: |workload| matches!(workload.pattern, Pattern::Feed(Topics { shares: 20, .. })),
        vary: |workload| Workload { subscribers: 1, ..workload },
        ..Entry::with_topics::<::fanwire::Node>()
    },
    Entry::with_topics::<broker::Brokered>(),
    Entry::with_topics::<libzmq::Libzmq>(),
    Entry::with_topics::<omq::Omq>(),
    #[cfg(feature = "aeron")]
    Entry::of::<aeron::Aeron<false>>(),
    #[cfg(feature = "aeron")]
    Entry::of::<aeron::Aeron<true>>(),
    #[cfg(feature = "iceoryx2")]
    Entry::of::<iceoryx2::Iceoryx2>(),
    #[cfg(feature = "rzmq")]
    Entry::of::<rzmq::Rzmq>(),
    #[cfg(feature = "zmq-rs")]
    Entry::of::<zmq_rs::ZmqRs>(),
    #[cfg(feature = "zenoh")]
    Entry::with_topics::<zenoh::Zenoh>(),
    Entry::of::<raw::Raw>(),
    c_program::FANWIRE,
    c_program::LIBZMQ,
    python::FANWIRE,
    python::PYZMQ,
    Entry::on_bus::<NodeBus<false>>(bus::node::NAME, Side::Reference),
    Entry::on_bus::<NodeBus<false>>(bus::node::TCP, Side::Reference),
    Entry::on_bus::<NodeBus<true>>(bus::node::BROKERED, Side::Reference),
    #[cfg(feature = "nats")]
    Entry::on_bus::<bus::nats::Nats>("nats-core", Side::Peer),
    #[cfg(feature = "zenoh")]
    Entry {
        supports: |it| matches!(it.pattern, Pattern::Bus(Service::RoundTrip | Service::Pipelined)),
        ..Entry::on_bus::<bus::zenoh::Zenoh>("zenoh-query", Side::Peer)
    },
    Entry::with_filters(worker::patterns::PATTERNS),
    Entry::with_filters(worker::patterns::PREFIXES),
    recordings::entry(RECORDER, Side::Reference, Workload::has_recording),
    recordings::entry(DISK, Side::Reference, |it| it.pattern == Pattern::Recording(Trial::Write)),
    recordings::entry(NO_RECORDER, Side::Reference, |it| {
        it.pattern == Pattern::Recording(Trial::Latency)
    }),
    #[cfg(feature = "nats")]
    recordings::entry("nats", Side::Peer, |it| it.pattern == Pattern::Recording(Trial::CatchUp)),
];

/// The contender called `name`.
pub fn find(name: &str) -> Result<&'static Entry> {
    let entry = ALL.iter().find(|entry| entry.name == name);
    entry.with_context(|| format!("no contender is called {name}"))
}

impl Entry {
    const fn of<C: Contender>() -> Self {
        Self {
            name: C::NAME,
            side: C::SIDE,
            is_program: false,
            supports: |workload| {
                !workload.has_topics() && !workload.has_own_contenders() && C::supports(workload)
            },
            vary: |workload| workload,
            work: worker::work::<C>,
        }
    }

    const fn on_bus<B: Bus>(name: &'static str, side: Side) -> Self {
        Self {
            name,
            side,
            is_program: false,
            supports: |it| matches!(it.pattern, Pattern::Bus(service) if service != Service::Patterns),
            vary: |workload| workload,
            work: worker::bus::work::<B>,
        }
    }

    const fn with_filters(name: &'static str) -> Self {
        Self {
            supports: |workload| workload.pattern == Pattern::Bus(Service::Patterns),
            work: worker::patterns::work,
            ..Self::on_bus::<NodeBus<false>>(name, Side::Reference)
        }
    }

    const fn with_topics<C: TopicContender>() -> Self {
        Self {
            supports: |workload| {
                if workload.has_topics() {
                    C::supports_topics(workload)
                } else {
                    !workload.has_own_contenders() && C::supports(workload)
                }
            },
            work: worker::work_with_topics::<C>,
            ..Self::of::<C>()
        }
    }
}
