//! Finds what a typed name stands for: a run, something with no readable record, or an archive.

use std::sync::Arc;

use crew_control::{Action, Answer};
use crew_run::{Slug, TaskId};

use crate::Context;
use crate::board::Board;
use crate::facts::{self, Sessions};
use crate::handle::blocking;
use crate::job::Outcome;
use crate::start_one::only_match;
use crate::tree::Tree;

pub(crate) async fn find_run(
    tree: &Arc<Tree>,
    context: &Arc<Context>,
    name: &str,
    action: &Action,
) -> Outcome<Slug> {
    {
        let board = tree.board();
        if let Some(slug) = recorded(&board, name)? {
            return Ok(slug);
        }
        // The dashboard and hints about orphans may name a run by its slug.
        let slug = Slug(name.to_owned());
        if board.run(&slug).is_some() {
            return Ok(slug);
        }
    }
    // Only `cleanup` acts on strays and orphans.
    let sessions = match action {
        Action::CleanUp { .. } => Some(tree.sessions(context).await),
        _ => None,
    };
    let restores = matches!(action, Action::Resume { restore: true, .. });
    let (context, name) = (context.clone(), name.to_owned());
    blocking(move || {
        // A record may have been written, repaired or damaged by hand since the tree read it.
        let board = Board::load(&context.store)?;
        if let Some(slug) = recorded(&board, &name)? {
            return Ok(slug);
        }
        let mut slugs = possible_slugs(&context, &name).into_iter();
        if let Some(slug) = slugs.find(|slug| board.unreadable.contains_key(slug)) {
            return Ok(slug);
        }
        if let Some(sessions) = &sessions
            && let Some(slug) = unrecorded(&context, &board, sessions, &name)?
        {
            return Ok(slug);
        }
        archived(&context, &name, restores)
    })
    .await
}

fn recorded(board: &Board, name: &str) -> Outcome<Option<Slug>> {
    let run = only_match(name, board.runs.keys())?.and_then(|task| board.runs.get(task));
    Ok(run.map(|run| run.slug.clone()))
}

fn unrecorded(
    context: &Context,
    board: &Board,
    sessions: &Sessions,
    name: &str,
) -> Outcome<Option<Slug>> {
    let mut known = sessions.strays(board);
    let orphans = facts::orphans(context, board);
    known.extend(orphans.into_iter().map(|(slug, _)| slug));
    let mut slugs = possible_slugs(context, name);
    slugs.retain(|slug| known.contains(slug));
    if slugs.len() > 1 {
        return Err(Answer::failure(format!(
            "{name} is ambiguous; give its source too, as in <source>:{name}"
        )));
    }
    Ok(slugs.pop())
}

fn archived(context: &Context, name: &str, restores: bool) -> Outcome<Slug> {
    let archives = context.store.find_archived(name);
    only_match(name, archives.iter().map(|archive| &archive.record.task_id))?;
    let Some(archive) = archives.first() else {
        return Err(
            Answer::failure(format!("no run or workspace is named {name}"))
                .hint("`crew status` lists the runs, and `crew start <task>` starts one"),
        );
    };
    if restores {
        return Ok(archive.record.slug.clone());
    }
    let task = &archive.record.task_id;
    Err(Answer::failure(format!(
        "{task} has no workspace: it was removed, and is in the archive"
    ))
    .hint(format!(
        "`crew resume {} --restore` brings it back",
        task.quoted()
    )))
}

/// Every slug that a typed name could stand for.
fn possible_slugs(context: &Context, name: &str) -> Vec<Slug> {
    let local = context
        .config
        .sources
        .iter()
        .map(|source| TaskId::new(&source.name, name));
    let tasks: Vec<_> = local.chain([TaskId(name.to_owned())]).collect();
    let mut slugs: Vec<_> = tasks
        .iter()
        .flat_map(|task| [Slug::preferred(task), Slug::hashed(task)])
        .collect();
    slugs.push(Slug(name.to_owned()));
    slugs.sort();
    slugs.dedup();
    slugs
}
