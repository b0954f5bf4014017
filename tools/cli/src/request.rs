//! `fanwire request`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use clap::Args;
use fanwire::{Error, Node, RequestOptions};

use crate::cluster::Member;
use crate::failure::{Failure, Outcome};
use crate::headers::HeaderFlags;
use crate::input::{DEFAULT_MAX_MESSAGE, Input};
use crate::output::{Format, visible};
use crate::settings::Framing;
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};
use crate::{notices, units};

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  fanwire request --cluster fleet --topic rover7.halt now\n  fanwire request --cluster fleet --topic version --all ''\n\nExit status: 1 if a request gets no reply."
)]
pub(crate) struct Request {
    /// The topic that is served
    #[arg(long, value_name = "T")]
    topic: String,
    /// The request's value [default: one request for each line of standard input]
    value: Option<OsString>,
    /// Ask every server of the topic, and print each one's name before its reply
    #[arg(long)]
    all: bool,
    /// Give up on a request after this long
    #[arg(long, value_name = "D", value_parser = units::duration, default_value = "5s")]
    timeout: Duration,
    /// If the server dies, send the request again up to N times. It may then be run more than once
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "all")]
    retries: u32,
    #[command(flatten)]
    headers: HeaderFlags,
    /// Print one object a line
    #[arg(long)]
    json: bool,
    /// How requests are read and replies are written. Lines show control characters as escapes
    #[arg(long, default_value = "lines", ignore_case = true, conflicts_with = "json")]
    framing: Framing,
    #[command(flatten)]
    member: Member,
}

impl Request {
    pub(crate) fn run(self, stop: &'static Stop) -> Outcome {
        let format = Format::choose(self.json, self.framing)?;
        let options = RequestOptions::new(self.timeout)
            .retries(self.retries)
            .headers(self.headers.headers()?);
        let node = notices::join_quietly(self.member.options()?)?;
        let ask = |value: &[u8]| match self.all {
            true => self.ask_all(&node, value, &options, format),
            false => self.ask_one(&node, value, &options, format, stop),
        };
        if let Some(value) = &self.value {
            return ask(value.as_bytes());
        }
        let mut input = Input::open(self.framing, DEFAULT_MAX_MESSAGE, stop)?;
        let mut parts = Vec::new();
        while input.next(&mut parts, 0)? {
            let [value] = &parts[..] else { return Err(input.refuse("a request has one part")) };
            ask(value).map_err(|failure| match failure {
                Failure::Runtime(cause) => input.refuse(cause),
                other => other,
            })?;
        }
        Ok(())
    }

    fn ask_one(
        &self,
        node: &Node,
        value: &[u8],
        options: &RequestOptions,
        format: Format,
        stop: &Stop,
    ) -> Outcome {
        let mut pending = node.start_request(&self.topic, value, options)?;
        let reply = loop {
            match pending.wait_at_most(SIGNAL_POLL_PERIOD) {
                Some(Err(error @ Error::Config(_))) => return Err(error.into()),
                Some(outcome) => break outcome,
                None => stop.check()?,
            }
        };
        let reply = reply.map_err(|error| Failure::Runtime(self.explain(&error)))?;
        let out = &mut io::stdout().lock();
        format.reply(out, None, &reply)?;
        Ok(out.flush()?)
    }

    fn ask_all(
        &self,
        node: &Node,
        value: &[u8],
        options: &RequestOptions,
        format: Format,
    ) -> Outcome {
        let replies = node.request_all(&self.topic, value, options)?;
        let (peers, out, mut failed) = (node.peers()?, &mut io::stdout().lock(), 0);
        for (server, outcome) in &replies {
            let known = peers.iter().find(|peer| peer.id == *server);
            let name = known.map_or_else(|| server.to_string(), |peer| peer.name.clone());
            match outcome {
                Ok(reply) => format.reply(out, Some(&name), reply)?,
                Err(error) => {
                    failed += 1;
                    notice!("{name}: {}", self.explain(error));
                }
            }
        }
        out.flush()?;
        match failed {
            0 => Ok(()),
            _ => Err(Failure::Runtime(format!(
                "{failed} of {} servers gave no reply",
                replies.len()
            ))),
        }
    }

    /// A handler's error is text from the network, so it is made harmless.
    fn explain(&self, error: &Error) -> String {
        match error {
            Error::Timeout => format!(
                "no reply came within {}, and the request may have been run",
                humantime::format_duration(self.timeout)
            ),
            _ => visible(&error.to_string()),
        }
    }
}
