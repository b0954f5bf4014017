//! A plain TCP flow that competes with multicast for a narrow link.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::context::{ready, report};
use super::{WARM_UP, link_share};
use crate::job::{Job, TIMEOUT};
use crate::metric::Metric;

/// The TCP flow starts first. This much of its time, in which it has the link to itself, does not count.
const HEAD_START: Duration = Duration::from_millis(500);

/// Sends as fast as TCP allows.
pub fn send(job: &Job) -> Result<()> {
    let mut stream = TcpStream::connect(&job.outbound)?;
    let control = job.workload.link.competing_tcp().context("the workload has no TCP flow")?;
    rustix::net::sockopt::set_tcp_congestion(&stream, control)
        .with_context(|| format!("this kernel has no {control}"))?;
    ready()?;
    report([])?;
    let start = Instant::now();
    while start.elapsed() < job.duration + TIMEOUT {
        stream.write_all(&[0; 64 * 1024])?;
    }
    Ok(())
}

/// Receives, and reports the flow's share of the link.
pub fn receive(job: &Job) -> Result<()> {
    let listener = TcpListener::bind(&job.inbound)?;
    ready()?;
    let (mut stream, _) = listener.accept()?;
    let mut read_for = |duration| {
        let (start, mut bytes, mut buffer) = (Instant::now(), 0, [0; 64 * 1024]);
        while start.elapsed() < duration {
            let read = stream.read(&mut buffer)?;
            ensure!(read > 0, "the TCP flow ended");
            bytes += read;
        }
        Ok(bytes as f64 * 8.0 / start.elapsed().as_secs_f64())
    };
    read_for(HEAD_START + WARM_UP)?;
    report([(Metric::TcpShare, link_share(read_for(job.duration)?))])?;
    read_for(TIMEOUT).map(drop)
}
