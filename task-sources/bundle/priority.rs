//! One scale for every shipped bundle, because tasks from all sources compete for the same slots.

const NAMES: [&[&str]; 5] = [
    &["p0", "urgent", "highest", "blocker"],
    &["p1", "high", "critical"],
    &["p2", "medium", "major", "normal"],
    &["p3", "low", "minor"],
    &["p4", "lowest", "trivial"],
];

/// Rank 0 (urgent, Highest, `(A)`) is 5 and rank 4 (Lowest, `(E)`) is 1. Later ranks, down to
/// `(Z)`, keep their order between 1 and 0, which is a task with no priority.
pub fn from_rank(rank: usize) -> f64 {
    let rank = rank as f64;
    if rank <= 4.0 {
        5.0 - rank
    } else {
        1.0 - (rank - 4.0) / 32.0
    }
}

/// The rank of a name such as `High` or `P1 - Soon`.
pub fn rank_of_name(name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    let mut words = name.split(|character: char| !character.is_alphanumeric());
    words.find_map(|word| NAMES.iter().position(|names| names.contains(&word)))
}

/// The rank of a label such as `P1` or `priority: high`, but not `low-hanging-fruit`.
pub fn rank_of_label(label: &str) -> Option<usize> {
    rank_of_name(label).filter(|_| label.len() == 2 || label.to_lowercase().contains("priority"))
}
