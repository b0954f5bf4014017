//! Running this program again, in namespaces of its own.
//!
//! A threaded process cannot enter a new user namespace, hence the second execution.

use std::env;
use std::process::Command;

const MARKER: &str = "FANWIRE_LAB";
/// The variables that would give the nodes in a lab the key or the location of the caller's own cluster.
/// `FANWIRE_SEEDS` is for the simulations, and a node would refuse it as a misspelling.
const CLUSTER_VARIABLES: [&str; 7] = [
    "FANWIRE_BROKER",
    "FANWIRE_CONFIG",
    "FANWIRE_KEY_FILE",
    "FANWIRE_SEED",
    "FANWIRE_SEEDS",
    "FANWIRE_ZOOKEEPER",
    "FANWIRE_ZOOKEEPER_LOGIN",
];

/// Whether this process is the one that [`this_program_isolated`] starts.
pub(crate) fn is_inside() -> bool {
    // The marker alone is not enough: descendants inherit it.
    env::var_os(MARKER).is_some() && std::process::id() == 1
}

/// A command that runs this executable as root and first process of new namespaces.
pub(crate) fn this_program_isolated() -> Command {
    // If the caller dies, `unshare` is killed. It then kills the first process, whose end kills the rest.
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "unshare", "--map-root-user"]);
    command.args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc"]);
    command.arg(env::current_exe().expect("the running program has a path"));
    // An ordinary user's search path lacks the network tools.
    let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    command.env("PATH", path).env(MARKER, "1");
    for variable in CLUSTER_VARIABLES {
        command.env_remove(variable);
    }
    command
}
