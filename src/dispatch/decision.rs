//! The one eligibility check.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crew_protocol::Task;
use crew_run::{Blockers, Limits, Route, RunRecord, TaskId};
use jiff::Timestamp;

use crate::chains::{GivenBranches, blocked};
use crate::room::Room;
use crate::{FleetView, Memory, Routing, Settled, Skip, SkipReason, Subject};

pub type Runs = BTreeMap<TaskId, Arc<RunRecord>>;

/// One successful `list`.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub source: String,
    /// The source's own routing.
    pub agent: Option<String>,
    pub tasks: Vec<Task>,
    pub settled: Settled,
    /// Made for a timed poll or `crew start`, rather than to refill a slot.
    pub is_timed: bool,
    pub fleet: FleetView,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RepoProblem {
    Missing,
    /// Ambiguous, or not allowed.
    Unusable(String),
}

/// What only a look at the machine can tell.
pub trait Surroundings {
    /// The name under which the repo is cloned.
    fn repo(&self, name: &str) -> Result<String, RepoProblem>;
    /// Something that starting the task would damage or duplicate, such as a stray session.
    fn obstacle(&self, task: &TaskId) -> Option<String>;
    /// Whether a watcher runs that could reopen this task's run.
    fn can_resume(&self, task: &TaskId) -> bool;
    /// Why the work of these blockers cannot be joined in these repos.
    fn blockers_problem(
        &self,
        runs: &Runs,
        blockers: &Blockers,
        repos: &[String],
    ) -> Option<String>;
    /// Why no task may continue this branch.
    fn branch_problem(&self, repo: &str, branch: &str) -> Option<String>;
    /// For a delivery whose record does not say so yet.
    fn is_merged(&self, run: &RunRecord) -> bool;
}

pub struct Situation<'a> {
    pub runs: &'a Runs,
    /// Told to start, but perhaps not yet saved.
    pub starting: &'a HashSet<TaskId>,
    /// The branches that those tasks continue.
    pub starting_branches: &'a GivenBranches,
    /// Attempts that came to nothing and are not due again.
    pub standing: &'a HashMap<TaskId, Skip>,
    /// Those that have neither answered this round nor failed.
    pub awaited_sources: &'a [String],
    pub memory: &'a Memory,
    pub routing: &'a Routing,
    pub surroundings: &'a dyn Surroundings,
    /// Why nothing at all can start, such as a sandbox that is unavailable.
    pub impediment: Option<&'a str>,
    /// Why no new task may start today.
    pub spent_budget: Option<&'a str>,
    pub maximum_in_progress: usize,
    pub maximum_awaiting_review: Option<usize>,
    pub stack_dependents: bool,
    pub limits: Limits,
    pub now: Timestamp,
}

/// What a person adds to `crew start <task>`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand<'a> {
    pub force: bool,
    pub agent: Option<&'a str>,
    /// The source knows the task, but does not list it as ready.
    pub is_unlisted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub profile: String,
    pub repos: Vec<String>,
    pub lease_revision: Option<i64>,
}

