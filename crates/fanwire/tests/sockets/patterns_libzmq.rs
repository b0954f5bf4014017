//! Each pattern with the real libzmq at the other end, under each mechanism and in both roles.

use fanwire::*;
use fanwire_testkit::Zmq;

use crate::patterns::words;
use crate::support::*;

/// Our options, and those of libzmq that go with them.
fn mechanisms() -> Vec<(Options, String)> {
    let (ours, theirs) = (KeyPair::from_secret([1; 32]), KeyPair::from_secret([2; 32]));
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let their_keys = format!(
        "CURVE_SECRETKEY=x{} CURVE_PUBLICKEY=x{}",
        hex(&[2; 32]),
        hex(&theirs.public().to_bytes())
    );
    let joe = [Credentials::password("joe", "secret")];
    vec![
        (Options::new(), "IPV6=0".into()),
        (Options::new().plain_client("joe", "secret").unwrap(), "PLAIN_SERVER=1".into()),
        (
            Options::new().plain_server().allow(joe),
            format!("PLAIN_USERNAME=x{} PLAIN_PASSWORD=x{}", hex(b"joe"), hex(b"secret")),
        ),
        (
            Options::new().curve_key(&ours).curve_server_key(theirs.public()).unwrap(),
            format!("{their_keys} CURVE_SERVER=1"),
        ),
        (
            Options::new().curve_key(&ours).allow([theirs.public()]),
            format!("{their_keys} CURVE_SERVERKEY=x{}", hex(&ours.public().to_bytes())),
        ),
    ]
}

/// Runs `body` with our socket and libzmq's, under each mechanism, with each of them binding.
macro_rules! with_stock {
    ($ours:ident: $socket:ident, $stock:ident: $kind:literal, $body:block) => {
        for (index, (options, theirs)) in mechanisms().into_iter().enumerate() {
            for we_bind in [true, false]
                .into_iter()
                .filter(|&we_bind| index == 0 || we_bind == (index % 2 == 0))
            {
                let mut $ours = $socket::with_options(options.clone()).unwrap();
                let place = if we_bind {
                    format!("connect {}", $ours.bind(TCP).unwrap())
                } else {
                    format!("bind {TCP}")
                };
                let mut $stock = Zmq::start(&format!("{} {place} {theirs}", $kind));
                if !we_bind {
                    $ours.connect(&$stock.endpoint).unwrap();
                }
                $body
            }
        }
    };
}

#[test]
fn publish_and_subscribe() {
    with_stock!(publisher: Publisher, stock: "SUB", {
        stock.subscribe("a");
        publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();
        ["b", "a"].into_iter().for_each(|topic| publisher.send((topic, [7; 100_000])).unwrap());
        assert!(stock.recv() == [&b"a"[..], &[7; 100_000]]);
    });
    with_stock!(subscriber: Subscriber, stock: "XPUB", {
        subscriber.subscribe("a").unwrap();
        assert_eq!(stock.recv(), [b"\x01a"]);
        stock.send(&["a", "1"]);
        assert_eq!(text(&mut subscriber), "a 1");
    });
}

#[test]
fn pair() {
    with_stock!(pair: Pair, stock: "PAIR", {
        for message in assortment(3, 150) {
            pair.send(Multipart(&message)).unwrap();
            assert!(stock.recv() == message);
            stock.send(&message);
            assert!(pair.recv_timeout(PATIENCE).unwrap().parts().eq(&message));
        }
    });
}

#[test]
fn push_and_pull() {
    with_stock!(pusher: Pusher, stock: "PULL", {
        (0..1000).for_each(|number| pusher.send(numbered(number, 500)).unwrap());
        (0..1000).for_each(|expected| assert_eq!(number(&stock.recv()[0]), expected));
    });
    with_stock!(puller: Puller, stock: "PUSH", {
        stock.send(&["work", "1"]);
        assert_eq!(words(puller.recv_timeout(PATIENCE).unwrap()), "work 1");
    });
}

