//! The work of an ordinary night, each beside its floor.

use crate::Size;
use crate::rig::{Rig, timed, usage};
use crew_e2e::measure::{Usage, medians, megabytes, row, time, timed_row};
use crew_e2e::*;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

const FILES: usize = 200;
const RUNS: usize = 20;
const SANDBOX: [(bool, &str); 2] = [(false, "sandbox off"), (true, "sandbox on")];

pub fn dispatch(size: Size) {
    let tasks = size.of(RUNS);
    for (sandboxed, label) in SANDBOX {
        let times = medians(size.of(5), |_| {
            // Each side has its own clone, since git slows as a clone gains worktrees.
            let floor = Rig::new(FILES, false).dispatch_by_hand("floor", tasks);
            (Rig::new(FILES, sandboxed).dispatch(tasks), floor)
        });
        let target = if sandboxed { 1.6 } else { 1.25 };
        timed_row(
            &format!("Dispatch {tasks} tasks, {label}"),
            times,
            Some(target),
        );
    }
}

pub fn status(size: Size) {
    let tasks = size.of(RUNS);
    for (sandboxed, label) in SANDBOX {
        let rig = Rig::new(FILES, sandboxed);
        rig.dispatch(tasks);
        // git rereads files that are as new as its index, until a later status has rewritten that.
        std::thread::sleep(Duration::from_millis(1_100));
        rig.status_by_hand(tasks);
        let measure = |host: &str| {
            let times = medians(size.of(21), |_| {
                (rig.crew("status"), rig.status_by_hand(tasks))
            });
            timed_row(
                &format!("`status`, {tasks} live runs, {label}, {host}"),
                times,
                Some(1.0),
            );
        };
        measure("no watcher");
        let _watcher = rig.watch();
        measure("watcher");
    }
}

pub fn artifact(size: Size) {
    let rig = Rig::new(FILES, false);
    let session = Session::open(&rig, 1);
    let record = read(rig.run(1).record_file());
    let floor = || {
        let started = timed(rig.scenario.command("true"));
        let file = rig.scenario.state_directory().join("floor");
        started + time(|| write_durably(&file, &record).expect("a durable write"))
    };

    let alone = medians(size.of(51), |round| {
        rig.scenario.wait_for_no_host();
        (
            session.crew(&format!("artifact add alone-{round}.md")),
            floor(),
        )
    });
    timed_row("`artifact add`, no watcher", alone, None);
    let _watcher = rig.watch();
    let watched = medians(size.of(51), |round| {
        (
            session.crew(&format!("artifact add watched-{round}.md")),
            floor(),
        )
    });
    timed_row("`artifact add`, watcher", watched, Some(4.0));
}

fn write_durably(path: &Path, content: &str) -> std::io::Result<()> {
    let temporary = path.with_extension("new");
    let mut file = File::create(&temporary)?;
    file.write_all(content.as_bytes())?;
    file.sync_all()?;
    std::fs::rename(&temporary, path)?;
    File::open(path.parent().expect("a directory"))?.sync_all()
}

/// Runs `crew` with the environment of a task's agent, so a request takes the agent's own route.
struct Session<'a> {
    rig: &'a Rig,
    launch: Launch,
}

impl<'a> Session<'a> {
    fn open(rig: &'a Rig, number: usize) -> Self {
        rig.scenario
            .configure(json!({"agents": {"default": "scripted"}}));
        rig.scenario.script_agents("exec sleep 3600");
        rig.dispatch(number);
        let launch = rig.run(number).agent().wait_for_launch(1);
        Self { rig, launch }
    }

    fn crew(&self, line: &str) -> Duration {
        let mut command = self.rig.scenario.crew_command(line.split(' '));
        command
            .envs(&self.launch.environment)
            .current_dir(&self.launch.directory);
        timed(command)
    }
}

pub fn handover(size: Size) {
    let rounds = size.of(31);
    for (sandboxed, label) in SANDBOX {
        let (rig, bare) = (Rig::new(FILES, sandboxed), Rig::new(FILES, false));
        rig.queue(rounds + 1, 1);
        let _watcher = rig.watch();
        let times = medians(rounds, |round| {
            let (current, next) = (rig.run(round + 1), rig.run(round + 2));
            current.wait_for_state("running");
            // Neither side shares the processor with what follows a launch.
            let settle = || std::thread::sleep(Duration::from_millis(300));
            settle();
            let taken = time(|| {
                rig.crew(&format!("done --task {}", current.task_id));
                await_running(&next);
            });
            settle();
            (taken, bare.dispatch_by_hand(&format!("floor{round}"), 1))
        });
        timed_row(
            &format!("From `done` to the next task running, {label}"),
            times,
            Some(4.0),
        );
    }
}

/// Reading the record each millisecond would take a twentieth of the processor from crew, so it is
/// read only when it has been replaced.
fn await_running(run: &Run) {
    let (file, deadline) = (run.record_file(), Instant::now() + patience());
    let mut seen = None;
    loop {
        let version = file.metadata().ok().map(|it| (it.ino(), it.len()));
        if std::mem::replace(&mut seen, version) != version && run.state() == "running" {
            return;
        }
        assert!(Instant::now() < deadline, "the next task never ran");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn memory(size: Size) {
    let tasks = size.of(RUNS);
    let rig = Rig::new(FILES, true);
    rig.queue(tasks, tasks);
    let watcher = rig.watch();
    rig.run(tasks).wait_for_state("running");
    rig.crew("status");
    std::thread::sleep(Duration::from_secs(2));
    rig.assert_running(tasks);

    let before = usage(&watcher);
    let quiet = Duration::from_secs(size.of(70) as u64);
    std::thread::sleep(quiet);
    let after = usage(&watcher);
    let memory_row = |work: &str, bytes: u64, limit: u64| {
        let target = format!("at most {limit} MB");
        row(
            work,
            &megabytes(bytes),
            "",
            "",
            &target,
            Some(bytes <= limit * 1_000_000),
        );
    };
    memory_row(
        &format!("Watcher's resident memory, {tasks} runs"),
        after.resident_bytes,
        20,
    );
    let ticks = after.processor_ticks - before.processor_ticks;
    crate::rig::processor_row(
        &format!("Watcher's CPU between polls, {tasks} runs"),
        ticks,
        quiet,
    );

    // The watcher and tmux are not per session, and the agent is not crew's.
    let is_crews = |process: &Process| {
        let program = std::fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default();
        process.pid != watcher.pid() && (program.ends_with("crew") || program.ends_with("bwrap"))
    };
    let own = rig.scenario.processes().into_iter().filter(is_crews);
    let total: u64 = own
        .filter_map(|process| Usage::of(process.pid))
        .map(|usage| usage.proportional_bytes)
        .sum();
    memory_row(
        "crew's processes per sandboxed session, proportional",
        total / tasks as u64,
        6,
    );
}
