//! What each run cost, and the budgets that a person can set.

use super::*;

/// What the acting agent reports for this many answers.
fn usage(answers: u64) -> Value {
    json!({
        "inputTokens": 100 * answers, "outputTokens": 10 * answers,
        "cacheReadTokens": 1000 * answers, "cacheWriteTokens": answers,
    })
}

#[test]
fn usage_reaches_status_and_the_source_and_outlives_the_workspace() {
    let scenario = night();
    let run = offer(&scenario, "T-1", &["say One; finish; say Two", "finish"]);
    scenario.crew(["start"]).success();
    let completed = scenario.source().wait_for_event("T-1", "completed");
    assert_eq!(completed["usage"], usage(2));
    wait_until("its last answer", || run.status()["usage"] == usage(3));
    scenario.crew(["status", "T-1"]).says("3,333 tokens");

    let follow_up = ["resume", "T-1", "--message", "Once more"];
    scenario.crew(follow_up).success();
    wait_until("the follow-up", || {
        scenario.source().events("T-1", "completed").len() == 2
    });
    assert_eq!(run.status()["usage"], usage(2));

    scenario.crew(["cleanup", "T-1"]).success();
    assert_eq!(run.status()["usage"], usage(2));
    let status = scenario.crew(["status", "--json"]).json();
    assert_eq!(status["usage"]["today"], usage(4));
    scenario.crew(["status"]).says("4,444 tokens");
}

#[test]
fn an_agent_that_reports_nothing_has_no_usage() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    run.agent().crew(["done"]).success();
    assert_eq!(run.status()["usage"], Value::Null);
    let completed = scenario.source().wait_for_event("T-1", "completed");
    assert_eq!(completed.get("usage"), None);
}

#[test]
fn a_run_over_its_budget_is_paused_until_a_person_grants_another() {
    for (budget, key) in [
        (json!({"taskTokens": 2_000}), "budget.taskTokens"),
        (
            json!({"taskMilliseconds": 2_000}),
            "budget.taskMilliseconds",
        ),
    ] {
        let scenario = night();
        scenario.configure(json!({"budget": budget}));
        let run = offer(
            &scenario,
            "T-1",
            &["say One; say Two; hang", "stop", "finish"],
        );
        let _watcher = scenario.watch();

        let reason = run.wait_for_state("paused")["reason"].to_string();
        assert!(reason.contains(key), "{reason}");
        assert!(!run.has_session());
        assert_eq!(need_kinds(&run), ["over-budget"]);

        scenario.configure(json!({"budget": {"taskTokens": 3_000, "taskMilliseconds": NEVER}}));
        scenario
            .crew(["resume", "T-1", "--message", "Go on"])
            .success();
        assert_delivered_once(&scenario, &run);
    }
}

#[test]
fn the_daily_budget_holds_new_work_until_it_is_raised() {
    let scenario = night();
    scenario.slots(1);
    scenario.configure(json!({"budget": {"dailyTokens": 1_000}}));
    let [first, second] = ["T-1", "T-2"].map(|id| offer(&scenario, id, &["finish"]));
    let _watcher = scenario.watch();

    assert_delivered_once(&scenario, &first);
    let verdict = second.wait_for_verdict("ineligible");
    assert!(verdict["detail"].to_string().contains("budget.dailyTokens"));

    scenario.configure(json!({"budget": {"dailyTokens": 1_000_000}}));
    assert_delivered_once(&scenario, &second);
}

#[test]
fn a_budget_or_a_timer_of_zero_is_refused() {
    let scenario = Scenario::new();
    for (section, key) in [
        ("budget", "taskTokens"),
        ("budget", "taskMilliseconds"),
        ("budget", "dailyTokens"),
        ("orchestrator", "nudgeAfterMilliseconds"),
        ("orchestrator", "stallAfterMilliseconds"),
    ] {
        scenario.configure(json!({section: {key: 0}}));
        let refused = scenario.crew(["start", "--dry-run"]).exits(1);
        refused.says(key).says("at least 1");
        scenario.configure(json!({section: null}));
    }
}

#[test]
fn a_run_keeps_to_the_budget_of_the_config_that_dispatched_it() {
    let scenario = night();
    let other = scenario.root().join("other/crew.config.jsonc");
    write(&other, read(scenario.config_file()));
    let run = offer(&scenario, "T-1", &["say One; stop", "finish"]);
    let mut start = scenario.crew_command(["start"]);
    start.env("GROUNDCREW_CONFIG", &other);
    Output::of(start).success();

    scenario.configure(json!({"budget": {"taskTokens": 1}}));
    let _watcher = scenario.watch();
    assert_delivered_once(&scenario, &run);
}

#[test]
fn waiting_for_a_person_is_not_time_at_work() {
    let scenario = night();
    let run = offer(&scenario, "T-1", &["signal interrupted"]);
    scenario.crew(["start"]).success();
    wait_until("it to wait", || need_kinds(&run) == ["waiting-for-input"]);
    scenario.configure(json!({"budget": {"taskMilliseconds": 600}}));
    let _watcher = scenario.watch();
    let_time_pass(&scenario, "T-2");
    assert_eq!(run.state(), "running");
}
