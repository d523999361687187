//! The order in which deliveries land and dependents are restacked.

use crew_run::TaskId;

/// Otherwise the order stays as it is. Tasks that block each other keep theirs.
pub fn blockers_first<T>(
    mut items: Vec<T>,
    describe: impl Fn(&T) -> (&TaskId, &[TaskId]),
) -> Vec<T> {
    let mut ordered = Vec::with_capacity(items.len());
    while !items.is_empty() {
        let is_free = |item: &T| {
            let blockers = describe(item).1;
            !items.iter().any(|it| blockers.contains(describe(it).0))
        };
        let next = items.iter().position(is_free).unwrap_or(0);
        ordered.push(items.remove(next));
    }
    ordered
}
