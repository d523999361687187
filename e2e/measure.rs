//! What the benchmarks and the soak share: timing, what a process uses, and the table's rows.

use std::time::{Duration, Instant};

pub fn time(work: impl FnOnce()) -> Duration {
    let begun = Instant::now();
    work();
    begun.elapsed()
}

/// The medians of two things measured in turn, so that a busy moment slows both.
pub fn medians(
    rounds: usize,
    round: impl FnMut(usize) -> (Duration, Duration),
) -> (Duration, Duration) {
    let (first, second): (Vec<_>, Vec<_>) = (0..rounds).map(round).unzip();
    (median(first), median(second))
}

pub fn median<T: Ord + Copy>(mut samples: Vec<T>) -> T {
    samples.sort();
    samples[samples.len() / 2]
}

/// Prints a row of a Markdown table. `met` is `None` for a row with no target.
pub fn row(work: &str, measured: &str, floor: &str, ratio: &str, target: &str, met: Option<bool>) {
    let verdict = met.map_or("", |met| if met { "met" } else { "missed" });
    println!("| {work} | {measured} | {floor} | {ratio} | {target} | {verdict} |");
}

/// Prints a time beside its floor, with the largest ratio that meets the target.
pub fn timed_row(work: &str, (measured, floor): (Duration, Duration), at_most: Option<f64>) {
    let ratio = measured.as_secs_f64() / floor.as_secs_f64();
    row(
        work,
        &format!("{measured:.1?}"),
        &format!("{floor:.1?}"),
        &format!("{ratio:.2}×"),
        &at_most.map_or(String::new(), |limit| format!("at most {limit}×")),
        at_most.map(|limit| ratio <= limit),
    );
}

/// What one process uses, from Linux's `/proc`.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub resident_bytes: u64,
    /// Shared pages count as their share.
    pub proportional_bytes: u64,
    /// Heap and stacks, without the program's own pages: where a leak shows.
    pub anonymous_bytes: u64,
    /// Of all its threads, in hundredths of a second.
    pub processor_ticks: u64,
    pub descriptors: u64,
    pub children: u64,
}

impl Usage {
    /// `None` once the process has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let memory = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        let bytes = |key: &str| {
            let line = memory.lines().find_map(|line| line.strip_prefix(key))?;
            Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
        };
        let own = statistics(&pid.to_string())?;
        let processes = std::fs::read_dir("/proc").ok()?.flatten();
        let others = processes.filter_map(|entry| statistics(entry.file_name().to_str()?));
        Some(Self {
            resident_bytes: bytes("Rss:")?,
            proportional_bytes: bytes("Pss:")?,
            anonymous_bytes: bytes("Anonymous:")?,
            processor_ticks: own[USER_TIME] + own[SYSTEM_TIME],
            descriptors: std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count() as u64,
            children: others
                .filter(|other| other[PARENT] == u64::from(pid))
                .count() as u64,
        })
    }
}

const PARENT: usize = 1;
const USER_TIME: usize = 11;
const SYSTEM_TIME: usize = 12;

/// The fields of `stat` after the program's name, which may itself hold spaces.
fn statistics(pid: &str) -> Option<Vec<u64>> {
    let line = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields = line.rsplit_once(") ")?.1.split(' ');
    Some(
        fields
            .map(|field| field.parse().unwrap_or_default())
            .collect(),
    )
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}
