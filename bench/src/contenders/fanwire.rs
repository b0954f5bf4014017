//! Fanwire, with its default options apart from blocking on overflow.

use anyhow::{Result, bail};
use fanwire::{
    Options, Overflow, Proxy, Publisher, Received, SharedKey, Subscriber, XPublisher, XSubscriber,
};

use super::{Contender, Publish, Side, Subscribe};
use crate::job::PATIENCE;
use crate::workload::{Link, Workload};

/// Plain, or with a group key.
pub struct Fanwire<const ENCRYPTED: bool> {
    sending: Options,
    receiving: Options,
}

impl<const ENCRYPTED: bool> Contender for Fanwire<ENCRYPTED> {
    const NAME: &str = if ENCRYPTED { "encrypted" } else { "fanwire" };
    const SIDE: Side = Side::Reference;
    const SEES_GROUP: bool = true;
    type Publisher = Publisher;
    type Subscriber = Subscriber;

    fn supports(workload: Workload) -> bool {
        let Workload { size, subscribers, link, .. } = workload;
        !workload.spins
            && (!ENCRYPTED
                || (workload.is_multicast() && (size, subscribers, link) == (512, 1, Link::Open)))
    }

    fn new(_: Workload) -> Result<Self> {
        let receiving = match ENCRYPTED {
            true => Options::new().key(SharedKey::from_bytes([7; 32])),

            false => Options::new(),
        };
        Ok(Self { sending: receiving.clone().overflow(Overflow::Block), receiving })
    }

    fn publisher(&self, endpoint: &str) -> Result<Publisher> {
        let publisher = Publisher::with_options(self.sending.clone())?;
        publisher.bind(endpoint)?;
        Ok(publisher)
    }

    fn subscriber(&self, endpoint: &str, prefixes: &[&str]) -> Result<Subscriber> {
        subscriber(&self.receiving, endpoint, prefixes)
    }

    fn proxy(&self, inbound: &str, outbound: &str) -> Result<()> {
        let publisher = XPublisher::with_options(self.sending.clone())?;
        publisher.bind(outbound)?;
        let subscriber = XSubscriber::new()?;
        subscriber.connect(inbound)?;
        Proxy::new(subscriber, publisher).run()?;
        Ok(())
    }
}

/// A subscriber with these options.
pub fn subscriber(options: &Options, endpoint: &str, prefixes: &[&str]) -> Result<Subscriber> {
    let mut subscriber = Subscriber::with_options(options.clone())?;
    for prefix in prefixes {
        subscriber.subscribe(prefix)?;
    }
    subscriber.connect(endpoint)?;
    Ok(subscriber)
}

impl Publish for Publisher {
    fn wait_for_subscribers(&mut self, count: usize, prefixes: &[&str]) -> Result<()> {
        for prefix in prefixes {
            Publisher::wait_for_subscribers(self, prefix, count, PATIENCE)?;
        }
        Ok(())
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        Publisher::send(self, message)?;
        Ok(())
    }
}

impl Subscribe for Subscriber {
    #[inline(always)]
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match Subscriber::recv(self)? {
            Received::Message(message) => Ok(read(message.first())),
            Received::Gap(gap) => bail!("gap reported: {gap:?}"),
        }
    }
}
