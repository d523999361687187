//! The order of one run's jobs: which start at once, which wait, and which cut others short.

use std::collections::VecDeque;

use crate::{Refusal, RunRecord, Stage};

/// A lane has one job under way at a time, and its other jobs wait in the order of their arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Jobs that change the run's phase, workspace or session.
    Lifecycle,
    Verification,
    /// The roles of the gated workflow.
    Roles,
    /// Pushes, and the calls about pull requests.
    Forge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    /// It needs no lane, so an agent's report never waits for a hook.
    Report,
    Waits(Lane),
    /// It is declined while the lane is busy, since the next poll asks again.
    IfIdle(Lane),
    /// It may close a finished run's session, so it is also declined while that run is verified.
    Tidy,
    /// It is declined while a hook or a verification runs, for which the agent may be waiting.
    Oversee,
    Pause,
    /// `crew done` with another outcome than `delivered`.
    GiveUp,
    CleanUp {
        force: bool,
    },
}

impl JobKind {
    pub fn lane(self) -> Option<Lane> {
        match self {
            Self::Report => None,
            Self::Waits(lane) | Self::IfIdle(lane) => Some(lane),
            Self::Tidy | Self::Oversee | Self::Pause | Self::GiveUp | Self::CleanUp { .. } => {
                Some(Lane::Lifecycle)
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admission<Job> {
    Start(Job),
    Waiting,
    Busy(Job),
    Refused(Job, Refusal),
}

#[derive(Debug)]
pub struct JobOrder<Job> {
    under_way: Vec<Lane>,
    waiting: VecDeque<(JobKind, Job)>,
}

impl<Job> Default for JobOrder<Job> {
    fn default() -> Self {
        Self {
            under_way: Vec::new(),
            waiting: VecDeque::new(),
        }
    }
}

impl<Job> JobOrder<Job> {
    pub fn admit(&mut self, kind: JobKind, job: Job, record: Option<&RunRecord>) -> Admission<Job> {
        let is_tidy = kind == JobKind::Tidy && record.is_some_and(RunRecord::is_complete);
        let is_held = (is_tidy || kind == JobKind::Oversee) && self.is_busy(Lane::Verification);
        if !is_held && !kind.lane().is_some_and(|lane| self.is_busy(lane)) {
            self.under_way.extend(kind.lane());
            return Admission::Start(job);
        }
        match (kind, record.map(RunRecord::require_agent_may_work)) {
            (JobKind::IfIdle(_) | JobKind::Tidy | JobKind::Oversee, _) => Admission::Busy(job),
            // A person should not wait half an hour for a hook, only to be refused then.
            (JobKind::Pause, Some(Err(refusal))) => Admission::Refused(job, refusal),
            _ => {
                self.waiting.push_back((kind, job));
                Admission::Waiting
            }
        }
    }

    /// The lane's job has ended. Returns the one to start in its place.
    pub fn next(&mut self, lane: Lane) -> Option<Job> {
        let next = self
            .waiting
            .iter()
            .position(|(kind, _)| kind.lane() == Some(lane));
        if next.is_none() {
            self.under_way.retain(|busy| *busy != lane);
        }
        Some(self.waiting.remove(next?)?.1)
    }

    pub fn is_busy(&self, lane: Lane) -> bool {
        self.under_way.contains(&lane)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Job> {
        self.waiting.iter().map(|(_, job)| job)
    }

    /// Whether a waiting job has the right to end the hook, verification or role that is under way.
    pub fn must_stop_slow_work(&self, record: Option<&RunRecord>) -> bool {
        let is_in_hook = record.is_some_and(|it| it.stage() == Some(&Stage::Preparing));
        let working = record.filter(|it| it.require_agent_may_work().is_ok());
        self.waiting.iter().any(|(kind, _)| match kind {
            JobKind::CleanUp { force } => *force || is_in_hook,
            JobKind::Pause => working.is_some(),
            JobKind::GiveUp => working.is_some_and(|it| it.workflow().is_none()),
            JobKind::Report
            | JobKind::Waits(_)
            | JobKind::IfIdle(_)
            | JobKind::Tidy
            | JobKind::Oversee => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::JobKind::{CleanUp, GiveUp, IfIdle, Pause, Report, Tidy, Waits};
    use super::Lane::{Lifecycle, Roles, Verification};
    use super::*;
    use crate::Change;
    use crate::tests::{NOW, after, intended, seeded};

    fn preparing() -> RunRecord {
        let mut record = intended();
        record.apply(Change::ClaimAccepted, NOW).unwrap();
        record
    }

    #[test]
    fn only_some_waiting_jobs_cut_slow_work_short() {
        let (claiming, preparing, running) =
            (intended(), preparing(), after([Change::AgentStarted]));
        for (kind, record, stops) in [
            (CleanUp { force: false }, &claiming, false),
            (CleanUp { force: false }, &preparing, true),
            (CleanUp { force: false }, &running, false),
            (CleanUp { force: true }, &running, true),
            (Pause, &running, true),
            (GiveUp, &running, true),
            (GiveUp, &preparing, false),
            (Waits(Lifecycle), &running, false),
        ] {
            let mut order = JobOrder::default();
            order.admit(Waits(Lifecycle), "first", Some(record));
            assert_eq!(
                order.admit(kind, "second", Some(record)),
                Admission::Waiting
            );
            assert_eq!(order.must_stop_slow_work(Some(record)), stops, "{kind:?}");

            assert_eq!(order.next(Lifecycle), Some("second"));
            assert!(!order.must_stop_slow_work(Some(record)));
        }
    }

    #[test]
    fn during_a_hook_a_report_starts_and_a_pause_or_upkeep_is_answered_at_once() {
        let (mut order, record) = (JobOrder::default(), preparing());
        order.admit(Waits(Lifecycle), (), None);
        let mut admit = |kind| order.admit(kind, (), Some(&record));
        assert_eq!(admit(Report), Admission::Start(()));
        assert_eq!(admit(IfIdle(Lifecycle)), Admission::Busy(()));
        assert_eq!(
            admit(Pause),
            Admission::Refused((), Refusal::StillProvisioning)
        );
    }

    #[test]
    fn a_finished_run_is_not_tidied_away_during_a_verification() {
        let running = after([Change::AgentStarted]);
        let mut complete = running.clone();
        complete.phase = crate::Phase::complete(crew_protocol::Outcome::Delivered, None);
        let mut order = JobOrder::default();
        order.admit(Waits(Verification), (), None);
        assert_eq!(order.admit(Tidy, (), Some(&complete)), Admission::Busy(()));
        assert_eq!(order.admit(Tidy, (), Some(&running)), Admission::Start(()));
    }

    fn any_kind() -> impl Strategy<Value = JobKind> {
        prop::sample::select(vec![
            Report,
            Waits(Lifecycle),
            Waits(Verification),
            Waits(Roles),
            IfIdle(Lifecycle),
            IfIdle(Roles),
            Pause,
            GiveUp,
            CleanUp { force: true },
        ])
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Each step submits a job, or ends the one that is under way in that job's lane.
        #[test]
        fn a_lane_runs_one_job_at_a_time_in_order_and_forgets_none(
            steps in prop::collection::vec((any_kind(), any::<bool>()), 0..60),
        ) {
            let mut order = JobOrder::default();
            // For each lane, the job under way and then those that wait.
            let mut lanes: HashMap<Lane, VecDeque<usize>> = HashMap::new();
            for (number, (kind, submits)) in steps.into_iter().enumerate() {
                let Some(lane) = kind.lane() else {
                    prop_assert_eq!(order.admit(kind, number, None), Admission::Start(number));
                    continue;
                };
                let jobs = lanes.entry(lane).or_default();
                if submits {
                    let expected = match kind {
                        _ if jobs.is_empty() => Admission::Start(number),
                        IfIdle(_) => Admission::Busy(number),
                        _ => Admission::Waiting,
                    };
                    jobs.extend((expected != Admission::Busy(number)).then_some(number));
                    prop_assert_eq!(order.admit(kind, number, None), expected);
                } else if jobs.pop_front().is_some() {
                    prop_assert_eq!(order.next(lane), jobs.front().copied());
                }
                prop_assert_eq!(order.is_busy(lane), !jobs.is_empty());
            }
        }
    }
}
