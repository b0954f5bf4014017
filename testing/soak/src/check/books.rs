//! All streams of a scene, and the faults that excuse their gaps.

use std::collections::BTreeMap;
use std::time::Duration;

use super::account::{Account, Totals};
use super::{Verdict, ensure};
use crate::message::{Life, Stamp};
use crate::scene::{Role, Scene};
use crate::talk::{Entry, HISTORY_BYTES, Item, PACE, Source, Stream};
use crate::topics::Topics;

/// A subscriber that was ready so long before a publisher started was clearly there first.
const HEAD_START: Duration = Duration::from_secs(3);
/// What a message counts in a node's history, besides its value.
const MESSAGE_COST: usize = 84;

#[derive(Debug)]
pub(crate) struct Books {
    scene: Scene,
    load: u32,
    lives: Vec<Biography>,
    /// By subscriber, each with the time of its last message.
    accounts: BTreeMap<(Life, Stream), (Account, Duration)>,
    /// For each place: its streams may break until they have brought a message sent after this.
    pub(crate) may_break_until: Vec<Duration>,
    /// Messages sent until then may have been in a burst, or in a spell at full speed.
    pub(crate) bursts_until: Duration,
    /// The longest that a busy stream has paused since this was last reset.
    pub(crate) silence: Duration,
    /// Gaps that gave a number.
    pub(crate) counted_gaps: u64,
}

#[derive(Debug)]
struct Biography {
    place: usize,
    born: Duration,
    ready: Option<Duration>,
    /// How many messages it has sent, once it has finished.
    total: Option<u64>,
}

impl Books {
    pub(crate) fn new(scene: Scene, load: u32) -> Self {
        Self {
            scene,
            load,
            lives: Vec::new(),
            accounts: BTreeMap::new(),
            may_break_until: vec![Duration::ZERO; scene.cast().len()],
            bursts_until: Duration::ZERO,
            silence: Duration::ZERO,
            counted_gaps: 0,
        }
    }

    /// A process starts at `place`, instead of any before it.
    pub(crate) fn admit(&mut self, place: usize, now: Duration) -> Life {
        self.lives.push(Biography { place, born: now, ready: None, total: None });
        self.lives.len() as Life - 1
    }

    /// Whether it is of the first cast, whose publishers wait for their subscribers.
    pub(crate) fn is_original(&self, life: Life) -> bool {
        (life as usize) < self.may_break_until.len()
    }

    pub(crate) fn hear_from(&mut self, life: Life, total: Option<u64>, now: Duration) {
        let life = &mut self.lives[life as usize];
        life.ready.get_or_insert(now);
        life.total = life.total.or(total);
    }

    pub(crate) fn add(&mut self, subscriber: Life, entry: &Entry) -> Verdict {
        self.judge(subscriber, entry).map_err(|why| {
            let Stream { source, topics } = &entry.stream;
            format!("{why}; at {}, from {source:?} on {topics:?}", self.name(subscriber))
        })
    }

    /// Whether each living subscriber has a message that each living publisher has sent since then.
    pub(crate) fn is_flowing(&self, since: Duration) -> Verdict {
        self.check_living(|_, account| {
            let last = account.and_then(|account| account.last);
            ensure!(last.is_some_and(|last| last.sent >= since), "a stream does not flow");
            Ok(())
        })
    }

    /// Whether the publishers have finished, and all that they have sent is delivered or reported.
    pub(crate) fn is_settled(&self) -> Verdict {
        let (subscribers, publishers) =
            (self.living(Role::subscribes), self.living(Role::publishes));
        for ((subscriber, stream), (account, _)) in &self.accounts {
            let is_killed = account.last.is_some_and(|last| !publishers.contains(&last.publisher));
            let is_due = is_killed && self.scene.has_nodes() && subscribers.contains(subscriber);
            ensure!(!is_due || account.is_open(), "a node was killed, and {stream:?} has no gap");
        }
        self.check_living(|publisher, account| {
            let total = publisher.total.ok_or("a publisher does not finish")?;
            account.ok_or("a stream does not flow")?.is_settled(total)
        })
    }

    pub(crate) fn close(mut self) -> Totals {
        let living = self.living(Role::subscribes);
        let mut totals = Totals::default();
        for ((subscriber, _), (account, _)) in &mut self.accounts {
            let total = account.last.and_then(|last| self.lives[last.publisher as usize].total);
            total.filter(|_| living.contains(subscriber)).inspect(|&total| account.settle(total));
            totals += account.totals;
        }
        totals
    }

