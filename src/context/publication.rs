//! Publishing a run's task branches from its stores to their clones.

use std::path::Path;

use crew_process::Environment;
use crew_run::{RunRecord, Slug};

use crate::{Context, Shipped};

/// Returns a sentence for each repo whose clone does not have the task branch where the task has it.
pub fn publish(context: &Context, record: &RunRecord) -> Vec<String> {
    let workspaces = context.workspaces();
    let publish = |worktree: &crew_workspace::Worktree| {
        let published = workspaces.publish(&workspaces.locate(worktree.clone()));
        published.unwrap_or_else(|error| Some(error.to_string()))
    };
    record.worktrees.iter().filter_map(publish).collect()
}

/// For a session host, whose agent has committed. Says whether nothing is left to try again.
pub fn publish_for_session(
    config_file: &Path,
    slug: &Slug,
    environment: &Environment,
    shipped: Shipped,
) -> anyhow::Result<bool> {
    let context = Context::load_or_last_good(config_file, environment, shipped)?.0;
    let record = context.store.load(slug)?;
    // A removal publishes for itself, and then takes the branch away.
    let Some(record) = record.filter(|record| record.removal().is_none()) else {
        return Ok(true);
    };
    let is_published = publish(&context, &record).is_empty();
    for worktree in &record.worktrees {
        // If this fails, status only counts too many commits until the clone's next fetch.
        let _ = context.workspaces().follow_default_branch(worktree);
    }
    Ok(is_published)
}
