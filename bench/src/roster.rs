//! Every contender, with the worker compiled for it.

use anyhow::{Context, Result};

use crate::contenders::*;
use crate::worker;
use crate::workload::Workload;

/// Every contender, in the order of the tables' columns.
pub const ALL: &[Entry] = &[
    Entry::of::<fanwire::Fanwire<false>>(),
    Entry::of::<spinning::Spinning>(),
    Entry::of::<fanwire::Fanwire<true>>(),
    Entry {
        name: TENTH,
        side: Side::Reference,
        supports: Workload::is_scaled,
        ..Entry::of::<fanwire::Fanwire<false>>()
    },
    Entry::of::<threaded::Threaded>(),
    Entry::of::<scraped::Scraped>(),
    Entry::of::<::fanwire::Node>(),
    Entry::of::<broker::Brokered>(),
    Entry::of::<libzmq::Libzmq>(),
    Entry::of::<omq::Omq>(),
    #[cfg(feature = "aeron")]
    Entry::of::<aeron::Aeron<false>>(),
    #[cfg(feature = "aeron")]
    Entry::of::<aeron::Aeron<true>>(),
    #[cfg(feature = "rzmq")]
    Entry::of::<rzmq::Rzmq>(),
    #[cfg(feature = "zmq-rs")]
    Entry::of::<zmq_rs::ZmqRs>(),
    #[cfg(feature = "zenoh")]
    Entry::of::<zenoh::Zenoh>(),
    Entry::of::<raw::Raw>(),
    c_program::FANWIRE,
    c_program::LIBZMQ,
    python::FANWIRE,
    python::PYZMQ,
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
            supports: C::supports,
            work: worker::work::<C>,
        }
    }
}
