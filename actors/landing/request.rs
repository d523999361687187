//! One order to land: admits its runs, has the queue land them, and sees to what follows.

use std::collections::{BTreeMap, BTreeSet};

use crew_context::delivered;
use crew_control::Action;
use crew_landing::{Delivery, Obstacle, Report, Repositories, Withdrawal};
use crew_process::Cancellation;
use crew_run::{LandingChange, TaskId};

use super::admission::{admit, require_verified};
use super::message::{Occasion, Order};
use super::steps::{Candidate, Peers, Steps};
use super::upkeep::restack_dependents;
use crate::results::{Failure, Fallible, LandingResult, Notice, Notices, Record, describe_fix};
use crate::run::message::JobRequest;
use crate::supervision::blocking;

pub(super) async fn land(peers: &Peers, order: Order, stop: Cancellation) -> Notices {
    let landed = carry_out(peers, order, stop).await;
    landed.unwrap_or_else(|failure| vec![Notice::Failed(failure)])
}

async fn carry_out(peers: &Peers, order: Order, stop: Cancellation) -> Fallible<Notices> {
    let repos = order.repos();
    let turns = peers.turns(&repos).await?;
    // A landing that had the turn before may have changed them.
    let board = peers.published.board();
    let mut runs = Vec::from_iter(
        order
            .runs
            .iter()
            .map(|it| board.runs.get(&it.task_id).unwrap_or(it).clone()),
    );
    runs.retain(|it| order.occasion == Occasion::Named || it.awaits_landing());
    runs.sort_by_key(|it| it.completed_at());
    let (context, confines) = (
        order.context.clone(),
        runs.iter().any(|it| it.is_sandboxed()),
    );
    let context = blocking(move || {
        // Work that was confined stays so, whoever lands it.
        let context = if confines {
            context.confining()?
        } else {
            context
        };
        let availability = context
            .sandboxed
            .then(|| crew_sandbox::availability(&context.environment));
        availability
            .transpose()
            .map_err(Failure::other)
            .and(Ok(context))
    });
    let mut steps = Steps {
        peers,
        context: context.await?,
        stop,
        occasion: order.occasion,
        dry_run: order.dry_run,
        candidates: BTreeMap::new(),
        targets: BTreeMap::new(),
        unverified: BTreeSet::new(),
        finished: BTreeSet::new(),
    };
    let (mut notices, mut reports) = admit_all(&mut steps, &runs).await;
    let deliveries = deliveries(&mut steps, &runs, &mut reports).await;
    if order.dry_run {
        reports.extend(crew_landing::plan(deliveries, &mut steps).await);
    } else {
        reports.extend(crew_landing::land(deliveries, &mut steps).await);
    }
    let mut warnings = Vec::new();
    if !order.dry_run {
        warnings = follow_pushes(&steps, &reports).await;
        for repo in &repos {
            restack_dependents(peers, &steps.context, repo).await;
        }
    }
    drop(turns);
    reports.sort_by_key(|report| report.obstacle.is_some());
    for report in reports {
        let record = runs.iter().find(|it| it.task_id == report.task);
        notices.extend(conclude(&steps, &order, record.expect("an ordered run"), report).await);
    }
    let unverified = steps
        .unverified
        .iter()
        .filter(|it| steps.finished.iter().any(|(_, repo)| repo == *it) || order.dry_run);
    notices.extend(unverified.cloned().map(Notice::LandsUnverified));
    notices.extend(warnings.into_iter().map(Notice::Warning));
    Ok(notices)
}

fn refusal(task: &TaskId, obstacle: Obstacle) -> Report {
    Report {
        task: task.clone(),
        obstacle: Some(obstacle),
        ..Report::default()
    }
}

/// Returns what is to be said of the runs that have nothing to land, and the refusals.
async fn admit_all(steps: &mut Steps<'_>, runs: &[Record]) -> (Notices, Vec<Report>) {
    let (mut notices, mut refusals) = (Vec::new(), Vec::new());
    for record in runs.iter().cloned() {
        let admitted = admit(steps.peers, &steps.context, &record).await;
        let admitted = admitted.and_then(|parts| match steps.occasion {
            Occasion::Automatic if !record.is_merged() => {
                require_verified(&record, &parts).and(Ok(parts))
            }
            _ => Ok(parts),
        });
        match admitted {
            Ok(parts) if parts.is_empty() => notices.push(Notice::NoCommitsToLand(record)),
            Ok(parts) => drop(
                steps
                    .candidates
                    .insert(record.task_id.clone(), Candidate { record, parts }),
            ),
            Err(Obstacle::Withdrawn(Withdrawal::Closed)) if steps.occasion != Occasion::Named => {
                notices.push(Notice::ClosedUnlanded(record.task_id.clone()))
            }
            Err(obstacle) => refusals.push(refusal(&record.task_id, obstacle)),
        }
    }
    (notices, refusals)
}

