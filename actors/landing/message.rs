//! What a repo's landing actor can be told and asked.

use std::collections::BTreeSet;
use std::sync::Arc;

use crew_context::{Board, Context};
use crew_process::Cancellation;
use crew_run::{Commits, RunRecord};
use futures::future::join_all;

use crate::results::{Failure, Notice, Notices, Record};
use crate::supervision::{Family, Reply};

pub(crate) enum Message {
    /// The actor of an order's first repo carries it out, and takes a turn at each of its repos.
    Land(Order, Reply<Notices>),
    /// Replies once no other landing is using the repo.
    AwaitTurn(Reply<Turn>),
    TurnEnded,
    /// Replies when it is over, or at once if the repo is busy.
    Tend(Upkeep, Arc<Context>, Option<Reply<Notices>>),
    Tended,
}

/// The right to move a repo's default branch and its dependents. Dropping it passes it on.
pub(crate) type Turn = Reply<()>;

pub(crate) struct Order {
    pub context: Arc<Context>,
    pub runs: Vec<Record>,
    pub occasion: Occasion,
    pub fix: bool,
    pub dry_run: bool,
    /// Only these commits may land.
    pub seen: Option<Commits>,
    pub caller_left: Cancellation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Named,
    All,
    Automatic,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Upkeep {
    /// Automatic landings and restacks.
    Refill,
    /// Also fetches, looks for work that was merged elsewhere, and tries again what may pass.
    Poll,
}

/// The handle on every repo's actor.
#[derive(Clone)]
pub(crate) struct Landings(pub Family<String, Message>);

impl Order {
    pub fn repos(&self) -> BTreeSet<String> {
        let worktrees = self.runs.iter().flat_map(|run| &run.worktrees);
        worktrees.map(|it| it.repo.clone()).collect()
    }
}

impl Landings {
    pub async fn land(&self, order: Order) -> Notices {
        let Some(first) = order.repos().pop_first() else {
            let without_repos = order.runs.into_iter().map(Notice::NoCommitsToLand);
            return without_repos.collect();
        };
        let landed = self
            .0
            .get(first)
            .call(|reply| Message::Land(order, reply))
            .await;
        landed.unwrap_or_else(|error| vec![Notice::Failed(Failure::from(error))])
    }

    /// Has each repo that holds unmerged deliveries or stacked worktrees see to them.
    pub async fn tend(&self, upkeep: Upkeep, context: &Arc<Context>, board: &Board) -> Notices {
        let repos = board
            .records()
            .flat_map(|run| repos_to_tend(run, upkeep, context));
        let tend = async |repo: &String| {
            let tend = |reply| Message::Tend(upkeep, context.clone(), Some(reply));
            self.0
                .get(repo.clone())
                .call(tend)
                .await
                .unwrap_or_default()
        };
        let tended = join_all(BTreeSet::from_iter(repos).into_iter().map(tend)).await;
        tended.into_iter().flatten().collect()
    }
}

fn repos_to_tend<'a>(run: &'a RunRecord, upkeep: Upkeep, context: &Context) -> Vec<&'a String> {
    let worktrees = run.worktrees.iter().filter(|worktree| {
        let is_delivered = run.has_delivered_in(worktree);
        let is_unmerged = !run.is_merged()
            && (worktree.stack.is_some() || (is_delivered && upkeep == Upkeep::Poll));
        is_unmerged
            || (is_delivered && run.awaits_landing() && context.landing(&worktree.repo).automatic)
    });
    worktrees.map(|worktree| &worktree.repo).collect()
}
