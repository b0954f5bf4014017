//! Where the list is kept: ZooKeeper's servers, and a path.

use std::fmt;
use std::str::FromStr;

use fanwire_core::Endpoint;

const DEFAULT_PORT: &str = "2181";
const MAX_HOSTS: usize = 32;
const MAX_PATH: usize = 1024;

/// ZooKeeper's servers and a path, written as in `zk1:2181,zk2,[::1]:2181/fanwire/prod`.
///
/// The port is 2181 unless given. The path is taken as it stands: nothing in it is an escape.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    hosts: Vec<String>,
    path: String,
}

/// Text that is not a [`Place`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid ZooKeeper address {text:?}: {problem}")]
pub struct PlaceError {
    text: String,
    problem: &'static str,
}

impl Place {
    /// The servers, each as `HOST:PORT`.
    pub fn hosts(&self) -> &[String] {
        &self.hosts
    }

    pub(crate) fn path(&self) -> &str {
        &self.path
    }
}

impl FromStr for Place {
    type Err = PlaceError;

    fn from_str(text: &str) -> Result<Self, PlaceError> {
        parse(text.trim()).map_err(|problem| {
            // What precedes an @ may be a password.
            let shown = text.rfind('@').map_or(text.into(), |at| format!("...{}", &text[at..]));
            PlaceError { text: shown.chars().take(200).collect(), problem }
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&(self.hosts.join(",") + &self.path))
    }
}

fn parse(text: &str) -> Result<Place, &'static str> {
    let (hosts, path) = text.split_at(text.find('/').unwrap_or(text.len()));
    if hosts.ends_with(':') && path.starts_with("//") {
        return Err("it takes no scheme; write it as in zk1:2181,zk2:2181/fanwire");
    }
    if hosts.contains('@') {
        return Err("it takes no login; put USER:PASSWORD in a login file");
    }
    let hosts: Vec<_> = hosts.split(',').map(parse_host).collect::<Result<_, _>>()?;
    if hosts.len() > MAX_HOSTS {
        return Err("it names more than 32 servers; a few of the ensemble are enough");
    }
    Ok(Place { hosts, path: parse_path(path)?.into() })
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let split = text.rsplit_once(':').filter(|_| !text.ends_with(']'));
    let (host, port) = split.unwrap_or((text, DEFAULT_PORT));
    if host.is_empty() {
        return Err("a host is missing; write it as in zk1:2181,zk2:2181/fanwire");
    }
    if text.contains(|char: char| char.is_whitespace() || char == ';') {
        return Err("servers are separated by commas, as in zk1:2181,zk2:2181/fanwire");
    }
    if host.contains(':') && !host.starts_with('[') {
        return Err("a host has a colon; put an IPv6 address in brackets, as in [::1]:2181");
    }
    let number = port.parse::<u16>().ok().filter(|&number| number > 0 && !port.starts_with('+'));
    let port = number.ok_or("a port must be a number from 1 to 65535")?;
    // An endpoint may have any host in brackets, but ZooKeeper's client takes only an IPv6 address.
    let is_misbracketed = host.starts_with('[') && !host.contains(':');
    if host == "*" || is_misbracketed || format!("tcp://{host}:{port}").parse::<Endpoint>().is_err()
    {
        return Err("a host must be a name, an IPv4 address, or an IPv6 address in brackets");
    }
    Ok(format!("{host}:{port}"))
}

/// The rules are those of the server's `PathUtils.validatePath`.
fn parse_path(path: &str) -> Result<&str, &'static str> {
    let path = path.strip_suffix('/').unwrap_or(path);
    let names = || path.split('/').skip(1);
    // The server sees UTF-16, and refuses surrogates, so all beyond U+FFFF is out.
    let is_illegal =
        |char: char| char.is_control() || matches!(char, '\u{E000}'..='\u{F8FF}' | '\u{FFF0}'..);
    Err(match names().next() {
        None => "the path is missing; add one after the last server, as in zk1:2181/fanwire",
        Some("zookeeper") => "/zookeeper is ZooKeeper's own; choose another path, such as /fanwire",
        _ if path.len() > MAX_PATH => "the path has more than 1024 bytes; choose a shorter one",
        _ if names().any(str::is_empty) => "the path has two slashes in a row; remove one",
        _ if names().any(|name| name == "." || name == "..") => {
            "ZooKeeper has no . or .. in paths; write the path in full"
        }
        _ if path.contains(is_illegal) => {
            "ZooKeeper allows no control characters, private-use characters or emoji in a path; \
             remove them"
        }
        _ if names().any(|name| name != name.trim()) => {
            "a name in the path starts or ends with a space; remove that"
        }
        _ if path.contains(',') && path.contains(':') => {
            "a server follows the path; write the path once, after the last server"
        }
        _ => return Ok(path),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_normalised() {
        for (text, normal) in [
            ("zk1:2181,zk2,[::1]:2182/fanwire/prod", "zk1:2181,zk2:2181,[::1]:2182/fanwire/prod"),
            (" zk1 , [::1] /a/\r\n", "zk1:2181,[::1]:2181/a"),
            ("10.0.0.1/größe 1/%2F,*@{x}/...", "10.0.0.1:2181/größe 1/%2F,*@{x}/..."),
            ("zk/zookeepers/zookeeper", "zk:2181/zookeepers/zookeeper"),
        ] {
            let place: Place = text.parse().unwrap();
            assert_eq!(place.to_string(), normal);
            assert_eq!(normal.parse(), Ok(place));
        }
        assert_eq!("a,[::1]/p".parse::<Place>().unwrap().hosts(), ["a:2181", "[::1]:2181"]);
    }

    #[test]
    fn refusals_name_the_cause_and_are_safe_to_print() {
        for (text, cause) in [
            ("", "host is missing"),
            ("/fanwire", "host is missing"),
            ("a,,b/p", "host is missing"),
            ("a b/p", "commas"),
            ("a:1;b:1/p", "commas"),
            ("zk://a/p", "no scheme"),
            ("me:secret@a/p", "no login"),
            ("zk://me:secret@a/p", "no scheme"),
            ("::1/p", "brackets"),
            ("[zk]/p", "must be a name"),
            ("*/p", "must be a name"),
            ("a:/p", "port"),
            ("a:0/p", "port"),
            ("a:65536/p", "port"),
            ("a", "path is missing"),
            ("a/", "path is missing"),
            ("a/zookeeper/p", "ZooKeeper's own"),
            ("a/p//q", "two slashes"),
            ("a/p /", "a space"),
            ("a/ p", "a space"),
            ("a/p/..", "in full"),
            ("a/p\x1b[2J", "control"),
            ("a/p\u{1F600}", "emoji"),
            ("a:1/p,b:1/p", "once"),
            (&format!("a/{}", "p".repeat(1024)), "1024 bytes"),
            (&format!("{}a/p", "a,".repeat(32)), "32 servers"),
        ] {
            let message = text.parse::<Place>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
            assert!(!message.contains(char::is_control) && !message.contains("secret"));
        }
    }
}
