//! Following the list of brokers in ZooKeeper.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use fanwire_node_proto::make;
use fanwire_socket::Reason;
use fanwire_zookeeper::{News, Watch};

use super::{Runtime, exchange};
use crate::NodeOptions;

/// Each new list goes to `lists`, with the endpoints of each broker.
pub(super) fn watch(
    runtime: &Runtime,
    options: &NodeOptions,
    lists: Sender<exchange::News>,
) -> io::Result<Option<Watch>> {
    let (Some(place), login) = &options.zookeeper else { return Ok(None) };
    let (events, signal) = (Arc::clone(&runtime.events), Arc::clone(&runtime.exchange));
    let what = format!("ZooKeeper at {place}");
    let tell = move |news| {
        let unavailable =
            |text: String| events.emit(make::unavailable(&what, Reason::Protocol(text)));
        match news {
            News::Brokers(entries) => {
                if entries.is_empty() {
                    unavailable(
                        "it lists no broker yet; start one with the same --zookeeper".into(),
                    );
                }
                let listed = entries.into_iter().map(|entry| entry.endpoints).collect();
                let _ = lists.send(exchange::News::Brokers(listed));
                signal.flag.raise();
            }
            News::Trouble(text) => unavailable(text),
            News::Recovered => events.emit(make::restored(&what)),
            News::Registered => {}
        }
    };
    Watch::start(place, login.as_ref(), tell).map(Some)
}
