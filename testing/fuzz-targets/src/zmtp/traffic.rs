//! Messages and commands after the handshake, in the clear or under CURVE.

use std::time::Duration;

use fanwire_zmtp::curve::Decrypter;
use fanwire_zmtp::frame::{self, COMMAND, MORE};
use fanwire_zmtp::{Command, Gap, Item, Limits, ProtocolError, Scanner};

use super::handshake::Ciphers;
use super::{checked_messages, reads};
use crate::{Choices, Unstructured, assert_printable};

/// The topics include the empty one for envelopes, and subscriptions in ZMTP 3.0's form.
pub(crate) const TOPICS: [&[u8]; 8] = [b"", b"", b"a", b"ab", b"abc", b"\x01", b"\x01a", b"\0a"];

#[derive(Debug, PartialEq)]
enum Event {
    Message(Vec<Vec<u8>>),
    Command(Vec<u8>),
}

/// Some frames, each as its flags and its body.
pub(crate) fn frames(input: &mut Unstructured<'_>) -> Vec<(u8, Vec<u8>)> {
    let topic = input.pick(&TOPICS);
    let mut framed = Vec::new();
    let command = match input.below(20) {
        0 | 1 => Command::Subscribe(topic),
        2 if input.one_in(2) => Command::Renew { read: input.boundary_value(), prefix: topic },
        2 => Command::Subscribe(input.bytes_up_to(40)),
        3 => Command::Cancel(topic),
        4 => Command::Ping {
            ttl: Some(Duration::from_millis(input.boundary_value())),
            context: topic,
        },
        5 => Command::Gap(Gap::Exact(input.boundary_value())),
        6 => Command::Gap(Gap::AtMost(input.boundary_value())),
        7 => Command::Beat { dropped: input.boundary_value() },
        8 => input.pick(&[
            Command::Bye,
            Command::Gap(Gap::Unknown),
            Command::Pong(topic),
            Command::Error(topic),
        ]),
        9..=11 => return vec![(MORE, topic.into())],
        _ => {
            let body = [topic, &vec![input.byte(); input.size(400)]].concat();
            return vec![(0, body); input.pick(&[1, 1, 2, 9])];
        }
    };
    command.put(&mut framed);
    let mut body = frame::take_frame(&mut &framed[..]).unwrap().body.to_vec();
    if input.one_in(8) {
        input.mutate(&mut body);
    }
    vec![(COMMAND, body)]
}

pub(super) fn run(ciphers: Option<Ciphers>, input: &mut Unstructured<'_>) {
    let limits = Limits {
        message: input.pick(&[1 << 30, 300, 10, usize::MAX]),
        parts: input.pick(&[1000, 3, 1]),
        command: input.pick(&[1 << 16, 40]),
    };
    let (mut encrypter, decrypters) = ciphers.unzip();
    let mut stream = Vec::new();
    let mut sent = Vec::new();
    let mut parts = Vec::new();
    for (flags, body) in (0..input.size(32)).flat_map(|_| frames(input)) {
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
    let is_changed = input.one_in(2);
    if is_changed {
        input.mutate(&mut stream);
    }

    let [first, second] = decrypters.map_or([None, None], |both| both.map(Some));
    let mut whole = Vec::new();
    let mut cut = Vec::new();
    let outcome = scan([&stream[..]].into_iter(), first, limits, &mut whole);
    let other = scan(reads(&stream, input), second, limits, &mut cut);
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
    let mut scanner = Scanner::new(limits);
    let mut buffer = Vec::new();
    let mut sealed = Vec::new();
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

/// Checks that a command means the same after being parsed and written again.
fn check_command(body: &[u8]) {
    let (Ok(command), mut framed) = (Command::parse(body), Vec::new()) else { return };
    command.put(&mut framed);
    let again = frame::take_frame(&mut &framed[..]).map(|frame| Command::parse(frame.body));
    assert_eq!(again.unwrap_or(Ok(Command::Unknown)), Ok(command));
}
