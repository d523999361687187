//! Carries out the steps that [`crew_landing`] asks for, in git and in the runs' records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crew_config::LandingMethod;
use crew_context::delivered::Part;
use crew_context::{Context, OnForge};
use crew_durable::fault_point;
use crew_landing::{Combined, Obstacle, Pushed, Repositories, Verdict, Withdrawal};
use crew_process::Cancellation;
use crew_run::{Change, Commits, Landed, LandingChange, TaskId};
use crew_workspace::{Error, Method, Push, Recipe, Target, Workspaces};

use super::admission::admit;
use super::message::{Landings, Message, Occasion, Turn};
use crate::fleet::message::Fleet;
use crate::published::Published;
use crate::results::{Failure, Fallible, Record};
use crate::run::message::{JobRequest, Runs};
use crate::source::Sources;
use crate::supervision::blocking;

/// The actors that a landing uses, and what it reads.
#[derive(Clone)]
pub(crate) struct Peers {
    pub fleet: Fleet,
    pub landings: Landings,
    pub runs: Runs,
    pub sources: Sources,
    pub published: Published,
}

impl Peers {
    /// Taken in the order of their names, so that no two landings wait for each other.
    pub(super) async fn turns(&self, repos: &BTreeSet<String>) -> Fallible<Vec<Turn>> {
        let mut turns = Vec::new();
        for repo in repos {
            turns.push(
                self.landings
                    .0
                    .get(repo.clone())
                    .insist(Message::AwaitTurn)
                    .await?,
            );
        }
        Ok(turns)
    }

    pub(super) async fn save(
        &self,
        context: &Arc<Context>,
        record: &Record,
        change: LandingChange,
    ) -> Fallible<()> {
        let save = JobRequest::Save(Box::new(Change::Landing(record.run_id.clone(), change)));
        self.runs.tend(&record.slug, save, context).await.map(drop)
    }
}

/// A delivery that has been admitted.
pub(super) struct Candidate {
    pub record: Record,
    pub parts: Vec<Part>,
}

pub(super) struct Steps<'a> {
    pub peers: &'a Peers,
    pub context: Arc<Context>,
    pub stop: Cancellation,
    /// Stops a verification, and any push that has not been saved as begun.
    pub interruption: Cancellation,
    pub occasion: Occasion,
    pub dry_run: bool,
    pub seen: Option<Commits>,
    pub candidates: BTreeMap<TaskId, Candidate>,
    /// Each repo's default branch, as last fetched or pushed.
    pub targets: BTreeMap<String, Target>,
    /// By repo.
    pub forges: BTreeMap<String, OnForge>,
    /// The repos that have no commands to verify with.
    pub unverified: BTreeSet<String>,
    pub finished: BTreeSet<(TaskId, String)>,
}

impl Steps<'_> {
    pub async fn in_git<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Workspaces) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, String> {
        let (context, stop) = (self.context.clone(), self.stop.clone());
        let done = blocking(move || work(&context.workspaces().with_cancellation(&stop)));
        done.await.map_err(|error| error.to_string())
    }

    /// The queue asks only about the repos of its deliveries.
    fn part(&self, task: &TaskId, repo: &str) -> (Record, Part) {
        let Candidate { record, parts } = &self.candidates[task];
        let part = parts.iter().find(|it| it.worktree.repo == repo);
        (
            record.clone(),
            part.expect("a repo of the delivery").clone(),
        )
    }

    fn landed(&self, task: &TaskId, repo: &str, commit: &str) -> Landed {
        Landed {
            repo: repo.to_owned(),
            branch: self.targets[repo].repo.default_branch.clone(),
            delivered: self.part(task, repo).1.work.head,
            commit: commit.to_owned(),
        }
    }

    /// Fetches the default branch, and returns its tip.
    pub async fn refresh_target(&mut self, repo: &str) -> Result<String, String> {
        let mut parts = self.candidates.values().flat_map(|it| &it.parts);
        let part = parts.find(|it| it.worktree.repo == repo).cloned();
        let worktree = part.expect("a repo of a delivery").worktree;
        let target = self.in_git(move |it| it.target(&worktree)).await?;
        let tip = target.repo.base_commit.clone();
        self.targets.insert(repo.to_owned(), target);
        Ok(tip)
    }

    /// A task chooses neither its commands nor those of the tasks that land with it.
    async fn commands(&mut self, repo: &str) -> Result<Vec<String>, String> {
        let tip = self.targets[repo].repo.clone();
        let settings = self.in_git(move |it| it.repository_settings(&tip)).await?;
        let commands = settings.verify_commands.unwrap_or_default();
        if commands.is_empty() && self.occasion == Occasion::Automatic {
            return Err(format!(
                "{repo} has no verifyCommands, which landing.automatic needs"
            ));
        }
        self.unverified
            .extend(commands.is_empty().then(|| repo.to_owned()));
        Ok(commands)
    }
}

