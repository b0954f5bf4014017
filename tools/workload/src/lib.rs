//! Seeded traffic for benchmarks and tests, and the checks of what arrives.
//!
//! This crate does no I/O and knows no messaging library, so the same traffic runs on Fanwire and on its
//! peers. A [`Feed`] is many topics of small values at full speed. The [`robot`] is large frames beside
//! small telemetry, in real time.
//!
//! ```
//! use fanwire_workload::{Checker, Feed, Popularity, Source};
//!
//! let feed = Feed::new("px/", 2000, 40..=300)?.shares(10)?.popularity(Popularity::Zipf);
//! let (mut source, mut checker) = (Source::new(&feed), Checker::new(&feed, 7));
//! while checker.silent_topic().is_some() {
//!     let message = source.message();
//!     if message.topic.starts_with(&feed.prefix(7)) {
//!         checker.check(message.topic.as_bytes(), message.value)?;
//!     }
//!     source.advance();
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod checker;
mod fault;
mod feed;
mod message;
pub mod robot;
mod source;

pub use checker::Checker;
pub use fault::Fault;
pub use feed::{Feed, FeedError, Names, Popularity};
pub use message::Message;
pub use source::Source;
