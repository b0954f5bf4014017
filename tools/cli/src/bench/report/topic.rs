//! The topic that the messages carry. The user may put any characters into it.

use super::plan::Route;
use crate::failure::{Failure, Outcome};
use crate::output::visible;

/// A multicast publisher cannot wait for the subscribers of a longer topic.
const MAX_BYTES: usize = 240;

#[derive(Debug)]
pub(super) struct Topic {
    pub(super) exact: String,
    pub(super) visible: String,
}

impl Topic {
    pub(super) fn new(text: &str) -> Outcome<Self> {
        let topic = Self { exact: text.into(), visible: visible(text) };
        match topic.visible.len() {
            1..=MAX_BYTES => Ok(topic),
            len => Err(Failure::Usage(format!(
                "--topic must take from 1 to {MAX_BYTES} bytes, and this one takes {len}"
            ))),
        }
    }

    /// The topic as it is sent on `route`. A broker's clients are nodes, whose topics cannot have control characters.
    pub(super) fn on(&self, route: Route) -> &str {
        if route == Route::Broker { &self.visible } else { &self.exact }
    }
}
