//! Zenoh, as two peers on one TCP link. Its subscriber is a callback, whose messages are fetched in batches.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{mem, thread, vec};

use anyhow::{Error, Result};
use zenoh::pubsub::Publisher;
use zenoh::qos::CongestionControl;
use zenoh::sample::Sample;
use zenoh::{Config, Session, Wait};

use super::{Contender, Publish, Side, Subscribe, kernel_buffer};
use crate::workload::{Pattern, Workload};

const KEY: &str = "bench";
const PAUSE: Duration = Duration::from_micros(200);

/// The size of its kernel buffers.
pub struct Zenoh(Option<usize>);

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
        Ok(Self(kernel_buffer::size(workload)))
    }

    fn publisher(&self, endpoint: &str) -> Result<Self::Publisher> {
        let session = open("listen", endpoint, self.0).map_err(Error::from_boxed)?;
        let publisher = session.declare_publisher(KEY).congestion_control(CongestionControl::Block);
        Ok((publisher.wait().map_err(Error::from_boxed)?, session))
    }

    fn subscriber(&self, endpoint: &str, _: &[&str]) -> Result<Subscriber> {
        let session = open("connect", endpoint, self.0).map_err(Error::from_boxed)?;
        let gathered = Arc::<Mutex<Vec<_>>>::default();
        let theirs = gathered.clone();
        let gather = move |sample| theirs.lock().expect("nothing panics").push(sample);
        session
            .declare_subscriber(KEY)
            .callback(gather)
            .background()
            .wait()
            .map_err(Error::from_boxed)?;
        Ok(Subscriber { _session: session, gathered, batch: vec::IntoIter::default() })
    }
}

fn open(side: &str, endpoint: &str, buffer: Option<usize>) -> zenoh::Result<Session> {
    let mut config = Config::default();
    if let Some(size) = buffer {
        config.insert_json5(
            "transport/link/tcp",
            &format!("{{so_sndbuf: {size}, so_rcvbuf: {size}}}"),
        )?;
    }
    config.insert_json5("scouting/multicast/enabled", "false")?;
    config.insert_json5("listen/endpoints", "[]")?;
    let endpoints = format!("[{:?}]", endpoint.replace("://", "/"));
    config.insert_json5(&format!("{side}/endpoints"), &endpoints)?;
    zenoh::open(config).wait()
}

impl Publish for (Publisher<'static>, Session) {
    fn wait_for_subscribers(&mut self, _: usize, _: &[&str]) -> Result<()> {
        while !self.0.matching_status().wait().map_err(Error::from_boxed)?.matching() {
            thread::sleep(PAUSE);
        }
        Ok(())
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        self.0.put(message).wait().map_err(Error::from_boxed)
    }
}

impl Subscribe for Subscriber {
    #[inline]
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        loop {
            if let Some(sample) = self.batch.next() {
                return Ok(read(&sample.payload().to_bytes()));
            }
            thread::sleep(PAUSE);
            self.batch = mem::take(&mut *self.gathered.lock().expect("nothing panics")).into_iter();
        }
    }
}
