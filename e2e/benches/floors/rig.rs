//! A scenario set up for measuring: the shipped todo-txt source, and an agent that costs nothing.

use crew_e2e::measure::{Usage, median, row, time};
use crew_e2e::*;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const IDLE: [&str; 2] = ["sleep", "3600"];

pub struct Rig {
    pub scenario: Arc<Scenario>,
    pub clone: PathBuf,
}

impl Rig {
    /// One repo, `web`, with this many files.
    pub fn new(files: usize, sandboxed: bool) -> Self {
        let scenario = if sandboxed {
            Scenario::sandboxed()
        } else {
            Scenario::new()
        };
        let idle = format!("exec {} # {{{{prompt}}}}", IDLE.join(" "));
        scenario.configure(json!({
            "sources": [{"kind": "todo-txt", "name": "todo"}],
            "agents": {"default": "idle", "profiles": {"idle": {"command": idle}}},
        }));
        let web = scenario.repo("web");
        for number in 1..files {
            let path = web
                .path
                .join(format!("part-{}/file-{number}.txt", number / 50));
            std::fs::create_dir_all(path.parent().expect("a directory")).expect("a directory");
            std::fs::write(path, format!("line of file {number}\n").repeat(40)).expect("a file");
        }
        web.git(["add", "."]);
        web.git(["commit", "--quiet", "--allow-empty", "-m", "Fill"]);
        web.git(["push", "origin", "HEAD"]);
        web.git(["repack", "-a", "-d", "--quiet"]);
        let clone = web.path;
        // Both sides find the tmux server running.
        scenario.tmux().open("keep", &IDLE.join(" "));
        let scenario = Arc::new(scenario);
        Self { scenario, clone }
    }

    /// Writes tasks `t1` and up, all for `web`, and allows `slots` of them at once.
    pub fn queue(&self, tasks: usize, slots: usize) {
        let line = |number| format!("Task number {number} repo:web id:t{number}\n");
        let lines: String = (1..=tasks).map(line).collect();
        write(self.scenario.config_directory().join("todo.txt"), lines);
        self.scenario.slots(slots);
    }

    pub fn run(&self, number: usize) -> Run<'_> {
        self.scenario.run(&format!("todo:t{number}"))
    }

    pub fn crew(&self, line: &str) -> Duration {
        timed(self.scenario.crew_command(line.split(' ')))
    }

    /// The median of five, each begun with no temporary host left by the one before.
    pub fn typical(&self, line: &str) -> Duration {
        let once = |_| {
            self.scenario.wait_for_no_host();
            self.crew(line)
        };
        median((0..5).map(once).collect())
    }

    /// Times `crew start` for this many new tasks.
    pub fn dispatch(&self, tasks: usize) -> Duration {
        self.queue(tasks, tasks);
        let taken = self.crew("start");
        self.assert_running(tasks);
        taken
    }

    pub fn assert_running(&self, tasks: usize) {
        let runs = self.scenario.runs();
        assert_eq!(
            runs.iter().filter(|run| run.state() == "running").count(),
            tasks
        );
    }

    /// One fetch, then a worktree and a session for each task in turn.
    pub fn dispatch_by_hand(&self, label: &str, tasks: usize) -> Duration {
        let mut taken = self.git(&text(&self.clone), &["fetch", "origin"]);
        for number in 0..tasks {
            let name = format!("{label}-{number}");
            let path = text(self.scenario.root().join("by-hand").join(&name));
            let add = [
                "worktree",
                "add",
                "--no-track",
                "-b",
                &name,
                &path,
                "origin/main",
            ];
            taken += self.git(&text(&self.clone), &add);
            let mut tmux = self.scenario.tmux().command();
            tmux.args(["new-session", "-d", "-s", &name, "-c", &path])
                .args(IDLE);
            taken += timed(tmux);
        }
        taken
    }

    /// `git status` in each task's worktree in turn.
    pub fn status_by_hand(&self, tasks: usize) -> Duration {
        let once = |number| self.git(&text(self.run(number).worktree("web")), &["status"]);
        (1..=tasks).map(once).sum()
    }

    fn git(&self, directory: &str, arguments: &[&str]) -> Duration {
        let mut git = self
            .scenario
            .command(which::which("git").expect("git is installed"));
        git.args(["-C", directory]).args(arguments);
        timed(git)
    }

    /// Starts the watcher, and lets it finish its first poll.
    pub fn watch(&self) -> Background {
        let watcher = self.scenario.watch();
        self.crew("start");
        watcher
    }
}

/// Some file systems make new files slowly for a while after many were deleted, which would charge
/// one round for the tidying of the one before. So the files of finished rigs stay until the end.
static FINISHED: Mutex<Vec<Arc<Scenario>>> = Mutex::new(Vec::new());

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return remove_finished();
        }
        self.scenario.kill_everything();
        FINISHED.lock().expect("a list").push(self.scenario.clone());
    }
}

pub fn remove_finished() {
    let finished = std::mem::take(&mut *FINISHED.lock().expect("a list"));
    drop(finished);
}

pub fn usage(watcher: &Background) -> Usage {
    Usage::of(watcher.pid()).expect("a live watcher, on Linux")
}

/// Runs a command that must succeed, with none of the harness's own threads in the figure.
pub fn timed(mut command: Command) -> Duration {
    command.stdin(Stdio::null()).stdout(Stdio::null());
    time(|| {
        let output = command.output().expect("the command starts");
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success(),
            "{:?} failed: {said}",
            command.get_args()
        );
    })
}

/// An idle watcher may use half a percent of a core. A tick is a hundredth of a second.
pub fn processor_row(work: &str, ticks: u64, time: Duration) {
    let percentage = ticks as f64 / time.as_secs_f64();
    let measured = format!("{percentage:.2}% of a core");
    row(
        work,
        &measured,
        "",
        "",
        "at most 0.5%",
        Some(percentage <= 0.5),
    );
}
