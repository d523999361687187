use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crew_config::{Config, Document, Error, Paths, Secrets};
use crew_process::Environment;
use serde_json::Value;
use tempfile::TempDir;

fn parse(text: &str) -> Result<Config, Error> {
    let environment = Environment::from([("HOME".into(), "/home/ada".into())]);
    Config::parse(text, Path::new("/etc/crew/crew.config.jsonc"), &environment)
}

/// `members` stands on line 3 of an otherwise valid config.
fn with(members: &str) -> String {
    format!("// a {{ comment\n{{ \"workspace\": {{ \"baseDirectory\": \"~/dev\" }},\n{members}\n}}")
}

struct Home {
    directory: TempDir,
    environment: Environment,
}

impl Home {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let environment = Environment::from([("HOME".into(), directory.path().into())]);
        Self {
            directory,
            environment,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let file = self.path(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, contents).unwrap();
        file
    }

    fn locate(&self, directory: &str) -> Result<PathBuf, Error> {
        Config::locate(&self.environment, &self.path(directory))
    }

    fn secrets(&self, text: &str) -> Result<Secrets, Error> {
        self.write(".config/groundcrew/secrets.env", text);
        Secrets::load(
            &Paths::from_environment(&self.environment),
            &self.environment,
        )
    }
}

#[test]
fn the_smallest_config_gets_every_default() {
    let config = parse(&with("")).unwrap();
    assert_eq!(config.workspace.base_directory, Path::new("/home/ada/dev"));
    assert_eq!(
        config.worktree_directory(),
        Path::new("/home/ada/dev/.groundcrew/worktrees")
    );
    assert_eq!(config.sources.len(), 1);
    assert_eq!(
        (config.sources[0].name.as_str(), config.sources[0].sandbox),
        ("todo-txt", true)
    );
    assert_eq!(config.agents, None);
    assert_eq!(config.orchestrator.maximum_in_progress, 4);
    assert_eq!(config.workspace.hook_timeout_milliseconds, 1_800_000);
    assert_eq!(config.sandbox.network, None);
    assert_eq!(
        config.sandbox.passed_variables(),
        ["GH_TOKEN", "GITHUB_TOKEN"]
    );
}

#[test]
fn given_values_are_kept_exactly() {
    let config = parse(&with(
        r#""sources": [], "sandbox": { "network": [], "readOnlyDirectories": ["../tools/./bin", "~"], },
           "orchestrator": { "pollIntervalMilliseconds": 6e4 },
           "agents": { "profiles": { "pi": {}, "mine": { "command": "x" }, "claude": {} } }"#,
    ))
    .unwrap();
    assert!(config.sources.is_empty());
    assert_eq!(config.sandbox.network, Some(vec![]));
    assert_eq!(
        config.sandbox.read_only_directories,
        [Path::new("/etc/tools/bin"), Path::new("/home/ada")]
    );
    assert_eq!(config.orchestrator.poll_interval_milliseconds, 60_000);
    let agents = config.agents.unwrap();
    let names: Vec<String> = agents
        .profiles
        .unwrap()
        .into_iter()
        .map(|profile| profile.name)
        .collect();
    assert_eq!(names, ["pi", "mine", "claude"]);
    assert_eq!(agents.default, None);
}

