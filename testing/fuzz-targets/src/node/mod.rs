//! The protocols of nodes.

mod audit;
pub(crate) mod broker;
mod bus;
pub(crate) mod discovery;
mod driver;
mod final_checks;
mod forgery;
mod inbox;
mod ledger;
pub(crate) mod mesh;
mod program;
