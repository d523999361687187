//! A snapshot is what one build of crew left on disk, kept as text so that later builds can open it.
//!
//! | In a snapshot | Holds |
//! |---|---|
//! | `files/` | the scenario's files, at their paths below its root |
//! | `git.json` | what git would not track or would obey: each `.git`, `.gitignore` and bare remote |
//! | `sessions.json` | the many small files of sessions, sandboxes and agent homes |
//! | `layout.json` | what git would not keep: empty directories, permissions and symbolic links |
//! | `status.json` | the runs, as that build's `crew status --json` showed them |

mod git_data;
mod load;
mod placeholders;
mod save;

use crate::{Scenario, Source, read};
use placeholders::Placeholders;
use serde_json::Value;
use std::path::{Path, PathBuf};

pub struct Snapshot {
    directory: PathBuf,
}

fn releases_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/released")
}

impl Snapshot {
    /// The snapshot of this name for one commit, whether or not it has been written.
    pub fn of(commit: &str, name: &str) -> Self {
        let directory = releases_directory().join(commit).join(name);
        Self { directory }
    }

    /// The snapshot of this name for every commit that has a set.
    pub fn all(name: &str) -> Vec<Self> {
        let commits = entries(&releases_directory());
        assert!(!commits.is_empty(), "there are no snapshots");
        let of_commit = |commit: PathBuf| Self {
            directory: commit.join(name),
        };
        commits.into_iter().map(of_commit).collect()
    }

    /// One of the snapshot's JSON files, with the paths that it has in this scenario.
    pub fn json(&self, scenario: &Scenario, file: &str) -> Value {
        let content = Placeholders::of(scenario).fill(&read(self.directory.join(file)));
        serde_json::from_str(&content).unwrap_or_else(|error| panic!("{file}: {error}"))
    }
}

/// A sandboxed scenario with the programs and bundles that the snapshots' configs name.
/// A snapshot leaves them out, because they belong to the tests and not to crew.
pub fn scenario() -> Scenario {
    const CLAUDE: &str = "#!/bin/sh\nset -e\nreply=$(role)\n\
        jq -cn --arg result \"$reply\" '{type: \"result\", is_error: false, $result}'\n";
    let scenario = Scenario::sandboxed();
    scenario.install("role", include_str!("../tests/workflow/role.sh"));
    scenario.install("claude", CLAUDE);
    scenario.set("DEVCREW_HOST", "claude");
    scenario.install_bundle("read-only").make_read_only();
    scenario
}

/// The source `read-only` of such a scenario.
pub fn read_only_source(scenario: &Scenario) -> Source {
    let fixture = scenario.source();
    Source {
        name: "read-only".into(),
        bundle: fixture.bundle.with_file_name("read-only"),
        scratch: fixture.scratch.with_file_name("read-only"),
    }
}

/// Turns the sandbox off for a task whose id ends in `-unconfined`, and on for any other.
pub fn confine_as_named(scenario: &Scenario, task: &str) {
    scenario.confine(!task.ends_with("-unconfined"));
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let listing = std::fs::read_dir(directory);
    let listing = listing.unwrap_or_else(|error| panic!("{}: {error}", directory.display()));
    let mut paths: Vec<_> = listing.map(|it| it.expect("an entry").path()).collect();
    paths.sort();
    paths
}
