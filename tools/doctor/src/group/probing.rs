//! The sending doctor's part. It sends rounds of probes with many TTLs and sizes, and collects the echoes.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use fanwire_pgm::probe::{Echo, MAX_CONFIRMED, OWN_PORT, Probe, SHARED_PORT};
use fanwire_socket::inner::inspect::{GroupEndpoint, GroupSender};
use fanwire_sys::poll::wait_readable;

use super::paths::{Paths, cut_short};
use crate::{Finding, Report, SocketConfig};

/// The default limit on probing, which leaves a person time to start the other doctor.
const PROBING_TIMEOUT: Duration = Duration::from_secs(30);
/// A round has about 10 kB, so probing takes under 1 Mbit/s.
const ROUND: Duration = Duration::from_millis(100);
/// A listener that has missed this many rounds is gone.
const ABSENCE: u32 = 20;
const MAX_LISTENERS: usize = 1024;
/// Every TTL up to this is tried, since a router can have a threshold.
const FARTHEST: u8 = 16;
const SMALL: u16 = 128;
/// The minimum sizes of IPv4 and IPv6, the sizes that common tunnels leave, and the size that libzmq sends.
const SIZES: [u16; 6] = [576, 1280, 1400, 1420, 1450, 1480];

#[derive(Debug)]
struct Prober {
    sender: GroupSender,
    port: u16,
    /// The fields that all probes of the current round share.
    probe: Probe,
    listeners: BTreeMap<u32, Heard>,
}

#[derive(Debug)]
struct Heard {
    paths: Paths,
    done: bool,
    round: u32,
}

pub(super) fn probe(
    group_endpoint: &GroupEndpoint,
    config: &SocketConfig,
    report: &mut Report<'_>,
) -> io::Result<()> {
    let mut prober = Prober::open(group_endpoint, config)?;
    let limit = config.timeout.unwrap_or(PROBING_TIMEOUT);
    report.waiting("probing; run `fanwire doctor` on this group at a subscriber's host", limit);
    let start = Instant::now();
    while report.next_wait(start, limit).is_some()
        && (config.timeout.is_some() || !prober.is_done())
    {
        if let Err(error) = prober.send_round() {
            report.add(Finding::fault(
                "cannot-send",
                format!("this host does not let packets out to the group: {error}"),
                "Allow the group in its firewall's output chain; `nft list ruleset` shows the rules.",
            ));
            return Ok(());
        }
        prober.gather()?;
    }
    for Heard { paths, done, .. } in prober.listeners.values() {
        if *done {
            paths.judge(group_endpoint, None, report)
        } else {
            report.add(cut_short(paths.other))
        }
    }
    if prober.listeners.is_empty() {
        report.add(Finding::fault(
            "no-answer",
            "no doctor has answered: none listens, or the forward path or the NAK path is blocked",
            "Run `fanwire doctor` on this group at a subscriber's host meanwhile. It says `silence` if \
             the forward path is blocked, and `nak-path-blocked` if the way back is.",
        ));
    }
    Ok(())
}

impl Prober {
    fn open(group_endpoint: &GroupEndpoint, config: &SocketConfig) -> io::Result<Self> {
        let sender = GroupSender::open(group_endpoint, &config.options)?;
        let probe = Probe {
            session: fastrand::u32(..),
            round: 0,
            ttl: 0,
            hops: config.hops,
            ways: OWN_PORT | if sender.has_shared_port() { SHARED_PORT } else { 0 },
            size: 0,
            full_size: sender.largest as u16,
            confirmed: Vec::new(),
        };
        Ok(Self {
            sender,
            port: group_endpoint.address().port(),
            probe,
            listeners: BTreeMap::new(),
        })
    }

    fn is_done(&self) -> bool {
        !self.listeners.is_empty() && self.active().next().is_none()
    }

    fn active(&self) -> impl Iterator<Item = (&u32, &Heard)> {
        self.listeners
            .iter()
            .filter(|(_, heard)| !heard.done && self.probe.round - heard.round < ABSENCE)
    }

    fn send_round(&mut self) -> io::Result<()> {
        let confirmed = self.active().map(|(name, heard)| (*name, heard.paths.open));
        self.probe.confirmed = confirmed.take(MAX_CONFIRMED).collect();
        self.probe.round += 1;
        let (farthest, full) = (FARTHEST.max(self.probe.hops), self.probe.full_size);
        let sizes = SIZES.into_iter().filter(|&size| size < full).chain([full]);
        let ttls = (1..=FARTHEST).map(|ttl| (ttl, SMALL));
        for (ttl, size) in ttls.chain(sizes.map(|size| (farthest, size))) {
            self.probe.ttl = ttl;
            self.probe.size = size;
            match self.sender.send(&self.probe.to_bytes(self.port, self.sender.overhead), ttl) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Receives echoes until the next round is due.
    fn gather(&mut self) -> io::Result<()> {
        let start = Instant::now();
        while let Some(left) = ROUND.checked_sub(start.elapsed()) {
            wait_readable(self.sender.descriptors(), Some(left)).map(drop)?;
            let Probe { session, round, hops, ways: tried, full_size, .. } = self.probe;
            self.sender.receive(|other, datagram, shared| {
                let Some(echo) = Echo::parse(datagram, self.port) else { return false };
                let known = self.listeners.get(&echo.listener);
                if echo.session == session
                    && (known.is_some() || self.listeners.len() < MAX_LISTENERS)
                {
                    let (open, done) =
                        known.map_or((0, false), |known| (known.paths.open, known.done));
                    let open = open | if shared { SHARED_PORT } else { OWN_PORT };
                    let paths = Paths {
                        other,
                        needed: echo.ttl,
                        hops,
                        largest: echo.size,
                        full_size,
                        tried,
                        open,
                    };
                    self.listeners
                        .insert(echo.listener, Heard { paths, done: done || echo.done, round });
                }
                true
            });
        }
        Ok(())
    }
}
