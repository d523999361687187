//! Making a repository, which is the clone or a store, know a worktree, and forget it.
//!
//! A worktree is built beside its workspace and renamed into place. So it appears whole, and git on
//! the host never writes through a path that a live agent could redirect.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crew_durable::fault_point;

use crate::error::{Error, cannot};
use crate::git::{self, stale_locks};
use crate::inspect::presence;
use crate::store;
use crate::store::creation::Seed;
use crate::store::draft::Draft;
use crate::{Workspaces, Worktree, files};
use crew_durable::Directory;

/// In the administrative directory from a worktree's birth until its hook has succeeded.
pub(crate) const UNPREPARED: &str = "crew-unprepared";
/// Keeps `git worktree prune` away from a worktree until it is in its place.
const LOCKED: &str = "locked";
/// The directory in which git-crypt keeps the key of an unlocked clone.
pub(crate) const GIT_CRYPT: &str = "git-crypt";
/// A `git worktree prune` can take the administrative directory in the moment before it is locked.
const ATTEMPTS_TO_ADD: usize = 5;

/// What a new worktree has checked out.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    NewBranch { name: &'a str, commit: &'a str },
    Branch(&'a str),
    Detached(&'a str),
}

/// Where a worktree is built. Git names the administrative directory after the last component, which
/// is therefore the workspace's name.
pub(crate) fn staging_path(worktree: &Worktree) -> PathBuf {
    (worktree.beside_workspace("new")).join(worktree.workspace_name())
}

/// `path` as git records it: with the links above the workspace resolved, and none within.
pub(crate) fn real_path(workspace: &Path, path: &Path) -> PathBuf {
    let resolved = workspace
        .ancestors()
        .skip(1)
        .find_map(|above| Some((above.canonicalize().ok()?).join(path.strip_prefix(above).ok()?)));
    resolved.unwrap_or_else(|| path.into())
}

/// Whether the administrative directory belongs to the path `real`, which lies in or beside `workspace`.
fn points_to(administrative_directory: &Path, workspace: &Path, real: &Path) -> bool {
    let recorded = Directory::open(administrative_directory).and_then(|each| each.read("gitdir"));
    recorded.is_ok_and(|recorded| {
        let recorded = git::path(recorded.trim_ascii_end());
        let recorded = files::parent(&recorded);
        match recorded.is_absolute() {
            true => recorded == real || has_moved_to(recorded, workspace, real),
            false => (administrative_directory.join(recorded).canonicalize())
                .is_ok_and(|recorded| recorded == real),
        }
    })
}

/// Whether a directory above the workspace has moved since `recorded` was written, and left a link
/// by which that path still leads to `real`.
fn has_moved_to(recorded: &Path, workspace: &Path, real: &Path) -> bool {
    let real_workspace = real_path(workspace, workspace);
    let Ok(tail) = real.strip_prefix(files::parent(&real_workspace)) else {
        return false;
    };
    let depth = tail.components().count().saturating_sub(1);
    recorded.ends_with(tail)
        && (recorded.ancestors().nth(depth)).is_some_and(|top| real_path(top, recorded) == real)
}

/// Whether the recorded administrative directory is still this worktree's. Git reuses the name
/// after a prune, so it may by now be another's.
pub(crate) fn is_registered(worktree: &Worktree) -> bool {
    let workspace = &worktree.workspace_directory;
    let path = real_path(workspace, &worktree.path);
    points_to(&worktree.administrative_directory, workspace, &path)
}

pub(crate) fn is_usable(worktree: &Worktree) -> bool {
    presence::is_present(worktree) && is_registered(worktree)
}

/// The administrative directory that the worktree's store or the clone has for `path`. They are
/// asked, never the `.git` file.
pub(crate) fn find(worktree: &Worktree, path: &Path) -> Option<PathBuf> {
    let workspace = &worktree.workspace_directory;
    Some(store::administrative_directory(worktree))
        .filter(|in_store| points_to(in_store, workspace, &real_path(workspace, path)))
        .or_else(|| find_in_clone(worktree, path))
}

pub(crate) fn find_in_clone(worktree: &Worktree, path: &Path) -> Option<PathBuf> {
    let path = real_path(&worktree.workspace_directory, path);
    let all = files::children(&worktree.common_directory.join("worktrees"));
    all.into_iter()
        .find(|each| points_to(each, &worktree.workspace_directory, &path))
}

pub(crate) fn is_checked_out(worktree: &Worktree) -> bool {
    files::may_exist(&worktree.administrative_directory.join("index"))
}

pub(crate) fn is_unprepared(worktree: &Worktree) -> bool {
    files::may_exist(&worktree.administrative_directory.join(UNPREPARED))
}

pub(crate) fn set_prepared(worktree: &Worktree) -> Result<(), Error> {
    clear_staging(worktree)?;
    files::remove(&worktree.administrative_directory.join(LOCKED))?;
    files::remove(&worktree.administrative_directory.join(UNPREPARED))
}

/// Makes the clone forget one worktree. `git worktree prune` would also take the user's own.
pub(crate) fn forget(worktree: &Worktree, administrative_directory: &Path) -> Result<(), Error> {
    let locks = git::locks(&worktree.common_directory);
    let _registry = locks.registry.lock();
    // `gitdir` goes last: until then, a repeat after a crash can still tell whose directory this is.
    let mut children = files::children(administrative_directory);
    children.retain(|child| !child.ends_with("gitdir"));
    children.iter().try_for_each(|child| files::remove(child))?;
    files::remove(administrative_directory)
}

/// Removes whatever an interrupted attempt left where the worktree is built.
pub(crate) fn clear_staging(worktree: &Worktree) -> Result<(), Error> {
    let staging = staging_path(worktree);
    if !files::may_exist(files::parent(&staging)) {
        return Ok(());
    }
    if let Some(administrative_directory) = find_in_clone(worktree, &staging) {
        forget(worktree, &administrative_directory)?;
    }
    files::remove(files::parent(&staging))
}

pub(crate) fn line(prefix: &str, path: &Path) -> Vec<u8> {
    [prefix.as_bytes(), path.as_os_str().as_bytes(), b"\n"].concat()
}

/// What the `gitdir` file in the worktree's administrative directory says.
pub(crate) fn back_link(worktree: &Worktree) -> Vec<u8> {
    let path = real_path(&worktree.workspace_directory, &worktree.path);
    line("", &path.join(".git"))
}

/// git-crypt looks for the key in each worktree's own directory, where git does not put it.
pub(crate) fn share_git_crypt_key(
    worktree: &Worktree,
    administrative_directory: &Path,
) -> Result<(), Error> {
    let key = worktree.common_directory.join(GIT_CRYPT);
    match files::is_directory(&key) {
        true => files::copy(&key, &administrative_directory.join(GIT_CRYPT)),
        false => Ok(()),
    }
}

/// Adds what to do about git's refusal to begin at `start`.
pub(crate) fn with_advice(mut error: Error, start: Start) -> Error {
    if let Error::Git { cause, .. } = &mut error {
        match start {
            Start::Branch(name) => {
                *cause += &format!(". If {name} is checked out elsewhere, switch away from it")
            }
            Start::NewBranch { .. } if cause.contains("refs/heads/") => {
                *cause += ". Rename the branch in the way, or set git.branchPrefix"
            }
            _ => {}
        }
    }
    error
}

/// Writes a staged directory's `.git` file.
fn write_link(staging: &Path, administrative_directory: &Path) -> Result<(), Error> {
    let link = staging.join(".git");
    fs::write(&link, line("gitdir: ", administrative_directory)).map_err(cannot("write", &link))
}

/// Moves the staged directory to the worktree's path, with the two files that link it to the clone.
pub(crate) fn move_into_place(worktree: &Worktree, staging: &Path) -> Result<(), Error> {
    let administrative = &worktree.administrative_directory;
    write_link(staging, administrative)?;
    Directory::open(administrative)
        .and_then(|directory| {
            directory.unlink(UNPREPARED)?;
            directory.create_file(UNPREPARED, 0o666)?;
            match is_registered(worktree) {
                true => Ok(()),
                false => directory.replace("gitdir".as_ref(), &back_link(worktree)),
            }
        })
        .map_err(cannot("write", administrative))?;
    fault_point("worktree_linked");

    rename(worktree, staging, Direction::In)?;
    fault_point("worktree_placed");
    files::remove(&administrative.join(LOCKED))?;
    files::remove(files::parent(staging))
}

pub(crate) enum Direction {
    In,
    Out,
}

/// Moves a directory between `staging` and the worktree's path, following no link in the workspace.
pub(crate) fn rename(
    worktree: &Worktree,
    staging: &Path,
    direction: Direction,
) -> Result<(), Error> {
    let root = files::parent(&worktree.workspace_directory);
    let relative = worktree.path.strip_prefix(root).unwrap_or(&worktree.path);
    let renamed = Directory::open(&root.join(".")).and_then(|root| {
        let (inside, name) = root.make_parents(relative)?;
        let outside = Directory::open(files::parent(staging))?;
        let staged = staging.file_name().unwrap_or_default();
        match direction {
            Direction::In => outside.rename(staged, &inside, name),
            Direction::Out => inside.rename(name, &outside, staged),
        }
    });
    renamed.map_err(cannot("move the worktree", &worktree.path))
}

/// Gives a registered worktree whose directory was deleted an empty one again. Its reflog and its
/// submodules' commits are in the administrative directory, which is why that is not made afresh.
pub(crate) fn reattach(worktree: &Worktree) -> Result<(), Error> {
    clear_staging(worktree)?;
    let staging = staging_path(worktree);
    files::create_directory(&staging)?;
    for stale in ["index", "index.lock"] {
        files::remove(&worktree.administrative_directory.join(stale))?;
    }
    move_into_place(worktree, &staging)
}

impl Workspaces {
    /// Creates the worktree, in a store if it is to be confined. Its files are checked out here, on
    /// the host, only if `is_trusted`: filters such as LFS may need the user's credentials.
    pub(crate) fn register(
        &self,
        worktree: &mut Worktree,
        start: Start,
        seed: Option<&Seed>,
        is_trusted: bool,
    ) -> Result<(), Error> {
        let staging = staging_path(worktree);
        clear_staging(worktree)?;
        stale_locks::wait_out(worktree);
        let check_out = || match is_trusted {
            true => self.check_out_on_host(worktree, &staging, seed.is_some()),
            false => Ok(()),
        };
        worktree.administrative_directory = match seed {
            Some(seed) => {
                let fill = |draft: &Draft| {
                    files::create_directory(&staging)?;
                    write_link(&staging, &draft.administrative_directory)?;
                    check_out()
                };
                (self.draft_store(worktree, start, seed, fill)?).put_in_place(worktree)?
            }
            None => {
                let administrative_directory = self.register_in_clone(worktree, &staging, start)?;
                fault_point("worktree_added");
                check_out()?;
                administrative_directory
            }
        };
        fault_point("worktree_registered");
        move_into_place(worktree, &staging)
    }

    /// What a partial clone or Git LFS fetches for this goes to the clone, for every later task.
    fn check_out_on_host(
        &self,
        worktree: &Worktree,
        staging: &Path,
        has_store: bool,
    ) -> Result<(), Error> {
        let common = &worktree.common_directory;
        let large_files = format!("lfs.storage={}/lfs", common.display());
        let checkout = (self.git(staging))
            .variable("GIT_OBJECT_DIRECTORY", common.join("objects"))
            .arguments(
                has_store
                    .then_some(["-c", &large_files])
                    .into_iter()
                    .flatten(),
            )
            .arguments(["read-tree", "-u", "--reset", "HEAD"]);
        (self.host(&format!("check out {}", worktree.repo), checkout)).map(drop)
    }

    /// Returns the administrative directory.
    fn register_in_clone(
        &self,
        worktree: &Worktree,
        staging: &Path,
        start: Start,
    ) -> Result<PathBuf, Error> {
        let (options, revision): (&[&str], _) = match start {
            Start::NewBranch { name, commit } => {
                // Made apart from the worktree, for which the tasks of a clone must take turns.
                let create = [format!("create refs/heads/{name} {commit}")];
                let created = self.change_references(worktree, &create, git::Durability::Lazy);
                created.map_err(|error| with_advice(error, start))?;
                // Nobody has a new branch checked out, and git would read every worktree to find that out.
                (&["--force"], name)
            }
            Start::Branch(name) => (&[], name),
            Start::Detached(commit) => (&["--detach"], commit),
        };
        let add = (self.git(&worktree.clone))
            .arguments(["worktree", "add", "--quiet", "--no-checkout", "--lock"])
            .arguments(options)
            .arguments(["--".as_ref(), staging.as_os_str(), revision.as_ref()]);
        let action = format!("add a worktree of {}", worktree.repo);
        let locks = git::locks(&worktree.common_directory);
        for attempt in 1.. {
            let registry = locks.registry.lock();
            // Not cancellable: it takes milliseconds, and a killed one leaves git's locks behind.
            let added = (self.with_cancellation(&Default::default())).host(&action, add.clone());
            drop(registry);
            match added {
                Ok(_) => break,
                Err(Error::Git { cause, .. })
                    if cause.contains("worktrees") && attempt < ATTEMPTS_TO_ADD =>
                {
                    clear_staging(worktree)?;
                }
                Err(error) => return Err(with_advice(error, start)),
            }
        }
        let link = staging.join(".git");
        let link = fs::read(&link).map_err(cannot("read", &link))?;
        let named = git::path(link.trim_ascii_end());
        let name = named.file_name().unwrap_or_default();
        let administrative_directory = worktree.common_directory.join("worktrees").join(name);
        share_git_crypt_key(worktree, &administrative_directory)?;
        Ok(administrative_directory)
    }

    /// Deletes the task branch if it is still at `tip` and is not checked out anywhere.
    pub(crate) fn delete_branch(&self, worktree: &Worktree, tip: &str) -> Result<bool, Error> {
        stale_locks::wait_out(worktree);
        let locks = git::locks(&worktree.common_directory);
        let _registry = locks.registry.lock();
        match self.branch_tip(worktree)? {
            None => Ok(true),
            Some(current) if current != tip => Ok(false),
            Some(_) => {
                let delete = (self.git(&worktree.clone))
                    .arguments(["branch", "--quiet", "-D", "--"])
                    .arguments(&worktree.branch);
                let action = format!("delete the task branch in {}", worktree.repo);
                Ok(self.attempt(&action, delete)?.status.success())
            }
        }
    }
}
