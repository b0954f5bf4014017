//! `fanwire doctor`: its flags, and which examination they ask for.

mod printer;

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use clap::Args;
use fanwire::{Endpoint, NodeOptions, Options, SharedKey};
use fanwire_doctor::{Entry, Report, SocketConfig, examine, examine_cluster, is_gated};

use crate::cluster::{Cluster, needs_socket};
use crate::config::Config;
use crate::curve;
use crate::failure::{Failure, Outcome};
use crate::flags::{CurveFlags, DoctorFlags, DoctorMulticastFlags};
use crate::settings::{self, Where};
use crate::stop::Stop;
use crate::units;
use printer::Printer;

const EXAMPLES: &str = "\
Examples:
  fanwire doctor 'epgm://eth0;239.192.1.1:5555' --topic prices   # what does this host hear?
  fanwire doctor 'epgm://eth0;239.192.1.1:5555' --send           # meanwhile, at the publisher's
  fanwire doctor tcp://feed.example.com:5555
  fanwire doctor --cluster fleet --key-file fleet.key
  fanwire doctor --broker tcp://10.0.0.5:7500

It changes nothing on this host. Exit status: 0 no fault, 1 a fault, 2 wrong usage.";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Doctor {
    /// The endpoint that the subscriber is given
    #[arg(value_name = "EP")]
    endpoint: Option<Endpoint>,
    /// The same, as a flag; repeatable
    #[arg(long, value_name = "EP")]
    connect: Vec<Endpoint>,
    /// See whether any message starts with this; repeatable
    #[arg(long, value_name = "PREFIX", conflicts_with = "send")]
    topic: Vec<OsString>,
    /// Stand in for the publisher. On a group, probe the paths to doctors that listen at other hosts
    #[arg(long)]
    send: bool,
    /// Listen, or wait for an answer, this long [default: 3s; probing, until a doctor has answered or 30s]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Print one object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: DoctorFlags,
    #[command(flatten, next_help_heading = "Multicast")]
    multicast: DoctorMulticastFlags,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten, next_help_heading = "CURVE")]
    curve: CurveFlags,
    #[command(flatten)]
    config: Config,
}

#[derive(Debug)]
enum Subject {
    Cluster(Box<NodeOptions>),
    Endpoints(Vec<(Endpoint, SocketConfig)>),
}

impl Doctor {
    pub(crate) fn run(self, stop: &'static Stop) -> Outcome {
        let subject = self.subject()?;
        let printer = RefCell::new(Printer::new(self.json));
        let mut write = |entry: Entry<'_>| printer.borrow_mut().entry(entry);
        let is_stopped = || stop.is_requested() || printer.borrow().has_failed();
        let mut report = Report::new(&mut write, &is_stopped);
        match subject {
            Subject::Cluster(options) => {
                examine_cluster(&options, &self.topics(), self.timeout, &mut report)
            }
            Subject::Endpoints(all) => {
                all.iter().try_for_each(|(endpoint, config)| examine(endpoint, config, &mut report))
            }
        }?;
        stop.check()?;
        printer.borrow_mut().finish(report.faults(), report.warnings())
    }

    fn subject(&self) -> Outcome<Subject> {
        if self.timeout == Some(Duration::ZERO) {
            return Err(usage("--timeout must be more than zero"));
        }
        // A wrong value is refused even where its flag has no effect.
        drop(self.multicast.apply(Options::new())?);
        let endpoints = Vec::from_iter(self.endpoint.iter().chain(&self.connect).cloned());
        let probes = self.send && endpoints.iter().any(Endpoint::is_multicast);
        // The settings that serve a publisher may well be the ones at hand, so this is not refused.
        for flag in self.multicast.without("kernel-receive-buffer").spellings().filter(|_| !probes)
        {
            notice!("{flag} has no effect here: it is for --send on a multicast group");
        }
        match (self.cluster.options(self.flags.path("key-file"))?, endpoints.is_empty()) {
            (Some(options), true) => {
                let buffer =
                    ("--kernel-receive-buffer", self.multicast.has("kernel-receive-buffer"));
                needs_socket([("--send", self.send), ("CURVE", !self.curve.is_empty()), buffer])?;
                Ok(Subject::Cluster(Box::new(options)))
            }
            (None, false) => {
                let with_config =
                    |endpoint| self.socket_config(&endpoint).map(|config| (endpoint, config));
                endpoints
                    .into_iter()
                    .map(with_config)
                    .collect::<Outcome<_>>()
                    .map(Subject::Endpoints)
            }
            (Some(_), false) => {
                Err(usage("give either an endpoint, or --cluster, --broker or --zookeeper"))
            }
            (None, true) => Err(usage(
                "name what to examine: an endpoint such as tcp://host:5555, or --cluster, --broker or --zookeeper",
            )),
        }
    }

    fn socket_config(&self, endpoint: &Endpoint) -> Outcome<SocketConfig> {
        settings::refuse_inproc(endpoint)?;
        let receive_buffer =
            self.multicast.number("kernel-receive-buffer").map(|bytes| bytes as usize);
        if receive_buffer.is_some() && (self.send || !endpoint.is_multicast()) {
            return Err(usage("--kernel-receive-buffer is for listening to a multicast group"));
        }
        let (options, key) = self.security(endpoint)?;
        let options = self.multicast.apply(options)?;
        Ok(SocketConfig {
            options,
            key,
            receive_buffer,
            sends: self.send,
            hops: self.multicast.number("hops").map_or(1, |hops| hops as u8),
            topics: self.topics(),
            timeout: self.timeout,
        })
    }

    /// The options for connections, and the key for a group.
    fn security(&self, endpoint: &Endpoint) -> Outcome<(Options, Option<SharedKey>)> {
        let place = Where { bind: Vec::new(), connect: vec![endpoint.clone()] };
        let options = curve::apply(&self.curve, Options::new(), &place)?;
        if is_gated(&options) {
            return Err(usage(
                "--allow is for a server that lets clients in; the doctor only shakes hands",
            ));
        }
        let Some(key) = self.flags.path("key-file").map(settings::shared_key).transpose()? else {
            return Ok((options, None));
        };
        if !self.curve.is_empty() {
            return Err(usage(
                "--key-file yields CURVE keys of its own; give either it or the CURVE flags",
            ));
        }
        if !endpoint.is_multicast() {
            let (own, server) = key.cluster_client();
            let options =
                options.curve_key(&own).curve_server_key(server).map_err(fanwire::Error::from)?;
            return Ok((options, None));
        }
        if self.send {
            notice!("--key-file has no effect here: probes hold no data, and are not encrypted");
        }
        Ok((options, Some(key)))
    }

    fn topics(&self) -> Vec<Vec<u8>> {
        self.topic.iter().map(|topic| topic.as_bytes().to_vec()).collect()
    }
}

fn usage(text: &str) -> Failure {
    Failure::Usage(text.into())
}