impl Plan {
    /// What a hold could be on.
    pub fn subjects(&self) -> Vec<Subject> {
        let repos = self.repos.iter().cloned().map(Subject::Repo);
        repos
            .chain([Subject::Profile(self.profile.clone())])
            .collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Decisions<'a> {
    /// The runs that are reopened, for a lost session or a message, ahead of any new task.
    pub resumes: Vec<TaskId>,
    /// A decision for every queued task, best first.
    pub queue: Vec<Decision<'a>>,
    /// When time alone will change the answer, if any task waits.
    pub next_change: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision<'a> {
    pub task_id: TaskId,
    pub task: &'a Task,
    pub plan: Result<Plan, Skip>,
}

/// Terminal tasks, and those with an unfinished run, are not queued.
pub fn decide<'a>(
    listings: impl IntoIterator<Item = &'a Listing>,
    situation: &Situation,
) -> Decisions<'a> {
    let mut seen = HashSet::new();
    let listings = Vec::from_iter(listings);
    let (closed, mut queue): (Vec<_>, Vec<_>) = listings
        .iter()
        .copied()
        .flat_map(|listing| listing.tasks.iter().map(move |task| (listing, task)))
        .map(|(listing, task)| (TaskId::new(&listing.source, &task.id), listing, task))
        .partition(|(.., task)| task.terminal);
    let requeued: HashSet<_> = (queue.iter())
        .filter(|(id, _, task)| {
            situation
                .runs
                .get(id)
                .is_some_and(|run| is_requeued(run, task))
        })
        .map(|(id, ..)| id.clone())
        .collect();
    let has_messages = |run: &RunRecord| {
        run.message_route() == Some(Route::ByReopening) && !requeued.contains(&run.task_id)
    };
    // A follow-up comes before a new run, which would begin without the conversation.
    let follows_up = |id: &TaskId| situation.runs.get(id).is_some_and(|run| has_messages(run));
    queue.retain(|(id, ..)| {
        situation.unfinished(id).is_none() && !follows_up(id) && seen.insert(id.clone())
    });
    let priority = |task: &Task| task.priority.unwrap_or(0.0);
    queue.sort_by(|(.., left), (.., right)| priority(right).total_cmp(&priority(left)));
    // The fault may lie with the tasks that have failed, so others get to be the probe.
    queue.sort_by_cached_key(|(id, ..)| situation.memory.holds.failures_of(id));

    let mut room = Room::new(situation);
    let mut resumes = Vec::new();
    for run in situation.runs.values() {
        let has_answered = listings.iter().any(|listing| listing.source == run.source);
        let may_be_open = || match has_answered {
            true => closed.iter().all(|(id, ..)| *id != run.task_id),
            false => situation.awaited_sources.contains(&run.source),
        };
        // A source that is slow to answer may have closed the task, so the slot is only kept for it.
        let is_due = situation.may_resume(run, has_messages(run)) && may_be_open();
        if is_due && room.take_for_resume(run) && has_answered {
            resumes.push(run.task_id.clone());
        }
    }
    let decide = |(task_id, listing, task)| {
        let plan = situation.judge(&task_id, task, listing, Demand::default(), &mut room);
        Decision {
            task_id,
            task,
            plan,
        }
    };
    let is_lost = |run: &Arc<RunRecord>| run.resumes_at(&situation.limits).is_some();
    let has_work =
        !queue.is_empty() || (situation.runs.values()).any(|it| is_lost(it) || has_messages(it));
    Decisions {
        resumes,
        queue: queue.into_iter().map(decide).collect(),
        next_change: situation.next_change().filter(|_| has_work),
    }
}

/// Its source offers it as ready again, and no longer with the messages that wait for the old run.
fn is_requeued(run: &RunRecord, task: &Task) -> bool {
    let mut waiting = run.waiting_messages().iter();
    // A source that hears nothing offers its tasks for ever.
    run.is_complete()
        && !(run.read_only_source && run.has_waiting_feedback())
        && !waiting.any(|it| {
            task.messages
                .iter()
                .any(|listed| listed.id == it.message.id)
        })
}

pub fn decide_one(
    task: &Task,
    listing: &Listing,
    demand: Demand,
    situation: &Situation,
) -> Result<Plan, Skip> {
    let id = TaskId::new(&listing.source, &task.id);
    if let Some(state) = situation.unfinished(&id) {
        return Err(Skip::ineligible(format!(
            "it already has a run, which is {state}; see `crew status {}`",
            id.quoted()
        )));
    }
    situation.judge(&id, task, listing, demand, &mut Room::new(situation))
}

