//! What a clone's own settings and hooks point to outside its git directory.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::store::configuration::Setting;
use crate::store::draft::settings_file;
use crate::{Worktree, files, git};

const FILE_KEYS: [&str; 7] = [
    "core.excludesfile",
    "core.attributesfile",
    "commit.template",
    "blame.ignorerevsfile",
    "mailmap.file",
    "diff.orderfile",
    "http.sslcainfo",
];
/// The sections whose values are commands.
const COMMAND_SECTIONS: [&str; 5] = ["filter.", "diff.", "merge.", "alias.", "hook."];
/// A larger hook is a compiled program.
const LARGEST_SCRIPT: u64 = 64 << 10;

/// The files that the settings name, the hooks, and the programs that either runs by a full path.
/// They are read from the clone, and from crew's own copy of the clone's settings. The files that the
/// clone has checked out get no say, since they may be of an agent's branch.
pub fn named_paths(worktree: &Worktree, home: Option<&Path>) -> Vec<PathBuf> {
    let Some(store) = worktree.store() else {
        return Vec::new();
    };
    let is_checked_out = |path: &Path| {
        let [clone, common] = [&worktree.clone, &worktree.common_directory]
            .map(|it| it.canonicalize().unwrap_or_default());
        path.canonicalize()
            .is_ok_and(|real| real.starts_with(clone) && !real.starts_with(common))
    };
    let is_checked_out_link =
        |path: &Path| path.is_symlink() && is_checked_out(files::parent(path));
    let mut named = Vec::new();
    let mut hooks = worktree.common_directory.join("hooks");
    let listing = fs::read(settings_file(&store)).unwrap_or_default();
    for Setting { key, value } in git::entries(&listing).map(Setting::parse) {
        if key == "core.hookspath" {
            // A relative one is in the worktree.
            hooks = full_path(&value, home).unwrap_or_default();
            named.push(hooks.clone());
        } else if FILE_KEYS.contains(&key.as_str()) {
            named.extend(full_path(&value, home).filter(|it| !is_checked_out_link(it)));
        } else if COMMAND_SECTIONS.iter().any(|it| key.starts_with(it)) {
            named.extend(programs_in(&value.to_string_lossy(), home));
        }
    }
    for hook in files::children(&hooks) {
        if hook.extension().is_some_and(|it| it == "sample") {
            continue;
        }
        if let Some(target) = target_among_scripts(worktree, &hook) {
            named.push(files::parent(&target).into());
        } else if hook.is_symlink() && named.contains(&hooks) && !is_checked_out_link(&hook) {
            named.push(hook.clone());
        }
        if hook
            .metadata()
            .is_ok_and(|it| it.is_file() && it.len() < LARGEST_SCRIPT)
            && !is_checked_out(&hook)
        {
            named.extend(programs_in(
                &git::text(&fs::read(hook).unwrap_or_default()),
                home,
            ));
        }
    }
    named.retain(|path| path.exists());
    named
}

/// Where a hook leads, if it is a link to a file in a subdirectory of the clone. Such a script may
/// well read its neighbours. The clone's top directory is never shown, since secrets lie there.
pub(super) fn target_among_scripts(worktree: &Worktree, hook: &Path) -> Option<PathBuf> {
    let target = hook.is_symlink().then(|| hook.canonicalize().ok())??;
    let inside = target
        .strip_prefix(worktree.clone.canonicalize().ok()?)
        .ok()?;
    let is_script = target.is_file() && !target.starts_with(&worktree.common_directory);
    (is_script && inside.components().count() > 1).then_some(target)
}

fn full_path(written: &OsStr, home: Option<&Path>) -> Option<PathBuf> {
    let path = Path::new(written);
    let mut in_home = ["~", "$HOME", "${HOME}"].into_iter();
    match in_home.find_map(|it| path.strip_prefix(it).ok()) {
        Some(rest) => Some(home?.join(rest)),
        None => path.is_absolute().then(|| path.into()),
    }
}

/// The executable files among the words of a shell script, quoted or not.
fn programs_in(script: &str, home: Option<&Path>) -> Vec<PathBuf> {
    let is_quote = |character: char| "\"'\n".contains(character);
    let is_break = |character: char| character.is_whitespace() || "!=;()`\"'".contains(character);
    let words = script.split(is_quote).chain(script.split(is_break));
    let paths = words.filter_map(|word| full_path(word.as_ref(), home));
    let is_program = |it: fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
    Vec::from_iter(paths.filter(|path| path.metadata().is_ok_and(is_program)))
}
