//! An agent whose turn has ended without `crew done` is told to go on, a few times.

use super::*;

#[test]
fn an_early_stop_is_nudged_and_nobody_is_alarmed() {
    let scenario = night();
    let told = notifications(&scenario);
    let run = offer(&scenario, "T-1", &["stop", "finish"]);
    let _watcher = scenario.watch();

    assert_delivered_once(&scenario, &run);
    let [nudge] = &run.heard()[..] else {
        panic!("{:?}", run.heard());
    };
    assert!(nudge.contains("crew done --outcome failed"), "{nudge}");
    scenario.crew(["status", "T-1"]).says("nudged");
    wait_until("the completion to be told", || !told(&run).is_empty());
    assert_eq!(told(&run), ["completed"]);
}

#[test]
fn the_nudges_are_counted_across_restarts_and_a_person_renews_them() {
    let scenario = night();
    let told = notifications(&scenario);
    let run = offer(&scenario, "T-1", &["stop 'Shall I go on?'"]);
    let watcher = scenario.watch();
    wait_until("the first nudge", || !run.heard().is_empty());
    watcher.stop().success();
    let _watcher = scenario.watch();

    assert!(run.wait_until_parked().contains("2 nudges"));
    assert_eq!((run.heard().len(), &*run.state()), (2, "running"));
    assert_eq!(need_kinds(&run), ["parked"]);
    let status = scenario.crew(["status"]).success();
    status.says("0 of 4 slots").says("Shall I go on?");
    wait_until("the parking to be told", || !told(&run).is_empty());
    assert_eq!(told(&run), ["parked"]);

    let message = ["resume", "T-1", "--message", "Yes, go on"];
    scenario.crew(message).success();
    wait_until("two more nudges", || run.heard().len() == 5);
    run.wait_until_parked();
    assert_eq!(count(&run, "nudged"), 4);
}

#[test]
fn with_no_nudges_nothing_is_typed_or_resumed() {
    let scenario = night();
    scenario.configure(json!({"orchestrator": {"maximumNudges": 0}}));
    let crashed = offer(&scenario, "T-1", &["crash", "finish"]);
    let others = [("T-2", "stop"), ("T-3", "fail 500"), ("T-4", "limit 1")];
    let others = others.map(|(id, turn)| offer(&scenario, id, &[turn, "finish"]));
    let _watcher = scenario.watch();

    crashed.wait_for_state("paused");
    for run in &others {
        run.wait_until_parked();
        assert_eq!(run.heard(), [""; 0]);
    }
    assert_eq!(need_kinds(&crashed), ["session-gone"]);
    assert_eq!(crashed.record()["resumeCount"], 0);
}

#[test]
fn a_passing_error_is_retried_and_a_lasting_one_is_not() {
    let scenario = night();
    let passing = offer(&scenario, "T-1", &["fail 500", "finish"]);
    let endless = offer(&scenario, "T-2", &["fail 529"]);
    let lasting = offer(&scenario, "T-3", &["fail 401", "finish"]);
    let _watcher = scenario.watch();

    assert_delivered_once(&scenario, &passing);
    assert!(passing.heard()[0].contains("continue"));
    assert!(endless.wait_until_parked().contains("API Error: 529"));
    assert_eq!(endless.heard().len(), 2);
    assert!(lasting.wait_until_parked().contains("API Error: 401"));
    assert_eq!(lasting.heard(), [""; 0]);
    assert_eq!(lasting.status()["reported"]["error"], "API Error: 401");
}

#[cfg(target_os = "linux")]
#[test]
fn a_limit_holds_the_profile_until_it_resets_and_costs_no_nudge() {
    let scenario = night();
    scenario.confine(false);
    let clock = scenario.fake_clock();
    scenario.timers(1_000, 3_000);
    let turns = ["limit 3600", "stop", "stop", "finish"];
    let run = offer(&scenario, "T-1", &turns);
    scenario.poll_every(200);
    let _watcher = scenario.watch();
    wait_until("the limit to show", || {
        scenario.crew(["status"]).mentions("You've hit your limit")
    });

    let next = offer(&scenario, "T-2", &["finish"]);
    let verdict = next.wait_for_verdict("ineligible");
    assert!(verdict["detail"].to_string().contains("limit"), "{verdict}");
    let_time_pass(&scenario, "T-3");
    assert!(run.heard().is_empty() && need_kinds(&run).is_empty());
    let status = scenario.crew(["status", "--json"]).json();
    assert_eq!(status["usage"]["profiles"][0]["percentage"], 100.0);

    clock.set_offset_minutes(61);
    assert_delivered_once(&scenario, &run);
    assert_delivered_once(&scenario, &next);
    assert_eq!(run.heard().len(), 3);
}

