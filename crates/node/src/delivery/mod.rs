//! Handing messages and gaps to the program: by a receiver, or by a callback.

mod bus_handle;
mod callbacks;
mod catching_up;
mod receiver;
mod waiter;

pub(crate) use bus_handle::{BusHandle, Mailer, Worker};
pub(crate) use callbacks::CallbackPool;
pub(crate) use catching_up::{CatchingUp, Fetcher};
pub(crate) use receiver::Input;
pub use receiver::Receiver;
pub use waiter::Waiter;
pub(crate) use waiter::{Connections, Patience, take_has_waited};
