//! The public API, end to end, on real sockets and with real libzmq peers.

#![allow(unreachable_pub)]

mod addresses;
mod bad_input;
mod closing;
mod conformance;
mod delivery;
mod failover;
mod io_threads;
mod large_values;
mod libzmq;
mod liveness;
mod loss;
mod multicast;
mod multicast_keys;
mod multicast_libzmq;
mod multicast_members;
mod multicast_networks;
mod multicast_paths;
mod multicast_wire;
mod old_peers;
mod patterns;
mod patterns_libzmq;
mod proxy;
mod radio;
mod security;
mod shared_memory;
mod shared_publisher;
mod support;
mod waiting;
mod websocket;
