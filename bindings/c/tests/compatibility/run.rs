//! `fanwire run`.

use crate::{installed, output, start};

/// The command where Cargo has built it, which installing does.
const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../debug/fanwire");
const PROBE: &str = r#"python3 -c 'import zmq; print(zmq.has("fanwire"))'"#;

#[test]
fn it_works_from_the_build_and_passes_on_arguments_and_status() {
    installed(|lab| {
        let script = format!(
            "{PROBE}; {BUILT} run -- {PROBE}; fanwire run sh -c 'echo $1; exit 7' 0 -x || echo $?"
        );
        assert_eq!(output(&lab.local(), &script), "False\nTrue\n-x\n7\n");
    });
}

#[test]
fn where_it_cannot_work_it_says_why() {
    installed(|lab| {
        for (script, status, cause) in [
            ("fanwire run -- no-such-program", 2, "not a program"),
            ("cp $PREFIX/bin/fanwire .; ./fanwire run -- true", 1, "scripts/install PREFIX"),
            ("cp -r $PREFIX 'a b'; 'a b'/bin/fanwire run -- true", 1, "space or a colon"),
            (
                "gcc -static -xc - <<< 'int main() {}'; fanwire run -- ./a.out",
                1,
                "linked statically",
            ),
            (
                "gcc -s -xc - -l:libzmq.a -Wl,--unresolved-symbols=ignore-all <<< \
                 'void *zmq_ctx_new(); int main() { zmq_ctx_new(); }'; fanwire run -- ./a.out",
                1,
                "has libzmq built in",
            ),
            (
                "gcc -shared -xc - -o later.so <<< 'void zmq_disconnect_peer() {}'; gcc -xc - -xnone ./later.so <<< \
                 'void zmq_disconnect_peer(); int main() { zmq_disconnect_peer(); }'; fanwire run -- ./a.out",
                1,
                "calls zmq_disconnect_peer",
            ),
            (
                r#"fanwire run -- python3 -c 'import zmq; zmq.Context().socket(zmq.PUB).bind("wss://*:1")'"#,
                1,
                "asked for wss://, which Fanwire does not offer",
            ),
            (
                "fanwire run -- python3 -c 'import zmq; zmq.Context().socket(zmq.PUB).gssapi_server = 1'",
                1,
                "asked for GSSAPI",
            ),
        ] {
            let finished = start(&lab.local(), script).finish();
            assert!(finished.stderr.contains(cause), "{script}: {finished:?}");
            assert_eq!(finished.status.code(), Some(status), "{script}");
        }
    });
}

#[test]
fn a_program_that_only_quotes_libzmq_is_run() {
    installed(|lab| {
        let script = r#"gcc -xc - <<< '
const char *quotes[] = {"Assertion failed: %s (%s:%d)", "inproc://zeromq.zap.01", "src/ctx.cpp"};
int main() {}'
fanwire run -- ./a.out; fanwire run -- fanwire --version"#;
        output(&lab.local(), script);
    });
}

