//! One scale for every shipped bundle, because tasks from all sources compete for the same slots.

/// Rank 0 (urgent, Highest, `(A)`) is 5 and rank 4 (Lowest, `(E)`) is 1. Later ranks, down to
/// `(Z)`, keep their order between 1 and 0, which is a task with no priority.
pub fn from_rank(rank: u8) -> f64 {
    match rank {
        0..=4 => f64::from(5 - rank),
        _ => 1.0 - f64::from(rank - 4) / 32.0,
    }
}
