//! One end of a connection, from the upgrade to the close.

use std::mem;

use bytes::BytesMut;
use fanwire_zmtp::frame::{self, COMMAND};
use fanwire_zmtp::{Properties, greeting};
use tungstenite::protocol::frame::coding::Control;

use crate::Error;
use crate::config::Config;
use crate::decoder::{Decoder, Signal};
use crate::encoder::Encoder;
use crate::upgrade::{self, Upgraded};

/// The statuses of a close (RFC 6455, 7.4.1).
const NORMAL_CLOSURE: u16 = 1000;
const PROTOCOL_ERROR: u16 = 1002;
const TOO_BIG: u16 = 1009;

/// Translates between the ZMTP of a session and the bytes of a WebSocket connection.
///
/// The session is shown a peer with ZMTP 3.0, because ZWS has subscriptions as messages too.
#[derive(Debug)]
pub struct Translator {
    config: Config,
    /// The key of our request, if we are the client.
    key: Option<String>,
    phase: Phase,
    encoder: Encoder,
    /// The bytes of the session's greeting that have yet to be dropped.
    greeting_left: usize,
    output: Vec<u8>,
    /// The bytes of `output` that have been written.
    written: usize,
    /// The control frames that wait for a place between two others.
    pong: Option<Vec<u8>>,
    is_ping_due: bool,
    closing: Closing,
    close_status: u16,
}

#[derive(Debug)]
enum Phase {
    /// This much of the peer's request or response has come.
    Upgrading(Vec<u8>),
    Open(Decoder),
    /// The peer has closed.
    Over,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Closing {
    NotYet,
    Due,
    Done,
}

impl Translator {
    /// The end that has accepted the connection.
    pub fn server(config: Config) -> Self {
        Self::new(config, Vec::new(), None)
    }

    /// The end that connects to a `ws://` URL.
    pub fn client(config: Config, url: &str) -> Result<Self, Error> {
        let (request, key) = upgrade::request(url, &config)?;
        Ok(Self::new(config, request, Some(key)))
    }

    /// Takes bytes from the peer, and appends what they mean to the session to `zmtp`. Even after a failure, that
    /// and the [output](Self::output) are good.
    pub fn receive(&mut self, mut input: &[u8], zmtp: &mut BytesMut) -> Result<(), Error> {
        if let Phase::Upgrading(start) = &mut self.phase {
            start.extend_from_slice(input);
            let outcome = match &self.key {
                Some(key) => upgrade::check_response(start, key, &self.config),
                None => upgrade::respond(start, &self.config, &mut self.output),
            };
            let Some(upgraded) = outcome? else { return Ok(()) };
            input = &input[input.len() - (start.len() - upgraded.len)..];
            self.open(upgraded, zmtp);
        }
        while let Phase::Open(decoder) = &mut self.phase
            && let Some(signal) = decoder.decode(&mut input, zmtp).inspect_err(|error| {
                self.close_status =
                    if *error == Error::LongFragmented { TOO_BIG } else { PROTOCOL_ERROR };
            })?
        {
            match signal {
                // RFC 6455 lets the answer to the newest ping stand for the earlier ones.
                Signal::Ping(payload) => self.pong = Some(payload),
                Signal::Pong => {}
                Signal::RoutingId(id) => self.put_ready(&id, zmtp),
                Signal::Close => {
                    self.close();
                    self.phase = Phase::Over;
                }
            }
        }
        Ok(())
    }

    /// Takes any piece of what the session writes. Nothing follows its greeting until it has had the peer's.
    pub fn send(&mut self, zmtp: &[u8]) {
        let (greeting, frames) = zmtp.split_at(self.greeting_left.min(zmtp.len()));
        self.greeting_left -= greeting.len();
        if self.closing != Closing::Done {
            self.encoder.encode(frames, &mut self.output);
        }
    }

    /// Asks the peer for a sign of life.
    pub fn ping(&mut self) {
        self.is_ping_due = true;
    }

    /// Tells the peer that nothing more will come.
    pub fn close(&mut self) {
        if self.closing == Closing::NotYet && !matches!(self.phase, Phase::Upgrading(_)) {
            self.closing = Closing::Due;
        }
    }

    /// Whether the peer has said that nothing more will come.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }

    /// The bytes that wait to be written to the peer. Control frames are added only once the others have gone, so a
    /// peer that sends pings and does not read cannot make this grow.
    pub fn output(&mut self) -> &[u8] {
        if self.output.is_empty()
            && self.closing != Closing::Done
            && self.encoder.is_between_frames()
        {
            if let Some(payload) = self.pong.take() {
                self.encoder.put_control(Control::Pong, &payload, &mut self.output);
            }
            if mem::take(&mut self.is_ping_due) {
                self.encoder.put_control(Control::Ping, &[], &mut self.output);
            }
            if self.closing == Closing::Due {
                self.closing = Closing::Done;
                self.encoder.put_control(
                    Control::Close,
                    &self.close_status.to_be_bytes(),
                    &mut self.output,
                );
            }
        }
        &self.output[self.written..]
    }

    /// The number of bytes that have been translated, and have yet to be written.
    pub fn unwritten(&self) -> usize {
        self.output.len() - self.written
    }

    /// Notes that so many bytes of the output have been written.
    pub fn advance(&mut self, count: usize) {
        self.written += count;
        if self.written == self.output.len() {
            self.written = 0;
            self.output.clear();
        }
    }

    /// Exchanges the buffer for output with an empty one, unless bytes wait in it. So connections can share a large
    /// buffer, and an idle one holds none.
    pub fn swap_buffer(&mut self, empty: &mut Vec<u8>) {
        if self.output.is_empty() {
            mem::swap(&mut self.output, empty);
        }
    }

    fn new(config: Config, output: Vec<u8>, key: Option<String>) -> Self {
        Self {
            config,
            encoder: Encoder::new(key.is_some()),
            key,
            phase: Phase::Upgrading(Vec::new()),
            greeting_left: greeting::LEN,
            output,
            written: 0,
            pong: None,
            is_ping_due: false,
            closing: Closing::NotYet,
            close_status: NORMAL_CLOSURE,
        }
    }

    fn open(&mut self, Upgraded { is_bare, .. }: Upgraded, zmtp: &mut BytesMut) {
        self.phase = Phase::Open(Decoder::new(self.key.is_none(), is_bare));
        zmtp.extend_from_slice(&greeting::of_version_3_0(self.config.mechanism));
        if is_bare {
            // Our routing id takes the place of the session's READY.
            let mut routing_id = Vec::new();
            frame::put(&mut routing_id, 0, &self.config.routing_id);
            self.encoder.encode(&routing_id, &mut self.output);
            self.encoder.skip_next_frame();
        }
    }

    /// Makes up the READY of a bare peer. Such a peer does not name its type, and is taken for one that suits us.
    fn put_ready(&self, routing_id: &[u8], zmtp: &mut BytesMut) {
        let mut properties = Properties::default();
        let partner = self.config.socket_type.partners().first();
        properties.push("Socket-Type", partner.map_or("", |partner| partner.name()).as_bytes());
        properties.push("Identity", routing_id);
        let mut ready = Vec::new();
        frame::put(&mut ready, COMMAND, &[b"\x05READY", properties.as_bytes()].concat());
        zmtp.extend_from_slice(&ready);
    }
}
