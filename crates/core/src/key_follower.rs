//! Takes up the changes of a key file.

use crate::Event;
use crate::keys::{Secrets, SharedKey};

/// Follows a key's file on behalf of one socket.
///
/// A file that is being written may be empty, or lack its last keys. So a change counts only once two readings in a row agree.
#[derive(Debug)]
pub struct KeyFollower {
    key: SharedKey,
    /// The version of the keys that the last event has told of.
    version: u64,
    last_reading: Option<Result<Secrets, String>>,
    /// The last event has told of this error.
    reported: Option<String>,
}

impl KeyFollower {
    /// Returns `None` unless the key has a file.
    pub fn new(key: &SharedKey) -> Option<Self> {
        key.file().map(|_| Self {
            key: key.clone(),
            version: key.version(),
            last_reading: None,
            reported: None,
        })
    }

    /// Reads the file, and replaces the keys if it has others. Returns an event if the keys have changed since the last
    /// call, or the file has become unusable or usable.
    pub fn check(&mut self) -> Option<Event> {
        let path = self.key.file()?;
        // Opening a pipe could wait for ever.
        let reading = match path.metadata() {
            Ok(metadata) if !metadata.is_file() => {
                Err(format!("the key file {path:?} is no longer a regular file"))
            }
            _ => SharedKey::read_secrets(path).map_err(|error| error.to_string()),
        };
        if self.last_reading.replace(reading.clone()).as_ref() != Some(&reading) {
            return None;
        }
        match reading {
            Ok(secrets) => {
                let keys = secrets.len();
                self.key.replace(secrets);
                let has_changed =
                    std::mem::replace(&mut self.version, self.key.version()) != self.version;
                (self.reported.take().is_some() || has_changed)
                    .then_some(Event::KeysChanged { keys })
            }
            Err(cause) => (self.reported.replace(cause.clone()).as_ref() != Some(&cause))
                .then_some(Event::KeysKept { cause }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_counts_once_it_has_stayed_the_same_and_a_bad_one_keeps_the_keys() {
        let path = std::env::temp_dir().join(format!("fanwire-follower-{}", std::process::id()));
        let write = |digits: &str| {
            let lines = digits
                .chars()
                .map(|digit| format!("fanwire-key-1:{}\n", String::from(digit).repeat(64)));
            std::fs::write(&path, String::from_iter(lines)).unwrap();
        };
        write("1");
        let key = SharedKey::load(&path).unwrap();
        let mut follower = KeyFollower::new(&key).unwrap();
        let mut check = |digits: &str| {
            write(digits);
            (
                follower.check().map(|event| event.to_string()),
                Vec::from_iter(key.secrets().iter().map(|it| it.bytes()[0])),
            )
        };
        for digits in ["1", "1", "", "2", "21"] {
            assert_eq!(check(digits), (None, vec![0x11]));
        }
        assert_eq!(
            check("21"),
            (Some("the key file has been taken up, and has 2 keys".into()), vec![0x22, 0x11])
        );
        check("x");
        assert!(check("x").0.unwrap().contains("64 hexadecimal digits"));
        assert_eq!(check("x"), (None, vec![0x22, 0x11]));
        std::fs::remove_file(path).unwrap();
    }
}
