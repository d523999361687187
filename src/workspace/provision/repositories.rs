//! From a repo's name, which is tracker text, to a clone under the base directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crew_types::spellings;
use parking_lot::Mutex;

use crate::files;
use crate::provision::layouts::{clone_named, names, parents_by_depth};
use crate::settings::Settings;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// Its full name under the base directory, even when it was asked for by bare name.
    pub name: String,
    pub clone: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    /// Also for a name that is malformed.
    #[error(
        "the repo {name} is not cloned under {}; clone it there, or correct the name", base_directory.display()
    )]
    Missing {
        name: String,
        base_directory: PathBuf,
    },
    #[error("the repo name {name} is ambiguous; use one of: {}", candidates.join(", "))]
    Ambiguous {
        name: String,
        candidates: Vec<String>,
    },
    #[error("the repo {name} is not allowed; add it to workspace.allowedRepositories")]
    NotAllowed { name: String },
}

/// Asks the disk once for each name.
pub struct Repositories {
    settings: Arc<Settings>,
    answers: Mutex<HashMap<String, Result<Repository, LookupError>>>,
}

impl Repositories {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            answers: Mutex::default(),
        }
    }

    /// Finds a clone by its path under the base directory, or by the end of that path if no other
    /// at its depth ends alike. `owner/name` also finds the clone `name` if its remote is that owner's.
    pub fn find(&self, name: &str) -> Result<Repository, LookupError> {
        let mut answers = self.answers.lock();
        let answer = answers.entry(name.into());
        answer.or_insert_with(|| self.look_up(name)).clone()
    }

    fn look_up(&self, name: &str) -> Result<Repository, LookupError> {
        let mut found = self.candidates(name);
        let name = name.to_owned();
        if found.is_empty() {
            let base_directory = self.settings.base_directory.clone();
            return Err(LookupError::Missing {
                name,
                base_directory,
            });
        }
        found.retain(|repository| self.is_allowed(repository));
        match found.len() {
            0 => Err(LookupError::NotAllowed { name }),
            1 => Ok(found.remove(0)),
            _ => {
                let mut candidates: Vec<_> = found.into_iter().map(|found| found.name).collect();
                candidates.sort();
                Err(LookupError::Ambiguous { name, candidates })
            }
        }
    }

    /// Every clone that `name` could mean, allowed or not.
    pub(crate) fn candidates(&self, name: &str) -> Vec<Repository> {
        // A `name.git` may be the remote or a mirror of the clone that is meant.
        let found = self.nearest(name, |it| !it.clone.ends_with(format!("{}.git", it.name)));
        match found.is_empty() {
            true => self.nearest(name, |_| true),
            false => found,
        }
    }

    /// A clone under its name in the base directory, or else under that of its own directory.
    pub(crate) fn of_clone(&self, clone: &Path) -> Repository {
        let name = (clone.strip_prefix(&self.settings.base_directory).ok())
            .filter(|name| !name.as_os_str().is_empty())
            .or(clone.file_name().map(Path::new));
        let name = name.unwrap_or(clone).display().to_string();
        let of_bare = (name.strip_suffix("/.bare")).or(name.strip_suffix(".git"));
        let found = of_bare.and_then(|name| self.at(name));
        found.filter(|it| it.clone == clone).unwrap_or(Repository {
            name,
            clone: clone.into(),
        })
    }

    fn nearest(&self, name: &str, counts: fn(&Repository) -> bool) -> Vec<Repository> {
        let exact = self.at(name).filter(counts);
        if let Some(repository) = exact.or_else(|| self.cloned_flat(name).filter(counts)) {
            return vec![repository];
        }
        let base = &self.settings.base_directory;
        // A file system that ignores case would otherwise find a clone under another spelling.
        let is_listed = |found: &Repository| {
            let directory = found.clone.ancestors().find(|it| !it.ends_with(".bare"));
            directory.is_some_and(|it| names(files::parent(it)).any(|each| it.ends_with(each)))
        };
        let below = |parents: Vec<String>| {
            let found = parents
                .into_iter()
                .filter_map(|it| self.at(&format!("{it}{name}")));
            Vec::from_iter(found.filter(counts).filter(is_listed))
        };
        let mut depths = parents_by_depth(base).skip(1).map(below);
        depths.find(|found| !found.is_empty()).unwrap_or_default()
    }

    fn at(&self, name: &str) -> Option<Repository> {
        let settings = &self.settings;
        clone_named(
            &settings.base_directory,
            settings.worktree_directory.as_deref(),
            name,
        )
    }

    /// `git clone` names a directory without its owner, while trackers name repos with one.
    fn cloned_flat(&self, name: &str) -> Option<Repository> {
        let repository = spellings(name).skip(1).find_map(|it| self.at(it))?;
        let files = [".git/config", ".bare/config", "config"].map(|it| repository.clone.join(it));
        let config = git2::Config::open(files.iter().find(|file| file.is_file())?).ok()?;
        let url = config
            .get_string(&format!("remote.{}.url", self.settings.remote))
            .ok()?;
        let url = url
            .trim_end_matches('/')
            .trim_end_matches(".git")
            .to_lowercase();
        let above = url.strip_suffix(&name.to_lowercase())?;
        above.ends_with(['/', ':']).then_some(repository)
    }

    fn is_allowed(&self, repository: &Repository) -> bool {
        let means = |entry: &String| {
            spellings(&repository.name).any(|name| name == entry)
                || self.cloned_flat(entry).as_ref() == Some(repository)
        };
        (self.settings.allowed_repositories.as_ref())
            .is_none_or(|allowed| allowed.iter().any(means))
    }
}
