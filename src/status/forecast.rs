//! Which task branches would not merge: with each other, or with their default branch.
//!
//! Commits never change, so each answer is cached under the tips that it is about, and git is
//! asked again only when one has moved. Only branches that touch a common path are tried.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use crew_run::{RunRecord, TaskId};
use crew_workspace::Worktree;

use crate::Inspector;
use crate::inspector::Sighting;
use crate::report::Conflict;

/// For questions that are not cached. Status must answer promptly even when every tip has moved.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Forecast {
    pub conflicts: Vec<Conflict>,
    pub untried: usize,
}

struct Branch<'a> {
    task: &'a TaskId,
    worktree: &'a Worktree,
    tip: &'a str,
    paths: BTreeSet<String>,
}

/// Lists of paths, by the commits that they are about.
type Answers = BTreeMap<String, Vec<String>>;

struct Cache {
    saved: Answers,
    used: Answers,
    deadline: Instant,
    learned: bool,
    untried: usize,
}

impl Cache {
    fn answer<E: std::fmt::Display>(
        &mut self,
        key: String,
        ask: impl FnOnce() -> Result<Vec<String>, E>,
    ) -> Vec<String> {
        if let Some(paths) = self.used.get(&key) {
            return paths.clone();
        }
        let paths = match self.saved.remove(&key) {
            Some(paths) => paths,
            None => match (Instant::now() < self.deadline).then(ask) {
                Some(Ok(paths)) => {
                    self.learned = true;
                    paths
                }
                untried => {
                    if let Some(Err(error)) = untried {
                        tracing::debug!(module = "workspace", event = "forecast_failed", "{error}");
                    }
                    self.untried += 1;
                    return Vec::new();
                }
            },
        };
        self.used.insert(key, paths.clone());
        paths
    }
}

impl Inspector {
    /// `repos` holds each record's. With `only`, pairs without that task are not tried.
    pub(crate) fn forecast(
        &self,
        records: &[RunRecord],
        repos: &[Vec<Sighting>],
        only: Option<&TaskId>,
    ) -> Forecast {
        let mut clones: BTreeMap<&Path, Vec<Branch>> = BTreeMap::new();
        for (record, sightings) in records.iter().zip(repos) {
            for Sighting { worktree, repo } in sightings {
                if let (Some(worktree), Some(tip)) = (worktree, &repo.head)
                    && !repo.commits.is_empty()
                    && !record.task_terminal
                {
                    clones
                        .entry(&worktree.common_directory)
                        .or_default()
                        .push(Branch {
                            task: &record.task_id,
                            worktree,
                            tip,
                            paths: BTreeSet::new(),
                        });
                }
            }
        }
        let file = self.context.paths.cache_directory().join("conflicts.json");
        let mut cache = Cache {
            saved: (crew_durable::read_json(&file).ok().flatten()).unwrap_or_default(),
            used: Answers::new(),
            deadline: Instant::now() + PATIENCE,
            learned: false,
            untried: 0,
        };
        let conflicts = (clones.into_values())
            .flat_map(|branches| self.forecast_clone(branches, only, &mut cache))
            .collect();
        if cache.learned {
            // A look at everything also drops the answers about tips that have moved on.
            if only.is_some() {
                cache.used.append(&mut cache.saved);
            }
            // Without the cache, the next status is only slower.
            let _ = crew_durable::write_json(&file, &cache.used);
        }
        Forecast {
            conflicts,
            untried: cache.untried,
        }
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
            let mut merge = |tip: &str, other_task_id, default_branch| {
                let key = format!("{}+{tip}", branch.tip);
                let files = cache.answer(key, || {
                    workspaces.forecast_conflicts(worktree, branch.tip, tip)
                });
                if !files.is_empty() {
                    conflicts.push(Conflict {
                        repo: worktree.repo.clone(),
                        task_id: branch.task.clone(),
                        other_task_id,
                        branch: default_branch,
                        files,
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
                    merge(other.tip, Some(other.task.clone()), None);
                }
            }
        }
        conflicts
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
