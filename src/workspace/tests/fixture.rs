//! A throwaway home with clones, their remotes and a worktree root.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crew_process::{Cancellation, Environment, Invocation, Output};
use crew_workspace::{
    Access, Archived, CommandRunner, FetchCache, Purpose, Request, Settings, Unconfined, Workspace,
    Workspaces, Worktree, keep,
};
use tempfile::TempDir;

const GIT_CONFIG: &str = "[user]\nname = Test\nemail = test@example.com\n\
    [init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n";

/// Runs commands unconfined, and remembers why.
#[derive(Default)]
pub struct Recorder(pub Mutex<Vec<(Purpose, usize)>>);

impl CommandRunner for Recorder {
    fn run(
        &self,
        invocation: Invocation,
        access: &Access,
        cancellation: &Cancellation,
    ) -> Result<Output, crew_process::Error> {
        (self.0.lock().unwrap()).push((access.purpose, access.worktrees.len()));
        // Lets a filter or hook tell that it came through the port.
        Unconfined.run(
            invocation.variable("THROUGH_PORT", "yes"),
            access,
            cancellation,
        )
    }
}

pub struct Fixture {
    pub root: PathBuf,
    pub settings: Settings,
    pub recorder: Arc<Recorder>,
    _directory: Option<TempDir>,
}

impl Fixture {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory
            .path()
            .canonicalize()
            .unwrap()
            .join("it's #1 here");
        write(&root.join(".gitconfig"), GIT_CONFIG);
        fs::create_dir(root.join("base")).unwrap();
        Self {
            _directory: Some(directory),
            ..Self::at(root)
        }
    }

    /// With one repo, `web`.
    pub fn with_web() -> Self {
        let fixture = Self::new();
        fixture.repo("web", "main");
        fixture
    }

    /// Another process's view of a fixture.
    pub fn at(root: PathBuf) -> Self {
        let environment = Environment::from([
            ("PATH".into(), std::env::var_os("PATH").unwrap()),
            ("HOME".into(), root.clone().into()),
            ("GIT_CONFIG_NOSYSTEM".into(), "1".into()),
        ]);
        Self {
            settings: Settings::new(root.join("base"), environment),
            recorder: Arc::default(),
            root,
            _directory: None,
        }
    }

    pub fn workspaces(&self) -> Workspaces {
        Workspaces::new(self.settings.clone(), self.recorder.clone())
    }

    /// Runs a script that must succeed, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, directory: impl AsRef<Path>, script: &str) -> String {
        let output = Invocation::shell(format!("set -e\n{script}"), &self.settings.environment)
            .directory(self.root.join(directory))
            .run(&Cancellation::new())
            .unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}\n{complaint}");
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }

    /// A clone at `base/<name>` of a remote at `remotes/<name>`, which can be committed to directly.
    pub fn repo(&self, name: &str, branch: &str) {
        self.sh(
            "",
            &format!(
                "git init -q -b {branch} remotes/{name}; cd remotes/{name}
                 echo one > README; echo keep > other; printf '.env*\\nbuild/\\n' > .gitignore
                 git add .; git commit -qm first; git clone -q . \"$HOME/base/{name}\""
            ),
        );
    }

    /// Writes a file and commits it. Returns the commit.
    #[track_caller]
    pub fn commit(&self, directory: impl AsRef<Path>, file: &str, contents: &str) -> String {
        write(&self.root.join(&directory).join(file), contents);
        let script = format!("git add {file}; git commit -qm 'Write {file}'; git rev-parse HEAD");
        self.sh(directory, &script)
    }

    pub fn request(&self, slug: &str, repos: &[&str]) -> Request {
        Request {
            task_id: format!("todo:{slug}"),
            directory: self.root.join("worktrees").join(slug),
            branch: format!("crew/{slug}"),
            repos: repos.iter().map(|repo| (*repo).into()).collect(),
            journal: self.root.join("journals").join(slug),
            ..Request::default()
        }
    }

    #[track_caller]
    pub fn provision(&self, slug: &str, repos: &[&str]) -> Workspace {
        let request = self.request(slug, repos);
        let provisioned = self.workspaces().provision(&request, &FetchCache::new());
        keep(&request.journal).unwrap();
        provisioned.unwrap().workspace
    }

    /// The workspace of task `t` in `web`, and its worktree.
    #[track_caller]
    pub fn task(&self) -> (Workspace, Worktree) {
        let workspace = self.provision("t", &["web"]);
        let worktree = workspace.worktrees[0].clone();
        (workspace, worktree)
    }

    pub fn archive(&self) -> PathBuf {
        self.root.join("archive")
    }

    #[track_caller]
    pub fn remove(&self, workspace: &Workspace) -> Archived {
        (self.workspaces())
            .archive_and_remove(workspace, &self.archive(), "t/r_1")
            .unwrap()
    }

    #[track_caller]
    pub fn restore(&self) -> Workspace {
        let restored = self.workspaces().restore(&self.archive()).unwrap();
        assert_eq!(restored.warnings, [""; 0]);
        restored.workspace
    }

    /// Everything about a worktree that a person would miss.
    pub fn state(&self, worktree: &Path) -> String {
        let script = "git rev-parse HEAD --symbolic-full-name HEAD; git status --porcelain -uall
                      git diff --binary; git diff --cached --binary
                      git ls-files -oz --exclude-standard | xargs -0 cat 2>/dev/null || :";
        self.sh(worktree, script)
    }

    /// Asserts that no workspace, worktree or task branch of `web` is left.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.sh("", "ls -A worktrees 2>/dev/null || :"), "");
        assert_eq!(
            self.sh("base/web", "ls -A .git/worktrees 2>/dev/null || :"),
            ""
        );
        assert_eq!(self.sh("base/web", "git branch --list 'crew/*'"), "");
    }
}

pub fn write(path: &Path, contents: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

pub fn write_script(path: &Path, body: &str) {
    write(path, &format!("#!/bin/sh\n{body}\n"));
    // A copy that a child has made was never open here, where another test's fork could keep it busy.
    let script = r#"cp "$0" "$0.copy" && mv "$0.copy" "$0""#;
    let copied = std::process::Command::new("sh")
        .args(["-c", script])
        .arg(path)
        .status();
    assert!(copied.unwrap().success());
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap().trim_end().into()
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
