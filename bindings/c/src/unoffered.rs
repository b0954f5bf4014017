//! The parts of libzmq that this library does not have.
//!
//! Asking for one fails as it does in a libzmq that was built without it. An error number cannot say which part is
//! missing, so each is also named on standard error, once.

use std::ffi::c_int;
use std::io::{self, Write};
use std::sync::Mutex;

use crate::lock;

/// Names the transport of a scheme, if libzmq can have that and we do not.
pub(crate) fn note_scheme(scheme: &str) {
    let names = ["tipc://", "vmci://", "norm://", "wss://"];
    if let Some(name) = names.into_iter().find(|name| name.strip_suffix("://") == Some(scheme)) {
        note(name);
    }
}

/// Names what a socket option is for, if libzmq can have that and we do not.
pub(crate) fn note_option(option: c_int) {
    match option {
        62..=65 | 90 | 91 => note("GSSAPI"),
        85..=88 => note("vmci://"),
        103..=107 => note("wss://"),
        117..=124 => note("norm://"),
        _ => {}
    }
}

fn note(name: &'static str) {
    static NAMED: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let mut named = lock(&NAMED);
    if !named.contains(&name) {
        named.push(name);
        let _ = writeln!(
            io::stderr(),
            "fanwire: this program has asked for {name}, which Fanwire does not offer; if it needs that, run it on libzmq"
        );
    }
}
