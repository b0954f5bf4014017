//! Two nodes find each other by their cluster's name alone. They send beacons on every interface.
//!
//! To try a key, seeds or brokers, name a settings file: `cargo run --example mesh -- fleet.toml`.

use std::sync::mpsc;
use std::time::Duration;

use fanwire::{Delivery, Node, NodeOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = match std::env::args_os().nth(1) {
        Some(settings) => NodeOptions::from_config(settings)?,
        None => NodeOptions::new("example")?,
    };
    let (base, (done, finished)) = (Node::with_options(options.clone())?, mpsc::channel());
    base.register_sub("battery")?;
    base.notify("battery", move |delivery| {
        match delivery {
            Delivery::Message(message) => println!("{message:?}"),
            Delivery::Gap(gap) => println!("{gap}"),
        }
        let _ = done.send(());
    })?;

    let rover = Node::with_options(options)?;
    rover.register_pub("battery")?;
    rover.publish("battery", "87%")?;
    Ok(finished.recv_timeout(Duration::from_secs(5))?)
}
