//! `fanwire top`, as JSON and in a terminal.

use std::process::Command;
use std::time::{Duration, Instant};

use fanwire_testkit::{Process, Signal, Zmq, isolated};
use serde_json::Value;

use crate::{FANWIRE, output, script, start};

const GROUP: &str = "epgm://10.77.0.1;239.1.1.1:5555";
const PATIENCE: Duration = Duration::from_secs(30);

/// Publishes some hundred lines of 10 kB a second, for a minute.
fn feed(topic: &str, arguments: &str) -> Process {
    let program =
        "import time\nfor _ in range(20000): print('x' * 10000, flush=True); time.sleep(0.003)";
    let script = format!(
        r#"exec "$0" pub {arguments} --topic "$1" < <(/usr/bin/python3 -c "$2" 2>/dev/null)"#
    );
    Process::spawn(Command::new("bash").args(["-c", &script, FANWIRE, topic, program]))
}

fn reader(arguments: &str) -> Process {
    Process::spawn(Command::new("bash").args([
        "-c",
        &format!(r#"exec "$0" sub {arguments} >/dev/null"#),
        FANWIRE,
    ]))
}

/// The first row of that table of which `is_it` holds, in any view from now on.
#[track_caller]
fn row(top: &mut Process, table: &str, is_it: impl Fn(&Value) -> bool) -> Value {
    let start = Instant::now();
    loop {
        let view: Value = serde_json::from_str(&top.line()).unwrap();
        if let Some(row) = view[table].as_array().unwrap().iter().find(|row| is_it(row)) {
            return row.clone();
        }
        assert!(start.elapsed() < PATIENCE, "{view}");
    }
}

fn is_positive(figure: &Value) -> bool {
    figure.as_f64().is_some_and(|figure| figure > 0.0)
}

#[test]
fn it_shows_rates_and_who_is_slow_in_the_mesh_and_at_brokers_and_draws_no_data() {
    isolated(|_| {
        output(script("fanwire keygen k"));
        let _broker = start("broker --bind ipc:///run/b --key-file /run/k");
        for place in ["--cluster c --key-file /run/k", "--broker ipc:///run/b --key-file /run/k"] {
            let mut top = start(&format!("top {place} --json --interval 100ms"));
            let _feed = feed("prices", &format!("{place} --name feed --overflow drop-oldest"));
            let topic = row(&mut top, "topics", |row| is_positive(&row["messages_per_second"]));
            assert_eq!(
                (&topic["topic"], &topic["subscribers"], &topic["queued"]),
                (&"prices".into(), &0.into(), &0.into())
            );

            let desk = reader(&format!("{place} --name desk"));
            assert_eq!(
                row(&mut top, "nodes", |row| is_positive(&row["received_per_second"]))["name"],
                "desk"
            );
            if place.contains("broker") {
                assert_eq!(
                    row(&mut top, "brokers", |row| is_positive(&row["bytes_out_per_second"]))["broker"],
                    "ipc:///run/b"
                );
            }
            let stuck = format!(
                r#"exec "$0" sub {place} --name stuck --queue-bytes 100kB --overflow block > >(exec sleep 60 2>&-)"#
            );
            let _stuck = Process::spawn(Command::new("bash").args(["-c", &stuck, FANWIRE]));
            for why in ["its program reads too slowly", "behind feed"] {
                assert!(is_positive(
                    &row(&mut top, "slow", |row| row["subscriber"] == "stuck" && row["why"] == why)
                        ["behind"]
                ));
            }
            desk.signal(Signal::STOP);
            row(&mut top, "slow", |row| {
                row["subscriber"] == "desk" && row["why"] == "does not answer"
            });
        }
    });
}

#[test]
fn on_a_group_it_shows_each_source_repairs_and_the_slowest_and_is_no_subscriber() {
    isolated(|lab| {
        let mut top = start(&format!("top --connect {GROUP} --json --interval 100ms"));
        let _feed = feed("prices", &format!("--bind '{GROUP}' --overflow drop-oldest"));
        assert_eq!(
            row(&mut top, "sources", |row| is_positive(&row["messages_per_second"])
                && row["queued"].is_u64())["subscribers"],
            0
        );
        let (far, stock) = (lab.host(), lab.host());
        let mut stock =
            Zmq::start_on(&stock, &format!("PUB bind epgm://{};239.1.1.1:5555", stock.address()));
        stock.send(&["old", "value"]);
        row(&mut top, "sources", |row| row["source"].as_str().unwrap().ends_with("libzmq"));

        far.lose(100);
        let script = r#"exec "$0" sub --connect epgm://239.1.1.1:5555 > >(exec sleep 60 2>&-)"#;
        let _stuck = Process::spawn(far.command("bash").args(["-c", script, FANWIRE]));
        row(&mut top, "sources", |row| is_positive(&row["repairs"]) && row["subscribers"] == 1);
        assert_eq!(row(&mut top, "slow", |_| true)["subscriber"], far.address().to_string());
        assert_eq!(row(&mut top, "topics", |_| true)["topic"], "prices");
    });
}

/// A real terminal, which ends with this.
struct Tmux;

impl Tmux {
    fn run(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        output(
            Process::spawn(tmux.args(["-u", "-S", "/run/tmux", "-f", "/dev/null"]).args(arguments))
                .finish(),
        )
    }

    #[track_caller]
    fn wait_for(&self, needles: &[&str]) -> String {
        let start = Instant::now();
        loop {
            let screen = self.run(&["capture-pane", "-p"]);
            if needles.iter().all(|needle| screen.contains(needle)) {
                return screen;
            }
            assert!(start.elapsed() < PATIENCE, "{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.run(&["kill-server"]);
    }
}

#[test]
fn in_a_terminal_it_fits_scrolls_keeps_text_as_text_and_gives_it_back() {
    isolated(|_| {
        let top =
            format!("{FANWIRE} top --connect '{GROUP}' --interval 100ms; echo ended $?; sleep 60");
        let tmux = Tmux;
        tmux.run(&["new-session", "-d", "-x", "80", "-y", "24", &top]);
        let _feed = feed("\x1b]2;x\x07\x1b[2J<b>\"", &format!("--bind '{GROUP}'"));
        tmux.wait_for(&[r#"\x1b]2;x\x07\x1b[2J<b>""#, "█", "REPAIRS", "q quit"]);
        output(script(&format!(
            "seq -f 't%02g v' 40 | fanwire pub --bind '{GROUP}' --linger 10ms"
        )));
        assert!(!tmux.wait_for(&["of 41", "t01"]).contains("t40"));
        tmux.run(&["send-keys", "Tab", "NPage", "NPage", "NPage"]);
        tmux.wait_for(&["-41 of 41", "t40"]);
        for (width, height) in [("10", "3"), ("160", "60")] {
            tmux.run(&["resize-window", "-x", width, "-y", height]);
            tmux.wait_for(&["fanwire"]);
        }
        tmux.wait_for(&["TOPICS (41)", "t01", "t40"]);
        tmux.run(&["send-keys", "q"]);
        tmux.wait_for(&["ended 0"]);
        assert_eq!(tmux.run(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    });
}

#[test]
fn without_a_terminal_it_prints_plain_tables() {
    isolated(|_| {
        let _feed = feed("価格", "--cluster c --name feed");
        let printed =
            output(script("fanwire top --cluster c --interval 200ms | sed '/^価格 /q' || true"));
        assert!(printed.contains("\nfeed ") && !printed.contains('\x1b'), "{printed}");
        assert_eq!(
            output(script("fanwire top --cluster c --json --interval 100ms --count 2"))
                .lines()
                .count(),
            2
        );
    });
}
