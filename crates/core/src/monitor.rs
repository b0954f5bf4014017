//! Delivering the events of a socket or a node to any number of monitors.

use std::time::{Duration, Instant};

use flume::RecvTimeoutError;

use crate::Error;

/// The number of events that can wait in a monitor, besides those that it starts with.
const CAPACITY: usize = 4096;

/// An event type that can stand for events that a full monitor has missed.
pub trait Monitored: Clone {
    /// The event that takes the place of `count` missed ones.
    fn missed(count: u64) -> Self;
}

/// The sending side of all monitors of one socket or node. Dropping it closes them.
#[derive(Debug)]
pub struct Monitors<E> {
    queues: Vec<Queue<E>>,
}

#[derive(Debug)]
struct Queue<E> {
    sender: flume::Sender<E>,
    /// The events that found the queue full, and that it has not been told of.
    missed: u64,
}

impl<E: Monitored> Monitors<E> {
    /// Adds a monitor whose queue starts with the `first` events.
    pub fn add(&mut self, first: Vec<E>) -> EventReceiver<E> {
        let (sender, receiver) = flume::bounded(CAPACITY + first.len());
        for event in first {
            // The queue has room for all of these, and its receiver exists.
            let _ = sender.try_send(event);
        }
        self.queues.push(Queue { sender, missed: 0 });
        EventReceiver(receiver)
    }

    /// Gives an event to each monitor, and forgets the monitors that have been dropped.
    pub fn send(&mut self, event: &E) {
        self.queues.retain_mut(|Queue { sender, missed }| {
            if *missed > 0 && sender.try_send(E::missed(*missed)).is_ok() {
                *missed = 0;
            }
            if *missed > 0 || sender.try_send(event.clone()).is_err() {
                *missed += 1;
            }
            !sender.is_disconnected()
        });
    }

    /// Whether all monitors have been dropped.
    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(|queue| queue.sender.is_disconnected())
    }
}

impl<E> Default for Monitors<E> {
    fn default() -> Self {
        Self { queues: Vec::new() }
    }
}

/// The receiving side of one monitor.
#[derive(Debug)]
pub struct EventReceiver<E>(flume::Receiver<E>);

impl<E> EventReceiver<E> {
    /// Waits for the next event. Returns `None` once the monitor is closed.
    pub fn recv(&self) -> Option<E> {
        self.0.recv().ok()
    }

    /// Like [`Self::recv`], but fails with [`Error::Timeout`] or [`Error::Closed`].
    pub fn recv_timeout(&self, timeout: Duration) -> Result<E, Error> {
        let Some(deadline) = Instant::now().checked_add(timeout) else {
            return self.recv().ok_or(Error::Closed);
        };
        self.0.recv_deadline(deadline).map_err(|error| match error {
            RecvTimeoutError::Timeout => Error::Timeout,
            RecvTimeoutError::Disconnected => Error::Closed,
        })
    }

    /// Returns the next event, if one is waiting.
    pub fn try_recv(&self) -> Option<E> {
        self.0.try_recv().ok()
    }

    /// Like [`Self::recv`], on any executor.
    pub async fn recv_async(&self) -> Option<E> {
        self.0.recv_async().await.ok()
    }

    /// Whether all events have been read and no more will come.
    pub fn is_closed(&self) -> bool {
        self.0.is_disconnected() && self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Monitored for i64 {
        fn missed(count: u64) -> Self {
            -(count as i64)
        }
    }

    #[test]
    fn a_full_monitor_is_told_how_many_events_it_has_missed_and_where() {
        let mut monitors = Monitors::default();
        let receiver = monitors.add(vec![0]);
        (1..=CAPACITY as i64 + 3).for_each(|event| monitors.send(&event));
        assert!(std::iter::from_fn(|| receiver.try_recv()).eq(0..=CAPACITY as i64));
        monitors.send(&7);
        assert_eq!([receiver.try_recv(), receiver.try_recv()], [Some(-3), Some(7)]);
    }

    #[test]
    fn a_monitor_is_closed_only_once_its_last_event_is_read() {
        let mut monitors = Monitors::default();
        let receiver = monitors.add(Vec::new());
        assert!(!receiver.is_closed());
        assert!(matches!(receiver.recv_timeout(Duration::ZERO), Err(Error::Timeout)));
        monitors.send(&1);
        drop(monitors);
        assert!(!receiver.is_closed() && receiver.try_recv() == Some(1) && receiver.is_closed());
        assert!(matches!(receiver.recv_timeout(Duration::MAX), Err(Error::Closed)));
    }
}
