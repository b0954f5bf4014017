//! Tests of the README and the manual. `build.rs` makes a test of each example.

mod links;
mod run;

#[allow(unused_imports, unused_variables, reason = "an example shows only a part of a program")]
mod examples {
    use std::time::Duration;

    use fanwire::*;

    use crate::run;

    include!(concat!(env!("OUT_DIR"), "/examples.rs"));
}

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
