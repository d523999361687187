//! The clone's git settings, sorted into those that each part of a store gets.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::{Error, Workspaces, Worktree, git};

/// These say how a repository is stored. The clone's others, such as reftable, do not apply to a store.
const EXTENSIONS: [&str; 3] = [
    "extensions.objectformat",
    "extensions.partialclone",
    "extensions.worktreeconfig",
];

/// Signing keys are out of a sandbox's reach.
const UNSIGNED: [&str; 2] = ["commit.gpgsign", "tag.gpgsign"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Setting {
    pub key: String,
    pub value: OsString,
}

impl Setting {
    pub fn new(key: &str, value: impl Into<OsString>) -> Self {
        let (key, value) = (key.into(), value.into());
        Self { key, value }
    }

    /// An entry of `git config --list -z`. A key without a value is true.
    pub fn parse(entry: &[u8]) -> Self {
        let mut parts = entry.splitn(2, |byte| *byte == b'\n');
        let key = git::text(parts.next().unwrap_or_default());
        let value = OsString::from_vec(parts.next().unwrap_or(b"true").into());
        Self { key, value }
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Configuration {
    extensions: Vec<Setting>,
    /// The user's settings that hold only in the clone's directory, through an `includeIf`.
    conditional: Vec<Setting>,
    /// What every sandbox of the task sees.
    pub public: Vec<Setting>,
    /// What hooks and verification do not see.
    pub credentials: Vec<Setting>,
    /// The clone's own `config.worktree`, which git gives to a new worktree too.
    pub of_worktree: Vec<Setting>,
    /// The name of each clean or smudge filter.
    pub filters: BTreeSet<String>,
}

type Scoped = (String, Setting);

impl Workspaces {
    pub(super) fn configuration(&self, repo: &Worktree) -> Result<Configuration, Error> {
        let list = |options: &[&str]| -> Result<Vec<Scoped>, Error> {
            let query = (self.configured_git(&repo.clone).arguments(options)).arguments([
                "config",
                "--list",
                "--show-scope",
                "-z",
            ]);
            let listed = self.host(&format!("read the settings of {}", repo.repo), query)?;
            let entries = Vec::from_iter(git::entries(&listed));
            let scoped = |[scope, entry]: &[&[u8]; 2]| (git::text(scope), Setting::parse(entry));
            Ok(entries.as_chunks().0.iter().map(scoped).collect())
        };
        let in_clone = list(&[])?;
        let elsewhere = match (in_clone.iter()).any(|(_, it)| it.key.starts_with("includeif.")) {
            true => list(&["--git-dir=/dev/null"])?,
            false => in_clone.clone(),
        };
        Ok(Configuration::sort(
            &in_clone,
            &elsewhere,
            &repo.common_directory,
        ))
    }
}

impl Configuration {
    /// `in_clone` is what git lists in the clone, and `elsewhere` what it lists outside any repository.
    fn sort(in_clone: &[Scoped], elsewhere: &[Scoped], common_directory: &Path) -> Self {
        let of = |all: &[Scoped], scopes: &[&str]| {
            let found = all.iter().filter(|(scope, _)| scopes.contains(&&**scope));
            Vec::from_iter(found.map(|(_, setting)| setting.clone()))
        };
        let inherited = |all: &[Scoped], scopes: &[&str]| {
            let mut found = of(all, scopes);
            found.retain(|setting| is_inherited(setting, common_directory));
            found
        };
        let mut conditional = inherited(in_clone, &["system", "global"]);
        let changed = changed_keys(&inherited(elsewhere, &["system", "global"]), &conditional);
        conditional.retain(|setting| changed.contains(&setting.key));
        let mut extensions = of(in_clone, &["local"]);
        extensions.retain(|setting| EXTENSIONS.contains(&&*setting.key));
        let filter =
            |(_, it): &Scoped| Some(it.key.strip_prefix("filter.")?.rsplit_once('.')?.0.into());
        let mut sorted = Self {
            extensions,
            conditional: conditional.clone(),
            of_worktree: inherited(in_clone, &["worktree"]),
            filters: in_clone.iter().filter_map(filter).collect(),
            ..Self::default()
        };
        for setting in [conditional, inherited(in_clone, &["local"])].concat() {
            sorted.add(setting);
        }
        sorted
    }

    fn add(&mut self, setting: Setting) {
        let (key, value) = (&*setting.key, setting.value.to_string_lossy());
        let plain = git::without_credentials(&value);
        if plain != value && key.ends_with("url") {
            // The address stays known to all, and git adds the token where it can read this.
            let rewrite = Setting::new(&format!("url.{value}.insteadof"), &plain);
            self.credentials.push(rewrite);
            self.public.push(Setting::new(key, plain));
        } else if plain != value || git::without_credentials(key) != key || is_secret(key) {
            self.credentials.push(setting);
        } else if !UNSIGNED.contains(&key) {
            self.public.push(setting);
        }
    }

    /// The `config` that a sandbox sees, and may change.
    pub fn inner_file(&self) -> Vec<u8> {
        let mut own = Vec::from(UNSIGNED.map(|key| Setting::new(key, "false")));
        own.push(Setting::new("include.path", "../credentials"));
        file(&[self.format(), self.public.clone(), own].concat())
    }

    /// The `config` that git on the host sees. It includes the clone's, and so follows that.
    pub fn outer_file(&self, common_directory: &Path) -> Vec<u8> {
        let own = [
            Setting::new("include.path", common_directory.join("config")),
            Setting::new("core.bare", "false"),
            // Git deletes no object from here, since an agent could link `objects` to the clone's.
            Setting::new("extensions.preciousobjects", "true"),
            Setting::new("gc.packrefs", "false"),
            Setting::new("gc.auto", "0"),
            Setting::new("maintenance.auto", "false"),
            // Git LFS hard-links the clone's files to its storage, which no agent may write. Nor can
            // that be the clone's own, because `git lfs prune` here does not see the clone's branches.
            Setting::new("lfs.storage", "lfs"),
        ];
        file(&[self.format(), self.conditional.clone(), own.into()].concat())
    }

    fn format(&self) -> Vec<Setting> {
        let is_plain = (self.extensions.iter()).all(|it| it.key == "extensions.worktreeconfig");
        let version = Setting::new(
            "core.repositoryformatversion",
            if is_plain { "0" } else { "1" },
        );
        [vec![version], self.extensions.clone()].concat()
    }
}

/// A branch or a submodule may well have a name such as `rotate-tokens`, so only the last part counts.
fn is_secret(key: &str) -> bool {
    let name = key.rsplit('.').next().unwrap_or_default();
    key.starts_with("credential.") || crew_types::names_credential(name)
}

/// Leaves out what describes the clone's own files, and includes, which git has already expanded.
fn is_inherited(Setting { key, value }: &Setting, common_directory: &Path) -> bool {
    match key.as_str() {
        "core.repositoryformatversion" | "core.bare" | "core.worktree" | "lfs.storage" => false,
        "core.hookspath" => *value != common_directory.join("hooks"),
        _ => !(["extensions.", "include.", "includeif."].iter()).any(|it| key.starts_with(it)),
    }
}

/// The keys whose values differ between two lists.
pub(super) fn changed_keys(before: &[Setting], after: &[Setting]) -> BTreeSet<String> {
    let [before, after] = [before, after].map(BTreeSet::from_iter);
    let changed = before.symmetric_difference(&after);
    changed.map(|setting| setting.key.clone()).collect()
}

/// Settings as `git config --list -z` prints them.
pub(super) fn listing(settings: &[Setting]) -> Vec<u8> {
    let entry = |it: &Setting| [it.key.as_bytes(), b"\n", it.value.as_bytes(), b"\0"].concat();
    settings.iter().flat_map(entry).collect()
}

/// Settings as a config file.
pub(super) fn file(settings: &[Setting]) -> Vec<u8> {
    let (mut file, mut current) = (Vec::new(), "");
    for Setting { key, value } in settings {
        let (section, name) = key.rsplit_once('.').unwrap_or_default();
        if std::mem::replace(&mut current, section) != section {
            file.extend(match section.split_once('.') {
                Some((section, below)) => [
                    b"[",
                    section.as_bytes(),
                    b" ",
                    &quoted(below.as_bytes()),
                    b"]\n",
                ]
                .concat(),
                None => format!("[{section}]\n").into(),
            });
        }
        file.extend(
            [
                b"\t",
                name.as_bytes(),
                b" = ",
                &quoted(value.as_bytes()),
                b"\n",
            ]
            .concat(),
        );
    }
    file
}

pub(super) fn quoted(text: &[u8]) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => vec![b'\\', *byte],
        b'\n' => br"\n".into(),
        _ => vec![*byte],
    };
    [
        vec![b'"'],
        text.iter().flat_map(escape).collect(),
        vec![b'"'],
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scoped(lines: &str) -> Vec<Scoped> {
        let entry = |line: &str| {
            let (scope, setting) = line.trim().split_once(' ').unwrap();
            let (key, value) = setting.split_once('=').unwrap();
            (scope.into(), Setting::new(key, value))
        };
        lines.lines().map(entry).collect()
    }

    fn shown(settings: &[Setting]) -> Vec<String> {
        let line = |it: &Setting| format!("{}={}", it.key, it.value.display());
        settings.iter().map(line).collect()
    }

    #[test]
    fn each_setting_goes_only_where_it_is_needed() {
        let everywhere = "global user.name=Me\nglobal user.email=home";
        let in_clone = scoped(&format!(
            "{everywhere}
            global user.email=work
            local core.bare=true
            local core.hookspath=/clone/hooks
            local extensions.refstorage=reftable
            local extensions.objectformat=sha256
            local commit.gpgsign=true
            local branch.rotate-tokens.remote=origin
            local remote.origin.url=https://me:hunter2@forge.example/web
            local http.extraheader=hunter2
            local url.https://hunter2@forge.example/.insteadof=forge:
            worktree core.sparsecheckout=true"
        ));

        let sorted = Configuration::sort(&in_clone, &scoped(everywhere), "/clone".as_ref());

        let public = [
            "user.email=home",
            "user.email=work",
            "branch.rotate-tokens.remote=origin",
            "remote.origin.url=https://forge.example/web",
        ];
        let credentials = [
            "url.https://me:hunter2@forge.example/web.insteadof=https://forge.example/web",
            "http.extraheader=hunter2",
            "url.https://hunter2@forge.example/.insteadof=forge:",
        ];
        let format = [
            "core.repositoryformatversion=1",
            "extensions.objectformat=sha256",
        ];
        assert_eq!(shown(&sorted.public), public);
        assert_eq!(shown(&sorted.credentials), credentials);
        assert_eq!(shown(&sorted.format()), format);
        assert_eq!(shown(&sorted.of_worktree), ["core.sparsecheckout=true"]);
    }

    #[test]
    fn git_reads_back_what_was_written() {
        let settings = [
            Setting::new("alias.odd", "!a \"b\" \\ # c;\n\td "),
            Setting::new("branch.a.b\"c\\d.remote", ""),
            Setting::new("user.name", OsString::from_vec(vec![0xe9])),
        ];
        let list = crew_process::Invocation::new("git", &crew_process::current_environment())
            .arguments(["config", "--file=-", "--list", "-z"])
            .input(file(&settings));

        let listed = list.run(&Default::default()).unwrap().stdout;

        assert_eq!(listed, listing(&settings));
    }
}
