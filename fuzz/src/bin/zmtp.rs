//! See `fanwire_hostile::Target::ZMTP`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_hostile::Target::ZMTP.run(input));
