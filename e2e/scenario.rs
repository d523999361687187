//! One private world for `crew`: nothing of the person who runs the tests reaches it.

use crate::files::{is_locked, patch_json};
use crate::{Background, Output, Process, crew_binary, processes, text};
use crate::{read_json, read_json_lines, wait_for, wait_until, write_executable};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A HOME, a config, an emptied environment and a tmux server, all removed on drop.
///
/// The config has the source `fixture`, the agent profile `scripted`, tmux and no notifications.
pub struct Scenario {
    root: PathBuf,
    home: PathBuf,
    environment: Mutex<BTreeMap<String, String>>,
    spawned: AtomicUsize,
}

impl Default for Scenario {
    fn default() -> Self {
        Self::new()
    }
}

impl Scenario {
    /// With `GROUNDCREW_SANDBOX=off`.
    pub fn new() -> Self {
        Self::with_home("home")
    }

    /// With the sandbox on, as it is for users.
    pub fn sandboxed() -> Self {
        let scenario = Self::new();
        scenario.unset("GROUNDCREW_SANDBOX");
        scenario
    }

    /// Whether later commands run with the sandbox on.
    pub fn is_sandboxed(&self) -> bool {
        self.variable("GROUNDCREW_SANDBOX").is_none()
    }

    /// Turns the sandbox on or off, once no host with the earlier setting is left to answer.
    #[track_caller]
    pub fn confine(&self, is_on: bool) {
        self.wait_for_no_host();
        match is_on {
            true => self.unset("GROUNDCREW_SANDBOX"),
            false => self.set("GROUNDCREW_SANDBOX", "off"),
        }
    }

    /// Like [`Scenario::new`], with an awkward or long name for HOME, and so for every path.
    pub fn with_home(name: &str) -> Self {
        let scenario = Self::without_config(name);
        std::fs::create_dir_all(scenario.base_directory()).expect("a base directory");
        scenario.configure(json!({
            "workspace": {"baseDirectory": scenario.base_directory()},
            "sources": [],
            "agents": {"default": "scripted", "profiles": {"scripted": {
                "command": "scripted-agent start {{sessionId}} {{prompt}}",
                "resume": "scripted-agent resume {{sessionId}}",
            }}},
            "presenter": "tmux",
            "notifications": {"enabled": false},
        }));
        scenario.add_source("fixture");
        scenario
    }

    /// A newcomer's machine: a git identity and programs, but no config, source or base directory.
    pub fn unconfigured() -> Self {
        Self::without_config("home")
    }

