//! Topic names, and the filters that match them.

mod filter;
mod filter_map;
mod name;
mod name_index;
mod pattern;
mod summary;
#[cfg(test)]
mod tests;

pub use filter::TopicFilter;
pub use filter_map::FilterMap;
pub(crate) use name::{
    ENDED_OFFER_TIME, MAX_NAMES, MAX_TOPICS, Quota, SERVED, check_served, served_name,
};
pub use name::{MAX_ENDED, RESERVED, check_name, check_unreserved, is_name, is_reserved};
pub use name_index::matching_entries;
pub(crate) use name_index::{NameIndex, covered_by};
pub(crate) use summary::{MAX_SUMMARY, TopicSummary, spanning};
