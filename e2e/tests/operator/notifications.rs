//! A person hears once of each thing that needs them.

use crew_e2e::*;

use super::{add_signalling_profile, signal};

/// Records each event, and then runs `afterwards`.
fn notify_to_file(scenario: &Scenario, afterwards: &str) {
    let command = format!(
        "cat >>{}; {afterwards}",
        quote(text(scenario.root().join("heard")))
    );
    scenario.configure(json!({"notifications": {"enabled": true, "command": command}}));
}

#[track_caller]
fn wait_for_events(scenario: &Scenario, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} notifications"), || {
        Some(read_json_lines(scenario.root().join("heard"))).filter(|heard| heard.len() >= count)
    })
}

#[test]
fn each_cause_is_told_once_even_across_a_restart() {
    let scenario = Scenario::new();
    notify_to_file(&scenario, ":");
    add_signalling_profile(&scenario);
    scenario.configure(json!({"agents": {"default": "signalling"}}));
    scenario.poll_every(100);
    let [waiting, dying] = ["T-1", "T-2"].map(|id| scenario.start_task(id, &[]));
    let watcher = scenario.watch();
    signal(&scenario, &waiting, "question");
    wait_for_events(&scenario, 1);
    dying.agent().exit(1);
    wait_for_events(&scenario, 2);
    watcher.stop();

    let _watcher = scenario.watch();
    scenario.source().wait_for_polls(3);
    waiting
        .agent()
        .crew(["done", "--message", "all good"])
        .success();
    let heard = wait_for_events(&scenario, 3);
    let kinds: Vec<&Value> = heard.iter().map(|event| &event["kind"]).collect();
    assert_eq!(kinds, ["waiting-for-input", "session-gone", "completed"]);
    assert_eq!(heard[2]["taskId"], "fixture:T-1");
    assert_eq!(heard[2]["outcome"], "delivered");
    assert_eq!(heard[2]["message"], "delivered: all good");
}

#[test]
fn a_failing_notifier_disturbs_nothing_and_cleanup_is_not_news() {
    let scenario = Scenario::new();
    notify_to_file(&scenario, "echo broken >&2; exit 9");
    scenario.start_task("T-1", &[]);
    scenario.crew(["cleanup", "T-1"]).success();
    let run = scenario.start_task("T-2", &[]);
    run.agent().crew(["done"]).success();
    assert_eq!(run.wait_for_state("complete")["outcome"], "delivered");
    let logged = scenario.wait_for_log("notification_failed");
    assert!(
        logged["msg"].as_str().unwrap().contains("broken"),
        "{logged}"
    );
    scenario.wait_for_no_host();
    let heard = wait_for_events(&scenario, 1);
    assert_eq!(
        (heard.len(), &heard[0]["taskId"]),
        (1, &json!("fixture:T-2"))
    );
}

#[cfg(target_os = "linux")]
#[test]
fn by_default_the_desktop_is_told_and_a_title_stays_text() {
    let scenario = Scenario::new();
    scenario.configure(json!({"notifications": null}));
    let file = scenario.root().join("arguments");
    let quoted = quote(text(&file));
    let script =
        format!("#!/bin/sh\nprintf '%s\\n' \"$@\" >{quoted}.new && mv {quoted}.new {quoted}\n");
    scenario.install("notify-send", &script);
    scenario
        .source()
        .offer([task_with("T-1", &[], json!({"title": "--help $(id)"}))]);
    scenario.crew(["start"]).success();
    scenario
        .run("T-1")
        .agent()
        .crew(["done", "--message", "<b>done</b>"])
        .success();
    wait_until("the notification", || file.exists());
    let expected = "--app-name=crew\n--\ncrew: --help $(id)\nfixture:T-1: delivered: &lt;b&gt;done&lt;/b&gt;\n";
    assert_eq!(read(&file), expected);
}
