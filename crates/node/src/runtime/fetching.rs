//! Starts a receiver that catches up, and publishes its fetches.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fanwire_node_proto::catch_up::{CatchUp, Start};
use fanwire_node_proto::{Now, TopicFilter};
use fanwire_socket::Error;

use super::Runtime;
use crate::ReceiverOptions;
use crate::delivery::{CatchingUp, Fetcher};

pub(crate) fn start_catching_up(
    runtime: &Arc<Runtime>,
    filters: &[TopicFilter],
    start: Start,
    options: ReceiverOptions,
) -> Result<CatchingUp, Error> {
    let logic = runtime.change_subscriptions(|core, instant| {
        let queue = options.apply(core.queue_config());
        CatchUp::new(core, filters, queue, start, Now { instant, time: SystemTime::now() })
    })?;
    runtime.publishing.register(logic.fetch_topic(), None)?;
    CatchingUp::new(logic, Arc::<Runtime>::downgrade(runtime))
}

impl Fetcher for Runtime {
    fn has_met_everybody(&self) -> bool {
        self.has_snapshot().unwrap_or(false)
    }

    fn publish_fetch(&self, topic: &str, fetch: &[u8]) {
        let _ = self.publishing.publish(topic, fetch, Some(Duration::ZERO));
    }

    fn end_fetches(&self, topic: &str) {
        // This fails only if the node has closed.
        let _ = self.publishing.unregister(topic);
    }
}
