//! `fanwire serve`.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::num::NonZeroU8;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use clap::Args;
use fanwire::{Node, Server, TopicMessage};
use fanwire_node::inner;

use crate::cluster::Member;
use crate::failure::{Failure, Outcome};
use crate::input::DEFAULT_MAX_MESSAGE;
use crate::monitoring::Monitoring;
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};
use crate::{headers, notices};

/// A caller gets at most this many bytes of what a program that fails has written to standard error.
const MAX_COMPLAINT: usize = 4000;
/// After a signal, the programs that are running have this long to end.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  fanwire serve --cluster fleet --topic uptime -- uptime\n  fanwire serve --cluster fleet --topic shout --jobs 4 -- tr a-z A-Z\n\nThe program finds the caller's identifier in $REQUEST_CALLER, and the headers as JSON in $REQUEST_HEADERS."
)]
pub(crate) struct Serve {
    /// The topic to serve
    #[arg(long, value_name = "T")]
    topic: String,
    /// Run the program for up to N requests at once
    #[arg(long, value_name = "N", default_value = "1")]
    jobs: NonZeroU8,
    /// Pass bytes as they are. Otherwise the request gets a newline, and the reply loses its last one
    #[arg(long)]
    raw: bool,
    /// Log every event
    #[arg(long, short)]
    verbose: bool,
    /// Run for each request, with its value as standard input. Standard output is the reply, and any status but 0 an error
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
    #[command(flatten)]
    member: Member,
    #[command(flatten)]
    pub(crate) monitoring: Monitoring,
}

impl Serve {
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        let name = &self.program[0];
        which::which(name).map_err(|error| Failure::Usage(format!("{name:?}: {error}")))?;
        stop.set_grace(GRACE, 1);
        let node = Node::with_options(self.member.options()?)?;
        let exporter = self.monitoring.export()?;
        exporter.add_node("serve", node.clone());
        let events = notices::watch_node(inner::passive_monitor(&node)?, self.verbose)?;
        let servers = (0..self.jobs.get()).map(|_| node.server(&self.topic));
        let servers = servers.collect::<Result<Vec<_>, _>>()?;
        if self.verbose {
            inform!("serving as {}", node.info()?);
        }
        thread::scope(|scope| {
            let jobs = servers.into_iter().map(|server| scope.spawn(|| self.answer(server)));
            let jobs = Vec::from_iter(jobs);
            while !stop.is_requested() && !jobs.iter().all(|job| job.is_finished()) {
                thread::sleep(SIGNAL_POLL_PERIOD);
            }
            // The requests that wait go to other servers now. This fails only if all jobs have ended.
            let _ = node.stop_serving(&self.topic);
            thread::sleep(SIGNAL_POLL_PERIOD);
            if !jobs.iter().all(|job| job.is_finished()) {
                inform!("waiting up to {GRACE:?} for the programs that are running");
            }
        });
        node.close()?;
        let _ = events.join();
        stop.check()
    }

    fn answer(&self, server: Server) {
        for request in server {
            let answered = match self.run_program(&request) {
                Ok(reply) => request.reply(reply),
                Err(error) => request.fail(error),
            };
            if let Err(error) = answered {
                notice!("a reply could not be sent: {error}");
            }
        }
    }

    fn run_program(&self, request: &TopicMessage) -> io::Result<Vec<u8>> {
        let mut child = Command::new(&self.program[0])
            .args(&self.program[1..])
            .env("REQUEST_CALLER", request.publisher().to_string())
            .env("REQUEST_HEADERS", headers::to_json(&request.headers()).to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut input, output), errors) = pipes.expect("all three are pipes");
        let newline: &[u8] = if self.raw { b"" } else { b"\n" };
        let (reply, complaint) = thread::scope(|scope| {
            // The program need not read its input.
            scope.spawn(move || input.write_all(request.value()).and(input.write_all(newline)));
            let complaint = scope.spawn(|| read_start(errors, MAX_COMPLAINT));
            // With the newline and one byte more, a reply that is too large is still refused.
            let reply = read_start(output, DEFAULT_MAX_MESSAGE + 2);
            (reply, complaint.join().expect("reading does not panic"))
        });
        let (status, mut reply) = (child.wait()?, reply?);
        if !status.success() {
            let complaint = complaint?;
            return Err(io::Error::other(match String::from_utf8_lossy(&complaint).trim() {
                "" => status.to_string(),
                complaint => format!("{complaint} ({status})"),
            }));
        }
        reply.pop_if(|last| !self.raw && *last == b'\n');
        Ok(reply)
    }
}

/// Reads a pipe to its end, and returns its first `limit` bytes.
fn read_start(mut pipe: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    pipe.by_ref().take(limit as u64).read_to_end(&mut start)?;
    io::copy(&mut pipe, &mut io::sink())?;
    Ok(start)
}
