//! What the files on a repo's default branch say about its packages.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crew_config::Paths;
use crew_durable::FileLock;
use crew_types::Worktree;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::addresses::{Format, elements};
use super::{Ecosystem, Registry, place_for};
use crate::network::remotes::{is_link_local, remote_hosts, url_host};

const SAMPLES_KEPT: usize = 3;
/// Other projects' files lie in these, and name hosts that this one never uses.
const FOREIGN_DIRECTORIES: [&str; 5] = [
    "node_modules",
    "vendor",
    "fixtures",
    "__fixtures__",
    "testdata",
];

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Project {
    commit: String,
    /// Changes when the project's packages may have.
    pub fingerprint: String,
    pub(super) hosts: BTreeSet<String>,
    pub(super) registries: BTreeSet<Registry>,
    /// A few of its packages, by their paths in a registry. A private one may have no others.
    pub(super) samples: BTreeMap<Ecosystem, BTreeSet<String>>,
}

impl Project {
    /// Whether a file of a repo says anything about its packages.
    pub fn reads(path: &str) -> bool {
        Format::of(path).is_some() && !path.split('/').any(|it| FOREIGN_DIRECTORIES.contains(&it))
    }

    /// What was last learnt of the worktree's repo.
    pub fn saved(paths: &Paths, worktree: &Worktree) -> Self {
        Self::read(&Self::file(paths, worktree))
    }

    /// Learns from the base commit of `repo`, which no agent may have written, unless that has been
    /// done. `files` gives the paths and contents of what [`Self::reads`].
    pub fn learn<E: From<crew_durable::Error>>(
        paths: &Paths,
        repo: &Worktree,
        files: impl FnOnce() -> Result<Vec<(String, String)>, E>,
    ) -> Result<(), E> {
        let file = Self::file(paths, repo);
        let _alone = FileLock::acquire(&file.with_extension("lock"))?;
        if Self::read(&file).commit != repo.base_commit {
            crew_durable::write_json(&file, &Self::of(&repo.base_commit, &files()?))?;
        }
        Ok(())
    }

    fn file(paths: &Paths, worktree: &Worktree) -> PathBuf {
        place_for(worktree, &paths.cache_directory().join("projects")).with_extension("json")
    }

    fn read(file: &Path) -> Self {
        (crew_durable::read_json(file).ok().flatten()).unwrap_or_default()
    }

    fn of(commit: &str, files: &[(String, String)]) -> Self {
        let mut project = Self::default();
        let mut digest = Sha256::new();
        for (path, text) in files {
            let Some(format) = Format::of(path) else {
                continue;
            };
            digest.update(text);
            let samples = project.samples.entry(format.ecosystem).or_default();
            let room = SAMPLES_KEPT.saturating_sub(samples.len());
            samples.extend(samples_in(path, text).into_iter().take(room));
            for address in format
                .addresses(text)
                .iter()
                .filter(|it| !is_link_local(it))
            {
                match address.strip_prefix("git+") {
                    Some(remote) => project.hosts.extend(remote_hosts(remote)),
                    None => (project.hosts).extend(url_host(address.trim_start_matches("sparse+"))),
                }
                if format.names_registries || address.starts_with("sparse+") {
                    (project.registries).extend(Registry::new(format.ecosystem, address));
                }
            }
        }
        project.commit = commit.into();
        project.fingerprint = match files {
            [] => commit.into(),
            _ => format!("{:x}", digest.finalize()),
        };
        project
    }
}

fn samples_in(path: &str, text: &str) -> Vec<String> {
    let name = path.rsplit('/').next().unwrap_or_default();
    let before_version = |requirement: &str| {
        let mut parts = requirement.split(|it: char| !it.is_alphanumeric() && !"-_.".contains(it));
        let name = parts
            .next()
            .filter(|it| it.starts_with(char::is_alphanumeric))?;
        Some(name.to_lowercase().replace(['_', '.'], "-"))
    };
    match name {
        "package.json" => {
            let manifest: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
            let groups = ["dependencies", "devDependencies"].map(|it| manifest[it].as_object());
            let names = groups.into_iter().flatten().flat_map(|group| group.keys());
            names.map(|name| name.replace('/', "%2f")).collect()
        }
        "pyproject.toml" => {
            let lists = text.split("dependencies = [").skip(1);
            let firsts = lists.filter_map(|list| list.split(['"', '\'']).nth(1));
            firsts.filter_map(before_version).collect()
        }
        "go.sum" => {
            let download = |line: &str| match Vec::from_iter(line.split(' '))[..] {
                [module, version, _] if !version.ends_with("/go.mod") => {
                    Some(format!("{module}/@v/{version}.zip"))
                }
                _ => None,
            };
            text.lines().filter_map(download).collect()
        }
        "pom.xml" => {
            let download = |dependency: &str| {
                let part = |name| Some(elements(dependency, name).first()?.trim());
                let (group, name, version) =
                    (part("groupId")?, part("artifactId")?, part("version")?);
                let group = group.replace('.', "/");
                Some(format!("{group}/{name}/{version}/{name}-{version}.jar"))
            };
            (elements(text, "dependency")
                .into_iter()
                .filter_map(download))
            .collect()
        }
        _ if name.ends_with(".txt") || name.ends_with(".in") => {
            text.lines().filter_map(before_version).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn project(commit: &str, path: &str, text: &str) -> Project {
        Project::of(commit, &[(path.into(), text.into())])
    }

    #[test]
    fn a_git_dependency_brings_its_forge_and_a_link_local_address_nothing() {
        let text = "a @ git+ssh://git@forge.example/a\nb @ http://169.254.0.7/b.whl\n";
        let hosts = project("1", "requirements.txt", text).hosts;
        assert_eq!(Vec::from_iter(hosts), ["*.forge.example", "forge.example"]);
    }

    #[test]
    fn the_fingerprint_follows_the_packages_or_else_the_commit() {
        let fingerprint = |commit, text| project(commit, "yarn.lock", text).fingerprint;
        assert_eq!(fingerprint("1", "a"), fingerprint("2", "a"));
        assert_ne!(fingerprint("1", "a"), fingerprint("1", "b"));
        let [one, other] = ["1", "2"].map(|commit| Project::of(commit, &[]).fingerprint);
        assert_ne!(one, other);
    }

    #[test]
    fn samples_are_paths_in_a_registry() {
        for (path, text, sample) in [
            (
                "package.json",
                r#"{"devDependencies": {"@team/ui": "1"}}"#,
                "@team%2fui",
            ),
            (
                "pyproject.toml",
                "dependencies = [\n \"Team_Lib[x]>=1\",\n]",
                "team-lib",
            ),
            ("requirements.txt", "-i x\n# note\n\nlib==1", "lib"),
            (
                "go.sum",
                "a/b v1.0.0/go.mod h\na/b v1.0.0 h",
                "a/b/@v/v1.0.0.zip",
            ),
        ] {
            assert_eq!(samples_in(path, text), [sample]);
        }
    }
}
