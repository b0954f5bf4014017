//! Handing messages and gaps to the program: by a receiver, or by a callback.

mod callbacks;
mod receiver;

pub(crate) use callbacks::CallbackPool;
pub use receiver::Receiver;
