//! The flags that say how a `--topic` matches.

use std::ffi::OsStr;

use clap::Args;
use fanwire::TopicFilter;
use fanwire_node::inner;

use crate::cluster;
use crate::failure::Outcome;

#[derive(Debug, Args)]
#[group(skip)]
pub(crate) struct Matching {
    /// Take each --topic as a whole name
    #[arg(long, requires = "topic")]
    exact: bool,
    /// Take each --topic as a pattern, in which * stands for one segment and ** for any number: 'px.*.NYSE'
    #[arg(long, requires = "topic", conflicts_with = "exact")]
    pattern: bool,
}

impl Matching {
    /// The flags, in the form that [`cluster::needs_cluster`] takes.
    pub(crate) fn flags(&self) -> [(&'static str, bool); 2] {
        [("--exact", self.exact), ("--pattern", self.pattern)]
    }

    /// Turns a `--topic` into a filter that a node can subscribe to.
    pub(crate) fn node_filter(&self, topic: &OsStr) -> Outcome<TopicFilter> {
        let filter = self.filter(cluster::topic(topic)?)?;
        inner::check_filter(&filter)?;
        Ok(filter)
    }

    /// Like [`Self::node_filter`] for a recording, whose topics may have come from plain sockets and be any text.
    pub(crate) fn filter(&self, topic: &str) -> Outcome<TopicFilter> {
        if self.pattern {
            let filter = TopicFilter::pattern(topic);
            inner::check_filter(&filter)?;
            return Ok(filter);
        }
        let filter = if self.exact { topic.into() } else { TopicFilter::prefix(topic) };
        if filter.looks_like_pattern() {
            notice!("without --pattern, the * in {topic:?} matches only itself");
        }
        Ok(filter)
    }
}
