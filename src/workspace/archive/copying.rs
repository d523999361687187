//! Getting a workspace's files into an archive on another file system, where they may not fit.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crew_durable::fault_point;
use nix::sys::statvfs::statvfs;

use crate::archive::git_data::{self, GitData};
use crate::archive::{Contents, FILES, GIT, MODULES, Manifest, REPOSITORIES};
use crate::error::{Error, cannot, unreadable};
use crate::files::{self, Size};
use crew_durable::Directory;

/// Left free for records and logs, without which nothing can start. A small disk keeps a tenth.
const RESERVE: u64 = 32 << 20;

/// A tree that the archive keeps as plain files.
pub(crate) struct Part {
    from: PathBuf,
    to: PathBuf,
    /// Paths below `from` that git holds, or that are another part.
    skipped: Vec<PathBuf>,
}

/// What the archive keeps of the workspace, which is now at `root`.
pub(crate) fn parts(manifest: &Manifest, root: &Path, archive: &Path) -> Result<Vec<Part>, Error> {
    let (mut parts, mut skipped) = (Vec::new(), Vec::new());
    let mut keep = |from, to, skipped| parts.push(Part { from, to, skipped });
    for saved in &manifest.worktrees {
        let (worktree, relative) = (&saved.worktree, saved.worktree.relative_path());
        let path = root.join(relative);
        if saved.has_git_data_to_move() {
            let place = git_data::place_in(archive, worktree);
            keep(
                git_data::directory(worktree),
                place,
                git_data::left_out(worktree),
            );
            if saved.keeps_modules {
                let modules = worktree.administrative_directory.join(MODULES);
                keep(
                    modules,
                    archive.join(MODULES).join(&worktree.repo),
                    Vec::new(),
                );
            }
        }
        match saved.contents {
            Contents::InGit => {
                for nested in &saved.nested {
                    if is_real_directory(root, &relative.join(nested))? {
                        let kept = archive.join(REPOSITORIES).join(&worktree.repo);
                        keep(path.join(nested), kept.join(nested), Vec::new());
                    }
                }
                skipped.push(path);
            }
            Contents::Whole(_) if !files::is_directory(&path.join(".git")) => {
                skipped.push(path.join(".git"));
            }
            Contents::Whole(_) | Contents::Gone => {}
        }
    }
    if !skipped.iter().any(|path| path == root) {
        let (from, to) = (root.to_owned(), archive.join(FILES));
        parts.push(Part { from, to, skipped });
    }
    Ok(parts)
}

/// Whether `relative` is a directory below `root` that is reached without a symbolic link.
pub(crate) fn is_real_directory(root: &Path, relative: &Path) -> Result<bool, Error> {
    match Directory::open(root).and_then(|root| root.descend(relative)) {
        Ok(_) => Ok(true),
        Err(cause) if Directory::found_none(&cause) => Ok(false),
        Err(cause) => Err(unreadable(&root.join(relative))(cause)),
    }
}

/// Fails unless every part can be read, and those that must be copied fit. It writes nothing.
pub(crate) fn check(parts: &[Part], archive: &Path) -> Result<(), Error> {
    let mut needed = Size::default();
    for part in parts {
        let size = files::measure(&part.from, &part.skipped)?;
        if must_copy(&part.from, archive)? {
            needed.bytes += size.bytes;
            needed.entries += size.entries;
        }
    }
    require_room(needed, archive)
}

/// Copies the parts that a rename cannot bring into the archive.
pub(crate) fn copy_ahead(parts: &[Part], archive: &Path) -> Result<(), Error> {
    for Part { from, to, skipped } in parts {
        if must_copy(from, archive)? {
            let mut above = to.ancestors().skip(1).filter(|it| it.starts_with(archive));
            files::create_directory(files::parent(to))
                .and_then(|()| files::copy_except(from, to, skipped))
                .and_then(|()| above.try_for_each(files::sync))
                .map_err(|cause| copy_failed(archive, cause))?;
            fault_point("archive_files_copied");
        }
    }
    Ok(())
}

/// Removes everything that the archive keeps as plain files.
pub(crate) fn discard(archive: &Path) -> Result<(), Error> {
    ([FILES, REPOSITORIES, MODULES, GIT].iter())
        .try_for_each(|part| files::remove(&archive.join(part)))
}

