//! Messages and commands after the handshake, in the clear or under CURVE.

use std::time::Duration;

use fanwire_zmtp::curve::Decrypter;
use fanwire_zmtp::frame::{self, COMMAND, MORE};
use fanwire_zmtp::{Command, Gap, Item, Limits, ProtocolError, Scanner};

use super::handshake::Ciphers;
use super::{checked_messages, reads};
use crate::{Tape, assert_printable};

/// With the empty one for envelopes, and subscriptions in ZMTP 3.0's form.
pub(crate) const TOPICS: [&[u8]; 8] = [b"", b"", b"a", b"ab", b"abc", b"\x01", b"\x01a", b"\0a"];

#[derive(Debug, PartialEq)]
enum Event {
    Message(Vec<Vec<u8>>),
    Command(Vec<u8>),
}

/// Some frames, each as its flags and its body.
pub(crate) fn frames(tape: &mut Tape<'_>) -> Vec<(u8, Vec<u8>)> {
    let (topic, mut framed) = (tape.pick(&TOPICS), Vec::new());
    let command = match tape.below(20) {
        0 | 1 => Command::Subscribe(topic),
        2 if tape.one_in(2) => Command::Renew { read: tape.edge(), prefix: topic },
        2 => Command::Subscribe(tape.bytes(40)),
        3 => Command::Cancel(topic),
        4 => Command::Ping { ttl: Some(Duration::from_millis(tape.edge())), context: topic },
        5 => Command::Gap(Gap::Exact(tape.edge())),
        6 => Command::Gap(Gap::AtMost(tape.edge())),
        7 => Command::Beat { dropped: tape.edge() },
        8 => tape.pick(&[
            Command::Bye,
            Command::Gap(Gap::Unknown),
            Command::Pong(topic),
            Command::Error(topic),
        ]),
        9..=11 => return vec![(MORE, topic.into())],
        _ => {
            let body = [topic, &vec![tape.byte(); tape.size(400)]].concat();
            return vec![(0, body); tape.pick(&[1, 1, 2, 9])];
        }
    };
    command.put(&mut framed);
    let mut body = frame::take_frame(&mut &framed[..]).unwrap().body.to_vec();
    if tape.one_in(8) {
        tape.tamper(&mut body);
    }
    vec![(COMMAND, body)]
}

pub(super) fn run(ciphers: Option<Ciphers>, tape: &mut Tape<'_>) {
    let limits = Limits {
        message: tape.pick(&[1 << 30, 300, 10, usize::MAX]),
        parts: tape.pick(&[1000, 3, 1]),
        command: tape.pick(&[1 << 16, 40]),
    };
    let (mut encrypter, decrypters) = ciphers.unzip();
    let (mut stream, mut sent, mut parts) = (Vec::new(), Vec::new(), Vec::new());
    for (flags, body) in (0..tape.size(32)).flat_map(|_| frames(tape)) {
        match &mut encrypter {
            Some(encrypter) => encrypter.put(flags, &body, &mut stream),
            None => frame::put(&mut stream, flags, &body),
        }
        match flags {
            COMMAND => sent.push(Event::Command(body)),
            MORE => parts.push(body),
            _ => sent.push(Event::Message(parts.drain(..).chain([body]).collect())),
        }
    }
    let is_changed = tape.one_in(2);
    if is_changed {
        tape.tamper(&mut stream);
    }

    let [first, second] = decrypters.map_or([None, None], |both| both.map(Some));
    let (mut whole, mut cut) = (Vec::new(), Vec::new());
    let outcome = scan([&stream[..]].into_iter(), first, limits, &mut whole);
    let other = scan(reads(&stream, tape), second, limits, &mut cut);
    match (&outcome, &encrypter) {
        // A read is decrypted whole before it is scanned, so a fault takes the rest of it along.
        (Err(_), Some(_)) => assert!(other.is_err() && cut.starts_with(&whole)),
        _ => assert_eq!((&outcome, &whole), (&other, &cut)),
    }
    match outcome {
        Ok(()) => assert!(is_changed || whole == sent),
        Err(error) => assert_printable(error),
    }
}

fn scan<'a>(
    reads: impl Iterator<Item = &'a [u8]>,
    mut decrypter: Option<Decrypter>,
    limits: Limits,
    events: &mut Vec<Event>,
) -> Result<(), ProtocolError> {
    let (mut scanner, mut buffer, mut sealed) = (Scanner::new(limits), Vec::new(), Vec::new());
    for read in reads {
        match &mut decrypter {
            Some(decrypter) => {
                sealed.extend_from_slice(read);
                let (open, rest, _) = decrypter.open(&mut sealed, limits)?;
                buffer.extend(sealed.drain(..open));
                sealed.truncate(rest);
            }
            None => buffer.extend_from_slice(read),
        }
        loop {
            let consumed = match scanner.next(&mut buffer)? {
                Item::Incomplete { .. } => break,
                Item::Messages { len, count, consumed } => {
                    let messages = checked_messages(&buffer[..len], count, limits);
                    events.extend(messages.into_iter().map(Event::Message));
                    consumed
                }
                Item::Command { body, consumed } => {
                    check_command(&buffer[body.clone()]);
                    events.push(Event::Command(buffer[body].to_vec()));
                    consumed
                }
            };
            buffer.drain(..consumed);
        }
    }
    Ok(())
}

/// A command means the same once it has been written again.
fn check_command(body: &[u8]) {
    let (Ok(command), mut framed) = (Command::parse(body), Vec::new()) else { return };
    command.put(&mut framed);
    let again = frame::take_frame(&mut &framed[..]).map(|frame| Command::parse(frame.body));
    assert_eq!(again.unwrap_or(Ok(Command::Unknown)), Ok(command));
}
