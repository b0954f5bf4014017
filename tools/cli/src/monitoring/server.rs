//! The HTTP server of the metrics. It waits for no client, so none can keep another out.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use fanwire::Metrics;
use rustix::event::{PollFd, PollFlags, poll};

use crate::stop::SIGNAL_POLL_PERIOD;

/// A client beyond this number pushes out the oldest.
const MAX_CLIENTS: usize = 32;
/// A client has this long to send its request, and as long again to take the response.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
const LARGEST_REQUEST: usize = 8192;
const PLAIN: &str = "text/plain; charset=utf-8";

pub(super) struct Server {
    listener: TcpListener,
    /// A spare descriptor. It is closed to make room for a scrape when the process has run out of descriptors.
    reserve: Option<TcpListener>,
    clients: VecDeque<Client>,
}

struct Client {
    stream: TcpStream,
    deadline: Instant,
    request: Vec<u8>,
    /// What is left to write, once the request is whole.
    response: Option<Vec<u8>>,
}

impl Server {
    pub(super) fn new(listener: TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { reserve: Some(listener.try_clone()?), listener, clients: VecDeque::new() })
    }

    pub(super) fn run(mut self, gather: &impl Fn() -> Metrics) -> ! {
        loop {
            if self.wait() {
                self.accept();
            }
            self.clients.retain_mut(|client| {
                let waits = client
                    .serve(gather)
                    .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
                waits && Instant::now() < client.deadline
            });
            self.reserve = self.reserve.take().or_else(|| self.listener.try_clone().ok());
        }
    }

    /// Returns whether a connection has come.
    fn wait(&self) -> bool {
        let mut fds = vec![PollFd::new(&self.listener, PollFlags::IN)];
        fds.extend(self.clients.iter().map(|client| {
            let wanted = if client.response.is_some() { PollFlags::OUT } else { PollFlags::IN };
            PollFd::new(&client.stream, wanted)
        }));
        let deadline = self.clients.iter().map(|client| client.deadline).min();
        let left =
            deadline.and_then(|at| at.saturating_duration_since(Instant::now()).try_into().ok());
        poll(&mut fds, left.as_ref()).is_ok() && !fds[0].revents().is_empty()
    }

    fn accept(&mut self) {
        let accepted = self.listener.accept().or_else(|error| {
            if error.kind() != io::ErrorKind::WouldBlock && self.reserve.take().is_none() {
                self.clients.pop_front();
            }
            self.listener.accept()
        });
        match accepted.and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream)) {
            Ok(stream) => {
                self.clients.drain(..self.clients.len().saturating_sub(MAX_CLIENTS - 1));
                let deadline = Instant::now() + CLIENT_TIMEOUT;
                self.clients.push_back(Client {
                    stream,
                    deadline,
                    request: Vec::new(),
                    response: None,
                });
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The listener stays readable, so without a pause the loop would spin.
            Err(_) => thread::sleep(SIGNAL_POLL_PERIOD),
        }
    }
}

impl Client {
    /// Reads the request and writes the response, as far as that is possible without waiting.
    fn serve(&mut self, gather: &impl Fn() -> Metrics) -> io::Result<()> {
        while self.response.is_none() {
            let mut bytes = [0; LARGEST_REQUEST];
            let count = self.stream.read(&mut bytes[self.request.len()..])?;
            self.request.extend_from_slice(&bytes[..count]);
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut request = httparse::Request::new(&mut headers);
            let response = match request.parse(&self.request) {
                Ok(status) if status.is_complete() => respond(&request, gather),
                Ok(_) if count > 0 => continue,
                _ => response("400 Bad Request", PLAIN, "expected a request of up to 8 KiB\n"),
            };
            self.response = Some(response.into());
            self.deadline = Instant::now() + CLIENT_TIMEOUT;
        }
        while let Some(rest) = self.response.as_mut().filter(|rest| !rest.is_empty()) {
            let count = self.stream.write(rest)?;
            rest.drain(..count);
        }
        Ok(())
    }
}

fn respond(request: &httparse::Request<'_, '_>, gather: &impl Fn() -> Metrics) -> String {
    if request.path.and_then(|path| path.split('?').next()) != Some("/metrics") {
        return response("404 Not Found", PLAIN, "see /metrics\n");
    }
    if request.method != Some("GET") {
        return response("405 Method Not Allowed\r\nAllow: GET", PLAIN, "");
    }
    // A browser would save the other type instead of showing it.
    let is_browser = request.headers.iter().any(|header| {
        header.name.eq_ignore_ascii_case("accept") && header.value.starts_with(b"text/html")
    });
    response(
        "200 OK",
        if is_browser { PLAIN } else { Metrics::CONTENT_TYPE },
        &gather().to_string(),
    )
}

fn response(status: &str, kind: &str, body: &str) -> String {
    let len = body.len();
    let rest = "X-Content-Type-Options: nosniff\r\nConnection: close";
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len}\r\n{rest}\r\n\r\n{body}"
    )
}
