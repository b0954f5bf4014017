//! Two doctors, one of them with `--send`.

use std::time::Duration;

use fanwire::{Options, Publisher, Subscriber};
use fanwire_testkit::{Host, Signal, Zmq, isolated};

use super::{Visit, key, repeat};

const GROUP: &str = "epgm://239.1.1.1:5555";

/// It ends as soon as it has judged a sender's probes.
fn listen(host: &Host, endpoint: &str) -> Visit {
    Visit::start(host, &format!("{endpoint} --timeout 30s")).ready()
}

#[test]
fn open_paths_get_no_finding_and_probes_disturb_no_subscriber() {
    isolated(|lab| {
        let (sender, here) = (lab.host(), lab.host());
        for (host, address) in [(&sender, 2), (&here, 3)] {
            host.sh(&format!("ip address add fd00::{address}/64 dev eth0 nodad"));
        }
        let mut stock =
            Zmq::start_on(&here, "SUB connect epgm://10.77.0.3;239.1.1.1:5555 RATE=100000");
        stock.subscribe("");
        let (sealed, mut publisher) = ("epgm://239.1.1.3:5557", Publisher::new().unwrap());
        let keys = [Options::new(), Options::new().key(key("/run/key"))];
        let [mut plain, keyed] = keys.map(|options| Subscriber::with_options(options).unwrap());
        plain.subscribe("").unwrap();
        here.run(|| plain.connect(GROUP).and(keyed.connect(sealed))).unwrap();
        sender.run(|| publisher.bind(GROUP)).unwrap();
        let mut numbers = 0_u32..;
        let _publisher =
            repeat(move || publisher.send(numbers.next().unwrap().to_string()).unwrap());
        let first: u32 = String::from_utf8_lossy(&stock.recv()[0]).parse().unwrap();

        let endpoints = [GROUP, sealed, "pgm://239.1.1.2:5556", "epgm://eth0;[ff15::1]:5558"];
        let listeners = endpoints.map(|endpoint| listen(&here, endpoint));
        let senders =
            endpoints.map(|endpoint| Visit::start(&sender, &format!("{endpoint} --send")));
        for (visit, endpoint) in listeners.into_iter().chain(senders).zip(endpoints.iter().cycle())
        {
            let naks =
                if *endpoint == GROUP { "libzmq's were not tried" } else { "and libzmq's NAKs" };
            visit.finds_nothing().says("needs --hops 1").says("1480 bytes").says(naks);
        }

        let [plain_stats, keyed_stats] = [&plain, &keyed].map(|socket| socket.stats().unwrap());
        for stats in [&plain_stats, &keyed_stats] {
            assert_eq!((stats.bad_datagrams, stats.wrong_key_datagrams), (0, 0));
        }
        assert_eq!((plain_stats.peers.len(), keyed_stats.peers.len()), (1, 0));
        // The probes have ended, so this takes in all that was sent among them, and more.
        let mut last = 0;
        while let Some(received) = plain.try_recv().unwrap() {
            assert_eq!(received.message().expect("no gap").first(), last.to_string().as_bytes());
            last += 1;
        }
        plain.recv_timeout(Duration::from_secs(30)).unwrap();
        (first + 1..=last)
            .for_each(|number| assert_eq!(stock.recv(), [number.to_string().into_bytes()]));
    });
}

#[test]
fn the_hops_that_a_router_needs_are_found() {
    isolated(|lab| {
        let ((_, far), other) = (lab.far_side(), "epgm://239.1.1.2:5556");
        let (short, enough) = (listen(&far, GROUP), listen(&far, other));
        let [short_sender, enough_sender] = [GROUP.into(), format!("{other} --hops 2")]
            .map(|arguments: String| Visit::start(&lab.local(), &format!("{arguments} --send")));
        for visit in [short, short_sender] {
            visit.finds(&["fault too-few-hops"]).says("crosses 1 router,").says("--hops 2");
        }
        for visit in [enough, enough_sender] {
            visit.finds_nothing().says("needs --hops 2");
        }
    });
}

#[test]
fn blocked_paths_and_a_black_hole_are_told_apart() {
    isolated(|lab| {
        let (sender, here, mute) = (lab.host(), lab.host(), lab.host());
        let group = |number: u8| format!("epgm://239.1.1.{number}:555{number}");
        here.drop_incoming("ip daddr 239.1.1.1");
        sender.drop_incoming(&format!("ip saddr {} meta l4proto udp", mute.address()));
        sender.drop_incoming("ip daddr 10.77.0.2 udp dport 5553");
        here.drop_incoming("ip daddr 239.1.1.4 meta length > 1410");
        sender.sh("nft 'table inet out { chain out { type filter hook output priority 0;
                       ip daddr 239.1.1.5 drop; }; }'");
        let send =
            |number, more: &str| Visit::start(&sender, &format!("{} --send {more}", group(number)));

        let [no_naks, no_stock_naks, narrow] =
            [(&mute, 2), (&here, 3), (&here, 4)].map(|(host, number)| listen(host, &group(number)));
        let [unheard, unanswered] = [send(1, "--timeout 1s").ready(), send(2, "")];
        let deaf = Visit::start(&here, &format!("{} --timeout 500ms", group(1)));
        let [no_stock_naks_sender, narrow_sender] = [send(3, ""), send(4, "")];
        send(5, "").finds(&["fault cannot-send"]);

        deaf.finds(&["fault silence"]).says("forward path is blocked");
        unheard.finds(&["fault no-answer"]);
        no_naks.finds(&["fault nak-path-blocked"]).says("back to 10.77.0.2");
        unanswered.0.signal(Signal::INT);
        assert!(unanswered.0.finish().status.success());
        for visit in [no_stock_naks, no_stock_naks_sender] {
            visit.finds(&["warning libzmq-nak-path-blocked"]).says("port 5553");
        }
        for visit in [narrow, narrow_sender] {
            visit.finds(&["fault mtu-black-hole"]).says("that arrived had 1400");
        }
    });
}

#[test]
fn the_endpoints_port_alone_will_do_and_so_will_a_packet_size_that_passes() {
    isolated(|lab| {
        let (sender, here) = (lab.host(), lab.host());
        sender.drop_incoming("udp dport != 5555");
        here.drop_incoming("meta length > 1410");
        let listener = listen(&here, GROUP);
        let prober = Visit::start(&sender, &format!("{GROUP} --send --packet-bytes 1400"));
        for visit in [listener, prober] {
            visit.finds_nothing().says("at port 5555 alone").says("1400 bytes");
        }
    });
}

#[test]
fn a_few_probes_are_not_enough_to_judge_by() {
    isolated(|lab| {
        let here = lab.host();
        // The round's number follows PGM's header, the version, the kind and the session.
        here.drop_incoming("udp dport 5555 @th,240,32 > 3");
        let listener = listen(&here, GROUP);
        Visit::start(&lab.local(), &format!("{GROUP} --send")).finds(&["warning cut-short"]);
        listener.finds(&["warning cut-short"]);
    });
}
