//! The user's settings for git, `gh` and package managers. Only an agent gets the ones that can sign in.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::{Host, Policy, packages};

const MAXIMUM_GIT_FILES: usize = 32;

pub(crate) fn grant_identity(policy: &mut Policy, host: &Host) {
    let git = git_files(host);
    policy.readable.extend(git.configuration);
    policy.readable.extend(git.others);
    policy.readable.extend(
        host.path_in("GH_CONFIG_DIR")
            .or_else(|| Some(configuration(host)?.join("gh"))),
    );
    policy.redacted.extend(packages::settings::files(host));
}

pub(crate) fn known_hosts(host: &Host) -> Option<PathBuf> {
    Some(host.home()?.join(".ssh/known_hosts")).filter(|file| file.is_file())
}

pub(crate) fn grant_settings(policy: &mut Policy, host: &Host) {
    let git = git_files(host);
    policy.redacted.extend(git.configuration);
    policy.readable.extend(git.others);
    policy.redacted.extend(packages::settings::files(host));
}

fn configuration(host: &Host) -> Option<PathBuf> {
    host.place("XDG_CONFIG_HOME", ".config")
}

/// A file is sorted by how git comes to read it and never by its contents, which may be unreadable or unusual.
#[derive(Debug, PartialEq)]
struct GitFiles {
    /// The global configuration and what it includes. These can hold credentials.
    configuration: Vec<PathBuf>,
    /// What it names, such as ignore lists and hooks. Redacting those would change what git reports.
    others: Vec<PathBuf>,
}

fn git_files(host: &Host) -> GitFiles {
    let usual = |name: &str| Some(configuration(host)?.join("git").join(name));
    let existing = |files: [Option<PathBuf>; 2]| -> Vec<PathBuf> {
        files
            .into_iter()
            .flatten()
            .filter(|file| file.is_file())
            .collect()
    };
    let mut configuration = existing([
        host.place("GIT_CONFIG_GLOBAL", ".gitconfig"),
        usual("config"),
    ]);
    let mut others = existing([usual("ignore"), usual("attributes")]);
    for next in 0..MAXIMUM_GIT_FILES {
        let Some(file) = configuration.get(next).cloned() else {
            break;
        };
        let contents = fs::read(&file).unwrap_or_default();
        let mut is_include = false;
        for line in contents
            .split(|byte| *byte == b'\n')
            .map(<[u8]>::trim_ascii)
        {
            if line.starts_with(b"[") {
                is_include = line.to_ascii_lowercase().starts_with(b"[include");
            }
            let files = if is_include {
                &mut configuration
            } else {
                &mut others
            };
            let named = named_file(line, &file, host.home());
            files.extend(named.filter(|named| named.exists() && !files.contains(named)));
        }
    }
    others.retain(|file| !configuration.contains(file));
    GitFiles {
        configuration,
        others,
    }
}

fn named_file(line: &[u8], file: &Path, home: Option<&Path>) -> Option<PathBuf> {
    let mut sides = line.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
    let key = str::from_utf8(sides.next()?).ok()?.to_ascii_lowercase();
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
    let value = sides.next()?;
    let value = value.strip_prefix(b"\"").unwrap_or(value);
    let value = value.strip_suffix(b"\"").unwrap_or(value);
    match value.strip_prefix(b"~/") {
        // An empty value names nothing, and joining it would grant the directory that holds the file.
        _ if value.is_empty() => None,
        Some(rest) => Some(home?.join(OsStr::from_bytes(rest))),
        // A relative hooks directory is each repo's own.
        None if key == "hookspath" && !value.starts_with(b"/") => None,
        None => Some(file.parent()?.join(OsStr::from_bytes(value))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn included_git_files_are_found_and_the_credential_store_is_not() {
        let home = tempfile::tempdir().unwrap();
        let file = |name: &str, text: &str| {
            fs::write(home.path().join(name), text).unwrap();
            home.path().join(name)
        };
        let expected = GitFiles {
            configuration: vec![
                file(
                    ".gitconfig",
                    "[include]\n path = work.inc\n[commit]\n template =\n",
                ),
                file(
                    "work.inc",
                    "[core]\n excludesFile = ~/ignored\n[include]\n path = ~/.gitconfig\n",
                ),
            ],
            others: vec![file("ignored", "*.swp\n")],
        };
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
