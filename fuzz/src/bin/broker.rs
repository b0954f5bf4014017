//! See `fanwire_hostile::Target::BROKER`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_hostile::Target::BROKER.run(input));
