//! Following the list of brokers in ZooKeeper.

use std::io;
use std::sync::Arc;

use fanwire_node_proto::make;
use fanwire_socket::Reason;
use fanwire_zookeeper::{Notice, Watch};

use super::Input;
use crate::NodeOptions;
use crate::monitor::Events;
use crate::runtime::signal::WakingSender;

/// Sends the data thread each new list of brokers, if the options name a ZooKeeper.
pub(in crate::runtime) fn watch(
    options: &NodeOptions,
    events: Arc<Events>,
    to_data: WakingSender<Input>,
) -> io::Result<Option<Watch>> {
    let Some(place) = &options.zookeeper else { return Ok(None) };
    let what = format!("ZooKeeper at {place}");
    let on_news = move |news| {
        let report = |text: String| events.emit(make::unavailable(&what, Reason::Protocol(text)));
        match news {
            Notice::Brokers(entries) => {
                if entries.is_empty() {
                    report("it lists no broker yet; start one with the same --zookeeper".into());
                }
                let listed = entries.into_iter().map(|entry| entry.endpoints).collect();
                to_data.send(Input::Brokers(listed));
            }
            Notice::Trouble(text) => report(text),
            Notice::Recovered => events.emit(make::restored(&what)),
            Notice::Registered => {}
        }
    };
    Watch::start(place, options.zookeeper_login.as_ref(), on_news).map(Some)
}
