//! What the buses of two nodes say to each other. They exchange **letters**, which travel as a stream of bytes in **chunks**.

use crate::encoding::{Fields, Put};
use crate::loss::Loss;

/// A letter starts with its size, in this many bytes.
pub const LENGTH: usize = 4;

const REQUEST: u8 = 1;
const REPLY: u8 = 2;
const FAILURE: u8 = 3;
const REFUSAL: u8 = 4;
const INVITE: u8 = 5;
const JOBS: u8 = 6;
const RECALL: u8 = 7;
const END: u8 = 8;
const REPORT: u8 = 9;
const RETIRE: u8 = 10;

const IS_REDELIVERED: u8 = 1;
const IS_GAP: u8 = 2;
const IS_OPEN: u8 = 4;

/// One message on the topic of a node's mailbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Chunk<'a> {
    /// The sender's number for the session.
    pub session: u64,
    /// The receiver's number for it, or 0 if the sender does not know that yet.
    pub your_session: u64,
    pub wants_answer: bool,
    /// The largest value that the sender takes.
    pub largest: u64,
    /// The sender's clock, in microseconds.
    pub clock: u64,
    /// How often the sender has found that chunks are missing.
    pub misses: u64,
    /// The bytes that the sender has received.
    pub received: u64,
    pub offset: u64,
    pub bytes: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Letter<'a> {
    /// The `deadline` is by the sender's clock, or 0 for none.
    Request {
        call: u64,
        deadline: u64,
        topic: &'a str,
        body: Body<'a>,
    },
    Answer {
        call: u64,
        answer: Answer<'a>,
    },
    /// The publisher has topics for this worker. Their jobs are numbered from 0 again.
    Invite {
        worker: u64,
    },
    Jobs {
        worker: u64,
        jobs: &'a [u8],
    },
    /// The worker is to give back the jobs that it has not begun.
    Recall {
        worker: u64,
    },
    /// The publisher is closing, and has dealt out all that it has. The worker keeps its jobs. It `is_complete` once every
    /// job of the group is finished, or is known to have reached this worker.
    End {
        worker: u64,
        is_complete: bool,
    },
    Report(Report),
    /// The sender is closing. It has not begun any request that it has not answered, and never will.
    Retire,
    Unknown,
}

/// A value with its time. It is followed by a trailer if the time says so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Body<'a> {
    pub time: u64,
    pub value: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer<'a> {
    Reply(Body<'a>),
    /// The handler has failed, with this text.
    Failure(&'a [u8]),
    /// The request has not been run and never will be, so it can go to any server.
    Refusal,
}

/// How far a worker has got with one publisher's jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Report {
    pub worker: u64,
    pub occasion: Occasion,
    pub finished: u64,
    /// The jobs that the worker has or has had. Those that it gives back do not count.
    pub kept: u64,
    /// The nanoseconds that a job takes, or 0 if that is not known.
    pub pace: u64,
    /// The nanoseconds since the worker was made.
    pub age: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Progress = 0,
    Invited = 1,
    Recalled = 2,
    Ended = 3,
    /// The worker is gone, and gives back all that it has not finished.
    Left = 4,
}

/// A message or a gap, as a worker gets it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Job<'a> {
    pub topic: &'a str,
    pub is_redelivered: bool,
    pub content: Content<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content<'a> {
    Message { registration: u64, sequence: u64, body: Body<'a> },
    Gap(Loss),
}

impl<'a> Chunk<'a> {
    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_varint(self.session);
        out.put_varint(self.your_session);
        out.push(self.wants_answer.into());
        for number in [self.largest, self.clock, self.misses, self.received, self.offset] {
            out.put_varint(number);
        }
        out.extend_from_slice(self.bytes);
    }

    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let fields = &mut Fields(message);
        Some(Self {
            session: fields.varint().filter(|&session| session > 0)?,
            your_session: fields.varint()?,
            wants_answer: fields.u8()? & 1 != 0,
            largest: fields.varint()?,
            clock: fields.varint()?,
            misses: fields.varint()?,
            received: fields.varint()?,
            offset: fields.varint()?,
            bytes: fields.0,
        })
    }
}

