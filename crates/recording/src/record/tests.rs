//! The writer and the reader together, on files that are cut and damaged.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use fanwire_node_proto::catch_up::{Position, StreamId, StreamState, nanos};
use fanwire_node_proto::delivery::Loss;
use fanwire_node_proto::make;

use super::writer::Writer;
use super::{Compression, RecordOptions};
use crate::mapping::Gap;
use crate::{Recorded, Recording};

const STREAM: StreamId = StreamId { publisher: make::node_id(0xab), registration: 3 };
const COMPRESSIONS: [Compression; 3] = [Compression::None, Compression::Lz4, Compression::Zstd];

fn open(folder: &Path, options: RecordOptions) -> (Writer, Option<Position>) {
    let (writer, earlier) = Writer::open(folder, String::new(), options).unwrap();
    (writer, earlier.map(|earlier| earlier.position))
}

fn write(writer: &mut Writer, sequences: impl IntoIterator<Item = u64>, len: usize) {
    for sequence in sequences {
        let value = format!("{sequence:0len$}");
        writer.message(
            &make::message(STREAM, "px", sequence, value.as_bytes()),
            nanos(SystemTime::now()),
        );
    }
}

fn end_chunk(writer: &mut Writer) {
    writer.tick(true, Instant::now() + Duration::from_secs(1)).unwrap();
}

fn files(folder: &Path) -> Vec<PathBuf> {
    Recording::open(folder).unwrap().files().to_vec()
}

/// Returns the numbers of the messages, and how many gaps and damaged parts there are. Each value must be its number.
fn read(path: &Path) -> (Vec<u64>, usize, usize) {
    let (mut sequences, mut gaps, mut damaged) = (Vec::new(), 0, 0);
    for entry in Recording::open(path).unwrap() {
        match entry {
            Ok(Recorded::Message(message)) => {
                assert_eq!(
                    str::from_utf8(message.value()).unwrap().parse(),
                    Ok(message.sequence())
                );
                sequences.push(message.sequence());
            }
            Ok(Recorded::Gap(_)) => gaps += 1,
            Err(_) => damaged += 1,
        }
    }
    (sequences, gaps, damaged)
}

/// Writes three chunks of four messages. Returns the file, and its bytes before and after it is finished.
fn three_chunks(folder: &Path, compression: Compression) -> (PathBuf, [Vec<u8>; 2]) {
    let (mut writer, _) = open(folder, RecordOptions { compression, ..RecordOptions::default() });
    for chunk in 0..3 {
        write(&mut writer, 4 * chunk..4 * chunk + 4, 4);
        end_chunk(&mut writer);
    }
    let path = files(folder).remove(0);
    let unfinished = fs::read(&path).unwrap();
    assert_eq!(read(&path), (Vec::from_iter(0..12), 0, 0), "the open file is not damaged");
    writer.close(&mut drop).unwrap();
    let finished = fs::read(&path).unwrap();
    (path, [unfinished, finished])
}

/// The files are in memory, where syncing costs nothing.
fn folder() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

#[test]
fn a_file_that_is_cut_at_any_byte_yields_its_start_and_is_mended() {
    for compression in COMPRESSIONS {
        let folder = folder();
        let (path, [unfinished, bytes]) = three_chunks(folder.path(), compression);
        let mut most = 0;
        for len in 0..bytes.len() {
            files(folder.path()).iter().for_each(|file| fs::remove_file(file).unwrap());
            fs::write(&path, &bytes[..len]).unwrap();
            let (sequences, _, damaged) = read(&path);
            assert!(
                sequences.iter().copied().eq(0..sequences.len() as u64) && damaged > 0,
                "cut at {len}"
            );
            assert!(
                sequences.len() >= most && (len < unfinished.len() || sequences.len() == 12),
                "cut at {len}"
            );
            most = sequences.len();

            let (mut writer, position) = open(folder.path(), RecordOptions::default());
            let next = position.and_then(|it| Some(it.streams.get(&STREAM)?.next)).unwrap_or(0);
            assert!(next % 4 == 0 && next + 4 >= most as u64, "cut at {len}");
            write(&mut writer, next..13, 4);
            writer.close(&mut drop).unwrap();
            assert_eq!(read(folder.path()), (Vec::from_iter(0..13), 0, 0), "cut at {len}");
        }
    }
}

