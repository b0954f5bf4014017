//! The memory that received messages lie in.

use std::mem;
use std::sync::{Arc, Mutex};

use super::Source;
use crate::lock;
use crate::protocol::{LONGEST_RUN, WINDOW};

/// Consecutive messages of one source.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) source: Arc<Source>,
    /// Each after its length. They have been checked.
    pub(crate) values: Vec<u8>,
    home: Option<Arc<Spares>>,
}

/// Buffers that have been read. Under a heavy stream, the allocator would hand them back to the kernel
/// and fault them in again.
#[derive(Debug, Default)]
pub(crate) struct Spares(Mutex<Vec<Vec<u8>>>);

impl Run {
    pub(super) fn new(source: &Arc<Source>, values: &[u8]) -> Self {
        Self { source: Arc::clone(source), values: values.into(), home: None }
    }
}

impl Spares {
    pub(crate) fn fill(self: &Arc<Self>, source: &Arc<Source>, values: &[u8]) -> Run {
        if !(LONGEST_RUN / 2..=LONGEST_RUN).contains(&values.len()) {
            return Run::new(source, values);
        }
        let mut buffer = lock(&self.0).pop().unwrap_or_else(|| Vec::with_capacity(LONGEST_RUN));
        buffer.extend_from_slice(values);
        Run { source: Arc::clone(source), values: buffer, home: Some(Arc::clone(self)) }
    }

    pub(crate) fn release(&self) {
        *lock(&self.0) = Vec::new();
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // In a forked child, the lock may be held for good.
        if let Some(Ok(mut spares)) = self.home.as_ref().map(|home| home.0.try_lock())
            && spares.len() * LONGEST_RUN < 2 * WINDOW as usize
        {
            self.values.clear();
            spares.push(mem::take(&mut self.values));
        }
    }
}
