//! Opening and closing a node.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::sync::Arc;

use fanwire::{Error, NodeOptions, NodeStats};
use fanwire_node::config;

use crate::arguments::{object, optional_text, result, text};
use crate::context::{Context, Contexts, Release};
use crate::status::{Status, guard};

/// A member of a cluster.
#[derive(Debug)]
pub struct Node {
    node: fanwire::Node,
    contexts: Arc<Contexts>,
}

/// A node's counters.
#[repr(C)]
#[derive(Debug)]
pub struct Stats {
    /// Messages that the program has published, whether or not anyone wanted them.
    pub published: u64,
    /// Messages that subscribers have yet to confirm, once for each. After a close, these may not have arrived.
    pub unconfirmed: u64,
    /// Messages that had left the history before a subscriber could be sent them, once for each.
    pub overrun: u64,
    /// Messages that left the history while there was no broker.
    pub stranded: u64,
    /// Messages that have arrived.
    pub received: u64,
    /// Messages that were reported in gaps.
    pub lost: u64,
}

/// Joins a cluster by its name. Variables such as FANWIRE_KEY_FILE and FANWIRE_BROKER supply its key and its location.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_join(cluster: *const c_char, node: *mut *mut Node) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe { open(result("node", node)?, NodeOptions::new(text("cluster", cluster)?)?) })
}

/// Like fanwire_join, with the settings of the TOML file `config`, and then with `settings` such as "cluster=fleet" or
/// "overflow=block", whose list ends with NULL. Either may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_open(
    config: *const c_char,
    settings: *const *const c_char,
    node: *mut *mut Node,
) -> Status {
    // SAFETY: the program vouches for its pointers, and for the NULL that ends its list.
    guard(|| unsafe {
        let (node, mut texts) = (result("node", node)?, Vec::new());
        while !settings.is_null()
            && let Some(text) = optional_text("a setting", *settings.add(texts.len()))?
        {
            texts.push(text);
        }
        open(node, config::with_texts(optional_text("config", config)?.map(Path::new), &texts)?)
    })
}

/// Returns the node's id, which is new at each start, or 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_id(node: *const Node) -> u64 {
    // SAFETY: the program vouches for its pointer.
    unsafe { node.as_ref() }.map_or(0, |node| node.node.id().into())
}

/// Reads the node's counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_get_stats(node: *const Node, stats: *mut Stats) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe {
        if stats.is_null() {
            return Err(Error::Config("stats is NULL".into()));
        }
        stats.write(counters(&of(node)?.stats()?));
        Ok(())
    })
}

/// Delivers what is left, to subscribers and to callbacks, for as long as that makes progress. It ends the waits of other
/// threads, and can be called again. `stats` gets the final counters, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_close(node: *const Node, stats: *mut Stats) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe {
        let last = of(node)?.close()?;
        if !stats.is_null() {
            stats.write(counters(&last));
        }
        Ok(())
    })
}

/// Closes a node, waits until its callbacks and handlers have ended and been released, and frees it. Call this before the program
/// ends, or its last messages may not be sent. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_node_free(node: *mut Node) {
    guard(|| {
        if !node.is_null() {
            // SAFETY: `open` has made the pointer. Callbacks can go on using it until they have ended.
            unsafe {
                // Closing fails only in a forked child, which has none of the callbacks' threads.
                if (*node).node.close().is_ok() {
                    (*node).contexts.wait();
                }
                drop(Box::from_raw(node));
            }
        }
        Ok(())
    });
}

#[inline]
pub(crate) unsafe fn of<'a>(node: *const Node) -> Result<&'a fanwire::Node, Error> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { object("node", node) }.map(|node| &node.node)
}

/// Takes over a callback's context. If the node is null, that is released at once.
pub(crate) unsafe fn adopt(
    node: *const Node,
    context: *mut c_void,
    release: Release,
) -> Result<Context, Error> {
    // SAFETY: the caller vouches for the pointers and the function.
    unsafe {
        let mut context = Context::new(context, release);
        context.count_in(&object("node", node)?.contexts);
        Ok(context)
    }
}

fn open(node: &mut *mut Node, options: NodeOptions) -> Result<(), Error> {
    *node = Box::into_raw(Box::new(Node {
        node: fanwire::Node::with_options(options)?,
        contexts: Arc::default(),
    }));
    Ok(())
}

fn counters(stats: &NodeStats) -> Stats {
    let &NodeStats { published, unconfirmed, overrun, stranded, received, lost, .. } = stats;
    Stats { published, unconfirmed, overrun, stranded, received, lost }
}
