//! `Node`, end to end. Each test has a network of its own.

#![allow(unreachable_pub)]

mod callbacks;
mod closing_work;
mod delivery;
mod discovery;
mod ends;
mod environment;
mod groups;
mod headers;
mod kept;
mod keys;
mod large_values;
mod many_topics;
mod patterns;
mod requests;
mod support;
mod topics;
mod waiting;
mod workers;
