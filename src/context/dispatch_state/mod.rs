//! What dispatch knows between rounds: listings, verdicts, reservations and the memory of finished
//! tasks. The dispatcher owns one. A survey builds its own, and never saves it.

mod overview;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crew_control::{Held, Queued};
use crew_dispatch::{
    Decision, Decisions, Demand, FleetView, GivenBranches, Holders, Listing, Memory, Plan, Settled,
    Situation, Skip, Slots, Subject, Verdict, Verdicts,
};
use crew_protocol::Task;
use crew_run::{NewRun, Slug, TaskId, WorkflowMark};
use jiff::Timestamp;

use crate::{Board, Context, Facts};

#[derive(Default)]
pub struct DispatchState {
    pub memory: Memory,
    verdicts: Verdicts,
    /// What the two files hold, so that an unchanged queue rewrites neither.
    saved_memory: Memory,
    verdicts_changed: bool,
    /// Guessing at a damaged memory could start a task twice.
    damage: Option<String>,
    unsaved: Option<String>,
    sources: BTreeMap<String, SourceState>,
    requests: u64,
    /// The tasks whose launch is under way, with the slug that each has reserved.
    starting: HashMap<TaskId, Slug>,
    starting_branches: GivenBranches,
    /// Attempts that came to nothing, and are not due again before the next timed poll.
    standing: HashMap<TaskId, Skip>,
    /// The tasks whose verdict is the result of an attempt.
    attempted: HashSet<TaskId>,
    /// For the tasks that the last decision has let go, since when their verdicts had stood.
    waited: HashMap<TaskId, Timestamp>,
    queue: Vec<Queued>,
    held_profiles: Vec<Held>,
    held_repos: Vec<Held>,
    spent_budget: Option<String>,
    impediment: Option<String>,
}

#[derive(Default)]
struct SourceState {
    request: u64,
    listing: Option<Arc<Listing>>,
    listed_at: Option<Timestamp>,
    error: Option<String>,
    warnings: Vec<String>,
    /// As of its last listing, even one that failed.
    fleet: FleetView,
}

/// Taken before a source is listed, so that a slow answer cannot replace a newer one.
#[derive(Clone)]
pub struct ListingRequest {
    pub source: String,
    number: u64,
    settled: Settled,
    is_timed: bool,
    /// Whoever lists the source fills this in.
    pub fleet: FleetView,
}

impl ListingRequest {
    pub fn listing(self, context: &Context, tasks: Vec<Task>) -> Listing {
        let configured = context.configured_source(&self.source);
        Listing {
            agent: configured.and_then(|source| source.agent.clone()),
            source: self.source,
            tasks,
            settled: self.settled,
            is_timed: self.is_timed,
            fleet: self.fleet,
        }
    }
}

/// `crew start <task>`: a listing of just that task, and the flags.
pub struct StartRequest {
    pub listing: Listing,
    pub force: bool,
    pub agent: Option<String>,
    /// The source knows the task, but does not list it as ready.
    pub is_unlisted: bool,
}

impl StartRequest {
    pub fn task_id(&self) -> TaskId {
        TaskId::new(&self.listing.source, &self.listing.tasks[0].id)
    }
}

#[derive(Default)]
pub struct Decided {
    pub starts: Vec<(TaskId, Task, Plan)>,
    pub resumes: Vec<TaskId>,
    /// When time alone will change the decision.
    pub next_change: Option<Timestamp>,
    /// Verdicts that were not there before.
    pub news: Vec<(TaskId, Skip)>,
}

impl DispatchState {
    pub fn load(context: &Context) -> Self {
        let verdicts = crew_durable::read_json(&context.paths.verdicts_file());
        let verdicts: Verdicts = verdicts.ok().flatten().unwrap_or_default();
        let mut state = Self {
            attempted: verdicts.rejections().map(|(task, _)| task).collect(),
            verdicts,
            ..Self::default()
        };
        state.load_memory(context);
        state
    }

    fn load_memory(&mut self, context: &Context) {
        match crew_durable::read_json(&context.paths.task_memory_file()) {
            Ok(memory) => {
                self.saved_memory = memory.unwrap_or_default();
                (self.memory, self.damage) = (self.saved_memory.clone(), None);
            }
            Err(error) => {
                self.damage = Some(format!(
                    "{error}. It says which tasks have already run; repair it, or delete it and accept that finished tasks that are still listed run again"
                ));
            }
        }
    }

