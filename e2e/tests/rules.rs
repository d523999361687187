//! The repository's own rules, which the compiler cannot hold.

use crew_e2e::*;
use regex_lite::Regex;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Every crate may use these.
const LEAVES: &str = "config durable process protocol types";
const MODULES: &str =
    "acquisition dispatch fleet landing observation run sandbox session workflow workspace";

/// What else each crate may use. `None` is a crate that has no place in the architecture yet.
fn allowed(name: &str) -> Option<String> {
    let beyond_leaves = match name {
        "e2e" | "durable" | "process" | "protocol" | "types" => return Some(String::new()),
        "bundle" => return Some("protocol".into()),
        "todo-txt" => return Some("bundle protocol".into()),
        "task-sources" => return Some("bundle protocol todo-txt".into()),
        "config" | "logging" | "run" | "sandbox" | "workspace" => "",
        "acquisition" | "session" => "sandbox",
        "dispatch" => "acquisition run session workspace",
        "fleet" => "dispatch run",
        "landing" | "observation" => "run",
        "workflow" => "sandbox session workspace",
        "control" => "dispatch run sandbox session",
        "session-host" => "control logging run sandbox session",
        "setup" => "acquisition fleet logging run sandbox session workspace",
        "context" => &format!("{MODULES} control"),
        "status" => &format!("{MODULES} context control logging"),
        "actors" => &format!("{MODULES} context control logging status"),
        "dashboard" => "control logging run session status",
        "web" => "control logging run session status workflow",
        "mcp" => "actors context control workflow",
        "shell" => &format!(
            "{MODULES} actors context control dashboard logging mcp session-host setup status web"
        ),
        "groundcrew" => "sandbox shell task-sources",
        _ => return None,
    };
    Some(format!("{LEAVES} {beyond_leaves}"))
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// What each crate is built from, and whether that is one of ours. Names lose their `crew-`.
fn graph() -> BTreeMap<String, Vec<(String, bool)>> {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args([
        "metadata",
        "--format-version",
        "1",
        "--no-deps",
        "--offline",
    ]);
    cargo.current_dir(repository());
    let metadata = Output::of(cargo).success().json();
    let name = |item: &Value| {
        item["name"]
            .as_str()
            .unwrap()
            .trim_start_matches("crew-")
            .to_owned()
    };
    let edges = |package: &Value| {
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        dependencies
            .filter(|edge| edge["kind"] != "dev")
            .map(|edge| (name(edge), edge.get("path").is_some()))
            .collect()
    };
    let packages = metadata["packages"].as_array().unwrap().iter();
    packages
        .map(|package| (name(package), edges(package)))
        .collect()
}

#[test]
fn crates_depend_on_each_other_only_as_the_architecture_says() {
    let mut forbidden = Vec::new();
    for (name, edges) in graph() {
        let allowed = allowed(&name).unwrap_or_else(|| panic!("say what {name} may depend on"));
        for (dependency, is_ours) in edges {
            if is_ours && !allowed.split(' ').any(|other| other == dependency) {
                forbidden.push(format!("{name} → {dependency}"));
            }
        }
    }
    assert!(forbidden.is_empty(), "forbidden edges: {forbidden:?}");
}

#[test]
fn only_the_actors_use_ractor() {
    let mut users = graph();
    users.retain(|_, edges| edges.iter().any(|(name, _)| name == "ractor"));
    assert_eq!(users.into_keys().collect::<Vec<_>>(), ["actors"]);
}

/// The product's Rust files, without their tests.
fn product_code() -> Vec<(PathBuf, String)> {
    let mut pending = ["src", "actors", "task-sources"]
        .map(|name| repository().join(name))
        .to_vec();
    let mut files = Vec::new();
    while let Some(path) = pending.pop() {
        if path
            .file_stem()
            .is_some_and(|stem| stem.to_string_lossy().ends_with("tests"))
        {
            continue;
        }
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let code = read(&path);
            let product = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = product
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            files.push((path, lines.collect::<Vec<_>>().join("\n")));
        }
    }
    files
}

#[test]
fn each_log_event_has_one_call_site() {
    let event = Regex::new(r#"(?:[(,]\s*event = "|log_run!\(\w+ \w+::)([^",]*)"#).unwrap();
    let mut sites = BTreeMap::<String, Vec<PathBuf>>::new();
    for (path, code) in product_code() {
        for found in event.captures_iter(&code) {
            sites.entry(found[1].into()).or_default().push(path.clone());
        }
    }

    for fixed in [
        "dispatch_skip",
        "workspace_reaped",
        "reap_skipped_dirty",
        "reconcile_gc_worktree",
        "reconcile_gc_session",
        "reconcile_gc_sandbox",
        "reconcile_gc_run_record",
        "reconcile_stray_session",
        "actor_failed",
        "actor_restarted",
    ] {
        assert!(sites.contains_key(fixed), "nothing logs {fixed}");
    }
    let snake_case = Regex::new("^[a-z][a-z0-9_]*$").unwrap();
    sites.retain(|name, paths| paths.len() > 1 || !snake_case.is_match(name));
    assert!(
        sites.is_empty(),
        "shared or misspelt event names: {sites:#?}"
    );
}

#[test]
fn no_lock_or_atomic_stands_in_for_an_actors_state() {
    let shared = Regex::new(r"\b(Mutex|RwLock|Semaphore|OnceLock|RefCell|Atomic\w+)\b").unwrap();
    let mut files = product_code();
    files.retain(|(path, _)| path.starts_with(repository().join("actors")));
    assert!(!files.is_empty());
    for (path, code) in files {
        assert_eq!(shared.find(&code), None, "{}", path.display());
    }
}

/// Without a template, macOS's `mktemp` ignores `TMPDIR` and picks a place that its sandbox denies.
#[test]
fn no_script_calls_mktemp_without_a_template() {
    let call = Regex::new(r"mktemp[^\n)]*").unwrap();
    for (path, code) in product_code() {
        for found in call.find_iter(&code) {
            assert!(found.as_str().contains("TMPDIR"), "{}", path.display());
        }
    }
}
