//! The forwarder between an XSUB and an XPUB socket.

use std::collections::HashSet;
use std::time::Duration;

use fanwire_zmtp::frame;

use crate::handle::{Deadline, LARGE};
use crate::transport::multicast::{MemberLink, SourceIdentity, SourceLink};
use crate::{Closed, Error, Message, PeerId, Upstream, XPublisher, XSubscriber, poll};

/// How long a blocked forward waits before subscriptions get a turn.
const PATIENCE: Duration = Duration::from_millis(10);
/// The most subscriptions and other upstream messages that are forwarded in one step, so that downstream messages flow
/// in between.
const MAX_UPSTREAM: usize = 4096;
/// The most memory for the cancellations that wait for a pause in what the subscribers send.
const MAX_CANCELLED_BYTES: usize = 16 << 20;
/// What a waiting cancellation takes besides its prefix.
const CANCELLATION_COST: usize = 48;

/// Forwards messages and loss reports from publishers to subscribers, and subscriptions back,
/// between any transports.
///
/// Subscribers behind it see every upstream loss as an upper bound, since the proxy cannot tell
/// whose topics were lost. The output's overflow policy decides what a slow subscriber causes.
#[derive(Debug)]
pub struct Proxy {
    input: XSubscriber,
    output: XPublisher,
    /// The subscriptions that the input refused because of its limits. When a peer cancels one of these, that is not
    /// forwarded, since it would undo another peer's subscription to the same prefix.
    refused: HashSet<(PeerId, Vec<u8>)>,
    cancelled: Cancellations,
}

/// The prefixes that are still to be cancelled at a proxy's input.
#[derive(Debug, Default)]
struct Cancellations {
    prefixes: Vec<Vec<u8>>,
    bytes: usize,
}

impl Cancellations {
    fn is_empty(&self) -> bool {
        self.prefixes.is_empty()
    }

    fn add(&mut self, prefix: Vec<u8>, input: &mut XSubscriber) -> Result<(), Error> {
        self.bytes += prefix.len() + CANCELLATION_COST;
        self.prefixes.push(prefix);
        if self.bytes > MAX_CANCELLED_BYTES { self.apply(input) } else { Ok(()) }
    }

    fn apply(&mut self, input: &mut XSubscriber) -> Result<(), Error> {
        std::mem::take(self).prefixes.into_iter().try_for_each(|prefix| {
            match input.unsubscribe(prefix) {
                // The program has received the subscription itself, before making the proxy.
                Err(Error::NotSubscribed) => Ok(()),
                outcome => outcome,
            }
        })
    }
}

impl Proxy {
    /// A proxy from the publishers of `input` to the subscribers of `output`.
    pub fn new(input: XSubscriber, output: XPublisher) -> Self {
        Self { input, output, refused: HashSet::new(), cancelled: Cancellations::default() }
    }

    /// Makes this proxy ignore what `other` sends to its present multicast groups. Two proxies can then join a group to
    /// the outside in both directions, without messages circling.
    pub fn ignore(&mut self, other: &Self) -> Result<(), Error> {
        let sources = other.sources()?;
        self.input.handle.lock()?.routing().peers.visit_groups(
            |member: &mut MemberLink, context| {
                sources.iter().for_each(|source| member.ignore(source, context));
            },
        );
        Ok(())
    }

    /// Forwards on this thread for ever.
    pub fn run(&mut self) -> Result<(), Error> {
        self.check_for_circle()?;
        loop {
            self.step(None)?;
        }
    }

    /// Forwards on this thread for `duration`. Nothing is lost between two calls while the queues
    /// have room.
    pub fn run_for(&mut self, duration: Duration) -> Result<(), Error> {
        self.check_for_circle()?;
        let deadline = Deadline::after(Some(duration));
        loop {
            self.step(deadline.remaining())?;
            if deadline.has_passed() {
                return Ok(());
            }
        }
    }

    /// Closes both sockets, and says what the output left unsent.
    ///
    /// If a publisher is still connected or anything is left to forward, the subscribers first get
    /// a gap of unknown size.
    pub fn close(mut self) -> Result<Closed, Error> {
        let cut_short = !self.input.stats()?.peers.is_empty() || self.input.try_recv()?.is_some();
        if cut_short {
            self.output.handle.lock()?.routing().forward_gap(fanwire_zmtp::Gap::Unknown);
        }
        self.input.close()?;
        self.output.close()
    }

    /// The streams that the output sends to groups.
    fn sources(&self) -> Result<Vec<SourceIdentity>, Error> {
        let mut sources = Vec::new();
        let mut output = self.output.handle.lock()?;
        output
            .routing()
            .peers
            .visit_groups(|source: &mut SourceLink, _| sources.push(source.identity()));
        Ok(sources)
    }

    fn check_for_circle(&self) -> Result<(), Error> {
        let (sources, mut circle) = (self.sources()?, None);
        self.input.handle.lock()?.routing().peers.visit_groups(
            |member: &mut MemberLink, context| {
                if sources.iter().any(|source| member.hears(source)) {
                    circle = Some(context.attachment.endpoint.clone());
                }
            },
        );
        let Some(endpoint) = circle else { return Ok(()) };
        let problem = "it is both an input and an output, so messages would circle for ever";
        Err(endpoint.error(problem).into())
    }

    fn step(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        let timeout = if self.cancelled.is_empty() { timeout } else { Some(Duration::ZERO) };
        let ready = poll(&mut [self.input.readable(), self.output.readable()], timeout)?;
        if ready.contains(1) || !self.cancelled.is_empty() {
            self.forward_upstream()?;
        }
        if ready.contains(0) {
            self.forward_downstream()?;
        }
        Ok(())
    }

