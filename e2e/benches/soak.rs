//! A night in a few minutes: many tasks through eight slots, while the watcher is killed at random
//! and the source fails, hangs and babbles. Linux only, since it reads `/proc`.
//!
//! `cargo bench -p crew-e2e --bench soak -- [--sandbox] [TASKS] [SEED]`

use crew_e2e::measure::{Usage, median};
use crew_e2e::*;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// A failed `crew done` is repeated, as an agent would, and counted. The notes go outside the
/// workspace, which is reaped.
const AGENT: &str = r#"
echo "$GROUNDCREW_TASK_ID" >>"$SOAK_NOTES/starts"
touch "$SOAK_NOTES/../outside-the-sandbox" 2>/dev/null
cd web && echo "$GROUNDCREW_TASK_ID" >work.txt && git add work.txt && git commit -q -m Work
until crew done 2>>"$SOAK_NOTES/refusals"; do sleep 1; done
"#;

const TASKS_PER_FAULT: usize = 15;

fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<u64>().ok());
    let count = numbers.next().unwrap_or(500) as usize;
    let seed = numbers.next().unwrap_or_else(|| fastrand::u64(..));
    let is_sandboxed = std::env::args().any(|argument| argument == "--sandbox");
    let sandbox = if is_sandboxed { "on" } else { "off" };
    println!("{count} tasks, seed {seed}, sandbox {sandbox}");
    let mut random = fastrand::Rng::with_seed(seed);

    let scenario = match is_sandboxed {
        true => Scenario::sandboxed(),
        false => Scenario::new(),
    };
    let notes = scenario.root().join("notes");
    write(notes.join("refusals"), "");
    scenario.configure(json!({
        "workspace": {"environment": {"SOAK_NOTES": notes}},
        "sandbox": {"writableDirectories": [notes]},
    }));
    let web = scenario.repo("web");
    scenario.slots(8);
    scenario.poll_every(500);
    scenario.configure(json!({"orchestrator": {"sourceTimeoutMilliseconds": 3_000}}));
    scenario.script_agents(AGENT);
    let source = scenario.source();
    let ids: Vec<_> = (1..=count).map(|number| format!("T-{number}")).collect();
    source.offer(ids.iter().map(|id| task(id, &["web"])));

    let begun = Instant::now();
    let watch = || scenario.spawn(scenario.crew_command(["start", "--watch"]));
    let mut watcher = watch();
    let (mut kills, mut faults, mut samples) = (0, 0, Vec::new());
    let (mut delivered, mut last_progress) = (BTreeSet::new(), Instant::now());
    while delivered.len() < count {
        std::thread::sleep(Duration::from_millis(random.u64(50..500)));
        assert!(
            watcher.is_running(),
            "the watcher ended: {}",
            watcher.text()
        );
        assert!(
            last_progress.elapsed() < 3 * patience(),
            "stalled at {}",
            delivered.len()
        );
        for id in deliveries(&source) {
            if delivered.insert(id.clone()) {
                // Closing the ticket brings the reap into play.
                source.change(&id, json!({"terminal": true}));
                last_progress = Instant::now();
            }
        }

        // One watcher lives through the second half, or a leak would have no time to show.
        if delivered.len() >= count / 2 {
            samples.extend(Usage::of(watcher.pid()));
        } else if random.u8(..6) == 0 {
            watcher.kill();
            watcher = watch();
            kills += 1;
        }
        // Paced by progress: faults that came faster than the source's backoff would never let up.
        if faults * TASKS_PER_FAULT <= delivered.len() {
            let call = random.choice([Call::List, Call::Claimed, Call::Completed]);
            let fault = random.choice([
                Fault::Fail("down"),
                Fault::Hang,
                Fault::Crash,
                Fault::Garbage,
            ]);
            source.misbehave_times(call.expect("a choice"), fault.expect("a choice"), 1);
            faults += 1;
        }
    }
    source.recover();
    wait_until("every workspace to be reaped", || {
        scenario.runs().is_empty()
    });
    watcher.stop().success();

    let starts = read(notes.join("starts"));
    let mut starts: Vec<_> = starts.lines().collect();
    assert_eq!(starts.len(), count, "each agent starts once");
    starts.sort();
    starts.dedup();
    assert_eq!(starts.len(), count, "every task has an agent");
    assert!(web.worktrees().is_empty() && scenario.tmux().sessions().is_empty());
    assert!(scenario.stores().is_empty());
    assert_eq!(web.git(["for-each-ref", "refs/crew/stores/"]), "");
    let kept = web.git(["rev-list", "--count", "--all", "--grep=^Work$"]);
    assert_eq!(kept, count.to_string(), "every commit is kept");
    let wrote_outside = scenario.root().join("outside-the-sandbox").exists();
    assert_eq!(wrote_outside, !is_sandboxed, "agents are confined as asked");
    wait_until("every sandbox to end", || {
        let processes = scenario.processes();
        !processes.iter().any(|it| it.command.contains("bwrap"))
    });
    let refusals = read(notes.join("refusals"));
    println!(
        "delivered in {:.0?}, through {kills} kills and {faults} source faults; `crew done` said:\n{refusals}",
        begun.elapsed()
    );

    assert_flat(
        "heap and stack bytes",
        &samples,
        |usage| usage.anonymous_bytes,
        4_000_000,
    );
    assert_flat("descriptors", &samples, |usage| usage.descriptors, 32);
    assert_flat("child processes", &samples, |usage| usage.children, 8);
}

fn deliveries(source: &Source) -> Vec<String> {
    let updates = source.calls_of("update").into_iter();
    updates
        .filter(|call| call["result"] == "ok" && call["request"]["event"]["outcome"] == "delivered")
        .filter_map(|call| Some(call["request"]["id"].as_str()?.to_owned()))
        .collect()
}

/// Compares the first and last third of the last watcher's life. `noise` is what eight busy slots vary by.
fn assert_flat(what: &str, samples: &[Usage], figure: fn(&Usage) -> u64, noise: u64) {
    let third = samples.len().div_ceil(3);
    let [early, late] = [&samples[..third], &samples[samples.len() - third..]]
        .map(|part| median(part.iter().map(figure).collect()));
    println!("{what}: {early} early, {late} late");
    assert!(late <= early + noise, "{what} grew");
}