    fn judge(&mut self, subscriber: Life, Entry { stream, at, item }: &Entry) -> Verdict {
        let is_from_start = match item {
            Item::Run { first, .. } => self.is_from_start(subscriber, first.publisher),
            _ => false,
        };
        let may_break_until =
            self.path(subscriber, stream).map(|place| self.may_break_until[place]);
        let may_break_until = may_break_until.max().unwrap_or_default();
        let fresh = || (Account::new(self.scene, stream.topics), *at);
        let (account, heard) =
            self.accounts.entry((subscriber, stream.clone())).or_insert_with(fresh);
        let sent = account.last.map_or(Duration::ZERO, |last| last.sent);
        match *item {
            Item::Run { until, .. } => {
                if !matches!(stream.topics, Topics::Quiet(_)) {
                    self.silence = self.silence.max(at.saturating_sub(*heard));
                }
                *heard = until;
            }
            Item::Unknown => ensure!(sent < may_break_until, "a gap of unknown size has no cause"),
            Item::Exact(lost) | Item::AtMost(lost) => {
                let is_kept = self.scene.has_nodes()
                    && sent > self.bursts_until
                    && account.last.is_some_and(|last| is_next_kept(last, stream, *at, self.load));
                ensure!(!is_kept, "{lost} are lost that the history should still hold");
                self.counted_gaps += 1;
            }
        }
        account.add(*item, is_from_start)
    }

    /// The places that a stream may pass.
    fn path(&self, subscriber: Life, stream: &Stream) -> impl Iterator<Item = usize> + use<> {
        let mut path = self.scene.places(|role| matches!(role, Role::Proxy | Role::Broker));
        path.push(self.lives[subscriber as usize].place);
        let last = self.accounts.get(&(subscriber, stream.clone())).and_then(|it| it.0.last);
        match (&stream.source, last) {
            (&Source::Place(publisher), _) => path.push(publisher),
            (Source::Node(_), Some(last)) => path.push(self.lives[last.publisher as usize].place),
            (Source::Node(_), None) => path.extend(self.scene.places(Role::publishes)),
        }
        path.into_iter()
    }

    fn is_from_start(&self, subscriber: Life, publisher: Life) -> bool {
        if self.is_original(subscriber) && self.is_original(publisher) {
            return self.scene != Scene::Proxy;
        }
        let (ready, born) =
            (self.lives[subscriber as usize].ready, self.lives[publisher as usize].born);
        (self.scene.is_multicast() || self.scene.has_nodes())
            && ready.is_some_and(|ready| ready + HEAD_START < born)
    }

    /// Checks each stream that there should be between the living.
    fn check_living(&self, check: impl Fn(&Biography, Option<&Account>) -> Verdict) -> Verdict {
        for subscriber in self.living(Role::subscribes) {
            let role = self.scene.cast()[self.lives[subscriber as usize].place].role;
            let lanes = match role.wants() {
                Some(wanted) if self.scene.has_nodes() => Vec::from_iter(wanted.node_topics()),
                topics => Vec::from_iter(topics),
            };
            let own = self.accounts.iter().filter(|((life, _), _)| *life == subscriber);
            let accounts = BTreeMap::from_iter(own.filter_map(|((_, stream), (account, _))| {
                Some(((account.last?.publisher, stream.topics), account))
            }));
            for publisher in self.living(Role::publishes) {
                for &topics in &lanes {
                    let account = accounts.get(&(publisher, topics)).copied();
                    check(&self.lives[publisher as usize], account).map_err(|why| {
                        let (to, from) = (self.name(subscriber), self.name(publisher));
                        format!("{why}; at {to}, from {from} on {topics:?}")
                    })?;
                }
            }
        }
        Ok(())
    }

    fn living(&self, is_such: fn(Role) -> bool) -> Vec<Life> {
        let latest = |place| self.lives.iter().rposition(|life| life.place == place);
        self.scene.places(is_such).into_iter().filter_map(latest).map(|life| life as Life).collect()
    }

    fn name(&self, life: Life) -> String {
        self.scene.name_of(self.lives[life as usize].place)
    }
}

