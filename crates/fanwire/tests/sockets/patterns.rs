//! The sockets that give each message to one peer.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use fanwire::*;

use crate::support::*;

pub fn words(message: Message<'_>) -> String {
    String::from_utf8(message.parts().collect::<Vec<_>>().join(&b' ')).unwrap()
}

#[test]
fn pairs_exchange_messages_of_every_shape_on_every_transport_and_turn_a_third_away() {
    for endpoint in transports() {
        let (mut one, mut other, third) =
            (Pair::new().unwrap(), Pair::new().unwrap(), Pair::new().unwrap());
        let (monitor, bound) = (one.monitor().unwrap(), one.bind(endpoint).unwrap());
        other.connect(&bound).unwrap();
        for message in assortment(1, 300) {
            other.send(Multipart(&message)).unwrap();
            let echo = one.recv_timeout(PATIENCE).unwrap().into_owned();
            one.send(&echo).unwrap();
            assert!(other.recv_timeout(PATIENCE).unwrap().parts().eq(&message));
        }
        third.connect(&bound).unwrap();
        event(&monitor, |event| event.to_string().contains("this is a second").then_some(()));
    }
}

#[test]
fn a_pusher_deals_in_turn_also_to_pullers_that_start_later() {
    let names = [(); 3].map(|()| format!("inproc://{}", fastrand::u64(..)));
    let mut pusher = Pusher::new().unwrap();
    assert!(matches!(pusher.try_send("nobody"), Err(Error::Full)));
    names.iter().for_each(|name| pusher.connect(name).unwrap());
    (0..3000).for_each(|number| pusher.send(numbered(number, 64)).unwrap());
    for (first, name) in (0..).zip(names) {
        let mut puller = Puller::new().unwrap();
        puller.bind(name).unwrap();
        for expected in (first..3000).step_by(3) {
            assert_eq!(number(puller.recv_timeout(PATIENCE).unwrap().first()), expected);
        }
    }
}

#[test]
fn a_pusher_waits_for_room_passes_over_a_full_peer_and_drops_nothing() {
    let mut pusher = Pusher::with_options(cramped(10_000)).unwrap();
    let bound = pusher.bind(TCP).unwrap();
    let [mut stuck, mut busy] = [(); 2].map(|()| Puller::with_options(cramped(10_000)).unwrap());
    stuck.connect(&bound).unwrap();
    pusher.send(numbered(0, 1000)).unwrap();
    let sent = (1..)
        .find(|&number| pusher.send_timeout(numbered(number, 1000), 100 * MS).is_err())
        .unwrap();
    busy.connect(&bound).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| (0..4050).for_each(|_| pusher.send([0; 1000]).unwrap()));
        (0..4000).for_each(|_| assert!(busy.recv_timeout(PATIENCE).is_ok()));
        (0..sent).for_each(|expected| {
            assert_eq!(number(stuck.recv_timeout(PATIENCE).unwrap().first()), expected)
        });
    });
    assert_eq!(pusher.stats().unwrap().lost, 0);
}

#[test]
fn closing_waits_for_a_peer_that_is_yet_to_come_and_says_what_went_unsent() {
    let name = format!("inproc://{}", fastrand::u64(..));
    let send = |linger| {
        let mut pusher = Pusher::with_options(Options::new().linger(Some(linger))).unwrap();
        pusher.connect(&name).unwrap();
        pusher.send("late").unwrap();
        pusher
    };
    assert_eq!(send(20 * MS).close().unwrap().unsent, 1);
    let (pusher, mut puller) = (send(PATIENCE), Puller::new().unwrap());
    let closing = thread::spawn(|| pusher.close().unwrap());
    puller.bind(&name).unwrap();
    assert_eq!(words(puller.recv_timeout(PATIENCE).unwrap()), "late");
    assert!(closing.join().unwrap().is_complete());
}

