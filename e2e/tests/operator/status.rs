//! Plain `crew status`: its diff, its forecasts and its manners.

use std::process::Stdio;

use crew_e2e::*;

use super::viewer::Viewer;
use super::{add_signalling_profile, signal};

fn report(scenario: &Scenario) -> Value {
    scenario.crew(["status", "--json"]).success().json()
}

#[test]
fn the_diff_holds_every_kind_of_change_in_every_repo() {
    for scenario in [Scenario::new(), Scenario::sandboxed()] {
        let web = scenario.repo("web");
        scenario.repo("api");
        let run = scenario.start_task("T-1", &["web", "api"]);
        scenario
            .crew(["status", "T-1", "--diff"])
            .success()
            .says("no changes");
        run.agent().commit("web", "committed.txt", "Committed");
        run.agent()
            .step("echo edited >>api/README.md; echo fresh >api/new.txt")
            .success();
        web.publish("upstream.txt", "not the task's");
        let diff = scenario.crew(["status", "t-1", "--diff"]).success();
        let diff = diff
            .says("+++ b/web/committed.txt")
            .says("+edited")
            .says("+++ b/api/new.txt");
        diff.never_says("upstream.txt");
        assert_eq!(
            scenario.git(run.worktree("api"), ["status", "--porcelain", "new.txt"]),
            "?? new.txt"
        );
    }
}

#[test]
fn on_a_terminal_the_diff_goes_through_the_pager_without_control_characters() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    write(run.worktree("web").join("new.txt"), "a\u{1b}[2Jb\n");
    scenario.set("PAGER", "sed 's/^/paged: /'");
    Viewer::open(&scenario, "status T-1 --diff").wait_for(&["paged: +a�[2Jb", "exit 0"]);
}

#[test]
fn conflicts_are_forecast_and_tried_again_only_when_a_tip_moves() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    let runs = ["T-1", "T-2", "T-3"].map(|id| scenario.start_task(id, &["web"]));
    runs[0].agent().commit("web", "shared.txt", "One way");
    runs[1].agent().commit("web", "shared.txt", "Another way");
    runs[2].agent().commit("web", "own.txt", "Apart");
    let real_git = scenario.shell("/", "command -v git").stdout;
    let calls = scenario.root().join("git-calls");
    let spy = format!(
        "#!/bin/sh\necho \"$*\" >>{}\nexec {} \"$@\"\n",
        quote(text(&calls)),
        real_git.trim()
    );
    scenario.install("git", &spy);
    let merges = || read(&calls).matches("merge-tree").count();

    let pair = json!({"repo": "web", "taskId": "fixture:T-1", "otherTaskId": "fixture:T-2", "files": ["shared.txt"]});
    assert_eq!(report(&scenario)["conflicts"], json!([pair]));
    let words = "fixture:T-1 and fixture:T-2 would conflict in web: shared.txt";
    scenario.crew(["status"]).success().says(words);
    scenario.crew(["status", "T-2"]).success().says(words);
    scenario
        .crew(["status", "T-3"])
        .success()
        .never_says("conflict");
    assert_eq!(merges(), 1);

    web.publish("own.txt", "Upstream");
    runs[1].agent().commit("web", "shared.txt", "One way");
    let upstream =
        json!({"repo": "web", "taskId": "fixture:T-3", "branch": "main", "files": ["own.txt"]});
    assert_eq!(report(&scenario)["conflicts"], json!([upstream]));
    assert_eq!(
        scenario.git(runs[2].worktree("web"), ["status", "--porcelain"]),
        ""
    );
}

#[test]
fn a_waiting_agent_comes_first_until_it_works_again() {
    let scenario = Scenario::new();
    add_signalling_profile(&scenario);
    scenario.configure(json!({"agents": {"default": "signalling"}}));
    scenario.start_task("T-1", &[]);
    let run = scenario.start_task("T-2", &[]);
    signal(&scenario, &run, "permission");
    let first = &report(&scenario)["runs"][0];
    assert_eq!(
        (&first["taskId"], &first["state"]),
        (&json!(run.task_id), &json!("running"))
    );
    assert_eq!(first["needs"][0]["kind"], "waiting-for-input");
    assert!(first["session"]["waitingSince"].is_string());
    scenario
        .crew(["status"])
        .success()
        .matches(r"waiting for input for \d+ \w+: the agent asks for permission");
    signal(&scenario, &run, "working");
    scenario.crew(["status"]).success().never_says("waiting");
}

#[test]
fn a_long_queue_is_summarised_but_what_needs_fixing_is_named() {
    let scenario = Scenario::new();
    let tasks = (0..500).map(|number| task(&format!("T-{number}"), &[]));
    scenario
        .source()
        .offer(tasks.chain([task("LAST", &["missing"])]));
    let status = scenario.crew(["status"]).success();
    assert!(status.stdout.lines().count() < 40, "{status}");
    status
        .says("and 485 more: 485 slots-full")
        .matches(r"fixture:LAST .*repo-not-on-disk \(missing\)");
    assert_eq!(
        report(&scenario)["queue"]["tasks"]
            .as_array()
            .unwrap()
            .len(),
        501
    );
}

#[test]
fn a_closed_pipe_ends_status_quietly() {
    let scenario = Scenario::new();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "a.txt", "Change");
    for arguments in [
        "status",
        "status --json",
        "status T-1",
        "status T-1 --diff",
        "source list",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = scenario.crew_command(arguments.split(' '));
        let output = command
            .stdin(Stdio::null())
            .stdout(writer)
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (output.status.code(), &*complaint),
            (Some(0), ""),
            "{arguments}"
        );
    }
}

#[test]
fn colour_appears_only_on_a_terminal_and_json_holds_no_null() {
    let scenario = Scenario::new();
    scenario.start_task("T-1", &[]);
    scenario.crew(["status"]).success().never_says("\u{1b}");
    scenario
        .crew(["status", "T-1", "--json"])
        .success()
        .never_says("null");
    assert_eq!(report(&scenario)["version"], 1);
    let viewer = Viewer::open(&scenario, "status");
    viewer.wait_for(&["exit 0"]);
    assert!(
        viewer
            .tmux(&["capture-pane", "-p", "-e"])
            .contains("\u{1b}[33m")
    );
}

#[test]
fn the_printed_log_filter_works_in_a_shell_whatever_the_id() {
    let scenario = Scenario::with_home("it's home");
    let id = r#"a'b"$c"#;
    scenario.source().offer([task(id, &[]), task("other", &[])]);
    scenario.crew(["start"]).success();
    let status = scenario.crew(["status", id]).success().stdout;
    let command = status.lines().find(|line| line.contains("jq -c")).unwrap();
    let lines = scenario.shell("/", command).success().stdout;
    assert!(!lines.is_empty());
    for line in lines.lines() {
        assert_eq!(
            line.parse::<Value>().unwrap()["taskId"],
            format!("fixture:{id}")
        );
    }
}

#[test]
fn a_task_with_only_a_damaged_record_is_explained_and_an_unknown_one_refused() {
    let scenario = Scenario::new();
    let file = scenario.run("T-1").record_file();
    write(&file, "{");
    scenario
        .crew(["status", "T-1"])
        .success()
        .says("unreadable")
        .says(text(&file));
    scenario.crew(["status", "T-2"]).exits(1).says("T-2");
}
