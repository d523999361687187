//! Removing what sandboxes leave behind.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Removes a run's sandbox files once nothing runs in that sandbox. Links are removed, not followed, and read-only
/// directories, such as Go's module cache, are no obstacle. A missing directory is fine.
pub fn remove_files(directory: &Path) -> io::Result<()> {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mut pending = vec![directory.to_owned()];
            while let Some(next) = pending.pop() {
                fs::set_permissions(&next, fs::Permissions::from_mode(0o700))?;
                let entries = fs::read_dir(next)?.flatten();
                pending.extend(
                    entries
                        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                        .map(|entry| entry.path()),
                );
            }
            fs::remove_dir_all(directory)
        }
        result => result,
    }
}
