//! One order to land: admits its runs, has the queue land them, and sees to what follows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crew_context::Context;
use crew_landing::{Delivery, Obstacle, Report, Repositories, Withdrawal};
use crew_process::Cancellation;
use crew_run::TaskId;

use super::admission::{admit, require_seen, require_verified};
use super::conclusion::conclude;
use super::message::{Occasion, Order};
use super::steps::{Candidate, Peers, Steps};
use super::upkeep::restack_dependents;
use crate::results::{Failure, Fallible, Notice, Notices, Record};
use crate::supervision::blocking;

/// `stop` ends everything. A caller who leaves ends only a landing that has not begun to push.
pub(super) async fn land(peers: &Peers, order: Order, stop: Cancellation) -> Notices {
    let (interruption, caller_left) = (stop.child_token(), order.caller_left.clone());
    let relay = async {
        caller_left.cancelled().await;
        interruption.cancel();
        std::future::pending().await
    };
    let landed = tokio::select! {
        landed = carry_out(peers, order, stop, interruption.clone()) => landed,
        never = relay => never,
    };
    landed.unwrap_or_else(|failure| vec![Notice::Failed(failure)])
}

async fn carry_out(
    peers: &Peers,
    order: Order,
    stop: Cancellation,
    interruption: Cancellation,
) -> Fallible<Notices> {
    let (repos, count) = (order.repos(), order.runs.len());
    tracing::debug!(
        module = "run",
        event = "landing_ordered",
        "{count} to land, in {repos:?}"
    );
    let turns = peers.turns(&repos).await?;
    let (runs, mut reports) = current_runs(peers, &order);
    let (context, confines) = (
        order.context.clone(),
        runs.iter().any(|it| it.is_sandboxed()),
    );
    let mut steps = Steps {
        peers,
        context: blocking(move || context_to_verify_in(context, confines)).await?,
        stop,
        interruption,
        occasion: order.occasion,
        dry_run: order.dry_run,
        seen: order.seen.clone(),
        candidates: BTreeMap::new(),
        targets: BTreeMap::new(),
        forges: BTreeMap::new(),
        unverified: BTreeSet::new(),
        finished: BTreeSet::new(),
    };
    let (mut notices, mut warnings) = (Vec::new(), Vec::new());
    for (batch, is_on_a_forge) in batches(&mut steps, runs, &mut reports).await {
        let batch = match &batch[..] {
            [record] if is_on_a_forge => match steps.with_pull_requests(record).await {
                Ok(record) => vec![record],
                Err(obstacle) => {
                    reports.push(refusal(&record.task_id, obstacle));
                    continue;
                }
            },
            _ => batch,
        };
        steps.candidates.clear();
        notices.extend(admit_all(&mut steps, &batch, &mut reports).await);
        let deliveries = deliveries(&mut steps, &batch, &mut reports).await;
        if order.dry_run {
            reports.extend(crew_landing::plan(deliveries, &mut steps).await);
            continue;
        }
        reports.extend(crew_landing::land(deliveries, &mut steps).await);
        if is_on_a_forge && reports.last().is_some_and(|it| it.is_new) {
            // Status is to show it as merged at once.
            let _ = steps.with_pull_requests(&batch[0]).await;
        }
        for repo in &repos {
            restack_dependents(peers, &steps.context, repo).await;
        }
    }
    if !order.dry_run {
        warnings = follow_pushes(&steps, &reports).await;
    }
    drop(turns);
    let mut unverified = steps.unverified.clone();
    unverified.retain(|repo| {
        reports
            .iter()
            .any(|it| it.is_new && it.landed.contains_key(repo))
    });
    reports.sort_by_key(|report| report.obstacle.is_some());
    let board = peers.published.board();
    for report in reports {
        if let Some(record) = order.runs.iter().find(|it| it.task_id == report.task) {
            notices.extend(conclude(&steps, &board, record, report, order.fix).await);
        }
    }
    notices.extend(unverified.into_iter().map(Notice::LandsUnverified));
    notices.extend(warnings.into_iter().map(Notice::Warning));
    Ok(notices)
}

