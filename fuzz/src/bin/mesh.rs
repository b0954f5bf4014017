//! See `fanwire_hostile::Target::MESH`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_hostile::Target::MESH.run(input));
