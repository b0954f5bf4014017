//! See `fanwire_fuzz_targets::Target::RECORDING`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_fuzz_targets::Target::RECORDING.run(input));
