//! Stops a build for a system that Fanwire does not run on, before the compiler lists every call that is missing there.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let [system, bits] = ["CARGO_CFG_TARGET_OS", "CARGO_CFG_TARGET_POINTER_WIDTH"]
        .map(|name| env::var(name).unwrap_or_default());
    // With fewer bits, an atomic load of a word may be done by a write, which a read-only mapping refuses.
    if system != "linux" || bits != "64" {
        println!(
            "cargo::error=Fanwire runs only on 64-bit Linux, and this build is for {bits}-bit {system}."
        );
    }
}
