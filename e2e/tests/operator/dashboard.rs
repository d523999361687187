//! The dashboard in a real terminal: keys in, screen out.

mod landing;

use std::time::{Duration, Instant};

use crew_e2e::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::viewer::{Viewer, steady};
use super::{add_signalling_profile, signal};

/// Twelve tasks, in most of the states that a morning can bring.
fn mixed_backlog(scenario: &Scenario) {
    scenario.repo("web");
    scenario.repo("api");
    scenario.slots(9);
    add_signalling_profile(scenario);
    let source = scenario.source();
    let offer = |id: &str, repo, title: &str, mut fields: Value| {
        fields["title"] = json!(title);
        source.add(task_with(id, &[repo], fields));
    };
    let start = |id, repo, title, fields| {
        offer(id, repo, title, fields);
        scenario.crew(["start", id]).success();
        let run = scenario.run(id);
        run.agent().wait_for_launch(1);
        run
    };
    let waiting = start(
        "11",
        "web",
        "Fix the login redirect",
        json!({"agent": "signalling"}),
    );
    waiting
        .agent()
        .commit("web", "login.ts", "Keep the return URL");
    signal(scenario, &waiting, "question");
    let dead = start("12", "api", "Upgrade the ORM", json!({}));
    dead.agent().exit(1);
    dead.wait_for_state("paused");
    let failed = start("13", "api", "Drop the v1 endpoints", json!({})).agent();
    failed
        .crew([
            "done",
            "--outcome",
            "failed",
            "--message",
            "billing still calls v1",
        ])
        .success();
    let working = start("14", "web", "Paginate the audit log", json!({})).agent();
    working.commit("web", "audit.ts", "Add a cursor");
    working.crew(["progress", "writing tests"]).success();
    let rival = start("15", "api", "Rate-limit sign-ups", json!({})).agent();
    rival.commit("api", "routes.ts", "Add a limiter");
    start("16", "web", "Add a dark theme", json!({}));
    scenario
        .crew(["pause", "16", "--reason", "waits for design"])
        .success();
    let clashing = start("17", "api", "Add a health check", json!({})).agent();
    clashing.commit("api", "routes.ts", "Serve /health");
    clashing.crew(["done"]).success();
    let commands = json!({"web": {"verifyCommands": ["test -f export.ts"]}});
    scenario.configure(json!({"workspace": {"repositories": commands}}));
    let delivered = start("18", "web", "Export to CSV", json!({})).agent();
    delivered.commit("web", "export.ts", "Add the export");
    delivered
        .crew(["artifact", "add", "https://example.com/web/pull/7"])
        .success();
    delivered.crew(["done"]).success();
    offer("19", "web", "Cache avatars", json!({}));
    offer("20", "api", "Retry webhooks", json!({}));
    offer("21", "docs", "Document the export", json!({}));
    offer(
        "22",
        "web",
        "Remove the old theme",
        json!({"blocked": true}),
    );
    // The run that asks a question is parked, and holds none.
    scenario.slots(2);
}

/// Waits for the whole snapshot, since a screen's facts arrive apart and a frame is drawn in
/// pieces. When patience runs out, insta shows the difference.
fn assert_view(viewer: &Viewer, name: &str) {
    let snapshots = crate::rules::repository().join("e2e/tests/operator/snapshots");
    let file = snapshots.join(format!("scenarios__operator__dashboard__{name}.snap"));
    let saved = std::fs::read_to_string(file).unwrap_or_default();
    let expected = saved.split_once("\n---\n").map_or("", |(_, body)| body);
    let deadline = Instant::now() + patience();
    let mut screen = steady(&viewer.screen());
    while screen.trim_end() != expected.trim_end() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(50));
        screen = steady(&viewer.screen());
    }
    insta::assert_snapshot!(name, screen);
}

