//! See `fanwire_hostile::Target::PGM`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_hostile::Target::PGM.run(input));
