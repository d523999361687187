//! The user's settings for git, `gh` and package managers. Only an agent gets the ones that can sign in.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Host, Policy};

const MAXIMUM_GIT_FILES: usize = 32;
const CREDENTIAL_WORDS: &[&str] = &[
    "token",
    "password",
    "secret",
    "_auth",
    "authident",
    "extraheader",
    "smtppass",
];

pub(crate) fn grant_identity(policy: &mut Policy, host: &Host) {
    policy.readable.extend(git_files(host));
    policy.readable.extend(
        host.path_in("GH_CONFIG_DIR")
            .or_else(|| Some(configuration(host)?.join("gh"))),
    );
    policy.known_hosts = host
        .home()
        .map(|home| home.join(".ssh/known_hosts"))
        .filter(|file| file.is_file());
    policy.redacted.extend(package_manager_files(host));
}

pub(crate) fn grant_settings(policy: &mut Policy, host: &Host) {
    for file in git_files(host) {
        // Ignore and attribute lists hold no credentials, and redacting them would change what git reports.
        let is_configuration =
            fs::read_to_string(&file).is_ok_and(|text| text.lines().any(is_git_section));
        if is_configuration {
            &mut policy.redacted
        } else {
            &mut policy.readable
        }
        .push(file);
    }
    policy.redacted.extend(package_manager_files(host));
}

fn is_git_section(line: &str) -> bool {
    let line = line.trim();
    line.starts_with('[') && line.ends_with(']')
}

fn configuration(host: &Host) -> Option<PathBuf> {
    host.place("XDG_CONFIG_HOME", ".config")
}

/// The global configuration, and what it includes or names, such as ignore lists and hooks.
fn git_files(host: &Host) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = host
        .place("GIT_CONFIG_GLOBAL", ".gitconfig")
        .into_iter()
        .collect();
    if let Some(directory) = configuration(host) {
        files.extend(
            ["git/config", "git/ignore", "git/attributes"].map(|name| directory.join(name)),
        );
    }
    files.retain(|file| file.is_file());
    let mut next = 0;
    while let Some(file) = files
        .get(next)
        .filter(|_| next < MAXIMUM_GIT_FILES)
        .cloned()
    {
        let text = fs::read_to_string(&file).unwrap_or_default();
        for named in text
            .lines()
            .filter_map(|line| named_file(line, &file, host.home()))
        {
            if named.exists() && !files.contains(&named) {
                files.push(named);
            }
        }
        next += 1;
    }
    files
}

fn named_file(line: &str, file: &Path, home: Option<&Path>) -> Option<PathBuf> {
    let (key, value) = line.split_once('=')?;
    let key = key.trim().to_ascii_lowercase();
    if ![
        "path",
        "excludesfile",
        "attributesfile",
        "template",
        "sslcainfo",
        "hookspath",
    ]
    .contains(&key.as_str())
    {
        return None;
    }
    let value = value.trim().trim_matches('"');
    match value.strip_prefix("~/") {
        Some(rest) => Some(home?.join(rest)),
        // A relative hooks directory is each repo's own.
        None if key == "hookspath" && !value.starts_with('/') => None,
        None => Some(file.parent()?.join(value)),
    }
}

/// These say which registry to use, and often hold its token as well.
pub(crate) fn package_manager_files(host: &Host) -> Vec<PathBuf> {
    let under_home = [".yarnrc", ".yarnrc.yml", ".pip/pip.conf", ".gemrc"]
        .map(|name| Some(host.home()?.join(name)));
    let under_configuration =
        ["pip/pip.conf", "uv/uv.toml", "go/env"].map(|name| Some(configuration(host)?.join(name)));
    let named = [
        host.place("NPM_CONFIG_USERCONFIG", ".npmrc"),
        host.path_in("PIP_CONFIG_FILE"),
        host.place("CARGO_HOME", ".cargo")
            .map(|directory| directory.join("config.toml")),
    ];
    under_home
        .into_iter()
        .chain(under_configuration)
        .chain(named)
        .flatten()
        .filter(|file| file.is_file())
        .collect()
}

/// Drops the settings whose key names a credential, and the user information of HTTP URLs.
pub(crate) fn redact(text: &str) -> String {
    let is_credential = |line: &str| {
        let key = line
            .split_once('=')
            .or_else(|| line.split_once(": "))
            .map(|(key, _)| key.to_ascii_lowercase());
        key.is_some_and(|key| CREDENTIAL_WORDS.iter().any(|word| key.contains(word)))
    };
    text.lines()
        .filter(|line| !is_credential(line))
        .map(|line| without_user_information(line) + "\n")
        .collect()
}

fn without_user_information(line: &str) -> String {
    let mut parts = line.split("://");
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '"']).next().unwrap_or_default();
        let is_http = result.ends_with("http") || result.ends_with("https");
        let start = authority
            .rfind('@')
            .filter(|_| is_http)
            .map_or(0, |at| at + 1);
        result.push_str("://");
        result.push_str(&part[start..]);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redaction_keeps_the_registry_and_drops_its_credentials() {
        let settings = "registry=https://me:hunter2@packages.example/npm/\n//packages.example/:_authToken=hunter2\n\
                        npmAuthToken: hunter2\n[url \"https://hunter2@git.example/\"]\n\tinsteadOf = ssh://git@git.example/\n";
        assert_eq!(
            redact(settings),
            "registry=https://packages.example/npm/\n[url \"https://git.example/\"]\n\tinsteadOf = ssh://git@git.example/\n"
        );
    }

    #[test]
    fn included_git_files_are_found_and_the_credential_store_is_not() {
        let home = tempfile::tempdir().unwrap();
        let file = |name: &str, text: &str| {
            fs::write(home.path().join(name), text).unwrap();
            home.path().join(name)
        };
        let expected = [
            file(".gitconfig", "[include]\n path = work.inc\n"),
            file(
                "work.inc",
                "[core]\n excludesFile = ~/ignored\n[include]\n path = ~/.gitconfig\n",
            ),
            file("ignored", "*.swp\n"),
        ];
        file(".git-credentials", "");
        assert_eq!(
            git_files(&Host::new(
                &[("HOME".into(), home.path().into())].into(),
                []
            )),
            expected
        );
    }
}
