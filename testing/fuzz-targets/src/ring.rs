//! One end reads a copy of its peer's ring and pool, in which words are changed at any time.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use bytes::BytesMut;
use fanwire_sys::shared::{Corrupt, HEADER, Pool, Reference, Region, Ring, Stop, View, WakeReason};

use crate::memory::SharedFile;
use crate::{Choices, Unstructured};

/// A copy of a shared region, in which some words are overridden.
struct Mirror {
    original: File,
    copy: SharedFile,
    view: View,
    bytes: Vec<u8>,
    overrides: Vec<(usize, u64)>,
}

struct Ends {
    size: usize,
    peer: Ring<Region, View>,
    pool: Pool<Region>,
    ours: Ring<Region, View>,
    /// The copies of the peer's ring and of its pool.
    mirrors: [Mirror; 2],
    is_honest: bool,
    /// What the peer has written, and we have yet to read.
    due: VecDeque<u8>,
    references: VecDeque<(Reference, Vec<u8>)>,
}

pub(crate) fn run(input: &mut Unstructured<'_>) {
    let size = input.pick(&[64, 256, 256, 1024, 2048, 2048, 4096, 1 << 16]);
    let [(theirs, ring), (pool, pool_file), (own, own_file)] =
        [(); 3].map(|()| Region::new(HEADER + size).unwrap());
    let is_honest = input.one_in(4);
    let pool_len = if !is_honest && input.one_in(8) { 1 + input.below(600) } else { HEADER + size };
    let mut ends = Ends {
        size,
        peer: Ring::new(theirs),
        pool: Pool::new(pool),
        ours: Ring::new(own),
        mirrors: [Mirror::new(ring, HEADER + size), Mirror::new(pool_file, pool_len)],
        is_honest,
        due: VecDeque::new(),
        references: VecDeque::new(),
    };
    ends.peer.attach(View::open(&own_file, HEADER + size).unwrap()).unwrap();
    ends.ours.attach(ends.mirrors[0].view.clone()).unwrap();
    while !input.is_empty() {
        // A real end stops at the first sign of corruption, but going on must be safe too.
        let outcome = ends.step(input);
        assert!(outcome.is_ok() || !is_honest, "an honest peer was taken for corrupt");
    }
}

impl Ends {
    fn step(&mut self, input: &mut Unstructured<'_>) -> Result<(), Corrupt> {
        let len = input.size(self.size);
        let first = input.byte();
        let bytes = |len: usize| Vec::from_iter((0..len).map(|at| first.wrapping_add(at as u8)));
        match input.below(8) {
            0 | 1 => {
                let bytes = bytes(len);
                let pieces: [&[u8]; 2] = bytes.split_at(input.below(len)).into();
                let count = self.peer.write(&pieces, self.size)?;
                self.due.extend(&bytes[..count]);
            }
            2 => {
                let bytes = bytes(len.clamp(1, self.pool.largest()));
                let len = bytes.len();
                let may_be_overwritten = input.one_in(2);
                let start = self.pool.add([&bytes[..]].into_iter(), len);
                let reference =
                    Reference { start, len, messages: input.boundary_value(), may_be_overwritten };
                self.references
                    .extend(self.peer.write_reference(reference)?.then_some((reference, bytes)));
            }
            3 => self.answer(&bytes(len), input)?,
            4 | 5 if !self.is_honest => {
                let next = self.ours.watched().map_or(HEADER, |(_, at)| at);
                let at = [0, 8, 128, 136, next, next, next + 8, next + 16, HEADER + (len & !7)];
                let length = if input.one_in(2) { input.boundary_value() } else { len as u64 };
                let word = input.pick(&[length, length << 8 | u64::from(first % 8)]);
                self.mirrors[usize::from(input.one_in(4))].corrupt(input.pick(&at), word);
            }
            _ => self.read(len)?,
        }
        Ok(())
    }

    /// Writes the other way, as far as the peer claims to have read.
    fn answer(&mut self, bytes: &[u8], input: &mut Unstructured<'_>) -> Result<(), Corrupt> {
        self.mirrors[0].refresh();
        self.ours.write(&[bytes], input.size(2 * self.size))?;
        assert!(self.ours.head() - self.ours.freed()? < self.size as u64);
        self.ours.must_wake(WakeReason::Data);
        if input.one_in(2) {
            self.peer.read(self.size, &mut BytesMut::new())?;
            self.peer.release();
            self.peer.ask(WakeReason::Data);
        }
        Ok(())
    }

    fn read(&mut self, most: usize) -> Result<(), Corrupt> {
        self.mirrors.iter_mut().for_each(Mirror::refresh);
        let mut out = BytesMut::new();
        let (count, stop) = self.ours.read(most, &mut out)?;
        assert!(count == out.len() && count <= most);
        assert!(!self.is_honest || self.due.drain(..count).eq(out.split()));
        assert!(!self.is_honest || matches!(stop, None | Some(Stop::Reference(_))));
        if let Some(Stop::Reference(reference)) = stop {
            let is_whole = self.ours.read_reference(reference, &self.mirrors[1].view, &mut out)?;
            assert!(out.len() <= most + self.size.max(256) / 4);
            if self.is_honest {
                let (written, bytes) = self.references.pop_front().unwrap();
                assert_eq!(
                    (reference, is_whole),
                    (written, written.start >= self.pool.floor_after(0))
                );
                assert!(!is_whole || out == bytes);
            }
        }
        self.ours.release();
        Ok(())
    }
}

impl Mirror {
    fn new(original: OwnedFd, len: usize) -> Self {
        let copy = SharedFile::new(len);
        let view = View::open(&copy.descriptor(), len).unwrap();
        Self { original: original.into(), copy, view, bytes: vec![0; len], overrides: Vec::new() }
    }

    /// Overrides a word of the copy, until three more have been overridden.
    fn corrupt(&mut self, at: usize, word: u64) {
        self.overrides.truncate(2);
        self.overrides.insert(0, (at, word));
    }

    fn refresh(&mut self) {
        self.original.read_at(&mut self.bytes, 0).unwrap();
        for &(at, word) in &self.overrides {
            if let Some(place) = self.bytes.get_mut(at..at + 8) {
                place.copy_from_slice(&word.to_ne_bytes());
            }
        }
        self.copy.write(0, &self.bytes);
    }
}
