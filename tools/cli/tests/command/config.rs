//! Settings from files and variables, and flags that do not go together.

use fanwire_node::config::options;
use fanwire_testkit::isolated;

use crate::{output, script, start};

#[test]
fn the_manual_has_each_option_of_the_table_and_stars_those_without_a_flag() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/options.md");
    let manual = std::fs::read_to_string(path).unwrap();
    for option in options() {
        let Some(keyword) = &option.keyword else { continue };
        let has_flag = options().iter().any(|other| {
            other.flag.is_some() && other.name.trim_start_matches("no-") == option.name
        });
        assert!(manual.contains(&format!("`{keyword}`")), "{keyword} is not in the manual");
        assert_eq!(manual.contains(&format!("`{keyword}` *")), !has_flag, "{keyword}");
    }
}

/// A setting reaches a subcommand by its flag's name, also where the subcommand declares that flag itself.
#[test]
fn the_brokers_own_flags_are_named_as_in_the_table() {
    let help = output(start("broker --help").finish());
    let words = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    let flags =
        Vec::from_iter(words.filter(|word| !["config", "metrics", "log-format"].contains(word)));
    assert!(flags.contains(&"keep-bytes"), "{help}");
    for flag in flags {
        assert!(options().iter().any(|option| option.name == flag), "--{flag} has no row");
    }
}

#[test]
fn flags_win_over_variables_which_win_over_the_file() {
    isolated(|_| {
        let names = script(
            r#"mkdir etc; fanwire keygen etc/c.key
               printf '\xef\xbb\xbfCluster = "c"\r\n name = "file"\r\nkey_file = "c.key"\r\nlinger = "2s"\r\n' > etc/node.toml
               fanwire sub --config etc/node.toml >&2 &
               export FANWIRE_CONFIG=etc/node.toml
               FANWIRE_NAME=variable fanwire sub >&2 &
               FANWIRE_NAME=variable fanwire sub --name flag >&2 &
               fanwire peers --timeout 2s | cut -d' ' -f1"#,
        );
        assert_eq!(output(names), "NAME\nfile\nflag\nvariable\n");
    });
}

#[test]
fn endpoints_on_the_command_line_win_over_a_cluster_in_the_environment() {
    isolated(|_| {
        let got = script(
            r#"export FANWIRE_CLUSTER=c FANWIRE_SEED=10.77.0.9:7400
               echo 'connect = "tcp://127.0.0.1:5555"' > sub.toml
               FANWIRE_CLUSTER= FANWIRE_SEED= fanwire sub --config sub.toml --count 1 &
               echo hi | fanwire pub --bind tcp://127.0.0.1:5555 --wait 1; wait"#,
        );
        assert_eq!(output(got), "hi\n");
    });
}

#[test]
fn the_commands_nodes_take_nothing_from_a_file_that_its_flag_has_replaced() {
    isolated(|_| {
        let got = script(
            r#"fanwire keygen c.key; echo 'cluster = "c"' > own.toml
               printf 'key-file = "c.key"\nbroker = "tcp://127.0.0.1:1"\n' > other.toml
               fanwire sub --cluster c --count 1 &
               echo hi | FANWIRE_CONFIG=other.toml fanwire pub --config own.toml --topic t --wait 1
               wait"#,
        );
        assert_eq!(output(got), "t hi\n");
    });
}

#[test]
fn a_running_nodes_file_serves_for_looking_at_its_cluster() {
    isolated(|_| {
        let names = script(
            r#"printf 'cluster = "c"\nname = "rover"\nlisten = "0.0.0.0:7400"\n' > n.toml
               fanwire sub --config n.toml >&2 &
               for _ in 1 2; do fanwire peers --config n.toml | cut -d' ' -f1; done"#,
        );
        assert_eq!(output(names), "NAME\nrover\n".repeat(2));
    });
}