    /// A failure is logged when it is news, and shown in status while it lasts.
    pub fn save(&mut self, context: &Context) -> Result<(), String> {
        let error = self.write(context).err().map(|error| error.to_string());
        if let Some(error) = error
            .as_ref()
            .filter(|error| self.unsaved.as_ref() != Some(error))
        {
            tracing::error!(
                module = "dispatch",
                event = "dispatch_state_unsaved",
                "nothing can start: {error}"
            );
        }
        self.unsaved.clone_from(&error);
        error.map_or(Ok(()), Err)
    }

    fn write(&mut self, context: &Context) -> Result<(), crew_durable::Error> {
        if self.memory != self.saved_memory && self.damage.is_none() {
            crew_durable::write_json(&context.paths.task_memory_file(), &self.memory)?;
            self.saved_memory = self.memory.clone();
            crew_durable::fault_point("dispatch.memory_saved");
        }
        if self.verdicts_changed {
            crew_durable::write_json(&context.paths.verdicts_file(), &self.verdicts)?;
            self.verdicts_changed = false;
        }
        Ok(())
    }

    /// Saves what the records say, so that one of them can be removed.
    pub fn remember(&mut self, context: &Context, board: &Board) -> Result<(), String> {
        self.observe(context, board);
        self.damage.clone().map_or_else(|| self.save(context), Err)
    }

    /// Takes note of every completed run.
    pub fn observe(&mut self, context: &Context, board: &Board) {
        if self.damage.is_some() {
            self.load_memory(context);
        }
        for run in board.runs.values() {
            self.memory.observe(run);
        }
        self.review_holds(context, board);
    }

    /// A rejected claim stands in status until the next attempt.
    pub fn let_rejections_stand(&mut self) {
        self.standing.extend(self.verdicts.rejections());
    }

    pub fn request_listing(
        &mut self,
        source: &str,
        is_timed: bool,
        board: &Board,
    ) -> ListingRequest {
        self.requests += 1;
        ListingRequest {
            source: source.to_owned(),
            number: self.requests,
            settled: self
                .memory
                .settled(source, |task| board.has_undelivered(task)),
            is_timed,
            fleet: FleetView::Alone,
        }
    }

    /// Returns the listing unless a newer one is in, and the errors and warnings that are news.
    pub fn listed(
        &mut self,
        request: ListingRequest,
        result: Result<crew_acquisition::Listing, String>,
        context: &Context,
        board: &Board,
    ) -> (Option<Arc<Listing>>, Vec<String>) {
        let source = request.source.clone();
        let polled = self.sources.entry(source.clone()).or_default();
        if request.number < polled.request {
            return (None, Vec::new());
        }
        polled.request = request.number;
        let known: HashSet<_> = polled
            .warnings
            .drain(..)
            .chain(polled.error.take())
            .collect();
        (polled.listing, polled.fleet) = (None, request.fleet.clone());
        match result {
            Ok(listed) => {
                let listing = Arc::new(request.listing(context, listed.tasks));
                self.memory.listed(&listing, &board.runs);
                if listing.is_timed {
                    self.standing.retain(|task, _| task.source() != source);
                }
                (polled.listing, polled.warnings) = (Some(listing), listed.warnings);
                let remarks = listed.remarks.into_iter();
                let due = remarks.filter(|(field, _)| self.memory.warn_of_field(&source, field));
                polled.warnings.extend(due.map(|(_, remark)| remark));
                polled.listed_at = Some(Timestamp::now());
            }
            Err(error) => polled.error = Some(error),
        }
        let said = polled.warnings.iter().chain(&polled.error);
        (
            polled.listing.clone(),
            said.filter(|it| !known.contains(*it)).cloned().collect(),
        )
    }

    /// Its last listing is too old to start tasks from.
    pub fn overdue(&mut self, request: &ListingRequest) {
        let polled = self.sources.entry(request.source.clone()).or_default();
        if polled.request < request.number {
            polled.listing = None;
        }
    }

    /// The tasks whose leases matter to the current listings.
    pub fn listed_tasks(&self) -> Vec<TaskId> {
        let listings = self.sources.values().flat_map(|it| &it.listing);
        let tasks = listings.flat_map(|it| crew_dispatch::tasks_to_look_up(&it.source, &it.tasks));
        tasks.collect()
    }

