//! A run that only a person can help gives up its slot, and keeps its session.

use nix::sys::signal::Signal;

use super::*;

const GO: &str = r#"until [ -e "$notes/go" ]; do sleep 0.1; done"#;

fn go(run: &Run) {
    write(run.workspace().join(".agent/go"), "");
}

#[test]
fn a_dialog_parks_the_run_and_is_never_typed_into() {
    let scenario = night();
    scenario.slots(1);
    let run = offer(&scenario, "T-1", &[&format!("ask; {GO}; signal working")]);
    let next = offer(&scenario, "T-2", &["stop", "finish"]);
    let _watcher = scenario.watch();

    assert!(run.wait_until_parked().contains("asks a question"));
    assert_delivered_once(&scenario, &next);
    assert!(run.has_session() && !run.screen().contains("crew done"));
    scenario.crew(["cleanup", "--all"]).says("Kept fixture:T-1");

    go(&run);
    wait_until("it to hold a slot again", || !run.is_parked());
    scenario.crew(["status"]).says("1 of 1 slot");
}

#[test]
fn live_unfinished_sessions_never_exceed_twice_the_slots() {
    let scenario = night();
    scenario.slots(1);
    let runs = ["T-1", "T-2", "T-3"].map(|id| offer(&scenario, id, &["ask"]));
    let _watcher = scenario.watch();

    runs[1].wait_until_parked();
    wait_until("the verdict to name the parked runs", || {
        runs[2].verdict()["detail"].to_string().contains("parked")
    });
    assert_eq!(runs[2].state(), "absent");

    scenario.crew(["pause", "T-1"]).success();
    runs[2].wait_until_parked();
}

#[cfg(target_os = "linux")]
#[test]
fn a_hang_and_a_spinner_are_parked_and_every_kind_of_work_is_not() {
    let scenario = night();
    scenario.slots(8);
    scenario.timers(1_000, 4_000);
    let repeat = |work: &str| format!("while sleep 0.2; do n=$((n + 1)); {work}; done");
    let working = [
        ("transcript", repeat("say more")),
        ("screen", repeat("echo step $n")),
        ("worktree", repeat("echo $n >file")),
        ("child", "sh -c 'while :; do :; done'".to_owned()),
    ];
    let working = working.map(|(id, turn)| offer(&scenario, id, &[&turn]));
    scenario.crew(["start"]).success();
    let spinner = offer(
        &scenario,
        "spin",
        &[&repeat(r"printf '\rWorking for %ss' $n")],
    );
    let hung = offer(&scenario, "hang", &[&format!("{GO}; echo awake; hang")]);
    let _watcher = scenario.watch();

    for run in [&spinner, &hung] {
        assert!(run.wait_until_parked().contains("nothing has moved"));
    }
    for run in &working {
        assert_eq!(count(run, "parked"), 0, "{}", run.task_id);
        assert!(run.status()["session"]["movedAt"].is_string());
    }
    go(&hung);
    hung.wait_for_record("unparked", |_| count(&hung, "unparked") > 0);
}

#[test]
fn an_agent_that_gives_no_signals_is_parked_when_it_is_still() {
    let scenario = Scenario::sandboxed();
    scenario.timers(300, 1_000);
    let run = scenario.start_task("T-1", &[]);
    let _watcher = scenario.watch();
    run.wait_until_parked();

    run.agent().crew(["done"]).success();
    assert!(!run.is_parked());
}

#[test]
fn an_agent_that_waits_for_its_verification_is_not_stalled() {
    let scenario = night();
    scenario.repo("web");
    scenario.timers(1_000, 3_000);
    let verify = json!({"web": {"verifyCommands": ["sleep 7"]}});
    scenario.configure(json!({"workspace": {"repositories": verify}}));
    scenario
        .source()
        .add(acted_task("T-1", &["web"], &["finish"]));
    let run = scenario.run("T-1");
    let _watcher = scenario.watch();
    assert_delivered_once(&scenario, &run);
    assert_eq!(count(&run, "parked"), 0);
}

#[test]
fn time_asleep_does_not_count() {
    let scenario = night();
    scenario.timers(300, 8_000);
    let sleeper = offer(&scenario, "T-1", &["hang"]);
    let mut watcher = scenario.watch();
    let_time_pass(&scenario, "T-2");

    watcher.signal(Signal::SIGSTOP);
    // The length of the sleep is what is being tested.
    std::thread::sleep(std::time::Duration::from_secs(9));
    let woke = jiff::Timestamp::now();
    watcher.signal(Signal::SIGCONT);

    sleeper.wait_until_parked();
    let since = sleeper.status()["parked"]["since"].clone();
    let since: jiff::Timestamp = since.as_str().unwrap().parse().unwrap();
    assert!(since.duration_since(woke).as_millis() > 300, "{since}");
}
