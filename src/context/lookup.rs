//! Finds what a typed name stands for: a task, a run, something with no readable record, or an archive.

use crew_protocol::Task;
use crew_run::{Slug, TaskId};

use crate::{Board, Context, Sessions, orphans};

#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error("{name} is ambiguous; name one of: {}", listed(.candidates))]
    Ambiguous {
        name: String,
        candidates: Vec<String>,
    },
    #[error("{0} is ambiguous; give its source too, as in <source>:{0}")]
    NeedsSource(String),
    /// With what each source that could not be asked said.
    #[error("no source has a task named {name}{}", .failures.iter().map(|it| format!("\n  {it}")).collect::<String>())]
    NoTask { name: String, failures: Vec<String> },
    #[error("{name} stops inside the number of {task}, so it may mean another task")]
    PartOfNumber { name: String, task: TaskId },
    #[error("{name} begins {task}, but may mean a task of a source that did not answer ({})", .failures.join("; "))]
    UncheckedPrefix {
        name: String,
        task: TaskId,
        failures: Vec<String>,
    },
    #[error("no run or workspace is named {0}")]
    NoRun(String),
    #[error("no run or workspace on this machine is named {0}")]
    NoRunHere(String),
    #[error("{0} has no workspace: it was removed, and is in the archive")]
    Archived(TaskId),
    #[error(transparent)]
    State(#[from] crew_durable::Error),
}

impl NameError {
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::NoTask { .. } => "`crew status` lists the queue".into(),
            Self::NoRun(_) => {
                "`crew status` lists the runs, and `crew start <task>` starts one".into()
            }
            Self::NoRunHere(_) => "`crew status --fleet` shows each machine's runs; type the command on the one that has it".into(),
            Self::Archived(task) => {
                format!("`crew resume {} --restore` brings it back", task.quoted())
            }
            Self::PartOfNumber { task, .. } | Self::UncheckedPrefix { task, .. } => {
                format!("if you mean that task, write {}", task.quoted())
            }
            Self::Ambiguous { .. } | Self::NeedsSource(_) | Self::State(_) => return None,
        })
    }
}

/// A short prefix can begin every id of a backlog.
fn listed(candidates: &[String]) -> String {
    const SHOWN: usize = 20;
    match candidates.split_at_checked(SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{}, and {} more", shown.join(", "), rest.len()),
        _ => candidates.join(", "),
    }
}

pub fn only_match<'a>(
    name: &str,
    known: impl IntoIterator<Item = &'a TaskId>,
) -> Result<Option<&'a TaskId>, NameError> {
    match TaskId::matching(name, known).as_slice() {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        several => Err(NameError::Ambiguous {
            name: name.to_owned(),
            candidates: several.iter().map(|task| task.to_string()).collect(),
        }),
    }
}

/// The sources that may have the task, its local id, and whether the name gave the source.
pub fn candidates<'a>(context: &Context, name: &'a str) -> (Vec<String>, &'a str, bool) {
    let names = context.source_names();
    if let Some((source, local_id)) = name.split_once(':')
        && let Some(source) = names.iter().find(|it| it.eq_ignore_ascii_case(source))
    {
        return (vec![source.clone()], local_id, true);
    }
    (names, name, false)
}

/// The one of `tasks`, each given with its source, that `name` means.
pub fn choose(name: &str, tasks: Vec<(String, Task)>) -> Result<Option<(String, Task)>, NameError> {
    let id = |(source, task): &(String, Task)| TaskId::new(source, &task.id);
    let ids: Vec<_> = tasks.iter().map(id).collect();
    let chosen = only_match(name, &ids)?;
    Ok(tasks.into_iter().find(|task| Some(&id(task)) == chosen))
}

impl Board {
    pub fn find(&self, name: &str) -> Result<Option<Slug>, NameError> {
        let by_id = only_match(name, self.runs.keys())?.and_then(|task| self.runs.get(task));
        // The dashboard and hints about orphans may name a run by its slug.
        let run = by_id.or_else(|| self.run(&Slug(name.to_owned())));
        Ok(run.map(|run| run.slug.clone()))
    }
}

/// Reads the disk, since a record may have been written, repaired or damaged by hand. Strays and
/// orphans count only with `sessions`, and an archive only if the caller `restores`.
pub fn find_run(
    context: &Context,
    name: &str,
    sessions: Option<&Sessions>,
    restores: bool,
) -> Result<Slug, NameError> {
    let board = Board::load(&context.store)?;
    let mut slugs = possible_slugs(context, name);
    let damaged = slugs
        .iter()
        .find(|slug| board.unreadable.contains_key(slug));
    if let Some(slug) = board.find(name)?.or(damaged.cloned()) {
        return Ok(slug);
    }
    if let Some(sessions) = sessions {
        let strays = sessions.strays(context, board.records());
        let orphans = orphans(context, board.records());
        slugs.retain(|slug| {
            strays.iter().any(|it| it.0 == *slug) || orphans.iter().any(|it| it.0 == *slug)
        });
        match slugs.as_slice() {
            [] => {}
            [slug] => return Ok(slug.clone()),
            _ => return Err(NameError::NeedsSource(name.to_owned())),
        }
    }
    let archives = context.store.find_archived(name);
    only_match(name, archives.iter().map(|archive| &archive.record.task_id))?;
    match archives.into_iter().next() {
        Some(archive) if restores => Ok(archive.record.slug),
        Some(archive) => Err(NameError::Archived(archive.record.task_id)),
        None if context.is_in_fleet() => Err(NameError::NoRunHere(name.to_owned())),
        None => Err(NameError::NoRun(name.to_owned())),
    }
}

pub(crate) fn possible_slugs(context: &Context, name: &str) -> Vec<Slug> {
    let tasks = context.possible_tasks(name);
    let mut slugs: Vec<_> = tasks.flat_map(|task| Slug::possible(&task)).collect();
    slugs.push(Slug(name.to_owned()));
    slugs.sort();
    slugs.dedup();
    slugs
}