#[test]
fn what_is_queued_for_a_connect_outlasts_a_restart_of_its_peer() {
    let (mut dealer, mut first) = (Dealer::new().unwrap(), Dealer::new().unwrap());
    let (monitor, bound) = (dealer.monitor().unwrap(), first.bind("ipc://*").unwrap());
    dealer.connect(&bound).unwrap();
    dealer.send("one").unwrap();
    assert_eq!(words(first.recv_timeout(PATIENCE).unwrap()), "one");
    drop(first);
    disconnected(&monitor);
    dealer.send("two").unwrap();
    let mut second = Dealer::new().unwrap();
    second.bind(&bound).unwrap();
    assert_eq!(words(second.recv_timeout(PATIENCE).unwrap()), "two");
}

#[test]
fn requests_and_replies_take_turns_and_find_their_way_through_a_router_and_a_dealer() {
    let (mut front, mut back, mut replier) =
        (Router::new().unwrap(), Dealer::new().unwrap(), Replier::new().unwrap());
    let bound = front.bind(TCP).unwrap();
    replier.connect(back.bind(TCP).unwrap()).unwrap();
    assert!(matches!(replier.send("unasked"), Err(Error::OutOfTurn)));
    let mut requesters = ["a", "b"].map(|name| {
        let mut requester = Requester::new().unwrap();
        requester.connect(&bound).unwrap();
        assert!(matches!(requester.try_recv(), Err(Error::OutOfTurn)));
        requester.send((name, "?")).unwrap();
        assert!(matches!(requester.send("again"), Err(Error::OutOfTurn)));
        requester
    });
    for _ in 0..2 {
        let (peer, request) = front.recv_timeout(PATIENCE).unwrap();
        back.send(Multipart(
            [peer.as_ref()].into_iter().chain(request.parts()).collect::<Vec<_>>(),
        ))
        .unwrap();
        let question = words(replier.recv_timeout(PATIENCE).unwrap());
        replier.send(question.replace('?', "!")).unwrap();
        let reply: Vec<_> = back.recv_timeout(PATIENCE).unwrap().parts().collect();
        front.send(reply[0], Multipart(&reply[1..])).unwrap();
    }
    assert_eq!(
        requesters.each_mut().map(|requester| words(requester.recv_timeout(PATIENCE).unwrap())),
        ["a !", "b !"]
    );
}

#[test]
fn a_requester_takes_only_a_well_formed_reply_from_the_peer_that_it_asked() {
    let mut requester = Requester::with_options(Options::new().routing_id("me").unwrap()).unwrap();
    let [mut asked, mut other] = [(); 2].map(|()| Router::new().unwrap());
    let monitor = other.monitor().unwrap();
    [&asked, &other]
        .into_iter()
        .for_each(|router| requester.connect(router.bind(TCP).unwrap()).unwrap());
    requester.send("?").unwrap();
    assert_eq!(asked.recv_timeout(PATIENCE).unwrap().0.as_ref(), b"me");
    connected(&monitor);
    other.send("me", ("", "forged")).unwrap();
    asked.send("me", "no delimiter").unwrap();
    eventually(|| requester.stats().unwrap().received == 2);
    asked.send("me", ("", "true")).unwrap();
    assert_eq!(words(requester.recv_timeout(PATIENCE).unwrap()), "true");
}

#[test]
fn a_requester_that_awaits_no_reply_notices_that_a_talkative_peer_has_gone() {
    for asks_first in [false, true] {
        let options = Options::new().routing_id("me").unwrap().queue_bytes(1).unwrap();
        let mut requester = Requester::with_options(options).unwrap();
        let mut router = Router::new().unwrap();
        let (monitor, routers_events) = (requester.monitor().unwrap(), router.monitor().unwrap());
        let endpoint = router.bind(TCP).unwrap();
        requester.connect(&endpoint).unwrap();
        connected(&routers_events);
        if asks_first {
            requester.send("?").unwrap();
            router.recv_timeout(PATIENCE).unwrap();
        }
        (0..10).for_each(|_| router.send("me", ("", &[b'!'; 100_000][..])).unwrap());
        if asks_first {
            requester.recv_timeout(PATIENCE).unwrap();
        }
        router.close().unwrap();
        assert_eq!(disconnected(&monitor).1, Reason::Closed);

        // The next request goes to the peer's successor, and not into the dead connection.
        let mut replier = Replier::new().unwrap();
        replier.bind(&endpoint).unwrap();
        requester.send("next").unwrap();
        assert_eq!(words(replier.recv_timeout(PATIENCE).unwrap()), "next");
        replier.send("answer").unwrap();
        assert_eq!(words(requester.recv_timeout(PATIENCE).unwrap()), "answer");
    }
}

