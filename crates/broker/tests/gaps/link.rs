//! A link to the broker that can hold back what a client sends.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

/// It carries one connection, and moves bytes only when it is told to.
pub(crate) struct Link {
    listener: TcpListener,
    broker: String,
    /// The client's end and the broker's.
    ends: Option<(TcpStream, TcpStream)>,
    /// Whether the client's bytes wait. The broker's always pass.
    pub(crate) holds: bool,
}

impl Link {
    pub(crate) fn to(broker: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let broker = broker.trim_start_matches("tcp://").into();
        Self { listener, broker, ends: None, holds: false }
    }

    /// Where the client connects.
    pub(crate) fn endpoint(&self) -> String {
        format!("tcp://{}", self.listener.local_addr().unwrap())
    }

    pub(crate) fn cut(&mut self) {
        self.ends = None;
    }

    /// Passes on what has come. Returns the number of the client's bytes among that.
    pub(crate) fn carry(&mut self) -> usize {
        if let Ok((client, _)) = self.listener.accept() {
            let broker = TcpStream::connect(&self.broker).unwrap();
            [&client, &broker].into_iter().for_each(|end| end.set_nodelay(true).unwrap());
            self.ends = Some((client, broker));
        }
        let Some((client, broker)) = &self.ends else { return 0 };
        let carried = copy(broker, client)
            .and_then(|_| if self.holds { Ok(0) } else { copy(client, broker) });
        carried.unwrap_or_else(|_| {
            self.ends = None;
            0
        })
    }
}

/// Copies a piece that is small enough for the kernel to take. Fails if either end has gone.
fn copy(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<usize> {
    let mut buffer = [0; 32 * 1024];
    from.set_nonblocking(true)?;
    let len = match from.read(&mut buffer) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
        Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
        outcome => outcome?,
    };
    to.set_nonblocking(false)?;
    to.write_all(&buffer[..len]).map(|()| len)
}
