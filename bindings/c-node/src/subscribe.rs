//! Subscribing, with a callback or a receiver.

use std::ffi::{c_char, c_void};
use std::ptr;

use fanwire::{Error, ReceiverOptions, TopicFilter};

use crate::arguments::{function, object_mut, optional_text, result, text, timeout};
use crate::context::Release;
use crate::message::{Held, Message};
use crate::node::{Node, adopt, of};
use crate::status::{Status, guard};

/// How a subscription takes its topic. All zeros, like NULL, ask for that one topic.
#[repr(C)]
#[derive(Debug)]
pub struct SubOptions {
    /// Take all topics that start so.
    pub prefix: bool,
    /// Take it as a pattern, in which * stands for one segment and ** for any number, as in "px.*.NYSE".
    pub pattern: bool,
    /// Unless this is NULL, each message goes to one member of this group.
    pub worker_group: *const c_char,
}

/// Takes a message or a gap, which lasts until it returns. It must not throw.
pub type Callback = Option<unsafe extern "C" fn(message: *const Message, context: *mut c_void)>;

/// A subscription whose messages and gaps the program reads itself.
#[derive(Debug)]
pub struct Receiver {
    receiver: fanwire::Receiver,
    held: Held,
}

/// Subscribes, and has `callback` called with each message and each gap, one call at a time, on a thread of Fanwire's. In a
/// worker group, a message is finished when its call returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_notify(
    node: *const Node,
    topic: *const c_char,
    options: *const SubOptions,
    callback: Callback,
    context: *mut c_void,
    release: Release,
) -> Status {
    // SAFETY: the program vouches for its pointers and its functions.
    guard(|| unsafe {
        let (context, mut held) = (adopt(node, context, release)?, Held::new());
        let (callback, (filter, options)) =
            (function("callback", callback)?, read(topic, options)?);
        of(node)?.notify_with(filter, options, move |delivery| {
            context.call(|context| callback(held.show(delivery), context));
            held.clear();
        })
    })
}

/// Subscribes, and returns a receiver for fanwire_recv.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_subscribe(
    node: *const Node,
    topic: *const c_char,
    options: *const SubOptions,
    receiver: *mut *mut Receiver,
) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe {
        let (place, (filter, options)) = (result("receiver", receiver)?, read(topic, options)?);
        let receiver = of(node)?.receiver_with(filter, options)?;
        *place = Box::into_raw(Box::new(Receiver { receiver, held: Held::new() }));
        Ok(())
    })
}

/// Withdraws the subscriptions to a topic, prefix or pattern, those of workers too. Their callbacks and receivers get what has
/// arrived, and then end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_unregister_sub(
    node: *const Node,
    topic: *const c_char,
    options: *const SubOptions,
) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe { of(node)?.unregister_sub(read(topic, options)?.0) })
}

/// Waits for the next message or gap. That lasts until the next fanwire_recv, or until the receiver is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_recv(
    receiver: *mut Receiver,
    timeout_ms: i64,
    message: *mut *const Message,
) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe {
        let place = result("message", message.cast::<*mut Message>())?;
        let Receiver { receiver, held } = object_mut("receiver", receiver)?;
        held.clear();
        *place = ptr::from_ref(held.show(receiver.recv_timeout(timeout(timeout_ms))?)).cast_mut();
        Ok(())
    })
}

/// Tells a worker group that the last message is finished, so that it goes to no other worker. The next fanwire_recv does that too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_done(receiver: *mut Receiver) -> Status {
    // SAFETY: the program vouches for its pointer.
    guard(|| unsafe { object_mut("receiver", receiver)?.receiver.done() })
}

/// Ends a receiver's subscription and frees it, before or after its node. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_receiver_free(receiver: *mut Receiver) {
    guard(|| {
        // SAFETY: `fanwire_subscribe` has made the pointer.
        drop((!receiver.is_null()).then(|| unsafe { Box::from_raw(receiver) }));
        Ok(())
    });
}

unsafe fn read(
    topic: *const c_char,
    given: *const SubOptions,
) -> Result<(TopicFilter, ReceiverOptions), Error> {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        let (topic, options) = (text("topic", topic)?, ReceiverOptions::new());
        let Some(given) = given.as_ref() else { return Ok((topic.into(), options)) };
        let filter = match (given.prefix, given.pattern) {
            (false, false) => topic.into(),
            (true, false) => TopicFilter::prefix(topic),
            (false, true) => TopicFilter::pattern(topic),
            (true, true) => {
                return Err(Error::Config("a topic is a prefix or a pattern, and not both".into()));
            }
        };
        let group = optional_text("worker_group", given.worker_group)?;
        Ok((filter, group.into_iter().try_fold(options, ReceiverOptions::worker_group)?))
    }
}
