//! The real libzmq at the other end of `epgm://` and `pgm://`.

use fanwire::*;
use fanwire_testkit::{Host, Zmq, isolated};

use crate::multicast::{ODATA, RDATA, fast, member, packet, sender};
use crate::support::*;

pub fn stock(host: &Host, kind: &str) -> Zmq {
    stock_on("epgm", host, kind)
}

fn stock_on(scheme: &str, host: &Host, kind: &str) -> Zmq {
    let endpoint = format!("{scheme}://{};239.192.1.1:5555", host.address());
    let mut stock =
        Zmq::start_on(host, &format!("{kind} connect {endpoint} RATE=40000 RECOVERY_IVL=20000"));
    if kind == "SUB" {
        stock.subscribe("");
        eventually(|| host.sh("ip maddr").contains("239.192.1.1"));
    }
    stock
}

/// libzmq has to have heard a source before it asks for repairs.
pub fn introduce(publisher: &mut Publisher, stock: &mut Zmq) {
    publisher.send("hello").unwrap();
    assert_eq!(stock.recv(), [b"hello"]);
}

fn gentle() -> Options {
    fast().rate(20_000_000).unwrap().recovery(PATIENCE).unwrap()
}

#[test]
fn libzmq_gets_every_message_in_order_with_5_percent_loss_in_both_directions() {
    isolated(|lab| {
        for scheme in ["epgm", "pgm"] {
            let (here, there) = (lab.host(), lab.host());
            let mut stock = stock_on(scheme, &there, "SUB");
            let (mut publisher, _) =
                here.run(|| publisher(gentle(), &GROUP.replace("epgm", scheme)));
            introduce(&mut publisher, &mut stock);
            [&here, &there].into_iter().for_each(|host| host.lose(50));
            let messages = assortment(7, 500);
            messages.iter().for_each(|message| publisher.send(Multipart(message)).unwrap());
            messages.iter().for_each(|message| assert!(stock.recv() == *message));
            assert!(publisher.stats().unwrap().peers[0].repairs > 0);
        }
    });
}

#[test]
fn every_message_comes_from_libzmq_in_order_with_5_percent_loss_in_both_directions() {
    isolated(|lab| {
        for scheme in ["epgm", "pgm"] {
            let (here, there) = (lab.host(), lab.host());
            let mut member =
                here.run(|| subscriber(Options::new(), GROUP.replace("epgm", scheme), &[""]));
            let mut stock = stock_on(scheme, &there, "PUB");
            stock.send(&["hello"]);
            assert_eq!(text(&mut member), "hello");
            [&here, &there].into_iter().for_each(|host| host.lose(50));
            let messages = assortment(8, 500);
            messages.iter().for_each(|message| stock.send(message));
            messages.iter().for_each(|message| assert!(parts(&mut member) == *message));
            assert!(member.stats().unwrap().peers[0].repairs > 0);
        }
    });
}

#[test]
fn eight_subscribers_three_of_them_libzmq_get_everything_with_no_rate_set() {
    isolated(|lab| {
        let hosts = [(); 9].map(|()| lab.host());
        let mut stocks = [1, 2, 3].map(|index| stock(&hosts[index], "SUB"));
        let mut members = [4, 5, 6, 7, 8]
            .map(|index| member(&hosts[index], Options::new().peer_repair(index > 6)));
        let mut publisher = sender(&hosts[0], fast().recovery(PATIENCE).unwrap());
        publisher.wait_for_subscribers("", 5, PATIENCE).unwrap();
        publisher.send("hello").unwrap();
        stocks.iter_mut().for_each(|stock| assert_eq!(stock.recv(), [b"hello"]));
        members.iter_mut().for_each(|member| assert_eq!(text(member), "hello"));
        for per_mille in [10, 50, 200] {
            hosts.iter().for_each(|host| host.heal());
            hosts.iter().for_each(|host| host.lose(per_mille));
            let messages = assortment(per_mille.into(), 500);
            messages.iter().for_each(|message| publisher.send(Multipart(message)).unwrap());
            for stock in stocks.iter_mut().filter(|_| per_mille < 200) {
                messages.iter().for_each(|message| assert!(stock.recv() == *message));
            }
            for member in &mut members {
                messages.iter().for_each(|message| assert!(parts(member) == *message));
            }
        }
    });
}

#[test]
fn the_rate_follows_libzmqs_naks_down_to_a_narrow_link() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        there.cap(Some(20));
        let (mut stock, mut publisher) =
            (stock(&there, "SUB"), sender(&here, fast().recovery(PATIENCE).unwrap()));
        introduce(&mut publisher, &mut stock);
        // On a busy machine, a whole round can be out before the first NAK comes.
        let is_slowed = (0..5).any(|round| {
            let numbers = round * 1000..(round + 1) * 1000;
            numbers.clone().for_each(|number| publisher.send(numbered(number, 5000)).unwrap());
            let rates = numbers.map(|expected| {
                assert_eq!(number(&stock.recv()[0]), expected);
                publisher.stats().unwrap().peers[0].rate.unwrap()
            });
            rates.min().unwrap() < 60_000_000
        });
        assert!(is_slowed);
    });
}

#[test]
fn a_gap_from_libzmq_is_of_unknown_size() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        [ODATA, RDATA].into_iter().for_each(|kind| here.drop_incoming(&packet(kind, 2)));
        let mut member = member(&here, Options::new().recovery(100 * MS).unwrap());
        let mut stock = stock(&there, "PUB");
        stock.send(&["before"]);
        assert_eq!(text(&mut member), "before");
        stock.send(&[&b"torn"[..], &[0; 5000], b"apart"]);
        stock.send(&["after"]);
        assert_eq!(gap(&mut member).lost(), None);
        assert_eq!(text(&mut member), "after");
    });
}

#[test]
fn repairs_work_when_libzmq_is_the_first_to_share_the_port() {
    share_the_port(true);
}

#[test]
fn repairs_work_when_libzmq_is_the_last_to_share_the_port() {
    share_the_port(false);
}

/// The kernel gives all of a receiver's NAKs to one socket on the publishers' host.
fn share_the_port(stock_first: bool) {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        let (mut listener, mut member) = (stock(&there, "SUB"), member(&there, Options::new()));
        let early = stock_first.then(|| stock(&here, "PUB"));
        let _neighbour = crate::multicast::member(&here, Options::new());
        let mut publishers = [(); 3].map(|()| sender(&here, gentle()));
        let mut stock = early.unwrap_or_else(|| stock(&here, "PUB"));
        there.drop_incoming(&packet(ODATA, 1));
        for word in ["hello", "repaired"] {
            publishers.iter_mut().for_each(|publisher| publisher.send(word).unwrap());
            stock.send(&[word]);
            for _ in 0..4 {
                assert_eq!(listener.recv(), [word.as_bytes()]);
                assert_eq!(text(&mut member), word);
            }
        }
    });
}
