//! PLAIN, CURVE and admission between Fanwire sockets, and key files.

use std::sync::{Mutex, mpsc};

use fanwire::*;
use fanwire_testkit::{Process, isolated};

use crate::support::*;

fn keys(byte: u8) -> KeyPair {
    KeyPair::from_secret([byte; 32])
}

#[test]
fn curve_carries_every_shape_and_keeps_the_account_of_losses() {
    for endpoint in transports() {
        let client = |options: Options| {
            options.curve_key(&keys(2)).curve_server_key(keys(1).public()).unwrap()
        };
        let (mut publisher, mut subscriber) =
            pair(&endpoint, blocking().curve_key(&keys(1)), client(Options::new()));
        let messages = assortment(4, 500);
        messages.iter().for_each(|message| publisher.send(Multipart(message)).unwrap());
        messages.iter().for_each(|message| assert!(parts(&mut subscriber) == *message));
        drop((publisher, subscriber));

        let (mut publisher, mut subscriber) =
            pair(&endpoint, cramped(50_000).curve_key(&keys(1)), client(cramped(50_000)));
        (0..10_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
        let lost = account(&mut subscriber, 10_000);
        assert!(lost > 0 && lost == publisher.stats().unwrap().lost);
    }
}

#[test]
fn a_callback_decides_and_one_that_hangs_or_panics_stops_nobody_else() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let options =
        Options::new().plain_server().authenticate(move |applicant| match &applicant.credentials {
            Credentials::Password { user, .. } if user == b"slow" => {
                released.lock().unwrap().recv().is_ok()
            }
            Credentials::Password { user, .. } if user == b"bug" => panic!("a bug in the program"),
            shown => {
                *shown == Credentials::password("joe", "secret")
                    && applicant.address == Some([127, 0, 0, 1].into())
            }
        });
    let (mut publisher, bound) = publisher(options, TCP);
    let monitor = publisher.monitor().unwrap();
    let join =
        |user| subscriber(Options::new().plain_client(user, "secret").unwrap(), &bound, &[""]);
    let _members = ["slow", "bug", "eve", "joe"].map(join);
    assert_eq!(connected(&monitor).user.unwrap(), "joe");
    release.send(()).unwrap();
    assert_eq!(connected(&monitor).user.unwrap(), "slow");
    eventually(|| publisher.stats().unwrap().bad_connections == 2);
    assert!(publisher.wait_for_subscribers("", 3, 50 * MS).is_err());
}

#[test]
fn security_that_could_not_take_effect_is_refused() {
    for (options, endpoint, cause) in [
        (Options::new().curve_key(&keys(1)), GROUP, "do not work on multicast"),
        (Options::new().plain_server(), TCP, "any password would do"),
        (Options::new().allow([keys(1).public()]), TCP, "needs a CURVE or PLAIN server"),
        (
            Options::new()
                .curve_key(&keys(1))
                .curve_server_key(keys(2).public())
                .unwrap()
                .authenticate(|_| false),
            TCP,
            "only a server",
        ),
    ] {
        let error = Publisher::with_options(options).unwrap().bind(endpoint).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn certificates_pass_between_fanwire_and_pyzmq_and_mistakes_are_named() {
    isolated(|_| {
        keys(1).save("/run/ours").unwrap();
        let script = "import zmq.auth as a; a.create_certificates('/run', 'theirs')\n\
                      for name in 'ours', 'theirs.key': print(a.load_certificate('/run/' + name)[0].decode())";
        let mut python =
            Process::spawn(std::process::Command::new("/usr/bin/python3").args(["-c", script]));
        assert_eq!(python.line(), keys(1).public().to_string());
        let theirs: PublicKey = python.line().parse().unwrap();
        assert_eq!(
            [
                KeyPair::load("/run/theirs.key_secret").unwrap().public(),
                PublicKey::load("/run/theirs.key").unwrap()
            ],
            [theirs; 2]
        );

        let text = std::fs::read_to_string("/run/ours").unwrap();
        let load = |text: String| {
            std::fs::write("/run/edited", text).map(|()| KeyPair::load("/run/edited")).unwrap()
        };
        assert_eq!(
            load(format!("\u{FEFF}{}", text.replace('\n', " \r\n").replace("-key", "-KEY")))
                .unwrap()
                .public(),
            keys(1).public()
        );
        for (text, cause) in [
            (text.replace("secret-key", "other"), "no secret-key"),
            (text.replace(&keys(1).public().to_string(), &theirs.to_string()), "does not belong"),
            (text.replace("= \"", "= \"x"), "these 41 are not"),
            (text.repeat(2), "more than one"),
        ] {
            assert!(load(text).unwrap_err().to_string().contains(cause), "{cause}");
        }
    });
}
