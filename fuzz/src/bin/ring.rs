//! See `fanwire_hostile::Target::RING`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_hostile::Target::RING.run(input));
