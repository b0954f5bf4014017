//! Finds why messages do not arrive.

#![forbid(unsafe_code)]
