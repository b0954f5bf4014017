//! Child processes that each play one role in a run, and the messages between them and their parent.
//!
//! A message is one line of JSON on the worker's standard input or output. A worker may also print the
//! plain line `ready`, which is easy to do in any language.
//!
//! | In the parent | In the worker |
//! |---|---|
//! | [`Worker::send`] | [`Parent::recv`] |
//! | [`Worker::recv`] | [`send_to_parent`] |
//! | [`Worker::wait_until_ready`] | [`announce_ready`] |

mod lines;
mod parent;
mod process;

pub use lines::RecvError;
pub use parent::{Parent, announce_ready, send_to_parent};
pub use process::{Exit, Stderr, Worker};
pub use rustix::process::Signal;
