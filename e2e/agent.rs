//! The test's side of `fixtures/scripted-agent.sh`.
//!
//! The two talk through files in `<workspace>/.agent`, the one place that a sandboxed agent can write.

use crate::{Output, Run, Scenario, quote, read, wait_for, write};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The scripted agent of one task. It idles until it is given a step.
pub struct Agent {
    directory: PathBuf,
}

/// What one session of the scripted agent was started with.
#[derive(Clone, Debug)]
pub struct Launch {
    /// With the default profile: `start` or `resume`, the session id, then the prompt if any.
    pub arguments: Vec<String>,
    pub directory: PathBuf,
    pub environment: BTreeMap<String, String>,
    /// As the agent sees it, so not the host's number in a sandbox.
    pub pid: u32,
}

impl Launch {
    pub fn mode(&self) -> &str {
        &self.arguments[0]
    }

    pub fn session_id(&self) -> &str {
        &self.arguments[1]
    }

    pub fn prompt(&self) -> &str {
        self.arguments.get(2).map_or("", String::as_str)
    }
}

impl Scenario {
    /// A shell script that every agent runs when it starts, before it idles.
    ///
    /// It runs in the agent's own shell, so `exit` ends the agent, and `$1` is `start` or `resume`.
    pub fn script_agents(&self, script: &str) {
        write(self.bin().join("agent-scripts/_default"), script);
    }

    /// The task id of each start of an unconfined agent, oldest first. It outlives workspaces.
    pub fn agent_starts(&self) -> Vec<String> {
        self.lines_of("agent-starts")
    }
}

impl Run<'_> {
    pub fn agent(&self) -> Agent {
        let recorded = std::fs::read(self.record_file()).unwrap_or_default();
        let record: serde_json::Value = serde_json::from_slice(&recorded).unwrap_or_default();
        let workspace = record["workspaceDirectory"].as_str();
        Agent::in_workspace(workspace.map_or_else(|| self.workspace(), PathBuf::from))
    }

    /// Like [`Scenario::script_agents`] and instead of it, for this task alone.
    pub fn script_agent(&self, script: &str) {
        let scripts = self.scenario.bin().join("agent-scripts");
        write(scripts.join(&self.slug), script);
    }
}

impl Agent {
    pub fn in_workspace(workspace: impl AsRef<Path>) -> Self {
        Self {
            directory: workspace.as_ref().join(".agent"),
        }
    }

    /// Every launch in this workspace, oldest first.
    pub fn launches(&self) -> Vec<Launch> {
        (1..).map_while(|number| self.launch(number)).collect()
    }

    /// Waits for a launch, counted from 1.
    #[track_caller]
    pub fn wait_for_launch(&self, number: usize) -> Launch {
        let what = format!("launch {number} in {}", self.directory.display());
        wait_for(&what, || self.launch(number))
    }

    fn launch(&self, number: usize) -> Option<Launch> {
        let directory = self.directory.join(format!("launch-{number}"));
        let pid = std::fs::read_to_string(directory.join("pid")).ok()?;
        let pid = pid.strip_suffix('\n')?.parse().ok()?;
        let fields = |name: &str| -> Vec<String> {
            let content = read(directory.join(name));
            content.split_terminator('\0').map(String::from).collect()
        };
        let variables = fields("environment");
        let pairs = variables.iter().filter_map(|line| line.split_once('='));
        Some(Launch {
            arguments: fields("arguments"),
            directory: read(directory.join("directory")).trim_end().into(),
            environment: pairs
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            pid,
        })
    }

    /// Has the agent run a script under `sh -e`, where it started, and waits for the result.
    #[track_caller]
    pub fn step(&self, script: &str) -> Output {
        let step = self.queue("sh", script);
        let code = wait_for(&format!("the agent to finish `{script:.200}`"), || {
            let status = std::fs::read_to_string(step.with_extension("status")).ok()?;
            status.strip_suffix('\n')?.parse().ok()
        });
        Output {
            command: script.into(),
            code,
            stdout: read(step.with_extension("stdout")),
            stderr: read(step.with_extension("stderr")),
        }
    }

    /// Like [`Agent::step`] without waiting, for a step that ends the session or the workspace.
    #[track_caller]
    pub fn begin(&self, script: &str) {
        self.queue("sh", script);
    }

    /// Has the agent run the `crew` on its own `PATH`.
    #[track_caller]
    pub fn crew(&self, arguments: impl IntoIterator<Item: AsRef<str>>) -> Output {
        let words: Vec<_> = arguments.into_iter().map(quote).collect();
        self.step(&format!("crew {}", words.join(" ")))
    }

    /// Has the agent commit a file that holds `subject`, and gives the commit's id.
    #[track_caller]
    pub fn commit(&self, repo: &str, file: &str, subject: &str) -> String {
        let [repo, file, subject] = [repo, file, subject].map(quote);
        let script = format!(
            "cd \"$GROUNDCREW_WORKSPACE\"/{repo}\nprintf '%s\\n' {subject} >{file}\n\
             git add -- {file}\ngit commit -q -m {subject}\ngit rev-parse HEAD"
        );
        self.step(&script).success().stdout.trim().to_owned()
    }

    /// Tells the agent to exit, without `crew done`. It does not wait.
    #[track_caller]
    pub fn exit(&self, code: i32) {
        self.queue("inline", &format!("exit {code}"));
    }

    #[track_caller]
    fn queue(&self, kind: &str, script: &str) -> PathBuf {
        static STEPS: AtomicUsize = AtomicUsize::new(0);
        self.wait_for_launch(1);
        let number = STEPS.fetch_add(1, Ordering::Relaxed);
        let name = format!("{number:08}.{kind}");
        write(self.directory.join("queued").join(&name), script);
        self.directory.join("taken").join(name)
    }
}
