//! Whether a run's delivery may land. It is asked when a landing begins, and again before the push.

use std::sync::Arc;

use crew_context::Context;
use crew_context::delivered::{self, Part};
use crew_context::fleet::Refusal;
use crew_landing::{Obstacle, Withdrawal};
use crew_run::Commits;

use super::steps::Peers;
use crate::results::Record;
use crate::supervision::blocking;

/// The delivery's parts, if it is current, its source still wants it, and it is this machine's.
pub(super) async fn admit(
    peers: &Peers,
    context: &Arc<Context>,
    record: &Record,
) -> Result<Vec<Part>, Obstacle> {
    if !record.is_delivered() {
        return Err(Obstacle::Withdrawn(Withdrawal::NotDelivered));
    }
    let (looking, run) = (context.clone(), record.clone());
    let looked = blocking(move || {
        let workspaces = looking.workspaces();
        Ok((
            delivered::staleness(&workspaces, &run)?,
            delivered::parts(&workspaces, &run)?,
        ))
    });
    let trouble = |error: crew_workspace::Error| Obstacle::Trouble(error.to_string());
    let parts = match looked.await.map_err(trouble)? {
        (Some(staleness), _) => return Err(Obstacle::Withdrawn(Withdrawal::Stale(staleness))),
        (None, parts) => parts,
    };
    if !parts.is_empty() && !record.is_merged() && !is_open(peers, context, record).await? {
        return Err(Obstacle::Withdrawn(Withdrawal::Closed));
    }
    match peers.fleet.require_lease(context, record).await {
        Ok(()) => Ok(parts),
        Err(Refusal::Lost(machine)) => Err(Obstacle::Withdrawn(Withdrawal::TakenOver(machine))),
        Err(why) => Err(Obstacle::Trouble(format!(
            "its lease could not be confirmed at the time ({why})"
        ))),
    }
}

/// For a source without `get`, only a task that it lists as terminal is closed, as for the reap.
async fn is_open(peers: &Peers, context: &Arc<Context>, record: &Record) -> Result<bool, Obstacle> {
    let (source, id) = (&record.source, record.task_id.local_id());
    let has_get =
        (context.source(source)).is_ok_and(|it| it.bundle().manifest.commands.get.is_some());
    let is_open = match has_get {
        true => (peers.sources.get(context, source, id).await)
            .map(|task| task.is_some_and(|it| !it.terminal)),
        false => (peers
            .sources
            .list(context, source, vec![id.to_owned()])
            .await)
            .map(|listed| !listed.tasks.iter().any(|it| it.id == id && it.terminal)),
    };
    is_open.map_err(|failure| {
        Obstacle::Trouble(format!(
            "{source} could not say whether the task is still open: {failure}"
        ))
    })
}

pub(super) fn require_seen(seen: Option<&Commits>, parts: &[Part]) -> Result<(), Obstacle> {
    let is_unseen =
        |part: &&Part| seen.is_some_and(|it| it.get(&part.worktree.repo) != Some(&part.work.head));
    match parts.iter().find(is_unseen) {
        Some(part) => Err(Obstacle::Withdrawn(Withdrawal::Unseen(
            part.worktree.repo.clone(),
        ))),
        None => Ok(()),
    }
}

/// Only what crew has verified lands without a person.
pub(super) fn require_verified(record: &Record, parts: &[Part]) -> Result<(), Obstacle> {
    let has_passed = |repo| {
        record
            .verification
            .iter()
            .any(|it| it.repo == repo && it.passed())
    };
    match parts.iter().find(|it| !has_passed(&*it.worktree.repo)) {
        Some(part) => Err(Obstacle::Withdrawn(Withdrawal::NotVerified(
            part.worktree.repo.clone(),
        ))),
        None => Ok(()),
    }
}
