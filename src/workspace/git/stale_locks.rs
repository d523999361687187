//! Removes the locks that a killed git has left on a task's own references.
//!
//! Git holds such a lock for milliseconds, and never breaks one. Nothing says whose it is, so its
//! age decides.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::{Worktree, files, store};

/// For a start or a removal, which would otherwise fail.
const SHORT: Duration = Duration::from_secs(3);
/// For a publication, which is tried again anyway.
const LONG: Duration = Duration::from_secs(60);

/// Waits for each lock to go, and removes it once it is a few seconds old.
pub(crate) fn wait_out(worktree: &Worktree) {
    let began = Instant::now();
    for lock in locks(worktree) {
        while age(&lock).is_some_and(|age| age.max(began.elapsed()) < SHORT) {
            sleep(Duration::from_millis(50));
        }
        if age(&lock).is_some() {
            let _ = fs::remove_file(lock);
        }
    }
}

pub(crate) fn clear_old(worktree: &Worktree) {
    for lock in locks(worktree) {
        if age(&lock).is_some_and(|age| age >= LONG) {
            let _ = fs::remove_file(lock);
        }
    }
}

fn locks(worktree: &Worktree) -> Vec<PathBuf> {
    let common = &worktree.common_directory;
    let mut locks = files::children(&common.join(store::reference_prefix(worktree)));
    locks.retain(|path| path.extension().is_some_and(|it| it == "lock"));
    locks.extend((worktree.branch_reference()).map(|name| common.join(format!("{name}.lock"))));
    locks
}

fn age(lock: &Path) -> Option<Duration> {
    let modified = lock.symlink_metadata().ok()?.modified().ok()?;
    Some(modified.elapsed().unwrap_or_default())
}
