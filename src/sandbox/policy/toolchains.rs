//! Finds what the programs on `PATH` need in order to run, without granting the rest of HOME.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::policy::host::{Host, is_system};

/// Version managers keep shims in one place and the real programs in another, both under these roots.
const MANAGERS: &[&str] = &[
    ".asdf",
    ".bun",
    ".deno",
    ".fnm",
    ".ghcup",
    ".goenv",
    ".jenv",
    ".linuxbrew",
    ".nodenv",
    ".nvm",
    ".opam",
    ".pyenv",
    ".rbenv",
    ".rvm",
    ".sdkman",
    ".volta",
    ".claude/local",
    ".local/pipx",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pnpm",
    ".local/share/pipx",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/claude",
    ".local/share/cursor-agent",
    "Library/pnpm",
];

/// What lies beside a `bin` directory in an installation prefix.
const BESIDE_BIN: &[&str] = &[
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "pkg/tool",
    "pyvenv.cfg",
    "Cellar",
    "opt",
    "ssl",
];

pub(crate) fn on_path(host: &Host) -> Vec<PathBuf> {
    let home = host.home();
    let mut found = BTreeSet::new();
    for directory in std::env::split_paths(host.variable("PATH").unwrap_or_default()) {
        let Ok(real) = directory.canonicalize() else {
            continue;
        };
        // An agent could fill a workspace's directory with links to whatever it wants to read.
        let is_hidden = host
            .hidden
            .iter()
            .any(|hidden| directory.starts_with(hidden) || real.starts_with(hidden));
        if directory.is_relative() || is_hidden || is_too_wide(&real, home) {
            continue;
        }
        // People link their own programs into /usr/local/bin; the other system directories are large and self-contained.
        if !is_system(&real) || real.starts_with("/usr/local") {
            found.extend(around(&real, home));
            found.extend(linked_programs(&real).flat_map(|program| installation(&program, home)));
        }
        if real.join("rustup").exists() {
            found.extend(host.place("RUSTUP_HOME", ".rustup"));
        }
        found.insert(directory);
    }
    let managed = |name: &str| {
        home.is_some_and(|home| found.iter().any(|path| path.starts_with(home.join(name))))
    };
    let companions = [
        (".asdf", ".tool-versions"),
        (".local/share/mise", ".config/mise/config.toml"),
        (".local/share/uv/tools", ".local/share/uv/python"),
    ];
    let companions: Vec<_> = companions
        .iter()
        .filter(|(root, _)| managed(root))
        .filter_map(|(_, file)| Some(home?.join(file)))
        .collect();
    found
        .into_iter()
        .chain(companions)
        .filter(|path| !is_system(path) || path.is_symlink())
        .collect()
}

/// What a program outside `PATH` needs. A virtual environment's is a link, with its packages beside the link.
pub(crate) fn of_program(program: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let Some(directory) = program.parent().filter(|_| program.is_file()) else {
        return Vec::new();
    };
    [around(directory, home), installation(program, home)].concat()
}

/// The real file behind `program` and the installation that it is part of.
fn installation(program: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let Ok(real) = program.canonicalize() else {
        return Vec::new();
    };
    if is_system(&real) || !real.is_file() {
        return Vec::new();
    }
    if let Some(modules) = real
        .ancestors()
        .filter(|path| path.ends_with("node_modules"))
        .last()
    {
        return vec![modules.to_owned()];
    }
    let mut paths = real
        .parent()
        .map(|directory| around(directory, home))
        .unwrap_or_default();
    if paths.is_empty() {
        paths.push(real);
    }
    paths
}

fn around(directory: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let mut managers = home
        .into_iter()
        .flat_map(|home| MANAGERS.iter().map(|name| home.join(name)));
    if let Some(root) = managers.find(|root| directory.starts_with(root)) {
        return vec![root];
    }
    let Some(prefix) = directory.parent().filter(|_| directory.ends_with("bin")) else {
        return Vec::new();
    };
    let beside: &[&str] = if is_too_wide(prefix, home) {
        &[]
    } else if prefix.ends_with(".local") {
        // Its `share` holds keyrings and the data of every application.
        &["lib"]
    } else if prefix.join("go.env").exists() {
        return vec![prefix.to_owned()];
    } else {
        BESIDE_BIN
    };
    beside
        .iter()
        .map(|name| prefix.join(name))
        .filter(|path| path.exists())
        .chain([directory.to_owned()])
        .collect()
}

fn linked_programs(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .map(|entry| entry.path())
}

pub(crate) fn is_too_wide(directory: &Path, home: Option<&Path>) -> bool {
    let holds = |path: &Path| path.starts_with(directory);
    ["/tmp", "/var/tmp", "/run"]
        .iter()
        .any(|shared| holds(Path::new(shared)))
        || home
            .is_some_and(|home| holds(home) || home.canonicalize().is_ok_and(|real| holds(&real)))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn toolchains_under_home_are_granted_and_their_neighbours_are_not() {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        let tool = home.join("packages/lib/node_modules/tool");
        for name in [
            ".local/bin",
            ".local/share/keyrings",
            ".pyenv/shims",
            ".cargo/bin",
            "bin",
            "lib",
            "tasks/bin",
        ] {
            fs::create_dir_all(home.join(name)).unwrap();
        }
        fs::create_dir_all(&tool).unwrap();
        fs::write(tool.join("main.js"), "").unwrap();
        fs::write(home.join(".cargo/bin/rustup"), "").unwrap();
        symlink(tool.join("main.js"), home.join(".local/bin/tool")).unwrap();
        fs::write(home.join("diary"), "").unwrap();
        symlink(home.join("diary"), home.join("tasks/bin/link")).unwrap();
        let path = [
            "",
            ".local/bin",
            ".pyenv/shims",
            ".cargo/bin",
            "bin",
            "tasks/bin",
        ]
        .map(|name| home.join(name));
        let environment = [
            ("HOME".into(), home.clone().into()),
            ("PATH".into(), std::env::join_paths(path).unwrap()),
        ];

        let granted = on_path(&Host::new(&environment.into(), [home.join("tasks")]));

        let visible = |name: &str| granted.iter().any(|path| home.join(name).starts_with(path));
        for name in [
            ".local/bin",
            ".pyenv/versions",
            ".rustup",
            ".cargo/bin",
            "bin",
            "packages/lib/node_modules/other",
        ] {
            assert!(visible(name), "{name} is missing from {granted:?}");
        }
        for name in [
            ".local/share/keyrings",
            ".cargo/credentials.toml",
            "lib",
            ".ssh",
            "diary",
        ] {
            assert!(!visible(name), "{name} is in {granted:?}");
        }
    }
}