/// Whether the message after `last` in a node's stream is still in the newest third of its publisher's
/// history, which the manual promises to keep whole. The publisher must have kept its usual pace.
fn is_next_kept(last: Stamp, stream: &Stream, now: Duration, load: u32) -> bool {
    let since = now.saturating_sub(last.sent).div_duration_f64(PACE / load) as u64;
    let next = last.sequence + u64::from(stream.topics.spacing()) + 1;
    let mut room = HISTORY_BYTES * load as usize / 3;
    (next..=last.sequence + since).all(|sequence| {
        let left = room.checked_sub(MESSAGE_COST + Stamp { sequence, ..last }.node_len());
        left.inspect(|&left| room = left).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    /// The publishers are the lives 0 and 1, and the subscribers 2 and 3.
    fn books(scene: Scene) -> Books {
        let mut books = Books::new(scene, 1);
        for place in 0..scene.cast().len() {
            let life = books.admit(place, at(0));
            books.hear_from(life, None, at(0));
        }
        books
    }

    fn add(
        books: &mut Books,
        (subscriber, place): (Life, usize),
        time: u64,
        item: Item,
    ) -> Verdict {
        let topics = if subscriber == 2 { Topics::Both } else { Topics::Major };
        let stream = Stream { source: Source::Place(place), topics };
        books.add(subscriber, &Entry { stream, at: at(time), item })
    }

    fn message(publisher: Life, sequence: u64, sent: u64) -> Item {
        let stamp = Stamp { publisher, sequence, sent: at(sent) };
        Item::Run { first: stamp, last: stamp, until: at(sent) }
    }

    #[test]
    fn only_a_fault_on_its_path_excuses_a_break_and_only_for_a_time() {
        let mut books = books(Scene::Tcp);
        add(&mut books, (2, 0), 5, message(0, 0, 5)).unwrap();
        books.may_break_until[1] = at(9);
        books.may_break_until[3] = at(9);
        assert!(add(&mut books, (2, 0), 6, Item::Unknown).unwrap_err().contains("no cause"));
        books.may_break_until[0] = at(9);
        add(&mut books, (2, 0), 20, Item::Unknown).unwrap();
        add(&mut books, (2, 0), 20, message(0, 7, 20)).unwrap();
        assert!(add(&mut books, (2, 0), 21, Item::Unknown).unwrap_err().contains("no cause"));
    }

    #[test]
    fn a_node_loses_only_what_is_old_or_in_a_burst() {
        let mut books = books(Scene::Mesh);
        add(&mut books, (3, 0), 5, message(0, 0, 5)).unwrap();
        assert!(add(&mut books, (3, 0), 6, Item::Exact(1)).unwrap_err().contains("history"));
        add(&mut books, (3, 0), 15, Item::Exact(1)).unwrap();
        books.bursts_until = at(5);
        add(&mut books, (3, 0), 6, Item::Exact(1)).unwrap();
    }

    #[test]
    fn a_quiet_topic_is_not_excused_by_its_own_pauses() {
        let mut books = books(Scene::Mesh);
        let stream = Stream { source: Source::Node(1), topics: Topics::Quiet(7) };
        let mut add =
            |time, item| books.add(3, &Entry { stream: stream.clone(), at: at(time), item });
        add(5, message(0, 7, 5)).unwrap();
        add(8, message(0, 3010, 8)).unwrap();
        assert!(add(13, Item::Exact(1)).unwrap_err().contains("history"));
        add(15, Item::Exact(1)).unwrap();
        assert_eq!(books.silence, Duration::ZERO);
    }

    #[test]
    fn a_node_that_was_there_first_gets_a_later_publisher_from_its_start() {
        let mut books = books(Scene::MeshKey);
        let (publisher, latecomer) = (books.admit(1, at(10)), books.admit(3, at(11)));
        books.hear_from(latecomer, None, at(11));
        add(&mut books, (latecomer, 1), 12, message(publisher, 5, 12)).unwrap();
        let verdict = add(&mut books, (3, 1), 12, message(publisher, 5, 12));
        assert!(verdict.unwrap_err().contains("silent loss"));
    }

    #[test]
    fn every_stream_must_flow_and_end_where_its_publisher_did() {
        let mut books = books(Scene::Tcp);
        for (subscriber, publisher) in [(2, 0), (2, 1), (3, 0), (3, 1)] {
            assert!(books.is_flowing(at(5)).is_err());
            add(&mut books, (subscriber, publisher as usize), 5, message(publisher, 0, 5)).unwrap();
        }
        assert_eq!(
            (books.is_flowing(at(5)).is_ok(), books.is_flowing(at(6)).is_ok()),
            (true, false)
        );

        books.hear_from(0, Some(1), at(6));
        assert!(books.is_settled().unwrap_err().contains("does not finish"));
        books.hear_from(1, Some(2), at(6));
        for subscriber in [2, 3] {
            assert!(books.is_settled().unwrap_err().contains("silent loss"));
            add(&mut books, (subscriber, 1), 6, Item::Exact(1)).unwrap();
        }
        assert_eq!(books.is_settled(), Ok(()));
        assert_eq!(books.close(), Totals { sent: 6, delivered: 4, lost: 2, ..Totals::default() });
    }
}
