//! A night with nobody there, beside the ideal schedule for the same timers.
//!
//! The ideal is worked out, not run: a slot is never empty while a task may start, launches take no
//! time, and each wait lasts exactly as long as the config says.

use std::time::{Duration, Instant};

use crew_e2e::measure::timed_row;
use crew_e2e::*;

use crate::Size;

const SLOTS: usize = 4;
/// All in seconds.
const WORK: f64 = 4.0;
const NUDGE_AFTER: f64 = 2.0;
const STALL_AFTER: f64 = 10.0;
const LIMIT: f64 = 3.0;
const OUTAGE: f64 = 5.0;
const IDLE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Conduct {
    Sound,
    StopsEarly,
    MeetsAnError,
    MeetsALimit,
    Crashes,
    KeepsStopping,
    Asks,
    Hangs,
}

use Conduct::*;

/// Every third task takes the next of these. Those that cannot finish come after the reboot.
const MISCONDUCT: [Conduct; 20] = [
    StopsEarly,
    MeetsAnError,
    Crashes,
    MeetsALimit,
    StopsEarly,
    MeetsAnError,
    Crashes,
    StopsEarly,
    MeetsAnError,
    StopsEarly,
    Hangs,
    MeetsALimit,
    Asks,
    Crashes,
    KeepsStopping,
    StopsEarly,
    Hangs,
    MeetsAnError,
    Crashes,
    StopsEarly,
];

impl Conduct {
    fn of(number: usize) -> Self {
        match number % 3 {
            1 => MISCONDUCT[number / 3 % MISCONDUCT.len()],
            _ => Sound,
        }
    }

    /// Work that a reboot has cut short goes on from the last quarter of a second.
    fn turn(self) -> String {
        let work = format!(
            r#"touch "$notes/work"; while [ $(wc -l <"$notes/work") -lt {} ]; do echo >>"$notes/work"; sleep 0.25; done"#,
            WORK * 4.0
        );
        let first = match self {
            Sound => "finish".to_owned(),
            StopsEarly | KeepsStopping => "stop".into(),
            MeetsAnError => "fail 500".into(),
            // Its clock has whole seconds, so this is never less.
            MeetsALimit => format!("limit {}", LIMIT + 1.0),
            Crashes => "crash".into(),
            Asks => "ask".into(),
            Hangs => "say Testing; hang".into(),
        };
        let later = if self == KeepsStopping {
            "stop"
        } else {
            "finish"
        };
        format!(r#"{work}; if mkdir "$notes/first" 2>/dev/null; then {first}; else {later}; fi"#)
    }

    /// For how long it holds a slot.
    fn seconds(self) -> f64 {
        WORK + match self {
            Sound | Crashes | Asks => 0.0,
            StopsEarly | MeetsAnError => NUDGE_AFTER,
            MeetsALimit => LIMIT,
            KeepsStopping => 3.0 * NUDGE_AFTER,
            Hangs => STALL_AFTER,
        }
    }

    fn parking_reason(self) -> Option<&'static str> {
        match self {
            KeepsStopping => Some("its 2 nudges are used up"),
            Asks => Some("asks a question"),
            Hangs => Some("nothing has moved"),
            _ => None,
        }
    }
}

/// The hook is down from the start, so nothing starts before the first probe after that.
fn ideal(tasks: usize) -> Duration {
    let mut probes = (1..).map(|count| NUDGE_AFTER * (2_f64.powi(count) - 1.0));
    let mut free_at = [probes.find(|time| *time >= OUTAGE).unwrap(); SLOTS];
    let mut limits: Vec<std::ops::Range<f64>> = Vec::new();
    for conduct in (0..tasks).map(Conduct::of) {
        free_at.sort_by(f64::total_cmp);
        let hold = limits.iter().find(|limit| limit.contains(&free_at[0]));
        let start = hold.map_or(free_at[0], |limit| limit.end);
        free_at[0] = start + conduct.seconds();
        limits.extend((conduct == MeetsALimit).then_some(start + WORK..free_at[0]));
    }
    Duration::from_secs_f64(free_at.into_iter().fold(0.0, f64::max))
}