impl Repositories for Steps<'_> {
    async fn fetch(&mut self, repo: &str) -> Result<String, String> {
        let tip = self.refresh_target(repo).await?;
        self.commands(repo).await.and(Ok(tip))
    }

    async fn find_merge(
        &mut self,
        task: &TaskId,
        repo: &str,
        tip: &str,
    ) -> Result<Option<String>, String> {
        let ((record, part), tip) = (self.part(task, repo), tip.to_owned());
        self.in_git(move |it| part.merge_up_to(it, &record, &tip))
            .await
    }

    async fn combine(&mut self, task: &TaskId, repo: &str, onto: &str) -> Result<Combined, String> {
        let ((record, part), onto) = (self.part(task, repo), onto.to_owned());
        let recipe = Recipe {
            method: match self.context.landing(repo).method {
                LandingMethod::Squash => Method::Squash,
                LandingMethod::Rebase => Method::Rebase,
                LandingMethod::Merge => Method::Merge,
            },
            title: record.title.clone().unwrap_or(task.0.clone()),
            summary: record.completion_message().map(String::from),
            task: record.url.clone().unwrap_or(task.0.clone()),
            may_sign: !self.dry_run && !self.forges.contains_key(repo),
        };
        let combined = self.in_git(move |it| {
            // Since the fetch, it is known what the task has taken from the default branch.
            let Part { worktree, work } = Part::of(it, &record, part.worktree, &part.work.head)?;
            it.combine(&worktree, &work, &onto, &recipe)
        });
        let combined = combined.await?;
        fault_point("landing.combined");
        Ok(combined.map_or_else(Combined::Conflict, Combined::Commit))
    }

    async fn verify(&mut self, repo: &str, commit: &str) -> Result<Verdict, String> {
        let (tip, combined) = (self.targets[repo].repo.clone(), commit.to_owned());
        let mut commands = self
            .in_git(move |it| it.submodule_checks(&tip, &combined))
            .await?;
        commands.extend(self.commands(repo).await?);
        if commands.is_empty() {
            return Ok(Verdict::Passed);
        }
        let (context, stop) = (self.context.clone(), self.interruption.clone());
        let (target, verified) = (self.targets[repo].clone(), commit.to_owned());
        let failure =
            blocking(move || context.verify_landing(&target, &verified, &commands, &stop));
        let failure = (failure.await)
            .map_err(|error| format!("verification could not run in {repo}: {error}"))?;
        let (passed, verdict) = (
            failure.is_none(),
            failure.as_ref().map_or("passed", |_| "failed"),
        );
        tracing::info!(
            module = "run",
            event = "landing_verified",
            repo,
            commit,
            passed,
            "verification of {repo} at {commit:.8}, for a landing, {verdict}"
        );
        fault_point("landing.verified");
        Ok(failure.map_or(Verdict::Passed, Verdict::Failed))
    }

    async fn begin(&mut self, task: &TaskId, commits: &Commits) -> Result<(), Obstacle> {
        let changed = Obstacle::Withdrawn(Withdrawal::Changed);
        let Candidate { record, parts } = &self.candidates[task];
        let now = self.peers.published.board().runs.get(task).cloned();
        let now = now
            .filter(|it| it.run_id == record.run_id)
            .ok_or(changed.clone())?;
        let heads = |parts: &[Part]| Vec::from_iter(parts.iter().map(|it| it.work.head.clone()));
        if heads(&admit(self.peers, &self.context, &now).await?) != heads(parts) {
            return Err(changed);
        }
        if self.interruption.is_cancelled() {
            return Err(Obstacle::Withdrawn(Withdrawal::Interrupted));
        }
        let pushes = commits.iter().map(|(repo, it)| self.landed(task, repo, it));
        let began = LandingChange::Began(pushes.collect());
        match self.peers.save(&self.context, record, began).await {
            Err(Failure::Refused(_) | Failure::NoRecord) => Err(changed),
            saved => saved.map_err(|failure| Obstacle::Trouble(failure.text())),
        }
    }

    async fn push(&mut self, repo: &str, commit: &str) -> Result<Pushed, Obstacle> {
        if let Some(place) = self.forges.get(repo).cloned() {
            return self.merge(place, commit).await;
        }
        let (target, pushed) = (self.targets[repo].clone(), commit.to_owned());
        let push = self.in_git(move |it| it.push(&target, &pushed)).await;
        fault_point("landing.pushed");
        match push.map_err(Obstacle::Trouble)? {
            Push::Accepted => {
                let target = self.targets.entry(repo.to_owned());
                target.and_modify(|it| it.repo.base_commit = commit.to_owned());
                Ok(Pushed::Yes)
            }
            Push::BranchMoved => Ok(Pushed::BranchMoved),
            Push::Declined(words) => Err(Obstacle::Protected {
                repo: repo.to_owned(),
                words,
            }),
        }
    }

    async fn finish(&mut self, task: &TaskId, repo: &str, commit: &str) {
        self.finished.insert((task.clone(), repo.to_owned()));
        let Candidate { record, parts } = &self.candidates[task];
        let is_last = (parts.iter()).all(|it| {
            self.finished
                .contains(&(task.clone(), it.worktree.repo.clone()))
        });
        let landed = LandingChange::Landed {
            landed: self.landed(task, repo, commit),
            is_last,
        };
        if !self.dry_run
            && let Err(failure) = self.peers.save(&self.context, record, landed).await
        {
            tracing::warn!(
                module = "run", event = "landing_unrecorded", taskId = %task, repo,
                "it has landed in {repo}, which crew could not save and will find out again: {}", failure.text()
            );
        }
        fault_point("landing.recorded");
    }
}
