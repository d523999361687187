//! What a run needs after a crash, a reboot or a closed terminal. Only what is provably dead is
//! collected.
//!
//! A run's own job, the reconciler's first look and `crew status` all ask [`repair`], so they
//! cannot disagree.

use crate::{Phase, RunRecord, Stage};

#[derive(Clone, Copy, Debug, Default)]
pub struct Observed {
    /// `None` until it has been looked at, and while it is opening or ending.
    pub session: Option<ObservedSession>,
    pub workspace_is_gone: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ObservedSession {
    pub is_live: bool,
    /// Its host has marked the start of the agent.
    pub has_started: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// The answer depends on the session, so wait until that has settled and ask again.
    LookAtSession,
    FinishRemoval,
    SettleCompletion,
    /// The workspace was deleted by hand, and no session is left.
    ArchiveStale,
    CarryOnWorkflow,
    FinishRollback,
    /// No agent started: undo what the journal lists, and release the claim.
    UndoStart,
    /// No agent started, and no journal says what was made, so everything goes through the archive.
    ArchiveStart,
    /// The agent started, but that was never recorded.
    Adopt,
    /// The session is gone.
    Pause,
}

/// The next thing to do, if any. The caller must know that no job is still at work on the run.
pub fn repair(record: &RunRecord, observed: Observed) -> Option<Repair> {
    if record.removal().is_some() {
        return Some(Repair::FinishRemoval);
    }
    if record.is_decided() && !record.is_complete() {
        return Some(Repair::SettleCompletion);
    }
    let is_stale = observed.workspace_is_gone && !record.is_live();
    if record.workflow().is_some() && record.require_agent_may_work().is_ok() && !is_stale {
        return Some(Repair::CarryOnWorkflow);
    }
    if !record.is_live() && !is_stale {
        return None;
    }
    let Some(session) = observed.session else {
        return Some(Repair::LookAtSession);
    };
    match &record.phase {
        Phase::Provisioning { stage, .. } => Some(match stage {
            Some(Stage::RollingBack { .. }) => Repair::FinishRollback,
            Some(Stage::Launching) if session.has_started => Repair::Adopt,
            Some(_) => Repair::UndoStart,
            None if session.is_live => Repair::Adopt,
            None => Repair::ArchiveStart,
        }),
        _ if session.is_live => None,
        Phase::Running => Some(Repair::Pause),
        Phase::Paused { .. } | Phase::Complete { .. } => Some(Repair::ArchiveStale),
    }
}

#[cfg(test)]
mod tests {
    use crew_protocol::{Outcome, Reason};
    use proptest::prelude::*;

    use super::Repair::*;
    use super::*;
    use crate::tests::{NOW, after, any_change, done, intended, seeded};
    use crate::{Change, Driver, Removal, RemovalCause, WorkflowMark};

    const fn session(is_live: bool, has_started: bool) -> Option<ObservedSession> {
        Some(ObservedSession {
            is_live,
            has_started,
        })
    }

    const LIVE: Option<ObservedSession> = session(true, true);
    const DEAD: Option<ObservedSession> = session(false, true);
    const NEVER_STARTED: Option<ObservedSession> = session(false, false);

    #[test]
    fn each_interrupted_step_has_its_repair() {
        let (claiming, launching) = (intended(), after([]));
        let (reason, message) = (Reason::Launch, String::new());
        let rolling_back = after([Change::SetUpFailed { reason, message }]);
        let unjournalled = RunRecord::default();
        let running = after([Change::AgentStarted]);
        let paused = after([Change::AgentStarted, Change::Paused { reason: None }]);
        let decided = after([done(Outcome::Delivered)]);
        let complete = after([done(Outcome::Delivered), Change::CompletionSettled]);
        let mut removing = complete.clone();
        let removal = Removal {
            archive: String::new(),
            at: NOW,
            cause: RemovalCause::Reap,
            notes: Vec::new(),
        };
        removing.apply(Change::RemovalBegan(removal), NOW).unwrap();
        let in_workflow = |record: &RunRecord| RunRecord {
            driver: Driver::Workflow(WorkflowMark::default()),
            ..record.clone()
        };

        let table = [
            (&claiming, None, false, Some(LookAtSession)),
            (&claiming, LIVE, false, Some(UndoStart)),
            (&launching, NEVER_STARTED, false, Some(UndoStart)),
            (&launching, LIVE, false, Some(Adopt)),
            (&launching, DEAD, false, Some(Adopt)),
            (&rolling_back, DEAD, false, Some(FinishRollback)),
            (&unjournalled, LIVE, false, Some(Adopt)),
            (&unjournalled, DEAD, false, Some(ArchiveStart)),
            (&running, None, false, Some(LookAtSession)),
            (&running, LIVE, true, None),
            (&running, DEAD, true, Some(Pause)),
            (&paused, None, false, None),
            (&paused, DEAD, true, Some(ArchiveStale)),
            (&decided, None, false, Some(SettleCompletion)),
            (&complete, None, false, None),
            (&complete, None, true, Some(LookAtSession)),
            (&complete, LIVE, true, None),
            (&complete, DEAD, true, Some(ArchiveStale)),
            (&removing, None, false, Some(FinishRemoval)),
            (&in_workflow(&claiming), DEAD, false, Some(UndoStart)),
            (&in_workflow(&launching), None, false, Some(CarryOnWorkflow)),
            (&in_workflow(&running), DEAD, false, Some(CarryOnWorkflow)),
            (&in_workflow(&paused), None, false, Some(CarryOnWorkflow)),
            (&in_workflow(&paused), DEAD, true, Some(ArchiveStale)),
            (&in_workflow(&complete), None, false, None),
        ];
        for (row, (record, session, workspace_is_gone, expected)) in table.into_iter().enumerate() {
            let observed = Observed {
                session,
                workspace_is_gone,
            };
            assert_eq!(repair(record, observed), expected, "row {row}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn nothing_is_collected_under_a_working_agent_or_an_unknown_session(
            changes in prop::collection::vec(any_change(), 0..12),
            workspace_is_gone in any::<bool>(),
        ) {
            let mut record = intended();
            for change in changes {
                let _ = record.apply(change, NOW);
                let given = |session| repair(&record, Observed { session, workspace_is_gone });
                prop_assert!(matches!(given(None), None | Some(LookAtSession | SettleCompletion)));
                if record.require_agent_may_work().is_ok() {
                    prop_assert!(matches!(given(LIVE), None | Some(Adopt)));
                }
                // No slot is held for ever by a session that is gone.
                prop_assert!(given(DEAD).is_some() || !record.is_live());
                prop_assert_ne!(given(DEAD), Some(LookAtSession));
            }
        }
    }
}