    fn without_config(home_name: &str) -> Self {
        let parent = std::env::var("CREW_E2E_DIRECTORY").unwrap_or("/var/tmp".into());
        let made = tempfile::Builder::new().prefix("crew-").tempdir_in(parent);
        let root = made.expect("a scenario directory").keep();
        let root = root.canonicalize().expect("a real path");
        let scenario = Self {
            home: root.join(home_name),
            root,
            environment: Mutex::default(),
            spawned: AtomicUsize::new(0),
        };
        let (root, home) = (&scenario.root, &scenario.home);
        for (name, path) in [
            ("HOME", home.clone()),
            ("XDG_CONFIG_HOME", home.join(".config")),
            ("XDG_STATE_HOME", home.join(".local/state")),
            ("XDG_DATA_HOME", home.join(".local/share")),
            ("XDG_CACHE_HOME", home.join(".cache")),
            ("XDG_RUNTIME_DIR", root.join("run")),
            ("TMUX_TMPDIR", root.join("run")),
        ] {
            std::fs::create_dir_all(&path).expect("a private directory");
            scenario.set(name, text(path));
        }
        for (name, value) in [
            ("PATH", minimal_path(&scenario.bin()).as_str()),
            ("SHELL", "/bin/sh"),
            ("TERM", "xterm-256color"),
            ("LANG", "C.UTF-8"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GROUNDCREW_SANDBOX", "off"),
            ("GROUNDCREW_TMUX_SOCKET", crate::tmux::SOCKET),
        ] {
            scenario.set(name, value);
        }
        crate::write(home.join(".gitconfig"), include_str!("fixtures/gitconfig"));
        scenario.install("scripted-agent", include_str!("fixtures/scripted-agent.sh"));
        scenario.install("gh", include_str!("fixtures/gh.sh"));
        let inhibitor = include_str!("fixtures/systemd-inhibit.sh");
        scenario.install("systemd-inhibit", inhibitor);
        scenario
    }

    /// The directory that holds everything. It is outside HOME, so it suits a test's own files.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// The first directory on `PATH`.
    pub fn bin(&self) -> PathBuf {
        self.root.join("bin")
    }

    pub fn base_directory(&self) -> PathBuf {
        self.home.join("dev")
    }

    /// The default root of workspaces.
    pub fn worktree_directory(&self) -> PathBuf {
        self.base_directory().join(".groundcrew/worktrees")
    }

    pub fn config_directory(&self) -> PathBuf {
        self.home.join(".config/groundcrew")
    }

    pub fn config_file(&self) -> PathBuf {
        self.config_directory().join("crew.config.jsonc")
    }

    pub fn state_directory(&self) -> PathBuf {
        self.home.join(".local/state/groundcrew")
    }

    pub fn log_file(&self) -> PathBuf {
        self.state_directory().join("groundcrew.jsonl")
    }

    /// Changes the config by a merge patch: objects merge, `null` removes, anything else replaces.
    pub fn configure(&self, patch: Value) {
        patch_json(&self.config_file(), patch);
    }

    pub fn config(&self) -> Value {
        read_json(self.config_file()).unwrap_or_default()
    }

    /// Sets `orchestrator.maximumInProgress`.
    pub fn slots(&self, count: usize) {
        self.configure(json!({"orchestrator": {"maximumInProgress": count}}));
    }

    /// Sets the watcher's poll interval, which is otherwise too long for a second poll to happen.
    pub fn poll_every(&self, milliseconds: u64) {
        self.configure(json!({"orchestrator": {"pollIntervalMilliseconds": milliseconds}}));
    }

    /// Sets a variable for every later command.
    pub fn set(&self, name: &str, value: impl Into<String>) {
        self.variables().insert(name.into(), value.into());
    }

    pub fn unset(&self, name: &str) {
        self.variables().remove(name);
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.variables().get(name).cloned()
    }

    /// Puts a directory on `PATH`, before the others.
    pub fn add_to_path(&self, directory: impl AsRef<Path>) {
        let rest = self.variable("PATH").unwrap_or_default();
        self.set("PATH", format!("{}:{rest}", text(directory)));
    }

    fn variables(&self) -> std::sync::MutexGuard<'_, BTreeMap<String, String>> {
        self.environment.lock().expect("no panic holds this lock")
    }

    /// Puts a script, with its `#!` line, first on `PATH`.
    pub fn install(&self, name: &str, script: &str) -> PathBuf {
        let path = self.bin().join(name);
        write_executable(&path, script);
        path
    }

