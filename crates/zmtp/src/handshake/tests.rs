use super::*;
use crate::{Limits, SocketType};

const LIMITS: Limits = Limits { message: 1000, parts: 9, command: 99 };

struct End {
    handshake: Handshake,
    /// What it has sent, and the other end has not taken.
    out: Vec<u8>,
    shown: Option<Credentials>,
    done: Option<Box<Established>>,
}

fn end(socket_type: SocketType, mechanism: Mechanism, seed: u8) -> End {
    let ours = Metadata { socket_type, extension: None };
    let mut out = Vec::new();
    End {
        handshake: Handshake::start(ours, &[seed], mechanism, [seed; 144], &mut out),
        out,
        shown: None,
        done: None,
    }
}

/// Lets the two talk, with one more byte arriving at a time. `alter` sees the client's bytes.
fn shake(
    client: Mechanism,
    server: Mechanism,
    mut alter: impl FnMut(&mut u8),
) -> Result<[End; 2], ProtocolError> {
    let mut ends = [end(SocketType::Dealer, client, 1), end(SocketType::Router, server, 2)];
    let mut inputs = [Vec::new(), Vec::new()];
    for turn in (0..2).cycle().take(2000) {
        if !ends[1 - turn].out.is_empty() {
            let byte = inputs[turn].push_mut(ends[1 - turn].out.remove(0));
            if turn == 1 {
                alter(byte);
            }
        }
        let (End { handshake, out, shown, done: done @ None }, mut input) =
            (&mut ends[turn], &inputs[turn][..])
        else {
            continue;
        };
        match handshake.advance(&mut input, out)? {
            Step::Wait => {}
            Step::Ask(credentials) => {
                *shown = Some(credentials);
                handshake.admit();
            }
            Step::Done(established) => *done = Some(established),
        }
        inputs[turn] = input.to_vec();
    }
    Ok(ends)
}

fn curve_pair(server: Key) -> (Mechanism, Mechanism) {
    (
        Mechanism::CurveClient { secret: [3; 32], server: curve::public_key(&server) },
        Mechanism::CurveServer { secret: [4; 32] },
    )
}

#[test]
fn a_greeting_that_is_held_back_goes_on_once_the_peer_has_sent_its_version() {
    let whole = end(SocketType::Pub, Mechanism::Null, 1).out;
    let End { mut handshake, mut out, .. } = end(SocketType::Pub, Mechanism::Null, 1);
    handshake.hold_back(&mut out);
    for (arrived, sent) in [(0, 11), (10, 11), (11, 64), (12, 64)] {
        assert!(matches!(handshake.advance(&mut &whole[..arrived], &mut out), Ok(Step::Wait)));
        assert_eq!(out, whole[..sent]);
    }
}

#[test]
fn each_mechanism_completes_byte_by_byte_and_shows_its_credentials() {
    let user = b"joe".to_vec();
    let password = b"secret".to_vec();
    for ((client, server), credentials) in [
        ((Mechanism::Null, Mechanism::Null), Credentials::None),
        (
            (
                Mechanism::PlainClient { user: user.clone(), password: password.clone() },
                Mechanism::PlainServer,
            ),
            Credentials::Plain { user, password },
        ),
        (curve_pair([4; 32]), Credentials::Curve(curve::public_key(&[3; 32]))),
    ] {
        let [client, server] = shake(client, server, |_| {}).unwrap();
        assert!(server.shown == Some(credentials));
        assert_eq!(
            [client, server].map(|end| end.done.unwrap().properties.identity().to_vec()),
            [[2], [1]]
        );
    }
}

#[test]
fn curve_fails_with_the_wrong_server_key_or_any_altered_byte() {
    let (client, server) = curve_pair([5; 32]);
    assert_eq!(shake(client, server, |_| {}).err(), Some(ProtocolError::Cryptographic("HELLO")));
    for target in (greeting::LEN..560).step_by(7) {
        let (client, server) = curve_pair([4; 32]);
        let mut at = 0..;
        let outcome = shake(client, server, |byte| *byte ^= u8::from(at.next() == Some(target)));
        assert!(!outcome.is_ok_and(|[_, server]| server.done.is_some()), "byte {target}");
    }
}

/// Returns the client's ciphers and the server's.
fn ciphers() -> [(Encrypter, Decrypter); 2] {
    let (client, server) = curve_pair([4; 32]);
    shake(client, server, |_| {}).unwrap().map(|end| end.done.unwrap().ciphers.unwrap())
}

