//! A robot's traffic: a camera's large frames beside small telemetry, in real time.
//!
//! Each value starts with its number and the time at which it was due, in 8 little-endian bytes each.
//! Times are nanoseconds on a clock that the caller chooses, and that both ends share. The traffic may
//! be more than a link carries, so loss is counted rather than refused.

use std::time::Duration;

use crate::error::CheckError;
use crate::message::Message;

/// The prefix of both topics.
pub const PREFIX: &str = "robot/";
/// The telemetry and the camera's frames. [`Message::index`] is an index into this list.
pub const STREAMS: [Stream; 2] = [
    Stream { topic: "robot/telemetry", size: 64, hertz: 200 },
    Stream { topic: "robot/camera", size: 4_000_000, hertz: 30 },
];
/// The index of the telemetry.
pub const TELEMETRY: usize = 0;

/// How far ahead a robot should start. Otherwise the time to prepare its first frame would count as delay.
pub const LEAD: Duration = Duration::from_millis(50);

const SECOND_NS: u64 = 1_000_000_000;

/// Values of one size at a steady pace.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    /// Their topic.
    pub topic: &'static str,
    /// The bytes in each.
    pub size: usize,
    /// How many are due each second.
    pub hertz: u64,
}

/// The publisher's end: both streams' messages, in the order in which they are due.
#[derive(Debug)]
pub struct Robot {
    start_ns: u64,
    numbers: [u64; 2],
    values: [Vec<u8>; 2],
}

/// The subscriber's end. It checks every message, and keeps figures for a span from the robot's start.
#[derive(Debug)]
pub struct Reception {
    span_ns: u64,
    /// When the span ends. The first message tells this, since any message shows when the robot started.
    end_ns: Option<u64>,
    numbers: [u64; 2],
    delays: Vec<Duration>,
    frames: u64,
}

impl Stream {
    /// How long after the start a value is due.
    fn offset_ns(self, number: u64) -> u64 {
        number.saturating_mul(SECOND_NS) / self.hertz
    }
}

impl Robot {
    /// A robot whose first messages are due at `start_ns`.
    pub fn new(start_ns: u64) -> Self {
        // Pages of zeros would all be one page, which is cheaper to copy than a real frame.
        Self { start_ns, numbers: [0; 2], values: STREAMS.map(|stream| vec![0xa5; stream.size]) }
    }

    /// The next message, and the time at which to send it.
    pub fn next_message(&mut self) -> (u64, Message<'_>) {
        let offsets = [0, 1].map(|index| STREAMS[index].offset_ns(self.numbers[index]));
        let index = usize::from(offsets[1] < offsets[0]);
        let (due_ns, value) = (self.start_ns + offsets[index], &mut self.values[index]);
        value[..8].copy_from_slice(&self.numbers[index].to_le_bytes());
        value[8..16].copy_from_slice(&due_ns.to_le_bytes());
        self.numbers[index] += 1;
        (due_ns, Message { index, topic: STREAMS[index].topic, value })
    }
}

impl Reception {
    /// Measures the robot's first `span`.
    pub fn new(span: Duration) -> Self {
        let span_ns = span.as_nanos() as u64;
        Self { span_ns, end_ns: None, numbers: [0; 2], delays: Vec::new(), frames: 0 }
    }

