//! Both ends of a WebSocket connection. One end's bytes are changed, and then cut in two different ways.

use bytes::BytesMut;
use fanwire_zmtp::{SocketType, frame, greeting};
use fanwire_zws::{Config, Translator};

use crate::{Choices, Unstructured, assert_printable};

const REQUEST: &str = "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nOrigin: http://a\r\n";

fn config() -> Config {
    let origins = vec!["http://a".into()];
    Config { socket_type: SocketType::Dealer, mechanism: "NULL", routing_id: Vec::new(), origins }
}

pub(crate) fn run(input: &mut Unstructured<'_>) {
    match input.below(3) {
        0 => messages_pass_unchanged(input),
        1 => a_server_reads_a_client(input),
        _ => a_client_reads_a_server(input),
    }
}

fn messages_pass_unchanged(input: &mut Unstructured<'_>) {
    let mut ends = [Translator::client(config(), "ws://a/").unwrap(), Translator::server(config())];
    for _ in 0..2 {
        pass(&mut ends, usize::MAX);
        ends[0].send(&[0; greeting::LEN]);
        ends.swap(0, 1);
    }
    while !input.is_empty() {
        ends.rotate_left(input.below(2));
        let (mut sent, mut received) = (Vec::new(), Vec::new());
        frame::put(
            &mut sent,
            input.pick(&[0, frame::MORE, frame::COMMAND]),
            &vec![input.byte(); input.size(70_000)],
        );
        for piece in sent.chunks(1 + input.size(255).max(sent.len() / 16)) {
            ends[0].send(piece);
            if input.one_in(8) {
                ends[0].ping();
            }
            received.extend(pass(&mut ends, 1 + input.size(255).max(sent.len() / 16)));
        }
        assert!(received == sent);
    }
}

/// Hands the first end's output to the second in pieces, and returns the ZMTP that it makes of that.
fn pass([from, to]: &mut [Translator; 2], piece: usize) -> BytesMut {
    let output = from.output().to_vec();
    from.advance(output.len());
    let (zmtp, is_sound) = read(to, &output, piece);
    assert!(is_sound);
    zmtp
}

fn a_server_reads_a_client(input: &mut Unstructured<'_>) {
    let protocol = input.pick(&["ZWS2.0", "ZWS2.0/NULL", "x, ZWS2.0/CURVE, ZWS2.0"]);
    let upgrade = format!("{REQUEST}Sec-WebSocket-Protocol: {protocol}\r\n\r\n");
    let bytes = with_frames(upgrade.into(), true, input);
    let [whole, cut] = [usize::MAX, 1 + input.size(64)]
        .map(|piece| read(&mut Translator::server(config()), &bytes, piece));
    assert_eq!(whole, cut);
}

fn a_client_reads_a_server(input: &mut Unstructured<'_>) {
    let mut ends = [Translator::client(config(), "ws://a/").unwrap(), Translator::server(config())];
    pass(&mut ends, usize::MAX);
    let bytes = with_frames(ends[1].output().to_vec(), false, input);
    let (zmtp, _) = read(&mut ends[0], &bytes, 1 + input.size(255));
    // A frame's header can grow by a few bytes, and the greeting and a READY are made up.
    assert!(zmtp.len() <= 2 * bytes.len() + 200);
}

/// Appends frames of each kind to an upgrade, and changes some bytes of either.
fn with_frames(mut bytes: Vec<u8>, is_masked: bool, input: &mut Unstructured<'_>) -> Vec<u8> {
    if input.one_in(4) {
        input.mutate(&mut bytes);
    }
    for _ in 0..input.below(12) {
        let payload = [&[input.below(4) as u8], input.bytes_up_to(124)].concat();
        // These are a whole message, the fragments of one, and the control frames.
        let kind = input.pick(&[0x82, 0x82, 0x82, 0x02, 0x00, 0x80, 0x89, 0x8a, 0x88]);
        let mut frame = vec![kind, payload.len() as u8 | u8::from(is_masked) << 7];
        frame.extend([0; 4].iter().filter(|_| is_masked).chain(&payload));
        if input.one_in(6) {
            input.mutate(&mut frame);
        }
        bytes.extend(frame);
    }
    bytes
}

/// Returns the ZMTP that some bytes become, and whether they were sound.
fn read(end: &mut Translator, bytes: &[u8], piece: usize) -> (BytesMut, bool) {
    let mut zmtp = BytesMut::new();
    let outcome = bytes.chunks(piece).try_for_each(|piece| end.receive(piece, &mut zmtp));
    (zmtp, outcome.map_err(assert_printable).is_ok())
}
