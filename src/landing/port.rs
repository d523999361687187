//! What the queue is given, what it asks of the machine, and what it reports.

use crew_run::{Commits, TaskId};

use crate::Hindrance;

/// A delivered task whose work is to land.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    pub task: TaskId,
    /// The tasks whose work must land first, and has not yet.
    pub blockers: Vec<TaskId>,
    /// The repos that it has changed.
    pub repos: Vec<String>,
}

pub enum Combined {
    /// It is the commit that was given, if the work adds nothing to that.
    Commit(String),
    Conflict(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    /// With the output.
    Failed(String),
}

pub enum Pushed {
    Yes,
    /// A forge has merged the work, as this commit of its own.
    As(String),
    /// The branch has left the commit on which the work was combined.
    BranchMoved,
}

/// What keeps a task out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Conflict {
        repo: String,
        files: Vec<String>,
    },
    Failed {
        repo: String,
        output: String,
    },
    /// The branch fails without any task, so none is to blame.
    DefaultBranchFails {
        repo: String,
        output: String,
    },
    WaitsFor(Vec<TaskId>),
    /// With the remote's words.
    Protected {
        repo: String,
        words: String,
    },
    PullRequest {
        repo: String,
        hindrance: Hindrance,
    },
    KeepsMoving {
        repo: String,
    },
    Withdrawn(Withdrawal),
    /// A step could not be carried out, and may work another time.
    Trouble(String),
}

/// Why a task has no delivery that may land.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    NotDelivered,
    Closed,
    /// With the machine that has the task now.
    TakenOver(String),
    /// Its run or its commits have changed since the landing began.
    Changed,
    /// Whoever asked for the landing has left.
    Interrupted,
    Stale(Staleness),
    /// With the repo, whose delivered commit is not the one that the person had on screen.
    Unseen(String),
    /// With the repo. This stops only an automatic landing.
    NotVerified(String),
}

/// Why a delivery is no longer what its task has, with the repo.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Staleness {
    WorktreeMoved(String),
    /// A person has committed to the task branch in the clone.
    BranchMoved(String),
}

/// What came of one task. With an obstacle, `landed` is the part that is in all the same.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub task: TaskId,
    /// For each repo, the commit of its default branch that has the work.
    pub landed: Commits,
    /// Whether anything was pushed now, as opposed to found there.
    pub is_new: bool,
    pub obstacle: Option<Obstacle>,
}

/// The repos and the records. An error is a sentence, and keeps out the tasks that it touches.
pub trait Repositories {
    /// The tip of the default branch, as it is now.
    fn fetch(&mut self, repo: &str) -> impl Future<Output = Result<String, String>> + Send;

    /// The commit up to `tip` that already has the task's work, if any does.
    fn find_merge(
        &mut self,
        task: &TaskId,
        repo: &str,
        tip: &str,
    ) -> impl Future<Output = Result<Option<String>, String>> + Send;

    fn combine(
        &mut self,
        task: &TaskId,
        repo: &str,
        onto: &str,
    ) -> impl Future<Output = Result<Combined, String>> + Send;

    fn verify(
        &mut self,
        repo: &str,
        commit: &str,
    ) -> impl Future<Output = Result<Verdict, String>> + Send;

    /// Asks whether the task is still to land, and saves that these commits are about to be pushed.
    fn begin(
        &mut self,
        task: &TaskId,
        commits: &Commits,
    ) -> impl Future<Output = Result<(), Obstacle>> + Send;

    /// Moves the default branch from the fetched tip to `commit`, without force.
    fn push(
        &mut self,
        repo: &str,
        commit: &str,
    ) -> impl Future<Output = Result<Pushed, Obstacle>> + Send;

    /// Saves that `commit` of the default branch has the task's work.
    fn finish(
        &mut self,
        task: &TaskId,
        repo: &str,
        commit: &str,
    ) -> impl Future<Output = ()> + Send;
}
