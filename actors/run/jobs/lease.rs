//! A run's lease, which in a fleet is taken before its claim and confirmed before its agent starts.

use std::time::{Duration, Instant};

use crew_context::fleet::Refusal;
use crew_control::Action;
use crew_dispatch::{Skip, SkipReason};
use crew_durable::fault_point;
use crew_fleet::Use;
use crew_run::{Change, RunId, RunRecord, State, TaskId};

use super::launch::skipped;
use crate::fleet::message::Question;
use crate::results::{Failure, Fallible};
use crate::run::job::{Job, log_run};
use crate::run::message::JobRequest;

const PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(1);

pub(super) async fn take(job: &Job, record: &RunRecord, revision: Option<i64>) -> Fallible<()> {
    if !job.context.is_in_fleet() {
        return Ok(());
    }
    let (task, run) = (&record.task_id, &record.run_id);
    let purpose = Use {
        run: run.clone(),
        state: record.lease_state(),
    };
    let take = |reply| Question::Take(task.clone(), purpose.clone(), revision, reply);
    let Some(taken) = job
        .peers
        .fleet
        .ask(&job.context, take)
        .await
        .map_err(skipped)?
    else {
        return Err(lost(job, task).await);
    };
    fault_point("lease.taken");
    job.apply(Change::Leased(run.clone(), taken.token)).await?;
    match taken.displaced_run {
        Some(displaced) => release_claim(job, record, displaced).await,
        None => Ok(()),
    }
}

/// A hook can take half an hour, in which the machine may have slept and lost the task. A machine
/// that has just woken often cannot reach its database at first, so this waits for a while.
pub(super) async fn confirm_before_launch(job: &Job, record: &RunRecord) -> Result<(), Refusal> {
    let confirm = || job.peers.fleet.require_lease(&job.context, record);
    let mut confirmed = confirm().await;
    let deadline = Instant::now() + job.context.fleet_patience();
    while matches!(confirmed, Err(Refusal::Unreachable(_)))
        && Instant::now() < deadline
        && !job.slow_work.is_cancelled()
    {
        tokio::time::sleep(PAUSE_BETWEEN_TRIES).await;
        confirmed = confirm().await;
    }
    confirmed
}

/// After a crash or a reboot, another machine may have the task, and the record not know it yet.
pub(super) async fn confirm_before_resume(job: &Job, record: &RunRecord) -> Fallible<()> {
    let confirmed = job.peers.fleet.require_lease(&job.context, record).await;
    // A workflow whose roles will not go on must not keep its slot.
    if let Err(lost @ Refusal::Lost(_)) = &confirmed
        && record.workflow().is_some()
        && record.state() == State::Running
    {
        let reason = Some(lost.to_string());
        job.hand_over(JobRequest::Asked(Action::Pause { reason }))
            .await?;
    }
    Ok(confirmed?)
}

/// The silent machine cannot hand its claim back, and the source would reject another beside it.
async fn release_claim(job: &Job, record: &RunRecord, displaced: RunId) -> Fallible<()> {
    let task = &record.task_id;
    log_run!(warn dispatch::lease_taken_over, record, "took it over from a silent machine's run, {displaced}");
    if !record.read_only_source {
        let release = crew_run::release(
            &displaced,
            "its machine went silent, so another takes it over",
        );
        let released = job.peers.sources.update(&job.context, task, release).await;
        released.map_err(|failure| {
            skipped(format!(
                "the silent machine's claim was not released: {failure}"
            ))
        })?;
    }
    fault_point("lease.claim_released");
    let forget = |reply| Question::ForgetDisplacedRun(task.clone(), displaced.clone(), reply);
    job.peers
        .fleet
        .ask(&job.context, forget)
        .await
        .map_err(skipped)
}

/// As after a claim that the source rejects, the slot goes to the next task at once.
async fn lost(job: &Job, task: &TaskId) -> Failure {
    let holder = |reply| Question::Holder(task.clone(), reply);
    match job.peers.fleet.ask(&job.context, holder).await {
        Ok(holder) => {
            let machine = holder.map_or("another machine".into(), |it| it.machine);
            let detail = format!("{machine} has its lease");
            Failure::Skipped(Skip::new(SkipReason::ClaimRejected, detail))
        }
        Err(why) => skipped(why),
    }
}
