//! Whether this machine may take a task that another machine of its fleet has, or has had.

use std::collections::{BTreeMap, HashSet};

use crew_protocol::Task;
use crew_run::{Blockers, LeaseState, TaskId};
use jiff::Timestamp;

use crate::{Demand, Skip};

/// An index of PostgreSQL takes about 2,700.
const LONGEST_ID_BYTES: usize = 1_000;

/// Another machine's lease. Its times are by the database's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holder {
    pub machine: String,
    pub state: LeaseState,
    pub released_at: Option<Timestamp>,
    pub silent_since: Option<Timestamp>,
    /// This machine has seen it stay silent for `fleet.takeOverAfterMilliseconds`.
    pub is_overdue: bool,
    /// A takeover was cut short, so the source may still show an earlier run's claim.
    pub has_displaced_run: bool,
    /// It rises with each change, so a decision about an earlier one takes nothing.
    pub revision: i64,
}

pub type Holders = BTreeMap<TaskId, Holder>;

/// What the database said of a listing's tasks, and of silent machines.
#[derive(Clone, Debug, Default)]
pub enum FleetView {
    /// This machine is in no fleet.
    #[default]
    Alone,
    Unreachable(String),
    Leases {
        listed_after: Timestamp,
        holders: Holders,
    },
}

/// Whether the database can store this id.
pub fn can_lease(task: &TaskId) -> bool {
    task.0.len() <= LONGEST_ID_BYTES && !task.0.contains('\0')
}

/// The tasks whose leases decide whether these may start.
pub fn tasks_to_look_up(source: &str, tasks: &[Task]) -> Vec<TaskId> {
    let with_blockers = |task: &Task| {
        let mut ids = Blockers::of(source, task).open;
        ids.push(TaskId::new(source, &task.id));
        ids
    };
    tasks.iter().flat_map(with_blockers).collect()
}

/// Whether its source lists the task as ready. It may know others too, when asked for them.
pub fn is_offered(listed: &[Task], task: &TaskId) -> bool {
    (listed.iter()).any(|it| it.id == task.local_id() && !it.terminal)
}

impl Holder {
    pub fn is_unfinished(&self) -> bool {
        self.state != LeaseState::Finished
    }

    fn has_completed_work(&self) -> bool {
        self.released_at.is_none() && self.state != LeaseState::Running
    }

    fn may_be_taken_over(&self) -> bool {
        self.is_overdue && self.silent_since.is_some() && self.state == LeaseState::Running
    }

    /// The source was asked for the task after `listed_after`.
    fn objection(&self, task: &TaskId, listed_after: Timestamp, demand: Demand) -> Option<Skip> {
        let (machine, force) = (
            &self.machine,
            format!("`crew start {} --force`", task.quoted()),
        );
        let yielding = |detail| {
            let skip = Skip {
                yields_to_force: true,
                ..Skip::naming_force(detail)
            };
            (!demand.force).then_some(skip)
        };
        match (self.released_at, self.silent_since) {
            // Its machine could no longer land that work, so a takeover must not end in a rejected claim.
            _ if self.has_completed_work() && demand.is_unlisted => {
                Some(Skip::ineligible(format!(
                    "{machine} has its work; go on there, or make it ready at its source to run it anew here"
                )))
            }
            (Some(released_at), _) if released_at < listed_after => None,
            (Some(_), _) => yielding(format!(
                "{machine} has just finished with it; it runs again if the next poll still lists it"
            )),
            _ if !self.is_unfinished() => yielding(format!(
                "{machine} has run it, and it stays with that machine; {force} starts it anew here"
            )),
            _ if self.may_be_taken_over() => None,
            (_, Some(since)) => yielding(format!(
                "it is leased to {machine}, which has been silent since {since:.0}; {force} takes it over"
            )),
            (_, None) => Some(Skip::ineligible(format!("it runs on {machine}"))),
        }
    }
}

impl FleetView {
    pub fn of(looked_up: Result<(Timestamp, Holders), String>) -> Self {
        looked_up.map_or_else(Self::Unreachable, |(listed_after, holders)| Self::Leases {
            listed_after,
            holders,
        })
    }

    pub fn trouble(&self) -> Option<&str> {
        match self {
            Self::Unreachable(why) => Some(why),
            _ => None,
        }
    }

