//! Describes a row's topics to a Python program, so that it sends what the Rust workers send.

use std::fs;

use anyhow::Result;
use fanwire_workload::{Source, robot};
use serde_json::{Value, json};

use crate::contenders::topics::robot_mark;
use crate::job::{Job, Role, TELEMETRY_GRACE};
use crate::workload::{Pattern, Topics};

/// Stamping in Python would cost as much as sending, so the program repeats the feed's start. That has
/// this many messages for each topic.
const MESSAGES_PER_TOPIC: u32 = 16;

/// Writes the traffic as JSON into the lab's private `/run`, if the row has topics, and returns the path.
pub fn write_file(job: &Job) -> Result<Option<String>> {
    let traffic = match job.workload.pattern {
        Pattern::Feed(topics) => feed(job, topics)?,
        Pattern::Robot => robot(job),
        _ => return Ok(None),
    };
    let path = format!("/run/bench-traffic-{:?}-{}", job.role, job.subscriber);
    fs::write(&path, traffic.to_string())?;
    Ok(Some(path))
}

/// Each message is its topic, its header and its size. A subscriber gets only those of its share.
fn feed(job: &Job, topics: Topics) -> Result<Value> {
    let feed = topics.feed(job.workload.size)?;
    let (prefix, portion) = match job.role {
        Role::Subscriber => (feed.prefix(job.subscriber), feed.portion(job.subscriber)),
        _ => (String::new(), 1.0),
    };
    let (mut source, mut messages) = (Source::new(&feed), Vec::new());
    for _ in 0..topics.count * MESSAGES_PER_TOPIC {
        let message = source.message();
        if message.topic.starts_with(&prefix) {
            let header = &message.value[..fanwire_workload::Feed::HEADER_BYTES];
            messages.push(json!([message.topic, header, message.value.len()]));
        }
        source.advance();
    }
    let subscribers = job.workload.subscribers;
    Ok(
        json!({ "prefix": prefix, "portion": portion, "subscribers": subscribers, "messages": messages }),
    )
}

fn robot(job: &Job) -> Value {
    json!({
        "prefix": robot::PREFIX,
        "subscribers": job.workload.subscribers,
        "streams": robot::STREAMS.map(|stream| json!([stream.topic, stream.size, stream.hertz])),
        "lead": robot::LEAD.as_secs_f64(),
        "grace": TELEMETRY_GRACE.as_secs_f64(),
        "mark": robot_mark(job.workload),
    })
}
