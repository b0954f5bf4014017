//! Fanwire, with its default options apart from blocking on overflow where the row is lossless.

use anyhow::{Result, bail};
use fanwire::{
    Options, Overflow, Proxy, Publisher, Received, SharedKey, Subscriber, XPublisher, XSubscriber,
};
use fanwire_workload::Message;

use super::topics::{Gap, PublishTopics, SubscribeTopics, TopicContender, Wanted};
use super::{Contender, Publish, Side, Subscribe};
use crate::job::{Job, TIMEOUT};
use crate::workload::{Link, Workload};

/// Fanwire's sockets, either plain or with a group key.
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

    fn new(workload: Workload) -> Result<Self> {
        let receiving = if ENCRYPTED {
            Options::new().key(SharedKey::from_bytes([7; 32]))
        } else {
            Options::new()
        };
        let sending = if workload.blocks() {
            receiving.clone().overflow(Overflow::Block)
        } else {
            receiving.clone()
        };
        Ok(Self { sending, receiving })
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
            Publisher::wait_for_subscribers(self, prefix, count, TIMEOUT)?;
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

impl TopicContender for Fanwire<false> {
    type TopicPublisher = Publisher;
    type TopicSubscriber = Subscriber;

    fn supports_topics(_: Workload) -> bool {
        true
    }

    fn topic_publisher(&self, job: &Job, _: &[&str]) -> Result<Publisher> {
        self.publisher(&job.outbound)
    }

    fn topic_subscriber(&self, job: &Job, prefix: &str) -> Result<Subscriber> {
        self.subscriber(&job.inbound, &[prefix])
    }

    fn named_subscriber(&self, job: &Job, topics: &[&str]) -> Result<Subscriber> {
        self.subscriber(&job.inbound, topics)
    }
}

impl PublishTopics for Publisher {
    fn wait_for(&mut self, wanted: &Wanted<'_>) -> Result<()> {
        Publish::wait_for_subscribers(self, wanted.subscribers_each, wanted.prefixes)
    }

    #[inline(always)]
    fn publish(&mut self, message: Message<'_>) -> Result<()> {
        Publisher::send(self, (message.topic, message.value))?;
        Ok(())
    }
}

impl SubscribeTopics for Subscriber {
    #[inline(always)]
    fn recv_topic<T>(&mut self, read: impl FnOnce(&[u8], &[u8]) -> T) -> Result<T> {
        match Subscriber::recv(self)? {
            Received::Message(message) => {
                Ok(read(message.first(), message.part(1).unwrap_or_default()))
            }
            Received::Gap(gap) => bail!(Gap(gap.to_string())),
        }
    }
}
