//! The stored recording with changed bytes, which is read and then taken up by a recorder.

use std::fs;

use fanwire_node_proto::TopicFilter;
use fanwire_recording::record::{RecordOptions, Recorder};
use fanwire_recording::{Recorded, Recording};

use crate::{Choices, Unstructured, assert_printable};

const STORED: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../crates/recording/stored/version-1");

pub(crate) fn run(input: &mut Unstructured<'_>) {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut names =
        Vec::from_iter(fs::read_dir(STORED).unwrap().map(|entry| entry.unwrap().file_name()));
    names.sort_unstable();
    for name in names {
        let mut bytes = fs::read(std::path::Path::new(STORED).join(&name)).unwrap();
        if name.as_encoded_bytes().ends_with(b".mcap") {
            damage(&mut bytes, input);
        }
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let read = || {
        let recording = Recording::open(folder.path()).unwrap();
        drop((recording.times(), recording.topics()));
        let check = |entry: &Result<Recorded, _>| match entry {
            Ok(Recorded::Message(message)) => {
                assert!(message.parts().all(|part| part.len() < 1 << 20))
            }
            Ok(Recorded::Gap(gap)) => assert_printable(gap),
            Err(damage) => assert_printable(damage),
        };
        recording.into_iter().inspect(check).count()
    };
    assert!(read() < 10_000, "a few bytes have yielded many entries");
    match Recorder::open(folder.path(), vec![TopicFilter::prefix("")], RecordOptions::default()) {
        Ok(recorder) => drop(recorder.run(Some(0), || true, assert_printable).unwrap()),
        Err(error) => assert!(error.to_string().contains("version"), "{error}"),
    }
    read();
}

fn damage(bytes: &mut Vec<u8>, input: &mut Unstructured<'_>) {
    // A checksum of 0 is not checked, so the changes get past it.
    if input.one_in(2) {
        let summary_crc = bytes.len() - 12;
        bytes[summary_crc..][..4].fill(0);
        for at in 0..bytes.len() - 40 {
            if bytes[at] == 6
                && bytes[at + 3..at + 9] == [0; 6]
                && bytes[at + 28..at + 33] == [0; 5]
            {
                bytes[at + 33..at + 37].fill(0);
            }
        }
    }
    for _ in 0..input.below(4) {
        let start = input.below(bytes.len() + 1);
        let end = bytes.len().min(start + 32);
        let mut piece = bytes[start..end].to_vec();
        input.mutate(&mut piece);
        if !input.one_in(4) {
            piece.resize(end - start, 0);
        }
        bytes.splice(start..end, piece);
    }
    if input.one_in(3) {
        bytes.truncate(input.below(bytes.len() + 1));
    }
}