#[test]
fn a_refusal_names_the_file_the_line_the_key_and_the_fix() {
    for (members, expected) in [
        (
            r#""agents": { "profiles": { "a": { "command": "a", "workflow": "plan" } } }"#,
            "agents.profiles.a: needs a `headless` command for its workflow",
        ),
        (
            r#""source": []"#,
            "source: unknown key `source`; did you mean `sources`?",
        ),
        (
            r#""orchestrator": { "maxInProgress": 2 }"#,
            "orchestrator.maxInProgress: unknown key `maxInProgress`; did you mean `maximumInProgress`?",
        ),
        (
            r#""logging": { "path": "x" }"#,
            "logging.path: unknown key `path`; did you mean `file`?",
        ),
        (
            r#""presenter": "tmix""#,
            "presenter: unknown value `tmix`; did you mean `tmux`?",
        ),
        (
            r#""orchestrator": { "maximumInProgress": "2" }"#,
            "orchestrator.maximumInProgress: expected a positive whole number, found a string",
        ),
        (
            r#""orchestrator": { "maximumInProgress": 0 }"#,
            "orchestrator.maximumInProgress: must be at least 1",
        ),
        (
            r#""orchestrator": { "maximumAwaitingReview": NaN }"#,
            "orchestrator.maximumAwaitingReview: NaN is not",
        ),
        (
            r#"'workspace': {}"#,
            "workspace: duplicate key, first set on line 2",
        ),
        (
            r#""git": ["upstream"]"#,
            "git: expected an object, found a list",
        ),
        (
            r#""git": { "branchPrefix": "my crew" }"#,
            "git.branchPrefix: not usable in a git branch name",
        ),
        (
            r#""git": { "remote": "--upload-pack=x" }"#,
            "git.remote: not the name of a remote",
        ),
        (
            r#""sources": [{}]"#,
            "sources[0]: the key `kind` is required",
        ),
        (
            r#""sources": [{ "kind": "jira", "name": "../x" }]"#,
            "sources[0].name: is used in task ids",
        ),
        (
            r#""sources": [{ "kind": "jira", "name": "a:b" }]"#,
            "sources[0].name: is used in task ids",
        ),
        (
            r#""sources": [{ "kind": "jira" }, { "kind": "jira" }]"#,
            "sources[1].name: sources[0] is already called `jira`",
        ),
        (
            r#""sources": [{ "kind": "jira", "environment": { "A=B": "" } }]"#,
            "sources[0].environment.A=B: not a variable name",
        ),
        (
            r#""agents": { "default": "cluade" }"#,
            "agents.default: unknown profile `cluade`; did you mean `claude`?",
        ),
        (
            r#""agents": { "profiles": { "mine": {} } }"#,
            "agents.profiles.mine: needs a `command`",
        ),
        (
            r#""agents": { "profiles": { "mine": { "preset": "codx" } } }"#,
            "agents.profiles.mine.preset: unknown preset `codx`; did you mean `codex`?",
        ),
        (
            r#""sandbox": { "network": ["*.a.test", "[::1]:80", "b.test:8443", "https://c.test"] }"#,
            "sandbox.network[3]: write `host`",
        ),
        (
            r#""logging": { "file": "$HOME/log" }"#,
            "logging.file: only `~/` is expanded",
        ),
        (
            r#""prompts": { "initial": "a", "promptFile": "b" }"#,
            "prompts.promptFile: cannot be combined",
        ),
        (r#""git": {} "logging": {}"#, "not valid JSON"),
    ] {
        let message = parse(&with(members)).unwrap_err().to_string();
        let start = format!("/etc/crew/crew.config.jsonc:3: {expected}");
        assert!(message.starts_with(&start), "{members} gave: {message}");
    }
}

#[test]
fn lines_are_counted_through_every_form_of_json5() {
    let text = "{ null_device: 'it\\'s \\\r\n{', /* [\r*/ \\u0061: .5, // ]\u{2028}b: [\n\u{feff}0x1,\r\n\"\\\\\"] }";
    let document = Document::parse(text, Path::new("file")).unwrap();
    for (key, line) in [(&["b"][..], 3), (&["b", "[0]"], 4), (&["b", "[1]"], 5)] {
        let message = document.invalid(key, "").to_string();
        assert!(message.starts_with(&format!("file:{line}: ")), "{message}");
    }
}

#[test]
fn workspace_settings_stay_in_their_place() {
    for (members, expected) in [
        (
            r#""repositories": { "api": { "workingDirectory": "../x" } }"#,
            "must be inside the repository",
        ),
        (
            r#""allowedRepositories": ["../x"]"#,
            "not a repository name",
        ),
        (
            r#""worktreeDirectory": "~/dev""#,
            "must hold nothing but workspaces",
        ),
    ] {
        let text = format!(r#"{{ "workspace": {{ "baseDirectory": "~/dev", {members} }} }}"#);
        let message = parse(&text).unwrap_err().to_string();
        assert!(message.contains(expected), "{members} gave: {message}");
    }
}

#[test]
fn limits_are_named_and_text_is_utf8() {
    let home = Home::new();
    let read = |contents: &[u8]| Document::read(&home.write("source.json", contents));
    let nested = |levels: usize| {
        format!(
            "{{\"a\":{}{}}}",
            "[".repeat(levels - 1),
            "]".repeat(levels - 1)
        )
    };
    assert!(read(nested(64).as_bytes()).is_ok());
    assert_eq!(
        read(b"\xef\xbb\xbf{\r\n\"a\": \"[//\"\r\n}")
            .unwrap()
            .value()["a"],
        "[//"
    );
    for (contents, expected) in [
        (nested(65).into_bytes(), "64 levels"),
        (format!("//\r{}", nested(200_000)).into_bytes(), "64 levels"),
        (vec![b' '; 1024 * 1024 + 1], "1 MiB"),
        (b"{\n\"a\": \"caf\xe9\"}".to_vec(), ":2: this is not UTF-8"),
        (b"{} {}".to_vec(), "not valid JSON"),
        (Vec::new(), "the file is empty"),
    ] {
        let message = read(&contents).unwrap_err().to_string();
        assert!(message.contains(expected), "{expected}: {message}");
    }
}

#[test]
fn the_named_file_comes_first_then_the_local_then_the_global() {
    let mut home = Home::new();
    assert!(matches!(
        home.locate("project"),
        Err(Error::NotFound { .. })
    ));
    home.write("project/.crewrc.ts", "");
    assert!(matches!(home.locate("project"), Err(Error::OnlyV1 { .. })));
    let global = home.write(".config/groundcrew/crew.config.jsonc", with(""));
    assert_eq!(home.locate("project").unwrap(), global);
    let local = home.write("project/crew.config.jsonc", "");
    assert_eq!(home.locate("project").unwrap(), local);
    home.environment
        .insert("GROUNDCREW_CONFIG".into(), "~/other.json".into());
    assert!(matches!(
        home.locate("project"),
        Err(Error::NamedFileMissing { .. })
    ));
    let named = home.write("other.json", with(""));
    assert_eq!(home.locate("project").unwrap(), named);
}

#[test]
fn a_config_in_a_task_workspace_is_never_used() {
    let home = Home::new();
    let global = home.write(
        ".config/groundcrew/crew.config.jsonc",
        r#"{ "workspace": { "baseDirectory": "~/dev", "worktreeDirectory": "~/configured" } }"#,
    );
    home.write("marked/task/.groundcrew/task.json", "{}");
    let record = serde_json::json!({ "workspaceDirectory": home.path("recorded/task") });
    home.write(".local/state/groundcrew/runs/task.json", record.to_string());
    for root in [
        "marked",
        "recorded",
        "configured",
        "dev/.groundcrew/worktrees",
    ] {
        let repository = format!("{root}/task/api");
        home.write(&format!("{repository}/crew.config.jsonc"), with(""));
        assert_eq!(home.locate(&repository).unwrap(), global, "{root}");
    }
    symlink(home.path("recorded/task/api"), home.path("shortcut")).unwrap();
    assert_eq!(home.locate("shortcut").unwrap(), global);
}

#[test]
fn secrets_are_read_as_written_and_the_environment_wins() {
    let mut home = Home::new();
    home.environment
        .insert("FIRST".into(), "from-environment".into());
    let secrets = home
        .secrets("\u{feff}# keys\r\nFIRST=file\r\nexport B = 'x # y' # note\r\nC=a$b#c= # note\r\nD=\r\n")
        .unwrap();
    let values = ["FIRST", "B", "C", "D", "E"].map(|name| secrets.resolve(name).unwrap());
    assert_eq!(
        values.each_ref().map(Option::as_deref),
        [
            Some("from-environment"),
            Some("x # y"),
            Some("a$b#c="),
            None,
            None
        ]
    );
    assert_eq!(format!("{secrets:?}"), "Secrets { .. }");
}

#[test]
fn a_bad_secrets_line_is_named_but_never_quoted() {
    for text in [
        "\nhunter2",
        "\nA=\"hunter2",
        "A=1\nA=hunter2",
        "\nA: hunter2",
    ] {
        let message = Home::new().secrets(text).unwrap_err().to_string();
        assert!(
            message.contains("secrets.env:2: ") && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn one_password_is_asked_once_per_reference() {
    let mut home = Home::new();
    let missing = home
        .secrets("KEY=op://vault/item/field")
        .unwrap()
        .resolve("KEY");
    assert!(
        missing
            .unwrap_err()
            .to_string()
            .contains("`op` CLI is not on PATH")
    );

    let program = home.write(
        "bin/op",
        "#!/bin/sh\necho \"$*\" >>\"$HOME/calls\"\nprintf hunter2\n",
    );
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    home.environment
        .insert("PATH".into(), home.path("bin").into());
    let secrets = home.secrets("KEY=op://vault/item/field").unwrap();
    for secrets in [secrets.clone(), secrets] {
        assert_eq!(secrets.resolve("KEY").unwrap().unwrap(), "hunter2");
    }
    let calls = fs::read_to_string(home.path("calls")).unwrap();
    assert_eq!(calls, "read --no-newline op://vault/item/field\n");
}

#[test]
fn the_manual_lists_every_key_and_its_examples_load() {
    fn keys(root: &Value, schema: &Value, key: &str) -> Vec<String> {
        if let Some(reference) = schema["$ref"].as_str() {
            return keys(root, root.pointer(&reference[1..]).unwrap(), key);
        }
        let inner = |schema| keys(root, schema, key);
        if let Some(choices) = schema["anyOf"].as_array().or(schema["allOf"].as_array()) {
            inner(&choices[0])
        } else if let Some(properties) = schema["properties"].as_object() {
            let below = |(name, schema)| keys(root, schema, &format!("{key}.{name}"));
            properties.iter().flat_map(below).collect()
        } else if schema["items"]["$ref"].is_string() {
            keys(root, &schema["items"], &format!("{key}[]"))
        } else if schema["additionalProperties"]["$ref"].is_string() {
            keys(
                root,
                &schema["additionalProperties"],
                &format!("{key}.<name>"),
            )
        } else {
            vec![key[1..].to_owned()]
        }
    }
    let manual = include_str!("../../../docs/configuration.md");
    let schema = crew_config::json_schema();
    let keys = keys(&schema, &schema, "");
    assert!(
        keys.contains(&"agents.profiles.<name>.resume".to_owned()),
        "{keys:?}"
    );
    for key in keys {
        assert!(
            manual.contains(&format!("`{key}`")),
            "docs/configuration.md lacks {key}"
        );
    }
    for example in manual.split("```jsonc").skip(1) {
        parse(example.split("```").next().unwrap()).unwrap();
    }
}
