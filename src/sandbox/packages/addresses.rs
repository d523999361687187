//! Finds the addresses from which a package manager's file downloads. Pure.
//!
//! Lockfiles and manifests also name home pages and sponsors. So an address counts by the key before
//! it, which serves JSON, TOML, YAML, INI and build scripts alike.

use super::Ecosystem::{self, File, Go, Java, Node, Python, Ruby, Rust};
use crate::policy::redaction::{without_user_information, without_xml_comments};

pub(super) struct Format {
    /// The ends of its files' paths, each with an optional `*`.
    names: &'static [&'static str],
    pub ecosystem: Ecosystem,
    /// The keys of its addresses, in lower case, each with an optional `*`.
    keys: &'static [&'static str],
    /// Whether its addresses are registries, as opposed to single packages.
    pub names_registries: bool,
    /// Picks the part of a file in which those keys mean a download.
    part: fn(&str) -> String,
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
        part: str::to_owned,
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

const ANY: &[&str] = &["*"];
const PYTHON_KEYS: &[&str] = &["url", "*index-url", "find-links", "git", "@"];
const SCHEMES: &[&str] = &["http", "https", "git", "ssh", "git+*", "sparse+*"];

/// A file with no keys is listed because the packages change with it.
#[rustfmt::skip]
const FORMATS: &[Format] = &[
    packages(&["package.json"], Node, ANY).within(node_dependencies),
    packages(&["package-lock.json", "npm-shrinkwrap.json"], Node, &["resolved"]),
    packages(&["pnpm-lock.yaml"], Node, &["tarball", "repo"]),
    packages(&["yarn.lock", "bun.lock"], Node, ANY),
    registries(&["*npmrc", ".yarnrc", ".yarnrc.yml"], Node, &["*registry", "npmregistryserver"]),
    packages(&["uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock"], Python, &["url", "registry", "git"]),
    registries(&["pyproject.toml"], Python, PYTHON_KEYS).within(python_dependencies),
    registries(&["uv.toml", "Pipfile", "pip.conf"], Python, PYTHON_KEYS),
    registries(&["requirements*.txt", "requirements*.in", "*requirements.txt", "constraints*.txt"], Python, ANY),
    registries(&["requirements/*.txt", "requirements/*.in"], Python, ANY),
    packages(&["setup.py", "setup.cfg"], Python, &["@"]),
    packages(&["Cargo.toml"], Rust, &["git"]),
    packages(&["Cargo.lock"], Rust, &["source"]),
    registries(&[".cargo/config.toml", ".cargo/config"], Rust, &["registry", "index"]),
    packages(&["go.mod", "go.sum"], Go, &[]),
    registries(&["go/env"], Go, &["goproxy"]),
    registries(&["pom.xml", "settings.xml"], Java, &["url"]).within(maven_repositories),
    registries(&["*.gradle", "*.gradle.kts"], Java, ANY).within(gradle_repositories),
    packages(&["*.versions.toml", "gradle.lockfile"], Java, &[]),
    registries(&["gradle-wrapper.properties", "maven-wrapper.properties"], File, &["*url"]).within(unescaped),
    registries(&["Gemfile", "Gemfile.lock"], Ruby, &["source", "remote", "git"]),
    registries(&[".gemrc", ".bundle/config"], Ruby, ANY),
    packages(&["*.gemspec"], Ruby, &[]),
    packages(&[".pre-commit-config.yaml"], File, &["repo"]),
];

fn matches(patterns: &[&str], text: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.split_once('*') {
            Some((start, end)) => {
                let middle = text.strip_prefix(start).and_then(|it| it.strip_suffix(end));
                middle.is_some_and(|it| !it.contains('/')) || *pattern == "*"
            }
            None => text == *pattern,
        })
}

impl Format {
    const fn within(self, part: fn(&str) -> String) -> Self {
        Self { part, ..self }
    }