impl Situation<'_> {
    fn unfinished(&self, task: &TaskId) -> Option<crew_run::State> {
        let run = self.runs.get(task).filter(|run| !run.is_complete());
        let starting = self.starting.contains(task);
        run.map(|run| run.state())
            .or(starting.then_some(crew_run::State::Provisioning))
    }

    fn may_resume(&self, run: &RunRecord, has_messages: bool) -> bool {
        let mut profiles = self.routing.profiles.iter();
        let task = &run.task_id;
        let is_lost = || {
            self.surroundings.can_resume(task)
                && (run.resumes_at(&self.limits)).is_some_and(|at| at <= self.now)
        };
        // A follow-up is new work, which a spent budget stops.
        let has_messages = has_messages && !(run.is_complete() && self.spent_budget.is_some());
        (has_messages || is_lost())
            && self.impediment.is_none()
            && !self.starting.contains(task)
            && !self.standing.contains_key(task)
            // Without its profile the delivery fails, and tells a person why.
            && (profiles.find(|it| it.name == run.agent_profile))
                .map_or(has_messages, |it| self.routing.over_limit(it).is_none())
    }

    fn next_change(&self) -> Option<Timestamp> {
        let resumes = self
            .runs
            .values()
            .filter_map(|it| it.resumes_at(&self.limits));
        let limited =
            (self.routing.profiles.iter()).filter(|it| self.routing.over_limit(it).is_some());
        let holds = self.memory.holds.all().flat_map(|(_, streak)| {
            let probe = streak.probe.as_ref().and_then(|task| self.runs.get(task));
            let proof = probe.and_then(|run| run.proves_profile_at());
            proof.into_iter().chain([streak.probes_at(&self.limits)])
        });
        let times = resumes
            .chain(holds)
            .chain(limited.filter_map(|it| it.usage_resets_at));
        times.filter(|time| *time > self.now).min()
    }

    fn judge(
        &self,
        id: &TaskId,
        task: &Task,
        listing: &Listing,
        demand: Demand,
        room: &mut Room,
    ) -> Result<Plan, Skip> {
        let unless_forced = |skip: Option<Skip>| match skip {
            Some(skip) if !demand.force => Err(Skip {
                yields_to_force: true,
                ..skip
            }),
            _ => Ok(()),
        };
        unless_forced(
            task.terminal
                .then(|| Skip::ineligible("terminal: its source has closed it")),
        )?;
        let lease_revision = listing.fleet.revision_to_take(id, demand)?;
        let blockers = self.blockers_to_stack_on(task, listing);
        unless_forced(self.why_blocked(task, &blockers.open, &listing.fleet))?;
        let repos = self.repos(task);
        let designation = demand
            .agent
            .or(task.agent.as_deref())
            .or(listing.agent.as_deref());
        let profile = self.routing.route(designation, self.memory);
        let (repos, profile) = (repos?, profile?);
        if profile.is_workflow && repos.len() != 1 {
            return Err(Skip::ineligible(format!(
                "profile {} uses the gated workflow, which is for single-repo tasks, and this names {} repos",
                profile.name,
                repos.len()
            )));
        }
        // A workflow's roles take their settings from the base, which an agent must not have written.
        unless_forced((profile.is_workflow && task.blocked).then(|| blocked(task)))?;
        if !blockers.open.is_empty()
            && !profile.is_workflow
            && let Some(problem) = self
                .surroundings
                .blockers_problem(self.runs, &blockers, &repos)
        {
            return Err(Skip::ineligible(problem));
        }
        if let Some(branch) = &task.branch
            && let Some(skip) = self.why_not_continue(id, branch, &repos, &room.branches)
        {
            return Err(skip);
        }
        unless_forced(self.memory.restraint(id, listing, self.now))?;
        let obstacle = || self.surroundings.obstacle(id);
        let impediment = self.impediment.or(listing.fleet.trouble());
        if let Some(obstacle) = impediment.map(str::to_owned).or_else(obstacle) {
            return Err(Skip::ineligible(obstacle));
        }
        if let Some(standing) = self.standing.get(id).filter(|_| !demand.force) {
            return Err(standing.clone());
        }
        unless_forced(self.routing.over_limit(profile))?;
        let profile = profile.name.clone();
        let plan = Plan {
            profile,
            repos,
            lease_revision,
        };
        unless_forced(room.take_for_start(id, &plan).err())?;
        for (repo, branch) in plan
            .repos
            .iter()
            .filter_map(|it| Some((it, task.branch.clone()?)))
        {
            room.branches.insert((repo.clone(), branch), id.clone());
        }
        Ok(plan)
    }

    fn repos(&self, task: &Task) -> Result<Vec<String>, Skip> {
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        for name in &task.repos {
            match self.surroundings.repo(name) {
                Ok(repo) if found.contains(&repo) => {}
                Ok(repo) => found.push(repo),
                Err(RepoProblem::Missing) => missing.push(name.as_str()),
                Err(RepoProblem::Unusable(why)) => return Err(Skip::ineligible(why)),
            }
        }
        match missing.is_empty() {
            true => Ok(found),
            false => Err(Skip::new(SkipReason::RepoNotOnDisk, missing.join(", "))),
        }
    }
}
