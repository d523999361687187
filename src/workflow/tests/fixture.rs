//! A real repository, with shell scripts as the roles.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crew_process::{Cancellation, Environment, Invocation, Output};
use crew_workspace::{Unconfined, Workspaces, Worktree};

use super::*;
use crate::*;

pub struct Scripted {
    pub root: tempfile::TempDir,
    /// What the next roles do, each in its directory. One that prints nothing replies contentedly.
    pub scripts: Mutex<VecDeque<String>>,
    pub prompts: Mutex<Vec<String>>,
}

impl Tools for Scripted {
    fn check(&self) -> Result<(), String> {
        (!self.root.path().join("no-sandbox").exists())
            .then_some(())
            .ok_or("no sandbox".into())
    }

    fn workspaces(&self) -> Workspaces {
        Workspaces::new(
            crew_workspace::Settings::new(self.root.path(), self.environment()),
            Arc::new(Unconfined),
        )
    }

    fn environment(&self) -> Environment {
        let path = std::env::var_os("PATH").unwrap();
        [
            ("PATH".into(), path),
            ("HOME".into(), self.root.path().into()),
            ("GIT_CONFIG_NOSYSTEM".into(), "1".into()),
        ]
        .into()
    }

    fn confined_environment(&self) -> Environment {
        self.environment()
    }

    fn verification_timeout(&self) -> Duration {
        DEFAULT_TIMEOUT
    }

    fn run(
        &self,
        _: Errand,
        _: &Worktree,
        invocation: Invocation,
        cancellation: &Cancellation,
    ) -> Result<Output, crew_process::Error> {
        invocation.run(cancellation)
    }

    fn ask(&self, assignment: &Assignment, cancellation: &Cancellation) -> Result<String, String> {
        self.prompts.lock().unwrap().push(assignment.prompt.into());
        let script = self.scripts.lock().unwrap().pop_front().unwrap_or_default();
        let invocation = Invocation::shell(format!("set -e\n{script}"), &self.environment())
            .directory(assignment.directory);
        let output = invocation
            .run(cancellation)
            .map_err(|cause| cause.to_string())?;
        match String::from_utf8(output.stdout).unwrap() {
            _ if !output.status.success() => Err(String::from_utf8(output.stderr).unwrap()),
            text if text.is_empty() => {
                Ok(headings(assignment.role) + "## Review Decision\nDecision: approved")
            }
            text => Ok(text),
        }
    }
}

pub struct Fixture {
    pub tools: Arc<Scripted>,
    pub repository: PathBuf,
    pub workflow: Workflow,
}

impl Fixture {
    /// A repository with only the mandatory gates, verified by `test -f new.txt`.
    pub fn new() -> Self {
        let tools = Arc::new(Scripted {
            root: tempfile::tempdir().unwrap(),
            scripts: Mutex::default(),
            prompts: Mutex::default(),
        });
        let root = tools.root.path().canonicalize().unwrap();
        let repository = root.join("a repository");
        fs::write(
            root.join(".gitconfig"),
            "[user]\nname = Tester\nemail = tester@example.com\n[diff]\nnoprefix = true\n",
        )
        .unwrap();
        let config = json!({"version": 1, "executionMode": "apply", "verifyCommands": ["test -f new.txt"], "lintCommands": ["false"], "workflow": {"gates": []}});
        crew_durable::write_json(&repository.join(".devcrew/config.json"), &config).unwrap();
        let workflow = Workflow::new(
            Store::in_repository(&repository).unwrap(),
            tools.clone(),
            root.join("scratch"),
        );
        let fixture = Self {
            tools,
            repository,
            workflow,
        };
        fixture.shell("git init -qb main; seq 20 > kept.txt; seq 30 50 > moved.txt; echo gone > gone.txt; echo '*.log' > .gitignore; echo 'Be kind' > AGENTS.md; git add .; git commit -qm Begin");
        fixture
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let invocation = Invocation::shell(format!("set -e\n{script}"), &self.tools.environment());
        let output = invocation
            .directory(&self.repository)
            .run(&Cancellation::new())
            .unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(output.stdout.trim_ascii_end()).into()
    }

    pub fn changes(&self) -> String {
        self.shell("git status --porcelain -- . ':!.devcrew' ':!docs'")
    }

    pub fn next_roles(&self, scripts: &[&str]) {
        self.tools
            .scripts
            .lock()
            .unwrap()
            .extend(scripts.iter().map(|&script| script.into()));
    }

    pub fn last_prompt(&self) -> String {
        self.tools.prompts.lock().unwrap().last().unwrap().clone()
    }

    pub fn start(&self, adjust: impl FnOnce(&mut Start)) -> Result<Run, Error> {
        let mut start = Start {
            run_id: RunId::generate(),
            mode: Mode::Feature,
            request: "Greet".into(),
            host: Host::Codex,
            backend: None,
            execution_mode: None,
            execution_policy: ExecutionPolicy::HeadlessRestricted,
        };
        adjust(&mut start);
        self.workflow.start(start, &Cancellation::new(), &|_| ())
    }

    pub fn ask(&self, command: Command) -> Result<Run, Error> {
        self.workflow
            .carry_out(None, command, &Cancellation::new(), &|_| ())
    }

    pub fn load(&self) -> Run {
        self.workflow.store.load(None).unwrap()
    }

    /// Continues until the run is no longer ready.
    pub fn settle(&self) -> Run {
        std::iter::repeat_with(|| self.ask(Command::Continue).unwrap())
            .find(|run| run.status != Status::Ready)
            .unwrap()
    }

    pub fn approve(&self) -> Result<Run, Error> {
        self.ask(Command::Approve {
            gate: self.load().current_gate(),
            note: None,
        })
    }

    /// A run whose implementer ran `script`, at the review's gate.
    pub fn reviewed(&self, script: &str) -> Run {
        self.next_roles(&["", "", "", script]);
        self.start(|_| ()).unwrap();
        self.settle()
    }

    /// The same, at the testing gate.
    pub fn tested(&self, script: &str) -> Run {
        self.reviewed(script);
        self.approve().unwrap();
        self.settle()
    }

    pub fn task(&self) -> (TaskWorkflow, Worktree) {
        let root = self.repository.parent().unwrap();
        let request = crew_workspace::Request {
            task_id: "todo:1".into(),
            directory: root.join("workspace"),
            branch: "crew/todo-1".into(),
            repos: vec!["a repository".into()],
            journal: root.join("journal"),
            ..Default::default()
        };
        let worktree = self
            .tools
            .workspaces()
            .provision(&request, &crew_workspace::FetchCache::new())
            .unwrap()
            .workspace
            .worktrees
            .remove(0);
        (
            TaskWorkflow::new(
                &root.join("task"),
                worktree.clone(),
                vec!["test -f task.txt".into()],
                self.tools.clone(),
            ),
            worktree,
        )
    }
}
