//! How the command fails, and the exit status for each way.

use std::io;
use std::process::ExitCode;

use fanwire::{EndpointError, Error, OptionError};

use crate::logs;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    Usage(String),
    Runtime(String),
    /// Ctrl-C, SIGTERM or a closed output pipe: the user wants no more, which is no error.
    Stopped,
}

impl Failure {
    pub(crate) fn report(self) -> ExitCode {
        let (status, text) = match self {
            Self::Usage(text) => (2, text),
            Self::Runtime(text) => (1, text),
            Self::Stopped => return ExitCode::SUCCESS,
        };
        logs::start(logs::LogFormat::Text);
        tracing::error!(target: logs::TARGET, "{text}");
        ExitCode::from(status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Endpoint(_) | Error::Option(_) | Error::Config(_) => {
                Self::Usage(error.to_string())
            }
            Error::System(error) => error.into(),
            _ => Self::Runtime(error.to_string()),
        }
    }
}

impl From<OptionError> for Failure {
    fn from(error: OptionError) -> Self {
        Error::from(error).into()
    }
}

impl From<EndpointError> for Failure {
    fn from(error: EndpointError) -> Self {
        Error::from(error).into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::Stopped
        } else {
            Self::Runtime(error.to_string())
        }
    }
}
