//! A node's receivers.

use std::pin::pin;
use std::task::{Context, Poll};

use fanwire::{Delivery, Error, ReceiverOptions, TopicGap, TopicMessage};
use fanwire_node::inner;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::errors::{UsageError, raise};
use crate::message::Message;
use crate::names::{NameCache, Names};
use crate::node::{Kind, Node, filter};
use crate::position::Position;
use crate::receiving::{Inbox, Next, Presented, Source, Wait};
use crate::{options, records};

#[pyclass(frozen, subclass, module = "fanwire._core")]
pub(crate) struct Receiver {
    inbox: Inbox<Deliveries>,
}

pub(crate) struct Deliveries {
    receiver: fanwire::Receiver,
    cache: NameCache,
    is_worker: bool,
}

pub(crate) enum Held {
    Message(TopicMessage, Names),
    Gap(TopicGap),
}

receive_methods!(Receiver);

#[pymethods]
impl Receiver {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self { inbox: Inbox::new() }
    }

    /// With no `topic` it is the default receiver, whose queue has the node's own settings.
    fn _open(
        &self,
        node: &Bound<'_, Node>,
        topic: Option<&str>,
        kind: Kind,
        worker_group: Option<&str>,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<()> {
        let options = options::apply(ReceiverOptions::new(), options)?;
        let options = worker_group.into_iter().try_fold(options, ReceiverOptions::worker_group);
        let options = options.map_err(raise)?;
        let filter = topic.map(|topic| filter(topic, kind)).transpose()?;
        let receiver = node.get().call(node.py(), |node| match filter {
            Some(filter) => node.receiver_with(filter, options),
            None => node.default_receiver(),
        })?;
        self.start(node, receiver, worker_group.is_some())
    }

    fn _catch_up(
        &self,
        node: &Bound<'_, Node>,
        topics: Vec<String>,
        kind: Kind,
        start: &Position,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<()> {
        let options = options::apply(ReceiverOptions::new(), options)?;
        let filters: Vec<_> =
            topics.iter().map(|topic| filter(topic, kind)).collect::<PyResult<_>>()?;
        let receiver = node
            .get()
            .call(node.py(), |node| node.catch_up_with(filters, start.0.clone(), options))?;
        self.start(node, receiver, false)
    }

    /// The place just after the last message or gap that the program has had. Only a receiver of `catch_up` has one.
    fn position(&self, py: Python<'_>) -> PyResult<Position> {
        let guard = self.inbox.reader.lock(py)?;
        let reader = guard.as_ref().ok_or_else(|| raise(Error::Closed))?;
        let position = reader.source.receiver.position();
        let position = position
            .ok_or_else(|| UsageError::new_err("only a receiver of catch_up has a position"))?;
        Ok(Position(match &reader.ahead {
            Some(Held::Message(message, _)) => {
                inner::position_before(position, &Delivery::Message(message.clone()))
            }
            Some(Held::Gap(gap)) => inner::position_before(position, &Delivery::Gap(gap.clone())),
            None => position,
        }))
    }

    /// Tell a worker group that the last message is finished, so that it goes to no other worker. The next receive does that too.
    fn done(&self, py: Python<'_>) -> PyResult<()> {
        self.inbox.reader.with(py, |reader| match reader.ahead {
            // Reading ahead has finished the last message, and the program has yet to see this one.
            Some(_) if reader.source.is_worker => Ok(()),
            _ => reader.source.receiver.done(),
        })
    }

    /// Stop receiving. A subscription that was made only for this receiver ends with it.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.inbox.close(py).map(drop)
    }
}

impl Receiver {
    fn start(
        &self,
        node: &Bound<'_, Node>,
        receiver: fanwire::Receiver,
        is_worker: bool,
    ) -> PyResult<()> {
        let waiter = node.get().call(node.py(), |node| Ok(inner::waiter(node)))?;
        self.inbox.waiter.get_or_init(|| waiter);
        let deliveries = Deliveries { receiver, cache: NameCache::default(), is_worker };
        self.inbox.open(node.py(), deliveries, None)
    }
}

impl Deliveries {
    #[inline]
    fn take(&mut self, context: Option<&mut Context<'_>>) -> Result<Option<Delivery>, Error> {
        match context {
            None => self.receiver.try_recv(),
            Some(context) => match pin!(self.receiver.recv_async()).poll(context) {
                Poll::Ready(delivery) => delivery.map(Some),
                Poll::Pending => Ok(None),
            },
        }
    }
}

impl Source for Deliveries {
    type Held = Held;

    const WAIT: Option<Wait<Self>> = None;

    #[inline]
    fn poll<'py>(
        &mut self,
        py: Python<'py>,
        copy: bool,
        context: Option<&mut Context<'_>>,
    ) -> PyResult<Option<Next<'py, Held>>> {
        let message = match self.take(context).map_err(raise)? {
            Some(Delivery::Message(message)) => message,
            Some(Delivery::Gap(gap)) => return Ok(Some(Next::Held(Held::Gap(gap)))),
            None => return Ok(None),
        };
        let names = self.cache.names(py, &message)?;
        Ok(Some(match copy {
            true => Next::Message(Message::wrap(py, message, names, copy)?),
            false => Next::Held(Held::Message(message, names)),
        }))
    }

    fn is_worker(&self) -> bool {
        self.is_worker
    }

    fn is_gap(held: &Held) -> bool {
        matches!(held, Held::Gap(_))
    }

    fn present(py: Python<'_>, held: Held, copy: bool) -> PyResult<Presented<'_>> {
        match held {
            Held::Message(message, names) => {
                Message::wrap(py, message, names, copy).map(Presented::Message)
            }
            Held::Gap(gap) => records::topic_gap(py, &gap).map(Presented::Gap),
        }
    }
}
