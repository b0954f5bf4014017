//! Zenoh, as peers on TCP, or as clients of its router. Its subscriber is a callback, whose messages are fetched in batches.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{mem, thread, vec};

use anyhow::{Error, Result, ensure};
use fanwire_workload::{Message, robot};
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::sample::Sample;
use zenoh::{Config, Session, Wait};

use super::topics::{PublishTopics, SubscribeTopics, TopicContender, Wanted};
use super::{Contender, Publish, Side, Subscribe, kernel_buffer};
use crate::job::{Job, TIMEOUT};
use crate::workload::{Pattern, Workload};

const KEY: &str = "bench";
const PAUSE: Duration = Duration::from_micros(200);

/// It opens a session for each end.
pub struct Zenoh(Workload);

/// A declared publisher for each topic, which spares sending the names.
pub struct Publishers {
    _session: Session,
    by_index: Vec<Publisher<'static>>,
}

/// What the callback has gathered, and the batch that is being read.
pub struct Subscriber {
    _session: Session,
    gathered: Arc<Mutex<Vec<Sample>>>,
    batch: vec::IntoIter<Sample>,
}

impl Contender for Zenoh {
    const NAME: &str = "zenoh";
    const SIDE: Side = Side::Peer;
    type Publisher = (Publisher<'static>, Session);
    type Subscriber = Subscriber;

    fn supports(workload: Workload) -> bool {
        workload.is_plain_pair() && workload.size <= 512 && workload.pattern == Pattern::Stream
    }

    fn new(workload: Workload) -> Result<Self> {
        Ok(Self(workload))
    }

    fn publisher(&self, endpoint: &str) -> Result<Self::Publisher> {
        let session = self.open("peer", "listen", endpoint)?;
        let publisher = session.declare_publisher(KEY).congestion_control(CongestionControl::Block);
        Ok((publisher.wait().map_err(Error::from_boxed)?, session))
    }

    fn subscriber(&self, endpoint: &str, _: &[&str]) -> Result<Subscriber> {
        self.subscribe(endpoint, KEY)
    }

    fn proxy(&self, _: &str, outbound: &str) -> Result<()> {
        let _router = self.open("router", "listen", outbound)?;
        loop {
            thread::park();
        }
    }
}

impl TopicContender for Zenoh {
    type TopicPublisher = Publishers;
    type TopicSubscriber = Subscriber;

    fn supports_topics(workload: Workload) -> bool {
        !matches!(workload.pattern, Pattern::Feed(topics) if topics.size_spread == 0)
    }

    fn topic_publisher(&self, job: &Job, topics: &[&str]) -> Result<Publishers> {
        let session = match self.0.brokered {
            true => self.open("client", "connect", &job.inbound)?,
            false => self.open("peer", "listen", &job.outbound)?,
        };
        let declare = |(index, &topic): (usize, &&str)| {
            let publisher = session.declare_publisher(topic.to_owned());
            let publisher = match (self.0.blocks(), index) {
                (true, _) => publisher.congestion_control(CongestionControl::Block),
                (false, robot::TELEMETRY) => publisher.priority(Priority::RealTime).express(true),
                (false, _) => publisher,
            };
            publisher.wait().map_err(Error::from_boxed)
        };
        let by_index = topics.iter().enumerate().map(declare).collect::<Result<_>>()?;
        Ok(Publishers { _session: session, by_index })
    }

    fn topic_subscriber(&self, job: &Job, prefix: &str) -> Result<Subscriber> {
        self.subscribe(&job.inbound, &format!("{prefix}**"))
    }
}

impl Zenoh {
    fn subscribe(&self, endpoint: &str, key: &str) -> Result<Subscriber> {
        let mode = if self.0.brokered { "client" } else { "peer" };
        let session = self.open(mode, "connect", endpoint)?;
        let gathered = Arc::<Mutex<Vec<_>>>::default();
        let theirs = gathered.clone();
        let gather = move |sample| theirs.lock().expect("nothing panics").push(sample);
        session
            .declare_subscriber(key)
            .callback(gather)
            .background()
            .wait()
            .map_err(Error::from_boxed)?;
        Ok(Subscriber { _session: session, gathered, batch: vec::IntoIter::default() })
    }

    fn open(&self, mode: &str, side: &str, endpoint: &str) -> Result<Session> {
        let mut config = Config::default();
        let mut set =
            |key: &str, value: &str| config.insert_json5(key, value).map_err(Error::from_boxed);
        if let Some(size) = kernel_buffer::size(self.0) {
            set("transport/link/tcp", &format!("{{so_sndbuf: {size}, so_rcvbuf: {size}}}"))?;
        }
        set("mode", &format!("{mode:?}"))?;
        set("scouting/multicast/enabled", "false")?;
        if mode == "client" {
            // By default a client gives up at once if its router is not listening yet.
            set("connect/timeout_ms", &TIMEOUT.as_millis().to_string())?;
        }
        set("listen/endpoints", "[]")?;
        set(&format!("{side}/endpoints"), &format!("[{:?}]", endpoint.replace("://", "/")))?;
        zenoh::open(config).wait().map_err(Error::from_boxed)
    }
}

fn wait_for_match(publisher: &Publisher<'_>) -> Result<()> {
    let start = Instant::now();
    while !publisher.matching_status().wait().map_err(Error::from_boxed)?.matching() {
        ensure!(start.elapsed() < TIMEOUT, "nobody subscribed to {}", publisher.key_expr());
        thread::sleep(PAUSE);
    }
    Ok(())
}

impl Publish for (Publisher<'static>, Session) {
    fn wait_for_subscribers(&mut self, _: usize, _: &[&str]) -> Result<()> {
        wait_for_match(&self.0)
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        self.0.put(message).wait().map_err(Error::from_boxed)
    }
}

impl PublishTopics for Publishers {
    /// Zenoh does not count subscribers, and in its rows each topic has one.
    fn wait_for(&mut self, _: &Wanted<'_>) -> Result<()> {
        self.by_index.iter().try_for_each(wait_for_match)
    }

    #[inline]
    fn publish(&mut self, message: Message<'_>) -> Result<()> {
        self.by_index[message.index].put(message.value).wait().map_err(Error::from_boxed)
    }
}

impl Subscribe for Subscriber {
    #[inline]
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        Ok(read(&self.next_sample().payload().to_bytes()))
    }
}

impl SubscribeTopics for Subscriber {
    #[inline]
    fn recv_topic<T>(&mut self, read: impl FnOnce(&[u8], &[u8]) -> T) -> Result<T> {
        let sample = self.next_sample();
        Ok(read(sample.key_expr().as_str().as_bytes(), &sample.payload().to_bytes()))
    }
}

impl Subscriber {
    #[inline]
    fn next_sample(&mut self) -> Sample {
        loop {
            if let Some(sample) = self.batch.next() {
                return sample;
            }
            thread::sleep(PAUSE);
            self.batch = mem::take(&mut *self.gathered.lock().expect("nothing panics")).into_iter();
        }
    }
}
