//! `crew done`: checks the workspace, has the commits verified, and completes the run.

use std::iter::once;

use crew_control::Data;
use crew_protocol::{Outcome, Verification};
use crew_run::{Change, Commits, Conclusion, Refusal};
use crew_workspace::{Error, Workspace};

use super::launch::{claim, new_follow_up};
use super::{recovery, session, verification};
use crate::dispatcher::message::Health;
use crate::results::{Failure, Fallible, Notice, Notices, Record};
use crate::run::job::{Job, log_run};
use crate::run::message::{JobRequest, Message, VerificationState};

pub(super) async fn done(
    job: &Job,
    conclusion: Conclusion,
    allow_dirty: bool,
) -> Fallible<Notices> {
    let mut unpublished = Vec::new();
    let mut notices = conclude(job, conclusion, allow_dirty, &mut unpublished).await?;
    if matches!(notices.first(), Some(Notice::Completed(_))) {
        notices.extend(unpublished.into_iter().map(Notice::Warning));
    }
    Ok(notices)
}

/// Adds to `unpublished` why any clone's branch lacks the commits.
async fn conclude(
    job: &Job,
    mut conclusion: Conclusion,
    allow_dirty: bool,
    unpublished: &mut Vec<String>,
) -> Fallible<Notices> {
    if conclusion.waiver.is_some() && job.session.is_some() {
        return Err(Failure::WaiverFromSession);
    }
    let record = settled_record(job).await?;
    if job.request.iter().any(|it| record.has_answered(it)) {
        job.try_delivery().await;
        return Ok(vec![Notice::Completed(job.record().await?)]);
    }
    // A run that was rolled back, or is being removed, has no work left to complete.
    if !record.is_complete() || record.rolled_back().is_some() || record.removal().is_some() {
        record
            .require_agent_may_work()
            .map_err(Failure::of_report)?;
    }
    let workspace = job.workspace(&record).await?;
    let require_clean = async || {
        let leftovers = &job.record().await?.verification_leftovers;
        if !allow_dirty && let Some(dirty) = job.uncommitted(&workspace, leftovers).await {
            return Err(Failure::Dirty(dirty));
        }
        Ok(())
    };
    let position = position(job, &record, &workspace, conclusion.outcome).await?;
    (conclusion.commits, *unpublished) = (position.commits, position.unpublished);
    let is_repeat = record.is_complete() && !position.has_moved;
    if let Some(outcome) = record.outcome().filter(|it| *it != conclusion.outcome) {
        // Only a person may take back a verdict that the work has failed or is to stop.
        if is_repeat || (outcome != Outcome::Delivered && job.session.is_some()) {
            return Err(Failure::TooLate(Refusal::AlreadyComplete(outcome)));
        }
    }
    // Commits that were verified and then dropped have left their evidence behind.
    let is_current = |it: &Verification| conclusion.commits.get(&it.repo) == Some(&it.commit);
    let is_proven = record.waiver.is_some() || record.verification.iter().all(is_current);
    if is_repeat && is_proven {
        require_clean().await?;
        return repeat_completion(job, conclusion).await;
    }
    if record.workflow().is_some() {
        return Err(Failure::CompletesAtGate(record.task_id.clone()));
    }
    let mut due = Vec::new();
    if conclusion.outcome != Outcome::Delivered {
        job.stop_slow_work();
    } else if conclusion.waiver.is_none() {
        match job
            .actor
            .call(|it| Message::Verification(job.request.clone(), it))
            .await
        {
            VerificationState::RunChanged => {
                return Err(Failure::RunChanged(record.task_id.clone()));
            }
            // While the commands run, their files cannot be told from the agent's.
            VerificationState::UnderWay => return Ok(vec![Notice::Data(Data::Verifying)]),
            VerificationState::CouldNotRun(why) => {
                return Err(Failure::VerificationCouldNotRun(why));
            }
            VerificationState::Idle => {
                due = verification::due(job, &workspace, &conclusion.commits).await?
            }
        }
    }
    require_clean().await?;
    if !due.is_empty() {
        job.begin(JobRequest::Verify(due));
        return Ok(vec![Notice::Data(Data::Verifying)]);
    }
    job.stop_slow_work();
    match is_repeat {
        true => repeat_completion(job, conclusion).await,
        false => complete(job, &record, conclusion).await,
    }
}

/// The record, once any completion or follow-up that a crash cut short has been seen to.
async fn settled_record(job: &Job) -> Fallible<Record> {
    let record = job.record().await?;
    if record.is_decided() || (record.follow_up && record.require_agent_may_work().is_err()) {
        recovery::recover(job).await?;
        return job.record().await;
    }
    Ok(record)
}

/// Where the repos stand.
#[derive(Default)]
struct Position {
    commits: Commits,
    /// Whether any has left the commit at which the run completed.
    has_moved: bool,
    unpublished: Vec<String>,
}

async fn position(
    job: &Job,
    record: &Record,
    workspace: &Workspace,
    outcome: Outcome,
) -> Fallible<Position> {
    let worktrees = workspace.worktrees.clone();
    let observed = job
        .on_disk(move |job| job.workspaces().observe_each(&worktrees))
        .await;
    let mut position = Position::default();
    for (worktree, observation) in workspace.worktrees.iter().zip(observed) {
        let observation = match observation {
            // Commits that the clone refuses cannot be delivered.
            Err(error @ (Error::Git { .. } | Error::NotRun { .. } | Error::File { .. }))
                if outcome == Outcome::Delivered && worktree.store().is_some() =>
            {
                return Err(error.into());
            }
            // An agent must be able to give up on a broken repo. A delivery meets any other
            // error in the dirty check and in verification.
            Err(_) if !record.is_complete() => continue,
            observation => observation?,
        };
        position.unpublished.extend(observation.unpublished);
        if let Some(head) = observation.head {
            let committed_at = observation.commits.first().map(|commit| commit.time);
            position.has_moved |= record.has_moved(&worktree.repo, &head, committed_at);
            position.commits.insert(worktree.repo.clone(), head);
        }
    }
    Ok(position)
}

/// Nothing has been committed since the run completed, so the source has nothing new to hear.
async fn repeat_completion(job: &Job, conclusion: Conclusion) -> Fallible<Notices> {
    job.try_delivery().await;
    let record = job.record().await?;
    let is_new = |message: &String| Some(&**message) != record.completion_message();
    let unsent = conclusion
        .message
        .filter(is_new)
        .map(|_| Notice::CompletionMessageUnsent);
    Ok(once(Notice::Completed(record)).chain(unsent).collect())
}

/// Commits made after a completion are reported by a follow-up of their own.
async fn complete(job: &Job, record: &Record, conclusion: Conclusion) -> Fallible<Notices> {
    session::capture_session_id(job, record).await;
    if job.session.is_some() {
        job.tell_of_profile(record, Health::Works).await;
    }
    let outcome = conclusion.outcome;
    let change = match record.is_complete() {
        false => Change::CompletionRequested(conclusion),
        true => match claim(job, new_follow_up(job, record)?, None).await {
            Err(Failure::Skipped(skip)) => return Err(Failure::LaterCommitsNotReported(skip)),
            claimed => claimed.map(|_| Change::FollowUpCompleted(conclusion))?,
        },
    };
    let record = job.apply_once(change).await?;
    log_run!(info run::run_completed, record, outcome = %outcome, "completed as {outcome}");
    Ok(vec![Notice::Completed(record)])
}