#[test]
fn request_and_reply() {
    with_stock!(requester: Requester, stock: "REP", {
        requester.send(("a", "?")).unwrap();
        assert_eq!(stock.recv(), [b"a", b"?"]);
        stock.send(&["!"]);
        assert_eq!(words(requester.recv_timeout(PATIENCE).unwrap()), "!");
    });
    with_stock!(replier: Replier, stock: "REQ", {
        stock.send(&["?"]);
        assert_eq!(words(replier.recv_timeout(PATIENCE).unwrap()), "?");
        replier.send(("a", "!")).unwrap();
        assert_eq!(stock.recv(), [b"a", b"!"]);
    });
}

#[test]
fn dealer_and_router() {
    with_stock!(dealer: Dealer, stock: "ROUTER", {
        dealer.send("?").unwrap();
        let request = stock.recv();
        stock.send(&[&request[0][..], b"!"]);
        assert_eq!((&request[1][..], words(dealer.recv_timeout(PATIENCE).unwrap())), (&b"?"[..], "!".into()));
    });
    with_stock!(router: Router, stock: "DEALER", {
        stock.send(&["?"]);
        let (peer, _) = router.recv_timeout(PATIENCE).unwrap();
        router.send(peer, "!").unwrap();
        assert_eq!(stock.recv(), [b"!"]);
    });
}

#[test]
fn stream() {
    let mut stream = StreamSocket::new().unwrap();
    let mut stock = Zmq::start(&format!("STREAM bind {TCP}"));
    stream.connect(&stock.endpoint).unwrap();
    let (peer, _) = stream.recv_timeout(PATIENCE).unwrap();
    stream.send(&peer, "?").unwrap();
    let (hello, request) = (stock.recv(), stock.recv());
    stock.send(&[&hello[0][..], b"!"]);
    assert_eq!((&request[1][..], stream.recv_timeout(PATIENCE).unwrap().1), (&b"?"[..], &b"!"[..]));
    drop(stock);
    assert_eq!(stream.recv_timeout(PATIENCE).unwrap(), (peer, &b""[..]));
}

#[test]
fn a_wrong_password_or_key_gets_nothing_in_either_direction() {
    let stranger = KeyPair::from_secret([9; 32]);
    let theirs: Vec<_> = mechanisms().into_iter().map(|(_, theirs)| theirs).collect();
    for (options, theirs, cause) in [
        (
            Options::new().plain_client("joe", "guess").unwrap(),
            &theirs[1],
            "refused the connection: 400",
        ),
        (
            Options::new().plain_server().allow([Credentials::password("joe", "other")]),
            &theirs[2],
            "not allowed",
        ),
        (
            Options::new().curve_key(&stranger).curve_server_key(stranger.public()).unwrap(),
            &theirs[3],
            "another security mechanism or key",
        ),
        (
            Options::new()
                .curve_key(&stranger)
                .curve_server_key(KeyPair::from_secret([2; 32]).public())
                .unwrap(),
            &theirs[3],
            "refused the connection: 400",
        ),
        (Options::new().curve_key(&stranger), &theirs[4], "keys do not match"),
        (
            Options::new().curve_key(&KeyPair::from_secret([1; 32])).allow([stranger.public()]),
            &theirs[4],
            "not allowed",
        ),
        (Options::new(), &theirs[3], "mechanism"),
    ] {
        let mut puller = Puller::with_options(options).unwrap();
        let monitor = puller.monitor().unwrap();
        let mut stock = Zmq::start(&format!("PUSH connect {} {theirs}", puller.bind(TCP).unwrap()));
        stock.send(&["secret"]);
        let failure = event(&monitor, |event| {
            matches!(event, Event::HandshakeFailed { .. }).then(|| event.to_string())
        });
        // If our greeting is there first, libzmq sees the other mechanism and closes without a word.
        let mute = cause == "mechanism" && failure.ends_with("it closed its end");
        assert!(failure.contains(cause) || mute, "{cause}: {failure}");
        assert!(puller.try_recv().unwrap().is_none());
    }
}
