//! The dispatch decision without a tree, for `status` and `--dry-run`. It changes nothing.

use std::sync::Arc;

use crew_control::{Answer, Overview, Tone};
use crew_dispatch::{is_offered, tasks_to_look_up};
use crew_process::Cancellation;
use crew_run::{Phase, Repair, State, TaskId};
use crew_session::Probes;

use crate::{
    Board, Context, DispatchState, Facts, NameError, Sessions, StartRequest, Throttle, candidates,
    choose, describe_refused_start, describe_skips, observe_run,
};

/// What a watcher would know, had it just polled.
pub fn survey(context: &Context, probes: &Probes) -> Overview {
    let mut survey = Survey::take(context, probes);
    survey.state.let_rejections_stand();
    survey.overview(context)
}

/// What `crew start` would do.
pub fn dry_run(
    context: &Context,
    task: Option<&str>,
    force: bool,
    agent: Option<String>,
) -> Answer {
    let mut survey = Survey::take(context, &Probes::default());
    let mut answer = match task {
        Some(name) => survey
            .plan_one(context, name, force, agent.clone())
            .or_else(|error| {
                let task = error.try_prefix(context, name)?;
                survey.plan_one(context, task.as_str(), force, agent)
            })
            .unwrap_or_else(|error| Answer::failure(&error).with_each(Tone::Hint, error.hint())),
        None => describe(&survey.overview(context)),
    };
    answer.merge(Answer::said("This was a dry run: nothing was changed"));
    answer
}

fn describe(overview: &Overview) -> Answer {
    let mut answer = Answer::default();
    for source in &overview.sources {
        if let Some(error) = &source.error {
            answer = answer.and(
                Tone::Warning,
                format!("the source {} is unavailable: {error}", source.name),
            );
        }
    }
    for queued in &overview.queue {
        if let Some(profile) = &queued.profile {
            answer.merge(would_start(&queued.task_id, profile, &queued.repos));
        }
    }
    if overview.queue.is_empty() {
        answer.merge(Answer::said("No task is ready to start"));
    }
    answer.merge(describe_skips(&overview.queue, "Would skip"));
    answer
}

fn would_start(task: &TaskId, profile: &str, repos: &[String]) -> Answer {
    let place = match repos {
        [] => "an empty workspace".to_owned(),
        _ => repos.join(", "),
    };
    Answer::said(format!("Would start {task} with {profile} in {place}"))
}

struct Survey {
    state: DispatchState,
    board: Board,
    facts: Facts,
    listings: Vec<Arc<crew_dispatch::Listing>>,
}

impl Survey {
    fn take(context: &Context, probes: &Probes) -> Self {
        let loaded = Board::load(&context.store);
        let trouble = loaded.as_ref().err().map(ToString::to_string);
        let mut board = loaded.unwrap_or_default();
        let mut state = DispatchState::load(context);
        state.observe(context, &board);
        let (sessions, listed) = std::thread::scope(|scope| {
            let board = &board;
            let start = |source: &crew_config::Source| {
                let (request, name) = (
                    state.request_listing(&source.name, true, board),
                    source.name.clone(),
                );
                (request, scope.spawn(move || list(context, &name, board)))
            };
            let listing: Vec<_> = context.config.sources.iter().map(start).collect();
            let sessions = Sessions::probe(context, board.records(), probes);
            let panicked = |_| Err("crew failed while listing it".to_owned());
            let listed = listing
                .into_iter()
                .map(|(request, it)| (request, it.join().unwrap_or_else(panicked)));
            (sessions, listed.collect::<Vec<_>>())
        });
        // `start` reconciles first, which frees the slots of sessions that are gone.
        for run in board
            .runs
            .values_mut()
            .filter(|run| run.state() == State::Running)
        {
            let repair = crew_run::repair(run, observe_run(context, &sessions, run));
            let is_ending = || sessions.liveness(context, run).is_some_and(|it| it.ending);
            if repair == Some(Repair::Pause) || repair == Some(Repair::LookAtSession) && is_ending()
            {
                let (reason, session_end) = (None, None);
                Arc::make_mut(run).phase = Phase::Paused {
                    reason,
                    session_end,
                };
            }
        }
        let offered = listed.iter().flat_map(|(request, result)| {
            let tasks = result.as_ref().map_or(&[][..], |it| &it.tasks);
            tasks_to_look_up(
                &request.source,
                if context.is_in_fleet() { tasks } else { &[] },
            )
        });
        let fleet = context.survey_fleet(&Vec::from_iter(offered));
        let listed = listed.into_iter().map(|(mut request, result)| {
            request.fleet = fleet.clone();
            state.listed(request, result, context, &board)
        });
        let listings = listed.filter_map(|(listing, _)| listing).collect();
        let mut facts = Facts::gather(context, &board, &sessions);
        facts.impediment = trouble.or(facts.impediment);
        Self {
            state,
            board,
            facts,
            listings,
        }
    }

    fn overview(&mut self, context: &Context) -> Overview {
        self.state.decide(context, &self.board, &self.facts);
        self.state.overview(context, &self.board)
    }

    fn plan_one(
        &mut self,
        context: &Context,
        name: &str,
        force: bool,
        agent: Option<String>,
    ) -> Result<Answer, NameError> {
        let listed = self.listings.iter().flat_map(|it| {
            it.tasks
                .iter()
                .map(|task| (it.source.clone(), task.clone()))
        });
        let (sources, local_id, _) = candidates(context, name);
        let get = |source: String| {
            let task = context
                .source(&source)
                .ok()?
                .get(local_id, &Cancellation::new())
                .ok()??;
            Some((source, task))
        };
        let found = choose(name, listed.collect())?;
        let found = found.or_else(|| sources.into_iter().find_map(get));
        let (source, task) = found.ok_or_else(|| NameError::NoTask {
            name: name.to_owned(),
            failures: Vec::new(),
        })?;
        let id = TaskId::new(&source, &task.id);
        let listed = self.listings.iter().find(|it| it.source == source);
        let is_unlisted = !listed.is_some_and(|it| is_offered(&it.tasks, &id));
        let (mut request, tasks) = (
            self.state.request_listing(&source, true, &self.board),
            vec![task],
        );
        request.fleet = context.survey_fleet(&tasks_to_look_up(&source, &tasks));
        let listing = request.listing(context, tasks);
        let request = StartRequest {
            listing,
            force,
            agent,
            is_unlisted,
        };
        Ok(
            match self
                .state
                .judge(&request, context, &self.board, &self.facts)
            {
                Ok(plan) => would_start(&request.task_id(), &plan.profile, &plan.repos),
                Err(skip) => describe_refused_start(context, &request.task_id(), &skip),
            },
        )
    }
}

pub(crate) fn list(
    context: &Context,
    name: &str,
    board: &Board,
) -> Result<crew_acquisition::Listing, String> {
    if let Some(failure) = Throttle::load(context, name)
        .as_ref()
        .and_then(Throttle::failure)
    {
        return Err(failure.message);
    }
    let listed = context
        .source(name)?
        .list(&board.lingering(name), &Cancellation::new());
    listed.map_err(|failure| failure.message)
}
