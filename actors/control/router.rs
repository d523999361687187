//! Takes a request to the actor that serves it.

use std::sync::Arc;
use std::time::Duration;

use crew_context::{Board, Context, delivered, describe_unreadable, find_run, orphans};
use crew_control::{
    Action, Answer, Data, Envelope, PROTOCOL, Request, Selection, VERSION, Watcher,
};
use crew_process::{Cancellation, Environment};
use crew_run::{RunRecord, Slug, TaskId};
use jiff::Timestamp;

use crate::dispatcher::message::{self as dispatcher, Dispatcher, NamedTask};
use crate::landing::message::{Landings, Occasion, Order};
use crate::presenter::Presenters;
use crate::published::{Published, Settings};
use crate::results::{self, Failure, Fallible, Notice, Notices, Record};
use crate::run::message::{Caller, JobRequest, Runs};
use crate::settings;
use crate::supervision::{Handle, Supervision, blocking};

#[derive(Clone)]
pub(crate) struct Router {
    pub supervision: Supervision,
    pub started_at: Timestamp,
    pub dispatcher: Dispatcher,
    pub landings: Landings,
    pub runs: Runs,
    pub presenters: Presenters,
    pub settings: Handle<settings::Message>,
    pub published: Published,
}

impl Router {
    pub async fn serve(&self, envelope: Envelope, caller_left: &Cancellation) -> Answer {
        if self.supervision.is_watcher && envelope.request.launches() {
            settings::reload(&self.settings, &self.dispatcher).await;
        }
        let mut notices = Vec::from_iter(self.warnings(&envelope).into_iter().map(Notice::Warning));
        match self.route(envelope, caller_left).await {
            Ok(more) => notices.extend(more),
            Err(failure) => notices.push(Notice::Failed(failure)),
        }
        results::answer(notices, &self.published.context())
    }

