//! Asking a cluster's witnesses which publishers have come while a recorder was away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fanwire_node_proto::topic::FilterMap;
use fanwire_node_proto::witness::{Arrival, Testimony};
use fanwire_socket::Error;

use crate::runtime::asking::MeshConnections;
use crate::{Node, NodeId, NodeOptions, TopicFilter, config};

/// The answers are looked for this often.
const POLL_PERIOD: Duration = Duration::from_millis(5);
/// Those who have not answered are asked again after this time.
const RETRY_PERIOD: Duration = Duration::from_millis(50);
/// The witnesses have this long to answer even if one has watched throughout, since that one may have been cut off too.
const MEETING: Duration = Duration::from_secs(1);

/// What the witnesses have said.
#[derive(Debug, Default)]
pub struct Finding {
    /// Some witness has watched for all of the time in question.
    pub is_witnessed: bool,
    /// The arrivals of wanted topics before the question, with their ages at that moment. Those of members are left out if
    /// the member itself will tell what has been missed.
    pub arrivals: Vec<Arrival>,
}

/// Asks for the arrivals of the last `span`, through a node that has joined with these options and has these filters. That
/// ends once all have answered, a second has passed and one that has watched for the last `needed` has answered, or `gives_up` returns true.
pub fn ask_witnesses(
    node: &Node,
    options: NodeOptions,
    filters: &[TopicFilter],
    (span, needed): (Duration, Duration),
    gives_up: impl Fn() -> bool,
) -> Result<Finding, Error> {
    let (runtime, start) = (&node.runtime, Instant::now());
    let mut mesh = MeshConnections::open(&config::inherit(options)?)?;
    let (mut answers, mut asked) = (BTreeMap::<NodeId, Testimony>::new(), BTreeSet::new());
    let (mut next_question, mut is_informed) = (start, false);
    loop {
        let now = Instant::now();
        if now >= next_question {
            is_informed = runtime.with_core(|core| core.is_informed(now))?;
            next_question = now + RETRY_PERIOD;
            let span = span + (now - start);
            asked = match &mut mesh {
                Some(mesh) => {
                    let mut members = runtime.peers();
                    members.retain(|member| !answers.contains_key(&member.id));
                    mesh.send(&members, &Testimony::question(span))?;
                    members.iter().map(|member| member.id).collect()
                }
                None => runtime.question_brokers(span, needed + (now - start)),
            };
        }
        std::thread::sleep(POLL_PERIOD);
        let new = match &mut mesh {
            Some(mesh) => mesh.receive(Testimony::from_answer)?,
            None => Vec::from_iter(runtime.answers.take().testimonies),
        };
        answers.extend(new.into_iter().map(|(witness, it)| (witness, backdated(it, span))));
        let is_witnessed = answers.values().any(|testimony| testimony.watched >= needed);
        let has_all = is_informed && asked.iter().all(|it| answers.contains_key(it));
        if (is_witnessed && now >= start + MEETING) || has_all || gives_up() {
            let mut arrivals = Vec::from_iter(answers.into_values().flat_map(|it| it.arrivals));
            let wanted = FilterMap::of(filters);
            let mut members = runtime.directory.members();
            members.retain(|it| {
                it.record.withdrawn == 0 || it.record.topics().any(|topic| wanted.matches(topic))
            });
            let members = BTreeSet::from_iter(members.iter().map(|member| member.id));
            arrivals.retain(|it| {
                !members.contains(&it.publisher) && filters.iter().any(|filter| it.concerns(filter))
            });
            return Ok(Finding { is_witnessed, arrivals });
        }
    }
}

/// Returns a testimony as it would have been at the start, without the publishers that have come since. Each question
/// has added the time since then to the first `span`.
fn backdated(mut testimony: Testimony, span: Duration) -> Testimony {
    let earlier = testimony.span.saturating_sub(span);
    testimony.watched = testimony.watched.saturating_sub(earlier);
    testimony.arrivals.retain(|arrival| arrival.first >= earlier);
    for Arrival { first, last, .. } in &mut testimony.arrivals {
        (*first, *last) = (*first - earlier, last.saturating_sub(earlier));
    }
    testimony
}
