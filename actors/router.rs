//! Takes a request to the actor that serves it.

use std::sync::Arc;

use crew_control::{Action, Answer, Data, Envelope, PROTOCOL, Request, Tone, VERSION, Watcher};
use crew_process::Environment;
use crew_run::Slug;

use crate::job::{Caller, Outcome};
use crate::record_writer::EditError;
use crate::round::Round;
use crate::run::{self, Chore};
use crate::run_lookup::find_run;
use crate::tree::Tree;
use crate::{Context, Unavailable, dispatcher, facts};

pub(crate) async fn serve(tree: &Arc<Tree>, envelope: Envelope) -> Answer {
    if tree.is_watcher && envelope.request.launches() {
        reload(tree);
    }
    let mut answer = notices(tree, &envelope);
    answer.merge(
        route(tree, envelope)
            .await
            .unwrap_or_else(|refusal| refusal),
    );
    answer
}

/// An agent can do nothing about these, so a session is not told.
fn notices(tree: &Tree, envelope: &Envelope) -> Answer {
    let mut answer = Answer::default();
    if !tree.is_watcher || envelope.session.is_some() {
        return answer;
    }
    let (pid, version) = (std::process::id(), &envelope.version);
    if version != VERSION {
        answer = answer.and(Tone::Warning, format!(
            "the watcher (pid {pid}) runs crew {VERSION}, and this is {version}; restart it when you can, and its agents keep running"
        ));
    }
    if let Some(error) = tree.config_error().filter(|_| envelope.request.launches()) {
        answer = answer.and(
            Tone::Warning,
            format!("the watcher keeps its previous config: {error}"),
        );
    }
    let context = tree.context();
    let file = envelope.config_file.as_deref();
    if let Some(file) = file.filter(|_| context.is_foreign(file)) {
        let (theirs, ours) = (context.config.file.display(), file.display());
        answer = answer.and(
            Tone::Warning,
            format!("the watcher (pid {pid}) uses the config {theirs}, not {ours}"),
        );
    }
    answer
}

async fn route(tree: &Arc<Tree>, envelope: Envelope) -> Outcome {
    if envelope.protocol != PROTOCOL {
        return Err(Answer::failure(format!(
            "the running crew {VERSION} cannot talk to crew {}; stop it, and start it again",
            envelope.version
        )));
    }
    let context = match envelope.request.launches() {
        true => launching_context(tree, &envelope)?,
        false => tree.context(),
    };
    match envelope.request {
        Request::Start { task: None, .. } => Round::new(tree, context).once().await,
        Request::Start {
            task: Some(name),
            force,
            agent,
        } => {
            Round::new(tree, context)
                .start_one(name, force, agent)
                .await
        }
        Request::CleanUpAll { force } => clean_up_all(tree, context, force).await,
        Request::Run { task, action } => {
            let slug = match envelope.session {
                // A session host names its run by slug, which another task could have as its id.
                Some(_) => Slug(task),
                None => find_run(tree, &context, &task, &action).await?,
            };
            let caller = Caller {
                context,
                request: Some(envelope.id),
                session: envelope.session,
            };
            act(tree, &slug, action, caller).await
        }
        Request::Overview { refresh } if tree.is_watcher => overview(tree, refresh).await,
        Request::MakeWay if tree.is_watcher && !tree.draining.is_cancelled() => {
            Ok(Answer::default().with(Data::Watcher {
                pid: std::process::id(),
            }))
        }
        // A temporary host has polled nothing, and leaves as soon as it is idle.
        Request::Overview { .. } | Request::MakeWay | Request::Subscribe => Ok(Answer::default()),
        Request::RefreshSandbox => Err(Answer::failure("that request is for a session host")),
    }
}

