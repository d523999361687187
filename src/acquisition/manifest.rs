//! `source.json`: what a bundle can do and what it needs. Unknown keys are ignored, because the
//! protocol may gain optional ones.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use crew_config::{Document, is_variable_name};
use crew_protocol::Event;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub protocol_version: i64,
    pub commands: Commands,
    /// The events that it wants beyond `claimed`, `progress` and `completed`.
    #[serde(default)]
    pub events: Vec<String>,
    /// The hosts of the remotes that its forge commands serve.
    #[serde(default)]
    pub forge_hosts: Vec<String>,
    /// Variables without which the source is not called.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// Variables that are passed, and kept secret, when they are set.
    #[serde(default)]
    pub optional_secrets: Vec<String>,
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
    #[serde(default)]
    pub network: Vec<String>,
    #[serde(default)]
    pub readable_paths: Vec<String>,
    #[serde(default)]
    pub writable_paths: Vec<String>,
    /// Programs that doctor looks for.
    #[serde(default)]
    pub prerequisites: Vec<String>,
}

/// Paths inside the bundle.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Commands {
    /// Only a bundle that is nothing but a forge lacks it.
    pub list: Option<PathBuf>,
    pub get: Option<PathBuf>,
    /// Gives a task's comments and files.
    pub brief: Option<PathBuf>,
    pub update: Option<PathBuf>,
    /// Takes the events that have queued up behind a call to `update`.
    pub update_many: Option<PathBuf>,
    pub open_pull_request: Option<PathBuf>,
    pub inspect_pull_request: Option<PathBuf>,
    pub merge_pull_request: Option<PathBuf>,
}

impl Commands {
    /// The commands that the bundle has, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        [
            ("list", self.list.as_ref()),
            ("get", self.get.as_ref()),
            ("brief", self.brief.as_ref()),
            ("update", self.update.as_ref()),
            ("updateMany", self.update_many.as_ref()),
            ("openPullRequest", self.open_pull_request.as_ref()),
            ("inspectPullRequest", self.inspect_pull_request.as_ref()),
            ("mergePullRequest", self.merge_pull_request.as_ref()),
        ]
        .into_iter()
        .filter_map(|(name, path)| Some((name, path?.as_path())))
    }

    pub fn serve_a_forge(&self) -> bool {
        self.open_pull_request.is_some()
            && self.inspect_pull_request.is_some()
            && self.merge_pull_request.is_some()
    }
}

impl Manifest {
    /// A bundle that was written before an event existed must never get it.
    pub fn wants(&self, event: &Event) -> bool {
        match event {
            Event::Claimed { .. } | Event::Progress { .. } | Event::Completed { .. } => true,
            Event::Landed { .. } => self.events.iter().any(|it| it == "landed"),
        }
    }

    /// Required and optional.
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        (self.secrets.iter().chain(&self.optional_secrets)).map(String::as_str)
    }

    pub(crate) fn read(document: &Document) -> Result<Self, crew_config::Error> {
        let manifest: Self = document.deserialize()?;
        if manifest.commands.list.is_none() && !manifest.commands.serve_a_forge() {
            let problem =
                "needs `list`, or all of openPullRequest, inspectPullRequest and mergePullRequest";
            return Err(document.invalid(&["commands"], problem));
        }
        for (name, path) in manifest.commands.iter() {
            let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            if path.file_name().is_none() || !path.components().all(inside) {
                let problem = "must be a relative path to a program inside the bundle";
                return Err(document.invalid(&["commands", name], problem));
            }
        }
        for (key, names) in [
            ("secrets", Vec::from_iter(&manifest.secrets)),
            (
                "optionalSecrets",
                Vec::from_iter(&manifest.optional_secrets),
            ),
            ("environment", manifest.environment.keys().collect()),
        ] {
            if !names.iter().all(|name| is_variable_name(name)) {
                // Not quoted: someone may have put the secret itself here.
                let problem = "takes variable names, made of letters, digits and _";
                return Err(document.invalid(&[key], problem));
            }
            if names.iter().any(|name| *name == crew_config::FLEET_URL) {
                return Err(document.invalid(&[key], crew_config::FLEET_URL_RULE));
            }
        }
        Ok(manifest)
    }
}