    pub fn looked_up(&mut self, holders: &Holders) {
        for listing in self.sources.values_mut().flat_map(|it| &mut it.listing) {
            Arc::make_mut(listing).fleet.learn(holders);
        }
    }

    pub fn slots(&self, context: &Context, board: &Board) -> Slots {
        let maximum = context.config.orchestrator.maximum_in_progress;
        Slots::count(board.records(), self.starting.keys(), maximum)
    }

    pub fn judge(
        &mut self,
        request: &StartRequest,
        context: &Context,
        board: &Board,
        facts: &Facts,
    ) -> Result<Plan, Skip> {
        self.observe(context, board);
        self.standing.remove(&request.task_id());
        let demand = Demand {
            force: request.force,
            agent: request.agent.as_deref(),
            is_unlisted: request.is_unlisted,
        };
        self.consider(context, board, facts, |situation| {
            crew_dispatch::decide_one(
                &request.listing.tasks[0],
                &request.listing,
                demand,
                situation,
            )
        })
    }

    fn consider<T>(
        &self,
        context: &Context,
        board: &Board,
        facts: &Facts,
        decide: impl FnOnce(&Situation) -> T,
    ) -> T {
        let orchestrator = &context.config.orchestrator;
        let awaited = self
            .sources
            .iter()
            .filter(|(_, it)| it.listing.is_none() && it.error.is_none());
        decide(&Situation {
            awaited_sources: &Vec::from_iter(awaited.map(|(name, _)| name.clone())),
            runs: &board.runs,
            starting: &self.starting.keys().cloned().collect(),
            starting_branches: &self.starting_branches,
            standing: &self.standing,
            memory: &self.memory,
            routing: &facts.routing,
            surroundings: facts,
            impediment: self.damage.as_deref().or(facts.impediment.as_deref()),
            spent_budget: facts.spent_budget.as_deref(),
            limits: context.limits(),
            maximum_in_progress: orchestrator.maximum_in_progress,
            maximum_awaiting_review: orchestrator.maximum_awaiting_review,
            stack_dependents: orchestrator.stack_dependents,
            now: Timestamp::now(),
        })
    }

    pub fn decide(&mut self, context: &Context, board: &Board, facts: &Facts) -> Decided {
        self.observe(context, board);
        let names = context.source_names();
        self.sources.retain(|name, _| names.contains(name));
        let listing = |name| self.sources.get(name)?.listing.clone();
        let listings: Vec<_> = names.iter().filter_map(listing).collect();
        let Decisions {
            resumes,
            queue: decisions,
            next_change,
        } = self.consider(context, board, facts, |situation| {
            crew_dispatch::decide(listings.iter().map(Arc::as_ref), situation)
        });

        // The verdicts of a source that did not answer stand.
        let skipped = decisions.iter().filter(|it| it.plan.is_err());
        let skipped: HashSet<_> = skipped.map(|it| &it.task_id).collect();
        let is_silent = |source: &str| {
            names.iter().any(|it| it == source) && listings.iter().all(|it| it.source != source)
        };
        let released = decisions.iter().filter(|it| it.plan.is_ok());
        let waited = |task: &TaskId| Some((task.clone(), self.verdict(task)?.ts));
        self.waited = released.filter_map(|it| waited(&it.task_id)).collect();
        let count = self.verdicts.verdicts.len();
        let is_retried = |task: &TaskId| {
            // A run that could not be resumed is in no queue, and is tried again at the next timed poll.
            let awaits_resume = self.standing.contains_key(task) && board.runs.contains_key(task);
            let starts = |it: &Decision| it.plan.is_ok() && it.task_id == *task;
            awaits_resume || resumes.contains(task) || decisions.iter().any(starts)
        };
        self.verdicts.verdicts.retain(|task, _| {
            // An attempt's result is replaced by the next one's, so that one that repeats is no news.
            let awaits_attempt = || {
                self.attempted.contains(task)
                    && (self.starting.contains_key(task) || is_retried(task))
            };
            skipped.contains(task) || is_silent(task.source()) || awaits_attempt()
        });
        self.verdicts_changed |= count != self.verdicts.verdicts.len();
        (self.attempted).retain(|task| self.verdicts.verdicts.contains_key(task));

        let mut decided = Decided {
            resumes,
            next_change,
            ..Decided::default()
        };
        self.queue.clear();
        for decision in &decisions {
            let (task_id, task) = (decision.task_id.clone(), decision.task);
            match &decision.plan {
                Ok(plan) => decided
                    .starts
                    .push((task_id.clone(), task.clone(), plan.clone())),
                Err(skip) if self.skip(&task_id, skip) => {
                    decided.news.push((task_id.clone(), skip.clone()))
                }
                Err(_) => {}
            }
            self.queue.push(Queued {
                verdict: decision.plan.as_ref().err().and(self.verdict(&task_id)),
                profile: decision.plan.as_ref().ok().map(|plan| plan.profile.clone()),
                title: task.title.clone(),
                priority: task.priority,
                url: task.url.clone(),
                repos: task.repos.clone(),
                task_id,
            });
        }
        (self.held_profiles, self.held_repos) = self.held(context, facts);
        self.spent_budget.clone_from(&facts.spent_budget);
        self.impediment = self.damage.clone().or(facts.impediment.clone());
        decided
    }

