//! How many verifications a morning's deliveries take to land.

use crate::Size;
use crate::rig::Rig;
use crew_e2e::measure::{row, time};
use crew_e2e::*;

const DELIVER: &str = r#"cd web; id=${GROUNDCREW_TASK_ID#*:}
echo "$id" >"$id.txt"; git add .; git commit -qm "Do $id"; crew done; exit"#;

pub fn batch(size: Size) {
    let tasks = size.of(16).max(2);
    let (verifications, taken) = land(tasks, None);
    let work = format!("`land --all`, {tasks} clean deliveries");
    let measured = format!("{verifications} verification, {taken:.1?}");
    row(&work, &measured, "", "", "1", Some(verifications == 1));

    let places = [1, tasks / 2, tasks];
    let most = places.map(|bad| land(tasks, Some(bad))).into_iter().max();
    let (verifications, taken) = most.unwrap_or_default();
    let work = "the same with one bad: first, in the middle or last";
    let measured = format!("at most {verifications} verifications, {taken:.1?}");
    row(
        work,
        &measured,
        "",
        "",
        "at most 9",
        Some(verifications <= 9),
    );
}

/// The command itself counts how often it runs, in a directory that sandboxes may write.
fn land(tasks: usize, bad: Option<usize>) -> (usize, std::time::Duration) {
    let rig = Rig::new(200, true);
    let scenario = &rig.scenario;
    scenario.configure(json!({"agents": {"default": "scripted"}}));
    scenario.script_agents(DELIVER);
    // One at a time, so that the order of delivery is that of the numbers.
    rig.queue(tasks, 1);
    let watcher = scenario.watch();
    rig.run(tasks).wait_for_state("complete");
    watcher.stop();
    let count = scenario.root().join("notes/verifications");
    write(&count, "");
    let check = format!(
        "echo >>{}; test ! -f t{}.txt",
        quote(text(&count)),
        bad.unwrap_or(0)
    );
    scenario.configure(json!({
        "sandbox": {"writableDirectories": [count.parent()]},
        "workspace": {"repositories": {"web": {"verifyCommands": [check]}}},
    }));

    let taken = time(|| drop(scenario.crew(["land", "--all"]).exits(bad.is_some().into())));

    let landed = scenario.git(&rig.clone, ["ls-tree", "--name-only", "origin/main"]);
    for number in 1..=tasks {
        let is_there = landed.lines().any(|it| it == format!("t{number}.txt"));
        assert_eq!(is_there, bad != Some(number), "t{number}");
    }
    (read(count).lines().count(), taken)
}
