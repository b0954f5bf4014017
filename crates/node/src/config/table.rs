//! The table of options. Python's keywords, the command's flags, settings files and variables all come from it.
//!
//! A new option needs its typed setter, a row here, and a line in `docs/options.md`. Tests then ask for that
//! line, and for the option's type in `bindings/python/fanwire/options.py`.

use std::path::PathBuf;
use std::sync::LazyLock;

use fanwire_socket::{Credentials, Error, KeyPair, Options, PublicKey, SharedKey};

use super::spec::FlagGroup::{
    Broker, BrokerWhere, Cluster, Curve, Doctor, DoctorMulticast, History, In, InCurve, Multicast,
    Out, OutCurve, Proxy, Pub, Socket, Survey, Top, Where,
};
use super::spec::OptionSpec;
use super::value::{Kind, Value};
use crate::options::misconfigured;
use crate::{NodeOptions, ReceiverOptions};

/// All options. An error message lists the settings in this order.
pub fn options() -> &'static [OptionSpec] {
    static TABLE: LazyLock<Vec<OptionSpec>> = LazyLock::new(rows);
    &TABLE
}

#[rustfmt::skip]
fn rows() -> Vec<OptionSpec> {
    let option = OptionSpec::new;
    vec![
        // The options that are also settings and variables.
        option("cluster", Kind::Text).without_keyword()
            .node(|node, name: String| node.cluster(&name))
            .setting(r#""fleet""#)
            .flag("NAME", "Be a node of this cluster. Without --key-file, it is open to its network")
            .in_group(Cluster, 1),
        option("name", Kind::Text)
            .node(|node, name: String| node.name(&name))
            .setting(r#""rover-7""#)
            .flag("NAME", "What other members show for this node [default: HOST/PID]")
            .in_group(Cluster, 9),
        option("seed", Kind::Text).repeatable()
            .node(|node, address: String| node.seed(address))
            .setting(r#"["10.0.0.5:7400"]"#)
            .flag("HOST:PORT", "Where some member listens, for where beacons do not reach; repeatable")
            .in_group(Cluster, 2),
        option("listen", Kind::Text)
            .node(|node, address: String| node.listen(address))
            .setting(r#""0.0.0.0:7400""#)
            .flag("HOST:PORT", "Our address, for both UDP and TCP [default: 0.0.0.0:0]")
            .in_group(Cluster, 3),
        option("beacon", Kind::Switch)
            .node(NodeOptions::beacon)
            .setting("false"),
        option("no-beacon", Kind::Switch).without_keyword()
            .node(|node, off: bool| node.beacon(!off))
            .setting("true")
            .bare_flag("Neither send nor answer beacons")
            .in_group(Cluster, 5),
        option("broker", Kind::Endpoint).repeatable()
            .node(|node, endpoint: String| node.broker(endpoint))
            .setting(r#"["tcp://10.0.0.5:7500"]"#)
            .flag("EP", "Meet the other nodes at this broker instead of in the mesh, such as tcp://host:7500; repeatable")
            .in_group(Cluster, 6),
        option("zookeeper", Kind::ZooKeeper)
            .node(zookeeper::set_place)
            .setting(r#""zk1:2181,zk2:2181/fanwire""#)
            .flag("HOSTS/PATH", "Meet them at the brokers that register in ZooKeeper, such as at zk1:2181,zk2:2181/fanwire")
            .in_group(Cluster, 7),
        option("zookeeper-login", Kind::Login).requires("zookeeper")
            .node(zookeeper::set_login)
            .setting(r#""zookeeper.login""#)
            .flag("F", "Log in to ZooKeeper with the USER:PASSWORD in this file")
            .in_group(Cluster, 8),
        option("key-file", Kind::Path)
            .socket(|socket, path: PathBuf| SharedKey::load(path).map(|key| socket.key(key)))
            .node(|node, path: PathBuf| SharedKey::load(path).map(|key| node.key(key)))
            .setting(r#""cluster.key""#)
            .flag("F", "Encrypt a group or a cluster with the key in this file, which `fanwire keygen` makes")
            .in_group(Multicast, 5)
            .in_group_as(Broker, 1, "Encrypt, and admit only clients with the key in this file. Without it, the broker is open to all")
            .in_group_as(Doctor, 1, "The key of the group or the cluster. On tcp:// and ipc://, that of the node's or broker's cluster")
            .in_group_as(Survey, 1, "The cluster's key, which `fanwire keygen` makes")
            .in_group_as(Top, 1, "The key of the cluster or the group, which `fanwire keygen` makes"),
        option("overflow", Kind::Overflow)
            .socket(Options::overflow).node(NodeOptions::overflow).receiver(ReceiverOptions::overflow)
            .wider_setting(r#""block""#)
            .flag("POLICY", "What a full queue causes [default: block, but with brokers not for a reader that is far too slow; for proxy, drop-newest]")
            .in_group(Socket, 1),
        option("queue-bytes", Kind::Size)
            .socket(Options::queue_bytes).node(NodeOptions::queue_bytes).receiver(ReceiverOptions::queue_bytes)
            .setting(r#""16MiB""#)
            .flag("SIZE", "The size of each queue [default: 16MiB]")
            .in_group(Socket, 2)
            .in_group_as(Broker, 2, "What may wait for one client, and the size of one client's last values [default: 16MiB]"),
        option("max-message-bytes", Kind::Size)
            .socket(Options::max_message_bytes).node(NodeOptions::max_message_bytes)
            .wider_setting(r#""64MiB""#)
            .flag("SIZE", "The largest message [default: 64MiB]")
            .in_group(Socket, 3).in_group(Broker, 3),
        option("history-bytes", Kind::Size)
            .node(NodeOptions::history_bytes)
            .setting(r#""16MiB""#)
            .flag("SIZE", "How much is kept for subscribers to resume from [default: 16MiB]")
            .in_group(History, 1),
        option("history-time", Kind::Duration)
            .node(NodeOptions::history_time)
            .setting(r#""60s""#)
            .flag("D", "For how long [default: 60s]")
            .in_group(History, 2),
        option("linger", Kind::Duration)
            .socket(Options::linger).node(NodeOptions::linger)
            .setting(r#""1s""#)
            .flag("D", "At the end, give up after this long without progress [default: while subscribers live]")
            .in_group(Pub, 1),
        option("liveness", Kind::Duration)
            .socket(Options::liveness).node(NodeOptions::liveness)
            .wider_setting(r#""3s""#)
            .flag("D", "How long a peer may give no sign of life; on a socket, 0s for ever [default: 6s; for a node, 3s]")
            .in_group(Socket, 4)
            .in_group_as(Broker, 5, "How long a client may give no sign of life [default: 4s]"),
        option("rate", Kind::Rate)
            .socket(Options::rate).node(NodeOptions::rate)
            .setting(r#""500mbit""#)
            .flag("R", "A ceiling for sending, such as 500mbit [default: none, the rate adapts]")
            .in_group(Multicast, 1),
        option("recovery", Kind::Duration)
            .socket(Options::recovery).node(NodeOptions::recovery)
            .setting(r#""10s""#)
            .flag("D", "How long a lost packet can be repaired [default: 10s]")
            .in_group(Multicast, 2),
        option("hops", Kind::Number { range: "from 1 to 255" })
            .socket(Options::hops).node(NodeOptions::hops)
            .setting("2")
            .flag("N", "The TTL: 1 stays on the subnet, 2 crosses one router [default: 1]")
            .in_group(Multicast, 3)
            .in_group_as(DoctorMulticast, 1, "With --send, the TTL that the publisher has [default: 1]"),
        option("packet-bytes", Kind::Size)
            .socket(Options::packet_bytes).node(NodeOptions::packet_bytes)
            .setting("1400")
            .flag("SIZE", "The largest IP packet, from 576 to 9000 [default: 1480, or what the path is found to carry]")
            .in_group(Multicast, 4)
            .in_group_as(DoctorMulticast, 2, "With --send, the largest IP packet that the publisher sends [default: 1480]"),
        option("dscp", Kind::Number { range: "from 0 to 63" })
            .socket(Options::dscp).node(NodeOptions::dscp)
            .setting("46")
            .flag("N", "Mark IP packets with this Differentiated Services code point, from 0 to 63")
            .in_group(Socket, 7).in_group(Broker, 6),
        option("bind", Kind::Endpoint).repeatable().without_keyword()
            .node(refuse_socket_setting)
            .wider_setting(r#"["tcp://*:5555"]"#)
            .flag("EP", "Accept peers here, such as tcp://*:5555; repeatable")
            .in_group(Where, 1)
            .in_group_as(In, 1, "Accept publishers here; repeatable")
            .in_group_as(Out, 1, "Accept subscribers here; repeatable")
            .in_group_as(BrokerWhere, 1, "Accept nodes, plain publishers and plain subscribers here, such as tcp://*:7500; repeatable"),
        option("connect", Kind::Endpoint).repeatable().without_keyword()
            .node(refuse_socket_setting)
            .wider_setting(r#"["tcp://host:5555"]"#)
            .flag("EP", "Connect here, such as tcp://host:5555 or 'epgm://eth0;239.192.1.1:5555'; repeatable")
            .in_group(Where, 2)
            .in_group_as(In, 2, "Connect to a publisher here; repeatable")
            .in_group_as(Out, 2, "Connect to a subscriber here; repeatable"),
        option("advertise", Kind::Text).repeatable()
            .node(|node, address: String| node.advertise(address))
            .setting(r#"["10.0.0.5:17400"]"#)
            .flag("HOST:PORT", "Where others reach --listen from beyond a NAT, such as a container's host and its published port; repeatable")
            .in_group(Cluster, 4),
        option("keep-bytes", Kind::Size).without_keyword()
            .node(refuse_broker_setting)
            .wider_setting(r#""256MiB""#)
            .flag("SIZE", "The size of all last values together [default: 256MiB]")
            .in_group(Broker, 4),
        option("ws-origin", Kind::Text).repeatable()
            .socket(|socket, origin: String| socket.ws_origin(origin))
            .wider_setting(r#"["https://desk.example"]"#)
            .flag("ORIGIN", "Let web pages from this origin, such as https://desk.example, connect to ws://; repeatable [default: none]")
            .in_group(Socket, 11).in_group(Broker, 8),

        // The options that have a flag, but no setting.
        option("in-place", Kind::Switch)
            .socket(Options::in_place).node(NodeOptions::in_place),
        option("no-in-place", Kind::Switch).without_keyword()
            .socket(|socket, off: bool| socket.in_place(!off)).node(|node, off: bool| node.in_place(!off))
            .bare_flag("Copy large values between processes of this host, instead of reading them in place")
            .in_group(Socket, 10),
        option("batching", Kind::Switch)
            .socket(Options::batching),
        option("no-batching", Kind::Switch).without_keyword()
            .socket(|socket, off: bool| socket.batching(!off))
            .bare_flag("Write each message by itself, even in a burst")
            .in_group(Pub, 2),
        option("io-threads", Kind::Count)
            .socket(Options::io_threads)
            .flag("N", "Share the writes to many subscribers among up to N threads [default: 1]")
            .in_group(Pub, 3).in_group(Proxy, 2)
            .in_group_as(Broker, 7, "Share the writes to many clients among up to N threads [default: 1]"),
        option("failover", Kind::Switch)
            .socket(Options::failover)
            .bare_flag("Send through one of the proxies at --connect, and through the next if that fails")
            .in_group(Pub, 4),
        option("on-demand", Kind::Switch)
            .socket(Options::on_demand)
            .bare_flag("Send a group only what its Fanwire subscribers want; libzmq's cannot ask [default: everything]")
            .in_group(Pub, 5).in_group(Proxy, 1),
        option("peer-repair", Kind::Switch)
            .socket(Options::peer_repair)
            .bare_flag("Repair other subscribers' losses, and ask them before the publisher")
            .in_group(Multicast, 6),
        option("kernel-send-buffer", Kind::Size)
            .socket(Options::kernel_send_buffer)
            .flag("SIZE", "The kernel's send buffer for each peer")
            .in_group(Socket, 5),
        option("kernel-receive-buffer", Kind::Size)
            .socket(Options::kernel_receive_buffer)
            .flag("SIZE", "The kernel's receive buffer for each peer")
            .in_group(Socket, 6)
            .in_group_as(DoctorMulticast, 3, "The kernel buffer that the subscriber asks for [default: 4MiB]"),
        option("shm-user", Kind::Number { range: "that identifies a user" }).repeatable()
            .socket(Options::shm_user)
            .flag("UID", "Share shm:// with the processes of this user too, by number; repeatable")
            .in_group(Socket, 8),
        option("spin", Kind::Duration)
            .socket(Options::spin).node(NodeOptions::spin)
            .bare_flag("Poll instead of sleeping, which keeps a core busy")
            .in_group(Socket, 9),
        option("curve-key", Kind::KeyPair)
            .socket(|socket, pair: KeyPair| socket.curve_key(&pair))
            .flag("F", "Our key pair, from `fanwire keygen --curve`. Without a server key, we are the server")
            .in_group(Curve, 1).in_group(InCurve, 1).in_group(OutCurve, 1),
        option("curve-server-key", Kind::PublicKey)
            .socket(Options::curve_server_key)
            .flag("KEY", "Be a client of the holder of this public key: its file, or its 40 characters")
            .in_group(Curve, 2).in_group(InCurve, 2).in_group(OutCurve, 2),
        option("allow", Kind::PublicKeys).requires("curve-key").excludes(&["curve-server-key"])
            .socket(|socket, keys: Vec<PublicKey>| socket.allow(keys))
            .flag("KEY", "Let in only the clients with this public key; repeatable [default: any]")
            .in_group(Curve, 3).in_group(InCurve, 3).in_group(OutCurve, 3),

        // The options of sockets that only programs can set.
        option("reconnect", Kind::DurationPair)
            .socket(|socket, (first, longest)| socket.reconnect(first, longest)),
        option("handshake-timeout", Kind::Duration).socket(Options::handshake_timeout),
        option("max-pending-handshakes", Kind::Count).socket(Options::max_pending_handshakes),
        option("max-parts", Kind::Count).socket(Options::max_parts),
        option("max-subscriptions", Kind::Count).socket(Options::max_subscriptions),
        option("recovery-bytes", Kind::Size).socket(Options::recovery_bytes),
        option("loopback", Kind::Switch).socket(Options::loopback),
        option("max-sources", Kind::Count).socket(Options::max_sources),
        option("plain-client", Kind::Login).excludes(&["curve-key", "curve-server-key", "plain-server"])
            .socket(|socket, (user, password): (String, String)| socket.plain_client(user, password)),
        option("plain-server", Kind::Logins).excludes(&["curve-key", "curve-server-key"])
            .socket(set_plain_server),
    ]
}

fn set_plain_server(socket: Options, logins: Vec<(String, String)>) -> Options {
    let users = logins.iter().map(|(user, password)| Credentials::password(user, password));
    socket.plain_server().allow(users)
}

fn refuse_socket_setting(_: NodeOptions, _: Value) -> Result<NodeOptions, Error> {
    Err(misconfigured("it is for plain sockets; a node takes listen and seed, or broker"))
}

fn refuse_broker_setting(_: NodeOptions, _: Value) -> Result<NodeOptions, Error> {
    Err(misconfigured("it is for a broker, and not for a node"))
}

#[cfg(feature = "zookeeper")]
mod zookeeper {
    use fanwire_zookeeper::Login;

    use super::{Error, NodeOptions, Value, misconfigured};

    pub(super) fn set_place(node: NodeOptions, place: String) -> Result<NodeOptions, Error> {
        node.zookeeper(&place)
    }

    pub(super) fn set_login(mut node: NodeOptions, login: Value) -> Result<NodeOptions, Error> {
        let login = match login {
            Value::Login(user, password) => return node.zookeeper_login(&user, &password),
            Value::Path(path) => Login::load(&path).map_err(misconfigured)?,
            _ => unreachable!("a login is a user and a password, or a file"),
        };
        node.zookeeper_login = Some(login);
        Ok(node)
    }
}

#[cfg(not(feature = "zookeeper"))]
mod zookeeper {
    pub(super) use set_place as set_login;

    use super::{Error, NodeOptions, Value, misconfigured};

    pub(super) fn set_place(_: NodeOptions, _: Value) -> Result<NodeOptions, Error> {
        Err(misconfigured(
            "this program was built without the Cargo feature \"zookeeper\" of fanwire",
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::time::Duration;

    use super::super::spec::{Configurable, Placement};
    use super::*;

    fn samples(kind: Kind) -> Vec<Value> {
        let text = match kind {
            Kind::DurationPair => return vec![Value::DurationPair(Duration::ZERO, Duration::MAX)],
            Kind::Logins => return vec![Value::Logins(Vec::new())],
            Kind::Login => return vec![Value::Login("user".into(), "password".into())],
            Kind::Duration => return vec![Value::Duration(Duration::ZERO), Value::NoLimit],
            Kind::KeyPair => return vec![Value::KeyPair(KeyPair::generate().unwrap())],
            Kind::PublicKey => {
                return vec![Value::PublicKey(KeyPair::generate().unwrap().public())];
            }
            Kind::PublicKeys => return vec![Value::PublicKeys(Vec::new())],
            Kind::Rate => "1mbit",
            Kind::Overflow => "block",
            Kind::Endpoint => "tcp://127.0.0.1:1",
            _ => "1",
        };
        vec![kind.parse(text).unwrap()]
    }

    /// Returns how many values were tried. A setter may refuse a value, but panics at one of the wrong kind.
    fn try_samples<O: Configurable + Clone>(option: &OptionSpec, defaults: &O) -> usize {
        let Some(setter) = O::setter(option) else { return 0 };
        let samples = samples(option.kind);
        for value in &samples {
            let _ = setter.set(defaults.clone(), value.clone());
        }
        samples.len()
    }

    #[test]
    fn each_row_has_a_setter_and_each_setter_takes_its_rows_kind() {
        for option in options() {
            let tried = try_samples(option, &Options::new())
                + try_samples(option, &NodeOptions::unnamed())
                + try_samples(option, &ReceiverOptions::new());
            assert!(tried > 0, "{} has no setter", option.name);
        }
    }

    #[test]
    fn no_name_and_no_position_in_the_help_is_taken_twice() {
        let mut names = HashSet::new();
        let mut positions = HashSet::new();
        for option in options() {
            assert!(names.insert(option.name), "{}", option.name);
            for other in option.requires.iter().chain(option.excludes) {
                assert!(options().iter().any(|option| option.name == *other), "{other}");
            }
            let Some(flag) = &option.flag else { continue };
            assert!(!flag.groups.is_empty(), "{} is in no group", option.name);
            for &Placement { group, position, .. } in &flag.groups {
                assert!(positions.insert((group as u8, position)), "{}", option.name);
            }
        }
    }
}
