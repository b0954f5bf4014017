//! The protocols of nodes.

pub(crate) mod broker;
pub(crate) mod discovery;
pub(crate) mod mesh;
mod program;
