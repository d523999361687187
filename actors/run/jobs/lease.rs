//! Taking a new run's lease, which in a fleet comes before its claim.

use crew_dispatch::{Holder, Skip, SkipReason};
use crew_durable::fault_point;
use crew_fleet::Use;
use crew_run::{Change, NewRun, RunId, RunRecord, TaskId};

use super::launch::skipped;
use crate::fleet::message::Question;
use crate::results::{Failure, Fallible};
use crate::run::job::{Job, log_run};

/// Fails unless this machine may take the lease, and gives its present holder. The dispatcher has
/// asked too, but crews race for the same tasks, and here a loser has done nothing yet.
pub(super) async fn look_up(job: &Job, new: &NewRun) -> Fallible<Option<Holder>> {
    let holder = holder(job, &new.task_id).await?;
    match holder
        .as_ref()
        .and_then(|it| it.objection(&new.task_id, new.entitlement))
    {
        Some(skip) => Err(rejected(skip)),
        None => Ok(holder),
    }
}

/// `seen` is what [`look_up`] gave.
pub(super) async fn take(job: &Job, record: &RunRecord, seen: Option<Holder>) -> Fallible<()> {
    if !job.context.is_in_fleet() {
        return Ok(());
    }
    let (task, run) = (&record.task_id, &record.run_id);
    let purpose = Use {
        run: run.clone(),
        state: record.lease_state(),
    };
    let take = |reply| Question::Take(task.clone(), purpose.clone(), seen.clone(), reply);
    let Some(taken) = job
        .peers
        .fleet
        .ask(&job.context, take)
        .await
        .map_err(skipped)?
    else {
        let winner = holder(job, task)
            .await?
            .map_or("another machine".into(), |it| it.machine);
        return Err(rejected(Skip::ineligible(format!(
            "{winner} has its lease"
        ))));
    };
    fault_point("lease.taken");
    job.apply(Change::Leased(run.clone(), taken.token)).await?;
    if let Some(holder) = seen.filter(|it| it.released_at.is_none()) {
        log_run!(warn dispatch::lease_taken_over, record, "took it over from {}", holder.machine);
    }
    match taken.displaced_run {
        Some(displaced) => release_claim(job, record, displaced).await,
        None => Ok(()),
    }
}

/// The silent machine cannot hand its claim back, and the source would reject another beside it.
async fn release_claim(job: &Job, record: &RunRecord, displaced: RunId) -> Fallible<()> {
    let task = &record.task_id;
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

async fn holder(job: &Job, task: &TaskId) -> Fallible<Option<Holder>> {
    if !job.context.is_in_fleet() {
        return Ok(None);
    }
    let holder = |reply| Question::Holder(task.clone(), reply);
    job.peers
        .fleet
        .ask(&job.context, holder)
        .await
        .map_err(skipped)
}

/// As after a claim that the source rejects, the slot goes to the next task at once.
fn rejected(skip: Skip) -> Failure {
    Failure::Skipped(Skip {
        skip_reason: SkipReason::ClaimRejected,
        ..skip
    })
}
