//! A session that was lost is reopened. One that a person ended is not.

use super::*;

/// Starts runs that are left in their first turn, and that finish once they are resumed.
fn begin_and_hang<'a, const N: usize>(scenario: &'a Scenario, ids: [&str; N]) -> [Run<'a>; N] {
    let runs = ids.map(|id| offer(scenario, id, &["say Begun; hang", "finish"]));
    scenario.crew(["start"]).success();
    for run in &runs {
        wait_until("its first turn", || run.status()["usage"].is_object());
    }
    runs
}

#[test]
fn a_crash_is_resumed_within_the_same_budget() {
    let scenario = night();
    let told = notifications(&scenario);
    let once = offer(&scenario, "T-1", &["crash", "finish"]);
    let always = offer(&scenario, "T-2", &["stop", "crash"]);
    let _watcher = scenario.watch();

    assert_delivered_once(&scenario, &once);
    assert!(once.heard()[0].contains("continue"));
    assert_eq!(once.record()["session"]["sandboxed"], true);
    wait_until("the person to be told", || !told(&always).is_empty());
    assert_eq!(told(&always), ["session-gone"]);
    assert_eq!((always.heard().len(), &*always.state()), (2, "paused"));
    scenario.crew(["status", "T-2"]).says("nudges are used up");
    assert!(!told(&once).contains(&json!("session-gone")));
}

#[test]
fn after_a_reboot_lost_runs_go_first_and_keep_to_the_slots() {
    let scenario = night();
    let lost = begin_and_hang(&scenario, ["T-1", "T-2"]);
    scenario.kill_everything();
    scenario.slots(1);
    let new = offer(&scenario, "T-3", &["finish"]);
    let _watcher = scenario.watch();

    let mut spans = Vec::new();
    for run in [&lost[0], &lost[1], &new] {
        assert_delivered_once(&scenario, run);
        let record = run.record();
        let mut events = record["events"].as_array().unwrap().iter();
        let began = events.rfind(|it| it["event"] == "state_running").unwrap();
        let time = |it: &Value| it.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        spans.extend([time(&began["ts"]), time(&record["completion"]["at"])]);
    }
    assert!(spans.is_sorted(), "{spans:?}");
}

#[test]
fn a_session_that_a_person_ended_stays_paused_until_resume_all() {
    let scenario = night();
    scenario.slots(8);
    let ids = ["closed-unwatched", "closed", "paused"];
    let [unwatched, closed, paused] = ids.map(|id| offer(&scenario, id, &["hang", "finish"]));
    let exited = offer(&scenario, "exited", &["exit 0", "finish"]);
    let interrupted = offer(&scenario, "interrupted", &["exit 130", "finish"]);
    scenario.crew(["start"]).success();
    for run in [&unwatched, &closed] {
        wait_until("its turn", || run.workspace().join(".agent/taken").exists());
    }
    unwatched.kill_session();
    let _watcher = scenario.watch();
    closed.kill_session();
    scenario.crew(["pause", "paused"]).success();

    let gone = [&unwatched, &closed, &exited, &interrupted];
    gone.iter()
        .for_each(|run| drop(run.wait_for_state("paused")));
    // Two agents that exit at once do not yet hold their profile.
    let_time_pass(&scenario, "clock");
    for run in gone {
        assert_eq!(need_kinds(run), ["session-gone"], "{}", run.task_id);
        assert_eq!(run.record()["resumeCount"], 0, "{}", run.task_id);
    }

    scenario.crew(["resume", "--all"]).success();
    for run in gone {
        assert_delivered_once(&scenario, run);
    }
    assert_eq!(paused.state(), "paused");
    let again = scenario.crew(["resume", "--all"]).success();
    again.says("No session was lost");
}

#[test]
fn resume_all_needs_no_watcher_after_a_reboot() {
    let scenario = night();
    let runs = begin_and_hang(&scenario, ["T-1", "T-2"]);
    scenario.kill_everything();

    scenario.crew(["status"]).says("crew resume --all");
    scenario.crew(["resume", "T-1", "--all"]).exits(1);
    scenario.crew(["resume", "--all"]).success();
    for run in &runs {
        assert_delivered_once(&scenario, run);
    }
}

