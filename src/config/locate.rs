//! Which config file a command uses.
//!
//! A config names commands that run unconfined, and an agent can write anything in its
//! workspace, so a file there is never picked up.

use std::path::{Path, PathBuf};

use crew_process::Environment;

use crate::paths::variable;
use crate::{Config, Document, Error, Paths, absolute_path};

pub const FILE_NAME: &str = "crew.config.jsonc";

const V1_NAMES: [&str; 4] = [
    "crew.config.ts",
    "crew.config.mjs",
    "crew.config.js",
    "crew.config.json",
];
const V1_PROJECT_NAMES: [&str; 7] = [
    ".crewrc",
    ".crewrc.json",
    ".crewrc.ts",
    ".config/crew.config.ts",
    ".config/crew.config.json",
    ".config/crewrc",
    ".config/crewrc.json",
];

impl Config {
    /// `$GROUNDCREW_CONFIG`, else the file in `current_directory`, else the global one.
    pub fn locate(environment: &Environment, current_directory: &Path) -> Result<PathBuf, Error> {
        let paths = Paths::from_environment(environment);
        if let Some(file) = Self::named_file(environment, current_directory) {
            return if !is_present(&file) {
                Err(Error::NamedFileMissing { file })
            } else if is_v1(&file) {
                Err(Error::OnlyV1 { file })
            } else {
                Ok(file)
            };
        }
        let local = current_directory.join(FILE_NAME);
        if is_present(&local) && !Self::is_in_task_workspace(&local, environment) {
            return Ok(local);
        }
        let expected = paths.config_file();
        if is_present(&expected) {
            return Ok(expected);
        }
        Err(match find_v1_config(environment, current_directory) {
            Some(file) => Error::OnlyV1 { file },
            None => Error::NotFound { expected },
        })
    }

    /// The file that `$GROUNDCREW_CONFIG` names, whether or not it exists.
    pub fn named_file(environment: &Environment, current_directory: &Path) -> Option<PathBuf> {
        let named = variable(environment, "GROUNDCREW_CONFIG")?;
        let home = Paths::from_environment(environment).home;
        Some(absolute_path(Path::new(named), current_directory, &home))
    }

    /// Whether an agent could have written `file`. The marker alone cannot tell, since the
    /// agent can delete it; the run records and the worktree directory are out of its reach.
    pub fn is_in_task_workspace(file: &Path, environment: &Environment) -> bool {
        let paths = Paths::from_environment(environment);
        let global = Self::load(&paths.config_file(), environment).ok();
        let workspaces: Vec<PathBuf> = recorded_workspaces(&paths)
            .chain(variable(environment, "GROUNDCREW_WORKSPACE").map(PathBuf::from))
            .chain(global.map(|config| config.worktree_directory()))
            .filter_map(|directory| directory.canonicalize().ok())
            .collect();
        // The file may be a link into a workspace, or a link that an agent put in one.
        [file.parent(), Some(file)]
            .into_iter()
            .filter_map(|path| path?.canonicalize().ok())
            .any(|path| {
                path.ancestors().any(|directory| {
                    directory.ends_with(".groundcrew/worktrees")
                        || is_present(&directory.join(".groundcrew/task.json"))
                        || workspaces.iter().any(|workspace| workspace == directory)
                })
            })
    }
}

/// The config that groundcrew v1 would use in `current_directory`.
pub fn find_v1_config(environment: &Environment, current_directory: &Path) -> Option<PathBuf> {
    let named = Config::named_file(environment, current_directory);
    if let Some(file) = named.filter(|file| file.is_file() && is_v1(file)) {
        return Some(file);
    }
    let mut candidates = Vec::new();
    for directory in current_directory.ancestors() {
        let names = V1_NAMES.iter().chain(&V1_PROJECT_NAMES);
        candidates.extend(names.map(|name| directory.join(name)));
        if is_present(&directory.join(".git")) {
            break;
        }
    }
    let global = Paths::from_environment(environment).config_directory;
    let names = V1_NAMES.iter().chain(&["config.ts"]);
    candidates.extend(names.map(|name| global.join(name)));
    candidates
        .into_iter()
        .find(|file| file.is_file() && !Config::is_in_task_workspace(file, environment))
}

fn is_v1(file: &Path) -> bool {
    match file.extension().and_then(|extension| extension.to_str()) {
        Some("ts" | "mjs" | "js") => true,
        Some("jsonc") => false,
        _ => Document::read(file)
            .is_ok_and(|document| document.value().pointer("/workspace/projectDir").is_some()),
    }
}

/// A dangling link counts, so that it is reported and not passed over for another config.
fn is_present(file: &Path) -> bool {
    file.symlink_metadata().is_ok()
}

fn recorded_workspaces(paths: &Paths) -> impl Iterator<Item = PathBuf> {
    let records = paths.runs_directory().read_dir().into_iter().flatten();
    records.filter_map(|entry| {
        let record = std::fs::read(entry.ok()?.path()).ok()?;
        let record: serde_json::Value = serde_json::from_slice(&record).ok()?;
        record["workspaceDirectory"].as_str().map(PathBuf::from)
    })
}
