//! Running scripts on Fanwire as `scripts/install` installs it.

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::Once;
use std::time::Duration;

use fanwire_testkit::{Host, Lab, Process, isolated};

pub(crate) const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
pub(crate) const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/compatibility");
pub(crate) const PREFIX: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/prefix");
/// Threads that last as long as the process are "possibly lost".
pub(crate) const VALGRIND: &str = "valgrind -q --error-exitcode=1 --fair-sched=yes --leak-check=full \
    --show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect";

/// Like `isolated`, once Fanwire is installed under [`PREFIX`].
pub(crate) fn installed(test: impl FnOnce(&Lab)) {
    static INSTALL: Once = Once::new();
    if !Lab::is_entered() {
        INSTALL.call_once(|| {
            let mut install = Command::new(Path::new(ROOT).join("scripts/install"));
            install.arg(PREFIX).env("FANWIRE_PROFILE", "dev");
            // A build script that watches these would have everything built again.
            for (name, _) in env::vars() {
                if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"]
                    .iter()
                    .any(|it| name.starts_with(it))
                {
                    install.env_remove(name);
                }
            }
            let finished = Process::spawn(&mut install).finish_within(Duration::from_secs(900));
            assert!(finished.status.success(), "{finished:?}");
        });
    }
    isolated(test);
}

/// Starts a script in which `fanwire` is the installed command, `python3` is Debian's, and `$DRAFT` is where
/// libzmq's draft build is installed.
pub(crate) fn start(host: &Host, script: &str) -> Process {
    let mut bash = host.command("bash");
    bash.args(["-eo", "pipefail", "-c", script]).current_dir("/run");
    bash.env("PATH", format!("{PREFIX}/bin:/usr/bin:/bin:/usr/sbin"));
    bash.env("PKG_CONFIG_PATH", format!("{PREFIX}/lib/pkgconfig"));
    bash.envs([("HOME", "/run"), ("ROOT", ROOT), ("HERE", HERE), ("PREFIX", PREFIX)]);
    bash.env("DRAFT", format!("{ROOT}/target/libzmq-draft"));
    Process::spawn(bash.env("PYTHONDONTWRITEBYTECODE", "1"))
}

/// The output of a script that must succeed.
#[track_caller]
pub(crate) fn output(host: &Host, script: &str) -> String {
    succeed(start(host, script))
}

#[track_caller]
pub(crate) fn succeed(process: Process) -> String {
    let finished = process.finish();
    assert!(
        finished.status.success(),
        "{}\n{}\n{}",
        finished.status,
        finished.stdout,
        finished.stderr
    );
    finished.stdout
}
