//! Radios and dishes, on connections and on `udp://`.

use std::net::UdpSocket;

use fanwire::*;
use fanwire_testkit::isolated;

use crate::support::*;

fn next(dish: &mut Dish) -> [Vec<u8>; 2] {
    let message = dish.recv_timeout(PATIENCE).unwrap().message().unwrap();
    Vec::from_iter(message.parts().map(<[u8]>::to_vec)).try_into().unwrap()
}

fn dish_of(group: &str, options: Options) -> Dish {
    let mut dish = Dish::with_options(options).unwrap();
    dish.join(group).unwrap();
    dish
}

#[test]
fn a_group_is_matched_whole_until_it_is_left() {
    for endpoint in transports() {
        let (mut radio, mut dish) = (Radio::new().unwrap(), dish_of("ab", Options::new()));
        dish.connect(radio.bind(&endpoint).unwrap()).unwrap();
        for wanted in ["ab", "a"] {
            radio.wait_for_dishes(wanted, 1, PATIENCE).unwrap();
            ["", "abc", "a", "ab"].iter().for_each(|group| radio.send(group, "body").unwrap());
            assert_eq!(next(&mut dish), [wanted.as_bytes(), b"body"]);
            dish.leave(wanted).unwrap();
            dish.join("a").unwrap();
        }
        assert!(radio.send([0; 256], "").is_err() && dish.join([0; 256]).is_err());
    }
}

#[test]
fn a_slow_dish_is_told_of_each_loss() {
    for endpoint in [TCP, "ws://127.0.0.1:*"] {
        let mut radio = Radio::with_options(cramped(64 << 10)).unwrap();
        let mut dish = dish_of("g", cramped(64 << 10));
        dish.connect(radio.bind(endpoint).unwrap()).unwrap();
        radio.wait_for_dishes("g", 1, PATIENCE).unwrap();
        (0..20_000).for_each(|number| radio.send("g", numbered(number, 1000)).unwrap());
        let (mut expected, mut lost) = (0, 0);
        while expected < 20_000 {
            match dish.recv_timeout(PATIENCE).unwrap() {
                Received::Message(message) => {
                    assert_eq!(number(message.part(1).unwrap()), expected);
                    expected += 1;
                }
                Received::Gap(gap) => {
                    expected += gap.lost().unwrap();
                    lost += gap.lost().unwrap();
                }
            }
        }
        assert!(lost > 0 && expected == 20_000);
        assert_eq!(radio.stats().unwrap().lost, lost);
    }
}

#[test]
fn a_burst_of_mixed_sizes_arrives_as_single_datagrams() {
    isolated(|_| {
        for endpoint in ["udp://127.0.0.1:*", "udp://[::1]:*", "udp://239.192.1.1:5555"] {
            let (mut radio, mut dish) = (Radio::new().unwrap(), dish_of("g", Options::new()));
            radio.connect(dish.bind(endpoint).unwrap()).unwrap();
            // Runs of one size go to the kernel together, and 2,000 bytes are more than a packet holds.
            let sizes = [64, 64, 64, 8, 64, 2000, 2000, 1000, 1000];
            let bodies = Vec::from_iter((0..36).map(|at| numbered(at, sizes[at as usize % 9])));
            for body in &bodies {
                radio.send("g", body).unwrap();
                if body.len() == 8 {
                    radio.send("h", body).unwrap();
                }
            }
            bodies.iter().for_each(|body| assert_eq!(next(&mut dish), [b"g", &body[..]]));
        }
    });
}

#[test]
fn a_malformed_datagram_is_skipped() {
    let mut dish = dish_of("g", Options::new());
    let bound = dish.bind("udp://127.0.0.1:*").unwrap().to_string();
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    for datagram in [&b""[..], b"\xffg", b"\x01gsound"] {
        stranger.send_to(datagram, bound.trim_start_matches("udp://")).unwrap();
    }
    assert_eq!(next(&mut dish), [&b"g"[..], b"sound"]);
}

#[test]
fn udp_refuses_what_it_cannot_do() {
    let endpoint = "udp://127.0.0.1:5555";
    let keyed = Options::new().curve_key(&KeyPair::generate().unwrap());
    let refusals = [
        (Radio::new().unwrap().bind(endpoint).map(drop), "a radio that connects"),
        (Subscriber::new().unwrap().bind(endpoint).map(drop), "have epgm://"),
        (dish_of("g", keyed).bind(endpoint).map(drop), "neither encrypted nor authenticated"),
    ];
    for (outcome, cause) in refusals {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
