//! File access that panics with the path, and writes that a concurrent reader never sees half done.

use serde_json::Value;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// A path as text, for arguments and comparisons.
pub fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().display().to_string()
}

/// The text of a file that must exist.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    match fs::read_to_string(&path) {
        Ok(content) => content,
        Err(error) => panic!("cannot read {}: {error}", text(path)),
    }
}

/// A JSON file, or `None` if there is no such file.
#[track_caller]
pub fn read_json(path: impl AsRef<Path>) -> Option<Value> {
    match serde_json::from_slice(&fs::read(&path).ok()?) {
        Ok(value) => Some(value),
        Err(error) => panic!("{} is not JSON: {error}", text(path)),
    }
}

/// The finished lines of a JSON-lines file; none if there is no such file.
pub fn read_json_lines(path: impl AsRef<Path>) -> Vec<Value> {
    fs::read_to_string(&path)
        .unwrap_or_default()
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| {
            serde_json::from_str(line)
                .unwrap_or_else(|error| panic!("{}: {error}: {line}", text(&path)))
        })
        .collect()
}

/// Whether some process holds the file's `flock`. Looking is shared, as crew's own looking is.
pub(crate) fn is_locked(path: &Path) -> bool {
    fs::File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// Replaces a file in one step, making its directory.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    replace(path.as_ref(), content.as_ref(), 0o644);
}

/// Like [`write`], for a program.
pub fn write_executable(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    replace(path.as_ref(), content.as_ref(), 0o755);
}

fn replace(path: &Path, content: &[u8], mode: u32) {
    let attempt = || -> std::io::Result<()> {
        let directory = path.parent().expect("a file has a directory");
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(content)?;
        // Another test's child shares this descriptor until its exec, and a file that is open for
        // writing cannot be run. The lock lasts until the last copy has closed.
        file.as_file().lock()?;
        let closed = file.into_temp_path();
        fs::File::open(&closed)?.lock_shared()?;
        fs::set_permissions(&closed, fs::Permissions::from_mode(mode))?;
        Ok(closed.persist(path)?)
    };
    attempt().unwrap_or_else(|error| panic!("cannot write {}: {error}", text(path)));
}

/// Changes a JSON file by a merge patch: objects merge, `null` removes, anything else replaces.
pub(crate) fn patch_json(path: &Path, patch: Value) {
    let mut value = read_json(path).unwrap_or_default();
    merge(&mut value, patch);
    write(path, format!("{value:#}\n"));
}

pub(crate) fn merge(target: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else {
        *target = patch;
        return;
    };
    if !target.is_object() {
        *target = serde_json::json!({});
    }
    let fields = target.as_object_mut().expect("just made an object");
    for (key, change) in changes {
        if change.is_null() {
            fields.remove(&key);
        } else {
            merge(fields.entry(key).or_insert(Value::Null), change);
        }
    }
}
