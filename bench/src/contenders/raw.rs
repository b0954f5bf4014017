//! A blocking socket with a length before each message: no handshake, queue, timer or matching.
//!
//! It shows what the kernel can carry. A stream is written only when a buffer is full, which no
//! library could get away with.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fanwire::Endpoint;

use super::{Contender, Publish, Side, Subscribe};
use crate::job::TIMEOUT;
use crate::workload::{Pattern, Transport, Workload};

const HEADER: usize = size_of::<u32>();
const BUFFER: usize = 256 * 1024;

/// The raw socket's settings.
pub struct Raw {
    workload: Workload,
}

/// Frames messages into one buffer and writes it to each subscriber in turn.
pub struct Publisher {
    listener: Listener,
    peers: Vec<Box<dyn Write>>,
    buffer: Vec<u8>,
    flush_at: usize,
}

/// Reads into one buffer and lends the messages in it.
pub struct Subscriber {
    stream: Box<dyn Read>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Contender for Raw {
    const NAME: &str = "raw";
    const SIDE: Side = Side::Reference;
    type Publisher = Publisher;
    type Subscriber = Subscriber;

    fn supports(workload: Workload) -> bool {
        matches!(workload.transport, Transport::Tcp | Transport::Ipc)
            && matches!(workload.pattern, Pattern::Stream | Pattern::RoundTrip)
            && workload.sockets == 1
    }

    fn new(workload: Workload) -> Result<Self> {
        Ok(Self { workload })
    }

    fn publisher(&self, endpoint: &str) -> Result<Publisher> {
        let endpoint: Endpoint = endpoint.parse()?;
        let listener = match self.workload.transport {
            Transport::Ipc => Listener::Unix(UnixListener::bind(endpoint.address())?),
            _ => Listener::Tcp(TcpListener::bind(endpoint.address())?),
        };
        let batching = self.workload.pattern == Pattern::Stream;
        Ok(Publisher {
            listener,
            peers: Vec::new(),
            buffer: Vec::with_capacity(BUFFER),
            flush_at: if batching { BUFFER } else { 0 },
        })
    }

    fn subscriber(&self, endpoint: &str, _: &[&str]) -> Result<Subscriber> {
        let endpoint: Endpoint = endpoint.parse()?;
        let address = endpoint.address();
        let stream: Box<dyn Read> = match self.workload.transport {
            Transport::Ipc => Box::new(retry(|| UnixStream::connect(address))?),
            _ => {
                let stream = retry(|| TcpStream::connect(address))?;
                stream.set_nonblocking(self.workload.spins)?;
                Box::new(stream)
            }
        };
        Ok(Subscriber {
            stream,
            buffer: vec![0; BUFFER.max(HEADER + self.workload.size)],
            start: 0,
            end: 0,
        })
    }
}

impl Publish for Publisher {
    fn wait_for_subscribers(&mut self, count: usize, _: &[&str]) -> Result<()> {
        for _ in 0..count {
            self.peers.push(self.listener.accept()?);
        }
        Ok(())
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        let header = (message.len() as u32).to_le_bytes();
        self.buffer.extend_from_slice(&header);
        if message.len() >= BUFFER {
            return self.flush(message);
        }
        self.buffer.extend_from_slice(message);
        if self.buffer.len() + HEADER + message.len() > self.flush_at {
            return self.flush(&[]);
        }
        Ok(())
    }
}

impl Publisher {
    /// Writes the buffer and then, without copying it, `tail`.
    #[cold]
    fn flush(&mut self, tail: &[u8]) -> Result<()> {
        for peer in &mut self.peers {
            let mut slices = &mut [io::IoSlice::new(&self.buffer), io::IoSlice::new(tail)][..];
            while !slices.is_empty() {
                let written = peer.write_vectored(slices)?;
                io::IoSlice::advance_slices(&mut slices, written);
            }
        }
        self.buffer.clear();
        Ok(())
    }
}

impl Subscribe for Subscriber {
    #[inline(always)]
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        loop {
            if let Some(message) = first_frame(&self.buffer[self.start..self.end]) {
                self.start += HEADER + message.len();
                return Ok(read(message));
            }
            self.refill()?;
        }
    }
}

impl Subscriber {
    #[cold]
    fn refill(&mut self) -> Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let len = match self.stream.read(&mut self.buffer[self.end..]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            outcome => outcome?,
        };
        ensure!(len > 0, "the publisher has gone");
        self.end += len;
        Ok(())
    }
}

impl Listener {
    fn accept(&self) -> io::Result<Box<dyn Write>> {
        match self {
            Self::Unix(listener) => Ok(Box::new(listener.accept()?.0)),
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept()?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream))
            }
        }
    }
}

#[inline]
fn first_frame(bytes: &[u8]) -> Option<&[u8]> {
    let (header, rest) = bytes.split_first_chunk()?;
    rest.get(..u32::from_le_bytes(*header) as usize)
}

fn retry<T>(connect: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match connect() {
            Err(_) if start.elapsed() < TIMEOUT => thread::sleep(Duration::from_millis(1)),
            outcome => return outcome,
        }
    }
}
