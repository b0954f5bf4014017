//! CURVE keys and shared keys, and their files.

mod curve;
mod file;
mod secret;
mod shared;

use std::io;

pub use curve::{KeyPair, PublicKey};
pub use file::KeyError;
pub use secret::{PROOF, Secret, Secrets};
pub use shared::SharedKey;

/// Bytes from the operating system's secure generator.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}
