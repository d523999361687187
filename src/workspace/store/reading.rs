//! A store's references and logs, read as plain text and through no link.
//!
//! A store always keeps its references in files. What is read here is only the agent's word for
//! which objects to ask for: the clone checks them when they arrive.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use crew_types::GitStore;
use walkdir::WalkDir;

use crate::error::unreadable;
use crate::store::SHARED;
use crate::{Error, Worktree};
use crew_durable::Directory;

/// Enough for the packed references of a very large clone.
const LARGEST_FILE: u64 = 256 << 20;
/// Git follows no longer chain of symbolic references.
const LONGEST_CHAIN: usize = 5;

/// Where a store's task branch and HEAD are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tips {
    pub branch: Option<String>,
    /// `None` when HEAD is detached.
    pub head_branch: Option<String>,
    pub head: Option<String>,
}

/// One line of a reflog.
pub(crate) struct Logged {
    pub before: String,
    pub after: String,
    pub message: String,
}

pub(crate) fn is_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The text of a regular file below `root`. `None` if there is anything else, or nothing.
pub(crate) fn text(root: &Path, relative: &str) -> Result<Option<String>, Error> {
    match Directory::open(root).and_then(|root| root.read_below(relative.as_ref(), LARGEST_FILE)) {
        Ok(contents) => Ok(Some(String::from_utf8_lossy(&contents).into_owned())),
        Err(cause) if is_no_file(&cause) => Ok(None),
        Err(cause) => Err(unreadable(&root.join(relative))(cause)),
    }
}

fn is_no_file(cause: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidFilename, InvalidInput};
    Directory::found_none(cause)
        || matches!(cause.kind(), InvalidData | InvalidFilename | InvalidInput)
}

/// Oldest first.
pub(crate) fn log(root: &Path, relative: &str) -> Result<Vec<Logged>, Error> {
    let entry = |line: &str| {
        let mut ids = line.split(' ').take(2).filter(|id| is_id(id));
        Some(Logged {
            before: ids.next()?.into(),
            after: ids.next()?.into(),
            message: line.split_once('\t').unwrap_or_default().1.into(),
        })
    };
    let log = text(root, relative)?.unwrap_or_default();
    Ok(log.lines().filter_map(entry).collect())
}

/// `store` and `administrative_directory` are the worktree's, or their copies in an archive.
pub(crate) fn tips(
    worktree: &Worktree,
    store: &GitStore,
    administrative_directory: &Path,
) -> Result<Tips, Error> {
    let inner = store.inner();
    let head = text(administrative_directory, "HEAD")?.unwrap_or_default();
    let head_branch = head.trim().strip_prefix("ref: refs/heads/");
    let is_whole = SHARED.iter().all(|name| !inner.join(name).is_symlink())
        && ["objects", "refs"]
            .iter()
            .all(|name| inner.join(name).is_dir());
    if !is_whole || (head_branch.is_none() && !is_id(head.trim())) {
        return Err(Error::Git {
            action: format!("read the git data of {}", worktree.repo),
            cause: format!(
                "its store at {} is damaged. The task branch in the clone has what was committed, and `crew cleanup <task> --force` archives the rest",
                store.directory.display()
            ),
        });
    }
    let branch = match worktree.branch_reference() {
        Some(name) => resolve(store, &name)?,
        None => None,
    };
    Ok(Tips {
        head_branch: head_branch.map(String::from),
        // Read once, so that a commit in between cannot make the two differ.
        head: match head_branch.is_some() && head_branch == worktree.branch.as_deref() {
            true => branch.clone(),
            false => follow(&inner, head)?,
        },
        branch,
    })
}

pub(super) fn resolve(store: &GitStore, name: &str) -> Result<Option<String>, Error> {
    follow(&store.inner(), format!("ref: {name}"))
}

/// The id that the contents of a reference lead to. The loose file comes first, because git writes
/// the packed one before it deletes that.
fn follow(inner: &Path, mut contents: String) -> Result<Option<String>, Error> {
    for _ in 0..LONGEST_CHAIN {
        let Some(name) = contents.trim().strip_prefix("ref: ") else {
            break;
        };
        contents = match text(inner, name)? {
            Some(loose) => loose,
            None => {
                let packed = text(inner, "packed-refs")?.unwrap_or_default();
                let found = pairs(&packed).find(|(_, packed)| *packed == name);
                found.unwrap_or_default().0.into()
            }
        };
    }
    Ok(Some(contents.trim().to_owned()).filter(|id| is_id(id)))
}

/// The id and the name on each line that has both.
fn pairs(listing: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = listing.lines().filter_map(|line| line.split_once(' '));
    pairs.filter(|(id, _)| is_id(id))
}

/// The id of each reference by its full name. Symbolic ones are left out.
pub(crate) fn references(store: &GitStore) -> Result<BTreeMap<String, String>, Error> {
    let inner = store.inner();
    let mut found = BTreeMap::new();
    let loose = WalkDir::new(inner.join("refs")).follow_root_links(false);
    for entry in loose.into_iter().flatten() {
        let name = entry
            .path()
            .strip_prefix(&inner)
            .ok()
            .and_then(Path::to_str);
        if let Some(name) = name.filter(|name| git2::Reference::is_valid_name(name))
            && let Some(contents) = text(&inner, name)?
            && is_id(contents.trim())
        {
            found.insert(name.to_owned(), contents.trim().to_owned());
        }
    }
    let packed = text(&inner, "packed-refs")?.unwrap_or_default();
    for (id, name) in pairs(&packed).filter(|(_, name)| git2::Reference::is_valid_name(name)) {
        found.entry(name.into()).or_insert_with(|| id.into());
    }
    Ok(found)
}
