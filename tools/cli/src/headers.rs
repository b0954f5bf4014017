//! Headers on the command line and in JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use fanwire::{HeaderValue, Headers};
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};

#[derive(Debug, Args)]
#[group(skip)]
pub(crate) struct HeaderFlags {
    /// In a cluster, send this header beside each value; repeatable
    #[arg(long, value_name = "NAME=TEXT")]
    header: Vec<String>,
}

impl HeaderFlags {
    /// The flag, in the form that [`crate::cluster::needs_cluster`] takes.
    pub(crate) fn flag(&self) -> (&'static str, bool) {
        ("--header", !self.header.is_empty())
    }

    pub(crate) fn headers(&self) -> Outcome<Headers> {
        let mut headers = Headers::new();
        for field in &self.header {
            let refuse = |why: &dyn std::fmt::Display| Failure::Usage(format!("--header: {why}"));
            let (name, text) = field
                .split_once('=')
                .ok_or_else(|| refuse(&format_args!("expected NAME=TEXT, and got {field:?}")))?;
            if headers.get(name).is_some() {
                return Err(refuse(&format_args!("{name:?} is given twice")));
            }
            headers.insert(name, text).map_err(|error| refuse(&error))?;
        }
        Ok(headers)
    }
}

/// Returns an object that has a string for each field of text, and `{"base64": …}` for each field of bytes.
pub(crate) fn to_json(headers: &Headers) -> Value {
    let fields = headers.iter().map(|(name, value)| match value {
        HeaderValue::Text(text) => (name, json!(text)),
        HeaderValue::Bytes(bytes) => (name, json!({ "base64": BASE64_STANDARD.encode(bytes) })),
    });
    fields.collect()
}
