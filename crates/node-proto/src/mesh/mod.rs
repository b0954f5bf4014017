//! A node's connections in the mesh: those that it makes to its publishers, and those that its subscribers
//! make to it.

mod dialling;
mod serving;

pub(crate) use dialling::Dialling;
pub(crate) use serving::Serving;
