//! What people say on a task's ticket: taking it in, and getting it to the agent once.
//!
//! A live agent has it typed. Any other gets it with its next launch, whoever asks for that.

use std::time::Duration;

use crew_context::Prompting;
use crew_durable::fault_point;
use crew_protocol::{Brief, Task};
use crew_run::{Change, Handed, InboxChange, Obstacle, Route, RunRecord, State, TaskId};
use crew_session::{Activity, Stop};
use jiff::Timestamp;

use super::{recovery, resume, ticket_gate};
use crate::results::{Failure, Fallible, Notice, Notices, Record};
use crate::run::job::{Job, log_run};

/// A CLI throws away what is typed while it starts. A preset's signal ends the wait sooner.
const PRESET_STARTING_TIME: Duration = Duration::from_secs(30);
const OWN_STARTING_TIME: Duration = Duration::from_secs(2);

/// Its files wait in the session's directory until [`place_attachments`].
pub(super) async fn fetch_brief(job: &Job, id: &TaskId, task: &Task) -> Result<Brief, String> {
    if !task.has_brief {
        return Ok(Brief::default());
    }
    let downloads = job.session_files().downloads();
    let brief = job.peers.sources.brief(&job.context, id, downloads).await;
    brief.map_err(|failure| format!("its comments and files could not be read: {failure}"))
}

pub(super) async fn place_attachments(job: &Job, record: &Record) {
    if record.brief.attachments.is_empty() {
        return;
    }
    let (downloads, workspace) = (
        job.session_files().downloads(),
        record.workspace_directory.clone(),
    );
    let placed = job.on_disk(move |_| crew_workspace::place_attachments(&downloads, &workspace));
    // An agent can spoil its own workspace, and that must not keep it from being resumed.
    if let Err(error) = placed.await {
        log_run!(warn workspace::attachments_not_placed, record, "its attachments are missing: {error}");
    }
}

/// Saves what `listed` has that is new. If that fails, the next poll lists it again.
pub(super) async fn take_news(job: &Job, listed: Task) -> Fallible<Notices> {
    let record = job.record().await?;
    let Some(mut news) = record.news_in(&listed) else {
        return Ok(Vec::new());
    };
    if record.inbox.is_some() || !news.messages.is_empty() {
        news.brief = (fetch_brief(job, &record.task_id, &listed).await).map_err(Failure::Other)?;
    }
    apply(job, InboxChange::Arrived(Box::new(news))).await?;
    Ok(Vec::new())
}

/// With [`Route::ByReopening`], the dispatcher has reserved the run's slot.
pub(super) async fn deliver(job: &Job, allowed: Route) -> Fallible<Notices> {
    recovery::recover(job).await?;
    let record = settle(job, &job.record().await?).await?;
    let Some(route) = (record.message_route()).filter(|it| [allowed, Route::Directly].contains(it))
    else {
        return Ok(Vec::new());
    };
    let telling = async {
        match route {
            Route::Directly => type_if_ready(job, &record).await,
            Route::ByReopening => reopen(job, &record).await,
        }
    };
    let is_from_a_person = (record.waiting_messages().iter()).any(|it| it.is_from_a_person());
    let delivered = match record.workflow() {
        Some(_) => ticket_gate::reply(job, record.clone()).await,
        None if is_from_a_person => job.asking_for_changes(&record, telling).await,
        None => telling.await,
    };
    let Err(failure) = delivered else {
        return delivered;
    };
    // A launch that fails would fail again, with a comment on the ticket each time.
    let is_passing = matches!(failure, Failure::FollowUpSkipped(..) | Failure::Interrupted);
    let obstacle = Obstacle {
        why: failure.text(),
        is_final: route == Route::ByReopening && !is_passing,
    };
    if record.message_obstacle() != Some(&obstacle) {
        log_run!(warn run::message_not_delivered, record, "a message waits: {}", obstacle.why);
        apply(job, InboxChange::Obstructed(obstacle)).await?;
    }
    Err(failure)
}

async fn reopen(job: &Job, record: &Record) -> Fallible<Notices> {
    resume::require_workspace(job, record).await?;
    if record
        .waiting_messages()
        .iter()
        .any(|it| it.is_from_a_person())
    {
        job.apply(Change::PersonSteppedIn).await?;
    }
    let mut notices = match record.state() {
        State::Complete => resume::follow_up(job, record, Prompting::Resume(None)).await?,
        _ => resume::reopen(job, record, Prompting::Resume(None), None).await?,
    };
    let after = job.record().await?;
    let still_waits = (after.waiting_messages().first()) == record.waiting_messages().first();
    if after.message_route() == Some(Route::Directly) {
        // A follow-up has taken over a session that was still open. The observer tries again if need be.
        notices.extend(type_if_ready(job, &after).await.unwrap_or_default());
    } else if still_waits {
        let why = after
            .completion_message()
            .map(Into::into)
            .or(after.reason());
        let why = why.unwrap_or_default();
        return Err(Failure::Other(format!("its agent did not start: {why}")));
    }
    Ok(notices)
}

async fn type_if_ready(job: &Job, record: &Record) -> Fallible<Notices> {
    let activity = job.activity_of(record).await;
    let has_preset = (job.context.profile_of(record)).is_ok_and(|it| it.preset_name().is_some());
    // The Enter that submits a message would answer a dialog instead.
    if activity.has_dialog() || may_be_starting(record, activity, has_preset) {
        return Ok(Vec::new());
    }
    place_attachments(job, record).await;
    fault_point("messages.ready");
    let typed = record.clone();
    (job.on_disk(move |job| job.context.type_messages(&typed))
        .await)
        .map_err(Failure::other)?;
    fault_point("messages.typed");
    settle(job, record).await?;
    Ok(vec![Notice::MessageSent(record.task_id.clone())])
}

fn may_be_starting(record: &RunRecord, activity: Activity, has_preset: bool) -> bool {
    let patience = if has_preset {
        PRESET_STARTING_TIME
    } else {
        OWN_STARTING_TIME
    };
    let age = (record.session()).map(|it| Timestamp::now().duration_since(it.launched_at));
    let is_silent = activity == Activity::Unknown || activity.stop() == Some(Stop::Resumed);
    is_silent && age.is_some_and(|age| age.unsigned_abs() < patience)
}

/// Records the messages that have provably reached the agent, also before a crash.
pub(super) async fn settle(job: &Job, record: &Record) -> Fallible<Record> {
    if record.waiting_messages().is_empty() || record.workflow().is_some() {
        return Ok(record.clone());
    }
    let known = record.clone();
    let ids = job.on_disk(move |job| job.context.delivered_messages(&known));
    let ids = ids.await.map_err(Failure::other)?;
    if ids.is_empty() {
        return Ok(record.clone());
    }
    log_run!(info run::messages_delivered, record, count = ids.len(), "its agent has the messages that waited for it");
    apply(job, InboxChange::Delivered(ids, None)).await
}

/// Adds all that waits to what the session with this token is about to be told.
pub(super) async fn hand_to_launch(
    job: &Job,
    record: &Record,
    token: &str,
    prompting: Prompting,
) -> Fallible<Prompting> {
    place_attachments(job, record).await;
    let ids = Vec::from_iter((record.waiting_messages().iter()).map(|it| it.message.id.clone()));
    if ids.is_empty() {
        return Ok(prompting);
    }
    let to = token.to_owned();
    apply(job, InboxChange::Handed(Some(Handed { to, ids }))).await?;
    Ok(prompting.with_messages_of(record))
}

pub(super) async fn apply(job: &Job, change: InboxChange) -> Fallible<Record> {
    job.apply(Change::Messages(change)).await
}