    /// Counts a message that arrived at `now_ns`. A wrong topic or size, a repeat and a reordering are errors.
    pub fn record(&mut self, topic: &[u8], value: &[u8], now_ns: u64) -> Result<(), CheckError> {
        let index = STREAMS.iter().position(|stream| stream.topic.as_bytes() == topic);
        let index = index.ok_or_else(|| CheckError::topic(topic))?;
        let (stream, expected) = (STREAMS[index], self.numbers[index]);
        if value.len() != stream.size {
            let (topic, size) = (stream.topic.into(), value.len());
            return Err(CheckError::Size { topic, size, expected: stream.size });
        }
        let [number, due_ns] = [0, 1].map(|field| u64::from_le_bytes(value.as_chunks().0[field]));
        if number < expected {
            return Err(CheckError::Sequence { topic: stream.topic.into(), number, expected });
        }
        self.numbers[index] = number.saturating_add(1);
        let start_ns = due_ns.saturating_sub(stream.offset_ns(number));
        let end_ns = *self.end_ns.get_or_insert(start_ns.saturating_add(self.span_ns));
        if index != TELEMETRY {
            self.frames += u64::from(now_ns <= end_ns);
        } else if due_ns < end_ns {
            self.delays.push(Duration::from_nanos(now_ns.saturating_sub(due_ns)));
        }
        Ok(())
    }

    /// When the span ends, once a message has arrived.
    pub fn end_ns(&self) -> Option<u64> {
        self.end_ns
    }

    /// Whether telemetry of the span may still arrive.
    pub fn awaits_telemetry(&self) -> bool {
        self.numbers[TELEMETRY] < self.telemetry_due()
    }

    /// How many telemetry messages of the span have not arrived.
    pub fn telemetry_lost(&self) -> u64 {
        self.telemetry_due().saturating_sub(self.delays.len() as u64)
    }

    /// The delay of each telemetry message of the span that has arrived.
    pub fn telemetry_delays(&self) -> &[Duration] {
        &self.delays
    }

    /// How many frames arrived before the span ended.
    pub fn frames(&self) -> u64 {
        self.frames
    }

    fn telemetry_due(&self) -> u64 {
        (self.span_ns * STREAMS[TELEMETRY].hertz).div_ceil(SECOND_NS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY: Duration = Duration::from_millis(50);

    /// Receives one second of traffic. Only the messages that `arrives` picks by index arrive, each `DELAY` late.
    fn reception(arrives: impl Fn(usize) -> bool) -> Reception {
        let (mut robot, mut reception) = (Robot::new(777), Reception::new(Duration::from_secs(1)));
        let mut last_ns = 0;
        for index in 0..300 {
            let (due_ns, message) = robot.next_message();
            assert!(due_ns >= last_ns);
            last_ns = due_ns;
            if arrives(index) {
                let now_ns = due_ns + DELAY.as_nanos() as u64;
                reception.record(message.topic.as_bytes(), message.value, now_ns).unwrap();
            }
        }
        reception
    }

    #[test]
    fn a_second_has_its_telemetry_and_the_frames_that_came_in_time() {
        let reception = reception(|_| true);
        assert_eq!(reception.telemetry_delays(), [DELAY; 200]);
        assert_eq!((reception.telemetry_lost(), reception.frames()), (0, 29));
        assert!(!reception.awaits_telemetry());
    }

    #[test]
    fn loss_is_counted_at_the_start_and_at_the_end() {
        // The first three messages are telemetry, a frame and telemetry.
        let late = reception(|index| index >= 3);
        assert_eq!((late.telemetry_lost(), late.frames()), (2, 28));
        assert_eq!(late.end_ns(), Some(777 + SECOND_NS));
        let cut = reception(|index| index < 3);
        assert_eq!((cut.telemetry_lost(), cut.awaits_telemetry()), (198, true));
    }

    #[test]
    fn a_wrong_topic_or_size_and_a_repeat_fail() {
        let (mut robot, mut reception) = (Robot::new(0), Reception::new(DELAY));
        let (_, Message { topic, value, .. }) = robot.next_message();
        let mut record = |topic: &str, value| reception.record(topic.as_bytes(), value, 0);
        assert!(matches!(record("robot/arm", value), Err(CheckError::Topic { .. })));
        assert!(matches!(record(topic, &value[1..]), Err(CheckError::Size { .. })));
        assert_eq!(record(topic, value), Ok(()));
        assert!(matches!(record(topic, value), Err(CheckError::Sequence { .. })));
    }
}
