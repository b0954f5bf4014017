//! What the owner is told, and telling each thing once.

use std::mem;

use crate::Entry;

/// What a [`Watch`](crate::Watch) or a [`Registration`](crate::Registration) reports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum News {
    /// For a watch: the whole list, sorted by id, at first and whenever it changes. A path that
    /// does not exist is an empty list. An unreachable ZooKeeper changes nothing.
    Brokers(Vec<Entry>),
    /// For a registration: the entry is there, at first, anew, or after a trouble.
    Registered,
    /// A clause with a cause and a remedy, safe to print. It is not repeated while it lasts.
    Trouble(String),
    /// ZooKeeper answers again, after a trouble that said that it was unreachable.
    Recovered,
}

/// The owner's callback, and what it already knows.
pub(crate) struct Teller {
    tell: Box<dyn FnMut(News) + Send>,
    troubles: Vec<String>,
    unreachable: bool,
    registered: bool,
}

impl Teller {
    pub(crate) fn new(tell: impl FnMut(News) + Send + 'static) -> Self {
        Self { tell: Box::new(tell), troubles: Vec::new(), unreachable: false, registered: false }
    }

    pub(crate) fn brokers(&mut self, brokers: Vec<Entry>) {
        (self.tell)(News::Brokers(brokers));
    }

    /// The entry is there. It is `new` if it was just written.
    pub(crate) fn registered(&mut self, new: bool) {
        if !mem::replace(&mut self.registered, true) || new {
            (self.tell)(News::Registered);
        }
    }

    /// These are all the troubles that there are now. Those that are new are told.
    pub(crate) fn troubles(&mut self, troubles: impl IntoIterator<Item = String>) {
        let known = mem::take(&mut self.troubles);
        for trouble in troubles {
            if !known.contains(&trouble) {
                self.trouble(trouble.clone());
            }
            self.troubles.push(trouble);
        }
    }

    /// A trouble that is over as soon as it is known.
    pub(crate) fn trouble(&mut self, trouble: String) {
        self.registered = false;
        (self.tell)(News::Trouble(trouble));
    }

    pub(crate) fn unreachable(&mut self, trouble: String) {
        if !mem::replace(&mut self.unreachable, true) {
            self.trouble(trouble);
        }
    }

    pub(crate) fn reached(&mut self) {
        if mem::take(&mut self.unreachable) {
            (self.tell)(News::Recovered);
        }
    }
}
