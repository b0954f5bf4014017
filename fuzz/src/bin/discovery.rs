//! See `fanwire_hostile::Target::DISCOVERY`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_hostile::Target::DISCOVERY.run(input));
