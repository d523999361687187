//! Reinstalls crew from where it came. This decides what to install; `install.sh` installs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crew_config::Paths;
use crew_process::{Cancellation, Environment, Invocation};
use semver::Version;

use crate::SCHEMA_FILE;

const INSTALLER: &str = include_str!("../../install.sh");

#[derive(Debug, thiserror::Error)]
pub enum UpgradeError {
    #[error("this crew was installed by neither install.sh nor `cargo install`, so its origin is unknown; run install.sh to replace {}", .0.display())]
    UnknownOrigin(PathBuf),
    #[error("`{0}` is not a version; write one like 5.1.0, or 6 for the newest 6.x.y")]
    NotAVersion(String),
    #[error(
        "cannot look for versions ({problem}); run install.sh with --from to install from somewhere other than {origin}"
    )]
    Unreachable { origin: String, problem: String },
    #[error("{origin} has no version {wanted}; it has: {available}")]
    NoSuchVersion {
        origin: String,
        wanted: String,
        available: String,
    },
    #[error("crew was not replaced: {0}")]
    Installer(String),
}

/// What `crew upgrade` is about to do.
#[derive(Debug)]
pub struct Upgrade {
    /// `None` when the installed version is the newest of its major version.
    pub install: Option<Install>,
    /// A newer major version, which is installed only when named.
    pub held_back: Option<Version>,
}

#[derive(Debug)]
pub struct Install {
    /// What is passed to `install.sh --from`.
    pub from: String,
    reference: Option<String>,
    expected: String,
    prefix: PathBuf,
}

enum Origin {
    Directory(String),
    Git(String),
    Archive(String),
}

/// A version on offer, and the tag or archive that holds it.
type Release = (Version, String);

impl Upgrade {
    pub fn plan(
        binary: &Path,
        current: &Version,
        named: Option<&str>,
        environment: &Environment,
    ) -> Result<Self, UpgradeError> {
        let unknown = || UpgradeError::UnknownOrigin(binary.to_owned());
        let prefix = binary
            .ancestors()
            .nth(2)
            .filter(|_| binary.ends_with("bin/crew"))
            .ok_or_else(unknown)?;
        let origin = Origin::of(prefix).ok_or_else(unknown)?;
        let expected = match named.map(|named| named.trim_start_matches('v')) {
            None => current.major.to_string(),
            Some(named)
                if named.splitn(2, '.').all(|part| part.parse::<u64>().is_ok())
                    || Version::parse(named).is_ok() =>
            {
                named.to_owned()
            }
            Some(named) => return Err(UpgradeError::NotAVersion(named.to_owned())),
        };

        let mut releases = origin.releases(environment)?;
        releases.retain(|(version, _)| version.pre.is_empty() || version.to_string() == expected);
        releases.sort();
        let newest = releases
            .iter()
            .rfind(|(version, _)| format!("{version}.").starts_with(&format!("{expected}.")));
        let held_back = releases
            .last()
            .map(|(version, _)| version.clone())
            .filter(|version| named.is_none() && version.major > current.major);

        let (from, reference) = match (origin, newest) {
            (_, Some((version, _))) if named.is_none() && version <= current => {
                return Ok(Self {
                    install: None,
                    held_back,
                });
            }
            (Origin::Git(url), Some((_, tag))) => (url, Some(tag.clone())),
            (_, Some((_, archive))) => (archive.clone(), None),
            (origin, None) if named.is_some() && !releases.is_empty() => {
                let versions: Vec<String> = releases
                    .iter()
                    .map(|(version, _)| version.to_string())
                    .collect();
                return Err(UpgradeError::NoSuchVersion {
                    origin: origin.location().to_owned(),
                    wanted: expected,
                    available: versions.join(", "),
                });
            }
            // A web server cannot be listed, but its archives are named alike.
            (Origin::Archive(url), None) if named.is_some() => {
                (url.replace(&current.to_string(), &expected), None)
            }
            // Whatever is there now; the installer holds it to the expected version.
            (origin, None) => (origin.location().to_owned(), None),
        };
        let install = Install {
            from,
            reference,
            expected,
            prefix: prefix.to_owned(),
        };
        Ok(Self {
            install: Some(install),
            held_back,
        })
    }
}

