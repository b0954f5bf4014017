use super::*;

const POLICIES: [Overflow; 5] = [
    Overflow::DropNewest,
    Overflow::Block,
    Overflow::DropOldest,
    Overflow::LatestPerTopic,
    Overflow::Disconnect,
];

/// One byte of topic, the message's number, and padding.
fn body(number: u32, padding: usize) -> Vec<u8> {
    [&[(number % 5) as u8][..], &number.to_be_bytes(), &vec![0; padding]].concat()
}

fn push(queue: &mut Queue, numbers: std::ops::Range<u32>, padding: usize, pins: usize) {
    let mut frames = Vec::new();
    numbers.clone().for_each(|number| frame::put(&mut frames, 0, &body(number, padding)));
    let buffer = Bytes::from(frames);
    let backing = Backing::Buffer(&buffer, pins.max(buffer.len()));
    queue.push(Run { bytes: &buffer, messages: numbers.len(), backing }, |_| 1);
}

/// Checks that an entry goes on exactly from `next`, and returns the numbers in it.
fn follow(entry: Entry, next: &mut u32) -> Vec<u32> {
    *next += entry.gaps.map(|gap| gap.count().unwrap() as u32).sum::<u32>();
    let bodies = match &entry.data {
        Data::Frames(frames) => frame::messages(frames).map(|message| message.first).collect(),
        Data::Parts(parts) => vec![&parts[0][..]],
    };
    assert_eq!(bodies.len(), entry.messages);
    let number = |body: &[u8]| {
        assert_eq!(body[1..5], next.to_be_bytes());
        *next += 1;
        *next - 1
    };
    bodies.into_iter().map(number).collect()
}

fn drain(queue: &mut Queue, next: &mut u32) -> Vec<u32> {
    std::iter::from_fn(|| queue.pop(usize::MAX)).flat_map(|entry| follow(entry, next)).collect()
}

#[test]
fn every_gap_stands_where_its_messages_would_and_memory_stays_bounded() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (policy, limit) = (POLICIES[seed as usize % 5], [1, 3000, 200_000][rng.usize(..3)]);
        let (mut queue, mut sent, mut next, mut delivered) = (Queue::new(limit, policy), 0, 0, 0);
        for _ in 0..200 {
            let count = rng.u32(1..100);
            match rng.u8(..5) {
                0 | 1 => {
                    delivered += queue
                        .pop(rng.usize(..5000))
                        .map_or(0, |entry| follow(entry, &mut next).len())
                }
                2 => {
                    if !queue.turns_away(2005) {
                        queue.push_parts(&[Bytes::from(body(sent, 2000))], |_| 1);
                    }
                    sent += 1;
                }
                _ => {
                    push(&mut queue, sent..sent + count, rng.usize(..400), rng.usize(..30_000));
                    sent += count;
                }
            }
            let bounded = queue.cost() <= limit + 400 || queue.messages() <= 1;
            assert!(
                bounded || policy == Overflow::Block,
                "seed {seed}: {} of {limit}",
                queue.cost()
            );
        }
        delivered += drain(&mut queue, &mut next).len();
        assert_eq!(
            (next, delivered as u64 + queue.dropped(), queue.cost()),
            (sent, sent.into(), 0),
            "seed {seed}"
        );
    }
}

#[test]
fn each_policy_keeps_what_it_says() {
    let kept = |policy, limit| {
        let mut queue = Queue::new(limit, policy);
        push(&mut queue, 0..100, 0, 0);
        (drain(&mut queue, &mut 0), queue.has_failed())
    };
    assert_eq!(kept(Overflow::DropNewest, 21), (vec![0, 1, 2], false));
    assert_eq!(kept(Overflow::Disconnect, 1), (vec![0], true));
    assert_eq!(kept(Overflow::DropOldest, 1), (vec![99], false));
    assert_eq!(kept(Overflow::LatestPerTopic, 1 << 20), (vec![95, 96, 97, 98, 99], false));
    assert_eq!(kept(Overflow::Block, 1).0.len(), 100);
}

#[test]
fn sparse_runs_are_copied_instead_of_pinning_their_buffers() {
    let mut queue = Queue::new(16 << 20, Overflow::DropNewest);
    (0..1000).for_each(|number| push(&mut queue, number..number + 1, 0, 256 * 1024));
    assert_eq!(queue.dropped(), 0);
    assert!(queue.cost() < 270 * 1024);
}

#[test]
fn a_gap_of_unknown_size_swallows_no_count() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let new_queue = || Queue::new(300, POLICIES[seed as usize % 5]);
        let (mut queue, mut sent) = (new_queue(), 0);
        queue.push_gap(Gap::Unknown);
        for _ in 0..30 {
            match rng.u8(..8) {
                0 => queue.push_gap(Gap::Unknown),
                1 => queue.push_gap_in_front(Gap::Unknown),
                2 => _ = queue.abandon(),
                3 => {
                    let mut heir = new_queue();
                    heir.push_gap(Gap::Unknown);
                    queue.hand_over(&mut heir);
                    queue = heir;
                }
                _ => {
                    push(&mut queue, sent..sent + 20, 20, 0);
                    sent += 20;
                }
            }
        }
        let (mut accounted, mut has_unknown) = (0, false);
        while let Some(entry) = queue.pop(usize::MAX) {
            accounted += entry.messages as u64;
            for gap in entry.gaps {
                accounted += gap.count().unwrap_or(0);
                has_unknown |= gap == Gap::Unknown;
            }
        }
        assert_eq!((accounted, has_unknown), (sent.into(), true), "seed {seed}");
    }
}
