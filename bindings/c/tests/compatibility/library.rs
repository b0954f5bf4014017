//! The library beside the real one: the same symbols, constants and behaviour.

use std::collections::BTreeSet;

use crate::{VALGRIND, installed, output};

/// Runs a program on both libraries, and compares what it prints line by line.
#[track_caller]
pub(crate) fn assert_same(theirs: &str, ours: &str, least_lines: usize) {
    let differences: Vec<_> = theirs.lines().zip(ours.lines()).filter(|(a, b)| a != b).collect();
    assert!(differences.is_empty(), "libzmq, then Fanwire: {differences:#?}");
    assert_eq!(theirs.lines().count(), ours.lines().count());
    assert!(theirs.lines().count() >= least_lines, "{theirs}");
}

#[test]
fn it_exports_libzmqs_symbols_and_dlsym() {
    installed(|lab| {
        let [theirs, ours] =
            ["$DRAFT/lib/libzmq.so.5", "$PREFIX/lib/fanwire/libzmq.so.5"].map(|path| {
                output(&lab.local(), &format!("nm -D --defined-only -j {path} | grep -v ^_ | sort"))
            });
        assert_same(&format!("dlsym\n{theirs}"), &ours, 90);
    });
}

#[test]
fn the_header_has_libzmqs_constants() {
    installed(|lab| {
        let gcc = "gcc -DZMQ_BUILD_DRAFT_API";
        let names =
            output(&lab.local(), &format!("{gcc} -dM -E $DRAFT/include/zmq.h | cut -d' ' -f2,3"));
        let names = names.lines().filter_map(|line| line.split_once(' '));
        let numbers: BTreeSet<_> = names
            .filter(|(name, value)| {
                name.starts_with("ZMQ_")
                    && !name.contains('(')
                    && !value.is_empty()
                    && !value.starts_with('"')
            })
            .filter(|(name, _)| !matches!(*name, "ZMQ_EXPORT" | "ZMQ_DEFINED_STDINT"))
            .map(|(name, _)| format!(r#"printf("{name} %ld\n", (long) {name});"#))
            .collect();
        let program = format!("#include <zmq.h>\nint main() {{ {} }}", String::from_iter(numbers));
        std::fs::write("/run/constants.c", program).unwrap();
        let [theirs, ours] = ["-I$DRAFT/include", "$(pkg-config --cflags fanwire-zmq)"]
            .map(|flags| output(&lab.local(), &format!("{gcc} {flags} constants.c; ./a.out")));
        assert_same(&theirs, &ours, 200);
        output(&lab.local(), "gcc -fsyntax-only $PREFIX/include/fanwire/zmq_utils.h");
    });
}

#[test]
fn a_c_program_behaves_alike_when_linked_and_when_preloaded() {
    installed(|lab| {
        let run = |script: &str| output(&lab.local(), script);
        let theirs = run("gcc -Wall -Werror -pthread $HERE/calls.c -lzmq -o stock; ./stock libzmq");
        assert_same(&theirs, &run("fanwire run -- ./stock fanwire"), 50);
        let linked =
            "gcc -Wall -Werror -pthread $HERE/calls.c $(pkg-config --cflags --libs fanwire-zmq)";
        assert_same(&theirs, &run(&format!("{linked}; ./a.out fanwire")), 50);
    });
}

#[test]
fn valgrind_finds_no_fault_and_no_leak() {
    installed(|lab| {
        for name in ["calls", "memory"] {
            let run = |script: &str| output(&lab.local(), script);
            let build = format!("gcc -g -Wall -Werror -pthread $HERE/{name}.c -lzmq -o {name}");
            let theirs = run(&format!("{build}; ./{name} libzmq"));
            let ours = format!("LD_LIBRARY_PATH=$PREFIX/lib/fanwire {VALGRIND} ./{name} fanwire");
            assert_same(&theirs, &run(&ours), 50);
        }
    });
}

#[test]
fn options_and_patterns_behave_alike() {
    installed(|lab| {
        let theirs = output(&lab.local(), "python3 -B $HERE/behaviour libzmq");
        assert_same(
            &theirs,
            &output(&lab.local(), "fanwire run -- python3 -B $HERE/behaviour fanwire"),
            150,
        );
    });
}

#[test]
fn what_differs_on_purpose() {
    installed(|lab| drop(output(&lab.local(), "fanwire run -- python3 $HERE/differences.py")));
}
