//! Real bundles in a temporary HOME. Confinement needs the crew binary, so scenarios cover it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crew_config::{Config, Paths, Secrets};
use crew_process::{Cancellation, Environment, Invocation};
use crew_protocol::{Event, UpdateRequest, UpdateResult};
use serde_json::{Value, json};

use crate::variables::Grants;
use crate::{Catalog, Failure, Listing, Origin, Source};

const SECRET: &str = "made-up\"token";
const SHIPPED: [(&str, &str); 1] = [(
    "todo-txt",
    r#"{"protocolVersion": 1, "commands": {"list": "list", "update": "update"}}"#,
)];

struct Home {
    _directory: tempfile::TempDir,
    environment: Environment,
    paths: Paths,
    source_timeout_milliseconds: u64,
}

impl Home {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let environment = Environment::from([
            ("HOME".into(), directory.path().into()),
            ("PATH".into(), "/usr/bin:/bin".into()),
            ("GROUNDCREW_SANDBOX".into(), "off".into()),
            ("TOKEN".into(), SECRET.into()),
            ("UNDECLARED".into(), "private".into()),
        ]);
        Self {
            paths: Paths::from_environment(&environment),
            environment,
            source_timeout_milliseconds: 60_000,
            _directory: directory,
        }
    }

    fn bundle(&self, name: &str, manifest: &str, script: &str) -> PathBuf {
        let directory = self.paths.user_bundles_directory().join(name);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("source.json"), manifest).unwrap();
        // A child writes it: a program that a forking test process has open cannot be run.
        Invocation::shell("cat >list && chmod +x list", &self.environment)
            .directory(&directory)
            .input(format!("#!/bin/sh\n{script}\n"))
            .run(&Cancellation::new())
            .unwrap();
        directory
    }

    fn config(&self, source: Value) -> Config {
        let text = json!({"workspace": {"baseDirectory": "~/code"}, "sources": [source]});
        let file = self.paths.home.join("project/crew.config.jsonc");
        Config::parse(&text.to_string(), &file, &self.environment).unwrap()
    }

    fn catalog(&self) -> Catalog {
        Catalog::discover(&self.paths, &SHIPPED)
    }

    fn source(&self, secret: &str, script: &str) -> Source {
        let manifest = json!({"protocolVersion": 1, "commands": {"list": "list"}, "secrets": [secret], "optionalSecrets": ["ABSENT"]});
        self.bundle("own", &manifest.to_string(), script);
        let mut config = self.config(json!({"kind": "own"}));
        config.orchestrator.source_timeout_milliseconds = self.source_timeout_milliseconds;
        let secrets = Secrets::load(&self.paths, &self.environment).unwrap();
        let (catalog, paths) = (self.catalog(), &self.paths);
        let configured = &config.sources[0];
        Source::new(
            configured,
            &catalog,
            &config,
            paths,
            &secrets,
            &self.environment,
        )
        .unwrap()
    }
}

fn list(script: &str) -> Result<Listing, Failure> {
    let home = Home::new();
    home.source("TOKEN", script).list(&[], &Cancellation::new())
}

fn printing(reply: Value) -> String {
    format!("cat <<'END'\n{reply}\nEND")
}

