//! The parts of a node that do no I/O, joined as the runtime joins them, with bytes going in and out.
//! The fuzz targets drive these. Nodes are named by their numbers.

mod ends;
mod finder;

pub use ends::{Ends, Hop};
pub use finder::{Finder, News};