    /// Forwards the subscribers' subscriptions and messages to the publishers. Cancellations wait until all of that
    /// has been read, because a new subscriber may be getting the same prefix already.
    fn forward_upstream(&mut self) -> Result<(), Error> {
        for _ in 0..MAX_UPSTREAM {
            let (peer, outcome) = match self.output.try_recv()? {
                Some(Upstream::Subscribe { peer, prefix }) => {
                    let outcome = self.input.subscribe(prefix).or_else(|_| {
                        self.cancelled.apply(&mut self.input)?;
                        self.input.subscribe(prefix)
                    });
                    if outcome.is_err() {
                        self.refused.insert((peer, prefix.to_vec()));
                    }
                    (peer, outcome)
                }
                Some(Upstream::Unsubscribe { peer, prefix }) => {
                    let change = (peer, prefix.to_vec());
                    if !self.refused.remove(&change) {
                        self.cancelled.add(change.1, &mut self.input)?;
                    }
                    continue;
                }
                Some(Upstream::Message(message)) => (message.peer(), self.input.send(message)),
                Some(Upstream::Gap(gap)) => (
                    gap.peer(),
                    self.input
                        .handle
                        .lock()
                        .map(|mut driver| driver.routing().forward_gap(gap.size)),
                ),
                None => return self.cancelled.apply(&mut self.input),
            };
            match outcome {
                Ok(()) => {}
                // What one subscriber asks for must not stop the proxy for all.
                Err(error @ Error::OverLimit { .. }) => {
                    self.output.handle.lock()?.routing().peers.expel(peer, error.to_string())
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Forwards one receive batch to the subscribers. It goes as a whole and with no copy into the stage, unless it
    /// might overfill a queue or break the output's limits. Then its messages go one by one.
    fn forward_downstream(&mut self) -> Result<(), Error> {
        // This drops the messages of prefixes that have just been cancelled. A subscriber that has come since would
        // get them, and then miss those that the input drops before it has been told of that subscriber.
        if !self.input.receiver.fill_from_queues(&self.input.handle)? {
            return Ok(());
        }
        let accepted = self.input.handle.lock()?.options().0.engine.session.limits();
        let (batch, XPublisher { handle, sender, .. }) =
            (self.input.receiver.current(), &mut self.output);
        let mut driver = handle.lock()?;
        batch.gaps.by_ref().for_each(|gap| driver.routing().forward_gap(gap));
        let allowed = driver.options().0.engine.session.limits();
        let within_limits = accepted.message <= allowed.message && accepted.parts <= allowed.parts;
        // A large message goes by itself, so that it can be put into a slot for the subscribers on this host.
        let is_large = batch.messages == 1 && batch.frames.len() > LARGE;
        if batch.read == 0
            && !is_large
            && within_limits
            && driver.routing().try_send_frames(&batch.frames, batch.messages, batch.pinned)
        {
            batch.read = batch.frames.len();
            sender.forget_credit();
        }
        drop(driver);
        for framed in frame::messages(&batch.frames[batch.read..]) {
            match sender.send(
                handle,
                Message { framed, buffer: &batch.frames, peer: batch.peer },
                Some(PATIENCE),
            ) {
                Err(Error::Timeout) => break,
                Err(Error::OverLimit { .. }) => {
                    handle.lock()?.routing().forward_gap(fanwire_zmtp::Gap::AtMost(1))
                }
                result => result?,
            }
            batch.read += framed.bytes.len();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Publisher, Subscriber};

    const PATIENCE: Duration = Duration::from_secs(30);

    #[test]
    fn a_subscriber_that_comes_just_after_a_cancellation_has_no_silent_hole() {
        let mut publisher = Publisher::new().unwrap();
        let mut proxy = Proxy::new(XSubscriber::new().unwrap(), XPublisher::new().unwrap());
        proxy.input.connect(publisher.bind("tcp://127.0.0.1:*").unwrap()).unwrap();
        let endpoint = proxy.output.bind("tcp://127.0.0.1:*").unwrap();
        let subscribe = |proxy: &mut Proxy| {
            let mut subscriber = Subscriber::new().unwrap();
            subscriber.subscribe("a").unwrap();
            subscriber.connect(&endpoint).unwrap();
            proxy.output.wait_for_subscribers("a", 1, PATIENCE).unwrap();
            subscriber
        };
        let first = subscribe(&mut proxy);
        proxy.forward_upstream().unwrap();
        publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();

        // The proxy has one message in hand and one queued when its only subscriber leaves.
        publisher.send("a0").unwrap();
        assert!(poll(&mut [proxy.input.readable()], Some(PATIENCE)).unwrap().contains(0));
        publisher.send("a1").unwrap();
        while proxy.input.stats().unwrap().received < 2 {}
        drop(first);
        assert!(poll(&mut [proxy.output.readable()], Some(PATIENCE)).unwrap().contains(0));
        proxy.forward_upstream().unwrap();
        while publisher.stats().unwrap().peers[0].subscriptions > 0 {}

        let mut second = subscribe(&mut proxy);
        proxy.forward_downstream().unwrap();
        proxy.step(Some(PATIENCE)).unwrap();
        publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();
        publisher.send("a2").unwrap();
        let received = loop {
            proxy.run_for(Duration::from_millis(10)).unwrap();
            if let Some(received) = second.try_recv().unwrap() {
                break received.message().map(|message| message.first().to_vec());
            }
        };
        assert_eq!(received.as_deref(), Some(&b"a2"[..]));
    }
}
