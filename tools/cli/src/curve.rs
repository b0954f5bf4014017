//! The flags that secure `tcp://` and `ipc://` with CURVE.

use std::path::{Path, PathBuf};

use clap::Args;
use fanwire::{KeyError, KeyPair, Options, PublicKey};

use crate::failure::{Failure, Outcome};
use crate::settings::{self, Where};

/// Declares the three CURVE flags, for a socket or for one side of a proxy.
macro_rules! curve_flags {
    ($name:ident, $heading:literal, $key:literal, $server:literal, $allow:literal) => {
        #[derive(Debug, Args)]
        #[command(next_help_heading = $heading)]
        pub(crate) struct $name {
            /// Our key pair, from `fanwire keygen --curve`. Without a server key, we are the server
            #[arg(id = $key, long = $key, value_name = "F")]
            key: Option<PathBuf>,
            /// Be a client of the holder of this public key: its file, or its 40 characters
            #[arg(id = $server, long = $server, value_name = "KEY", value_parser = public_key, allow_hyphen_values = true)]
            server: Option<PublicKey>,
            /// Let in only the clients with this public key; repeatable [default: any]
            #[arg(id = $allow, long = $allow, value_name = "KEY", value_parser = public_key, allow_hyphen_values = true)]
            #[arg(requires = $key, conflicts_with = $server)]
            allow: Vec<PublicKey>,
        }

        impl $name {
            pub(crate) fn apply(&self, options: Options, place: &Where) -> Outcome<Options> {
                apply(options, place, self.key.as_deref(), self.server, &self.allow)
            }
        }
    };
}

curve_flags!(Curve, "CURVE", "curve-key", "curve-server-key", "allow");
curve_flags!(
    InCurve,
    "CURVE towards publishers",
    "in-curve-key",
    "in-curve-server-key",
    "in-allow"
);
curve_flags!(
    OutCurve,
    "CURVE towards subscribers",
    "out-curve-key",
    "out-curve-server-key",
    "out-allow"
);

impl Curve {
    pub(crate) fn is_set(&self) -> bool {
        self.key.is_some() || self.server.is_some()
    }
}

fn apply(
    mut options: Options,
    place: &Where,
    key: Option<&Path>,
    server: Option<PublicKey>,
    allow: &[PublicKey],
) -> Outcome<Options> {
    if key.is_none() && server.is_none() {
        return Ok(options);
    }
    if place.endpoints().all(|endpoint| endpoint.is_multicast()) {
        return Err(Failure::Usage(
            "CURVE does not work on multicast; a group needs --key-file".into(),
        ));
    }
    let usage = |error: KeyError| Failure::Usage(error.to_string());
    if let Some(path) = key {
        options = options.curve_key(&KeyPair::load(path).map_err(usage)?);
        settings::warn_if_readable(path);
    }
    match (server, allow) {
        (Some(server), _) => options.curve_server_key(server).map_err(usage),
        (None, []) => Ok(options),
        (None, _) => Ok(options.allow(allow.iter().copied())),
    }
}

fn public_key(text: &str) -> Result<PublicKey, KeyError> {
    if Path::new(text).exists() {
        PublicKey::load(text)
    } else {
        text.parse().or_else(|_| PublicKey::load(text))
    }
}
