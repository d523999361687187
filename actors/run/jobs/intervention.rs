//! What crew does to a run by itself: the observer's steps, and reopening a lost session.

use crew_context::Prompting;
use crew_durable::fault_point;
use crew_observation::Step;
use crew_run::{Change, Nudge, Parked, ParkingCause, State};
use crew_session::Activity;

use super::resume;
use crate::dispatcher::message::Health;
use crate::results::{Failure, Fallible, Notice, Notices, Record};
use crate::run::job::{Job, log_run};
use crate::run::message::Intervention;

pub(super) async fn intervene(job: &Job, intervention: Intervention) -> Fallible<Notices> {
    let record = job.record().await?;
    let is_same_session = record.session().map(|it| &it.token) == job.session.as_ref();
    if !is_same_session || record.state() != State::Running || record.is_decided() {
        return Ok(Vec::new());
    }
    match intervention.step {
        Step::Nudge(nudge) => type_nudge(job, &record, nudge, intervention.activity).await?,
        Step::Park(parked) => park(job, &record, parked).await?,
        Step::Unpark => {
            job.apply(Change::Unparked).await?;
            log_run!(info run::run_unparked, record, "moves again, and holds a slot");
        }
        Step::Pause(reason) => {
            resume::pause(job, Change::OverBudget(reason.clone())).await?;
            log_run!(warn run::run_over_budget, record, "paused, because {reason}");
        }
    }
    Ok(Vec::new())
}

async fn type_nudge(job: &Job, record: &Record, nudge: Nudge, activity: Activity) -> Fallible<()> {
    // A dialog may have opened, or a person attached, since the observer looked.
    let (terminal, liveness) = job.look_at(record).await?;
    if !liveness.live || liveness.attached || job.activity_of(record).await != activity {
        return Ok(());
    }
    job.apply(Change::Nudged(nudge)).await?;
    log_run!(info run::run_nudged, record, "nudged: {}", nudge.occasion());
    terminal.send_text(nudge.message()).await?;
    fault_point("nudge.typed");
    Ok(())
}

async fn park(job: &Job, record: &Record, parked: Parked) -> Fallible<()> {
    let reason = parked.reason.clone();
    // Before the slot frees, or an expired login would take task after task.
    if parked.cause == ParkingCause::ProviderError {
        let failed = Health::failed(
            record,
            job.session.clone().unwrap_or_default(),
            Some(&reason),
        );
        job.tell_of_profile(record, failed).await;
    }
    job.apply(Change::Parked(parked)).await?;
    log_run!(warn run::run_parked, record, "parked, because {reason}");
    Ok(())
}

/// The dispatcher has reserved its slot.
pub(super) async fn resume_lost(job: &Job) -> Fallible<Notices> {
    let record = job.record().await?;
    if record.session_end().is_none_or(|end| !end.is_accidental) {
        return Ok(Vec::new());
    }
    let nudge = Nudge::SessionLost;
    let reopened = async {
        resume::require_workspace(job, &record).await?;
        let prompting = Prompting::Resume(Some(nudge.message().into()));
        resume::reopen(job, &record, prompting, Some(nudge)).await
    };
    let reopened = reopened.await;
    if let Err(failure) = &reopened {
        log_run!(warn run::resume_failed, record, "could not be resumed: {}", failure.text());
        job.apply(Change::ResumeFailed(failure.text())).await?;
    }
    reopened
}

/// For `crew resume --all`.
pub(super) async fn resume_if_lost(job: &Job) -> Fallible<Notices> {
    if job.record().await?.state() == State::Running {
        super::recovery::recover(job).await?;
    }
    let record = job.record().await?;
    let nudge = match record.parked().map(|parked| parked.cause) {
        Some(ParkingCause::ProviderError | ParkingCause::UsageLimit) => Nudge::ProviderError,
        None if record.session_end().is_some() => Nudge::SessionLost,
        _ => return Ok(Vec::new()),
    };
    let resumed = resume::resume(job, false, false, Some(nudge.message().into())).await;
    let not_resumed = |it| Failure::NotResumed(record.task_id.clone(), Box::new(it));
    let named = |notice| match notice {
        Notice::Failed(failure) => Notice::Failed(not_resumed(failure)),
        other => other,
    };
    Ok(resumed
        .map_err(not_resumed)?
        .into_iter()
        .map(named)
        .collect())
}
