//! Finds the addresses from which a package manager's file downloads. Pure.
//!
//! Lockfiles and manifests also name home pages and sponsors. So an address counts by the key before
//! it, which serves JSON, TOML, YAML, INI and build scripts alike.

use super::Ecosystem::{self, File, Go, Java, Node, Python, Ruby, Rust};
use crate::policy::redaction::without_xml_comments;

pub(super) struct Format {
    /// File names, each with an optional `*`.
    names: &'static [&'static str],
    pub ecosystem: Ecosystem,
    /// How the keys of its addresses end, in lower case. An empty one matches every key.
    keys: &'static [&'static str],
    /// Whether its addresses are registries, as opposed to single packages.
    pub names_registries: bool,
}

const fn registries(
    names: &'static [&'static str],
    ecosystem: Ecosystem,
    keys: &'static [&'static str],
) -> Format {
    Format {
        names,
        ecosystem,
        keys,
        names_registries: true,
    }
}

const fn packages(
    names: &'static [&'static str],
    ecosystem: Ecosystem,
    keys: &'static [&'static str],
) -> Format {
    Format {
        names_registries: false,
        ..registries(names, ecosystem, keys)
    }
}

const ANY: &[&str] = &[""];

#[rustfmt::skip]
const FORMATS: &[Format] = &[
    packages(&["package.json"], Node, &[]),
    packages(&["package-lock.json", "npm-shrinkwrap.json"], Node, &["resolved"]),
    packages(&["pnpm-lock.yaml"], Node, &["tarball", "repo"]),
    packages(&["yarn.lock", "bun.lock"], Node, ANY),
    registries(&["*npmrc", ".yarnrc", ".yarnrc.yml"], Node, &["registry", "npmregistryserver"]),
    packages(&["uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock"], Python, &["url", "registry", "git"]),
    registries(&["pyproject.toml", "uv.toml", "Pipfile", "pip.conf"], Python, &["url", "find-links", "git", "@"]),
    registries(&["requirements*.txt", "*requirements.txt", "constraints*.txt"], Python, ANY),
    packages(&["Cargo.toml"], Rust, &["git"]),
    packages(&["Cargo.lock"], Rust, &["source"]),
    registries(&[".cargo/config.toml", ".cargo/config"], Rust, &["registry", "index"]),
    packages(&["go.mod", "go.sum"], Go, &[]),
    registries(&["go/env"], Go, &["goproxy"]),
    registries(&["pom.xml", "settings.xml"], Java, &["url"]),
    registries(&["*.gradle", "*.gradle.kts"], Java, ANY),
    registries(&["gradle-wrapper.properties", "maven-wrapper.properties"], File, &["url"]),
    registries(&["Gemfile", "Gemfile.lock"], Ruby, &["source", "remote", "git"]),
    registries(&[".gemrc", ".bundle/config"], Ruby, ANY),
    packages(&[".pre-commit-config.yaml"], File, &["repo"]),
];

impl Format {
    pub fn of(path: &str) -> Option<&'static Self> {
        let name = path.rsplit('/').next()?;
        let matches = |pattern: &&str| match pattern.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == *pattern || path == *pattern || path.ends_with(&format!("/{pattern}")),
        };
        FORMATS.iter().find(|it| it.names.iter().any(matches))
    }

    pub fn addresses(&self, text: &str) -> Vec<String> {
        let text = match self.ecosystem {
            Java => java_repositories(text),
            // A properties file escapes its colons.
            _ => text.replace("\\:", ":"),
        };
        let is_wanted = |(key, address): &(String, String)| {
            // Cargo names its default registry by a git repository that it no longer reads.
            !address.starts_with("registry+") && self.keys.iter().any(|it| key.ends_with(it))
        };
        let wanted = keyed_addresses(&text).into_iter().filter(is_wanted);
        wanted.map(|(_, address)| address).collect()
    }
}