#[test]
fn a_damaged_byte_costs_at_most_its_chunk_and_never_silently() {
    for compression in COMPRESSIONS {
        let folder = folder();
        let (path, versions) = three_chunks(folder.path(), compression);
        let first_chunk =
            versions[0].windows(14).rposition(|it| it == b"\x0c\0\0\0registrati").unwrap() + 21;
        for (is_finished, bytes) in [false, true].into_iter().zip(versions) {
            // With no summary, the channels have only one copy and no checksum.
            for at in if is_finished { 0 } else { first_chunk }..bytes.len() {
                let mut damaged = bytes.clone();
                damaged[at] ^= 0x41;
                fs::write(&path, damaged).unwrap();
                let (sequences, _, damaged) = read(&path);
                assert!(sequences.is_sorted_by(|a, b| a < b), "at {at}");
                let least = if damaged > usize::from(!is_finished) { 8 } else { 12 };
                assert!(
                    sequences.len() >= least || (!is_finished && sequences.len() >= 8),
                    "at {at}: {sequences:?}"
                );
            }
        }
    }
}

#[test]
fn mending_turns_a_damaged_chunk_into_a_gap_and_keeps_what_follows() {
    let folder = folder();
    let (path, [mut bytes, _]) = three_chunks(folder.path(), Compression::None);
    let at = bytes.windows(4).position(|it| it == b"0005").unwrap();
    bytes[at] = b'9';
    fs::write(&path, bytes).unwrap();
    let (writer, position) = open(folder.path(), RecordOptions::default());
    assert_eq!(position.unwrap().streams[&STREAM].next, 12);
    assert_eq!(writer.close(&mut drop).unwrap().gaps, 1);
    assert_eq!(read(folder.path()), (vec![0, 1, 2, 3, 8, 9, 10, 11], 1, 0));
}

#[test]
fn a_file_that_a_rotation_has_left_unfinished_has_a_gap_only_if_it_lacks_a_chunk() {
    for (is_whole, gaps) in [(true, 0), (false, 1)] {
        let folder = folder();
        let options = RecordOptions { rotate_bytes: 16 << 10, ..RecordOptions::default() };
        let (mut writer, _) = open(folder.path(), options.clone());
        write(&mut writer, 0..200, 100);
        writer.close(&mut drop).unwrap();
        let [first, _] = &files(folder.path())[..] else { panic!("one rotation was expected") };
        let bytes = fs::read(first).unwrap();
        fs::write(first, &bytes[..if is_whole { bytes.len() - 100 } else { bytes.len() / 2 }])
            .unwrap();
        assert_eq!(open(folder.path(), options).0.close(&mut drop).unwrap().gaps, gaps);
        assert_eq!(read(folder.path()).0.len() == 200, is_whole);
    }
}

#[test]
fn rotation_loses_nothing_and_numbers_have_64_bits() {
    let (folder, sequences) = (folder(), (1 << 32) - 1000..(1 << 32) + 1000);
    let options = RecordOptions { rotate_bytes: 16 << 10, ..RecordOptions::default() };
    let (mut writer, _) = open(folder.path(), options.clone());
    write(&mut writer, sequences.clone(), 100);
    write(&mut writer, [sequences.end], 300_000 / 10);
    writer.gap(&Gap::of(
        &make::gap(
            STREAM.publisher,
            "px",
            Loss { is_end: true, ..Loss::exactly(0) }.before(3, sequences.end + 1),
        ),
        1,
    ));
    assert_eq!(writer.close(&mut drop).unwrap().messages, 2001);

    assert!(files(folder.path()).len() > 10);
    assert_eq!(read(folder.path()), (Vec::from_iter(sequences.start..=sequences.end), 0, 0));
    assert!(
        files(folder.path())
            .iter()
            .all(|file| file.metadata().unwrap().permissions().mode() & 0o777 == 0o600)
    );
}

