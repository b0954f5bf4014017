//! The name and the content of a broker's node in ZooKeeper.
//!
//! Every later release reads this format. A new field needs no new version, since readers ignore
//! what they do not know. The version rises only for a change that they would misread.

use fanwire_core::endpoint::Target;
use fanwire_core::{Endpoint, EndpointError};
use serde_json::Value;

const VERSION: u64 = 1;
const MAX_SIZE: usize = 8 * 1024;
const MAX_ENDPOINTS: usize = 32;

/// The start of each broker's node name. Other nodes are ignored.
pub(crate) const PREFIX: &str = "broker-";

/// A live broker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The id that tells this broker from the others.
    pub id: u64,
    /// Where to connect: from 1 to 32 `tcp://` or `ipc://` endpoints, without wildcards.
    pub endpoints: Vec<Endpoint>,
}

/// Why an entry can be neither written nor used.
#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("its name does not end in 16 lower-case hexadecimal digits")]
    Name,
    #[error("it has more than {MAX_SIZE} bytes")]
    Size,
    #[error("it is not JSON with a \"version\" and a list of \"endpoints\"")]
    Malformed,
    #[error("it has version {0}, and this release reads only {VERSION}")]
    Newer(u64),
    #[error("it has {0} endpoints, and needs from 1 to {MAX_ENDPOINTS}")]
    Count(usize),
    #[error("it has an {0}")]
    Endpoint(#[from] EndpointError),
    #[error("{0:?} is not a tcp:// or ipc:// endpoint that a client can connect to")]
    Unusable(Endpoint),
}

impl Entry {
    pub(crate) fn name(&self) -> String {
        name(self.id)
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>, EntryError> {
        self.check()?;
        let endpoints: Value = self.endpoints.iter().map(Endpoint::to_string).collect();
        let text = format!(r#"{{"version":{VERSION},"endpoints":{endpoints}}}"#);
        if text.len() > MAX_SIZE { Err(EntryError::Size) } else { Ok(text.into()) }
    }

    /// Reads a node's name and content.
    pub fn decode(node: &str, data: &[u8]) -> Result<Self, EntryError> {
        let id = node.strip_prefix(PREFIX).and_then(|hex| u64::from_str_radix(hex, 16).ok());
        // Each id has only one spelling, so that no broker can be listed twice.
        let id = id.filter(|&id| name(id) == node).ok_or(EntryError::Name)?;
        if data.len() > MAX_SIZE {
            return Err(EntryError::Size);
        }
        let json: Value = serde_json::from_slice(data).map_err(|_| EntryError::Malformed)?;
        let texts = match (json["version"].as_u64(), json["endpoints"].as_array()) {
            (Some(VERSION), Some(texts)) => texts,
            (Some(version), _) if version > VERSION => return Err(EntryError::Newer(version)),
            _ => return Err(EntryError::Malformed),
        };
        let parse = |text: &Value| Ok(text.as_str().ok_or(EntryError::Malformed)?.parse()?);
        let endpoints = texts.iter().map(parse).collect::<Result<_, EntryError>>()?;
        let entry = Self { id, endpoints };
        entry.check().map(|()| entry)
    }

    fn check(&self) -> Result<(), EntryError> {
        if !(1..=MAX_ENDPOINTS).contains(&self.endpoints.len()) {
            return Err(EntryError::Count(self.endpoints.len()));
        }
        let unusable = self.endpoints.iter().find(|endpoint| !is_usable(endpoint));
        unusable.map_or(Ok(()), |endpoint| Err(EntryError::Unusable(endpoint.clone())))
    }
}

fn name(id: u64) -> String {
    format!("{PREFIX}{id:016x}")
}

/// An endpoint's text is canonical, so each wildcard has one spelling.
fn is_usable(endpoint: &Endpoint) -> bool {
    match endpoint.target() {
        Target::Tcp { host, .. } => !host.is_unspecified() && !endpoint.is_wildcard(),
        Target::Ipc(_) => !endpoint.is_wildcard(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "broker-00000000c0ffee01";

    /// Users' ZooKeepers hold these bytes. Add to this test, and never change it.
    #[test]
    fn version_1_is_pinned() {
        let stored = r#"{"version":1,"endpoints":["tcp://10.0.0.7:5555","tcp://[::1]:1","ipc:///run/\"é\""]}"#;
        let endpoints = ["tcp://10.0.0.7:5555", "tcp://[::1]:1", "ipc:///run/\"é\""];
        let entry =
            Entry { id: 0xC0FF_EE01, endpoints: endpoints.map(|it| it.parse().unwrap()).into() };
        assert_eq!(Entry::decode(NAME, stored.as_bytes()).unwrap(), entry);
        assert_eq!((entry.name(), entry.encode().unwrap()), (NAME.into(), stored.into()));
    }

    #[test]
    fn unknown_fields_are_ignored() {
        let data = br#"{ "zone": {"a": [1]}, "endpoints": ["tcp://a:1"], "version": 1 }"#;
        assert_eq!(Entry::decode(NAME, data).unwrap().endpoints, ["tcp://a:1".parse().unwrap()]);
    }

    #[test]
    fn refusals_name_the_cause_and_are_safe_to_print() {
        let with = |endpoints: &str| format!(r#"{{"version":1,"endpoints":[{endpoints}]}}"#);
        let mut cases = vec![
            (String::new(), "not JSON"),
            ("[".repeat(MAX_SIZE), "not JSON"),
            ("[1]".into(), "not JSON"),
            (r#"{"version":0,"endpoints":["tcp://a:1"]}"#.into(), "not JSON"),
            (r#"{"version":2}"#.into(), "version 2"),
            (with("7"), "not JSON"),
            (with(""), "0 endpoints"),
            (with(&[r#""tcp://a:1""#; 33].join(",")), "33 endpoints"),
            (with(&" ".repeat(MAX_SIZE)), "8192 bytes"),
            (with(r#""ipc://\u001b[2J""#), "control character"),
        ];
        let wildcards = ["tcp://*:1", "tcp://a:0", "tcp://0.0.0.0:1", "tcp://[0::0]:1", "ipc://*"];
        for endpoint in wildcards.into_iter().chain(["inproc://a", "epgm://239.1.1.1:1"]) {
            cases.push((with(&format!("{endpoint:?}")), "can connect to"));
        }
        for (data, cause) in cases {
            let message = Entry::decode(NAME, data.as_bytes()).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains(char::is_control), "{message}");
        }
        for name in ["broker-1", "broker-00000000C0FFEE01", "broker-+0000000c0ffee01"] {
            assert!(matches!(Entry::decode(name, b""), Err(EntryError::Name)));
        }
    }
}
