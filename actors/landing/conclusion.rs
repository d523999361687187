//! After a landing: saves what came of each task, and sends one that stayed out back to its agent.

use crew_context::{Board, delivered};
use crew_control::Action;
use crew_landing::{Obstacle, Report, Withdrawal};
use crew_run::LandingChange;

use super::message::Occasion;
use super::steps::Steps;
use crate::results::{Failure, Fallible, LandingResult, Notice, Notices, Record, describe_fix};
use crate::run::message::JobRequest;

/// `record` is the run that was ordered to land. `board` is from before any task was sent back.
pub(super) async fn conclude(
    steps: &Steps<'_>,
    board: &Board,
    record: &Record,
    mut report: Report,
    fixes: bool,
) -> Notices {
    if report.obstacle.is_some() && steps.interruption.is_cancelled() {
        report.obstacle = Some(Obstacle::Withdrawn(Withdrawal::Interrupted));
    }
    let blockers = match &report.obstacle {
        Some(Obstacle::WaitsFor(blockers)) => &blockers[..],
        _ => &[],
    };
    let branches = steps
        .targets
        .iter()
        .map(|(repo, it)| (repo.clone(), it.repo.default_branch.clone()));
    let result = LandingResult {
        record: board.runs.get(&record.task_id).unwrap_or(record).clone(),
        branches: branches.collect(),
        blockers: blockers
            .iter()
            .filter_map(|it| board.runs.get(it).cloned())
            .collect(),
        dry_run: steps.dry_run,
        is_being_fixed: fixes && report.obstacle.as_ref().and_then(repo_to_mend).is_some(),
        report,
    };
    if steps.dry_run {
        return vec![Notice::Landing(Box::new(result))];
    }
    let change = match result.report.obstacle {
        None => Some(LandingChange::AskedFor),
        Some(_) => {
            (result.setback(steps.occasion == Occasion::Automatic)).map(LandingChange::KeptOut)
        }
    };
    if let Some(change) = change {
        // The run may have been removed or resumed, and then has no use for it.
        let _ = steps.peers.save(&steps.context, record, change).await;
    }
    result.log();
    let mut notices = Vec::new();
    if let Some(obstacle) = result
        .report
        .obstacle
        .as_ref()
        .filter(|_| result.is_being_fixed)
    {
        let sent = send_back(steps, &result.record, obstacle).await;
        notices = sent.unwrap_or_else(|failure| vec![Notice::Failed(failure)]);
    }
    notices.insert(0, Notice::Landing(Box::new(result)));
    notices
}

/// Where the task's own agent can do something about the obstacle.
fn repo_to_mend(obstacle: &Obstacle) -> Option<&String> {
    match obstacle {
        Obstacle::Conflict { repo, .. } | Obstacle::Failed { repo, .. } => Some(repo),
        _ => None,
    }
}

async fn send_back(steps: &Steps<'_>, record: &Record, obstacle: &Obstacle) -> Fallible<Notices> {
    // A restack may have moved the work since it was admitted.
    let run = record.clone();
    let parts = steps.in_git(move |it| delivered::parts(it, &run)).await;
    let mut parts = parts.map_err(Failure::Other)?.into_iter();
    let Some(part) = parts.find(|it| Some(&it.worktree.repo) == repo_to_mend(obstacle)) else {
        return Ok(Vec::new());
    };
    let target = &steps.targets[&part.worktree.repo].repo;
    let resume = JobRequest::Asked(Action::Resume {
        fresh: false,
        restore: false,
        message: Some(describe_fix(obstacle, &part, target)),
    });
    let mut notices = steps
        .peers
        .runs
        .tend(&record.slug, resume, &steps.context)
        .await?;
    if !notices.iter().any(|it| matches!(it, Notice::Failed(_))) {
        notices.push(Notice::SentBack(record.task_id.clone()));
    }
    Ok(notices)
}
