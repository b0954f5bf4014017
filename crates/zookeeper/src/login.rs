//! A user and password for ZooKeeper's `digest` scheme.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use fanwire_core::text_file;
use zeroize::Zeroizing;

/// A user and password for ZooKeeper's `digest` scheme.
#[derive(Clone)]
pub struct Login {
    user: String,
    /// `USER:PASSWORD`, as the scheme sends it.
    secret: Zeroizing<String>,
}

/// Why a [`Login`] could not be made. The text never shows the user or the password.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct LoginError(Failure);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("invalid ZooKeeper login: {0}")]
    Invalid(&'static str),
    #[error("cannot read the ZooKeeper login file {0:?}: {1}")]
    File(PathBuf, io::Error),
}

impl Login {
    /// Makes a login from a user and a password, exactly as they are given.
    pub fn new(user: &str, password: &str) -> Result<Self, LoginError> {
        Self::checked(user, password).map_err(|problem| LoginError(Failure::Invalid(problem)))
    }

    /// Reads a file with the one line `USER:PASSWORD`, in UTF-8 or UTF-16.
    ///
    /// Blank lines, lines that start with `#`, and spaces around either part are ignored.
    pub fn load(path: &Path) -> Result<Self, LoginError> {
        text_file::read(path)
            .and_then(|text| Self::parse(&text).map_err(io::Error::other))
            .map_err(|cause| LoginError(Failure::File(path.into(), cause)))
    }

    pub(crate) fn user(&self) -> &str {
        &self.user
    }

    pub(crate) fn secret(&self) -> &[u8] {
        self.secret.as_bytes()
    }

    /// Parses a login file strictly. ZooKeeper accepts any password and merely grants less, so a
    /// misread one is hard to trace.
    fn parse(text: &str) -> Result<Self, &'static str> {
        let lines = text.split(['\n', '\r']).map(trim);
        let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let line = lines.next().ok_or("it is empty; write USER:PASSWORD in it")?;
        if lines.next().is_some() {
            return Err("it has several lines; keep only one, with USER:PASSWORD");
        }
        if line.contains(char::REPLACEMENT_CHARACTER) {
            return Err("it is neither UTF-8 nor UTF-16; save it as UTF-8");
        }
        if line.starts_with(['"', '\'', '“', '‘']) {
            return Err("it starts with a quotation mark; write USER:PASSWORD without any");
        }
        let (user, password) =
            line.split_once(':').ok_or("it has no colon; write USER:PASSWORD")?;
        Self::checked(trim(user), trim(password))
    }

    fn checked(user: &str, password: &str) -> Result<Self, &'static str> {
        if user.is_empty() || password.is_empty() {
            return Err("it needs both a user and a password");
        }
        if user.contains(':') {
            return Err(
                "the user has a colon, which ZooKeeper takes for the start of the password",
            );
        }
        if user.contains(char::is_control) || password.contains(char::is_control) {
            return Err("it has a control character, such as a tab or a line break; remove that");
        }
        Ok(Self { user: user.into(), secret: Zeroizing::new([user, password].join(":")) })
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}

fn trim(text: &str) -> &str {
    text.trim_matches(|char: char| char.is_whitespace() || matches!(char, '\u{FEFF}' | '\u{200B}'))
}

#[cfg(test)]
mod tests {
    use std::{env, fs, process};

    use super::*;

    fn load(name: &str, bytes: &[u8]) -> Result<Login, LoginError> {
        let path = env::temp_dir().join(format!("fanwire-login-{}-{name}", process::id()));
        fs::write(&path, bytes).unwrap();
        let login = Login::load(&path);
        fs::remove_file(path).unwrap();
        login
    }

    #[test]
    fn files_load_as_people_save_them() {
        let wide = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
            "\u{FEFF}me:sé:c ret\r\n".encode_utf16().flat_map(unit).collect()
        };
        for bytes in [
            "me:sé:c ret".as_bytes(),
            "\u{FEFF}me:sé:c ret\r\n".as_bytes(),
            "# production\r\r\t me : sé:c ret\u{A0}\n\n".as_bytes(),
            &wide(u16::to_le_bytes),
            &wide(u16::to_be_bytes),
        ] {
            assert_eq!(load("good", bytes).unwrap().secret(), "me:sé:c ret".as_bytes());
        }
    }

    #[test]
    fn refusals_name_the_cause_and_hide_the_password() {
        for (bytes, cause) in [
            (&b"\n# secret\n"[..], "empty"),
            (b"me\nsecret\n", "several lines"),
            (b"me secret", "no colon"),
            (b":secret", "both"),
            (b"secret:", "both"),
            (b"\"me:secret\" \r\n", "quotation mark"),
            (b"me:secret\xE9", "UTF-8"),
            (b"me:secret\x1A", "control"),
        ] {
            let error = load("bad", bytes).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert!(!format!("{error} {error:?}").contains("secret"));
        }
        let missing = Login::load("/no/such/login".as_ref()).unwrap_err().to_string();
        assert!(missing.contains("/no/such/login") && missing.contains("No such file"));
        assert!(Login::new("a:b", "c").unwrap_err().to_string().contains("colon"));
        assert!(!format!("{:?}", Login::new("me", "secret")).contains("secret"));
    }
}
