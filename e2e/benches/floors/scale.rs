//! Ten times the work. Each row's floor is crew itself at a tenth of the size.

use crate::Size;
use crate::rig::{Rig, usage};
use crew_e2e::measure::{megabytes, row, timed_row};
use crew_e2e::*;
use std::path::Path;
use std::time::Duration;

const GROWTH: f64 = 10.0;

/// What a size costs: named times, and the watcher's resident memory.
struct Cost {
    times: Vec<(&'static str, Duration)>,
    resident_bytes: u64,
}

fn compare(what: &str, large: usize, measure: impl Fn(usize) -> Cost) {
    let small = large.div_ceil(GROWTH as usize);
    let (floor, cost) = (measure(small), measure(large));
    let against = format!("{large} {what} against {small}");
    for ((work, taken), (_, before)) in cost.times.into_iter().zip(floor.times) {
        timed_row(&format!("{work}, {against}"), (taken, before), Some(GROWTH));
    }
    let ratio = cost.resident_bytes as f64 / floor.resident_bytes as f64;
    row(
        &format!("Watcher's resident memory, {against}"),
        &megabytes(cost.resident_bytes),
        &megabytes(floor.resident_bytes),
        &format!("{ratio:.2}×"),
        &format!("at most {GROWTH}×"),
        Some(ratio <= GROWTH),
    );
}

/// Adds `status` and the watcher's memory to a row's own times.
fn cost(rig: &Rig, own: (&'static str, Duration)) -> Cost {
    let status = rig.typical("status");
    let watcher = rig.watch();
    rig.crew("status");
    Cost {
        times: vec![own, ("`status`", status)],
        resident_bytes: usage(&watcher).resident_bytes,
    }
}

pub fn runs(size: Size) {
    let tasks = size.of(200);
    compare("live runs", tasks, |tasks| {
        let rig = Rig::new(200, false);
        cost(&rig, ("Dispatch", rig.dispatch(tasks)))
    });
    // git reads every worktree to add one, and tmux every session, so the floor grows faster too.
    let by_hand = |tasks| Rig::new(200, false).dispatch_by_hand("floor", tasks);
    let fewer = tasks.div_ceil(GROWTH as usize);
    let work = format!("Bare git and tmux, {tasks} tasks against {fewer}");
    timed_row(&work, (by_hand(tasks), by_hand(fewer)), None);

    let rig = Rig::new(200, false);
    rig.queue(tasks, tasks);
    let mut start = rig.scenario.spawn(rig.scenario.crew_command(["start"]));
    let mut answers = Vec::new();
    while start.is_running() {
        answers.push(rig.crew("status"));
        std::thread::sleep(Duration::from_millis(100));
    }
    start.finish().success();
    let slowest = answers.iter().copied().max().unwrap_or_default();
    let work = format!(
        "Slowest of {} `status` calls while {tasks} tasks dispatch, against one after",
        answers.len()
    );
    timed_row(&work, (slowest, rig.typical("status")), None);
}

pub fn queue(size: Size) {
    let queued = |tasks| {
        let rig = Rig::new(1, false);
        rig.queue(tasks + 1, 1);
        rig.crew("start");
        rig.assert_running(1);
        rig
    };
    let tasks = size.of(10_000);
    compare("queued tasks", tasks, |tasks| {
        let rig = queued(tasks);
        cost(&rig, ("One poll", rig.typical("start")))
    });

    let rig = queued(tasks);
    let _watcher = rig.watch();
    let state = rig.scenario.state_directory();
    let files = [
        state.join("dispatch.json"),
        state.join("task-memory.json"),
        rig.run(1).record_file(),
    ];
    let changed = || {
        files
            .each_ref()
            .map(|file| file.metadata().and_then(|it| it.modified()).ok())
    };
    let (before, lines) = (changed(), rig.scenario.log().len());
    let polls = 5;
    for _ in 0..polls {
        rig.crew("start");
    }
    let rewritten = changed()
        .iter()
        .zip(before)
        .filter(|(now, then)| *now != then)
        .count();
    let logged = rig.scenario.log().len().abs_diff(lines);
    row(
        &format!("{polls} polls of {tasks} unchanged tasks"),
        &format!("{logged} log lines, {rewritten} state files rewritten"),
        "",
        "",
        "at most 10 lines a poll, no file",
        Some(logged <= 10 * polls && rewritten == 0),
    );
}

pub fn archive(size: Size) {
    compare("archived runs", size.of(2_000), |count| {
        let rig = Rig::new(1, false);
        rig.dispatch(1);
        rig.crew("done --task t1");
        rig.crew("cleanup t1");
        // Copies of one real archive, which are far quicker to make than real ones.
        let archives = rig.scenario.state_directory().join("archive");
        for number in 2..=count {
            let copy = archives.join(format!("todo-t{number}"));
            copy_renamed(&archives.join("todo-t1"), &copy, &format!("t{number}"));
        }
        rig.crew(&format!("status t{count}"));
        cost(&rig, ("One poll", rig.typical("start")))
    });
}

fn copy_renamed(from: &Path, to: &Path, id: &str) {
    if from.is_file() {
        // Git's index is not text, and no command that is measured reads it.
        let content = std::fs::read_to_string(from).unwrap_or_default();
        let content = content.replace("todo:t1", &format!("todo:{id}"));
        return write(to, content.replace("todo-t1", &format!("todo-{id}")));
    }
    for entry in from.read_dir().expect("an archive").flatten() {
        copy_renamed(&entry.path(), &to.join(entry.file_name()), id);
    }
}

pub fn repo(size: Size) {
    compare("files in the repo", size.of(50_000), |files| {
        let rig = Rig::new(files, false);
        let (floor, taken) = (rig.dispatch_by_hand("floor", 1), rig.dispatch(1));
        timed_row(
            &format!("Dispatch one task, {files} files"),
            (taken, floor),
            None,
        );
        // As in the everyday `status` row, the index is first let settle.
        std::thread::sleep(Duration::from_millis(1_100));
        rig.status_by_hand(1);
        cost(&rig, ("Dispatch one task", taken))
    });
}
