//! The one count of slots.

use crew_run::{RunRecord, TaskId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slots {
    /// It can exceed `maximum`, because a person may force a start, and a parked run may move again.
    pub used: usize,
    pub maximum: usize,
    /// How many launches are under way.
    pub launching: usize,
    pub parked: usize,
}

impl Slots {
    /// A task that is `launching` holds a slot before its record shows that.
    pub fn count<'a>(
        runs: impl IntoIterator<Item = &'a RunRecord>,
        launching: impl IntoIterator<Item = &'a TaskId>,
        maximum: usize,
    ) -> Self {
        let launching = Vec::from_iter(launching);
        let is_other = |run: &&RunRecord| run.is_live() && !launching.contains(&&run.task_id);
        let others = runs.into_iter().filter(is_other);
        let (holders, parked): (Vec<_>, Vec<_>) = others.partition(|run| run.holds_slot());
        Self {
            used: launching.len() + holders.len(),
            maximum,
            launching: launching.len(),
            parked: parked.len(),
        }
    }

    /// A parked session still takes memory, so those beyond `maximum` take a slot after all.
    pub fn free(self) -> usize {
        let surplus = self.parked.saturating_sub(self.maximum);
        self.maximum.saturating_sub(self.used + surplus)
    }
}