impl Install {
    /// The installer writes to crew's own terminal, since a build takes minutes.
    pub fn run(&self, environment: &Environment) -> Result<(), UpgradeError> {
        let status = Invocation::shell(INSTALLER, environment)
            .arguments([
                "install.sh",
                "--no-setup",
                "--from",
                &self.from,
                "--expect",
                &self.expected,
            ])
            .arguments(self.reference.iter().flat_map(|tag| ["--ref", tag]))
            .argument("--prefix")
            .argument(&self.prefix)
            .command()
            .stdin(Stdio::null())
            .status()
            .map_err(|error| UpgradeError::Installer(format!("cannot start sh: {error}")))?;
        if !status.success() {
            return Err(UpgradeError::Installer(
                "the installer says why above".to_owned(),
            ));
        }
        // Only editors read the copy that `crew init` made, so a stale one is no failure.
        let copy = Paths::from_environment(environment)
            .config_directory
            .join(SCHEMA_FILE);
        if copy.exists() {
            let _ = fs::copy(self.prefix.join("share/groundcrew").join(SCHEMA_FILE), copy);
        }
        Ok(())
    }
}

impl Origin {
    fn of(prefix: &Path) -> Option<Self> {
        Self::noted_by_installer(prefix).or_else(|| Self::noted_by_cargo(prefix))
    }

    fn noted_by_installer(prefix: &Path) -> Option<Self> {
        let note = fs::read_to_string(prefix.join("share/groundcrew/origin")).ok()?;
        match note.trim_end_matches('\n').split_once(' ')? {
            ("directory", path) => Some(Self::Directory(path.to_owned())),
            ("git", url) => Some(Self::Git(url.to_owned())),
            ("archive", place) => Some(Self::Archive(place.to_owned())),
            _ => None,
        }
    }

    /// cargo lists each installation as `name version (git+URL?tag=…#commit)` or `(path+URL)`.
    fn noted_by_cargo(prefix: &Path) -> Option<Self> {
        let list: serde_json::Value =
            crew_durable::read_json(&prefix.join(".crates2.json")).ok()??;
        let entry = list["installs"]
            .as_object()?
            .keys()
            .find(|entry| entry.starts_with("groundcrew "))?;
        match entry
            .split_once('(')?
            .1
            .strip_suffix(')')?
            .split_once('+')?
        {
            ("git", url) => Some(Self::Git(url.split(['?', '#']).next()?.to_owned())),
            ("path", url) => {
                let path = url::Url::parse(url).ok()?.to_file_path().ok()?;
                Some(Self::Directory(path.to_str()?.to_owned()))
            }
            _ => None,
        }
    }

    fn location(&self) -> &str {
        let (Self::Directory(location) | Self::Git(location) | Self::Archive(location)) = self;
        location
    }

    fn releases(&self, environment: &Environment) -> Result<Vec<Release>, UpgradeError> {
        match self {
            Self::Git(url) => tags(url, environment),
            Self::Archive(place) if place.starts_with("http") => Ok(Vec::new()),
            Self::Archive(place) => {
                sibling_archives(Path::new(place.trim_start_matches("file://")))
            }
            Self::Directory(path) => fs::metadata(path)
                .map(|_| Vec::new())
                .map_err(|error| error.to_string()),
        }
        .map_err(|problem| UpgradeError::Unreachable {
            origin: self.location().to_owned(),
            problem,
        })
    }
}

fn tags(url: &str, environment: &Environment) -> Result<Vec<Release>, String> {
    let output = Invocation::new("git", environment)
        .arguments(["ls-remote", "--tags", "--refs", "--", url])
        .variable("GIT_TERMINAL_PROMPT", "0")
        .run(&Cancellation::new())
        .map_err(|error| error.to_string())?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr)
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned());
    }
    Ok(String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| {
            let tag = line.split_once("refs/tags/")?.1;
            Some((
                Version::parse(tag.trim_start_matches('v')).ok()?,
                tag.to_owned(),
            ))
        })
        .collect())
}

/// The archives for the same platform in `archive`'s directory.
fn sibling_archives(archive: &Path) -> Result<Vec<Release>, String> {
    // groundcrew-<version>-<machine>-<system>.tar.gz
    let describe = |path: &Path| {
        let name = path
            .file_name()?
            .to_str()?
            .strip_prefix("groundcrew-")?
            .strip_suffix(".tar.gz")?;
        let (rest, system) = name.rsplit_once('-')?;
        let (version, machine) = rest.rsplit_once('-')?;
        Some((Version::parse(version).ok()?, format!("{machine}-{system}")))
    };
    let (Some((_, platform)), Some(directory)) = (describe(archive), archive.parent()) else {
        return Ok(Vec::new());
    };
    Ok(fs::read_dir(directory)
        .map_err(|error| error.to_string())?
        .filter_map(|entry| {
            let path = entry.ok()?.path();
            let (version, _) = describe(&path).filter(|(_, other)| *other == platform)?;
            Some((version, path.to_str()?.to_owned()))
        })
        .collect())
}
