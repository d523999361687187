//! Copies a worktree's Git LFS objects into its clone. They are plain files, named by their hashes.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::error::cannot;
use crate::store::reading;
use crate::{Error, Workspaces, Worktree};
use crew_durable::Directory;

impl Workspaces {
    pub(crate) fn large_file_storage(&self, repo: &Worktree) -> Result<PathBuf, Error> {
        let query = (self.git(&repo.clone)).arguments(["config", "--get", "lfs.storage"]);
        let storage = self.ask("find where large files are kept", query)?;
        Ok((repo.common_directory).join(storage.unwrap_or("lfs".into())))
    }

    /// Copies the Git LFS objects below `root` that the clone lacks.
    pub(super) fn import_large_files(&self, repo: &Worktree, root: &Path) -> Result<(), Error> {
        let objects = WalkDir::new(root.join("lfs/objects")).follow_root_links(false);
        let mut objects = objects.min_depth(3).into_iter().flatten().peekable();
        if objects.peek().is_none() {
            return Ok(());
        }
        let storage = self.large_file_storage(repo)?;
        for object in objects.filter(|entry| entry.file_type().is_file()) {
            let name = object.file_name().to_string_lossy();
            if reading::is_id(&name) {
                let relative = object.path().strip_prefix(root).unwrap_or(object.path());
                let copied = copy_large_file(root, relative, &name, &storage);
                copied.map_err(cannot("copy", object.path()))?;
            }
        }
        Ok(())
    }
}

/// The hash is that of the copy, which an agent cannot change. A file that does not match is left out.
fn copy_large_file(root: &Path, relative: &Path, hash: &str, storage: &Path) -> io::Result<()> {
    let directory = storage.join("objects").join(&hash[..2]).join(&hash[2..4]);
    if directory.join(hash).exists() {
        return Ok(());
    }
    let mut source = Directory::open(root)?.open_file(relative)?;
    // Git LFS clears this directory of what a crash leaves.
    fs::create_dir_all(storage.join("tmp"))?;
    let draft = storage.join(format!("tmp/{hash}-crew-{}", std::process::id()));
    let mut copy = (File::options().read(true).write(true).create(true))
        .truncate(true)
        .open(&draft)?;
    io::copy(&mut source, &mut copy)?;
    copy.rewind()?;
    let mut digest = Sha256::new();
    io::copy(&mut copy, &mut digest)?;
    if format!("{:x}", digest.finalize()) != hash {
        return fs::remove_file(draft);
    }
    copy.sync_all()?;
    fs::create_dir_all(&directory)?;
    fs::rename(draft, directory.join(hash))
}
