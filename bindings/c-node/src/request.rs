//! Making requests, and answering them.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use fanwire::{Delivery, Error};
use fanwire_sys::process::{as_program, spawn_service};

use crate::arguments::{bytes, function, object, object_mut, result, text, timeout};
use crate::context::Release;
use crate::message::{Header, Held, Message, read_headers};
use crate::node::{Node, adopt, of};
use crate::status::{Status, guard, report};

/// The settings of a request. All zeros, like NULL, are the defaults.
#[repr(C)]
#[derive(Debug)]
pub struct RequestOptions {
    pub headers: *const Header,
    pub header_count: usize,
    /// Send the request again up to this many times if its server is gone. It may then be run more than once.
    pub retries: u32,
}

/// A request that waits for its answer.
#[derive(Debug)]
pub struct Request(Option<fanwire::Request>);

/// Answers a request, by fanwire_reply or fanwire_fail. If it calls neither, the caller gets FANWIRE_HANDLER_FAILED. The request
/// and its handle last until it returns. It must not throw.
pub type Handler = Option<
    unsafe extern "C" fn(request: *const Message, handle: *mut Request, context: *mut c_void),
>;

/// Takes one server's answer. Unless `status` is FANWIRE_OK, `reply` is NULL and fanwire_last_error() says why. The reply lasts
/// until this returns. It must not throw.
pub type ReplyCallback = Option<
    unsafe extern "C" fn(server: u64, status: Status, reply: *const Message, context: *mut c_void),
>;

/// Has `handler` called with each request on a topic, one call at a time, on a thread of its own. Serve the topic again for each
/// further thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_serve(
    node: *const Node,
    topic: *const c_char,
    handler: Handler,
    context: *mut c_void,
    release: Release,
) -> Status {
    // SAFETY: the program vouches for its pointers and its functions.
    guard(|| unsafe {
        let (context, mut held) = (adopt(node, context, release)?, Held::new());
        let handler = function("handler", handler)?;
        let server = of(node)?.server(text("topic", topic)?)?;
        let answer_all = move || {
            for request in server {
                let message = held.show(Delivery::Message((*request).clone()));
                context.call(|context| handler(message, &mut Request(Some(request)), context));
                held.clear();
            }
        };
        Ok(spawn_service("fanwire-serve", move || as_program(answer_all))?)
    })
}

/// Ends this node's servers of a topic. Requests that they have not begun go to other nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_stop_serving(node: *const Node, topic: *const c_char) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe { of(node)?.stop_serving(text("topic", topic)?) })
}

/// Gives the caller a copy of this value and these headers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_reply(
    handle: *mut Request,
    value: *const c_void,
    size: usize,
    headers: *const Header,
    header_count: usize,
) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe {
        let (value, headers) = (bytes(value, size)?, read_headers(headers, header_count)?);
        unanswered(handle)?.reply_with_headers(value, &headers)
    })
}

/// Gives the caller FANWIRE_HANDLER_FAILED, with this text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_fail(handle: *mut Request, why: *const c_char) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe {
        let why = CStr::from_ptr(object("why", why).map(|_| why)?).to_string_lossy();
        unanswered(handle)?.fail(why)
    })
}

/// Sends a request to one of a topic's servers, and waits for the reply, which the program frees with fanwire_reply_free. It
/// fails with FANWIRE_NO_SERVER, FANWIRE_HANDLER_FAILED, FANWIRE_SERVER_GONE or FANWIRE_TIMEOUT. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_request(
    node: *const Node,
    topic: *const c_char,
    value: *const c_void,
    size: usize,
    options: *const RequestOptions,
    timeout_ms: i64,
    reply: *mut *mut Message,
) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe {
        let (place, options) = (result("reply", reply)?, read(options, timeout_ms)?);
        let pending =
            of(node)?.start_request(text("topic", topic)?, bytes(value, size)?, &options)?;
        let mut held = Box::new(Held::new());
        held.show(Delivery::Message(pending.wait()?));
        *place = Box::into_raw(held).cast();
        Ok(())
    })
}

/// Frees a reply of fanwire_request. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_reply_free(reply: *mut Message) {
    guard(|| {
        // SAFETY: `fanwire_request` has made the pointer from a `Held`.
        drop((!reply.is_null()).then(|| unsafe { Box::from_raw(reply.cast::<Held>()) }));
        Ok(())
    });
}

/// Sends a request to every node that serves a topic. Before it returns, it calls `callback` on this thread with each one's answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_request_all(
    node: *const Node,
    topic: *const c_char,
    value: *const c_void,
    size: usize,
    options: *const RequestOptions,
    timeout_ms: i64,
    callback: ReplyCallback,
    context: *mut c_void,
) -> Status {
    // SAFETY: the program vouches for its pointers and its function.
    guard(|| unsafe {
        let (callback, options) = (function("callback", callback)?, read(options, timeout_ms)?);
        let replies =
            of(node)?.request_all(text("topic", topic)?, bytes(value, size)?, &options)?;
        let mut held = Held::new();
        for (server, answer) in replies {
            let (status, reply) = match answer {
                Ok(reply) => {
                    (Status::FanwireOk, ptr::from_ref(held.show(Delivery::Message(reply))))
                }
                Err(error) => (report(&error), ptr::null()),
            };
            callback(server.into(), status, reply, context);
        }
        Ok(())
    })
}

unsafe fn unanswered(handle: *mut Request) -> Result<fanwire::Request, Error> {
    // SAFETY: the caller vouches for the pointer.
    let request = unsafe { object_mut("handle", handle) }?.0.take();
    request.ok_or_else(|| Error::Config("the request has been answered already".into()))
}

unsafe fn read(
    given: *const RequestOptions,
    timeout_ms: i64,
) -> Result<fanwire::RequestOptions, Error> {
    let options = fanwire::RequestOptions::new(timeout(timeout_ms));
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        let Some(given) = given.as_ref() else { return Ok(options) };
        Ok(options.retries(given.retries).headers(read_headers(given.headers, given.header_count)?))
    }
}
