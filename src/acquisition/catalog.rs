//! The bundles that this installation can use: those inside the binary, and the user's own.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crew_config::{Document, Paths, nearest};

use crate::{Manifest, Unusable};

const MANIFEST_FILE: &str = "source.json";

#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Shipped,
    /// The bundle's directory.
    User(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bundle {
    pub kind: String,
    pub origin: Origin,
    /// Whether it takes the place of a shipped bundle.
    pub overrides: bool,
    pub manifest: Manifest,
}

/// Why a bundle is not in the catalog.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// A warning. `cause` names the file.
    #[error("the bundle {kind} is skipped: {cause}")]
    Broken {
        kind: String,
        file: PathBuf,
        cause: String,
    },
    /// An error.
    #[error(
        "the bundle {kind} speaks protocol version {version}, and the supported versions are {{{}}}; upgrade crew or change {}",
        crew_protocol::VERSION, .file.display()
    )]
    UnsupportedVersion {
        kind: String,
        file: PathBuf,
        version: i64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    bundles: BTreeMap<String, Bundle>,
    problems: Vec<Problem>,
}

impl Catalog {
    /// `shipped` holds the kind and the `source.json` of each bundle inside the binary.
    pub fn discover(paths: &Paths, shipped: &[(&str, &str)]) -> Self {
        let mut catalog = Self::default();
        for (kind, text) in shipped {
            let file = Path::new(kind).join(MANIFEST_FILE);
            catalog.add(kind, Document::parse(text, &file), file, Origin::Shipped);
        }
        let root = paths.user_bundles_directory();
        let listed =
            (root.read_dir()).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut directories: Vec<PathBuf> = match listed {
            Ok(directories) => directories,
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                catalog.problems.push(Problem::Broken {
                    kind: "directory".to_owned(),
                    cause: format!("cannot read {}: {error}", root.display()),
                    file: root,
                });
                Vec::new()
            }
        };
        directories.sort();
        for directory in directories {
            let name = directory.file_name().unwrap_or_default().to_string_lossy();
            // What cannot be examined, such as a broken link, is a broken bundle and not an absent one.
            let is_other_file = directory.metadata().is_ok_and(|found| !found.is_dir());
            if !is_other_file && !name.starts_with('.') {
                let file = directory.join(MANIFEST_FILE);
                let origin = Origin::User(directory.clone());
                catalog.add(&name, Document::read(&file), file, origin);
            }
        }
        catalog
    }

    /// The usable bundles, in order of kind.
    pub fn bundles(&self) -> impl Iterator<Item = &Bundle> {
        self.bundles.values()
    }

    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    pub fn find(&self, kind: &str) -> Result<&Bundle, Unusable> {
        if let Some(bundle) = self.bundles.get(kind) {
            return Ok(bundle);
        }
        if let Some(problem) = self.problems.iter().find(|problem| problem.kind() == kind) {
            return Err(Unusable::Bundle(problem.clone()));
        }
        Err(Unusable::UnknownKind {
            kind: kind.to_owned(),
            nearest: nearest(kind, self.bundles.keys().map(String::as_str)).map(str::to_owned),
        })
    }

    /// The variables that hold the secrets of its sources, forges and fleet, which nothing else may inherit.
    pub fn secret_names(&self, config: &crew_config::Config) -> Vec<String> {
        let sources = config.sources.iter().map(|it| &it.kind);
        let kinds = sources.chain(config.forges.iter().map(|it| &it.kind));
        let bundles = kinds.filter_map(|kind| self.bundles.get(kind));
        let names = bundles.flat_map(|bundle| bundle.manifest.secret_names());
        let names = names.chain([crew_config::FLEET_URL]);
        names.map(str::to_owned).collect()
    }

    fn add(
        &mut self,
        default_kind: &str,
        document: Result<Document, crew_config::Error>,
        file: PathBuf,
        origin: Origin,
    ) {
        let field = |name| document.as_ref().ok()?.value().get(name);
        let named = field("name").and_then(|name| name.as_str());
        let kind = named.unwrap_or(default_kind).to_owned();
        let version = field("protocolVersion").and_then(|version| version.as_i64());
        if let Some(Origin::User(first)) = self.bundles.get(&kind).map(|bundle| &bundle.origin) {
            let cause = format!(
                "{} has that name already; change `name` in {}",
                first.display(),
                file.display()
            );
            return self.problems.push(Problem::Broken { kind, file, cause });
        }
        // Even a broken override hides the shipped bundle, which the user chose not to run.
        let overrides = self.bundles.remove(&kind).is_some();
        // Checked first, since another version's manifest may have another shape.
        if let Some(version) = version.filter(|&version| version != crew_protocol::VERSION as i64) {
            return self.problems.push(Problem::UnsupportedVersion {
                kind,
                file,
                version,
            });
        }
        match document.and_then(|document| Manifest::read(&document)) {
            Ok(manifest) => {
                let bundle = Bundle {
                    kind: kind.clone(),
                    origin,
                    overrides,
                    manifest,
                };
                self.bundles.insert(kind, bundle);
            }
            Err(error) => {
                let cause = error.to_string();
                self.problems.push(Problem::Broken { kind, file, cause });
            }
        }
    }
}

impl Bundle {
    pub fn read_only(&self) -> bool {
        self.manifest.commands.update.is_none()
    }
}

impl Problem {
    pub fn kind(&self) -> &str {
        match self {
            Self::Broken { kind, .. } | Self::UnsupportedVersion { kind, .. } => kind,
        }
    }

    /// Otherwise it is a warning.
    pub fn is_error(&self) -> bool {
        matches!(self, Self::UnsupportedVersion { .. })
    }
}
