//! A source's environment, and the hosts and paths that its manifest spells with it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use crew_config::{Config, Paths, absolute_path};
use crew_process::Environment;

use crate::{Bundle, Origin};

const INHERITED: [&str; 12] = [
    "PATH",
    "HOME",
    "LANG",
    "LANGUAGE",
    "TZ",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "NIX_SSL_CERT_FILE",
];

const PROXIES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

/// Everything that a source is given, except its secrets.
#[derive(Clone, Debug)]
pub(crate) struct Grants {
    pub environment: Environment,
    pub network: Vec<String>,
    pub forge_hosts: Vec<String>,
    pub readable_paths: Vec<PathBuf>,
    pub writable_paths: Vec<PathBuf>,
}

impl Grants {
    pub(crate) fn resolve(
        bundle: &Bundle,
        configured: &crew_config::Source,
        config: &Config,
        paths: &Paths,
        host: &Environment,
    ) -> Self {
        let manifest = &bundle.manifest;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut known = BTreeMap::from([
            ("HOME".to_owned(), text(&paths.home)),
            (
                "GROUNDCREW_CONFIG_DIRECTORY".to_owned(),
                text(&paths.config_directory),
            ),
            (
                "GROUNDCREW_SOURCE_SCRATCH".to_owned(),
                text(&paths.source_scratch(&configured.name)),
            ),
        ]);
        let mut variables = known.clone();
        // The user's values are text: only the manifest's are templates.
        known.extend(manifest.environment.clone());
        known.extend(configured.environment.clone());
        for (name, template) in &manifest.environment {
            let value = expand(template, &known).unwrap_or_else(|| template.clone());
            let value = match value.strip_prefix("~/") {
                Some(rest) => text(&paths.home.join(rest)),
                None => value,
            };
            variables.insert(name.clone(), value);
        }
        variables.extend(configured.environment.clone());

        for template in manifest
            .readable_paths
            .iter()
            .chain(&manifest.writable_paths)
        {
            if let Some((name, _)) = reference(template)
                && let Some(value) = variables.get_mut(name).filter(|value| !value.is_empty())
            {
                let path = absolute_path(Path::new(value), config.directory(), &paths.home);
                *value = text(&path);
            }
        }
        let start = match &bundle.origin {
            Origin::User(directory) => directory,
            Origin::Shipped => config.directory(),
        };
        let resolve_paths = |templates: &[String]| {
            (templates.iter())
                .filter_map(|template| expand(template, &variables))
                .map(|path| absolute_path(&without_parents(&path), start, &paths.home))
                .collect()
        };

        let mut environment = host.clone();
        environment.retain(|name, _| is_inherited(name));
        environment.extend((variables.iter()).map(|(name, value)| (name.into(), value.into())));
        environment.insert("NODE_USE_ENV_PROXY".into(), "1".into());
        Self {
            environment,
            network: (manifest.network.iter())
                .filter_map(|template| host_of(expand(template, &variables)?))
                .collect(),
            forge_hosts: (manifest.forge_hosts.iter())
                .filter_map(|template| host_of(expand(template, &variables)?))
                .collect(),
            readable_paths: resolve_paths(&manifest.readable_paths),
            writable_paths: resolve_paths(&manifest.writable_paths),
        }
    }
}

/// `${FILE}/..` is the directory in which the source sees the file, even if that is a link.
fn without_parents(path: &str) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in Path::new(path).components() {
        if component == Component::ParentDir && plain.is_absolute() {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}

fn is_inherited(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| {
        INHERITED.contains(&name)
            || name.starts_with("LC_")
            || PROXIES.contains(&name.to_ascii_uppercase().as_str())
    })
}

/// The variable that `text` starts with, as `$NAME` or `${NAME}`, and what follows it.
fn reference(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('$')?;
    let (name, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}')?,
        None => {
            let ends_name =
                |character: char| !character.is_ascii_alphanumeric() && character != '_';
            text.split_at(text.find(ends_name).unwrap_or(text.len()))
        }
    };
    crew_config::is_variable_name(name).then_some((name, rest))
}

/// `None` if it names a variable that is unset or empty, so `${UNSET}/` never grants the root.
fn expand(template: &str, variables: &BTreeMap<String, String>) -> Option<String> {
    let mut expanded = String::new();
    let mut rest = template;
    while let Some(start) = rest.find('$') {
        expanded += &rest[..start];
        rest = match reference(&rest[start..]) {
            Some((name, after)) => {
                expanded += variables.get(name).filter(|value| !value.is_empty())?;
                after
            }
            None => {
                expanded.push('$');
                &rest[start + 1..]
            }
        };
    }
    Some(expanded + rest).filter(|expanded| !expanded.is_empty())
}

fn host_of(entry: String) -> Option<String> {
    if !entry.contains("://") {
        return entry.trim().split('/').next().map(str::to_owned);
    }
    let url = url::Url::parse(&entry).ok()?;
    Some(format!(
        "{}:{}",
        url.host_str()?,
        url.port_or_known_default()?
    ))
}
