//! `crew start <task>`.

use crew_control::{Answer, Exit};
use crew_dispatch::{Skip, SkipReason};
use crew_protocol::Task;
use crew_run::TaskId;

use crate::Context;
use crate::dispatcher::{Message, Wish};
use crate::handle::all;
use crate::job::Outcome;
use crate::job_launch::Attempt;
use crate::round::Round;

impl Round {
    pub async fn start_one(self, name: String, force: bool, agent: Option<String>) -> Outcome {
        let mut answer = self.reconcile().await;
        let dispatcher = self.tree.dispatcher();
        let mut tickets = Vec::new();
        for source in &self.context.config.sources {
            tickets.push(
                dispatcher
                    .call(|reply| Message::Ticket(source.name.clone(), true, reply))
                    .await?,
            );
        }
        let (source, task) = self.find(&name).await?;
        let ticket = tickets.into_iter().find(|ticket| ticket.source == source);
        let ticket = ticket.ok_or_else(|| not_found(&name, Vec::new()))?;
        let wish = Box::new(Wish {
            listing: ticket.listing(&self.context, vec![task]),
            force,
            agent,
        });
        let (task, facts) = (wish.task_id(), self.clone().facts().await);
        let decide = |reply| Message::DecideOne(wish, facts, self.context.clone(), reply);
        let attempt = match dispatcher.call(decide).await? {
            Ok(new) => self.clone().launch(new).await,
            Err(skip) => Attempt::Skipped(skip),
        };
        answer.merge(match attempt {
            Attempt::Made(made) => made,
            Attempt::Skipped(skip) => refusal(&self.context, &task, &skip),
        });
        Ok(answer)
    }

    /// A canonical id needs one `get`. Any other name is looked for in the listings, where letter
    /// case and ambiguity can be judged, and then asked for, since a source may leave tasks unlisted.
    async fn find(&self, name: &str) -> Outcome<(String, Task)> {
        let (sources, local_id, is_canonical) = candidates(&self.context, name);
        let mut failures = Vec::new();
        if is_canonical {
            match self.port().get(&sources[0], local_id).await {
                Ok(Some(task)) => return Ok((sources[0].clone(), task)),
                Ok(None) => {}
                Err(failure) => failures.push(format!("{}: {}", sources[0], failure.message)),
            }
        }
        let list = |source: &String| {
            let (port, source) = (self.port(), source.clone());
            async move { (port.list(&source).await, source) }
        };
        let mut tasks = Vec::new();
        for (listed, source) in all(sources.iter().map(list).collect::<Vec<_>>()).await {
            match listed {
                Ok(listed) => {
                    tasks.extend(listed.tasks.into_iter().map(|task| (source.clone(), task)))
                }
                Err(failure) => failures.push(format!("{source}: {}", failure.message)),
            }
        }
        if let Some(found) = choose(name, tasks)? {
            return Ok(found);
        }
        let mut tasks = Vec::new();
        for source in sources.iter().filter(|_| !is_canonical) {
            if let Ok(Some(task)) = self.port().get(source, local_id).await {
                tasks.push((source.clone(), task));
            }
        }
        choose(name, tasks)?.ok_or_else(|| not_found(name, failures))
    }
}

/// The sources that may have the task, its local id, and whether the name gave the source.
pub(crate) fn candidates<'a>(context: &Context, name: &'a str) -> (Vec<String>, &'a str, bool) {
    let names = context
        .config
        .sources
        .iter()
        .map(|source| source.name.clone());
    if let Some((source, local_id)) = name.split_once(':')
        && let Some(source) = names
            .clone()
            .find(|known| known.eq_ignore_ascii_case(source))
    {
        return (vec![source], local_id, true);
    }
    (names.collect(), name, false)
}

pub(crate) fn choose(name: &str, tasks: Vec<(String, Task)>) -> Outcome<Option<(String, Task)>> {
    let ids: Vec<_> = tasks
        .iter()
        .map(|(source, task)| TaskId::new(source, &task.id))
        .collect();
    let chosen = only_match(name, &ids)?;
    Ok(tasks
        .into_iter()
        .zip(&ids)
        .find(|(_, id)| Some(*id) == chosen)
        .map(|(task, _)| task))
}

pub(crate) fn only_match<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a TaskId>,
) -> Outcome<Option<&'a TaskId>> {
    match TaskId::matching(name, known).as_slice() {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        several => {
            let ids: Vec<_> = several.iter().map(|task| task.as_str()).collect();
            Err(Answer::failure(format!(
                "{name} is ambiguous; name one of: {}",
                ids.join(", ")
            )))
        }
    }
}

pub(crate) fn not_found(name: &str, mut failures: Vec<String>) -> Answer {
    failures.dedup();
    let failures: String = failures
        .iter()
        .map(|failure| format!("\n  {failure}"))
        .collect();
    Answer::failure(format!("no source has a task named {name}{failures}"))
        .hint("`crew status` lists the queue")
}

pub(crate) fn refusal(context: &Context, task: &TaskId, skip: &Skip) -> Answer {
    let detail = skip.detail.as_deref().unwrap_or_default();
    if skip.skip_reason == SkipReason::RepoNotOnDisk {
        let base = context.config.workspace.base_directory.display();
        return Answer::failure(format!(
            "{task} did not start, because this is not cloned under {base}: {detail}"
        ))
        .hint("clone it there, or correct the task; crew never clones")
        .exit(Exit::RepoNotCloned);
    }
    let answer = Answer::failure(format!("{task} did not start: {skip}"));
    match skip.yields_to_force && !detail.contains("--force") {
        true => answer.hint(format!(
            "`crew start {} --force` starts it anyway",
            task.quoted()
        )),
        false => answer,
    }
}
