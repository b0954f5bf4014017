//! See `fanwire_hostile::Target::TEXT`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_hostile::Target::TEXT.run(input));
