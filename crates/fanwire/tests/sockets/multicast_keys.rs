//! Encrypted groups.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::fs::PermissionsExt;

use fanwire::*;
use fanwire_testkit::isolated;

use crate::multicast::{fast, member, sender};
use crate::multicast_libzmq::{introduce, stock};
use crate::support::*;

pub fn keyed(options: Options, byte: u8) -> Options {
    options.key(SharedKey::from_bytes([byte; 32]))
}

fn refusal(monitor: &Monitor) -> Reason {
    event(
        monitor,
        |event| if let Event::Refused { reason, .. } = event { Some(reason) } else { None },
    )
}

#[test]
fn everything_arrives_through_loss_and_across_a_restart_on_each_carriage() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        [&here, &there].into_iter().for_each(|host| host.lose(50));
        for endpoint in [GROUP, "pgm://239.192.1.1:5555"] {
            let mut member = there.run(|| subscriber(keyed(Options::new(), 1), endpoint, &[""]));
            for seed in 0..2 {
                let (mut publisher, _) = here.run(|| publisher(keyed(fast(), 1), endpoint));
                let messages = assortment(seed, 500);
                messages.iter().for_each(|message| publisher.send(Multipart(message)).unwrap());
                messages.iter().for_each(|message| assert!(parts(&mut member) == *message));
                publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
            }
        }
    });
}

#[test]
fn a_wrong_or_missing_key_is_named_and_counted() {
    isolated(|lab| {
        for (sending, receiving, reason) in [
            (keyed(fast(), 1), keyed(Options::new(), 2), Reason::WrongKey),
            (keyed(fast(), 1), Options::new(), Reason::MissingKey),
            (fast(), keyed(Options::new(), 1), Reason::NotEncrypted),
        ] {
            let mut member = member(&lab.local(), receiving);
            let (monitor, mut publisher) =
                (member.monitor().unwrap(), sender(&lab.local(), sending));
            publisher.send("secret").unwrap();
            assert_eq!(refusal(&monitor), reason);
            eventually(|| member.stats().unwrap().wrong_key_datagrams >= 4);
            assert!(member.try_recv().unwrap().is_none() && monitor.try_recv().is_none());
        }
    });
}

#[test]
fn a_recording_shows_nothing_and_its_replay_is_refused_by_old_and_new_members() {
    isolated(|lab| {
        let spy = lab
            .host()
            .run(|| {
                UdpSocket::bind("0.0.0.0:5555").inspect(|spy| {
                    spy.join_multicast_v4(&Ipv4Addr::new(239, 192, 1, 1), &Ipv4Addr::UNSPECIFIED)
                        .unwrap()
                })
            })
            .unwrap();
        let mut old = member(&lab.local(), keyed(Options::new(), 1));
        let mut publisher = sender(&lab.local(), keyed(fast(), 1));
        publisher.send("attack at dawn").unwrap();
        assert_eq!(text(&mut old), "attack at dawn");
        drop(publisher);
        spy.set_nonblocking(true).unwrap();
        let mut buffer = [0; 1500];
        let tape: Vec<_> =
            std::iter::from_fn(|| spy.recv(&mut buffer).ok().map(|len| buffer[..len].to_vec()))
                .collect();
        assert!(tape.len() > 4 && !tape.concat().windows(6).any(|bytes| bytes == b"attack"));

        let new = member(&lab.local(), keyed(Options::new(), 1));
        let monitors = [&old, &new].map(|member| member.monitor().unwrap());
        tape.iter().for_each(|packet| assert!(spy.send_to(packet, "239.192.1.1:5555").is_ok()));
        assert_eq!(monitors.each_ref().map(refusal), [Reason::Replayed, Reason::Unproven]);
        for mut member in [old, new] {
            eventually(|| member.stats().unwrap().replayed_datagrams == tape.len() as u64);
            assert!(member.try_recv().unwrap().is_none());
        }
    });
}

#[test]
fn libzmq_in_the_same_group_gets_none_of_it_and_carries_on() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        let (mut stock, mut plain) = (stock(&there, "SUB"), sender(&here, fast()));
        introduce(&mut plain, &mut stock);
        let (mut member, mut secret) =
            (member(&there, keyed(Options::new(), 1)), sender(&here, keyed(fast(), 1)));
        (0..1000).for_each(|number| secret.send(numbered(number, 1000)).unwrap());
        assert_eq!(account(&mut member, 1000), 0);
        introduce(&mut plain, &mut stock);
    });
}

#[test]
fn a_socket_with_a_key_refuses_endpoints_that_it_would_not_encrypt() {
    let publisher = Publisher::with_options(keyed(Options::new(), 1)).unwrap();
    for error in
        [publisher.bind(TCP).unwrap_err(), publisher.connect("ipc://@nowhere").unwrap_err()]
    {
        assert!(error.to_string().contains("would not encrypt"), "{error}");
    }
}

#[test]
fn a_saved_key_is_private_is_never_replaced_and_opens_its_group() {
    isolated(|lab| {
        let key = SharedKey::generate().unwrap();
        key.save("/run/key").unwrap();
        assert_eq!(std::fs::metadata("/run/key").unwrap().permissions().mode() & 0o777, 0o600);
        assert!(
            SharedKey::generate()
                .unwrap()
                .save("/run/key")
                .unwrap_err()
                .to_string()
                .contains("exists")
        );
        let mut member =
            member(&lab.local(), Options::new().key(SharedKey::load("/run/key").unwrap()));
        let mut publisher = sender(&lab.local(), fast().key(key));
        publisher.send("hello").unwrap();
        assert_eq!(text(&mut member), "hello");
        assert!(SharedKey::load("/dev/zero").unwrap_err().to_string().contains("64 KiB"));
    });
}
