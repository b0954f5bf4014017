//! Two ends shake hands through a man in the middle who has all of their keys.

use std::time::{Duration, Instant};

use dryoc::classic::crypto_box::{
    crypto_box_beforenm, crypto_box_detached_afternm_inplace,
    crypto_box_open_detached_afternm_inplace,
};
use fanwire_zmtp::curve::{Decrypter, Encrypter, Key, public_key};
use fanwire_zmtp::frame::{self, COMMAND};
use fanwire_zmtp::{
    Entropy, Established, Extension, Freshness, Handshake, Liveness, Mechanism, Metadata,
    ProtocolError, SocketType, Step,
};

use super::{PARTNERS, reads};
use crate::{Choices, Unstructured, assert_printable};

/// The permanent secret keys, and the transient ones that the ends take from their entropy.
const CLIENT: Key = [0x11; 32];
const SERVER: Key = [0x22; 32];
const TRANSIENT: [u8; 2] = [0x33, 0x44];
const GREETING: usize = 64;

/// One end's cipher, and two of the other's for the same stream.
pub(super) type Ciphers = (Encrypter, [Decrypter; 2]);

struct End {
    handshake: Handshake,
    /// All that has come, and how much of it has been taken.
    received: Vec<u8>,
    taken: usize,
    output: Vec<u8>,
    outcome: Option<Result<Box<Established>, ProtocolError>>,
}

pub(crate) fn metadata(socket_type: SocketType, input: &mut Unstructured<'_>) -> Metadata {
    let extension = (!input.one_in(4)).then(|| Extension {
        heartbeat: input.one_in(2).then(|| Duration::from_millis(input.boundary_value())),
        freshness: input.one_in(2).then(|| {
            input.pick(&[Freshness::DropOldest, Freshness::Latest])(input.boundary_value())
        }),
        caller: input.one_in(2).then(|| input.boundary_value()),
        stall: input.one_in(4).then(|| fanwire_zmtp::Stall {
            time: Duration::from_millis(input.boundary_value()),
            subscriber: input.one_in(2).then(|| ([10, 0, 0, 1], 5555).into()),
        }),
    });
    Metadata { socket_type, extension }
}

pub(super) fn run(input: &mut Unstructured<'_>) -> Option<Ciphers> {
    let plain = Mechanism::PlainClient { user: b"user".into(), password: b"password".into() };
    // CURVE takes a hundred times as long as the others.
    let mechanisms = match input.below(8) {
        0..=3 => [Mechanism::Null, Mechanism::Null],
        4..=6 => [plain, Mechanism::PlainServer],
        _ => [
            Mechanism::CurveClient { secret: CLIENT, server: public_key(&SERVER) },
            Mechanism::CurveServer { secret: SERVER },
        ],
    };
    let is_curve = mechanisms[0].name() == "CURVE";
    let announced = input.pick(&PARTNERS).map(|socket_type| metadata(socket_type, input));
    let identity = input.bytes_up_to(8);
    let mirrors = announced[1].socket_type == SocketType::XPub;
    let start = |side: usize| {
        let mechanism = mechanisms[side].clone();
        let mut output = Vec::new();
        let entropy: Entropy = std::array::from_fn(|_| TRANSIENT[side]);
        let mut handshake =
            Handshake::start(announced[side], identity, mechanism, entropy, &mut output);
        if mirrors && side == 1 {
            handshake.mirror();
        }
        End { handshake, received: Vec::new(), taken: 0, output, outcome: None }
    };

    let mut ends = [0, 1].map(start);
    let mut passed = [0; 2];
    let mut is_changed = false;
    for from in [0, 1].repeat(4) {
        while let Some(mut unit) = next_unit(&ends[from].output, &mut passed[from]) {
            if input.one_in(4) {
                is_changed = true;
                mutate(&mut unit, is_curve, input);
            }
            reads(&unit, input).for_each(|read| ends[1 - from].take(read));
        }
    }

    let mut twins = [0, 1].map(start);
    for (end, twin) in ends.iter().zip(&mut twins) {
        twin.take(&end.received);
        assert_eq!((end.verdict(), &end.output), (twin.verdict(), &twin.output));
        match &end.outcome {
            Some(Ok(established)) => check_clocks(established),
            Some(Err(error)) if is_changed => assert_printable(error),
            outcome => assert!(is_changed, "an honest handshake has ended in {outcome:?}"),
        }
    }
    let [client, server] = ends;
    let [_, twin] = twins;
    let [client, server, twin] = [client, server, twin].map(|end| end.outcome?.ok()?.ciphers);
    Some((client?.0, [server?.1, twin?.1]))
}