/// A temporary host launches with each caller's own environment. A watcher launches with its own,
/// except that it confines for any caller who has not turned the sandbox off.
fn launching_context(tree: &Arc<Tree>, envelope: &Envelope) -> Outcome<Arc<Context>> {
    if tree.draining.is_cancelled() {
        return Err(Answer::failure(
            "crew is shutting down; try again in a moment",
        ));
    }
    let caller: Environment = envelope.environment.iter().flatten().cloned().collect();
    if !tree.is_watcher {
        let current = tree.context();
        let file = envelope
            .config_file
            .as_ref()
            .unwrap_or(&current.config.file);
        if current.environment != caller || *file != current.config.file || current.is_outdated() {
            tree.adopt_context(Arc::new(Context::load(file, &caller, current.shipped)?));
        }
        return Ok(tree.context());
    }
    let context = tree.context();
    if matches!(envelope.request, Request::Start { .. })
        && context.is_foreign(envelope.config_file.as_deref())
    {
        return Err(Answer::failure(
            "nothing was started, because the watcher would use its own config",
        )
        .hint("stop the watcher, or give this config its own XDG_STATE_HOME"));
    }
    match crew_config::sandbox_is_off(&caller) {
        true => Ok(context),
        false => Ok(context.confining()?),
    }
}

pub(crate) fn reload(tree: &Arc<Tree>) {
    if tree.reload() {
        tree.dispatcher().nudge(dispatcher::Message::Reconfigured);
    }
}

async fn act(tree: &Arc<Tree>, slug: &Slug, action: Action, caller: Caller) -> Outcome {
    let run = tree.run(slug);
    let ask = || {
        run.actor
            .call(|reply| run::Message::Act(action.clone(), caller.clone(), reply))
    };
    let answer = ask().await.unwrap_or_else(Answer::from);
    // The actor may fail before it starts the job, or during one of the job's edits.
    let met_failure = answer.cause::<Unavailable>().is_some()
        || matches!(answer.cause::<EditError>(), Some(EditError::Unavailable(_)));
    // Reports carry an id or a token, so one that met a failing actor can simply be made again.
    if met_failure && matches!(action, Action::Report(_) | Action::AgentEnded(_)) {
        return Ok(ask().await?);
    }
    Ok(answer)
}

async fn clean_up_all(tree: &Arc<Tree>, context: Arc<Context>, force: bool) -> Outcome {
    let board = tree.board().clone();
    let mut slugs: Vec<_> = board.runs.values().map(|run| run.slug.clone()).collect();
    slugs.extend(
        facts::orphans(&context, &board)
            .into_iter()
            .map(|(slug, _)| slug),
    );
    let mut answer = Answer::default();
    for unreadable in board.unreadable.values() {
        answer = answer.and(
            Tone::Warning,
            format!("{unreadable}. crew leaves it and its workspace alone"),
        );
    }
    for slug in slugs {
        answer.merge(
            tree.run(&slug)
                .tend(Chore::CleanUpIfIdle { force }, context.clone())
                .await,
        );
    }
    Ok(match answer.lines.is_empty() {
        true => Answer::said("Nothing to clean up"),
        false => answer,
    })
}

async fn overview(tree: &Arc<Tree>, refresh: bool) -> Outcome {
    reload(tree);
    let context = tree.context();
    if refresh {
        let _ = Round::new(tree, context.clone()).refresh().await;
    }
    // A dispatcher that keeps failing must not hide the health report that says so.
    let asked = tree.dispatcher().call(dispatcher::Message::Overview);
    let asked = tokio::time::timeout(std::time::Duration::from_secs(2), asked).await;
    let mut overview = asked.ok().and_then(Result::ok).unwrap_or_default();
    overview.actors = tree.supervision.health().await;
    overview
        .actors
        .retain(|actor| actor.failures > 0 || !actor.name.starts_with("run:"));
    overview.config_error = tree.config_error();
    overview.watcher = Some(Watcher {
        pid: std::process::id(),
        version: VERSION.to_owned(),
        config_file: context.config.file.clone(),
        started_at: tree.started_at,
        sandboxed: context.sandboxed,
    });
    Ok(Answer::default().with(Data::Overview(Box::new(overview))))
}