    pub fn of(path: &str) -> Option<&'static Self> {
        let ends = || crew_types::spellings(path);
        FORMATS
            .iter()
            .find(|it| ends().any(|end| matches(it.names, end)))
    }

    pub fn addresses(&self, text: &str) -> Vec<String> {
        let text = text.trim_start_matches('\u{feff}');
        let found = keyed_addresses(&(self.part)(text)).into_iter();
        let wanted = found.filter(|(key, _)| matches(self.keys, key));
        wanted.map(|(_, address)| address).collect()
    }
}

/// Each address with the last word before it. One that follows another shares its key.
///
/// Cargo's `registry+` scheme is left out: it names the default registry by a git repository that
/// Cargo no longer reads.
pub(super) fn keyed_addresses(text: &str) -> Vec<(String, String)> {
    let is_separator = |it: char| it.is_whitespace() || ",|\"'`()<>[]{}=".contains(it);
    let (mut found, mut key) = (Vec::new(), String::new());
    for line in text.lines() {
        let line = without_user_information(line, |_| false);
        let words = line.split(is_separator).filter(|word| !word.is_empty());
        for word in words.take_while(|word| !word.starts_with(['#', ';']) && *word != "//") {
            match word.split_once("://") {
                Some((before, _)) => {
                    let start = before.rfind(['@', ':']).map_or(0, |at| at + 1);
                    if matches(SCHEMES, &before[start..]) {
                        found.push((key.clone(), word[start..].to_owned()));
                    }
                }
                None if word == ":" => {}
                None => key = word.trim_end_matches(':').to_ascii_lowercase(),
            }
        }
    }
    found
}

fn node_dependencies(manifest: &str) -> String {
    let manifest: serde_json::Value = serde_json::from_str(manifest).unwrap_or_default();
    let groups = ["dependencies", "devDependencies", "optionalDependencies"];
    groups.map(|group| manifest[group].to_string()).join("\n")
}

/// Other tools' tables have a `url` too, such as that of a test's database.
fn python_dependencies(project: &str) -> String {
    const TABLES: &[&str] = &[
        "project",
        "build-system",
        "dependency-groups",
        "project.*dependencies",
        "tool.uv*",
        "tool.poetry.source",
        "tool.poetry.*dependencies",
        "tool.pdm.source",
        "tool.pdm.*dependencies",
    ];
    let mut is_wanted = false;
    let lines = project.lines().filter(|line| {
        if let Some(header) = line.strip_prefix('[') {
            let table = header.trim_start_matches('[').split(']').next();
            is_wanted = matches(TABLES, table.unwrap_or_default());
        }
        is_wanted
    });
    Vec::from_iter(lines).join("\n")
}

/// Other parts of the file say where to publish.
fn maven_repositories(text: &str) -> String {
    let text = without_xml_comments(text);
    let parts = ["repositories", "pluginRepositories", "mirrors"].into_iter();
    Vec::from_iter(parts.flat_map(|name| elements(&text, name))).join("\n")
}

fn gradle_repositories(script: &str) -> String {
    let blocks = script.split("repositories").skip(1).filter_map(|rest| {
        let (block, mut depth) = (rest.trim_start().strip_prefix('{')?, 1);
        let end = block.find(|character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            depth == 0
        });
        Some(&block[..end?])
    });
    Vec::from_iter(blocks).join("\n")
}

/// A properties file escapes its colons.
fn unescaped(properties: &str) -> String {
    properties.replace("\\:", ":")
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
                "\u{feff}[project]\r\ndependencies = ['a @ git+https://yes/a']\n[project.urls]\nHomepage = 'https://no'",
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
            (
                "pyproject.toml",
                "[tool.pytest.ini_options]\nurl = 'http://no'\n[tool.uv]\npublish-url = 'https://no'\n\
                 [[tool.uv.index]]\nurl = 'https://yes'\n[tool.poetry.group.a.dependencies]\nb = {git = 'https://yes'}",
            ),
            ("requirements/base.in", "-i https://yes\n-r postgresql://no"),
            (
                "package.json",
                r#"{"homepage": "https://no", "dependencies": {"a": "https://yes/a.tgz"}}"#,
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
        let with_login = "-i https://${USER}:${TOKEN}@yes/simple";
        let found = Format::of("requirements.txt")
            .unwrap()
            .addresses(with_login);
        assert_eq!(found, ["https://yes/simple"]);
    }
}
