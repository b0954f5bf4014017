//! A JetStream consumer that catches up on a stream in files, with `nats-server` and its Rust client.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{self, stream};
use fanwire_testkit::Process;
use fanwire_workload::{Checker, Feed, Source};
use futures_lite::StreamExt;

use crate::metric::{Measurements, Metric};
use crate::usage::peak_memory_mib;

const ADDRESS: &str = "127.0.0.1:4222";
/// The publisher waits for the stream once in so many messages.
const WINDOW: usize = 5000;

pub(super) fn catch_up(folder: &Path, feed: &Feed, count: usize) -> Result<Measurements> {
    let mut server = Process::spawn(
        Command::new("/usr/sbin/nats-server")
            .args(["--jetstream", "--addr", "127.0.0.1", "--store_dir"])
            .arg(folder),
    );
    server.wait_for_stderr("Server is ready");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(fill(feed, count))?;
    let rate = runtime.block_on(read(feed, count))?;
    Ok([(Metric::Rate, rate), (Metric::RecorderMemory, peak_memory_mib(server.id())?)].into())
}

/// The subjects are the topics after `px.`, so that one wildcard covers them.
async fn fill(feed: &Feed, count: usize) -> Result<()> {
    let client = async_nats::connect(ADDRESS).await?;
    let jetstream = jetstream::new(client.clone());
    let config = stream::Config {
        name: "px".into(),
        subjects: vec!["px.>".into()],
        storage: stream::StorageType::File,
        ..Default::default()
    };
    jetstream.create_stream(config).await?;
    let mut source = Source::new(feed);
    for number in 1..=count {
        let (subject, value) =
            (format!("px.{}", source.message().topic), source.message().value.to_vec());
        if number % WINDOW == 0 || number == count {
            jetstream.publish(subject, value.into()).await?.await?;
        } else {
            client.publish(subject, value.into()).await?;
        }
        source.advance();
    }
    Ok(())
}

/// The consumer acknowledges nothing, keeps its state in memory and pulls large batches, which is its fastest way.
async fn read(feed: &Feed, count: usize) -> Result<f64> {
    let (mut checker, start) = (Checker::new(feed, 0), Instant::now());
    let stream = jetstream::new(async_nats::connect(ADDRESS).await?).get_stream("px").await?;
    let config =
        pull::Config { ack_policy: AckPolicy::None, memory_storage: true, ..Default::default() };
    let consumer = stream.create_consumer(config).await?;
    let mut messages = consumer.stream().max_messages_per_batch(10_000).messages().await?;
    for _ in 0..count {
        let message = messages
            .next()
            .await
            .context("the consumer has ended")?
            .map_err(|error| anyhow!("{error}"))?;
        checker.check(&message.subject.as_bytes()["px.".len()..], &message.payload)?;
    }
    Ok(count as f64 / start.elapsed().as_secs_f64() / 1e6)
}
