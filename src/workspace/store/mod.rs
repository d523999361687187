//! A sandboxed task's private repository. [`GitStore`] has its layout.
//!
//! An agent can write anything in a store's inner directory, so git opens one only through the
//! port. On the host crew reads names and ids from it as plain text, and takes a pack.
//!
//! | File | Job |
//! |---|---|
//! | `creation`, `draft` | make a store that starts like its clone |
//! | `configuration` | sorts the clone's settings for it |
//! | `named_paths` | finds what those settings and the clone's hooks point to |
//! | `locking` | lets one process at a time work in it |
//! | `reading` | reads its references without git |
//! | `transfer`, `large_files` | bring its objects into the clone |
//! | `publication`, `standing` | keep the task branch in the clone |
//! | `borrowing`, `lent` | keep the clone from pruning what the store needs |
//! | `catching_up` | brings it what has changed in the clone |
//! | `migration`, `stashes` | move a worktree of the clone into one |
//! | `relocation` | follows a clone that has moved |

pub(crate) mod borrowing;
mod catching_up;
mod configuration;
pub(crate) mod creation;
pub(crate) mod draft;
mod large_files;
pub(crate) mod lent;
mod locking;
pub(crate) mod migration;
pub(crate) mod named_paths;
pub(crate) mod publication;
pub(crate) mod reading;
mod relocation;
mod standing;
pub(crate) mod stashes;
mod transfer;

use std::fs;
use std::path::{Path, PathBuf};

use crew_types::GitStore;

pub(crate) use self::locking::lock;
use crate::error::{Error, cannot};
use crate::{Workspaces, Worktree, files, git};

/// What git on the host finds through links in the outer directory, and so shares with the sandbox.
const SHARED: [&str; 6] = ["objects", "refs", "logs", "packed-refs", "shallow", "info"];

/// What the clone holds for a store, below [`reference_prefix`].
#[derive(Clone, Copy)]
pub(crate) enum Held {
    /// Reaches all that the clone's references reached when the store was made.
    Borrowed,
    /// Reaches what the store may have borrowed since.
    BorrowedSince,
    /// Where both sides last agreed that the task branch was.
    Published,
    /// The store's task branch, while the clone's cannot be moved there.
    Unpublished,
    /// The store's HEAD, when it was last away from the task branch.
    Head,
    /// The base to which a stacked worktree is to move. A worktree without a store has this too.
    NextBase,
}

impl Held {
    pub fn reference(self, worktree: &Worktree) -> String {
        let name = match self {
            Self::Borrowed => "borrowed",
            Self::BorrowedSince => "borrowed-since",
            Self::Published => "published",
            Self::Unpublished => "unpublished",
            Self::Head => "head",
            Self::NextBase => "next-base",
        };
        format!("{}/{name}", reference_prefix(worktree))
    }
}

/// A verification's checkout has the name of its task's workspace, and no branch.
pub(crate) fn reference_prefix(worktree: &Worktree) -> String {
    let name = worktree.workspace_name();
    match worktree.branch {
        Some(_) => format!("refs/crew/stores/{name}"),
        None => format!("refs/crew/stores/detached/{name}"),
    }
}

/// Where the worktree's administrative directory is, or would be, in its store.
pub(crate) fn administrative_directory(worktree: &Worktree) -> PathBuf {
    let worktrees = worktree.place_for_store().outer().join("worktrees");
    worktrees.join(worktree.workspace_name())
}

/// What git in the worktree reads outside its own repository, for a sandbox to grant read-only.
/// Without `credentials`, that leaves out the clone's settings.
pub fn borrowed_paths(worktree: &Worktree, credentials: bool) -> Vec<PathBuf> {
    let common = &worktree.common_directory;
    let mut paths = match worktree.store() {
        Some(store) if credentials => vec![common.clone(), store.credentials()],
        _ => Vec::from(["objects", "lfs", "modules"].map(|name| common.join(name))),
    };
    add_alternates(&common.join("objects"), &mut paths, 0);
    paths
}

/// The object directories that `objects` borrows from, and those that they borrow from.
fn add_alternates(objects: &Path, found: &mut Vec<PathBuf>, depth: usize) {
    /// Git follows no longer chain.
    const DEEPEST: usize = 5;
    let listed = fs::read(objects.join("info/alternates")).unwrap_or_default();
    for line in listed.split(|byte| *byte == b'\n') {
        if depth <= DEEPEST && !line.is_empty() && !line.starts_with(b"#") {
            let alternate = objects.join(git::path(line));
            add_alternates(&alternate, found, depth + 1);
            found.push(alternate);
        }
    }
}

impl Workspaces {
    /// Fails if the clone has no trace of the worktree's store, and so is another clone.
    pub(crate) fn require_lender(&self, worktree: &Worktree) -> Result<(), Error> {
        let reference = Held::Borrowed.reference(worktree);
        match worktree.store().is_none()
            || self.resolve(worktree, &reference)?.is_some()
            || self.branch_tip(worktree)?.is_some()
        {
            true => Ok(()),
            false => Err(Error::Unregistered {
                path: worktree.path.clone(),
                clone: worktree.clone.clone(),
            }),
        }
    }

    /// Deletes the worktree's store if it has one, and then all that the clone holds for it.
    pub(crate) fn discard_store(&self, worktree: &Worktree) -> Result<(), Error> {
        let GitStore { directory } = worktree.place_for_store();
        // Renamed first, so that a crash leaves a whole store or none.
        let discarded = worktree.beside_workspace("discarded");
        files::remove(&discarded)?;
        if files::exists(&directory)? {
            let _publishing = lock(&directory)?;
            fs::rename(&directory, &discarded).map_err(cannot("move", &directory))?;
            files::remove(&discarded)?;
        }
        files::remove(&worktree.outbox())?;
        if !worktree.common_directory.is_dir() {
            return Ok(());
        }
        git::stale_locks::wait_out(worktree);
        self.delete_references(worktree, &reference_prefix(worktree))
    }
}
