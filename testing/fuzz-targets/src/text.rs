//! The parsers of what people write, and of what ZooKeeper holds. Each case starts as a valid text.

use std::fmt::{Debug, Display};
use std::path::Path;
use std::str::FromStr;

use fanwire_node::TopicFilter;
use fanwire_node::config::{self, units};
use fanwire_socket::{Endpoint, KeyPair, PublicKey, SharedKey};
use fanwire_zmtp::z85;
use fanwire_zookeeper::{Entry, Login, Place};

use crate::{Choices, Unstructured, assert_printable};

/// Returns whether the bytes were accepted.
type Parser = fn(&[u8]) -> bool;

const PUBLIC: &str = "Yne@$w-vo<fVvi]a<NY6T1ed:M$fCG*[IaLV{hID";
const CERTIFICATE: &str =
    "# Keys\ncurve\n    public-key = \"Yne@$w-vo<fVvi]a<NY6T1ed:M$fCG*[IaLV{hID\"
    secret-key = \"D:)Q[IlAW!ahhC2ac:9*A}h:p?([4%wOTJ%JR%cs\"\n";
const KEY: &str =
    "# A key\nfanwire-key-1:000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f\n";
const KEYS: &str = "fanwire-key-1:101112131415161718191a1b1c1d1e1f000102030405060708090a0b0c0d0e0f
fanwire-key-1:000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

