//! The thread that moves a node's data in the mesh.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use fanwire_socket::Error;
use fanwire_socket::compat::AnySocket;

use super::Runtime;
use super::chores::Chores;
use super::dialling::Dialling;
use super::pulse::{CLIENT, Pulse, SERVER, SIGNAL};
use super::serving::Serving;
use crate::discovery::Change;

pub(super) struct Exchange {
    runtime: Arc<Runtime>,
    pulse: Pulse,
    serving: Serving,
    dialling: Dialling,
    changes: Receiver<Change>,
}

impl Exchange {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        server: AnySocket,
        client: AnySocket,
        changes: Receiver<Change>,
    ) -> Result<Self, Error> {
        let pulse = Pulse::new(&runtime, &[(&server, SERVER), (&client, CLIENT)])?;
        let serving = Serving::new(Arc::clone(&runtime), server)?;
        let dialling = Dialling::new(Arc::clone(&runtime), client)?;
        Ok(Self { runtime, pulse, serving, dialling, changes })
    }

    /// Returns the number of messages that plain subscribers were not sent.
    pub(super) fn run(mut self) -> u64 {
        let outcome = self.serve();
        self.runtime.report_failure(outcome);
        drop(self.dialling.socket.finish());
        self.serving.socket.finish().map_or(0, |closed| closed.unsent)
    }

    fn serve(&mut self) -> Result<(), Error> {
        let (mut chores, mut deadline) = (Chores::new(), None::<Instant>);
        loop {
            let next = deadline.map_or(chores.next, |deadline| deadline.min(chores.next));
            self.pulse.wait(&self.runtime, next, self.dialling.bytes_read)?;
            let [signal, server, client] =
                [SIGNAL, SERVER, CLIENT].map(|token| self.pulse.is_ready(token));
            if server {
                self.serving.turn()?;
            }
            let now = Instant::now();
            while signal && let Ok(change) = self.changes.try_recv() {
                self.serving.on_change(&change, now);
                self.dialling.on_change(change, now);
            }
            if chores.run(&self.runtime, now) {
                self.serving.tidy();
            }
            if client || signal || now >= next {
                deadline = self.dialling.turn(client)?;
            }
            if self.runtime.exchange.is_stopped() {
                return Ok(());
            }
        }
    }
}