    pub fn holders(&self) -> &Holders {
        static NONE: Holders = Holders::new();
        match self {
            Self::Leases { holders, .. } => holders,
            _ => &NONE,
        }
    }

    /// Takes in another look at the leases, which may be older than its own.
    pub fn learn(&mut self, looked_up: &Holders) {
        if let Self::Leases { holders, .. } = self {
            for (task, holder) in looked_up {
                if (holders.get(task)).is_none_or(|known| known.revision < holder.revision) {
                    holders.insert(task.clone(), holder.clone());
                }
            }
        }
    }

    /// Only then does [`Demand::is_unlisted`] matter, which takes a listing to find out.
    pub fn has_completed_work(&self, task: &TaskId) -> bool {
        (self.holders().get(task)).is_some_and(Holder::has_completed_work)
    }

    /// The tasks that this machine could take over, but that their source hides as claimed.
    pub fn deserted(&self, source: &str, listed: &[Task]) -> Vec<TaskId> {
        let listed = HashSet::<_>::from_iter(listed.iter().map(|task| task.id.as_str()));
        let is_deserted = |(task, holder): &(&TaskId, &Holder)| {
            let is_dropped = holder.has_displaced_run && holder.released_at.is_some();
            (holder.may_be_taken_over() || is_dropped)
                && task.source() == source
                && !listed.contains(task.local_id())
        };
        let deserted = self.holders().iter().filter(is_deserted);
        deserted.map(|(task, _)| task.clone()).collect()
    }

    /// Fails unless this machine may have the task. The revision is that of any other machine's lease.
    pub(crate) fn revision_to_take(
        &self,
        task: &TaskId,
        demand: Demand,
    ) -> Result<Option<i64>, Skip> {
        let Self::Leases {
            listed_after,
            holders,
        } = self
        else {
            return Ok(None);
        };
        if !can_lease(task) {
            return Err(Skip::ineligible(format!(
                "a fleet cannot lease an id with a NUL or over {LONGEST_ID_BYTES} bytes; give it another"
            )));
        }
        let holder = holders.get(task);
        let objection = holder.and_then(|it| it.objection(task, *listed_after, demand));
        objection.map_or(Ok(holder.map(|it| it.revision)), Err)
    }
}

#[cfg(test)]
mod tests {
    use LeaseState::{Concluding, Finished, Running};

    use super::*;

    #[test]
    fn a_view_learns_only_of_later_revisions() {
        let holders = |revisions: &[(&str, i64)]| {
            Holders::from_iter(revisions.iter().map(|&(task, revision)| {
                let holder = Holder {
                    revision,
                    ..Holder::default()
                };
                (TaskId(task.into()), holder)
            }))
        };
        let mut view = FleetView::of(Ok((Timestamp::MIN, holders(&[("a", 2), ("b", 2)]))));

        view.learn(&holders(&[("a", 1), ("b", 3), ("c", 1)]));

        assert_eq!(*view.holders(), holders(&[("a", 2), ("b", 3), ("c", 1)]));
    }

    #[test]
    fn a_lease_moves_only_on_its_grounds() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let live = |state| Holder {
            state,
            ..Holder::default()
        };
        let silent = |state, is_overdue| Holder {
            silent_since: Some(at(1)),
            is_overdue,
            ..live(state)
        };
        let released = |second| Holder {
            released_at: Some(at(second)),
            ..live(Finished)
        };

        // Whether a listing may take it, and whether a person may.
        let table = [
            (live(Running), false, false),
            (live(Concluding), false, false),
            (
                Holder {
                    is_overdue: true,
                    ..live(Running)
                },
                false,
                false,
            ),
            (live(Finished), false, true),
            (silent(Running, false), false, true),
            (silent(Running, true), true, true),
            (silent(Concluding, true), false, true),
            (silent(Finished, true), false, true),
            (released(9), true, true),
            (released(10), false, true),
        ];
        for (holder, by_listing, by_force) in table {
            let may_take = |force| {
                let demand = Demand {
                    force,
                    ..Demand::default()
                };
                holder
                    .objection(&TaskId::default(), at(10), demand)
                    .is_none()
            };
            assert_eq!(
                [false, true].map(may_take),
                [by_listing, by_force],
                "{holder:?}"
            );
        }
    }
}
