//! Connects a node's bus to its publisher.

use std::sync::Arc;
use std::time::Instant;

use fanwire_node_proto::bus::ServerId;
use fanwire_socket::Error;

use super::Runtime;
use crate::delivery::{BusHandle, Mailer};

pub(crate) fn bus_handle(runtime: &Arc<Runtime>) -> BusHandle {
    BusHandle::new(
        Arc::clone(&runtime.bus),
        Arc::<Runtime>::downgrade(runtime),
        runtime.waiter(),
        runtime.incarnation,
    )
}

pub(crate) fn add_server(runtime: &Runtime, topic: &str) -> Result<ServerId, Error> {
    runtime.check_process()?;
    runtime.bus.add_server(topic, &mut runtime.publishing.lock().publisher, Instant::now())
}

impl Mailer for Runtime {
    fn send_mail(&self) {
        self.publishing.send_mail(&self.bus);
    }

    fn hurry_mail(&self) {
        self.publishing.hurry_mail(&self.bus);
    }
}