#[test]
fn the_main_views_of_a_mixed_backlog() {
    let scenario = Scenario::new();
    mixed_backlog(&scenario);
    let _watcher = scenario.watch();
    let viewer = Viewer::dashboard(&scenario);
    assert_view(&viewer, "overview");

    viewer.press(&["G"]);
    assert_view(&viewer, "queue");
    viewer.press(&["?"]);
    assert_view(&viewer, "help");
    viewer.press(&["?"]);
    viewer.select("18");
    viewer.press(&["3"]);
    assert_view(&viewer, "history");
    viewer.press(&["4"]);
    assert_view(&viewer, "diff");

    viewer.press(&["/", "Enter", "1"]);
    viewer.tmux(&["resize-window", "-x", "180", "-y", "30"]);
    viewer.wait_until("every task, with the summary beside them", |screen| {
        let top = screen.lines().nth(1).unwrap_or_default();
        screen.contains("fixture:11") && screen.contains("fixture:22") && top.contains("[Summary]")
    });
}

#[test]
fn keys_start_message_pause_resume_and_clean_up_without_a_watcher() {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario.source().offer([task("T-1", &["web"])]);
    let run = scenario.run("T-1");
    let viewer = Viewer::dashboard(&scenario);
    viewer.wait_for(&["No watcher", "ready"]);
    viewer.press(&["s"]);
    viewer.wait_for(&["Running (1)", "is live"]);
    run.agent().wait_for_launch(1);

    viewer.press(&["2", "m", "mind the $HOME; quickly", "Enter"]);
    run.wait_for_record("the message", |record| {
        record.to_string().contains("message_sent")
    });
    viewer.wait_until("the live screen", |screen| {
        screen.contains("[Screen]")
            && screen.contains("mind the $HOME; quickly")
            && !screen.contains("Message to")
    });

    viewer.press(&["p", "y"]);
    viewer.wait_for(&["Paused (1)"]);
    run.wait_for_no_session();
    viewer.press(&["r"]);
    assert_eq!(run.agent().wait_for_launch(2).mode(), "resume");

    write(run.worktree("web").join("draft.txt"), "unsaved");
    viewer.press(&["c"]);
    viewer.wait_for(&["Stop and clean up fixture:T-1?"]);
    viewer.press(&["n", "c", "y"]);
    viewer.wait_for(&["draft.txt"]);
    assert_eq!(run.state(), "running");
    viewer.press(&["C", "y"]);
    viewer.wait_for(&["Nothing is running"]);
    run.wait_for_state("absent");
}

#[test]
fn attaching_lends_the_terminal_and_detaching_brings_the_dashboard_back() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    let viewer = Viewer::dashboard(&scenario);
    viewer.wait_for(&["is live"]);
    viewer.press(&["Enter"]);
    let clients = || {
        scenario
            .tmux()
            .run(["list-clients", "-F", "#{session_name}"])
            .stdout
    };
    wait_until("a client", || clients().trim() == run.session_name());
    viewer.wait_until("the agent", |screen| !screen.contains("in use"));
    scenario
        .tmux()
        .run(["detach-client", "-s", &run.session_name()])
        .success();
    viewer.wait_for(&["in use", "Running (1)"]);
    viewer.press(&["q"]);
    viewer.wait_for(&["exit 0, restored"]);
    assert!(run.has_session());
}

#[test]
fn it_follows_a_watcher_across_a_restart() {
    let scenario = Scenario::new();
    let watcher = scenario.watch();
    let viewer = Viewer::dashboard(&scenario);
    viewer.wait_for(&[&format!("(pid {})", watcher.pid())]);
    watcher.kill();
    viewer.wait_for(&["No watcher"]);
    scenario.source().offer([task("T-1", &[])]);
    let watcher = scenario.watch();
    viewer.wait_for(&[&format!("(pid {})", watcher.pid()), "Running (1)"]);
    scenario.run("T-1").agent().crew(["done"]).success();
    viewer.wait_for(&["Finished (1)", "delivered"]);

    scenario
        .source()
        .misbehave(Call::List, Fault::Fail("the tracker is down"));
    viewer.press(&["R", "w"]);
    viewer.wait_for(&["unavailable: the tracker is down", "Supervision"]);
}

