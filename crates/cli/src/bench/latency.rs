//! `fanwire bench latency`. The `pub` end sends and times; the `sub` end sends each message back.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use fanwire::{Endpoint, Error, Message, Options, Publisher, Received, Subscriber};
use hdrhistogram::Histogram;
use serde_json::json;

use super::partner::{self, Partner};
use super::stream::{END, SILENCE, has_stamp, stamp};
use super::{Role, Setup};
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::stop::{GLANCE, Stop};

const WARM_UP: Duration = Duration::from_millis(100);
/// Sent until it comes back, which shows that both directions work. It has three parts.
const HELLO: (&str, &str, &str) = ("", "", "hello");

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  fanwire bench latency --endpoint tcp://127.0.0.1:5555 --size 64
  fanwire bench latency --endpoint ipc:///tmp/bench --spin --json

Between two hosts, with the first at 10.0.0.1:
  fanwire bench latency --endpoint tcp://10.0.0.1:5555 --role pub
  fanwire bench latency --endpoint tcp://10.0.0.1:5555 --role sub")]
pub(crate) struct Latency {
    /// The way back, which the pub end binds too [default: the next port, or the path with .reply]
    #[arg(long, value_name = "EP")]
    reply_endpoint: Option<Endpoint>,
    #[command(flatten)]
    setup: Setup,
}

/// One end's two sockets.
struct End {
    publisher: Publisher,
    subscriber: Subscriber,
    stop: &'static Stop,
}

impl Latency {
    pub(super) fn run(self, stop: &'static Stop) -> Outcome {
        let (setup, options) = (&self.setup, self.setup.options()?);
        let mut end = End::new(&options, stop)?;
        if setup.role == Some(Role::Sub) {
            end.connect(&setup.endpoint, &self.reply_endpoint()?)?;
            partner::announce(setup)?;
            return end.echo(setup.patience());
        }
        let (there, back) =
            (end.publisher.bind(&setup.endpoint)?, end.subscriber.bind(self.reply_endpoint()?)?);
        let _partner = match setup.role {
            Some(_) => {
                notice!("waiting for the other end on {there} and {back}");
                None
            }
            None if setup.is_inproc() => {
                let mut other = End::new(&options, stop)?;
                other.connect(&there, &back)?;
                thread::spawn(move || other.echo(SILENCE));
                None
            }
            None => Some(Partner::start(
                "latency",
                setup,
                &there,
                &[&format!("--reply-endpoint={back}")],
            )?),
        };
        end.greet(setup.patience())?;
        end.time(setup.size, WARM_UP)?;
        let nanoseconds = end.time(setup.size, setup.duration)?;
        end.publisher.send(END)?;
        self.report(&nanoseconds)
    }

    fn reply_endpoint(&self) -> Outcome<Endpoint> {
        let there = self.setup.endpoint.as_ref();
        let text = match (&self.reply_endpoint, there.rsplit_once(':')) {
            (Some(given), _) => return Ok(given.clone()),
            _ if there.ends_with('*') => there.into(),
            (_, Some((host, _))) if there.starts_with("tcp:") && self.setup.role.is_none() => {
                format!("{host}:*")
            }
            (_, Some((host, port)))
                if there.starts_with("tcp:") || self.setup.endpoint.is_multicast() =>
            {
                format!("{host}:{}", port.parse::<u32>().unwrap_or_default() + 1)
            }
            _ => format!("{there}.reply"),
        };
        text.parse().map_err(|error| Failure::Usage(format!("{error}; give --reply-endpoint")))
    }

    fn report(&self, nanoseconds: &Histogram<u64>) -> Outcome {
        let [p50, p99, p999] =
            [0.5, 0.99, 0.999].map(|quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e3);
        let (count, size, mut out) = (nanoseconds.len(), self.setup.size, io::stdout());
        Ok(match self.setup.json {
            true => output::write_json(
                &mut out,
                &json!({ "p50_us": p50, "p99_us": p99, "p999_us": p999, "round_trips": count, "size": size }),
            ),
            false => writeln!(
                out,
                "{count} round trips of {size} B: p50 {p50:.1} µs, p99 {p99:.1} µs, p99.9 {p999:.1} µs"
            ),
        }?)
    }
}

impl End {
    fn new(options: &Options, stop: &'static Stop) -> Outcome<Self> {
        let mut subscriber = Subscriber::with_options(options.clone())?;
        subscriber.subscribe("")?;
        Ok(Self { publisher: Publisher::with_options(options.clone())?, subscriber, stop })
    }

    fn connect(&self, there: &Endpoint, back: &Endpoint) -> Outcome {
        self.subscriber.connect(there)?;
        Ok(self.publisher.connect(back)?)
    }

    /// Shows the next message to `read`, unless `patience` runs out first.
    fn next<T>(
        &mut self,
        patience: Duration,
        read: impl FnOnce(Message<'_>, &mut Publisher) -> T,
    ) -> Outcome<Option<T>> {
        let mut waited = Duration::ZERO;
        while waited < patience {
            self.stop.check()?;
            match self.subscriber.recv_timeout(GLANCE) {
                Ok(Received::Message(message)) => {
                    return Ok(Some(read(message, &mut self.publisher)));
                }
                Ok(Received::Gap(gap)) => {
                    return Err(Failure::Runtime(format!("the measurement broke: {gap}")));
                }
                Err(Error::Timeout) => waited += GLANCE,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }

    fn echo(&mut self, mut patience: Duration) -> Outcome {
        let answer = |message: Message<'_>, publisher: &mut Publisher| match message.parts().count()
        {
            2 => Ok(false),
            _ => publisher.send(message).map(|()| true),
        };
        while self.next(patience, answer)?.ok_or_else(silence)?? {
            patience = SILENCE;
        }
        Ok(())
    }

    fn greet(&mut self, patience: Duration) -> Outcome {
        let start = Instant::now();
        while start.elapsed() < patience {
            self.publisher.send(HELLO)?;
            if self.next(GLANCE, |_, _| ())?.is_some() {
                return Ok(());
            }
        }
        Err(silence())
    }

    fn time(&mut self, size: usize, duration: Duration) -> Outcome<Histogram<u64>> {
        let mut nanoseconds =
            Histogram::new_with_max(u64::MAX / 2, 3).expect("these bounds are valid");
        let (start, mut ping) = (Instant::now(), vec![0; size]);
        loop {
            let number = nanoseconds.len();
            stamp(&mut ping, number);
            // `None` for a late echo of the greeting.
            let check = |echo: Message<'_>, _: &mut Publisher| {
                echo.part(1)
                    .is_none()
                    .then(|| echo.first().len() == size && has_stamp(echo.first(), number))
            };
            let sent = Instant::now();
            self.publisher.send(&ping)?;
            loop {
                match self.next(SILENCE, check)?.ok_or_else(silence)? {
                    Some(true) => break,
                    Some(false) => {
                        return Err(Failure::Runtime(
                            "a wrong message came back; is another program using the endpoint?"
                                .into(),
                        ));
                    }
                    None => {}
                }
            }
            nanoseconds.saturating_record(sent.elapsed().as_nanos() as u64);
            if sent - start >= duration {
                return Ok(nanoseconds);
            }
        }
    }
}

fn silence() -> Failure {
    Failure::Runtime("nothing came from the other end".into())
}