#[test]
fn a_curve_frame_cannot_be_removed_or_reflected() {
    for (removed, from) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
        let mut ends = ciphers();
        let mut sealed = [const { Vec::new() }; 3];
        sealed.iter_mut().for_each(|frame| ends[from].0.put(0, b"x", frame));
        assert!(ends[from].1.open(&mut sealed[from].clone(), LIMITS).is_err());
        sealed[removed].clear();
        let outcome = ends[1 - from].1.open(&mut sealed.concat(), LIMITS);
        assert_eq!(outcome, Err(ProtocolError::OutOfSequence));
    }
}

#[test]
fn a_peer_cannot_state_its_own_address_or_user() {
    let mut pusher = end(SocketType::Push, Mechanism::Null, 1);
    let mut claims = Vec::new();
    for name in ["User-Id", "peer-address", "X-Own"] {
        claims.extend([&[name.len() as u8], name.as_bytes(), b"\0\0\0\x01x"].concat());
    }
    command::put(&mut pusher.out, "READY", &claims, &pusher.handshake.metadata);
    let End { mut handshake, mut out, .. } = end(SocketType::Pull, Mechanism::Null, 2);
    let input = &mut &pusher.out[..];
    handshake.advance(input, &mut out).unwrap();
    handshake.admit();
    let Ok(Step::Done(done)) = handshake.advance(input, &mut out) else { panic!("it is not done") };
    let names = Vec::from_iter(done.properties.iter().map(|(name, _)| name));
    assert_eq!(names, [&b"X-Own"[..], b"Socket-Type"]);
}

#[test]
fn a_plain_welcome_is_empty() {
    let client = Mechanism::PlainClient { user: Vec::new(), password: Vec::new() };
    let End { mut handshake, mut out, .. } = end(SocketType::Sub, client, 1);
    let mut input = end(SocketType::Pub, Mechanism::PlainServer, 2).out;
    command::put(&mut input, "WELCOME", b"x", &[]);
    let outcome = handshake.advance(&mut &input[..], &mut out);
    assert_eq!(outcome.err(), Some(ProtocolError::Malformed("PLAIN WELCOME")));
}

#[test]
fn curve_frames_open_once_however_they_are_cut() {
    let [(mut encrypter, _), (_, mut decrypter)] = ciphers();
    let mut plain = Vec::new();
    let mut sealed = Vec::new();
    for (flags, len) in [(frame::MORE, 0), (0, 230), (COMMAND, 5), (0, 1000)] {
        frame::put(&mut plain, flags, &vec![7; len]);
        encrypter.put(flags, &vec![7; len], &mut sealed);
    }
    let mut buffer = Vec::new();
    let mut opened = 0;
    for piece in sealed.chunks(41) {
        buffer.extend(piece);
        let (frames, rest, _) = decrypter.open(&mut buffer[opened..], LIMITS).unwrap();
        opened += frames;
        buffer.truncate(opened + rest);
    }
    assert_eq!(
        (buffer, decrypter.open(&mut sealed, LIMITS)),
        (plain, Err(ProtocolError::OutOfSequence))
    );
}

#[test]
fn each_refusal_names_its_cause() {
    let outcome = |mut input: &[u8]| {
        let End { mut handshake, mut out, .. } = end(SocketType::Sub, Mechanism::Null, 0);
        handshake.advance(&mut input, &mut out)?;
        handshake.admit();
        handshake.advance(&mut input, &mut out)
    };
    let text = |input: &[u8]| outcome(input).err().unwrap().to_string();
    let after_greeting =
        |bytes: &[u8]| [&end(SocketType::Pub, Mechanism::Null, 0).out, bytes].concat();
    assert_eq!(text(b"G"), "the peer does not speak ZMTP 3");
    assert!(text(b"\xff\0\0\0\0\0\0\0\x01\x7f\x01").contains("older than 3.0"));
    assert!(text(b"\x01\0").contains("too old"));
    assert!(text(&end(SocketType::Pub, Mechanism::PlainServer, 0).out).contains("uses the PLAIN"));
    let mut padded = after_greeting(b"");
    padded[31] = b'X';
    assert!(text(&padded).contains("security mechanism"));
    assert_eq!(
        text(&after_greeting(b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03SUB")),
        "a SUB socket cannot talk to a SUB socket"
    );
    assert!(text(&after_greeting(b"\x06\x7f\0\0\0\0\0\0\0")).contains("over the limit"));
    assert!(text(&after_greeting(b"\x04\x09\x05ERROR\x02\x1b[")).ends_with("\\x1b["));

    for (version, is_zmtp_3_0) in [([3, 0], true), ([3, 2], false), ([4, 0], false)] {
        let mut input = after_greeting(b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03PUB");
        input[10..12].copy_from_slice(&version);
        assert!(
            matches!(outcome(&input), Ok(Step::Done(done)) if done.negotiated.is_zmtp_3_0 == is_zmtp_3_0)
        );
    }
}
