//! What crew does for a repo's deliveries by itself: it notes those that were merged elsewhere,
//! lands those that the config says to, and restacks their dependents.

use std::collections::BTreeSet;
use std::sync::Arc;

use crew_context::{Board, Context, delivered};
use crew_process::Cancellation;
use crew_run::{Landed, LandingChange};
use crew_workspace::{Workspaces, Worktree};
use jiff::Timestamp;

use super::message::{Occasion, Order, Upkeep};
use super::steps::Peers;
use crate::results::{Notice, Notices, Record};
use crate::run::message::JobRequest;
use crate::supervision::blocking;

pub(super) async fn tend(
    peers: &Peers,
    context: &Arc<Context>,
    repo: &str,
    upkeep: Upkeep,
    stop: Cancellation,
) -> Notices {
    let only = BTreeSet::from([repo.to_owned()]);
    if upkeep == Upkeep::Poll
        && let Ok(_turn) = peers.turns(&only).await
    {
        note_merges(peers, context, repo, stop).await;
    }
    let mut notices = Vec::new();
    let (looking, board, name) = (context.clone(), peers.published.board(), repo.to_owned());
    let mut runs = Vec::new();
    for run in blocking(move || due_to_land(&looking, &board, &name, upkeep)).await {
        // A landing has only a few tries, and an outage of the fleet's database must cost none.
        if peers.fleet.require_lease(context, &run).await.is_ok() {
            runs.push(run);
        }
    }
    if !runs.is_empty() {
        let order = Order {
            context: context.clone(),
            runs,
            occasion: Occasion::Automatic,
            fix: false,
            dry_run: false,
            seen: None,
            caller_left: Cancellation::new(),
        };
        // A landing that nobody asked for must not fail the command beside which it ran.
        notices.push(Notice::Aside(peers.landings.land(order).await));
    }
    if let Ok(_turn) = peers.turns(&only).await {
        restack_dependents(peers, context, repo).await;
    }
    notices
}

fn runs_in<'a>(board: &'a Board, repo: &'a str) -> impl Iterator<Item = &'a Record> {
    (board.runs.values()).filter(move |run| run.worktrees.iter().any(|it| it.repo == repo))
}

async fn note_merges(peers: &Peers, context: &Arc<Context>, repo: &str, stop: Cancellation) {
    let mut runs = Vec::from_iter(runs_in(&peers.published.board(), repo).cloned());
    runs.retain(|run| !run.is_merged() && run.removal().is_none());
    let (looking, name) = (context.clone(), repo.to_owned());
    let merges = blocking(move || {
        let workspaces = looking.workspaces().with_cancellation(&stop);
        let mut has_fetched = false;
        let merge_of = |run: Record| {
            let merge = find_merge(&workspaces, &run, &name, &mut has_fetched).unwrap_or_else(|error| {
                tracing::debug!(module = "workspace", event = "merge_unknown", taskId = %run.task_id, "{error}");
                None
            });
            Some((run, merge?))
        };
        Vec::from_iter(runs.into_iter().filter_map(merge_of))
    });
    for (run, change) in merges.await {
        let _ = peers.save(context, &run, change).await;
    }
}

/// The repo is fetched for the first run that has unmerged work in it, or builds on such work.
fn find_merge(
    workspaces: &Workspaces,
    run: &Record,
    repo: &str,
    has_fetched: &mut bool,
) -> Result<Option<LandingChange>, crew_workspace::Error> {
    let parts = delivered::parts(workspaces, run)?;
    let part = parts.iter().find(|it| it.worktree.repo == repo);
    let stacked = run
        .worktrees
        .iter()
        .find(|it| it.repo == repo && it.stack.is_some());
    if let Some(worktree) = part.map(|it| &it.worktree).or(stacked)
        && !std::mem::replace(has_fetched, true)
        && let Err(error) = workspaces.fetch_briefly(worktree)
    {
        tracing::debug!(
            module = "workspace",
            event = "poll_fetch_failed",
            repo,
            "{error}"
        );
    }
    let Some((part, commit)) = part.zip(part.map_or(Ok(None), |it| it.merge(workspaces, run))?)
    else {
        return Ok(None);
    };
    let mut others = parts.iter().filter(|it| it.worktree.repo != repo);
    Ok(Some(LandingChange::Landed {
        is_last: others.all(|it| {
            run.landing
                .commit_with(&it.worktree.repo, &it.work.head)
                .is_some()
        }),
        landed: Landed {
            repo: repo.to_owned(),
            branch: part.worktree.default_branch.clone(),
            delivered: part.work.head.clone(),
            commit,
        },
    }))
}

/// The deliveries that are automatic in all their repos, and wait for no blocker that is not.
fn due_to_land(context: &Context, board: &Board, repo: &str, upkeep: Upkeep) -> Vec<Record> {
    let is_due = |run: &Record| {
        let mut changed = run.worktrees.iter().filter(|it| run.has_delivered_in(it));
        run.awaits_landing()
            && !run.continues_branch
            && run.landing.is_due(upkeep == Upkeep::Poll)
            && changed.all(|it| {
                context.landing(&it.repo).automatic && is_ready_on_forge(context, run, it)
            })
            && !context.is_foreign(run.config_file.as_deref())
    };
    let mut due = Vec::from_iter(runs_in(board, repo).filter(|run| is_due(run)).cloned());
    let waits = |run: &Record, due: &[Record]| {
        let mut blockers = run.blockers.iter().filter_map(|it| board.runs.get(it));
        blockers.any(|it| {
            (it.awaits_landing() && !it.is_merged() || !it.is_complete()) && !due.contains(it)
        })
    };
    while let Some(waiting) = due.iter().position(|run| waits(run, &due)) {
        due.remove(waiting);
    }
    due
}

/// A pull request gets one poll's time for its checks to start, and waits for them and for its agent.
fn is_ready_on_forge(context: &Context, run: &Record, worktree: &Worktree) -> bool {
    let places = context.on_forges(std::slice::from_ref(worktree));
    if run.has_landed_in(&worktree.repo) || places.is_ok_and(|it| it.is_empty()) {
        return true;
    }
    let Some(on_forge) = run.forge.repos.get(&worktree.repo) else {
        return false;
    };
    let has_had_time = |at| at + context.poll_interval() <= Timestamp::now();
    let is_unhindered = |it| crew_landing::hindrance(it, &worktree.default_branch, false).is_none();
    on_forge.delay.is_none()
        && on_forge.branch.agreed_at.is_some_and(has_had_time)
        && on_forge.pull_request.as_ref().is_some_and(is_unhindered)
        && run.waiting_messages().is_empty()
        && !run.forge.is_feedback_held
}

/// The caller has the repo's turn. Blockers go first, since their dependents follow them.
pub(super) async fn restack_dependents(peers: &Peers, context: &Arc<Context>, repo: &str) {
    let board = peers.published.board();
    let is_stacked = |run: &&Record| {
        run.worktrees
            .iter()
            .any(|it| it.repo == repo && it.stack.is_some())
    };
    let stacked = Vec::from_iter(board.runs.values().filter(is_stacked));
    for run in crew_landing::blockers_first(stacked, |it| (&it.task_id, &it.blockers)) {
        let restack = JobRequest::Restack(repo.to_owned());
        if let Err(failure) = peers.runs.tend(&run.slug, restack, context).await {
            tracing::warn!(
                module = "run", event = "restack_failed", taskId = %run.task_id, repo,
                "it was not restacked, and crew will try again: {}", failure.text()
            );
        }
    }
}