async fn deliveries(
    steps: &mut Steps<'_>,
    runs: &[Record],
    refusals: &mut Vec<Report>,
) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    let mut fetched = BTreeSet::new();
    for record in runs {
        let (task, record) = (record.task_id.clone(), record.clone());
        let Some(parts) = steps.candidates.get(&task).map(|it| it.parts.clone()) else {
            continue;
        };
        let repos = Vec::from_iter(parts.iter().map(|it| it.worktree.repo.clone()));
        // A blocker may have been merged elsewhere. If the fetch fails, the queue's own says so.
        for repo in repos
            .iter()
            .filter(|it| !record.blockers.is_empty() && fetched.insert((*it).clone()))
        {
            let _ = steps.fetch(repo).await;
        }
        let (context, board) = (steps.context.clone(), steps.peers.published.board());
        let blockers = steps.in_git(move |it| {
            context
                .chains(it, &board)
                .unlanded_blockers(&record, &parts)
        });
        match blockers.await {
            Ok(blockers) => deliveries.push(Delivery {
                task,
                blockers,
                repos,
            }),
            Err(why) => refusals.push(refusal(&task, Obstacle::Trouble(why))),
        }
    }
    deliveries
}

/// Returns a sentence for each checkout of the user's that stays behind.
async fn follow_pushes(steps: &Steps<'_>, reports: &[Report]) -> Vec<String> {
    let mut warnings = Vec::new();
    for repo in BTreeSet::from_iter(reports.iter().flat_map(|it| it.landed.keys())) {
        let target = steps.targets[repo].clone();
        warnings.extend(steps.in_git(move |it| it.follow_push(&target)).await.err());
    }
    warnings
}

/// Saves what came of the task, and has its agent mend it if that was asked for.
async fn conclude(steps: &Steps<'_>, order: &Order, record: &Record, report: Report) -> Notices {
    let (peers, context, task) = (steps.peers, &steps.context, &record.task_id);
    let board = peers.published.board();
    let branches = steps
        .targets
        .iter()
        .map(|(repo, it)| (repo.clone(), it.repo.default_branch.clone()));
    let result = LandingResult {
        record: board.runs.get(task).unwrap_or(record).clone(),
        branches: branches.collect(),
        blockers: board.runs.iter().filter(|(id, _)| matches!(&report.obstacle, Some(Obstacle::WaitsFor(it)) if it.contains(id))).map(|(_, it)| it.clone()).collect(),
        dry_run: order.dry_run,
        is_being_fixed: order.fix && matches!(report.obstacle, Some(Obstacle::Conflict { .. } | Obstacle::Failed { .. })),
        report,
    };
    if order.dry_run {
        return vec![Notice::Landing(Box::new(result))];
    }
    let change = match result.report.obstacle {
        None => Some(LandingChange::Began(Vec::new())),
        Some(_) => result
            .setback(order.occasion == Occasion::Automatic)
            .map(LandingChange::KeptOut),
    };
    if let Some(change) = change {
        // The run may have been removed or resumed, and then has no use for it.
        let _ = peers.save(context, record, change).await;
    }
    result.log();
    let fixed = match result.is_being_fixed {
        true => fix(steps, &result)
            .await
            .unwrap_or_else(|failure| vec![Notice::Failed(failure)]),
        false => Vec::new(),
    };
    [Notice::Landing(Box::new(result))]
        .into_iter()
        .chain(fixed)
        .collect()
}

async fn fix(steps: &Steps<'_>, result: &LandingResult) -> Fallible<Notices> {
    let Some(obstacle @ (Obstacle::Conflict { repo, .. } | Obstacle::Failed { repo, .. })) =
        &result.report.obstacle
    else {
        return Ok(Vec::new());
    };
    // A restack may have moved the work since it was admitted.
    let record = result.record.clone();
    let parts = steps.in_git(move |it| delivered::parts(it, &record)).await;
    let part = (parts.map_err(Failure::Other)?.into_iter()).find(|it| it.worktree.repo == *repo);
    let part = part.ok_or(Failure::NothingToVerify(repo.clone()))?;
    let resume = Action::Resume {
        fresh: false,
        restore: false,
        message: Some(describe_fix(obstacle, &part, &steps.targets[repo].repo)),
    };
    let (record, runs) = (&result.record, &steps.peers.runs);
    let mut notices = runs
        .tend(&record.slug, JobRequest::Asked(resume), &steps.context)
        .await?;
    if !notices.iter().any(|it| matches!(it, Notice::Failed(_))) {
        notices.push(Notice::SentBack(record.task_id.clone()));
    }
    Ok(notices)
}
