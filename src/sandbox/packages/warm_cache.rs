//! One repo's packages, kept so that its tasks need not download them again.
//!
//! No sandbox ever sees a warm cache. It is a copy of a task's caches from just after a hook that
//! no agent could influence, and each later task gets a copy of it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crew_config::Paths;
use crew_durable::{Directory, FileLock};
use crew_process::Cancellation;
use crew_types::Worktree;
use serde::{Deserialize, Serialize};

use super::caches::cache_links;
use super::place_for;
use crate::{Host, remove_files};

const LOCK_INTERVAL: Duration = Duration::from_millis(20);

pub struct WarmCache {
    directory: PathBuf,
}

/// Describes the packages. Without it there are none, so a crash never leaves half of them in use.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub repo: String,
    /// What the hook and the project's packages were.
    version: String,
    pub bytes: u64,
    /// Then they were not kept.
    pub is_too_large: bool,
}

/// The right to fill a warm cache. The repo's other tasks wait until it is dropped.
pub struct Filling {
    version: String,
    caches: PathBuf,
    began_warm: bool,
    _lock: FileLock,
}

/// Where a task's caches wait while the hook of another of its repos fills a warm cache.
fn set_aside(caches: &Path) -> PathBuf {
    caches.with_extension("earlier")
}

fn root(paths: &Paths) -> PathBuf {
    paths.cache_directory().join("warm")
}

impl WarmCache {
    pub fn of(paths: &Paths, worktree: &Worktree) -> Self {
        let directory = place_for(worktree, &root(paths));
        Self { directory }
    }

    /// Each that has been filled, the most recently used first.
    pub fn all(paths: &Paths) -> Vec<(Self, Contents)> {
        let entries = root(paths).read_dir().into_iter().flatten().flatten();
        let caches = entries.map(|entry| Self {
            directory: entry.path(),
        });
        let mut all = Vec::from_iter(caches.filter_map(|it| it.contents().map(|held| (it, held))));
        let used = |cache: &Self| cache.description().metadata()?.modified();
        all.sort_by_cached_key(|(cache, _)| std::cmp::Reverse(used(cache).ok()));
        all
    }

    fn description(&self) -> PathBuf {
        self.directory.join("contents.json")
    }

    fn packages(&self) -> PathBuf {
        self.directory.join("packages")
    }

    fn lock(&self) -> PathBuf {
        self.directory.join("lock")
    }

    fn contents(&self) -> Option<Contents> {
        crew_durable::read_json(&self.description()).ok()?
    }

    /// Adds the packages to a task's `caches`. A caller that could fill the cache gives its
    /// `version`, and is the one to do so if the cache has another and is not in use.
    /// `on_waiting` is called while another task fills it.
    pub fn copy_to(
        &self,
        caches: &Path,
        version: Option<String>,
        cancellation: &Cancellation,
        on_waiting: impl Fn(),
    ) -> io::Result<Option<Filling>> {
        let is_outdated = |new: &String| self.contents().is_none_or(|it| it.version != *new);
        if let Some(version) = version.filter(is_outdated)
            && let Some(_lock) = FileLock::try_acquire(&self.lock()).map_err(io::Error::other)?
        {
            remove_files(&set_aside(caches))?;
            if caches.exists() {
                fs::rename(caches, set_aside(caches))?;
            }
            return Ok(Some(Filling {
                version,
                caches: caches.to_owned(),
                began_warm: self.copy_packages(caches)?,
                _lock,
            }));
        }
        while !cancellation.is_cancelled() {
            if let Some(_lock) = FileLock::try_share(&self.lock()).map_err(io::Error::other)? {
                return self.copy_packages(caches).map(|_| None);
            }
            on_waiting();
            std::thread::sleep(LOCK_INTERVAL);
        }
        Ok(None)
    }

