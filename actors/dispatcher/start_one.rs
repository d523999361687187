//! `crew start <task>`.

use crew_context::{NameError, StartRequest, candidates, choose};
use crew_protocol::Task;
use crew_run::TaskId;
use futures::future::join_all;

use super::message::{NamedTask, RoundStep};
use super::round::Round;
use crate::results::{Failure, Fallible, Notice, Notices};
use crate::supervision::blocking;

pub(super) async fn start_one(round: Round, task: NamedTask) -> Fallible<Notices> {
    let NamedTask { name, force, agent } = task;
    let mut notices = round.reconcile().await;
    let requests = round.ask(RoundStep::BeginListings).await;
    let start = round.peers.fleet.begin_listing(&round.context).await;
    let (source, task) = match find(&round, &name).await {
        Ok(found) => found,
        Err(error) => {
            let (context, name) = (round.context.clone(), name.clone());
            let whole = blocking(move || error.try_prefix(&context, &name)).await?;
            find(&round, whole.as_str()).await?
        }
    };
    let request = requests
        .into_iter()
        .find(|request| request.source == source);
    let mut request = request.ok_or(NameError::NoTask {
        name,
        failures: Vec::new(),
    })?;
    let tasks = vec![task];
    request.fleet = (round
        .peers
        .fleet
        .view(&round.context, start, &source, &tasks))
    .await;
    let id = TaskId::new(&source, &tasks[0].id);
    let is_unlisted = request.fleet.has_completed_work(&id) && !is_offered(&round, &id).await;
    let listing = request.listing(&round.context, tasks);
    let request = StartRequest {
        listing,
        force,
        agent,
        is_unlisted,
    };
    let (task, facts) = (request.task_id(), round.facts().await);
    let attempt = match round
        .ask(|reply| RoundStep::DecideOne(request, facts, reply))
        .await
    {
        Ok(new) => round.launch(new).await,
        Err(skip) => Err(Failure::Skipped(skip)),
    };
    match attempt {
        Ok(more) => notices.extend(more),
        Err(Failure::Skipped(skip)) => notices.push(Notice::StartRefused(task, skip)),
        Err(failure) => notices.push(Notice::Failed(failure)),
    }
    Ok(notices)
}

async fn is_offered(round: &Round, id: &TaskId) -> bool {
    let listed = round.list_source(id.source()).await;
    listed.is_ok_and(|it| crew_dispatch::is_offered(&it.tasks, id))
}

/// A canonical id needs one `get`. Any other name is looked for in the listings, where letter
/// case and ambiguity can be judged, and then asked for, since a source may leave tasks unlisted.
async fn find(round: &Round, name: &str) -> Result<(String, Task), NameError> {
    let (sources, local_id, is_canonical) = candidates(&round.context, name);
    let get = |source| round.peers.sources.get(&round.context, source, local_id);
    let (mut tasks, mut failures) = (Vec::new(), Vec::new());
    if is_canonical {
        match get(&sources[0]).await {
            Ok(Some(task)) => return Ok((sources[0].clone(), task)),
            Ok(None) => {}
            Err(failure) => failures.push(format!("{}: {}", sources[0], failure.message)),
        }
    }
    let listings = join_all(sources.iter().map(|source| round.list_source(source))).await;
    for (source, listed) in sources.iter().zip(listings) {
        match listed {
            Ok(listed) => tasks.extend(listed.tasks.into_iter().map(|task| (source.clone(), task))),
            Err(why) => failures.push(format!("{source}: {why}")),
        }
    }
    if let Some(found) = choose(name, tasks)? {
        return Ok(found);
    }
    let mut tasks = Vec::new();
    for source in sources.iter().filter(|_| !is_canonical) {
        if let Ok(Some(task)) = get(source).await {
            tasks.push((source.clone(), task));
        }
    }
    failures.dedup();
    let name = name.to_owned();
    choose(&name, tasks)?.ok_or(NameError::NoTask { name, failures })
}
