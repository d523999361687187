//! Words that `crew start`, its dry run and the reconciler share.

use std::path::Path;

use crew_control::{Answer, Exit, Queued, Tone};
use crew_dispatch::{Skip, SkipReason};
use crew_run::{Slug, TaskId, Unreadable};

use crate::Context;

const SKIPS_SHOWN: usize = 10;

pub fn describe_skips<'a>(queue: impl IntoIterator<Item = &'a Queued>, verb: &str) -> Answer {
    let skip = |queued: &'a Queued| Some((&queued.task_id, &queued.verdict.as_ref()?.skip));
    let mut skips = queue.into_iter().filter_map(skip);
    let mut answer = Answer::default();
    for (task, skip) in skips.by_ref().take(SKIPS_SHOWN) {
        answer = answer.and(Tone::Said, format!("{verb} {task}: {skip}"));
    }
    match skips.count() {
        0 => answer,
        more => answer.and(
            Tone::Said,
            format!("{verb} {more} more; `crew status <task>` says why"),
        ),
    }
}

/// For a task that a person asked for by name.
pub fn describe_refused_start(context: &Context, task: &TaskId, skip: &Skip) -> Answer {
    if skip.skip_reason == SkipReason::RepoNotOnDisk {
        let base = context.config.workspace.base_directory.display();
        let missing = skip.detail.as_deref().unwrap_or_default();
        return Answer::failure(format!(
            "{task} did not start, because this is not cloned under {base}: {missing}"
        ))
        .hint("clone it there, or correct the task; crew never clones")
        .exit(Exit::RepoNotCloned);
    }
    let force = format!("`crew start {} --force` starts it anyway", task.quoted());
    Answer::failure(format!("{task} did not start: {skip}")).with_each(
        Tone::Hint,
        (skip.yields_to_force && !skip.names_force).then_some(force),
    )
}

pub fn describe_orphan(slug: &Slug, directory: &Path) -> String {
    let (slug, directory) = (slug.quoted(), directory.display());
    format!("{directory} has no run record; `crew cleanup {slug} --force` archives and removes it")
}

pub fn describe_unreadable(file: &Unreadable) -> String {
    format!("{file}. crew leaves it and its workspace alone")
}

pub fn describe_missing_blocker(blocker: &TaskId) -> String {
    format!("it began without the work of its blocker {blocker}, which is closed")
}
