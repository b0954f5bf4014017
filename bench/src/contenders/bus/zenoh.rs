//! Zenoh's querier and queryable, as peers on TCP. Both ends are callbacks, and a round trip uses its transport for low latency.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};
use zenoh::query::{ConsolidationMode, Querier, Query, Reply};
use zenoh::{Config, Session, Wait};

use super::{Bus, TOPIC};
use crate::job::{Job, Role, TIMEOUT};
use crate::workload::{Pattern, Service};

const ENDPOINT: &str = r#"["tcp/127.0.0.1:7447"]"#;

pub struct Zenoh {
    _session: Session,
    querier: Querier<'static>,
    replies: (Sender<Reply>, Receiver<Reply>),
}

impl Bus for Zenoh {
    fn open(job: &Job) -> Result<Self> {
        let is_caller = job.role == Role::Publisher;
        let is_single = job.workload.pattern == Pattern::Bus(Service::RoundTrip);
        let mut config = Config::default();
        for (key, value) in [
            ("scouting/multicast/enabled", "false"),
            ("listen/endpoints", "[]"),
            (if is_caller { "connect/endpoints" } else { "listen/endpoints" }, ENDPOINT),
            ("transport/unicast/lowlatency", &is_single.to_string()),
            ("transport/unicast/qos/enabled", "false"),
        ] {
            config.insert_json5(key, value).map_err(Error::from_boxed)?;
        }
        let session = zenoh::open(config).wait().map_err(Error::from_boxed)?;
        let querier = session.declare_querier(TOPIC).consolidation(ConsolidationMode::None);
        let querier =
            querier.express(is_single).timeout(TIMEOUT).wait().map_err(Error::from_boxed)?;
        if is_caller {
            let start = Instant::now();
            while !querier.matching_status().wait().map_err(Error::from_boxed)?.matching() {
                ensure!(start.elapsed() < TIMEOUT, "nobody serves {TOPIC}");
                thread::sleep(Duration::from_millis(1));
            }
        } else {
            let echo = |query: Query| {
                let value = query.payload().cloned().unwrap_or_default();
                query.reply(query.key_expr().clone(), value).wait().expect("the caller is there");
            };
            let queryable = session.declare_queryable(TOPIC).complete(true).callback(echo);
            queryable.background().wait().map_err(Error::from_boxed)?;
        }
        Ok(Self { _session: session, querier, replies: mpsc::channel() })
    }

    fn echo(self) -> Result<()> {
        loop {
            thread::park();
        }
    }

    #[inline]
    fn start_request(&mut self, value: &[u8]) -> Result<()> {
        let replies = self.replies.0.clone();
        let query =
            self.querier.get().payload(value).callback(move |reply| drop(replies.send(reply)));
        query.wait().map_err(Error::from_boxed)
    }

    #[inline]
    fn finish_request<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let reply = self.replies.1.recv()?;
        Ok(read(&reply.result().map_err(|error| anyhow!("{error}"))?.payload().to_bytes()))
    }
}
