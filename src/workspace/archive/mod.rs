//! What an archive directory holds, and how it is described to the user.
//!
//! ```text
//! workspace.json        the manifest, which is also the journal of removal and restoration
//! files/                the workspace without its worktrees
//! repositories/<repo>/  nested repositories and submodules that hold work, whole
//! modules/<repo>/       those submodules' git directories
//! git/<repo>/           the worktree's store, or else its administrative directory
//! ```

pub(crate) mod asides;
mod copying;
mod expiry;
pub(crate) mod git_data;
mod git_restoration;
mod nested;
mod removal;
mod restoration;
mod snapshot;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::archive::git_data::GitData;
use crate::git::registration;
use crate::{Error, Worktree, files};

pub(crate) const REFERENCE_ROOT: &str = "refs/crew/archive";
pub(crate) const FILES: &str = "files";
pub(crate) const REPOSITORIES: &str = "repositories";
pub(crate) const MODULES: &str = "modules";
pub(crate) const GIT: &str = "git";
pub(crate) const MANIFEST: &str = "workspace.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Stage {
    /// The references are written. The workspace may still be in place, and so may still change. If
    /// it has moved to `trash`, it is whole there, and the archive's copies of its files may not be.
    Saved,
    /// The workspace has moved to `trash`, and what had to be copied is in the archive.
    Detached,
    Removed,
    Restoring,
    /// The workspace is back, and what the archive holds is only a copy.
    Restored,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    pub version: u32,
    pub stage: Stage,
    /// Such as `refs/crew/archive/<name>`.
    pub prefix: String,
    pub directory: PathBuf,
    /// Beside the workspace; where it is taken apart.
    pub trash: PathBuf,
    pub worktrees: Vec<Saved>,
    pub loose_files: usize,
}

/// What was saved of one worktree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Saved {
    pub worktree: Worktree,
    pub contents: Contents,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch_tip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_branch: Option<String>,
    /// A commit of the files as they were, whose last parent is a commit of the index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncommitted: Option<String>,
    pub unique_commits: usize,
    pub git_data: GitData,
    /// Words for the other work in that data, such as "2 stashes".
    pub other_work: Vec<String>,
    /// Repositories inside the worktree that hold work, relative to it. Bytes, as git gave them.
    pub nested: Vec<std::ffi::OsString>,
    pub keeps_modules: bool,
    pub is_branch_deleted: bool,
    pub is_restored: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Contents {
    /// The directory was already gone. Its branch stays, since nobody asked for that to go.
    #[default]
    Gone,
    InGit,
    /// Git could not read it, for the reason given, so it is kept among the loose files.
    Whole(String),
}

/// What a removal saved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Archived {
    /// Commits that only the archive holds now.
    pub unique_commits: usize,
    pub has_uncommitted_changes: bool,
    pub loose_files: usize,
    /// What was saved and where, for the user. Empty when there was nothing to save.
    pub sentences: Vec<String>,
}

/// The workspace whose removal into this archive was interrupted, if one was. Finish it with
/// [`crate::Workspaces::archive_and_remove`] before anything else uses that path.
pub fn unfinished_removal(archive_directory: &Path) -> Option<crate::Workspace> {
    let manifest = Manifest::read(archive_directory).ok()??;
    matches!(manifest.stage, Stage::Saved | Stage::Detached).then(|| manifest.workspace())
}

/// Whether [`crate::Workspaces::restore`] has a workspace to return. That includes one that is back
/// already, because the caller may have been killed before recording it.
pub fn is_restorable(archive_directory: &Path) -> bool {
    (Manifest::read(archive_directory).ok().flatten())
        .is_some_and(|found| found.stage != Stage::Restored || found.directory.is_dir())
}

impl Manifest {
    pub fn read(archive: &Path) -> Result<Option<Self>, Error> {
        Ok(crew_durable::read_json(&archive.join(MANIFEST))?)
    }

    pub fn write(&mut self, archive: &Path, stage: Stage) -> Result<(), Error> {
        self.stage = stage;
        Ok(crew_durable::write_json(&archive.join(MANIFEST), self)?)
    }

    pub fn workspace(&self) -> crate::Workspace {
        crate::Workspace {
            directory: self.directory.clone(),
            worktrees: (self.worktrees.iter().map(|each| each.worktree.clone())).collect(),
        }
    }

    pub fn summary(&self, archive: &Path) -> Archived {
        let saved = self.worktrees.iter();
        let mut sentences: Vec<_> = (saved.clone())
            .flat_map(|saved| saved.sentences(&self.prefix, archive))
            .collect();
        if self.loose_files > 0 {
            let (files, place) = (counted(self.loose_files, "file"), archive.join(FILES));
            sentences.push(format!(
                "Moved {files} to the archive at {}",
                place.display()
            ));
        }
        Archived {
            unique_commits: saved.clone().map(|saved| saved.unique_commits).sum(),
            has_uncommitted_changes: saved.clone().any(|saved| saved.uncommitted.is_some()),
            loose_files: self.loose_files,
            sentences,
        }
    }
}

impl Saved {
    /// Git reuses the name of an administrative directory, so the recorded one may be another's by now.
    pub fn has_git_data_to_move(&self) -> bool {
        match self.worktree.store() {
            Some(store) => files::may_exist(&store.directory),
            None => registration::is_registered(&self.worktree),
        }
    }

    fn sentences(&self, prefix: &str, archive: &Path) -> Vec<String> {
        let repo = &self.worktree.repo;
        let mut sentences = Vec::new();
        let commits = (self.unique_commits > 0).then(|| counted(self.unique_commits, "commit"));
        let mut work = Vec::from_iter(commits.into_iter().chain(self.other_work.clone()));
        work.extend((self.uncommitted.as_ref()).map(|_| "the uncommitted changes".into()));
        if let Some((last, others)) = work.split_last() {
            let others = Some(others.join(", ") + " and ").filter(|_| !others.is_empty());
            let others = others.unwrap_or_default();
            sentences.push(format!("Archived {others}{last} of {repo} under {prefix}/"));
        }
        let why_kept = match self.git_data {
            GitData::OnlyCopy => Some("the clone refuses some of its commits"),
            GitData::Damaged => Some("git cannot use it"),
            _ => None,
        };
        if let Some(why) = why_kept {
            let place = git_data::place_in(archive, &self.worktree);
            sentences.push(format!(
                "Moved the git data of {repo} to {}, since {why}",
                place.display()
            ));
        }
        if !self.nested.is_empty() || self.keeps_modules {
            sentences.push(format!(
                "Moved the submodules and nested repositories of {repo} to {}",
                archive.display()
            ));
        }
        if let Contents::Whole(reason) = &self.contents {
            sentences.push(format!("Archived {repo} as plain files: {reason}"));
        }
        if let (Some(branch), Some(_)) = (&self.worktree.branch, &self.branch_tip)
            && !self.is_branch_deleted
        {
            sentences.push(format!("Kept the branch {branch} in {repo}"));
        }
        sentences
    }
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
