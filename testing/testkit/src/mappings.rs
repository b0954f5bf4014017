//! What this process has mapped of Fanwire's shared memory.

use std::fs;
use std::ops::Range;

/// Whether `bytes` end in shared memory that this process can only read, and so have not been copied out of it.
pub fn is_in_place(bytes: &[u8]) -> bool {
    let last = bytes.as_ptr().addr() + bytes.len() - 1;
    mappings(" r--s ").iter().any(|range| range.contains(&last))
}

/// The number of shared memory files that this process writes, and that have at least `size` bytes.
pub fn own_files(size: usize) -> usize {
    mappings(" rw-s ").iter().filter(|range| range.len() >= size).count()
}

/// The same for the files that it reads.
pub fn others_files(size: usize) -> usize {
    mappings(" r--s ").iter().filter(|range| range.len() >= size).count()
}

fn mappings(access: &str) -> Vec<Range<usize>> {
    let range = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let maps = fs::read_to_string("/proc/self/maps").expect("Linux lists a process's mappings");
    maps.lines()
        .filter(|line| line.contains("memfd:fanwire") && line.contains(access))
        .filter_map(range)
        .collect()
}
