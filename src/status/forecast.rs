//! Which task branches would not merge: with each other, or with their default branch.
//!
//! Only branches that touch a common path are tried.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crew_context::delivered::Part;
use crew_run::{RunRecord, TaskId};
use crew_workspace::Worktree;

use crate::Inspector;
use crate::answers::Cache;
use crate::inspector::Sighting;
use crate::report::Conflict;

#[derive(Default)]
pub(crate) struct Forecast {
    pub conflicts: Vec<Conflict>,
    pub untried: usize,
}

struct Branch<'a> {
    record: &'a RunRecord,
    task: &'a TaskId,
    worktree: &'a Worktree,
    tip: &'a str,
    paths: BTreeSet<String>,
}

impl Inspector {
    /// `repos` holds each record's, and learns which are merged. With `only`, pairs without that task are not tried.
    pub(crate) fn forecast(
        &self,
        records: &[RunRecord],
        repos: &mut [Vec<Sighting>],
        only: Option<&TaskId>,
    ) -> Forecast {
        // Loaded first, so that the search for merges counts against its time too.
        let mut cache = Cache::load(&self.context, "conflicts.json");
        let unsearched = self.find_merges(records, repos, true);
        let mut clones: BTreeMap<&Path, Vec<Branch>> = BTreeMap::new();
        for (record, sightings) in records.iter().zip(&*repos) {
            for Sighting { worktree, repo } in sightings {
                if let (Some(worktree), Some(tip)) = (worktree, &repo.head)
                    && !repo.commits.is_empty()
                    && repo.merged_as.is_none()
                    && !record.task_terminal
                {
                    clones
                        .entry(&worktree.common_directory)
                        .or_default()
                        .push(Branch {
                            record,
                            task: &record.task_id,
                            worktree,
                            tip,
                            paths: BTreeSet::new(),
                        });
                }
            }
        }
        let conflicts = (clones.into_values())
            .flat_map(|branches| self.forecast_clone(branches, only, &mut cache))
            .collect();
        let untried = unsearched + cache.save(only.is_none());
        Forecast { conflicts, untried }
    }

    fn forecast_clone(
        &self,
        mut branches: Vec<Branch>,
        only: Option<&TaskId>,
        cache: &mut Cache,
    ) -> Vec<Conflict> {
        let workspaces = &self.workspaces;
        if branches.len() > 1 {
            for branch in &mut branches {
                let key = format!("{}...{}", branch.worktree.base_commit, branch.tip);
                let paths = cache.answer(key, || {
                    workspaces.changed_paths(branch.worktree, branch.tip)
                });
                branch.paths = paths.into_iter().collect();
            }
        }
        let is_wanted = |branch: &Branch| only.is_none_or(|task| task == branch.task);
        let mut defaults = BTreeMap::new();
        let mut conflicts = Vec::new();
        for (index, branch) in branches.iter().enumerate() {
            let worktree = branch.worktree;
            let mut merge = |tip: &str, other: Option<&Branch>, default_branch| {
                let mut files = self.conflicts_of(branch, tip, cache);
                if let Some(other) =
                    other.filter(|it| it.worktree.stack.is_some() && !files.is_empty())
                {
                    let theirs = self.conflicts_of(other, branch.tip, cache);
                    files.retain(|file| theirs.contains(file));
                }
                let other_task_id = other.map(|it| it.task.clone());
                if !files.is_empty() {
                    let update_command = match other {
                        None => self.update_command(branch, tip, cache),
                        Some(_) => None,
                    };
                    conflicts.push(Conflict {
                        repo: worktree.repo.clone(),
                        task_id: branch.task.clone(),
                        other_task_id,
                        branch: default_branch,
                        files,
                        update_command,
                    });
                }
            };
            if let Some(reference) = worktree
                .default_reference
                .as_ref()
                .filter(|_| is_wanted(branch))
                && let Some(tip) = (defaults.entry(reference))
                    .or_insert_with(|| workspaces.resolve(worktree, reference).ok().flatten())
                && *tip != worktree.base_commit
            {
                merge(tip, None, Some(worktree.default_branch.clone()));
            }
            for other in &branches[index + 1..] {
                if (is_wanted(branch) || is_wanted(other)) && meet(&branch.paths, &other.paths) {
                    merge(other.tip, Some(other), None);
                }
            }
        }
        conflicts
    }

    fn update_command(&self, branch: &Branch, onto: &str, cache: &mut Cache) -> Option<String> {
        let Branch {
            record,
            worktree,
            tip,
            ..
        } = *branch;
        // The answer differs between tasks at one commit, and changes when a restack begins.
        let restack = worktree.restack().map_or("", |it| &it.base);
        let key = format!(
            "update {} {}..{tip} onto {onto} {restack}",
            record.run_id.0, worktree.base_commit
        );
        let ask = || {
            let part = Part::of(&self.workspaces, record, worktree.clone(), tip);
            part.map(|part| vec![part.update_command(onto)])
        };
        cache.answer(key, ask).pop()
    }

    fn conflicts_of(&self, branch: &Branch, other: &str, cache: &mut Cache) -> Vec<String> {
        let Branch { worktree, tip, .. } = branch;
        let key = format!("{}..{tip}+{other}", worktree.base_commit);
        cache.answer(key, || {
            self.workspaces.forecast_conflicts(worktree, tip, other)
        })
    }
}

/// Whether both changed one path, or one changed a file where the other has a directory.
fn meet(ours: &BTreeSet<String>, theirs: &BTreeSet<String>) -> bool {
    let reaches = |paths: &BTreeSet<String>, others: &BTreeSet<String>| {
        let mut places = paths.iter().flat_map(|path| Path::new(path).ancestors());
        places.any(|place| place.to_str().is_some_and(|place| others.contains(place)))
    };
    reaches(ours, theirs) || reaches(theirs, ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_meet_at_a_file_or_where_a_file_became_a_directory() {
        let set = |path: &str| BTreeSet::from([path.to_owned()]);
        assert!(meet(&set("src/a"), &set("src/a")));
        assert!(meet(&set("src"), &set("src/a")) && meet(&set("src/a"), &set("src")));
        assert!(!meet(&set("src/a"), &set("src/ab")));
    }
}