impl<'a> Letter<'a> {
    /// Appends the letter, after its size.
    pub fn put(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0; LENGTH]);
        let mut begin = |kind: u8, number: u64| {
            out.push(kind);
            out.put_varint(number);
        };
        match *self {
            Self::Request { call, deadline, topic, body } => {
                begin(REQUEST, call);
                out.put_varint(deadline);
                out.put_text(topic);
                body.put(out);
            }
            Self::Answer { call, answer: Answer::Reply(body) } => {
                begin(REPLY, call);
                body.put(out);
            }
            Self::Answer { call, answer: Answer::Failure(text) } => {
                begin(FAILURE, call);
                out.put_value(text);
            }
            Self::Answer { call, answer: Answer::Refusal } => begin(REFUSAL, call),
            Self::Invite { worker } => begin(INVITE, worker),
            Self::Jobs { worker, jobs } => {
                begin(JOBS, worker);
                out.extend_from_slice(jobs);
            }
            Self::Recall { worker } => begin(RECALL, worker),
            Self::End { worker, is_complete } => {
                begin(END, worker);
                out.push(is_complete.into());
            }
            Self::Report(Report { worker, occasion, finished, kept, pace, age }) => {
                begin(REPORT, worker);
                out.push(occasion as u8);
                [finished, kept, pace, age].into_iter().for_each(|number| out.put_varint(number));
            }
            Self::Retire => begin(RETIRE, 0),
            Self::Unknown => begin(0, 0),
        }
        let len = (out.len() - start - LENGTH) as u32;
        out[start..start + LENGTH].copy_from_slice(&len.to_be_bytes());
    }

    /// Parses a letter without its size.
    pub fn parse(letter: &'a [u8]) -> Option<Self> {
        let fields = &mut Fields(letter);
        let (kind, number) = (fields.u8()?, fields.varint()?);
        let answer = |answer| Self::Answer { call: number, answer };
        Some(match kind {
            REQUEST => {
                let (deadline, topic) = (fields.varint()?, fields.text()?);
                Self::Request { call: number, deadline, topic, body: Body::parse(fields)? }
            }
            REPLY => answer(Answer::Reply(Body::parse(fields)?)),
            FAILURE => answer(Answer::Failure(fields.value()?)),
            REFUSAL => answer(Answer::Refusal),
            INVITE => Self::Invite { worker: number },
            JOBS => Self::Jobs { worker: number, jobs: fields.0 },
            RECALL => Self::Recall { worker: number },
            END => Self::End { worker: number, is_complete: fields.u8()? & 1 != 0 },
            REPORT => {
                use Occasion::*;
                Self::Report(Report {
                    worker: number,
                    occasion: *[Progress, Invited, Recalled, Ended, Left]
                        .get(usize::from(fields.u8()?))?,
                    finished: fields.varint()?,
                    kept: fields.varint()?,
                    pace: fields.varint()?,
                    age: fields.varint()?,
                })
            }
            RETIRE => Self::Retire,
            _ => Self::Unknown,
        })
    }
}

impl<'a> Body<'a> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.time.to_be_bytes());
        out.extend_from_slice(&(self.value.len() as u32).to_be_bytes());
        out.extend_from_slice(self.value);
    }

    #[inline]
    fn parse(fields: &mut Fields<'a>) -> Option<Self> {
        Some(Self { time: fields.u64()?, value: fields.value()? })
    }
}

