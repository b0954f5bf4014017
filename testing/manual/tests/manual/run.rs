//! Runs each kind of example, on a host that has the names and the files that the examples assume.

use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use fanwire::{Node, NodeOptions};
use fanwire_testkit::{Host, Lab, Process, isolated};

/// The host names that the examples use.
const NAMES: &str = "feed site-a site-b proxy1 proxy2 a b zk1 zk2 zk3 base.example.com";
/// A command that has not failed within this time counts as running well.
const START_TIME: Duration = Duration::from_secs(2);

pub(crate) fn rust(example: fn() -> Result<(), fanwire::Error>) {
    in_lab(|_, host| {
        make_keys(host);
        assert!(
            start(host, "fanwire record --cluster fleet --out day --count 0")
                .finish()
                .status
                .success()
        );
        host.run(example).unwrap();
    });
}

/// The script must succeed and print, in any order, the lines that its `# prints` comments give. A comment
/// separates several lines with `|`.
pub(crate) fn script(text: &str) {
    in_lab(|_, host| {
        let promised = text.lines().filter_map(|line| Some(line.split_once("# prints ")?.1));
        let mut promised = Vec::from_iter(promised.flat_map(|lines| lines.split(" | ")));
        let mut shell = start(host, text);
        while !promised.is_empty() {
            let line = shell.line();
            promised.retain(|promise| !line.starts_with(promise));
        }
        let finished = shell.finish();
        assert!(finished.status.success(), "{finished:?}");
    });
}

/// Each line is a command for a host of its own, which must succeed or go on running.
pub(crate) fn commands(text: &str) {
    in_lab(|lab, feed| {
        make_keys(feed);
        feed.sh(
            "echo broker:secret > broker.login; chmod 600 broker.login; echo started > app.log",
        );
        let mut publisher = start(feed, "fanwire pub --bind 'tcp://*:5555' --verbose");
        let _reader = start(feed, "fanwire sub --connect tcp://feed:5555");
        publisher.wait_for_stderr("connected");
        let running = Vec::from_iter(text.lines().map(|line| (line, start(&lab.host(), line))));
        thread::sleep(START_TIME);
        for (line, process) in running {
            let finished = process.kill();
            assert!(finished.status.code().is_none_or(|code| code == 0), "{line}: {finished:?}");
        }
    });
}

pub(crate) fn settings(text: &str) {
    in_lab(|_, host| {
        make_keys(host);
        fs::write("node.toml", text).unwrap();
        host.run(|| Node::with_options(NodeOptions::from_config("node.toml")?)).unwrap();
    });
}

/// The command of a systemd unit must start and keep running.
pub(crate) fn service(unit: &str) {
    let (_, command) = unit.split_once("ExecStart=/usr/local/bin/").unwrap();
    commands(&command.lines().next().unwrap().replace("${CREDENTIALS_DIRECTORY}/key", "fleet.key"));
}

fn in_lab(test: impl FnOnce(&Lab, &Host)) {
    isolated(|lab| {
        let host = lab.host();
        env::set_current_dir("/run").unwrap();
        fs::write("hosts", format!("{} {NAMES}\n", host.address())).unwrap();
        fs::write("publisher.py", "import zmq\nprint('on Fanwire:', zmq.has('fanwire'))").unwrap();
        let mount = Command::new("mount").args(["--bind", "hosts", "/etc/hosts"]).status();
        assert!(mount.unwrap().success());
        test(lab, &host);
    });
}

fn make_keys(host: &Host) {
    let script = "fanwire keygen fleet.key; fanwire keygen --curve feed.key; fanwire keygen --curve reader.key";
    let finished = start(host, script).finish();
    assert!(finished.status.success(), "{finished:?}");
}

fn start(host: &Host, script: &str) -> Process {
    let built = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    assert!(
        built.join("fanwire").exists(),
        "the command is not built: run cargo build --workspace"
    );
    let mut bash = host.command("bash");
    bash.args(["-eo", "pipefail", "-c", script]);
    Process::spawn(bash.env("PATH", format!("{}:/usr/bin:/bin", built.display())))
}
