//! Explores the interleavings of a shared ring's two ends, and of a slot's writer and readers.

#![allow(unreachable_pub, dead_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU64, fence};
use loom::thread;

#[path = "../src/shared/receipt.rs"]
mod receipt;
#[path = "../src/shared/ring.rs"]
mod ring;

use receipt::{Awaited, Verdict};
use ring::{HEADER, Memory, Own, Pool, Reference, Ring, SlotRecord, Stop, WakeReason};

/// All bytes here come in whole words.
#[derive(Clone)]
struct Words(Arc<Vec<AtomicU64>>);

type End = Ring<Words, Words>;

impl Words {
    fn new(size: usize) -> Self {
        Self(Arc::new((0..(HEADER + size) / 8).map(|_| AtomicU64::new(0)).collect()))
    }
}

impl Memory for Words {
    type Buffer = Vec<u8>;

    fn size(&self) -> usize {
        8 * self.0.len()
    }

    fn load(&self, at: usize) -> u64 {
        self.0[at / 8].load(Relaxed)
    }

    fn copy_out(&self, at: usize, len: usize, out: &mut Vec<u8>) {
        out.extend((at..at + len).step_by(8).flat_map(|at| self.load(at).to_ne_bytes()).take(len));
    }
}

impl Own for Words {
    fn size(&self) -> usize {
        8 * self.0.len()
    }

    fn store(&mut self, at: usize, word: u64) {
        self.0[at / 8].store(word, Relaxed);
    }

    fn copy_in(&mut self, at: usize, bytes: &[u8]) {
        for (index, &word) in bytes.as_chunks().0.iter().enumerate() {
            self.store(at + 8 * index, u64::from_ne_bytes(word));
        }
    }

    fn fence(order: Ordering) {
        fence(order);
    }
}

fn ends(size: usize) -> (End, End) {
    let (first, second) = (Words::new(size), Words::new(size));
    let mut ends = (End::new(first.clone()), End::new(second.clone()));
    ends.0.attach(second).and(ends.1.attach(first)).unwrap();
    ends
}

fn read(end: &mut End, out: &mut Vec<u8>) -> Option<Stop> {
    let (_, stop) = end.read(usize::MAX, out).unwrap();
    end.release();
    stop
}

#[test]
fn bytes_arrive_whole_and_in_order_around_the_ring() {
    loom::model(|| {
        let ((mut writer, mut reader), mut got) = (ends(32), Vec::new());
        let writing = thread::spawn(move || {
            let is_written = |&byte: &u8| writer.write(&[&[byte; 8][..]], 32) == Ok(8);
            Vec::from_iter((1..=3).filter(is_written).flat_map(|byte| [byte; 8]))
        });
        read(&mut reader, &mut got);
        read(&mut reader, &mut got);
        let sent = writing.join().unwrap();
        read(&mut reader, &mut got);
        assert_eq!(got, sent);
    });
}

#[test]
fn a_reader_that_sees_nothing_after_asking_is_woken() {
    loom::model(|| {
        let (mut writer, mut reader) = ends(32);
        let writing = thread::spawn(move || {
            writer.write(&[&[1; 8][..]], 32).unwrap();
            writer.must_wake(WakeReason::Data)
        });
        reader.ask(WakeReason::Data);
        assert!(reader.has_data() | writing.join().unwrap());
    });
}

#[test]
fn so_is_a_writer_that_sees_no_room() {
    loom::model(|| {
        let (mut writer, mut reader) = ends(32);
        assert_eq!(writer.write(&[&[1; 24][..]], 32), Ok(16));
        let reading = thread::spawn(move || {
            read(&mut reader, &mut Vec::new());
            reader.must_wake(WakeReason::Room)
        });
        writer.ask(WakeReason::Room);
        assert!(writer.fits(8, 32).unwrap() | reading.join().unwrap());
    });
}

#[test]
fn a_reference_is_delivered_unchanged_or_not_at_all_and_never_both_delivered_and_counted_lost() {
    for may_be_overwritten in [true, false] {
        loom::model(move || {
            let ((mut writer, mut reader), memory) = (ends(64), Words::new(32));
            let mut pool = Pool::new(memory.clone());
            let start = pool.add([&[1; 32][..]].into_iter(), 32);
            assert_eq!(
                writer.write_reference(Reference {
                    start,
                    len: 8,
                    messages: 1,
                    may_be_overwritten
                }),
                Ok(true)
            );
            let writing = thread::spawn(move || {
                if may_be_overwritten || writer.freed() == Ok(writer.head()) {
                    pool.add([&[2; 8][..]].into_iter(), 8);
                }
                may_be_overwritten && writer.freed() != Ok(writer.head())
            });
            let mut got = Vec::new();
            let Some(Stop::Reference(reference)) = read(&mut reader, &mut got) else { panic!() };
            let is_whole = reader.read_reference(reference, &memory, &mut got).unwrap();
            reader.release();
            let is_counted = writing.join().unwrap();
            assert!(if is_whole { got == [1; 8] && !is_counted } else { may_be_overwritten });
        });
    }
}

/// Loom fails the test if a write to this can overlap a read.
struct SlotBytes(UnsafeCell<()>);

// SAFETY: it holds nothing.
#[allow(unsafe_code)]
unsafe impl Sync for SlotBytes {}

#[test]
fn a_slot_is_read_only_after_it_is_written_and_written_again_only_after_all_its_receipts() {
    for is_spoilt in [false, true] {
        loom::model(move || {
            let (mut writer, mut reader) = ends(64);
            let (slot, word) =
                (Arc::new(SlotBytes(UnsafeCell::new(()))), Arc::new(AtomicU64::new(0)));
            let reading = thread::spawn({
                let (slot, word) = (slot.clone(), word.clone());
                move || {
                    let mut signed = 0;
                    while let Some(Stop::Slot(_)) = read(&mut reader, &mut Vec::new()) {
                        slot.0.with(|_| ());
                        receipt::sign(is_spoilt && signed == 0, |amount, order| {
                            _ = word.fetch_add(amount, order)
                        });
                        signed += 1;
                    }
                    signed
                }
            });
            slot.0.with_mut(|_| ());
            let mut awaited = Awaited::new(1, word.load(Relaxed));
            writer.write_slot(SlotRecord { number: 0, len: 1, is_new: true });
            awaited.on_sent_again(2);
            writer.write_slot(SlotRecord { number: 0, len: 1, is_new: false });
            if awaited.judge(word.load(Relaxed), fence) == Verdict::Released {
                assert!(!is_spoilt);
                slot.0.with_mut(|_| ());
            }
            let verdict = match reading.join().unwrap() {
                1.. if is_spoilt => Verdict::Spoilt,
                2 => Verdict::Released,
                _ => Verdict::Held,
            };
            assert_eq!(awaited.judge(word.load(Relaxed), fence), verdict);
        });
    }
}
