//! The events that the owner of a watch or a registration gets. Each is reported only once.

use std::mem;

use crate::Entry;

/// What a [`Watch`](crate::Watch) or a [`Registration`](crate::Registration) reports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// A watch reports the whole list, sorted by id, at first and whenever it changes. A path that does
    /// not exist is an empty list. An unreachable ZooKeeper changes nothing.
    Brokers(Vec<Entry>),
    /// A registration reports that its entry is in place: at first, after writing it again, and after a
    /// problem.
    Registered,
    /// A problem, as a clause with its cause and a remedy that is safe to print. It is not repeated
    /// while it lasts.
    Trouble(String),
    /// ZooKeeper answers again, after it was reported as unreachable.
    Recovered,
}

/// The owner's callback, and what it has been told so far.
pub(crate) struct Notifier {
    callback: Box<dyn FnMut(Notice) + Send>,
    problems: Vec<String>,
    unreachable: bool,
    registered: bool,
}

impl Notifier {
    pub(crate) fn new(callback: impl FnMut(Notice) + Send + 'static) -> Self {
        Self {
            callback: Box::new(callback),
            problems: Vec::new(),
            unreachable: false,
            registered: false,
        }
    }

    pub(crate) fn brokers(&mut self, brokers: Vec<Entry>) {
        (self.callback)(Notice::Brokers(brokers));
    }

    /// Notes that the entry has just been written, which is always reported.
    pub(crate) fn entry_written(&mut self) {
        self.registered = false;
        self.entry_present();
    }

    /// Notes that the entry is in place.
    pub(crate) fn entry_present(&mut self) {
        if !self.registered {
            self.registered = true;
            (self.callback)(Notice::Registered);
        }
    }

    /// Replaces the list of lasting problems, and reports those that are new.
    pub(crate) fn set_problems(&mut self, problems: impl IntoIterator<Item = String>) {
        let known = mem::take(&mut self.problems);
        for problem in problems {
            if !known.contains(&problem) {
                self.report_problem(problem.clone());
            }
            self.problems.push(problem);
        }
    }

    /// Reports a problem once, without keeping it in the list.
    pub(crate) fn report_problem(&mut self, problem: String) {
        self.registered = false;
        (self.callback)(Notice::Trouble(problem));
    }

    pub(crate) fn unreachable(&mut self, problem: String) {
        if !self.unreachable {
            self.unreachable = true;
            self.report_problem(problem);
        }
    }

    pub(crate) fn reached(&mut self) {
        if mem::take(&mut self.unreachable) {
            (self.callback)(Notice::Recovered);
        }
    }
}