#[test]
fn a_router_says_when_it_cannot_send_and_keeps_a_name_for_its_first_holder() {
    let mut router = Router::with_options(cramped(10_000)).unwrap();
    let (monitor, bound) = (router.monitor().unwrap(), router.bind(TCP).unwrap());
    assert!(matches!(router.send("joe", "hello"), Err(Error::Unroutable)));
    let joe = || {
        Dealer::with_options(cramped(10_000).routing_id("joe").unwrap())
            .inspect(|dealer| dealer.connect(&bound).unwrap())
            .unwrap()
    };
    let mut first = joe();
    connected(&monitor);
    let _second = joe();
    event(&monitor, |event| event.to_string().contains("has its routing id").then_some(()));
    let full = (0..100_000).find_map(|number| router.send("joe", numbered(number, 1000)).err());
    assert!(matches!(full, Some(Error::Full)));
    assert_eq!(number(first.recv_timeout(PATIENCE).unwrap().first()), 0);
}

#[test]
fn a_stream_socket_talks_to_plain_tcp_and_closes_after_its_last_bytes() {
    let mut stream = StreamSocket::new().unwrap();
    let mut client =
        TcpStream::connect(&stream.bind(TCP).unwrap().as_ref()["tcp://".len()..]).unwrap();
    client.write_all(b"GET").unwrap();
    let mut next =
        || stream.recv_timeout(PATIENCE).map(|(peer, bytes)| (peer, bytes.to_vec())).unwrap();
    let ((peer, hello), (_, request)) = (next(), next());
    assert_eq!((&hello[..], &request[..]), (&b""[..], &b"GET"[..]));
    stream.send(&peer, vec![7; 5_000_000]).unwrap();
    stream.send(&peer, "").unwrap();
    let mut answer = Vec::new();
    client.read_to_end(&mut answer).unwrap();
    assert!(answer == vec![7; 5_000_000]);
}

#[test]
fn options_and_endpoints_that_would_do_nothing_are_refused() {
    let said = |error: Error, cause| assert!(error.to_string().contains(cause), "{error}");
    said(
        Pusher::with_options(Options::new().overflow(Overflow::DropOldest)).unwrap_err(),
        "unset on a PUSH",
    );
    said(
        Puller::with_options(Options::new().routing_id("x").unwrap()).unwrap_err(),
        "unset on a PULL",
    );
    said(
        StreamSocket::with_options(Options::new().plain_server()).unwrap_err(),
        "unset on a STREAM",
    );
    said(Dealer::new().unwrap().connect(GROUP).unwrap_err(), "for publishers and subscribers");
}

#[test]
fn a_peer_that_comes_between_two_sends_does_not_take_the_next_turn() {
    let mut pusher = Pusher::new().unwrap();
    let (bound, monitor) = (pusher.bind(TCP).unwrap(), pusher.monitor().unwrap());
    let mut pullers = ["a", "b"].map(|message| {
        let puller = Puller::new().unwrap();
        puller.connect(&bound).unwrap();
        connected(&monitor);
        pusher.send(message).unwrap();
        puller
    });
    pusher.send("c").unwrap();
    for (puller, message) in [(0, b"a"), (0, b"b"), (1, b"c")] {
        assert_eq!(pullers[puller].recv_timeout(PATIENCE).unwrap().first(), message);
    }
}
