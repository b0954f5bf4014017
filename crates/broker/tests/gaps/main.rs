//! The gaps that plain subscribers get at a broker. The tests run the broker's loop themselves, and so
//! decide what is still on its way.

mod from_nodes;
mod from_sockets;
mod link;
mod server;