#[test]
fn more_topics_than_a_file_has_channels_go_on_in_the_next_file() {
    let folder = folder();
    let (mut writer, _) = open(folder.path(), RecordOptions::default());
    for number in 0..70_000 {
        writer.plain_message(&[format!("../{number}").as_bytes(), b"0"], 1);
    }
    writer.close(&mut drop).unwrap();
    let topics = Recording::open(folder.path())
        .unwrap()
        .into_iter()
        .map(|entry| entry.unwrap().topic().to_owned());
    assert!(topics.eq((0..70_000).map(|number| format!("../{number}"))));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn retention_deletes_only_the_recordings_own_files() {
    let (folder, other) = (folder(), folder());
    let (foreign, _) = three_chunks(other.path(), Compression::None);
    let strangers = [foreign.file_name().unwrap().to_str().unwrap(), "notes.txt", "00000001.mcap"];
    strangers.iter().for_each(|name| _ = fs::copy(&foreign, folder.path().join(name)).unwrap());
    let own = || {
        Vec::from_iter(
            files(folder.path())
                .into_iter()
                .filter(|file| strangers.iter().all(|name| !file.ends_with(name))),
        )
    };

    let (mut writer, _) = open(
        folder.path(),
        RecordOptions { retain_bytes: Some(200_000), ..RecordOptions::default() },
    );
    write(&mut writer, 0..10_000, 100);
    end_chunk(&mut writer);
    writer.close(&mut drop).unwrap();
    let bytes: u64 = own().iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!((130_000..210_000).contains(&bytes), "{bytes}");
    let sequences = Vec::from_iter(own().iter().flat_map(|file| read(file).0));
    assert!(sequences.iter().copied().eq(sequences[0]..10_000));

    let (_writer, position) = open(
        folder.path(),
        RecordOptions { retain_time: Some(Duration::from_nanos(4)), ..RecordOptions::default() },
    );
    assert_eq!((own().len(), position.unwrap().streams[&STREAM].next), (1, 10_000));
    assert!(
        strangers
            .iter()
            .all(|name| fs::read(folder.path().join(name)).unwrap() == fs::read(&foreign).unwrap())
    );
}

/// Copies a stored recording to a new folder, and describes its entries. A release has written it, so it must never be changed.
fn stored(name: &str) -> (tempfile::TempDir, Vec<String>) {
    let (stored, folder) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("stored").join(name), folder());
    for file in fs::read_dir(stored).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let describe = |entry| match entry {
        Ok(Recorded::Message(it)) => {
            let parts =
                Vec::from_iter(it.parts().map(|part| part.escape_ascii().to_string())).join("|");
            format!("{parts} {:?} {} {}", it.registration(), it.sequence(), it.is_kept())
        }
        Ok(Recorded::Gap(gap)) => format!("{:?} {} {}", gap.topic(), gap.lost(), gap.is_open()),
        Err(damage) => panic!("{damage}"),
    };
    let entries = Vec::from_iter(Recording::open(folder.path()).unwrap().into_iter().map(describe));
    (folder, entries)
}

#[test]
fn a_stored_recording_of_a_restarted_recorder_keeps_its_downtime() {
    let (folder, entries) = stored("version-1-restarted");
    let gap = r#""missed" 0 true"#;
    assert_eq!(
        entries,
        ["px|1 Some(0) 0 false", "px|2 Some(0) 1 false", gap, "px|3 Some(0) 0 false"]
    );
    let (_, last) = Writer::open(folder.path(), String::new(), RecordOptions::default()).unwrap();
    let last = last.unwrap();
    assert_eq!(
        (last.down_since, last.started),
        (1_798_880_520_015_212_062, 1_798_880_521_339_986_379)
    );
    assert!(last.is_settled());
}

#[test]
fn a_recording_of_version_1_opens_and_goes_on() {
    let (folder, entries) = stored("version-1");
    assert_eq!(entries, Vec::from_iter(include_str!("../../stored/version-1.txt").lines()));

    let (_, position) = open(folder.path(), RecordOptions::default());
    let streams = position.unwrap().streams;
    assert!(streams.values().map(|it| (&*it.topic, it.next, it.state)).eq([(
        "px",
        4,
        StreamState::Ended
    )]));
}

#[test]
fn a_later_version_is_refused_by_name() {
    let folder = folder();
    let (path, [_, mut bytes]) = three_chunks(folder.path(), Compression::None);
    let at = bytes.windows(14).position(|it| it == b"format_version").unwrap() + 18;
    bytes[at] = b'2';
    fs::write(&path, bytes).unwrap();
    assert!(
        Recording::open(&path)
            .unwrap_err()
            .to_string()
            .contains("version 2, and this release reads version 1")
    );
    let in_folder = Recording::open(folder.path()).unwrap().into_iter().next().unwrap();
    assert!(
        in_folder
            .unwrap_err()
            .to_string()
            .contains("cannot be read: it is a recording of version 2")
    );
    assert!(
        Writer::open(folder.path(), String::new(), RecordOptions::default())
            .unwrap_err()
            .to_string()
            .contains("version 2")
    );
}

#[test]
fn a_downtime_that_has_not_been_settled_lasts_into_the_next_run() {
    let folder = tempfile::tempdir().unwrap();
    let options = RecordOptions { rotate_bytes: 16 << 10, ..RecordOptions::default() };
    let run = |settles: bool| {
        let (mut writer, last) =
            Writer::open(folder.path(), String::new(), options.clone()).unwrap();
        let (down_since, logged) =
            (last.map_or(0, |it| it.last_sign_of_life()), nanos(SystemTime::now()));
        if settles {
            writer.gap(&Gap::sign_of_life(logged));
        }
        (0..100).for_each(|_| writer.plain_message(&[&[0; 1000]], logged));
        writer.close(&mut drop).unwrap();
        down_since
    };
    let [first, second, third, fourth] = [false, false, true, false].map(run);
    assert!(first == 0 && second > 0 && third == second && fourth > third);
}
