//! The account of messages that went missing at one place in a stream.

/// How many messages are missing, and how well that is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    /// This many messages that the subscriber wanted.
    Exact(u64),
    /// This many messages of all topics, wanted or not.
    AtMost(u64),
    /// An unknown number, possibly none.
    Unknown,
    /// The same, between a forwarder's two subscriptions. It concerns only those who caused the second.
    Resubscribed,
}

impl Gap {
    /// The number of messages, if there is one.
    pub fn count(self) -> Option<u64> {
        match self {
            Self::Exact(count) | Self::AtMost(count) => Some(count),
            Self::Unknown | Self::Resubscribed => None,
        }
    }

    /// The gap as it stands for someone who filters after the loss.
    pub fn as_upper_bound(self) -> Self {
        self.count().map_or(self, Self::AtMost)
    }

    /// Adds this gap to whatever is already missing at the same place.
    pub fn add_to(self, place: &mut Option<Self>) {
        *place = Some(match (place.unwrap_or(Self::Exact(0)), self) {
            (Self::Exact(0) | Self::Resubscribed, Self::Resubscribed) => self,
            (Self::Exact(a), Self::Exact(b)) => Self::Exact(a.saturating_add(b)),
            (Self::Exact(a) | Self::AtMost(a), Self::Exact(b) | Self::AtMost(b)) => {
                Self::AtMost(a.saturating_add(b))
            }
            _ => Self::Unknown,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::Gap::*;

    #[test]
    fn a_sum_is_as_uncertain_as_its_worst_term() {
        let mut place = None;
        for (gap, sum) in [
            (Exact(2), Exact(2)),
            (Exact(3), Exact(5)),
            (AtMost(1), AtMost(6)),
            (Exact(u64::MAX), AtMost(u64::MAX)),
            (Unknown, Unknown),
            (Exact(1), Unknown),
        ] {
            gap.add_to(&mut place);
            assert_eq!(place, Some(sum));
        }
    }
}
