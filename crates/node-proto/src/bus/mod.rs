//! The bus: requests with their replies, and worker groups. It is a layer above topics, and works the same wherever they do.
//!
//! - The `post` has a `session` with each node that this one deals with. A session is a reliable stream of
//!   [letters](crate::protocol::letter) in each direction.
//! - The `caller` has the requests that this node makes, and `servers` has those that it is sent.
//! - The `dealer` has the worker groups that want this node's topics. A `group` takes their messages from the history as
//!   **jobs**, and deals each to one `hand`. A `worker` is the other end of a hand.
//! - `state` joins those parts. The program's threads reach it through `shared`, and the core through `driver`.

mod call;
mod caller;
mod context;
mod dealer;
mod driver;
mod group;
mod hand;
mod post;
mod route;
mod servers;
mod session;
mod shared;
mod state;
mod worker;

pub use call::CallId;
pub use caller::NewCall;
pub(crate) use driver::{BusDriver, Unfinished};
pub use post::{Sent, mailbox};
pub use servers::{Outcome, ServerId, Ticket};
pub use shared::{Bus, WorkerId};
pub(crate) use state::WorkLeft;
