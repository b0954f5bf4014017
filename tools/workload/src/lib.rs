//! Traffic for benchmarks and tests, the checks of what arrives, and the processes that run both.
//!
//! This crate knows no messaging library, so the same traffic runs on Fanwire and on its peers.
//!
//! | Traffic | Use |
//! |---|---|
//! | [`numbered`] | Messages with no topic, at full speed. Only their size and number are checked. |
//! | [`Feed`] | Small values on many topics, at full speed |
//! | [`robot`] | Large frames beside small telemetry, in real time |
//! | [`Stamp`] | Values that name their publisher, and in which every byte is checked |
//!
//! The traffic does no I/O, and the loops in [`run`] send and time it. A [`worker`] is a child process that plays
//! one role in a run, and the [`clock`] lets such processes compare times.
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

pub mod clock;
mod error;
mod feed;
mod message;
pub mod numbered;
pub mod robot;
pub mod run;
mod samples;
mod stamp;
pub mod worker;

pub use error::CheckError;
pub use feed::{Checker, Feed, FeedError, Names, Popularity, Source};
pub use message::Message;
pub use samples::Samples;
pub use stamp::Stamp;
