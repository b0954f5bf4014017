//! Counts the messages of plain publishers that did not get through, for the broker's log.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Loss {
    /// A publisher has reported messages lost. This is counted in messages.
    Reported,
    /// A publisher has reported a gap of unknown size. This is counted in gaps.
    Unknown,
    Size,
    Form,
    Topics,
    Gateway,
    /// A peer that has connected as a subscriber has sent a message.
    FromSubscriber,
}

/// The counts since the last report.
#[derive(Debug, Default)]
pub(super) struct Losses(BTreeMap<Loss, u64>);

impl Losses {
    #[cold]
    pub(super) fn add(&mut self, loss: Loss, count: u64) {
        let total = self.0.entry(loss).or_default();
        *total = total.saturating_add(count);
    }

    /// Returns a line of text for each cause, and resets the counts.
    pub(super) fn take(&mut self) -> impl Iterator<Item = String> {
        std::mem::take(&mut self.0).into_iter().map(|(loss, count)| {
            let not_forwarded =
                format!("{count} messages of plain publishers did not reach the nodes");
            match loss {
                Loss::Reported => format!("plain publishers report {count} messages lost"),
                Loss::Unknown => format!("plain publishers had {count} gaps of unknown size"),
                Loss::Size => format!(
                    "{count} messages of plain publishers were over the size limit, and became gaps"
                ),
                Loss::Form => format!("{not_forwarded}, which take a topic of text and one value"),
                Loss::Topics => format!(
                    "{not_forwarded}, since they have had over 65,536 topics within a minute"
                ),
                Loss::Gateway => format!("{not_forwarded}, since the gateway to those has failed"),
                Loss::FromSubscriber => format!(
                    "{count} messages were not published, because subscribers sent them; a web page that \
                     publishes must use the subprotocol ZWS2.0/NULL and name the type PUB"
                ),
            }
        })
    }
}
