//! One end reads a copy of its peer's ring and pool, in which words are changed at any time.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use bytes::BytesMut;
use fanwire_sys::shared::{Corrupt, HEADER, Loan, Pool, Region, Ring, View, Wish};

use crate::Tape;
use crate::memory::Scratch;

/// The copy of a region.
struct Mirror {
    original: File,
    copy: Scratch,
    view: View,
    bytes: Vec<u8>,
    lies: Vec<(usize, u64)>,
}

struct Ends {
    size: usize,
    peer: Ring<Region, View>,
    pool: Pool<Region>,
    ours: Ring<Region, View>,
    /// Of the peer's ring, and of its pool.
    mirrors: [Mirror; 2],
    is_honest: bool,
    /// What the peer has written, and we have yet to read.
    due: VecDeque<u8>,
    loans: VecDeque<(Loan, Vec<u8>)>,
}

pub(crate) fn run(tape: &mut Tape<'_>) {
    let size = tape.pick(&[64, 256, 256, 1024, 2048, 2048, 4096, 1 << 16]);
    let [(theirs, ring), (pool, pool_file), (own, own_file)] =
        [(); 3].map(|()| Region::new(HEADER + size).unwrap());
    let is_honest = tape.one_in(4);
    let pool_len = if !is_honest && tape.one_in(8) { 1 + tape.below(600) } else { HEADER + size };
    let mut ends = Ends {
        size,
        peer: Ring::new(theirs),
        pool: Pool::new(pool),
        ours: Ring::new(own),
        mirrors: [Mirror::new(ring, HEADER + size), Mirror::new(pool_file, pool_len)],
        is_honest,
        due: VecDeque::new(),
        loans: VecDeque::new(),
    };
    ends.peer.attach(View::open(&own_file, HEADER + size).unwrap()).unwrap();
    ends.ours.attach(ends.mirrors[0].view.clone()).unwrap();
    while !tape.is_over() {
        // A real end stops at the first sign of corruption, but going on must be safe too.
        let outcome = ends.step(tape);
        assert!(outcome.is_ok() || !is_honest, "an honest peer was taken for corrupt");
    }
}

impl Ends {
    fn step(&mut self, tape: &mut Tape<'_>) -> Result<(), Corrupt> {
        let (len, first) = (tape.size(self.size), tape.byte());
        let bytes = |len: usize| Vec::from_iter((0..len).map(|at| first.wrapping_add(at as u8)));
        match tape.below(8) {
            0 | 1 => {
                let bytes = bytes(len);
                let pieces: [&[u8]; 2] = bytes.split_at(tape.below(len)).into();
                let count = self.peer.write(&pieces, self.size)?;
                self.due.extend(&bytes[..count]);
            }
            2 => {
                let bytes = bytes(len.clamp(1, self.pool.largest()));
                let (len, is_lappable) = (bytes.len(), tape.one_in(2));
                let start = self.pool.add([&bytes[..]].into_iter(), len);
                let loan = Loan { start, len, messages: tape.edge(), is_lappable };
                self.loans.extend(self.peer.lend(loan)?.then_some((loan, bytes)));
            }
            3 => self.answer(&bytes(len), tape)?,
            4 | 5 if !self.is_honest => {
                let next = self.ours.watched().map_or(HEADER, |(_, at)| at);
                let at = [0, 8, 128, 136, next, next, next + 8, next + 16, HEADER + (len & !7)];
                let length = if tape.one_in(2) { tape.edge() } else { len as u64 };
                let word = tape.pick(&[length, length << 8 | u64::from(first % 5)]);
                self.mirrors[usize::from(tape.one_in(4))].lie(tape.pick(&at), word);
            }
            _ => self.read(len)?,
        }
        Ok(())
    }

    /// Writes the other way, as far as the peer claims to have read.
    fn answer(&mut self, bytes: &[u8], tape: &mut Tape<'_>) -> Result<(), Corrupt> {
        self.mirrors[0].refresh();
        self.ours.write(&[bytes], tape.size(2 * self.size))?;
        assert!(self.ours.head() - self.ours.freed()? < self.size as u64);
        self.ours.must_wake(Wish::Data);
        if tape.one_in(2) {
            self.peer.read(self.size, &mut BytesMut::new())?;
            self.peer.release();
            self.peer.ask(Wish::Data);
        }
        Ok(())
    }

    fn read(&mut self, most: usize) -> Result<(), Corrupt> {
        self.mirrors.iter_mut().for_each(Mirror::refresh);
        let mut out = BytesMut::new();
        let (count, loan) = self.ours.read(most, &mut out)?;
        assert!(count == out.len() && count <= most);
        assert!(!self.is_honest || self.due.drain(..count).eq(out.split()));
        if let Some(loan) = loan {
            let is_whole = self.ours.redeem(loan, &self.mirrors[1].view, &mut out)?;
            assert!(out.len() <= most + self.size.max(256) / 4);
            if self.is_honest {
                let (lent, bytes) = self.loans.pop_front().unwrap();
                assert_eq!((loan, is_whole), (lent, lent.start >= self.pool.floor_after(0)));
                assert!(!is_whole || out == bytes);
            }
        }
        self.ours.release();
        Ok(())
    }
}

impl Mirror {
    fn new(original: OwnedFd, len: usize) -> Self {
        let copy = Scratch::new(len);
        let view = View::open(&copy.descriptor(), len).unwrap();
        Self { original: original.into(), copy, view, bytes: vec![0; len], lies: Vec::new() }
    }

    /// It stays until three more have been told.
    fn lie(&mut self, at: usize, word: u64) {
        self.lies.truncate(2);
        self.lies.insert(0, (at, word));
    }

    fn refresh(&mut self) {
        self.original.read_at(&mut self.bytes, 0).unwrap();
        for &(at, word) in &self.lies {
            let place = self.bytes.get_mut(at..at + 8);
            place.into_iter().for_each(|place| place.copy_from_slice(&word.to_ne_bytes()));
        }
        self.copy.write(0, &self.bytes);
    }
}