pub fn unattended(size: Size) {
    let (scenario, tasks) = (Scenario::sandboxed(), size.of(60));
    scenario.repo("web");
    scenario.use_acting_agents();
    scenario.slots(SLOTS);
    scenario.timers((NUDGE_AFTER * 1e3) as u64, (STALL_AFTER * 1e3) as u64);
    let outage = scenario.root().join("network/down");
    write(&outage, "");
    scenario.configure(json!({
        "sandbox": {"readOnlyDirectories": [outage.parent()]},
        "workspace": {"prepareWorktree": format!("test ! -e {}", quote(text(&outage)))},
    }));
    let id = |number| format!("T-{number}");
    scenario.source().offer(
        (0..tasks).map(|number| acted_task(&id(number), &["web"], &[&Conduct::of(number).turn()])),
    );
    let runs = Vec::from_iter((0..tasks).map(|number| scenario.run(&id(number))));
    let has_ended = |run: &Run| run.record()["outcome"] == "delivered" || run.is_parked();

    let began = Instant::now();
    let mut watcher = scenario.watch();
    std::thread::sleep(Duration::from_secs_f64(OUTAGE));
    std::fs::remove_file(outage).unwrap();
    for (number, run) in runs.iter().enumerate() {
        wait_until(&format!("{} to end", run.task_id), || has_ended(run));
        if number == tasks / 4 {
            scenario.kill_everything();
            watcher = scenario.watch();
        }
    }
    let took = began.elapsed();

    let mut parked = 0;
    for (number, run) in runs.iter().enumerate() {
        let completions = scenario.source().events(&id(number), "completed");
        let deliveries = completions.iter().filter(|it| it["outcome"] == "delivered");
        let reason = Conduct::of(number).parking_reason();
        assert_eq!(
            deliveries.count(),
            usize::from(reason.is_none()),
            "{}",
            run.task_id
        );
        let needs_nudge = !matches!(Conduct::of(number), Sound | Asks | Hangs);
        assert!(
            !needs_nudge || run.events().contains(&"nudged".into()),
            "{}",
            run.task_id
        );
        if let Some(reason) = reason {
            assert!(run.wait_until_parked().contains(reason), "{}", run.record());
            parked += 1;
        }
    }
    scenario.wait_for_log("repo_held");
    assert!(most_at_once(&runs) <= SLOTS);
    let work = format!(
        "A night: {} tasks delivered and {parked} parked",
        tasks - parked
    );
    timed_row(&work, (took, ideal(tasks)), Some(1.2));

    scenario.configure(
        json!({"orchestrator": {"nudgeAfterMilliseconds": null, "stallAfterMilliseconds": null}}),
    );
    scenario.crew(["status", "--refresh"]).success();
    idle(&watcher, parked, IDLE / size.divisor as u32);
}

/// By their records, how many runs have held a slot at the same time.
fn most_at_once(runs: &[Run]) -> usize {
    let mut changes = Vec::new();
    for record in runs.iter().map(Run::record) {
        let time = |it: &Value| it.as_str()?.parse::<jiff::Timestamp>().ok();
        changes.extend(time(&record["completion"]["at"]).map(|at| (at, -1)));
        changes.extend(
            record["events"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|event| {
                    let change = match event["event"].as_str()? {
                        "state_running" | "unparked" => 1,
                        "state_paused" | "parked" => -1,
                        _ => return None,
                    };
                    Some((time(&event["ts"])?, change))
                }),
        );
    }
    changes.sort();
    let counts = changes.iter().scan(0, |count, (_, change)| {
        *count += change;
        Some(*count)
    });
    counts.max().unwrap_or(0_i32) as usize
}

/// With the default timers, and the parked runs still under observation.
fn idle(watcher: &Background, parked: usize, time: Duration) {
    let ticks = || crate::rig::usage(watcher).processor_ticks;
    let before = ticks();
    std::thread::sleep(time);
    let work = format!("The watcher afterwards, with {parked} parked");
    crate::rig::processor_row(&work, ticks() - before, time);
}
