//! How a sandbox sees a worktree and its store.
//!
//! The store's inner directory is mounted over its outer one, and the worktree's administrative directory on top. The
//! few files that lead git on the host to its settings stay read-only.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::linux::layout::Layout;
use crate::policy::PINNED;
use crate::{Error, GitGrant, Mount};

/// A sandbox's layout, and the grants that are part of it.
pub(crate) struct GitMounts {
    pub layout: Layout,
    grants: Vec<GitGrant>,
    /// Each pinned file, as it was when it was mounted.
    pinned: BTreeMap<PathBuf, Option<Stamp>>,
}

/// Tells a file from its replacement, which may reuse its inode.
type Stamp = (u64, i64, i64);

impl GitMounts {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            grants: Vec::new(),
            pinned: BTreeMap::new(),
        }
    }

    pub fn writable_worktrees(&self) -> impl Iterator<Item = &PathBuf> {
        let writable = self.grants.iter().filter(|grant| grant.writable);
        writable.flat_map(|grant| &grant.worktree)
    }

    /// `apply` gets the grant's mounts, parents first, before they are counted as made.
    pub fn admit(
        &mut self,
        grant: &GitGrant,
        apply: impl FnOnce(&[Mount]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let grant = self.layout.admit(grant)?;
        if self.grants.contains(&grant) {
            return Ok(());
        }
        let anchors = grant.worktree.iter().map(|it| self.layout.anchors(it));
        let mut mounts = Vec::from_iter(anchors.flatten());
        mounts.extend(mounts_of(&grant)?);
        if grant.writable {
            for file in PINNED.map(|name| grant.administrative_directory.join(name)) {
                if file.is_symlink() {
                    return Err(Error::PlantedLink(file));
                }
                mounts.push(Mount::read_only(&file, &file));
                self.pinned.insert(file.clone(), stamp(&file));
            }
        }
        apply(&mounts)?;
        (mounts.iter()).try_for_each(|mount| self.layout.mount(mount))?;
        self.grants.push(grant);
        Ok(())
    }

    /// A mount on a file vanishes when the host renames another over it, as `git config --worktree` does.
    pub fn pin_again(
        &mut self,
        apply: impl Fn(&[Mount]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for (file, pinned) in &mut self.pinned {
            let current = stamp(file);
            if current != *pinned && current.is_some() {
                apply(&[Mount::read_only(file, file)])?;
                *pinned = current;
            }
        }
        Ok(())
    }
}

fn mounts_of(grant: &GitGrant) -> Result<Vec<Mount>, Error> {
    let show = |source: &Path, target: &Path| Mount {
        source: source.into(),
        target: target.into(),
        writable: grant.writable,
    };
    let (common, administrative) = (&grant.common_directory, &grant.administrative_directory);
    let mut mounts = Vec::from_iter(grant.worktree.iter().map(|it| show(it, it)));
    let Some(store) = grant.store()? else {
        mounts.push(show(common, common));
        return Ok(mounts);
    };
    mounts.push(show(&store.inner(), common));
    if grant.writable {
        // As a mount it cannot be swapped for a link while another sandbox of the task is being set up.
        let name = "worktrees";
        mounts.push(show(&store.inner().join(name), &common.join(name)));
        // A copy, since an agent that is running meanwhile could swap the original for a link to anything.
        let pointer = |worktree: &PathBuf| Mount::read_only(store.pointer(), worktree.join(".git"));
        mounts.extend(grant.worktree.iter().map(pointer));
    }
    mounts.push(show(administrative, administrative));
    Ok(mounts)
}

fn stamp(file: &Path) -> Option<Stamp> {
    let metadata = file.symlink_metadata().ok()?;
    Some((metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
}