impl<'a> Job<'a> {
    /// Appends the job, after its size.
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        let start = out.len();
        let kind = match self.content {
            Content::Message { .. } => 0,
            Content::Gap(loss) => IS_GAP | if loss.is_open { IS_OPEN } else { 0 },
        };
        let flags = kind | if self.is_redelivered { IS_REDELIVERED } else { 0 };
        out.extend_from_slice(&[0, 0, 0, 0, flags, self.topic.len() as u8]);
        out.extend_from_slice(self.topic.as_bytes());
        match self.content {
            Content::Message { registration, sequence, body } => {
                out.put_varint(registration);
                out.put_varint(sequence);
                body.put(out);
            }
            Content::Gap(loss) => out.put_varint(loss.count),
        }
        let len = (out.len() - start - LENGTH) as u32;
        out[start..start + LENGTH].copy_from_slice(&len.to_be_bytes());
    }

    /// Takes one job from the front.
    #[inline]
    pub fn parse(jobs: &mut Fields<'a>) -> Option<Self> {
        let fields = &mut Fields(jobs.value()?);
        let (flags, topic) = (fields.u8()?, fields.text()?);
        let content = if flags & IS_GAP == 0 {
            let (registration, sequence) = (fields.varint()?, fields.varint()?);
            Content::Message { registration, sequence, body: Body::parse(fields)? }
        } else {
            Content::Gap(Loss { is_open: flags & IS_OPEN != 0, ..Loss::exactly(fields.varint()?) })
        };
        Some(Self { topic, is_redelivered: flags & IS_REDELIVERED != 0, content })
    }

    /// Returns the messages that the job stands for.
    pub fn loss(&self) -> Loss {
        match self.content {
            Content::Message { .. } => Loss::exactly(1),
            Content::Gap(loss) => loss,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_byte_for_byte() {
        let body = Body { time: 9, value: b"v" };
        let report =
            Report { worker: 7, occasion: Occasion::Left, finished: 1, kept: 2, pace: 300, age: 4 };
        let answer = |answer| Letter::Answer { call: 7, answer };
        for (letter, bytes) in [
            (
                Letter::Request { call: 7, deadline: 8, topic: "t", body },
                &b"\x01\x07\x08\x01t\0\0\0\0\0\0\0\x09\0\0\0\x01v"[..],
            ),
            (answer(Answer::Reply(body)), b"\x02\x07\0\0\0\0\0\0\0\x09\0\0\0\x01v"),
            (answer(Answer::Failure(b"no")), b"\x03\x07\0\0\0\x02no"),
            (answer(Answer::Refusal), b"\x04\x07"),
            (Letter::Invite { worker: 7 }, b"\x05\x07"),
            (Letter::Jobs { worker: 7, jobs: b"j" }, b"\x06\x07j"),
            (Letter::Recall { worker: 7 }, b"\x07\x07"),
            (Letter::End { worker: 7, is_complete: true }, b"\x08\x07\x01"),
            (Letter::Retire, b"\x0a\0"),
            (Letter::Report(report), b"\x09\x07\x04\x01\x02\xac\x02\x04"),
        ] {
            let mut out = Vec::new();
            letter.put(&mut out);
            assert_eq!(out, [&[0, 0, 0, bytes.len() as u8], bytes].concat());
            assert_eq!(Letter::parse(bytes), Some(letter));
        }
    }

    #[test]
    fn jobs_and_chunks_byte_for_byte() {
        let message =
            Content::Message { registration: 2, sequence: 3, body: Body { time: 9, value: b"v" } };
        for (content, bytes) in [
            (message, &b"\0\0\0\x12\x01\x01t\x02\x03\0\0\0\0\0\0\0\x09\0\0\0\x01v"[..]),
            (Content::Gap(Loss { count: 5, ..Loss::UNKNOWN }), b"\0\0\0\x04\x07\x01t\x05"),
        ] {
            let (job, mut out) = (Job { topic: "t", is_redelivered: true, content }, Vec::new());
            job.put(&mut out);
            assert_eq!((&out[..], Job::parse(&mut Fields(bytes))), (bytes, Some(job)));
        }
        let bytes = b"\x01\x02\x01\x03\x04\x05\x06\x07abc";
        let (chunk, mut out) = (Chunk::parse(bytes).unwrap(), Vec::new());
        chunk.put(&mut out);
        assert_eq!(
            (&out[..], chunk.misses, chunk.offset, chunk.bytes),
            (&bytes[..], 5, 7, &b"abc"[..])
        );
    }
}
