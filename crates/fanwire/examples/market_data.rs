//! A feed of 2,000 symbols. Whenever a desk joins, it gets each symbol's present price and then every
//! update in order. A desk that stalls is told what it has missed, and still ends with every price.
//!
//! It sends beacons on this host's networks, unless its argument is a settings file that says otherwise.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use fanwire::{Delivery, Error, Node, NodeOptions, TopicFilter, TopicOptions};

const SYMBOLS: u64 = 2_000;
const ROUNDS: u64 = 40;
const PATIENCE: Duration = Duration::from_secs(10);

/// Every hundredth symbol stops trading early.
fn last_round(symbol: u64) -> u64 {
    if symbol.is_multiple_of(100) { 10 } else { ROUNDS }
}

fn price(symbol: u64, round: u64) -> [u8; 8] {
    (10_000 + 100 * symbol + round).to_be_bytes()
}

fn options() -> Result<NodeOptions, Error> {
    match std::env::args_os().nth(1) {
        Some(settings) => NodeOptions::from_config(settings),
        None => Ok(NodeOptions::new("market")?),
    }
}

/// Keeps a book until it has every closing price.
fn desk(name: &str, stall: Duration) -> Result<(), Error> {
    let node = Node::with_options(options()?.name(name)?.queue_bytes(1 << 20)?)?;
    let mut quotes = node.receiver(TopicFilter::prefix("prices."))?;
    thread::sleep(stall);

    let mut open = HashMap::<_, _>::from_iter(
        (0..SYMBOLS).map(|symbol| (format!("prices.{symbol}"), price(symbol, last_round(symbol)))),
    );
    let (mut received, mut lost) = (0, 0);
    while !open.is_empty() {
        match quotes.recv_timeout(PATIENCE)? {
            Delivery::Message(quote) => {
                received += 1;
                if open.get(quote.topic()).is_some_and(|closing| closing == quote.value()) {
                    open.remove(quote.topic());
                }
            }
            Delivery::Gap(gap) => lost += gap.lost(),
        }
    }
    println!("{name}: every closing price, after {received} quotes, with {lost} missed");
    Ok(())
}

fn main() -> Result<(), Error> {
    let feed = Node::with_options(options()?)?;
    let topics = Vec::from_iter((0..SYMBOLS).map(|symbol| (symbol, format!("prices.{symbol}"))));
    for (_, topic) in &topics {
        feed.register_pub_with(topic, TopicOptions::new().keep_last(1)?)?;
    }
    thread::scope(|scope| {
        let join = |name, stall| scope.spawn(move || desk(name, Duration::from_millis(stall)));
        let mut desks = vec![join("early", 0), join("stalled", 1500)];
        for round in 0..=ROUNDS {
            for (symbol, topic) in topics.iter().filter(|(symbol, _)| round <= last_round(*symbol))
            {
                feed.publish(topic, price(*symbol, round))?;
            }
            thread::sleep(Duration::from_millis(20));
            desks.extend((round == 20).then(|| join("late", 0)));
        }
        desks.push(join("after hours", 0));
        desks.into_iter().try_for_each(|desk| desk.join().expect("a desk has panicked"))
    })
}
