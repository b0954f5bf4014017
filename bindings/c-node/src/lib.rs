//! `libfanwire`: nodes for C and C++. `include/fanwire.h` is generated from this crate, so its comments speak to C programs.
//!
//! Each function runs inside [`status::guard`], which no panic crosses. The caller vouches for each pointer as the header says, and
//! `arguments` refuses one that is null.

#![allow(unsafe_code)]
#![allow(unreachable_pub, reason = "the items are public to C")]
#![allow(clippy::missing_safety_doc, reason = "the header's first lines hold for all functions")]

mod arguments;
mod context;
mod message;
mod node;
mod publish;
mod request;
mod status;
mod subscribe;
