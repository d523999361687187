//! The user's settings for package managers, and the registries that they name.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Ecosystem::{self, Go, Java, Node, Python, Ruby, Rust};
use super::Registry;
use super::addresses::{Format, keyed_addresses};
use crate::Host;

/// How the names of variables that hold a registry begin and end, in upper case.
const VARIABLES: &[(&str, &str, Ecosystem)] = &[
    ("NPM_CONFIG_", "REGISTRY", Node),
    ("COREPACK_", "REGISTRY", Node),
    ("YARN_", "REGISTRY", Node),
    ("YARN_", "REGISTRY_SERVER", Node),
    ("PIP_", "INDEX_URL", Python),
    ("PIP_", "FIND_LINKS", Python),
    ("UV_", "INDEX_URL", Python),
    ("UV_", "INDEX", Python),
    ("CARGO_REGISTRIES_", "INDEX", Rust),
    ("GOPROXY", "", Go),
    ("MVNW_", "REPOURL", Java),
    ("BUNDLE_MIRROR__", "", Ruby),
];

/// Every sandbox can read these as they are.
const SYSTEM_FILES: [&str; 3] = ["/etc/npmrc", "/etc/pip.conf", "/etc/uv/uv.toml"];

/// These say which registry to use, and often hold its token as well. Each comes with the usual
/// name of its format.
fn named_files(host: &Host) -> Vec<(&'static str, PathBuf)> {
    let in_home = [
        ".yarnrc",
        ".yarnrc.yml",
        ".pip/pip.conf",
        ".gemrc",
        ".bundle/config",
        ".m2/settings.xml",
    ];
    let in_home = in_home.map(|name| (name, host.home().map(|home| home.join(name))));
    let configuration = host.place("XDG_CONFIG_HOME", ".config");
    let configured = ["pip/pip.conf", "uv/uv.toml", "uv/.python-version", "go/env"]
        .map(|name| (name, configuration.as_ref().map(|it| it.join(name))));
    let cargo = |name| Some(host.place("CARGO_HOME", ".cargo")?.join(name));
    let elsewhere = [
        (".npmrc", host.place("NPM_CONFIG_USERCONFIG", ".npmrc")),
        (
            ".npmrc",
            configuration.as_ref().map(|it| it.join("pnpm/rc")),
        ),
        ("pip.conf", host.path_in("PIP_CONFIG_FILE")),
        ("uv.toml", host.path_in("UV_CONFIG_FILE")),
        (".cargo/config.toml", cargo("config.toml")),
        (".cargo/config", cargo("config")),
    ];
    let scripts = gradle_scripts(host).map(|script| ("init.gradle", Some(script)));
    let all = in_home.into_iter().chain(configured).chain(elsewhere);
    let found = all
        .chain(scripts)
        .filter_map(|(format, file)| Some((format, file?)));
    found.filter(|(_, file)| file.is_file()).collect()
}

/// A credential cannot be taken out of a program, so a script that may hold one is left out whole.
fn gradle_scripts(host: &Host) -> impl Iterator<Item = PathBuf> {
    let scripts = host.place("GRADLE_USER_HOME", ".gradle").map(|home| {
        let more = home
            .join("init.d")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let usual = ["init.gradle", "init.gradle.kts"].map(|name| home.join(name));
        usual.into_iter().chain(more.map(|entry| entry.path()))
    });
    let is_harmless = |text: String| {
        let text = text.to_lowercase();
        let words = ["credential", "key", "pass", "auth", "@"];
        !(crew_types::names_credential(&text) || words.iter().any(|it| text.contains(it)))
    };
    let scripts = scripts.into_iter().flatten();
    scripts.filter(move |script| std::fs::read_to_string(script).is_ok_and(is_harmless))
}

pub(crate) fn files(host: &Host) -> impl Iterator<Item = PathBuf> {
    named_files(host).into_iter().map(|(_, file)| file)
}

pub(super) fn registries(host: &Host) -> BTreeSet<Registry> {
    let mut found = BTreeSet::new();
    for (name, value) in host.confined_variables() {
        let name = name.to_ascii_uppercase();
        let is_meant =
            |(start, end, _): &&(&str, &str, _)| name.starts_with(start) && name.ends_with(end);
        if let Some((.., ecosystem)) = VARIABLES.iter().find(is_meant) {
            let addresses = keyed_addresses(&value);
            found.extend((addresses.iter()).flat_map(|(_, it)| Registry::new(*ecosystem, it)));
        }
    }
    let system = SYSTEM_FILES.map(|file| (file, PathBuf::from(file)));
    for (name, file) in named_files(host).into_iter().chain(system) {
        if let (Some(format), Ok(contents)) = (Format::of(name), std::fs::read(file)) {
            let addresses = format.addresses(&String::from_utf8_lossy(&contents));
            found.extend((addresses.iter()).flat_map(|it| Registry::new(format.ecosystem, it)));
        }
    }
    found
}
