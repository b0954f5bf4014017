//! Keys, security mechanisms and admission.

mod curve_keys;
pub(crate) mod gate;
pub(crate) mod key_file;
pub(crate) mod shared_key;

use std::io;

pub use curve_keys::{KeyPair, PublicKey};
pub use gate::{Applicant, Credentials};
pub use key_file::KeyError;
pub use shared_key::SharedKey;

/// Bytes from the operating system's secure generator.
pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}
