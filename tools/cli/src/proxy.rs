//! `fanwire proxy`.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use clap::{ArgGroup, Args};
use fanwire::{Endpoint, Options, XPublisher, XSubscriber};

use crate::config::Config;
use crate::curve;
use crate::failure::{Failure, Outcome};
use crate::flags::{InCurveFlags, InFlags, OutCurveFlags, OutFlags, ProxyFlags};
use crate::limits::spawn;
use crate::monitoring::{Exporter, Monitoring};
use crate::notices;
use crate::settings::{GroupUse, Multicast, Tuning, Where};
use crate::stop::Stop;

/// How often the proxy checks for a signal.
const SIGNAL_POLL_PERIOD: Duration = Duration::from_millis(250);

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("input").args(["in-bind", "in-connect"]).required(true).multiple(true))]
#[command(group = ArgGroup::new("output").args(["out-bind", "out-connect"]).required(true).multiple(true))]
#[command(
    after_help = "Examples:\n  fanwire proxy --in-connect tcp://feed:5555 --out-bind 'epgm://eth0;239.192.1.1:5555'\n  fanwire proxy --bridge epgm://239.192.1.1:5555 --in-connect tcp://other-site:7000 --out-bind 'tcp://*:7000'"
)]
pub(crate) struct Proxy {
    #[command(flatten)]
    input: InFlags,
    #[command(flatten)]
    output: OutFlags,
    /// Put what comes in on this group, and send out what others put there
    #[arg(long, value_name = "GROUP")]
    bridge: Option<Endpoint>,
    #[command(flatten)]
    flags: ProxyFlags,
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    multicast: Multicast,
    #[command(flatten, next_help_heading = "CURVE towards publishers")]
    in_curve: InCurveFlags,
    #[command(flatten, next_help_heading = "CURVE towards subscribers")]
    out_curve: OutCurveFlags,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    pub(crate) monitoring: Monitoring,
}

impl Proxy {
    pub(crate) fn run(self, stop: &'static Stop) -> Outcome {
        let (from, to) = (Where::of(&self.input), Where::of(&self.output));
        let group = Where { bind: Vec::new(), connect: self.bridge.iter().cloned().collect() };
        self.check(&from, &to, &group)?;
        let plain = self.tuning.options()?;
        let endpoints = [&from, &to, &group].into_iter().flat_map(Where::endpoints);
        let grouped = self.multicast.apply(plain.clone(), endpoints)?;
        let bridges = self.bridge.is_some();
        self.multicast.warn_of_other_end(GroupUse {
            sends: bridges || to.has_multicast(),
            receives: bridges || from.has_multicast(),
        });
        if self.multicast.key_file().is_some() && !(from.has_multicast() && to.has_multicast()) {
            notice!(
                "--key-file covers the multicast side; the other side is not encrypted unless it has CURVE"
            );
        }
        let options = |side: &Where| if side.has_multicast() { &grouped } else { &plain }.clone();
        let input = (&from, curve::apply(&self.in_curve, options(&from), &from)?);
        let output = (&to, curve::apply(&self.out_curve, options(&to), &to)?);
        let _claims = claim_groups(&from, &to);
        let exporter = self.monitoring.export()?;
        if !bridges {
            return self.open(input, output, &exporter, ["in", "out"])?.run(stop);
        }

        let inward = self.open(input, (&group, grouped.clone()), &exporter, ["in", "to_group"])?;
        let mut outward = self.open((&group, grouped), output, &exporter, ["from_group", "out"])?;
        outward.proxy.ignore(&inward.proxy)?;
        // Half a bridge would pass for a whole one, so the first to fail ends the command.
        let (done, outcomes) = mpsc::channel();
        for (direction, done) in [(inward, done.clone()), (outward, done)] {
            spawn(move || done.send(direction.run(stop)))?;
        }
        outcomes.into_iter().collect()
    }

    fn check(&self, from: &Where, to: &Where, group: &Where) -> Outcome {
        let loops = |endpoint: &&Endpoint| {
            !endpoint.is_wildcard() && to.endpoints().any(|other| other == *endpoint)
        };
        let problem = match (from.endpoints().find(loops), &self.bridge) {
            (Some(endpoint), _) => format!(
                "{endpoint} is both an input and an output, so messages would circle for ever{}",
                if endpoint.is_multicast() { "; --bridge carries a group both ways" } else { "" }
            ),
            (_, Some(endpoint)) if !endpoint.is_multicast() => {
                format!("--bridge needs a multicast group, and {endpoint} is none")
            }
            _ if self.flags.has("on-demand") && !to.has_multicast() && !group.has_multicast() => {
                "--on-demand is for a multicast output or a --bridge, and there is none".into()
            }
            _ => return Ok(()),
        };
        Err(Failure::Usage(problem))
    }

    fn open(
        &self,
        (from, input): Side<'_>,
        (to, output): Side<'_>,
        exporter: &Exporter,
        names: [&'static str; 2],
    ) -> Outcome<Direction> {
        let input = XSubscriber::with_options(input)?;
        let output = self.tuning.with_overflow(self.flags.apply(output)?);
        let output = XPublisher::with_options(output)?;
        exporter.add_socket(names[0], input.monitor()?);
        exporter.add_socket(names[1], output.monitor()?);
        let watch = |monitor| notices::watch(monitor, self.tuning.verbose);
        let events = [watch(input.monitor()?)?, watch(output.monitor()?)?];
        from.attach(|endpoint| input.bind(endpoint), |endpoint| input.connect(endpoint))?;
        to.attach(|endpoint| output.bind(endpoint), |endpoint| output.connect(endpoint))?;
        Ok(Direction { proxy: fanwire::Proxy::new(input, output), events })
    }
}

type Side<'a> = (&'a Where, Options);

/// One proxy, and the threads that log its events. A bridge has two.
struct Direction {
    proxy: fanwire::Proxy,
    events: [JoinHandle<()>; 2],
}

impl Direction {
    fn run(mut self, stop: &Stop) -> Outcome {
        while !stop.is_requested() {
            self.proxy.run_for(SIGNAL_POLL_PERIOD)?;
        }
        let closed = self.proxy.close()?;
        for thread in self.events {
            let _ = thread.join();
        }
        if closed.unsent > 0 {
            notice!("stopped with {} messages unsent", closed.unsent);
        }
        Ok(())
    }
}

/// Lets this host's other proxies see which groups this one uses, and warns of one that uses a
/// group the other way. Whether the two form a chain or a circle cannot be told from here.
fn claim_groups(from: &Where, to: &Where) -> Vec<UnixDatagram> {
    let mut claims = Vec::new();
    for (side, ours, theirs) in [(from, "in", "out"), (to, "out", "in")] {
        let groups = side.endpoints().filter(|endpoint| endpoint.is_multicast());
        for group in groups.filter_map(Endpoint::socket_addr) {
            let name = |way| SocketAddr::from_abstract_name(format!("fanwire/proxy/{way}/{group}"));
            let taken = name(theirs).and_then(|name| UnixDatagram::unbound()?.connect_addr(&name));
            if taken.is_ok() {
                notice!(
                    "another proxy on this host uses {group} the other way; if what leaves the group can come back, messages will circle: use one proxy with --bridge"
                );
            }
            claims.push(name(ours));
        }
    }
    claims.into_iter().flat_map(|name| UnixDatagram::bind_addr(&name?)).collect()
}
