//! The settings that a repo carries itself.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Error, RepositorySettings, Workspaces, Worktree};

const FILE: &str = ".groundcrew/config.json";

/// `.groundcrew/config.json`. Keys that other tools or later versions add are ignored.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RepositoryConfig {
    hooks: Hooks,
    verify_commands: Option<Vec<String>>,
    #[serde(flatten)]
    ignored: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hooks {
    prepare_worktree: Option<String>,
    #[serde(flatten)]
    ignored: BTreeMap<String, IgnoredAny>,
}

impl Workspaces {
    /// The settings in force for a worktree: its repo's `.groundcrew/config.json` as of the
    /// trusted commit, so that an agent's edits do not count, then the per-repo settings, then the
    /// workspace-wide ones.
    pub fn repository_settings(&self, worktree: &Worktree) -> Result<RepositorySettings, Error> {
        let configured = self.settings.for_repository(&worktree.repo);
        let own = parse(
            worktree,
            self.read_file(worktree, worktree.trusted_commit(), FILE)?,
        )?;
        Ok(RepositorySettings {
            prepare_worktree: own.hooks.prepare_worktree.or(configured.prepare_worktree),
            verify_commands: own.verify_commands.or(configured.verify_commands),
            ..configured
        })
    }

    /// Sentences about what the user has written in that file, and is not in effect.
    pub fn unused_repository_settings(&self, worktree: &Worktree) -> Result<Vec<String>, Error> {
        let committed = self.read_file(worktree, worktree.trusted_commit(), FILE)?;
        let checkout = self.checkout_of_clone(worktree)?;
        let edited = checkout.and_then(|it| std::fs::read(it.join(FILE)).ok());
        let mut sentences = Vec::new();
        if edited.is_some() && edited != committed {
            let branch = &worktree.default_branch;
            sentences.push(format!(
                "{FILE} in your clone differs from the one on {branch}, which is used; commit and push your changes"
            ));
        }
        let own = parse(worktree, committed)?;
        let of_hooks = own
            .hooks
            .ignored
            .into_keys()
            .map(|it| format!("hooks.{it}"));
        let mut ignored = Vec::from_iter(of_hooks.chain(own.ignored.into_keys()));
        ignored.retain(|key| !["$schema", "version"].contains(&key.as_str()));
        if !ignored.is_empty() {
            let ignored = ignored.join(", ");
            sentences.push(format!(
                "{FILE} has {ignored}, which crew ignores; it reads hooks.prepareWorktree and verifyCommands"
            ));
        }
        Ok(sentences)
    }
}

fn parse(worktree: &Worktree, file: Option<Vec<u8>>) -> Result<RepositoryConfig, Error> {
    let file = file.unwrap_or_else(|| b"{}".into());
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file);
    serde_json::from_slice(file).map_err(|cause| Error::RepositoryConfig {
        repo: worktree.repo.clone(),
        cause: cause.to_string(),
    })
}