#[test]
fn a_user_bundle_overrides_and_faulty_ones_leave_the_rest_usable() {
    let home = Home::new();
    let valid = r#"{"protocolVersion": 1, "name": "todo-txt", "commands": {"list": "list"}}"#;
    let own = home.bundle("mine", valid, "");
    home.bundle("twin", valid, "");
    home.bundle("future", r#"{"protocolVersion": 99}"#, "");
    home.bundle("torn", "{", "");
    let outside = r#"{"protocolVersion": 1, "commands": {"list": "../mine/list"}}"#;
    home.bundle("outside", outside, "");
    let catalog = home.catalog();
    let bundle = catalog.find("todo-txt").unwrap();
    assert_eq!(
        (&bundle.origin, bundle.overrides),
        (&Origin::User(own), true)
    );
    assert_eq!(
        (catalog.bundles().count(), catalog.problems().len()),
        (1, 4)
    );
    for (kind, words) in [
        ("future", "version 99, and the supported versions are {1}"),
        ("torn", "torn/source.json"),
        ("outside", "inside the bundle"),
        ("todotxt", "did you mean todo-txt?"),
    ] {
        let reason = catalog.find(kind).unwrap_err().to_string();
        assert!(reason.contains(words), "{reason}");
    }
}

#[test]
fn a_broken_override_does_not_bring_back_the_shipped_bundle() {
    let home = Home::new();
    home.bundle("todo-txt", "{", "");
    assert!(home.catalog().find("todo-txt").is_err());
}

#[test]
fn hosts_and_paths_follow_the_sources_variables() {
    let home = Home::new();
    let manifest = json!({
        "protocolVersion": 1, "commands": {"list": "list"},
        "environment": {"FILE": "${GROUNDCREW_CONFIG_DIRECTORY}/todo.txt", "URL": "https://a.test", "NOTES": "~/notes"},
        "network": ["$URL", "*.b.test", "${UNSET}"],
        "readablePaths": ["${FILE}/../.tasks", "${UNSET}/", "$NOTES", "~/.netrc"],
        "writablePaths": ["$FILE"],
    });
    home.bundle("own", &manifest.to_string(), "");
    let grants = |environment| {
        let config = home.config(json!({"kind": "own", "environment": environment}));
        let catalog = home.catalog();
        let bundle = catalog.find("own").unwrap();
        Grants::resolve(
            bundle,
            &config.sources[0],
            &config,
            &home.paths,
            &home.environment,
        )
    };
    let default = grants(json!({}));
    assert_eq!(default.network, ["a.test:443", "*.b.test"]);
    assert_eq!(
        default.writable_paths,
        [home.paths.config_directory.join("todo.txt")]
    );

    let own = grants(json!({"FILE": "$5/todo.txt", "URL": "http://127.0.0.1:81/api"}));
    let in_home = |path| home.paths.home.join(path);
    assert_eq!(own.network[0], "127.0.0.1:81");
    assert_eq!(
        own.readable_paths,
        ["project/$5/.tasks", "notes", ".netrc"].map(in_home)
    );
    assert_eq!(
        own.environment[std::ffi::OsStr::new("FILE")],
        in_home("project/$5/todo.txt")
    );
}

#[test]
fn a_source_gets_its_request_and_only_its_own_variables() {
    let home = Home::new();
    let script = r#"{ cat; env; } >"$GROUNDCREW_SOURCE_SCRATCH/seen"; echo '{"ok":true,"data":{"tasks":[]}}'"#;
    let source = home.source("TOKEN", script);
    source.list(&["7".into()], &Cancellation::new()).unwrap();
    let seen = fs::read_to_string(home.paths.source_scratch("own").join("seen")).unwrap();
    assert!(seen.starts_with("{\"lingering\":[\"7\"]}\n"), "{seen}");
    assert!(seen.contains(SECRET) && seen.contains("NODE_USE_ENV_PROXY=1"));
    assert!(!seen.contains("UNDECLARED") && !seen.contains("ABSENT"));
}

#[test]
fn malformed_and_repeated_tasks_are_reported_and_the_rest_count() {
    let tasks = json!([{"id": "1", "title": "a"}, {"id": "1", "title": "b"}, {"id": "2", "title": "c", "priority": "high"}, 7, {"id": "", "title": "d"}, {"id": "3", "title": "e"}]);
    let data = json!({"tasks": tasks, "warnings": ["own"]});
    let listing = list(&printing(json!({"ok": true, "data": data}))).unwrap();
    let titles: Vec<&str> = listing.tasks.iter().map(|task| &*task.title).collect();
    assert_eq!((titles, listing.warnings.len()), (vec!["a", "e"], 5));
    assert!(listing.warnings[2].contains("\"2\" is skipped: priority"));
}

#[test]
fn failures_say_whether_the_process_crashed_and_hide_secrets() {
    let error = json!({"message": format!("bad {SECRET}"), "retryAfterMilliseconds": 1500});
    let refusal = list(&printing(json!({"ok": false, "error": error}))).unwrap_err();
    assert_eq!(refusal.message, "bad [redacted]");
    assert_eq!(refusal.retry_after, Some(Duration::from_millis(1500)));
    assert!(!refusal.crashed);
    for (script, words) in [
        (r#"echo "no $TOKEN" >&2; exit 3"#, "3): no [redacted]"),
        (r#"echo "<html>$TOKEN""#, "<html>[redacted]"),
        ("echo '[]'", "`ok` must be"),
        (r#"echo '{"ok":true}'"#, "`data.tasks` must be"),
        ("kill -9 $$", "signal"),
    ] {
        let failure = list(script).unwrap_err();
        assert!(
            failure.crashed && failure.message.contains(words),
            "{failure}"
        );
    }
}

#[test]
fn a_hung_source_times_out_and_a_missing_secret_is_named() {
    let (mut home, never) = (Home::new(), Cancellation::new());
    home.source_timeout_milliseconds = 50;
    let failure = home.source("TOKEN", "sleep 600").list(&[], &never);
    assert!(failure.unwrap_err().message.contains("timed out"));
    let failure = home.source("KEY", "").list(&[], &never).unwrap_err();
    assert!(failure.message.contains("KEY is not set") && !failure.crashed);
}

#[test]
fn without_get_and_update_the_list_answers_and_nothing_is_sent() {
    let (home, never) = (Home::new(), Cancellation::new());
    let reply = json!({"ok": true, "data": {"tasks": [{"id": "T-1", "title": "a"}]}});
    let source = home.source("TOKEN", &printing(reply));
    assert_eq!(source.get("t-1", &never).unwrap().unwrap().id, "T-1");
    assert_eq!(source.get("T-2", &never), Ok(None));
    let (run_id, note) = ("r_00000000".into(), "note".into());
    let (id, event) = ("T-1".into(), Event::Progress { run_id, note });
    let results = source.update_many(&[UpdateRequest { id, event }], &never);
    assert_eq!(results, Ok(vec![UpdateResult::Ok]));
}

#[test]
fn a_repeated_task_that_contradicts_itself_neither_starts_nor_counts_as_finished() {
    let tasks = json!([
        {"id": "1", "title": "a", "terminal": true}, {"id": "1", "title": "a"},
        {"id": "2", "title": "b"}, {"id": "2", "title": "b", "blocked": true},
    ]);
    let listing = crate::reply::listing(&json!({"tasks": tasks})).unwrap();
    let states = listing.tasks.iter().map(|it| (it.blocked, it.terminal));
    assert_eq!(states.collect::<Vec<_>>(), [(true, false); 2]);
}

#[test]
fn an_override_whose_link_is_broken_does_not_bring_back_the_shipped_bundle() {
    let home = Home::new();
    let root = home.paths.user_bundles_directory();
    fs::create_dir_all(&root).unwrap();
    std::os::unix::fs::symlink("moved", root.join("todo-txt")).unwrap();
    assert!(home.catalog().find("todo-txt").is_err());
}

#[test]
fn a_task_with_a_malformed_blocker_or_branch_is_skipped() {
    for (field, value) in [
        ("blockedBy", json!("1")),
        ("blockedBy", json!(["1", " "])),
        ("closedBlockers", json!(["1\n"])),
        ("branch", json!(7)),
    ] {
        let tasks = json!([{"id": "2", "title": "a", field: value}]);
        let listing = crate::reply::listing(&json!({"tasks": tasks})).unwrap();
        assert_eq!(listing.tasks, [], "{field}: {value}");
        assert!(listing.warnings[0].contains(field), "{listing:?}");
    }
}

#[test]
fn a_repeated_task_names_its_blockers_only_if_every_entry_does() {
    let blocked = json!({"id": "2", "title": "a", "blocked": true, "blockedBy": ["1"]});
    for (repeat, expected) in [
        (blocked.clone(), &["1"][..]),
        (json!({"id": "2", "title": "a", "blocked": true}), &[]),
        (json!({"id": "2", "title": "a", "blockedBy": ["1"]}), &[]),
    ] {
        let listing = crate::reply::listing(&json!({"tasks": [blocked, repeat]})).unwrap();
        assert_eq!(listing.tasks[0].blocked_by, expected, "{repeat}");
    }
}