#[test]
fn it_restores_the_terminal_when_interrupted_or_terminated() {
    for terminate in [false, true] {
        let scenario = Scenario::new();
        let viewer = Viewer::dashboard(&scenario);
        if terminate {
            let processes = scenario.processes();
            let mut dashboards = processes
                .iter()
                .filter(|it| it.command.starts_with(&text(crew_binary())));
            kill(
                Pid::from_raw(dashboards.next().unwrap().pid as i32),
                Signal::SIGTERM,
            )
            .unwrap();
        } else {
            viewer.press(&["C-c"]);
        }
        viewer.wait_for(&["exit 0, restored"]);
        let modes = viewer.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]);
        assert_eq!(modes.trim(), "0 1");
    }
}

#[test]
fn no_color_leaves_no_colour_and_a_title_cannot_drive_the_terminal() {
    let colour = regex_lite::Regex::new(r"\x1b\[(\d+;)*(3[0-8]|9[0-7])[;m]").unwrap();
    for no_color in [false, true] {
        let scenario = Scenario::new();
        let title = json!({"title": "a\u{1b}]2;owned\u{7}b"});
        scenario.source().offer([task_with("T-1", &[], title)]);
        if no_color {
            scenario.set("NO_COLOR", "1");
        }
        let viewer = Viewer::dashboard(&scenario);
        viewer.wait_for(&["a�]2;owned�b"]);
        assert_eq!(
            colour.is_match(&viewer.tmux(&["capture-pane", "-p", "-e"])),
            !no_color
        );
    }
}

#[test]
fn two_hundred_runs_can_be_walked() {
    let scenario = Scenario::new();
    for number in 100..300 {
        let run = scenario.run(&number.to_string());
        let record = json!({
            "version": 1, "taskId": run.task_id, "runId": format!("r_00000{number}"), "source": "fixture",
            "agentProfile": "scripted", "state": "paused", "resumeCount": 0, "sessionName": run.session_name(),
            "workspaceDirectory": run.workspace(), "repos": [], "artifacts": [], "events": [],
        });
        write(run.record_file(), record.to_string());
    }
    let viewer = Viewer::open(&scenario, "status --watch 250");
    viewer.wait_for(&["▸ fixture:250"]);
    viewer.press(&["G", "k"]);
    viewer.wait_for(&["▸ fixture:298"]);
    viewer.press(&["g"]);
    viewer.wait_for(&["Paused (200)", "▸ fixture:100"]);
}

#[test]
fn without_a_terminal_it_says_what_to_use_instead() {
    Scenario::new()
        .crew(["status", "--watch"])
        .exits(1)
        .says("terminal")
        .says("--json");
}

#[test]
fn a_workflows_question_is_answered_and_its_gate_rejected_then_approved() {
    let scenario = Scenario::new();
    scenario.install("role", include_str!("../workflow/role.sh"));
    let asks = r#"case $prompt in *French*) ;; *) edit='.questions = [{id: "q", prompt: "Which language?"}]' ;; esac"#;
    write(scenario.bin().join("requirements.sh"), asks);
    let careful = json!({"command": "role", "headless": "role", "workflow": "plan"});
    scenario.configure(json!({"agents": {"default": "careful", "profiles": {"careful": careful}}}));
    let gates = json!({"version": 1, "workflow": {"gates": []}});
    scenario
        .repo("web")
        .publish(".devcrew/config.json", &gates.to_string());
    scenario.source().offer([task("T-1", &["web"])]);
    let _watcher = scenario.watch();

    let viewer = Viewer::dashboard(&scenario);
    viewer.wait_for(&["Which language?", "m answer"]);
    viewer.press(&["m", "French", "Enter"]);
    viewer.wait_for(&["gate-pending", "a approve"]);
    viewer.press(&["x", "Too thin", "Enter"]);
    viewer.wait_for(&["m answer"]);
    viewer.press(&["m", "Cover the edges", "Enter"]);
    viewer.wait_for(&["gate-pending", "a approve"]);
    viewer.press(&["a"]);
    viewer.wait_for(&["Approve the testing gate of fixture:T-1?"]);
    viewer.press(&["y"]);
    assert_eq!(
        scenario.run("T-1").wait_for_state("complete")["outcome"],
        "delivered"
    );
}