impl End {
    fn take(&mut self, bytes: &[u8]) {
        self.received.extend_from_slice(bytes);
        while self.outcome.is_none() {
            let mut rest = &self.received[self.taken..];
            let step = self.handshake.advance(&mut rest, &mut self.output);
            self.taken = self.received.len() - rest.len();
            match step {
                Ok(Step::Wait) => break,
                Ok(Step::Ask(_)) => self.handshake.admit(),
                Ok(Step::Done(established)) => self.outcome = Some(Ok(established)),
                Err(error) => self.outcome = Some(Err(error)),
            }
        }
    }

    fn verdict(&self) -> Option<Result<impl PartialEq + std::fmt::Debug, &ProtocolError>> {
        let outcome = self.outcome.as_ref()?.as_ref();
        Some(outcome.map(|done| (done.negotiated, &done.properties, self.taken)))
    }
}

/// Checks that no peer can make us send heartbeats without pause.
fn check_clocks(established: &Established) {
    let now = Instant::now();
    let mut liveness = Liveness::new(Some(Duration::from_secs(8)), &established.negotiated, now);
    assert!(!liveness.take_beat(now));
    assert!(liveness.check_interval() >= Some(Duration::from_millis(10)));
}

/// Returns the greeting or the next command from an end's output.
fn next_unit(output: &[u8], passed: &mut usize) -> Option<Vec<u8>> {
    let start = *passed;
    let mut rest = &output[*passed..];
    *passed = match start {
        0 => GREETING,
        _ => frame::take_frame(&mut rest).map(|_| output.len() - rest.len())?,
    };
    Some(output[start..*passed].to_vec())
}

fn mutate(unit: &mut Vec<u8>, is_curve: bool, input: &mut Unstructured<'_>) {
    if unit[0] == 0xFF || input.one_in(8) {
        return input.mutate(unit);
    }
    let mut body = frame::take_frame(&mut &unit[..]).unwrap().body.to_vec();
    match input.below(8) {
        0..=5 if is_curve => mutate_in_box(&mut body, input),
        6 => {
            body =
                [input.pick(&[&b"\x05ERROR\x03"[..], b"\x5eRROR"]), input.bytes_up_to(16)].concat()
        }
        _ => input.mutate(&mut body),
    }
    unit.clear();
    frame::put(unit, COMMAND, &body);
}

fn mutate_in_box(body: &mut Vec<u8>, input: &mut Unstructured<'_>) {
    let [client, server] = TRANSIENT.map(|byte| [byte; 32]);
    let (at, prefix, other): (usize, &[u8], Key) = match body[1] {
        b'H' => (112, b"CurveZMQHELLO---", SERVER),
        b'W' => (8, b"WELCOME-", SERVER),
        b'I' => (105, b"CurveZMQINITIATE", server),
        _ => (6, b"CurveZMQREADY---", server),
    };
    let key = crypto_box_beforenm(&public_key(&other), &client).unwrap();
    let start = at + 24 - prefix.len();
    let nonce = |body: &[u8]| <[u8; 24]>::try_from([prefix, &body[at..start]].concat()).unwrap();
    let mut text = body.split_off(start + 16);
    let mut tag: [u8; 16] = body.split_off(start).try_into().unwrap();
    // An earlier change may have led to other keys.
    let _ = crypto_box_open_detached_afternm_inplace(&mut text, &tag, &nonce(body), &key);
    if input.one_in(4) {
        body[start - 8..].copy_from_slice(&input.boundary_value().to_be_bytes())
    } else {
        input.mutate(&mut text)
    }
    crypto_box_detached_afternm_inplace(&mut text, &mut tag, &nonce(body), &key);
    body.extend(tag.into_iter().chain(text));
}