    /// Says whether there were any.
    fn copy_packages(&self, caches: &Path) -> io::Result<bool> {
        let has_packages = self.contents().is_some_and(|it| !it.is_too_large);
        if has_packages {
            File::open(self.description())?.set_modified(SystemTime::now())?;
            crew_durable::create_private_directory(caches).map_err(io::Error::other)?;
            copy_missing(&self.packages(), &Directory::open(caches)?, &[])?;
        }
        Ok(has_packages)
    }

    /// After the hook has succeeded: replaces the packages with those in the task's caches, and
    /// removes the least recently used caches until all fit in `limit` bytes.
    pub fn fill(
        paths: &Paths,
        host: &Host,
        worktree: &Worktree,
        filling: &Filling,
        limit: u64,
    ) -> io::Result<()> {
        let (cache, caches) = (Self::of(paths, worktree), &filling.caches);
        let entries = walkdir::WalkDir::new(caches).into_iter().flatten();
        let files = entries.filter(|entry| entry.file_type().is_file());
        let bytes = files.flat_map(|it| it.metadata()).map(|it| it.len()).sum();
        let contents = Contents {
            repo: worktree.repo.clone(),
            version: filling.version.clone(),
            bytes,
            is_too_large: bytes > limit,
        };
        cache.empty()?;
        if contents.is_too_large && filling.began_warm {
            // Much of it may be packages that the repo no longer uses, so the next task begins anew.
            return Ok(());
        }
        let mut room = limit - contents.kept_bytes();
        for (other, held) in Self::all(paths) {
            match room.checked_sub(held.kept_bytes()) {
                Some(left) => room = left,
                None => other.empty_unless_in_use()?,
            }
        }
        if !contents.is_too_large {
            fs::create_dir(cache.packages())?;
            let links = cache_links(host, caches);
            let copied = copy_missing(caches, &Directory::open(&cache.packages())?, &links);
            copied.inspect_err(|_| drop(cache.empty()))?;
        }
        crew_durable::write_json(&cache.description(), &contents).map_err(io::Error::other)
    }

    fn empty(&self) -> io::Result<()> {
        crew_durable::remove(&self.description()).map_err(io::Error::other)?;
        remove_files(&self.packages())
    }

    fn empty_unless_in_use(&self) -> io::Result<()> {
        let lock = FileLock::try_acquire(&self.lock()).map_err(io::Error::other)?;
        lock.map_or(Ok(()), |_lock| self.empty())
    }
}

impl Filling {
    /// Gives the task back the packages of its other repos.
    pub fn finish(self) -> io::Result<()> {
        let earlier = set_aside(&self.caches);
        if earlier.exists() {
            copy_missing(&earlier, &Directory::open(&self.caches)?, &[])?;
        }
        remove_files(&earlier)
    }
}

impl Contents {
    pub fn kept_bytes(&self) -> u64 {
        if self.is_too_large { 0 } else { self.bytes }
    }
}

/// Copies what `to` lacks. An agent may be changing `to`, so no link in it is followed. Where the
/// file system can, as Btrfs and XFS do, the copy shares its blocks with the original.
fn copy_missing(from: &Path, to: &Directory, except: &[PathBuf]) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (path, name, metadata) = (entry.path(), entry.file_name(), entry.metadata()?);
        let copied = if except.contains(&path) {
            Ok(())
        } else if metadata.is_dir() {
            (to.make(name.as_ref())).and_then(|below| copy_missing(&path, &below, except))
        } else if metadata.is_symlink() {
            to.create_link(&name, &fs::read_link(&path)?)
        } else if metadata.is_file() {
            (to.create_file(&name, metadata.permissions().mode())).and_then(|mut copy| {
                io::copy(&mut File::open(&path)?, &mut copy)
                    .and_then(|_| copy.set_modified(metadata.modified()?))
                    .inspect_err(|_| drop(to.unlink(&name)))
            })
        } else {
            Ok(())
        };
        match copied {
            // Go makes the directory of a complete module read-only.
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {}
            Err(cause) if Directory::is_taken(&cause) => {}
            copied => copied?,
        }
    }
    Ok(())
}