#[test]
fn a_lost_run_whose_task_was_closed_is_not_resumed() {
    let scenario = night();
    let run = offer(&scenario, "T-1", &["hang", "finish"]);
    scenario.crew(["start"]).success();
    scenario.kill_everything();
    scenario.source().change("T-1", json!({"terminal": true}));
    let _watcher = scenario.watch();
    let_time_pass(&scenario, "T-2");
    assert_eq!(run.record()["resumeCount"], 0);
}

#[test]
fn a_kill_at_any_step_of_a_resume_leaves_one_agent() {
    for point in ["run.Resumed", "launch.opened"] {
        let scenario = night();
        let trap = scenario.trap(&format!("kill:{point}"));
        let run = offer(&scenario, "T-1", &["crash", "finish"]);
        scenario.crew(["start"]).success();
        run.wait_for_state("paused");
        scenario.wait_for_no_host();
        trap.arm();
        scenario.crew(["start", "--watch"]);
        assert!(trap.has_fired(), "{point}");

        let _watcher = scenario.watch();
        assert_delivered_once(&scenario, &run);
        assert_eq!(run.heard().len(), 1, "{point}");
    }
}

#[test]
fn a_crashed_run_that_a_person_pauses_stays_paused() {
    let scenario = night();
    let run = offer(&scenario, "T-1", &["crash", "finish"]);
    scenario.crew(["start"]).success();
    run.wait_for_state("paused");
    scenario.crew(["pause", "T-1"]).success();

    let _watcher = scenario.watch();
    let_time_pass(&scenario, "T-2");
    scenario.crew(["resume", "--all"]).success();
    assert_eq!(run.record()["resumeCount"], 0);
}

#[test]
fn a_shutdown_is_resumed_once_the_source_answers() {
    let scenario = night();
    let [run] = begin_and_hang(&scenario, ["T-1"]);
    let mut processes = scenario.processes();
    processes.sort_by_key(|process| !process.command.contains("__session"));
    let ids = Vec::from_iter(processes.iter().map(|process| process.pid.to_string()));
    scenario.shell("/", &format!("kill {}", ids.join(" ")));
    run.wait_for_no_session();

    scenario.source().misbehave(Call::List, Fault::Crash);
    scenario.poll_every(200);
    let _watcher = scenario.watch();
    run.wait_for_state("paused");
    scenario.source().wait_for_polls(3);
    assert_eq!(run.record()["resumeCount"], 0);
    scenario.source().recover();
    assert_delivered_once(&scenario, &run);
}

#[test]
fn an_agent_that_a_person_interrupted_is_not_resumed() {
    let scenario = night();
    let run = offer(&scenario, "T-1", &["signal interrupted; crash", "finish"]);
    let _watcher = scenario.watch();
    run.wait_for_state("paused");
    let_time_pass(&scenario, "T-2");
    assert_eq!(run.record()["resumeCount"], 0);
}

#[test]
fn resume_all_also_continues_the_runs_that_a_provider_stopped() {
    let scenario = night();
    let refused = offer(&scenario, "T-1", &["fail 401", "finish"]);
    let asking = offer(&scenario, "T-2", &["ask", "finish"]);
    let _watcher = scenario.watch();
    refused.wait_until_parked();
    asking.wait_until_parked();

    scenario.crew(["resume", "--all"]).success();
    assert_delivered_once(&scenario, &refused);
    assert!(asking.is_parked() && asking.heard().is_empty());
}

#[test]
fn a_terminal_that_closed_in_an_earlier_boot_counts_as_a_shutdown() {
    let scenario = night();
    let [run] = begin_and_hang(&scenario, ["T-1"]);
    run.kill_session();
    let ended = scenario
        .state_directory()
        .join("sessions/fixture-t-1/ended.json");
    wait_until("its host to say so", || ended.exists());
    let mut record = run.record();
    record["session"]["boot"] = json!("an earlier boot");
    write(run.record_file(), record.to_string());

    let _watcher = scenario.watch();
    assert_delivered_once(&scenario, &run);
}
