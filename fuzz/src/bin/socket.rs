//! See `fanwire_hostile::Target::SOCKET`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| fanwire_hostile::Target::SOCKET.run(input));
