//! Appending to a log that several processes share.
//!
//! The file is opened for each line, so a writer never keeps one that was rotated or deleted.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub(crate) const ROTATION_SIZE: u64 = 10_000_000;

/// Counts the current file.
const FILES_KEPT: u32 = 3;

pub(crate) fn append(path: &Path, line: &[u8], rotation_size: u64) -> io::Result<()> {
    let mut file = open(path)?;
    if file.metadata()?.len() >= rotation_size && rotate(path, &file).is_ok() {
        file = open(path)?;
    }
    // One write in append mode, so lines of different processes never interleave.
    file.write_all(line)
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    // Without O_NONBLOCK, a pipe that nobody reads would hang every command.
    options
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NONBLOCK);
    options.open(path).or_else(|error| {
        let directory = path.parent().ok_or(error)?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory)?;
        options.open(path)
    })
}

fn rotate(path: &Path, full: &File) -> io::Result<()> {
    // Whoever holds the lock is rotating already; a stopped holder must not stall the others.
    full.try_lock()?;
    if fs::metadata(path)?.ino() == full.metadata()?.ino() {
        for age in (2..FILES_KEPT).rev() {
            let _ = fs::rename(numbered(path, age - 1), numbered(path, age));
        }
        fs::rename(path, numbered(path, 1))?;
    }
    Ok(())
}

fn numbered(path: &Path, age: u32) -> PathBuf {
    path.with_added_extension(age.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_that_race_through_a_rotation_lose_no_line() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log.jsonl");
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..100).for_each(|_| append(&path, b"123456789\n", 3000).unwrap()));
            }
        });
        let text: String = [path.clone(), numbered(&path, 1), numbered(&path, 2)]
            .iter()
            .filter_map(|file| fs::read_to_string(file).ok())
            .collect();
        assert!(numbered(&path, 1).exists());
        assert_eq!(text, "123456789\n".repeat(800));
    }

    #[test]
    fn only_the_newest_files_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log.jsonl");
        for line in ["a", "b", "c", "d"] {
            append(&path, line.as_bytes(), 1).unwrap();
        }
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 3);
        assert_eq!(fs::read_to_string(numbered(&path, 2)).unwrap(), "b");
    }
}
