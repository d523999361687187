//! The Seatbelt profile for a policy. In a profile the last matching rule wins.

use std::path::{Path, PathBuf};

use crate::network::allowlist::Allowlist;
use crate::policy::PINNED;
use crate::{Policy, PortBlock};

const PREAMBLE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write* file-ioctl (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
(deny file-ioctl (ioctl-command TIOCSTI))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.logd")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.FSEvents")
  (global-name "com.apple.trustd.agent"))
"#;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    Read,
    Write,
    Hidden,
}

/// The profile for `sandbox-exec -p`. Outbound connections can go only to `proxy_port`, to allowed loopback ports
/// and to the run's own ports.
pub fn seatbelt_profile(policy: &Policy, proxy_port: Option<u16>) -> String {
    let mut rules = file_rules(policy);
    rules.extend(git_rules(policy));
    let own_ports = || policy.ports.into_iter().flat_map(PortBlock::ports);
    let loopback = Allowlist::new(&policy.network).loopback_destinations();
    for port in proxy_port
        .into_iter()
        .chain(loopback.iter().map(|destination| destination.port))
        .chain(own_ports())
    {
        rules.push(format!(
            r#"(allow network-outbound (remote tcp "localhost:{port}"))"#
        ));
    }
    rules.extend(own_ports().map(|port| {
        format!(r#"(allow network-bind network-inbound (local tcp "localhost:{port}"))"#)
    }));
    // A mount is how a socket is handed in, such as the session's.
    for socket in policy
        .ssh_agent
        .iter()
        .chain(policy.mounts.iter().map(|mount| &mount.source))
    {
        rules.push(format!(
            "(allow network-outbound (remote unix-socket (subpath {})))",
            quoted(&real(socket))
        ));
    }
    format!("{PREAMBLE}{}\n", rules.join("\n"))
}

/// Parents first, so that of two nested paths the deeper one decides.
fn file_rules(policy: &Policy) -> Vec<String> {
    let access = |writable| match writable {
        true => Access::Write,
        false => Access::Read,
    };
    let mut paths: Vec<(PathBuf, Access)> = Vec::new();
    let mut add = |path: &PathBuf, access| paths.push((real(path), access));
    for path in policy.readable.iter().chain(&policy.known_hosts) {
        add(path, Access::Read);
    }
    for path in &policy.writable {
        add(path, Access::Write);
    }
    for path in &policy.hidden {
        add(path, Access::Hidden);
    }
    for mount in &policy.mounts {
        add(&mount.source, access(mount.writable));
    }
    for grant in &policy.git {
        add(&grant.common_directory, Access::Read);
        if let Ok(Some(store)) = grant.store() {
            add(&store.inner(), Access::Read);
        }
        if let Some(worktree) = &grant.worktree {
            add(worktree, access(grant.writable));
        }
    }
    // No copy can stand in for a file here, so one that holds a credential stays out of reach.
    let is_harmless = |file: &&PathBuf| {
        std::fs::read_to_string(file).is_ok_and(|text| {
            crate::policy::redaction::redact(&text, &Default::default())
                .lines()
                .eq(text.lines())
        })
    };
    for path in policy.redacted.iter().filter(is_harmless) {
        add(path, Access::Read);
    }
    paths.sort();
    paths.dedup();
    let rule = |(path, access): &(PathBuf, Access)| {
        let filter = format!("(subpath {})", quoted(path));
        match access {
            Access::Read => format!("(allow file-read* {filter})\n(deny file-write* {filter})"),
            Access::Write => format!("(allow file-read* file-write* {filter})"),
            Access::Hidden => format!(
                "(deny file-read* file-write* {filter})\n(allow file-read-metadata {filter})"
            ),
        }
    };
    paths.iter().map(rule).collect()
}

/// Nothing can be mounted, so git uses a store's outer directory, and writes through its links into the inner one.
fn git_rules(policy: &Policy) -> Vec<String> {
    let mut rules = Vec::new();
    let writable = policy.git.iter().filter(|grant| grant.writable);
    let stores = writable.flat_map(|grant| &grant.store);
    let mut stores = Vec::from_iter(stores.map(|store| escaped(&real(store))));
    // A profile cannot change once the agent runs, so `repo add` needs its paths granted from the start.
    if let Some(future) = &policy.future_clones {
        let (base, prefix) = (escaped(&real(&future.base_directory)), &future.store_prefix);
        let beside = real(prefix.parent().unwrap_or(prefix));
        let prefix = beside.join(prefix.file_name().unwrap_or_default());
        let store = format!("{}[^/]+", escaped(&prefix));
        rules.push(format!(
            "(allow file-read* {} {})",
            pattern(&format!(r"{base}/[^/.][^/]*(/[^/]+)?/\.git(/|$)")),
            pattern(&format!("{store}(/|$)")),
        ));
        stores.push(store);
    }
    let pinned = PINNED.map(|name| escaped(name.as_ref())).join("|");
    for store in stores {
        rules.push(format!(
            "(allow file-write* {})",
            pattern(&format!(r"{store}/(inner/|outer/(gc\.|worktrees/[^/]+/))")),
        ));
        rules.push(format!(
            "(deny file-write* {})",
            pattern(&format!("{store}/outer/worktrees/[^/]+/({pinned})$")),
        ));
    }
    for worktree in (policy.git.iter().flat_map(|grant| &grant.worktree)).map(|it| real(it)) {
        rules.push(format!(
            "(deny file-write* (literal {}))",
            quoted(&worktree.join(".git"))
        ));
        rules.push(format!(
            "(deny file-write-unlink (literal {}))",
            quoted(&worktree)
        ));
    }
    rules
}

/// Seatbelt compares real paths, and on macOS even `/tmp` is a link.
fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

fn pattern(expression: &str) -> String {
    format!("(regex {})", quoted(Path::new(&format!("^{expression}"))))
}

fn escaped(path: &Path) -> String {
    let escape = |character| {
        r"\.+*?()|[]{}^$"
            .contains(character)
            .then_some('\\')
            .into_iter()
            .chain([character])
    };
    path.to_string_lossy().chars().flat_map(escape).collect()
}

#[cfg(test)]
mod tests {
    use regex_lite::Regex;

    use super::*;
    use crate::{FutureClones, GitGrant, Mount};

    const STORE: &str = "/Users/me/dev (old)/tasks/.one.store-web";

    fn policy() -> Policy {
        Policy {
            readable: vec!["/Users/me/dev (old)".into(), "/Users/me/tools".into()],
            writable: vec!["/Users/me/dev (old)/tasks/one".into()],
            hidden: vec!["/Users/me/dev (old)/tasks".into(), "/Users/me/state".into()],
            mounts: vec![Mount::writable(
                "/Users/me/state/cache",
                "/var/cache/groundcrew",
            )],
            git: vec![GitGrant {
                common_directory: format!("{STORE}/outer").into(),
                administrative_directory: format!("{STORE}/outer/worktrees/one").into(),
                worktree: Some("/Users/me/dev (old)/tasks/one/web".into()),
                store: Some(STORE.into()),
                branch: Some("crew/one".to_owned()),
                writable: true,
            }],
            future_clones: Some(FutureClones {
                base_directory: "/Users/me/dev (old)".into(),
                store_prefix: "/Users/me/dev (old)/tasks/.one.store-".into(),
                branch: "crew/one".to_owned(),
            }),
            network: vec!["forge.example".to_owned(), "localhost:5432".to_owned()],
            ports: Some(PortBlock { first: 20_000 }),
            ..Policy::default()
        }
    }

    /// Reads the generated file rules as Seatbelt is documented to: the last one that matches decides.
    fn permits(profile: &str, operation: &str, path: &str) -> bool {
        let filter = Regex::new(r#"\((subpath|literal|regex) "((?:[^"\\]|\\.)*)"\)"#).unwrap();
        let escape = Regex::new(r"\\(.)").unwrap();
        let applies = |rule: &&str| {
            filter.captures_iter(rule).any(|found| {
                let text = escape.replace_all(&found[2], "$1");
                match &found[1] {
                    "subpath" => Path::new(path).starts_with(&*text),
                    "literal" => path == text,
                    _ => Regex::new(&text).unwrap().is_match(path),
                }
            })
        };
        let mut rules = profile.lines().filter(|rule| rule.contains(operation));
        rules
            .rfind(applies)
            .is_some_and(|rule| rule.starts_with("(allow"))
    }

    #[test]
    fn the_deeper_path_decides() {
        let profile = seatbelt_profile(&policy(), None);
        for (path, readable, writable) in [
            ("/Users/me/.ssh/id_ed25519", false, false),
            ("/Users/me/tools/bin/node", true, false),
            ("/Users/me/state/runs/one.json", false, false),
            ("/Users/me/state/cache/file", true, true),
            ("/Users/me/dev (old)/tasks/two/web/file", false, false),
            ("/Users/me/dev (old)/tasks/one/web/file", true, true),
            ("/Users/me/dev (old)/tasks/one/web/.git", true, false),
        ] {
            assert_eq!(
                (
                    permits(&profile, "file-read*", path),
                    permits(&profile, "file-write*", path)
                ),
                (readable, writable),
                "{path}"
            );
        }
    }

    #[test]
    fn only_the_tasks_own_stores_are_writable_also_those_added_later() {
        let profile = seatbelt_profile(&policy(), None);
        let writable = |path: String| permits(&profile, "file-write*", &path);
        for store in [STORE.to_owned(), STORE.replace("web", "team+api")] {
            for name in [
                "inner/objects/ab/cdef",
                "inner/refs/heads/crew/one.lock",
                "inner/packed-refs.lock",
                "outer/gc.pid",
                "outer/worktrees/one/index",
            ] {
                assert!(writable(format!("{store}/{name}")), "{name} in {store}");
            }
            for name in [
                "inner",
                "credentials",
                "outer/config",
                "outer/hooks",
                "outer/refs",
                "outer/worktrees/one",
                "outer/worktrees/one/commondir",
                "outer/worktrees/one/config.worktree",
            ] {
                assert!(!writable(format!("{store}/{name}")), "{name} in {store}");
            }
        }
        assert!(!writable(STORE.replace("one", "two") + "/inner/config"));
        assert!(!writable("/Users/me/dev (old)/web/.git/objects/ab".into()));
    }

    #[test]
    fn the_network_is_the_proxy_and_named_loopback_ports() {
        let profile = seatbelt_profile(&policy(), Some(50_123));
        let remote = Regex::new(r#"remote tcp "(.*)""#).unwrap();
        let reachable: Vec<_> = remote
            .captures_iter(&profile)
            .map(|found| found[1].to_owned())
            .collect();
        let expected: Vec<_> = [50_123, 5432]
            .into_iter()
            .chain(20_000..20_010)
            .map(|port| format!("localhost:{port}"))
            .collect();
        assert_eq!(reachable, expected);
        assert!(!seatbelt_profile(&Policy::default(), None).contains("network"));
    }

    #[test]
    fn a_path_cannot_add_rules() {
        let path = r#"/a"))(allow default)(("\"#;
        let profile = seatbelt_profile(
            &Policy {
                writable: vec![path.into()],
                ..Policy::default()
            },
            None,
        );
        assert!(permits(&profile, "file-write*", path));
        let without_strings = Regex::new(r#""(?:[^"\\]|\\.)*""#)
            .unwrap()
            .replace_all(&profile, "");
        assert!(!without_strings.contains("allow default"));
        assert_eq!(
            without_strings.matches('(').count(),
            without_strings.matches(')').count()
        );
    }
}