/// [`discard`], but for git data that could not be restored.
pub(crate) fn discard_restored(manifest: &Manifest, archive: &Path) -> Result<(), Error> {
    match (manifest.worktrees.iter()).any(|saved| saved.git_data == GitData::Damaged) {
        true => ([FILES, REPOSITORIES, MODULES].iter())
            .try_for_each(|part| files::remove(&archive.join(part))),
        false => discard(archive),
    }
}

/// Moves a tree, across file systems too. `to` appears whole or not at all, so a repeat after a
/// crash knows what is left to do.
pub(crate) fn transfer(from: &Path, to: &Path) -> Result<(), Error> {
    let (directory, partial) = (files::parent(to), files::hidden_sibling(to, "partial"));
    files::remove(&partial)?;
    if !files::exists(from)? {
        return Ok(());
    }
    if !files::exists(to)? {
        files::create_directory(directory)?;
        match fs::rename(from, to) {
            Err(cause) if cause.kind() == ErrorKind::CrossesDevices => {
                require_room(files::measure(from, &[])?, directory)?;
                let copied = files::copy(from, &partial)
                    .and_then(|()| fs::rename(&partial, to).map_err(cannot("create", to)));
                if let Err(cause) = copied {
                    files::remove(&partial)?;
                    return Err(copy_failed(directory, cause));
                }
            }
            renamed => renamed.map_err(cannot("move", from))?,
        }
        files::sync(directory)?;
    }
    files::remove(from)
}

fn copy_failed(archive: &Path, cause: Error) -> Error {
    let (archive, cause) = (archive.into(), Box::new(cause));
    Error::CopyFailed { archive, cause }
}

fn must_copy(from: &Path, archive: &Path) -> Result<bool, Error> {
    if !files::exists(from)? {
        return Ok(false);
    }
    let device = |path: &Path| path.metadata().map(|it| it.dev()).map_err(unreadable(path));
    let directory = files::parent(from);
    // Two mounts of one disk share a device. Linux refuses a rename between them even before it
    // looks for the file, so renaming one that does not exist tells them apart.
    const NOTHING: &str = ".crew-no-such-file";
    let renamed = || fs::rename(archive.join(NOTHING), directory.join(NOTHING));
    Ok(device(directory)? != device(archive)?
        || renamed().is_err_and(|cause| cause.kind() == ErrorKind::CrossesDevices))
}

fn require_room(needed: Size, directory: &Path) -> Result<(), Error> {
    if needed.entries == 0 {
        return Ok(());
    }
    let disk = statvfs(directory).map_err(cannot("measure the disk of", directory))?;
    // These types are narrower on some systems.
    #[allow(clippy::unnecessary_cast)]
    let size = |blocks, entries| Size {
        bytes: (blocks as u64).saturating_mul(disk.fragment_size() as u64),
        entries: entries as u64,
    };
    let total = size(disk.blocks(), disk.files());
    let free = size(disk.blocks_available(), disk.files_available());
    match fits(needed, free, total) {
        true => Ok(()),
        false => Err(Error::NoRoom {
            bytes: needed.bytes,
        }),
    }
}

/// A file system reports a total of zero for what it does not limit.
fn fits(needed: Size, free: Size, total: Size) -> bool {
    let has_room = |needed: u64, free: u64, total: u64, reserve: u64| {
        total == 0 || needed.saturating_add(reserve.min(total / 10)) <= free
    };
    has_room(needed.bytes, free.bytes, total.bytes, RESERVE)
        && has_room(needed.entries, free.entries, total.entries, 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_fits_if_it_leaves_the_reserve_of_bytes_and_of_entries() {
        const MIB: u64 = 1 << 20;
        let size = |(bytes, entries)| Size { bytes, entries };
        for (needed, free, total, expected) in [
            ((68 * MIB, 1), (100 * MIB, 0), (1000 * MIB, 0), true),
            ((69 * MIB, 1), (100 * MIB, 0), (1000 * MIB, 0), false),
            ((9 * MIB, 1), (10 * MIB, 0), (10 * MIB, 0), true),
            ((1, 95), (10 * MIB, 100), (10 * MIB, 100), false),
            ((MIB, 1), (0, 0), (0, 0), true),
        ] {
            let fits = fits(size(needed), size(free), size(total));
            assert_eq!(fits, expected, "{needed:?} in {free:?}");
        }
    }
}
