//! A run's lease in a fleet, as its record knows it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{RunId, RunRecord};

/// A task that cannot be set up stays on the machine that has this token, so that it does not fail
/// on every machine in turn.
pub const LAST_MACHINE_TO_TRY: i64 = 3;

const UNCONFIRMED: &str = "lease_unconfirmed";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    /// The fencing token, which rises each time that the task moves to another machine.
    pub token: i64,
    /// The machine that has taken the task over. It is final for this run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_to: Option<String>,
}

/// What the lease's machine is doing with the task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LeaseState {
    #[default]
    Running,
    /// A run has completed, so its work must not be done again by surprise. The machine is following
    /// that up, or has yet to tell the source.
    Concluding,
    Finished,
}

impl RunRecord {
    pub fn lease_lost_to(&self) -> Option<&str> {
        self.lease.as_ref()?.lost_to.as_deref()
    }

    /// Why nothing of this run may leave the machine.
    pub fn lease_loss(&self) -> Option<String> {
        self.lease_lost_to().map(describe_lease_loss)
    }

    /// Why the database could not confirm the lease, until it has answered.
    pub fn unconfirmed_lease(&self) -> Option<&str> {
        let last = (self.events.iter()).rfind(|it| it.event.starts_with("lease_"))?;
        last.detail.as_deref().filter(|_| last.event == UNCONFIRMED)
    }

    pub fn lease_state(&self) -> LeaseState {
        match self.is_complete() && self.pending_writebacks.is_empty() {
            true => LeaseState::Finished,
            false if self.is_decided() || self.follow_up => LeaseState::Concluding,
            false => LeaseState::Running,
        }
    }

    /// What the database must still have for this run to act. One that left no work has nothing to
    /// fence, and its machine may have taken the task again since.
    pub fn fencing_token(&self) -> Option<i64> {
        self.lease
            .as_ref()
            .filter(|_| !self.left_no_work())
            .map(|it| it.token)
    }

    fn left_no_work(&self) -> bool {
        self.rolled_back().is_some() && self.worktrees.is_empty() && !self.follow_up
    }

    /// A run that left no work lets another machine try, once its source has heard.
    pub fn needs_lease(&self) -> bool {
        let may_move = (self.lease.as_ref()).is_none_or(|it| it.token < LAST_MACHINE_TO_TRY);
        let is_given_up = self.left_no_work() && may_move && self.pending_writebacks.is_empty();
        self.lease_lost_to().is_none() && !is_given_up
    }

    pub(crate) fn take_lease(&mut self, run_id: &RunId, token: i64, now: Timestamp) {
        if *run_id == self.run_id {
            self.lease.get_or_insert_default().token = token;
            if self.unconfirmed_lease().is_some() {
                self.note("lease_confirmed", None, now);
            }
        }
    }

    /// An outage is noted once, however often it is met.
    pub(crate) fn doubt_lease(&mut self, run_id: &RunId, why: String, now: Timestamp) {
        let is_news = self.unconfirmed_lease().is_none() && self.lease_lost_to().is_none();
        if *run_id == self.run_id && is_news {
            self.note(UNCONFIRMED, Some(why), now);
        }
    }

    pub(crate) fn lose_lease(&mut self, run_id: &RunId, machine: String, now: Timestamp) {
        if *run_id == self.run_id && self.lease_lost_to().is_none() {
            self.note("lease_lost", Some(machine.clone()), now);
            self.lease.get_or_insert_default().lost_to = Some(machine);
            self.pending_writebacks.drop_those_of(run_id);
        }
    }
}

pub fn describe_lease_loss(machine: &str) -> String {
    format!(
        "{machine} has taken it over, so its work stays here, and nothing is written back or pushed"
    )
}

#[cfg(test)]
mod tests {
    use crew_protocol::{Outcome, Reason};

    use super::*;
    use crate::Change;
    use crate::tests::{NOW, after, done};

    #[test]
    fn a_lease_is_unconfirmed_from_the_first_failure_until_any_answer() {
        let mut record = after([Change::AgentStarted]);
        let run = record.run_id.clone();
        let mut then = |change| {
            record.apply(change, NOW).unwrap();
            record.unconfirmed_lease().map(str::to_owned)
        };
        let failure = |run: &RunId, why: &str| Change::LeaseUnconfirmed(run.clone(), why.into());

        assert_eq!(then(failure(&RunId("another".into()), "down")), None);
        assert_eq!(then(failure(&run, "down")).unwrap(), "down");
        assert_eq!(then(failure(&run, "slow")).unwrap(), "down");
        assert_eq!(then(Change::Progress("Half".into())).unwrap(), "down");
        assert_eq!(then(Change::Leased(run.clone(), 1)), None);
        assert_eq!(then(failure(&run, "slow")).unwrap(), "slow");
        assert_eq!(then(Change::LeaseLost(run.clone(), "other".into())), None);
        assert_eq!(then(failure(&run, "down")), None);
    }

    #[test]
    fn a_run_that_has_lost_its_lease_drops_its_writebacks_and_makes_no_more() {
        let mut record = after([Change::AgentStarted, Change::Progress("Half".into())]);
        record.lose_lease(&RunId("another".into()), "build-2".into(), NOW);
        assert!(record.needs_lease() && !record.pending_writebacks.is_empty());

        record.lose_lease(&record.run_id.clone(), "build-2".into(), NOW);
        record.take_lease(&record.run_id.clone(), 3, NOW);
        record.apply(done(Outcome::Delivered), NOW).unwrap();

        assert_eq!(record.lease_lost_to(), Some("build-2"));
        assert!(!record.needs_lease() && record.pending_writebacks.is_empty());
    }

    #[test]
    fn a_failed_set_up_is_tried_on_three_machines() {
        let (reason, message) = (Reason::Provision, String::new());
        let failed = Change::SetUpFailed { reason, message };
        let mut record = after([
            failed,
            Change::RolledBack(Vec::new()),
            Change::CompletionSettled,
        ]);
        assert!(record.needs_lease(), "its source has yet to hear");
        record.pending_writebacks = Default::default();

        let kept = [1, 2, 3].map(|token| {
            record.take_lease(&record.run_id.clone(), token, NOW);
            record.needs_lease()
        });

        assert_eq!(kept, [false, false, true]);
    }
}
