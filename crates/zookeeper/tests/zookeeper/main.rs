//! Watches and registrations against Debian's Apache ZooKeeper.

mod access;
mod listing;
mod operator;
mod outages;
mod support;
