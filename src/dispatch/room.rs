//! What one decision has left to give away: the free slots, and one probe for each hold.

use crew_protocol::Outcome;
use crew_run::{RunRecord, TaskId};

use crate::chains::GivenBranches;
use crate::{Plan, Situation, Skip, SkipReason, Slots, Subject};

pub(crate) struct Room<'a> {
    situation: &'a Situation<'a>,
    slots: Slots,
    /// Why no new task may start, whatever is free.
    closure: Option<Skip>,
    probed: Vec<Subject>,
    pub branches: GivenBranches,
}

impl<'a> Room<'a> {
    pub fn new(situation: &'a Situation) -> Self {
        let runs = || situation.runs.values().map(AsRef::as_ref);
        let delivered = || {
            runs().filter(|run| {
                run.outcome() == Some(Outcome::Delivered) && !run.task_terminal && !run.is_merged()
            })
        };
        // Git is asked only when its answer matters.
        let is_reached = |limit: &usize| {
            let unmerged = delivered().filter(|run| !situation.surroundings.is_merged(run));
            delivered().count() >= *limit && unmerged.take(*limit).count() == *limit
        };
        let review = situation.maximum_awaiting_review.filter(is_reached);
        let review = review.map(|limit| {
            Skip::ineligible(format!(
                "deliveries are awaiting review, and maximumAwaitingReview is {limit}; \
                 `crew land` them, close their tasks or `crew cleanup` them"
            ))
        });
        Self {
            slots: Slots::count(runs(), situation.starting, situation.maximum_in_progress),
            closure: situation.spent_budget.map(Skip::ineligible).or(review),
            probed: Vec::new(),
            branches: situation.starting_branches.clone(),
            situation,
        }
    }

    /// Work that has begun goes on, even when nothing new may start.
    pub fn take_for_resume(&mut self, run: &RunRecord) -> bool {
        let profile = Subject::Profile(run.agent_profile.clone());
        self.take(&run.task_id, vec![profile]).is_ok()
    }

    pub fn take_for_start(&mut self, task: &TaskId, plan: &Plan) -> Result<(), Skip> {
        match &self.closure {
            Some(skip) => Err(skip.clone()),
            None => self.take(task, plan.subjects()),
        }
    }

    fn take(&mut self, task: &TaskId, mut subjects: Vec<Subject>) -> Result<(), Skip> {
        let Situation {
            memory,
            limits,
            now,
            ..
        } = self.situation;
        subjects.retain(|subject| memory.holds.get(subject).is_some());
        for (subject, streak) in subjects
            .iter()
            .filter_map(|it| Some((it, memory.holds.get(it)?)))
        {
            let is_probing = self.probed.contains(subject)
                || streak
                    .probe
                    .as_ref()
                    .is_some_and(|it| self.is_under_way(it));
            let is_due = streak.probes_at(limits) <= *now || streak.spares(task);
            if is_probing || !is_due {
                return Err(Skip::naming_force(subject.describe_hold(streak, limits)));
            }
        }
        if self.slots.free() == 0 {
            return Err(self.why_full());
        }
        self.slots.used += 1;
        self.probed.append(&mut subjects);
        Ok(())
    }

    fn is_under_way(&self, task: &TaskId) -> bool {
        let run = self.situation.runs.get(task);
        self.situation.starting.contains(task) || run.is_some_and(|run| run.holds_slot())
    }

    fn why_full(&self) -> Skip {
        let Slots { used, maximum, .. } = self.slots;
        let mut detail = format!("maximumInProgress is {maximum}");
        if used < maximum {
            detail +=
                ", and parked runs make twice as many sessions; see to one, or `crew pause` it";
        }
        Skip::new(SkipReason::SlotsFull, detail)
    }
}