/// Each address with the last word before it. One that follows another shares its key.
pub(super) fn keyed_addresses(text: &str) -> Vec<(String, String)> {
    let is_separator = |it: char| it.is_whitespace() || ",|\"'`()<>[]{}=".contains(it);
    let (mut found, mut key) = (Vec::new(), "");
    for line in text.lines() {
        let words = line.split(is_separator).filter(|word| !word.is_empty());
        for word in words.take_while(|word| !word.starts_with(['#', ';']) && *word != "//") {
            match word.split_once("://") {
                Some((before, _)) => {
                    let start = before.rfind(['@', ':']).map_or(0, |at| at + 1);
                    found.push((key.to_ascii_lowercase(), word[start..].to_owned()));
                }
                None if word == ":" => {}
                None => key = word.trim_end_matches(':'),
            }
        }
    }
    found
}

/// The parts of Maven's or Gradle's file that say where to download. Others say where to publish.
fn java_repositories(text: &str) -> String {
    let text = without_xml_comments(text);
    let parts = ["repositories", "pluginRepositories", "mirrors"].into_iter();
    let in_maven = parts.flat_map(|name| elements(&text, name));
    let blocks = text.split("repositories").skip(1);
    let in_gradle = blocks.filter_map(|rest| {
        let (block, mut depth) = (rest.trim_start().strip_prefix('{')?, 1);
        let end = block.find(|character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            depth == 0
        });
        Some(&block[..end?])
    });
    Vec::from_iter(in_maven.chain(in_gradle)).join("\n")
}

/// What each XML element of that name holds.
pub(super) fn elements<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let (opening, closing) = (format!("<{name}>"), format!("</{name}>"));
    let rests = text.split(&opening).skip(1);
    Vec::from_iter(rests.filter_map(|rest| Some(rest.split_once(&closing)?.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_that_are_downloaded_from_count() {
        for (path, text) in [
            (
                "web/package-lock.json",
                r#"{"a":{"resolved":"https://yes/a.tgz","funding":{"url":"https://no"}}}"#,
            ),
            (
                "yarn.lock",
                "# https://no\nresolution: \"a@https://yes/a.tgz\"",
            ),
            (
                "pnpm-lock.yaml",
                "resolution: {tarball: https://yes/a.tgz}\ndeprecated: see https://no",
            ),
            (
                ".npmrc",
                "@team:registry=https://yes\n; registry=https://no\nproxy=http://no",
            ),
            (
                "uv.lock",
                r#"sdist = { url = "https://yes/a.tar.gz", size = 1 }"#,
            ),
            (
                "pyproject.toml",
                "dependencies = ['a @ git+https://yes/a']\n[project.urls]\nHomepage = 'https://no'",
            ),
            (
                "pip.conf",
                "extra-index-url =\n  https://yes/1\n  https://yes/2\nproxy = http://no",
            ),
            (
                "requirements-dev.txt",
                "-i https://yes/simple\na==1  # https://no",
            ),
            (
                "Cargo.lock",
                "source = \"registry+https://no/index\"\nsource = \"git+https://yes/a#1\"",
            ),
            (
                ".cargo/config.toml",
                "registry = 'sparse+https://yes/'\nproxy = 'http://no'",
            ),
            (
                "pom.xml",
                "<project xmlns='http://no'><url>https://no</url><repositories>
                 <!-- <url>https://no</url> --><repository><url>\n https://yes </url></repository>
                 </repositories></project>",
            ),
            (
                "app/build.gradle.kts",
                "repositories {\n // https://no\n maven { url = uri(\"https://yes\") } }\npom { url = \"https://no\" }",
            ),
            (
                "gradle/wrapper/gradle-wrapper.properties",
                r"distributionUrl=https\://yes/a.zip",
            ),
            ("Gemfile.lock", "GEM\n  remote: https://yes/\n"),
            (
                ".pre-commit-config.yaml",
                "# https://no\n- repo: https://yes/hooks",
            ),
        ] {
            let found = Format::of(path).expect(path).addresses(text);
            let are_wanted = found.iter().all(|address| address.contains("://yes"));
            assert!(are_wanted, "{path}: {found:?}");
            assert_eq!(found.len(), text.matches("//yes").count(), "{path}");
        }
        assert!(Format::of("src/config.toml").is_none());
    }
}
