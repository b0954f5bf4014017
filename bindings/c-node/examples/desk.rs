//! A trading desk, which follows one exchange of the C++ feed in `feed.cpp` and asks it for a price on another.
//!
//! Its argument, if it has one, is a settings file.

use std::time::Duration;

use fanwire::{Delivery, Node, NodeOptions, TopicFilter};

const QUOTES: u64 = 20_000;
const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let node = match std::env::args_os().nth(1) {
        Some(settings) => Node::with_options(NodeOptions::from_config(settings)?)?,
        None => Node::join("market")?,
    };
    node.register_pub("desk.done")?;
    let mut quotes = node.receiver(TopicFilter::pattern("px.*.NYSE"))?;
    let (mut seen, mut lost, mut last) = (0, 0, None);
    while seen + lost < QUOTES {
        match quotes.recv_timeout(PATIENCE)? {
            Delivery::Message(quote) => (seen, last) = (seen + 1, Some(quote)),
            Delivery::Gap(gap) => lost += gap.lost(),
        }
    }
    let last = last.ok_or("every quote was lost")?;
    let headers = last.headers();
    let currency = headers.get("currency").unwrap_or("?");
    println!("{seen} quotes, {lost} lost; {} is {} {currency}", last.topic(), price(last.value())?);

    for topic in ["px.AAPL.NASDAQ", "px.SAP.XETRA"] {
        match node.request("last", topic, PATIENCE) {
            Ok(reply) => println!("{topic} is about {:.0}", price(reply.value())?),
            Err(error) => println!("{error}"),
        }
    }
    node.wait_for_subscribers("desk.done", 1, PATIENCE)?;
    Ok(node.publish("desk.done", "")?)
}

/// The feed sends cents, as 8 bytes in the order of its host.
fn price(value: &[u8]) -> Result<f64, std::array::TryFromSliceError> {
    Ok(i64::from_ne_bytes(value.try_into()?) as f64 / 100.0)
}
