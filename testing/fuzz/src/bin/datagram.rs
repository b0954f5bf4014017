//! See `fanwire_fuzz_targets::Target::DATAGRAM`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_fuzz_targets::Target::DATAGRAM.run(input));