    /// Any program, in HOME and with the scenario's environment. Run it with [`Output::of`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables().iter());
        command.current_dir(&self.home);
        command
    }

    /// `crew`, not yet run, for a scenario that adds a variable or changes the directory.
    pub fn crew_command(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = self.command(crew_binary());
        command.args(arguments);
        command
    }

    /// Runs `crew` as a person would, from HOME.
    pub fn crew(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
        self.crew_in(&self.home, arguments)
    }

    pub fn crew_in(
        &self,
        directory: impl AsRef<Path>,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Output {
        let mut command = self.crew_command(arguments);
        command.current_dir(directory);
        Output::of(command)
    }

    /// Runs a shell script on the host.
    pub fn shell(&self, directory: impl AsRef<Path>, script: &str) -> Output {
        let mut command = self.command("/bin/sh");
        command.args(["-ec", script]).current_dir(directory);
        Output::of(command)
    }

    /// Starts a command without waiting for it.
    pub fn spawn(&self, command: Command) -> Background {
        let number = self.spawned.fetch_add(1, Ordering::Relaxed);
        Background::start(command, self.root.join(format!("background-{number}")))
    }

    /// Starts `crew start --watch`, and waits until it answers on the control socket.
    #[track_caller]
    pub fn watch(&self) -> Background {
        self.wait_for_no_host();
        let mut watcher = self.spawn(self.crew_command(["start", "--watch"]));
        wait_until("the watcher's control socket", || {
            assert!(watcher.is_running(), "watcher ended: {}", watcher.text());
            UnixStream::connect(self.state_directory().join("control.sock")).is_ok()
        });
        watcher
    }

    /// Waits until no watcher or temporary host holds the state lock.
    #[track_caller]
    pub fn wait_for_no_host(&self) {
        let lock = self.state_directory().join("tree.lock");
        wait_until("the state lock to be free", || !is_locked(&lock));
    }

    /// Whether a tree or any session host holds its lock.
    fn has_any_host(&self) -> bool {
        let state = self.state_directory();
        let sessions = std::fs::read_dir(state.join("sessions"));
        let mut sessions = sessions.into_iter().flatten().flatten();
        is_locked(&state.join("tree.lock"))
            || sessions.any(|session| is_locked(&session.path().join("host.lock")))
    }

    /// Every line of the current log file.
    pub fn log(&self) -> Vec<Value> {
        read_json_lines(self.log_file())
    }

    /// The log lines of one event.
    pub fn logged(&self, event: &str) -> Vec<Value> {
        let mut lines = self.log();
        lines.retain(|line| line["event"] == event);
        lines
    }

    /// Waits for the first log line of an event.
    #[track_caller]
    pub fn wait_for_log(&self, event: &str) -> Value {
        wait_for(&format!("{event} in the log"), || {
            self.logged(event).into_iter().next()
        })
    }

    /// The arguments of each unconfined `gh` call, a line a call.
    pub fn gh_calls(&self) -> Vec<String> {
        self.lines_of("gh-calls")
    }

    pub(crate) fn lines_of(&self, name: &str) -> Vec<String> {
        let content = std::fs::read_to_string(self.root.join(name)).unwrap_or_default();
        content.lines().map(String::from).collect()
    }

    /// Every live process that this scenario started, detached or not.
    pub fn processes(&self) -> Vec<Process> {
        processes::with_home_under(&self.root)
    }

    /// Kills everything that this scenario started, as a power cut would.
    pub fn kill_everything(&self) {
        let deadline = std::time::Instant::now() + crate::patience();
        // A dying session can start a temporary host, so look again until none is left.
        while std::time::Instant::now() < deadline {
            let mut processes = self.processes();
            // A session that outlived its terminal, however briefly, would report that a person closed it.
            processes.sort_by_key(|it| {
                it.command
                    .split(' ')
                    .next()
                    .is_some_and(|it| it.ends_with("tmux"))
            });
            // A killed process loses the environment that marks it before it loses its locks.
            if processes.is_empty() && !self.has_any_host() {
                break;
            }
            processes.iter().for_each(Process::kill);
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.diagnosis());
        }
        self.kill_everything();
        if std::env::var_os("CREW_E2E_KEEP").is_some() {
            eprintln!("kept {}", self.root.display());
        } else if std::fs::remove_dir_all(&self.root).is_err() {
            // An ordinary user cannot empty a directory that a scenario made read-only.
            let mut chmod = Command::new("chmod");
            let _ = chmod.args(["-R", "u+rwX"]).arg(&self.root).status();
            let _ = std::fs::remove_dir_all(&self.root);
        }
    }
}

/// The scenario's own programs, then wherever the real tools are, then the system's.
fn minimal_path(bin: &Path) -> String {
    let tools =
        ["git", "tmux", "bwrap", "jq", "git-lfs", "git-crypt"].map(|name| which::which(name).ok());
    let homes = tools.iter().flatten().filter_map(|tool| tool.parent());
    let mut directories = vec![text(bin)];
    for directory in homes.chain(["/usr/bin", "/bin"].map(Path::new)).map(text) {
        if !directories.contains(&directory) {
            directories.push(directory);
        }
    }
    directories.join(":")
}
