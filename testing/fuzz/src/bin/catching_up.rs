//! See `fanwire_fuzz_targets::Target::CATCHING_UP`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_fuzz_targets::Target::CATCHING_UP.run(input));
