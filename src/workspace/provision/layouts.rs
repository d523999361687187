//! How clones lie under the base directory: at which depth, bare or not, and behind links.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::Repository;

/// How many directories a name may leave out: a host's and an owner's.
const IMPLIED_DIRECTORIES: usize = 2;

/// The full name of each clone under `base`, sorted.
pub fn clones_under(base: &Path, worktree_directory: Option<&Path>) -> Vec<String> {
    let children = |parent: String| {
        let visible = names(&base.join(&parent)).filter(|name| !name.starts_with('.'));
        Vec::from_iter(
            visible.map(|name| match is_bare(&base.join(&parent).join(&name)) {
                true => format!("{parent}{}", name.trim_end_matches(".git")),
                false => format!("{parent}{name}"),
            }),
        )
    };
    let names = parents_by_depth(base).flatten().flat_map(children);
    let clones = names.filter(|name| clone_named(base, worktree_directory, name).is_some());
    BTreeSet::from_iter(clones).into_iter().collect()
}

/// The directories that may hold clones, as `""`, then each `owner/`, then each `host/owner/`.
pub(super) fn parents_by_depth(base: &Path) -> impl Iterator<Item = Vec<String>> {
    let mut parents = vec![String::new()];
    (0..=IMPLIED_DIRECTORIES).map(move |depth| {
        let children = |parent: &String| {
            let visible = names(&base.join(parent)).filter(|name| !name.starts_with('.'));
            Vec::from_iter(visible.map(|name| format!("{parent}{name}/")))
        };
        if depth > 0 {
            parents = parents.iter().flat_map(children).collect();
            parents.retain(|it| base.join(it).is_dir() && clone_in(&base.join(it)).is_none());
        }
        parents.clone()
    })
}

/// A link on the way is the user's own and is followed, since no name leads into a clone or a workspace.
pub(super) fn clone_named(
    base: &Path,
    worktree_directory: Option<&Path>,
    name: &str,
) -> Option<Repository> {
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | ".." | ".git" | ".bare" | ".groundcrew")
            && !part.contains(char::is_control)
    };
    if !name.split('/').all(is_plain) {
        return None;
    }
    let directory = base.join(name);
    let bare = Some(base.join(format!("{name}.git"))).filter(|it| is_bare(it));
    let clone = clone_in(&directory).or(bare)?;
    let workspaces = worktree_directory.and_then(|it| it.canonicalize().ok());
    let is_in_workspace = |path: &Path| {
        let real = path.canonicalize().unwrap_or_default();
        workspaces
            .as_ref()
            .is_some_and(|root| real.starts_with(root) && !base.starts_with(root))
    };
    let mut above = directory.ancestors().skip(1).take_while(|it| *it != base);
    // A clone inside a clone would put one worktree inside another.
    let is_nested = above.any(|it| clone_in(it).is_some() || is_in_workspace(it));
    (!is_nested && !is_in_workspace(&clone)).then(|| Repository {
        name: name.into(),
        clone,
    })
}

/// The directory from which git finds the clone that `directory` is or holds.
fn clone_in(directory: &Path) -> Option<PathBuf> {
    match directory.join(".git").exists() {
        true => Some(directory.into()),
        false => Some(directory.join(".bare")).filter(|it| is_bare(it)),
    }
}

fn is_bare(directory: &Path) -> bool {
    directory.join("HEAD").is_file() && directory.join("objects").is_dir()
}

pub(super) fn names(directory: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}