#[test]
fn nothing_is_typed_while_a_person_is_attached() {
    let scenario = night();
    let run = offer(&scenario, "T-1", &["stop", "finish"]);
    scenario.crew(["start"]).success();
    attach(&scenario, &run);
    let _watcher = scenario.watch();

    let_time_pass(&scenario, "T-2");
    assert_eq!(run.heard(), [""; 0]);

    let tmux = scenario.tmux();
    tmux.run(["kill-session", "-t", "=person"]).success();
    assert_delivered_once(&scenario, &run);
}

#[test]
fn an_agent_that_a_person_interrupted_is_left_to_them() {
    let scenario = night();
    let run = offer(&scenario, "T-1", &["signal interrupted", "finish"]);
    let _watcher = scenario.watch();
    let_time_pass(&scenario, "T-2");
    assert_eq!(run.heard(), [""; 0]);
    assert_eq!(need_kinds(&run), ["waiting-for-input"]);
}

#[test]
fn a_kill_at_any_step_of_a_nudge_never_repeats_it() {
    for point in ["run.Nudged", "nudge.typed", "run.Parked"] {
        let scenario = night();
        let trap = scenario.trap(&format!("kill:{point}"));
        let run = offer(&scenario, "T-1", &["stop"]);
        let watcher = scenario.spawn({
            trap.arm();
            scenario.crew_command(["start", "--watch"])
        });
        watcher.finish();
        assert!(trap.has_fired(), "{point}");

        let _watcher = scenario.watch();
        run.wait_until_parked();
        assert_eq!(count(&run, "nudged"), 2, "{point}");
        assert!(matches!(run.heard().len(), 1 | 2), "{point}");
    }
}

#[test]
fn the_observer_panics_and_the_night_goes_on() {
    let scenario = night();
    scenario.trap("panic:actor.observer").arm();
    let run = offer(&scenario, "T-1", &["stop", "finish"]);
    let _watcher = scenario.watch();
    assert_delivered_once(&scenario, &run);
    assert_eq!(
        scenario.wait_for_log("actor_restarted")["actor"],
        "observer"
    );
}

#[test]
fn a_follow_up_without_a_message_waits_for_its_person() {
    let scenario = night();
    let run = offer(&scenario, "T-1", &["finish"]);
    let _watcher = scenario.watch();
    assert_delivered_once(&scenario, &run);
    let signal = scenario
        .state_directory()
        .join("agent-homes/fixture-t-1/crew/activity");
    wait_until("its turn to end", || read(&signal).contains("finished"));

    scenario.crew(["resume", "T-1"]).success();
    let_time_pass(&scenario, "T-2");
    assert_eq!(run.heard(), [""; 0]);
}

#[test]
fn zellij_takes_nudges_and_tells_a_closed_session_from_a_lost_one() {
    let scenario = crate::presenters::with_zellij();
    scenario.use_acting_agents();
    scenario.timers(300, 4_000);
    let closed = offer(&scenario, "T-1", &["say Begun; hang", "finish"]);
    let nudged = offer(&scenario, "T-2", &["stop", "finish"]);
    let _watcher = scenario.watch();
    assert_delivered_once(&scenario, &nudged);
    assert!(closed.wait_until_parked().contains("nothing has moved"));

    scenario
        .shell("/", "zellij kill-session crew-fixture-t-1")
        .success();
    closed.wait_for_state("paused");
    assert_eq!(need_kinds(&closed), ["session-gone"]);
}

#[test]
fn a_screen_that_cannot_be_read_does_not_stop_the_observer() {
    let scenario = night();
    let tmux = quote(text(which::which("tmux").unwrap()));
    let script =
        format!("#!/bin/sh\ncase $* in *capture-pane*) exit 1 ;; esac\nexec {tmux} \"$@\"\n");
    scenario.install("tmux", &script);
    let run = offer(&scenario, "T-1", &["stop", "finish"]);
    let _watcher = scenario.watch();
    assert_delivered_once(&scenario, &run);
}

#[test]
fn a_limit_that_resets_in_a_century_is_tried_after_the_stall_time() {
    let scenario = night();
    scenario.timers(300, 1_000);
    let run = offer(&scenario, "T-1", &["limit 3000000000", "finish"]);
    let _watcher = scenario.watch();
    assert_delivered_once(&scenario, &run);
}