#[test]
fn file_capabilities_are_refused_unless_the_user_is_root() {
    installed(|lab| {
        // The attribute is what `setcap cap_net_raw+ep` writes.
        let prepare = r#"cp /usr/bin/python3 capable
python3 -c 'import os, struct
os.setxattr("capable", "security.capability", struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0))'
echo '#!/run/capable' > direct; echo '#!/usr/bin/env capable' > searched
echo 'import zmq; print(zmq.has("fanwire"))' | tee -a direct >> searched
cp /usr/bin/true unreadable; cp --attributes-only --preserve=xattr capable unreadable
chmod +x direct searched; chmod 111 unreadable"#;
        output(&lab.local(), prepare);
        assert_eq!(output(&lab.local(), "fanwire run -- ./direct"), "True\n");
        for (program, cause) in [
            ("capable", "it has file capabilities"),
            ("unreadable", "it has file capabilities"),
            ("direct", r#"its interpreter "/run/capable" has file capabilities"#),
            ("searched", r#"its interpreter "/run/capable" has file capabilities"#),
        ] {
            let script = format!("PATH=$PATH:/run unshare --map-user=1 fanwire run -- {program}");
            let finished = start(&lab.local(), &script).finish();
            assert!(finished.stderr.contains(cause), "{program}: {finished:?}");
            assert_eq!(finished.status.code(), Some(1), "{program}");
        }
    });
}

#[test]
fn a_program_that_opens_libzmq_by_name_gets_fanwire() {
    installed(|lab| {
        let probe = r#"python3 -c 'import ctypes
print([ctypes.CDLL(name).zmq_has(b"fanwire") for name in ("libzmq.so", "libzmq.so.5")])'"#;
        for command in ["fanwire", BUILT] {
            let script = format!("{probe}; {command} run -- {probe}");
            assert_eq!(output(&lab.local(), &script), "[0, 0]\n[1, 1]\n");
        }
        let path =
            output(&lab.local(), "LD_LIBRARY_PATH=/own fanwire run -- printenv LD_LIBRARY_PATH");
        assert!(path.ends_with("/lib/fanwire/:/own\n"), "{path}");
    });
}

#[test]
fn a_program_that_opens_libzmq_by_its_path_runs_on_fanwire_whole() {
    installed(|lab| {
        let run = |script: &str| output(&lab.local(), script);
        run("cp $(gcc -print-file-name=libzmq.so.5) unpacked.tmp");
        for arguments in [
            "$(gcc -print-file-name=libzmq.so.5)",
            "./unpacked.tmp RTLD_GLOBAL",
            "./unpacked.tmp RTLD_DEEPBIND",
            // This module brings its own libzmq, whose functions are found through it.
            "$ROOT/target/pyzmq-wheel/zmq/backend/cython/_zmq*.so",
        ] {
            let program = format!("python3 $HERE/full_path.py {arguments}");
            let printed = run(&format!("{program}; fanwire run -- {program}"));
            assert_eq!(printed, "hello 0\nhello 1\n", "{arguments}");
        }
    });
}

#[test]
fn another_libzmq_lends_no_newer_function_and_an_old_one_stops_the_program() {
    installed(|lab| {
        let with_version = |minor: u8| {
            let script = format!(
                r#"gcc -shared -fPIC -xc - -o other.so <<< '
void zmq_version(int *major, int *minor, int *patch) {{ *major = 4, *minor = {minor}, *patch = 0; }}
void zmq_disconnect_peer(void) {{}}
void zmq_helper_of_the_program(void) {{}}'
fanwire run -- python3 -c 'import ctypes
other = ctypes.CDLL("./other.so")
print([hasattr(other, "zmq_" + name) for name in ("disconnect_peer", "helper_of_the_program", "send")])'"#
            );
            start(&lab.local(), &script).finish()
        };
        assert_eq!(with_version(3).stdout.trim(), "[False, True, False]");
        let old = with_version(0);
        assert!(old.stderr.contains(r#""./other.so", which is libzmq 4.0.0"#), "{old:?}");
        assert_eq!(old.status.code(), Some(1));
    });
}

#[test]
fn other_lookups_still_start_from_their_caller() {
    installed(|lab| {
        // The wrapper comes after Fanwire, so a search that started from Fanwire would find it again.
        let script = r#"gcc -shared -fPIC -D_GNU_SOURCE -xc - -o libwrapper.so <<< '
#include <dlfcn.h>
int getuid(void) { return 7 + ((int (*)(void)) dlsym(RTLD_NEXT, "getuid"))(); }'
for flags in '' -fsanitize=address; do
    gcc $flags -xc - -L. -lwrapper -Wl,-rpath,/run <<< '#include <stdio.h>
    int getuid(void); int main() { printf("%d\n", getuid()); }'
    ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0 fanwire run -- ./a.out
done"#;
        assert_eq!(output(&lab.local(), script), "7\n7\n");
    });
}

#[test]
fn it_raises_the_limit_on_descriptors_once() {
    installed(|lab| {
        let program = "ulimit -Sn; ulimit -Sn 200; bash -c \"ulimit -Sn\"";
        let script = format!("ulimit -Sn 100; ulimit -Hn 500; fanwire run -- bash -c '{program}'");
        assert_eq!(output(&lab.local(), &script), "500\n200\n");
    });
}