/// The ordered runs as they are after the wait for a turn, in the order of their delivery. One that
/// another run has replaced is refused, since nobody has asked for that one's commits.
fn current_runs(peers: &Peers, order: &Order) -> (Vec<Record>, Vec<Report>) {
    let (board, mut runs, mut refusals) = (peers.published.board(), Vec::new(), Vec::new());
    for ordered in &order.runs {
        match board.runs.get(&ordered.task_id) {
            Some(run) if run.run_id == ordered.run_id => runs.push(run.clone()),
            None if order.occasion != Occasion::Named => {}
            _ => refusals.push(refusal(
                &ordered.task_id,
                Obstacle::Withdrawn(Withdrawal::Changed),
            )),
        }
    }
    runs.retain(|it| order.occasion == Occasion::Named || it.awaits_landing());
    runs.sort_by_key(|it| it.completed_at());
    (runs, refusals)
}

/// The runs that land together, and whether that is through a forge. A forge merges one pull request
/// at a time, and each dependent is restacked and pushed before its own turn.
async fn batches(
    steps: &mut Steps<'_>,
    runs: Vec<Record>,
    refusals: &mut Vec<Report>,
) -> Vec<(Vec<Record>, bool)> {
    let mut batches: Vec<(Vec<Record>, bool)> = Vec::new();
    for record in crew_landing::blockers_first(runs, |it| (&it.task_id, &it.blockers)) {
        let is_on_a_forge = steps
            .find_forges(&record)
            .await
            .map(|it| it && !steps.dry_run);
        match (is_on_a_forge, batches.last_mut()) {
            (Ok(false), Some((batch, false))) => batch.push(record),
            (Ok(is_on_a_forge), _) => batches.push((vec![record], is_on_a_forge)),
            (Err(obstacle), _) => refusals.push(refusal(&record.task_id, obstacle)),
        }
    }
    batches
}

/// Work that was confined stays so, whoever lands it.
fn context_to_verify_in(mut context: Arc<Context>, confines: bool) -> Fallible<Arc<Context>> {
    if confines {
        context = context.confining()?;
    }
    if context.sandboxed {
        crew_sandbox::availability(&context.environment).map_err(Failure::other)?;
    }
    Ok(context)
}

fn refusal(task: &TaskId, obstacle: Obstacle) -> Report {
    Report {
        task: task.clone(),
        obstacle: Some(obstacle),
        ..Report::default()
    }
}

/// Returns what is to be said of the runs that are left out without that being a failure.
async fn admit_all(steps: &mut Steps<'_>, runs: &[Record], refusals: &mut Vec<Report>) -> Notices {
    let (mut notices, is_named) = (Vec::new(), steps.occasion == Occasion::Named);
    for record in runs.iter().cloned() {
        let task = record.task_id.clone();
        // The branch may be a long-lived one, or hold commits that the person never meant to share.
        if record.continues_branch && !is_named && !record.is_merged() {
            notices.push(Notice::OwnBranchUnlanded(record));
            continue;
        }
        let admitted = admit(steps.peers, &steps.context, &record).await;
        let admitted = admitted.and_then(|parts| match steps.occasion {
            Occasion::Automatic if !record.is_merged() => {
                require_verified(&record, &parts).and(Ok(parts))
            }
            _ => require_seen(steps.seen.as_ref(), &parts).and(Ok(parts)),
        });
        match admitted {
            Ok(parts) if parts.is_empty() => notices.push(Notice::NoCommitsToLand(record)),
            Ok(parts) => drop(steps.candidates.insert(task, Candidate { record, parts })),
            Err(Obstacle::Withdrawn(Withdrawal::Closed)) if !is_named => {
                notices.push(Notice::ClosedUnlanded(task))
            }
            Err(obstacle) => refusals.push(refusal(&task, obstacle)),
        }
    }
    notices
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
        let blockers = blockers
            .await
            .map_err(Obstacle::Trouble)
            .and_then(|blockers| {
                // Until its blockers have landed, its pull request rightly targets their branch.
                match blockers.is_empty() {
                    true => steps
                        .require_mergeable(&steps.candidates[&task])
                        .and(Ok(blockers)),
                    false => Ok(blockers),
                }
            });
        match blockers {
            Ok(blockers) => deliveries.push(Delivery {
                task,
                blockers,
                repos,
            }),
            Err(obstacle) => refusals.push(refusal(&task, obstacle)),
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
