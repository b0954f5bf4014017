//! See `fanwire_fuzz_targets::Target::BUS`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_fuzz_targets::Target::BUS.run(input));