const CASES: [(Parser, &[&str]); 11] = [
    (
        round_trip::<Endpoint>,
        &[
            "tcp://127.0.0.1:5555",
            "tcp://*:*",
            "tcp://eth0:0;10.0.0.1:5555",
            "ws://a-host.example:80/a/path",
            "udp://127.0.0.1:5555",
            "udp://eth0;239.192.1.1:5555",
            "tcp://[fe80::1%eth0]:1",
            "tcp://a-host.example:80",
            "ipc://@name",
            "shm://feed",
            "inproc://a b",
            "epgm://eth0;239.192.1.1:5555",
            "epgm://[fd00::]/64;[fd00::1]@[ff15::1]:5555",
            "pgm://10.1.0.0/16;10.1.0.7@232.1.1.1:5555",
        ],
    ),
    (round_trip::<Place>, &["zk1:2181,zk2, [::1]:2181/fanwire/prod", "10.0.0.1/a/"]),
    (pattern, &["px.*.NYSE", "px.**", "**/a/**/b/*", "*"]),
    (round_trip::<PublicKey>, &[PUBLIC]),
    (z85_text, &["HelloWorld", "%nSc0", PUBLIC]),
    (quantity, &["1h 500ms", "1.5s", "16MiB", "2.5gbit", "18446744073709551615s"]),
    (
        entry,
        &[r#"broker-00000000000000a7 {"version":1,"endpoints":["tcp://b:7500","ipc://b"],"x":[]}"#],
    ),
    (|bytes| load(bytes, |path| SharedKey::load(path)), &[KEY, KEYS]),
    (certificate, &[CERTIFICATE]),
    (|bytes| load(bytes, Login::load), &["# Ours\r\nuser : pass:word\r\n"]),
    (
        settings,
        &[
            "cluster = \"a\"\nname = \"b\"\nseed = [\"10.0.0.5:7400\", \"h:1\"]\nlisten = \"[::]:0\"",
            "cluster = \"a\"\nno-beacon = true\noverflow = \"block\"\nqueue-bytes = 0x1000\nhops = 2",
            "broker = [\"tcp://b:1\"]\nmax-message-bytes = \"1MiB\"\nhistory-bytes = \"2MB\"\nlinger = \"1s\"",
            "zookeeper = \"zk/a\"\nhistory-time = \"1m\"\nrate = \"5mbit\"\nrecovery = \"10s\"",
            "bind = \"tcp://*:1\"\nconnect = [\"shm://a\"]\nkeep-bytes = 1",
        ],
    ),
];

/// Text that a typing error, an editor or another language puts in.
const TYPOS: [&str; 24] = [
    " ",
    "\t",
    "\r\n",
    "\u{FEFF}",
    "\u{A0}",
    "\u{85}",
    "\u{1B}",
    "é",
    "İ",
    "😀",
    "“",
    "\"",
    "#",
    ":",
    "/",
    "..",
    "@",
    ";",
    "%",
    "[",
    "]",
    "*",
    "99999999999999999999",
    "\nkey-file = \"k\"\n",
];

pub(crate) fn run(input: &mut Unstructured<'_>) {
    let (parse, samples) = input.pick(&CASES);
    let sample = input.pick(samples);
    let changes = input.below(4);
    let mut bytes = sample.as_bytes().to_vec();
    for _ in 0..changes {
        let at = input.below(bytes.len() + 1);
        match input.below(4) {
            0 => drop(bytes.splice(at..at, input.pick(&TYPOS).bytes())),
            1 => drop(bytes.splice(at..at, input.pick(&TYPOS).repeat(input.size(600)).bytes())),
            _ => input.mutate(&mut bytes),
        }
    }
    assert!(parse(&bytes) || changes > 0, "{sample:?} is refused");
    if input.one_in(4) {
        let order = input.pick(&[u16::to_le_bytes, u16::to_be_bytes]);
        parse(&Vec::from_iter(String::from_utf8_lossy(&bytes).encode_utf16().flat_map(order)));
    }
}

fn round_trip<T: FromStr<Err: Display> + Display + Debug + PartialEq>(bytes: &[u8]) -> bool {
    let parsed = String::from_utf8_lossy(bytes).parse::<T>();
    let Some(value) = accepted(parsed) else { return false };
    assert_printable(&value);
    assert_eq!(value.to_string().parse().ok(), Some(value));
    true
}

/// A pattern matches itself with a name in the place of each wildcard.
fn pattern(bytes: &[u8]) -> bool {
    let filter = TopicFilter::pattern(String::from_utf8_lossy(bytes));
    let topic = filter.as_str().replace("**", "*").replace('*', "x");
    accepted(filter.check()).inspect(|()| assert!(filter.matches(&topic), "{filter}")).is_some()
}

fn z85_text(bytes: &[u8]) -> bool {
    if let Some(text) = z85::encode(bytes) {
        assert_eq!(z85::decode(text.as_bytes()).as_deref(), Some(bytes));
    }
    z85::decode(bytes)
        .inspect(|raw| assert_eq!(z85::encode(raw).unwrap().as_bytes(), bytes))
        .is_some()
}

fn quantity(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    units::duration(&text).is_ok() | units::size(&text).is_ok() | units::rate(&text).is_ok()
}

/// Parses a ZooKeeper node's name and its content, which a space separates.
fn entry(bytes: &[u8]) -> bool {
    let mut halves = bytes.splitn(2, |&byte| byte == b' ');
    let [name, data] = [(); 2].map(|()| halves.next().unwrap_or_default());
    let entry = accepted(Entry::decode(&String::from_utf8_lossy(name), data));
    entry.inspect(|entry| assert!((1..=32).contains(&entry.endpoints.len()))).is_some()
}

fn certificate(bytes: &[u8]) -> bool {
    load(bytes, |path| PublicKey::load(path)) & load(bytes, |path| KeyPair::load(path))
}

fn settings(bytes: &[u8]) -> bool {
    // A setting that names a file must stay in our folder, however it is spelt.
    let letters =
        String::from_iter(bytes.iter().filter(|&&byte| byte != 0).map(|&byte| byte as char));
    let names_file = ["file", "login"].iter().any(|name| letters.to_lowercase().contains(name));
    let is_unsafe = |byte| byte == b'\\' || (byte == b'/' && names_file);
    let bytes = Vec::from_iter(bytes.iter().map(|&byte| if is_unsafe(byte) { b'_' } else { byte }));
    load(&bytes, |path| {
        accepted(config::load(Some(path), &[]));
        let visiting = config::gather(Some(path), &[], false)?.into_iter();
        visiting.filter_map(config::Setting::for_visitor).for_each(|setting| drop(setting.flag()));
        Ok::<_, fanwire_socket::Error>(())
    })
}

fn load<T, E: Display>(bytes: &[u8], load: impl FnOnce(&Path) -> Result<T, E>) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("input");
    std::fs::write(&path, bytes).unwrap();
    accepted(load(&path)).is_some()
}

fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    result.map_err(assert_printable).ok()
}
