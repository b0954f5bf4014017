//! C and C++ programs, on the library as `scripts/install` installs it.

#[path = "../../c/tests/compatibility/installation.rs"]
mod installation;

use std::{env, fs};

use installation::{VALGRIND, installed, output};

const HERE: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_header_is_what_cbindgen_generates() {
    let config = cbindgen::Config::from_file(format!("{HERE}/cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(format!("{HERE}/src/lib.rs"));
    let fresh = concat!(env!("CARGO_TARGET_TMPDIR"), "/fanwire.h");
    builder.generate().unwrap().write_to_file(fresh);
    let kept = format!("{HERE}/include/fanwire.h");
    assert!(fs::read(fresh).ok() == fs::read(&kept).ok(), "it is out of date: cp {fresh} {kept}");
}

#[test]
fn every_call_works_in_the_mesh_and_at_a_broker_and_valgrind_finds_no_fault() {
    installed(|lab| {
        let script = format!(
            "gcc -std=c11 -g -Wall -Wextra -Werror {HERE}/tests/calls.c $(pkg-config --cflags --libs fanwire) -o calls
             {VALGRIND} ./calls
             fanwire broker --bind tcp://127.0.0.1:7500 & trap 'kill $!' EXIT
             FANWIRE_BROKER=tcp://127.0.0.1:7500 ./calls"
        );
        assert_eq!(output(&lab.local(), &script), "99 jobs, 4 contexts released\n".repeat(2));
    });
}

#[test]
fn the_feed_in_cpp_reaches_the_desk_in_rust() {
    installed(|lab| {
        let desk = env::current_exe().unwrap().with_file_name("../examples/desk");
        let script = format!(
            "(cmake -S {HERE}/examples -B build -DCMAKE_PREFIX_PATH=$PREFIX -DCMAKE_CXX_FLAGS='-Wall -Wextra -Werror'
              cmake --build build) >&2
             fanwire keygen k; printf 'cluster=\"m\"\\nkey-file=\"k\"' > m.toml
             build/feed m.toml > feed.out & {desk:?} m.toml; wait $!; cat feed.out"
        );
        assert_eq!(
            output(&lab.local(), &script),
            "20000 quotes, 0 lost; px.KO.NYSE is 199.99 USD\npx.AAPL.NASDAQ is about 200\n\
             the server's handler failed: there is no price for px.SAP.XETRA\npublished 30000 quotes\n"
        );
    });
}

#[test]
fn the_manuals_program_runs() {
    installed(|lab| {
        let script = "sed -n '/^```c$/,/^```$/{/^```/d;p}' $ROOT/docs/c.md > program.c
            cc -Wall -Werror program.c $(pkg-config --cflags --libs fanwire) && ./a.out";
        assert_eq!(output(&lab.local(), script), "battery 87%\n");
    });
}