#[test]
fn a_mistake_is_wrong_usage_and_names_its_place() {
    isolated(|_| {
        for (command, expected) in [
            (
                r#"printf '\nclustre = "c"' > n.toml; fanwire sub --config n.toml"#,
                "n.toml, line 2: there is no setting \"clustre\"; did you mean cluster?",
            ),
            (
                r#"echo 'overflow = "disconnect"' > n.toml; fanwire sub --cluster c --config n.toml"#,
                "--overflow is set by n.toml, line 1",
            ),
            ("fanwire peers --config missing.toml", "cannot read missing.toml"),
            (
                "FANWIRE_SEED=nope fanwire topics --cluster c",
                "FANWIRE_SEED: a seed cannot be \"nope\"",
            ),
            (
                "FANWIRE_HOPS=2 fanwire sub --connect tcp://127.0.0.1:1",
                "--hops is set by FANWIRE_HOPS",
            ),
            ("fanwire peers", "name the cluster"),
            ("FANWIRE_KEYFILE=k fanwire peers --cluster c", "did you mean FANWIRE_KEY_FILE?"),
            ("FANWIRE_KEY=k fanwire peers --cluster c", "did you mean FANWIRE_KEY_FILE?"),
            ("FANWIRE_CLUSTER_KEY=k fanwire peers --cluster c", "did you mean FANWIRE_KEY_FILE?"),
            ("FANWIRE_CONFIG_FILE=f fanwire peers --cluster c", "did you mean FANWIRE_CONFIG?"),
            ("FANWIRE_CONFG=f fanwire peers --cluster c", "did you mean FANWIRE_CONFIG?"),
            ("FANWIRE_CURVE_KEY=k fanwire peers --cluster c", "only as --curve-key"),
            ("FANWIRE_ALLOW=k fanwire peers --cluster c", "only as --allow"),
            ("FANWIRE_QUEUE=1 fanwire peers --cluster c", "did you mean FANWIRE_QUEUE_BYTES?"),
            ("FANWIRE_MULTICAST_RATE=1 fanwire peers --cluster c", "did you mean FANWIRE_RATE?"),
            ("FANWIRE_BROKER_PORT=1 FANWIRE_BEACON=off fanwire sub --cluster c", "needs --seed"),
            (": > n.toml; fanwire sub --config n.toml", "\"n.toml\" sets none of cluster"),
            ("fanwire pub --cluster c", "needs a --topic"),
            ("fanwire sub --cluster c --no-beacon", "needs --seed"),
            ("fanwire pub --cluster c --topic t --spin", "--spin is for a node that receives"),
            ("fanwire pub --bind tcp://127.0.0.1:1 --keep-last 1", "--keep-last needs --cluster"),
            ("fanwire pub --cluster c --topic t --group tcp://127.0.0.1:1", "a multicast endpoint"),
        ] {
            let finished = script(command);
            assert!(
                finished.status.code() == Some(2) && finished.stderr.contains(expected),
                "{command}: {finished:?}"
            );
        }
    });
}

#[test]
fn subcommands_that_have_arguments_of_their_own_take_their_place_from_the_settings() {
    isolated(|_| {
        let printed = script(
            r#"printf 'cluster = "c"\nbroker = ["tcp://127.0.0.1:7500"]' > n.toml
               fanwire broker --bind tcp://127.0.0.1:7500 >&2 &
               fanwire record --config n.toml --out day --count 1 &
               echo hi | fanwire pub --config n.toml --topic t --wait 1; wait $!
               fanwire sub --broker tcp://127.0.0.1:7500 --count 1 &
               fanwire replay day --config n.toml --wait 1; wait $!
               fanwire serve --config n.toml --topic shout -- tr a-z A-Z >&2 &
               until echo a | fanwire request --broker tcp://127.0.0.1:7500 --topic shout; do :; done
               fanwire request --config n.toml --topic shout b"#,
        );
        assert_eq!(output(printed), "t hi\nA\nB\n");
    });
}