    fn verdict(&self, task: &TaskId) -> Option<Verdict> {
        self.verdicts.verdicts.get(task).cloned()
    }

    /// Whether the verdict is news.
    pub fn skip(&mut self, task: &TaskId, skip: &Skip) -> bool {
        let is_news = self.verdicts.record(task, skip, Timestamp::now());
        if is_news {
            self.verdicts_changed = true;
            self.attempted.remove(task);
        }
        is_news
    }

    /// Ends the task's reservation, with its verdict if no run came of it. Returns whether that is news.
    pub fn attempted(&mut self, task: &TaskId, skip: Option<&Skip>) -> bool {
        self.starting.remove(task);
        self.starting_branches.retain(|_, holder| holder != task);
        let Some(skip) = skip else {
            self.verdicts_changed |= self.verdicts.verdicts.remove(task).is_some();
            self.queue.retain(|queued| queued.task_id != *task);
            return false;
        };
        self.memory.holds.end_probes(task);
        self.standing.insert(task.clone(), skip.clone());
        let is_news = self.skip(task, skip);
        self.attempted.insert(task.clone());
        is_news
    }

    /// Reserves a slot for a run whose session was lost, until its attempt has ended.
    pub fn reserve_resume(&mut self, task: &TaskId, board: &Board) -> Option<Slug> {
        let run = board.runs.get(task)?;
        let profile = Subject::Profile(run.agent_profile.clone());
        (self.memory.holds).begin_probe(&profile, task, Timestamp::now());
        self.starting.insert(task.clone(), run.slug.clone());
        Some(run.slug.clone())
    }

    /// Reserves the task's slot and slug until its attempt has ended.
    pub fn reserve(
        &mut self,
        (task_id, task, plan): (TaskId, Task, Plan),
        context: &Context,
        board: &Board,
    ) -> NewRun {
        let holder = |slug: &Slug| {
            let starting = self.starting.iter().find(|(_, held)| *held == slug);
            let live = board
                .holder(slug)
                .or(starting.map(|(task, _)| task))
                .cloned();
            live.or_else(|| Some(context.store.archives(slug).next()?.record.task_id))
        };
        let recorded = board.runs.get(&task_id).map(|run| run.slug.clone());
        let slug = recorded.unwrap_or_else(|| Slug::choose(&task_id, holder));
        self.starting.insert(task_id.clone(), slug.clone());
        for (repo, branch) in plan
            .repos
            .iter()
            .filter_map(|it| Some((it.clone(), task.branch.clone()?)))
        {
            self.starting_branches
                .insert((repo, branch), task_id.clone());
        }
        for subject in plan.subjects() {
            (self.memory.holds).begin_probe(&subject, &task_id, Timestamp::now());
        }
        let workflow = context
            .profiles
            .get(&plan.profile)
            .and_then(|profile| profile.workflow);
        NewRun {
            read_only_source: context.is_read_only(task_id.source()),
            branch: context.branch_for(&slug),
            workspace_directory: context.config.worktree_directory().join(slug.as_str()),
            config_file: Some(context.config.file.clone()),
            agent_profile: plan.profile,
            repos: plan.repos,
            follow_up: false,
            brief: Default::default(),
            lease_revision: plan.lease_revision,
            waited_since: (self.waited.remove(&task_id)).or(self.verdict(&task_id).map(|it| it.ts)),
            workflow: workflow.map(|mode| WorkflowMark {
                mode: format!("{mode:?}").to_lowercase(),
                sandboxed: context.sandboxed,
                ..WorkflowMark::default()
            }),
            task_id,
            task,
            slug,
        }
    }
}