    /// An agent can do nothing about these, so a session is not told.
    fn warnings(&self, envelope: &Envelope) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.supervision.is_watcher || envelope.session.is_some() {
            return warnings;
        }
        let Settings { context, error } = self.published.settings.borrow().clone();
        let (pid, version) = (std::process::id(), &envelope.version);
        if version != VERSION {
            warnings.push(format!(
                "the watcher (pid {pid}) runs crew {VERSION}, and this is {version}; restart it when you can, and its agents keep running"
            ));
        }
        if let Some(error) = error.filter(|_| envelope.request.launches()) {
            warnings.push(format!("the watcher keeps its previous config: {error}"));
        }
        let file = envelope.config_file.as_deref();
        if let Some(file) = file.filter(|_| context.is_foreign(file)) {
            let (theirs, ours) = (context.config.file.display(), file.display());
            warnings.push(format!(
                "the watcher (pid {pid}) uses the config {theirs}, not {ours}"
            ));
        }
        warnings
    }

    async fn route(&self, envelope: Envelope, caller_left: &Cancellation) -> Fallible<Notices> {
        if envelope.protocol != PROTOCOL {
            return Err(Failure::OtherProtocol(envelope.version));
        }
        let context = match envelope.request.launches() {
            true => self.launching_context(&envelope).await?,
            false => self.published.context(),
        };
        let is_watcher = self.supervision.is_watcher;
        match envelope.request {
            Request::Start { task, force, agent } => {
                let task = task.map(|name| NamedTask { name, force, agent });
                let start = |reply| dispatcher::Message::Start(task, context, reply);
                self.dispatcher.call(start).await?
            }
            Request::CleanUpAll { force } => Ok(self.clean_up_all(context, force, &[]).await),
            Request::CleanUpSome { force, selection } => Ok(match selection {
                Selection::AllBut(spared) => self.clean_up_all(context, force, &spared).await,
                Selection::Merged => self.clean_up_merged(context, force).await,
                Selection::DeliveredBut(spared) => {
                    self.clean_up_delivered(context, force, &spared).await
                }
            }),
            Request::Land {
                tasks,
                fix,
                dry_run,
                outlives_caller,
            } => {
                let order = Order {
                    runs: self.runs_to_land(&context, &tasks).await?,
                    occasion: if tasks.is_empty() {
                        Occasion::All
                    } else {
                        Occasion::Named
                    },
                    caller_left: if outlives_caller {
                        Cancellation::new()
                    } else {
                        caller_left.clone()
                    },
                    context,
                    fix,
                    dry_run,
                    seen: None,
                };
                Ok(or_else(
                    self.landings.land(order).await,
                    Notice::NothingToLand,
                ))
            }
            Request::LandAsSeen { task, fix, seen } => {
                let order = Order {
                    runs: self.runs_to_land(&context, &[task]).await?,
                    occasion: Occasion::Named,
                    caller_left: Cancellation::new(),
                    context,
                    fix,
                    dry_run: false,
                    seen: Some(if seen.is_delivery {
                        seen.commits
                    } else {
                        Default::default()
                    }),
                };
                Ok(self.landings.land(order).await)
            }
            Request::ResumeAll => Ok(self.resume_all(context).await),
            Request::Run { task, action } => {
                let slug = match envelope.session {
                    // A session host names its run by slug, which another task could have as its id.
                    Some(_) => Slug(task),
                    None => self.find_run(&context, task, Some(&action)).await?,
                };
                let (request, session) = (Some(envelope.id), envelope.session);
                let caller = Caller {
                    context,
                    request,
                    session,
                };
                self.act(&slug, action, caller).await
            }
            Request::Overview { refresh } if is_watcher => Ok(self.overview(refresh).await),
            Request::MakeWay if is_watcher && !self.supervision.draining.is_cancelled() => {
                let pid = std::process::id();
                Ok(vec![Notice::Data(Data::Watcher { pid })])
            }
            // A temporary host has polled nothing, and leaves as soon as it is idle.
            Request::Overview { .. } | Request::MakeWay | Request::Subscribe => Ok(Vec::new()),
            Request::RefreshSandbox => Err(Failure::ForSessionHost),
        }
    }

    /// A temporary host launches with each caller's own environment. A watcher launches with its own,
    /// except that it confines for any caller who has not turned the sandbox off.
    async fn launching_context(&self, envelope: &Envelope) -> Fallible<Arc<Context>> {
        if self.supervision.draining.is_cancelled() {
            return Err(Failure::ShuttingDown);
        }
        let caller: Environment = envelope.environment.iter().flatten().cloned().collect();
        let (context, file) = (self.published.context(), envelope.config_file.clone());
        if !self.supervision.is_watcher {
            let adopt = |reply| settings::Message::Adopt(file, caller, reply);
            return Ok(self.settings.call(adopt).await??);
        }
        if matches!(
            envelope.request,
            Request::Start { .. } | Request::Land { .. } | Request::LandAsSeen { .. }
        ) && context.is_foreign(file.as_deref())
        {
            return Err(Failure::OtherConfig);
        }
        match crew_config::sandbox_is_off(&caller) {
            true => Ok(context),
            false => Ok(blocking(|| context.confining()).await?),
        }
    }

    async fn find_run(
        &self,
        context: &Arc<Context>,
        name: String,
        action: Option<&Action>,
    ) -> Fallible<Slug> {
        let (context, board) = (context.clone(), self.published.board());
        if let Some(slug) = board.find(&name)? {
            return Ok(slug);
        }
        // Only `cleanup` acts on strays and orphans.
        let sessions = match action {
            Some(Action::CleanUp { .. }) => Some(self.presenters.sessions(&context, &board).await),
            _ => None,
        };
        let restores = matches!(action, Some(Action::Resume { restore: true, .. }));
        Ok(blocking(move || find_run(&context, &name, sessions.as_ref(), restores)).await?)
    }

    async fn act(&self, slug: &Slug, action: Action, caller: Caller) -> Fallible<Notices> {
        let request = || JobRequest::Asked(action.clone());
        let ask = || self.runs.ask(slug, request(), caller.clone());
        match (ask().await, &action) {
            // Reports carry an id or a token, so one that met a failing actor can be made again.
            (Err(Failure::Unavailable(_)), Action::Report(_) | Action::AgentEnded(_)) => {
                ask().await
            }
            (result, _) => result,
        }
    }

    /// Without `names`, every delivery of this config that awaits its landing.
    async fn runs_to_land(
        &self,
        context: &Arc<Context>,
        names: &[String],
    ) -> Fallible<Vec<Record>> {
        let board = self.published.board();
        let is_foreign = |run: &Record| context.is_foreign(run.config_file.as_deref());
        let is_due = |run: &&Record| names.is_empty() && run.awaits_landing() && !is_foreign(run);
        let mut runs = Vec::from_iter(board.runs.values().filter(is_due).cloned());
        for name in names {
            let slug = self.find_run(context, name.clone(), None).await?;
            let run = board.run(&slug).ok_or(Failure::NoRecord)?;
            if let Some(file) = run.config_file.clone().filter(|_| is_foreign(run)) {
                return Err(Failure::ForeignRun(run.task_id.clone(), file));
            }
            if !runs.contains(run) {
                runs.push(run.clone());
            }
        }
        Ok(runs)
    }

    /// Asks one run after another, and goes on when one fails.
    async fn tend_each(
        &self,
        context: &Arc<Context>,
        slugs: Vec<Slug>,
        request: impl Fn() -> JobRequest,
    ) -> Notices {
        let mut notices = Vec::new();
        for slug in slugs {
            let tended = self.runs.tend(&slug, request(), context).await;
            notices.extend(tended.unwrap_or_else(|failure| vec![Notice::Failed(failure)]));
        }
        notices
    }

    async fn clean_up_all(&self, context: Arc<Context>, force: bool, spared: &[TaskId]) -> Notices {
        let (looking, board) = (context.clone(), self.published.board());
        let left_alone = |file| Notice::Warning(describe_unreadable(file));
        let mut notices: Notices = board.unreadable.values().map(left_alone).collect();
        let kept = spared.iter().cloned();
        notices.extend(kept.map(|task| Notice::KeptInUse(task, "its work is not merged")));
        let runs = board.records().filter(|run| !spared.contains(&run.task_id));
        let mut slugs: Vec<_> = runs.map(|run| run.slug.clone()).collect();
        let orphans = blocking(move || orphans(&looking, board.records())).await;
        slugs.extend(orphans.into_iter().map(|(slug, _)| slug));
        notices.extend(
            self.tend_each(&context, slugs, || JobRequest::CleanUpIfIdle(force))
                .await,
        );
        or_else(notices, Notice::NothingToCleanUp)
    }

    async fn clean_up_merged(&self, context: Arc<Context>, force: bool) -> Notices {
        let (looking, board) = (context.clone(), self.published.board());
        let slugs = Vec::from_iter(board.records().map(|run| run.slug.clone()));
        let unfetched =
            blocking(move || delivered::fetch_for(&looking.workspaces(), board.records())).await;
        let mut notices = Vec::from_iter(unfetched.into_iter().map(Notice::Warning));
        let removed = self.tend_each(&context, slugs, || JobRequest::CleanUpIfMerged(force));
        notices.extend(or_else(removed.await, Notice::NothingToCleanUp));
        notices
    }

    /// Dependents go before their blockers, because one that stays cannot land without them.
    async fn clean_up_delivered(
        &self,
        context: Arc<Context>,
        force: bool,
        spared: &[TaskId],
    ) -> Notices {
        let board = self.published.board();
        let (kept, mut waiting): (Vec<_>, Vec<_>) = (board.records())
            .filter(|run| run.is_delivered())
            .partition(|run| spared.contains(&run.task_id));
        let keep = |run: &RunRecord, why| Notice::KeptInUse(run.task_id.clone(), why);
        let mut notices = Vec::from_iter(kept.iter().map(|it| keep(it, "its work is not merged")));
        loop {
            let now = self.published.board();
            let free = waiting.extract_if(.., |run| !has_dependent(&now, run));
            let slugs = Vec::from_iter(free.map(|run| run.slug.clone()));
            if slugs.is_empty() {
                break;
            }
            let request = || JobRequest::CleanUpIfDelivered(force);
            notices.extend(self.tend_each(&context, slugs, request).await);
        }
        let why = "another run builds on its unmerged work";
        notices.extend(waiting.iter().map(|run| keep(run, why)));
        or_else(notices, Notice::NothingToCleanUp)
    }

    /// Every unfinished run is asked, since nothing has recorded a reboot yet.
    async fn resume_all(&self, context: Arc<Context>) -> Notices {
        let board = self.published.board();
        let runs = (board.records()).filter(|run| run.session().is_some() && !run.is_complete());
        let slugs = runs.map(|run| run.slug.clone()).collect();
        let resumed = self.tend_each(&context, slugs, || JobRequest::ResumeIfLost);
        or_else(resumed.await, Notice::NothingToResume)
    }

    async fn overview(&self, refresh: bool) -> Notices {
        settings::reload(&self.settings, &self.dispatcher).await;
        if refresh {
            let _ = self.dispatcher.call(dispatcher::Message::Refresh).await;
        }
        // A dispatcher that keeps failing must not hide the health report that says so.
        let asked = self.dispatcher.call(dispatcher::Message::Overview);
        let asked = tokio::time::timeout(Duration::from_secs(2), asked).await;
        let mut overview = asked.ok().and_then(Result::ok).unwrap_or_default();
        overview.actors = self.supervision.health.borrow().values().cloned().collect();
        overview
            .actors
            .retain(|actor| actor.failures > 0 || !actor.name.starts_with("run:"));
        let Settings { context, error } = self.published.settings.borrow().clone();
        overview.config_error = error;
        overview.watcher = Some(Watcher {
            pid: std::process::id(),
            version: VERSION.to_owned(),
            config_file: context.config.file.clone(),
            started_at: self.started_at,
            sandboxed: context.sandboxed,
        });
        vec![Notice::Data(Data::Overview(Box::new(overview)))]
    }
}

/// Whether another run is stacked on the unmerged work of `blocker`.
fn has_dependent(board: &Board, blocker: &RunRecord) -> bool {
    let worktrees = board.records().flat_map(|run| &run.worktrees);
    let mut stacks = worktrees.filter_map(|worktree| worktree.stack.as_ref());
    !blocker.is_merged() && stacks.any(|it| it.blockers.contains_key(blocker.task_id.as_str()))
}

fn or_else(mut notices: Notices, if_none: Notice) -> Notices {
    notices.extend(notices.is_empty().then_some(if_none));
    notices
}
