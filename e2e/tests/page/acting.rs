//! The inbox stays current, and each button does what its command does.

use super::*;
use crate::workflow::backlog::{backlog, wait_until_paused};
use crate::workflow::{repo, script};

at_both_widths!(a_task_is_started_paused_resumed_told_cleaned_up_and_restored);

fn a_task_is_started_paused_resumed_told_cleaned_up_and_restored(setting: Setting) {
    let scenario = scenario();
    scenario.slots(1);
    let first = scenario.start_task("T-1", &["web"]);
    scenario.source().add(task("T-2", &["web"]));
    scenario.crew(["start"]).success();
    let (browser, _processes) = setting.open(&scenario);
    let run = scenario.run("T-2");
    browser.wait_for_text("#waiting", "slot");

    confirm(&browser, "force-start", "");
    browser.wait_for_text("#running", "Title of T-2");
    deliver(&first, "echo one >a.txt");
    browser.wait_for_text("#to-review", "Title of T-1");

    browser.click("#running a.row");
    browser.click("[data-key='4']");
    run.agent().step("echo ON-THE-SCREEN >/dev/tty").success();
    browser.wait_for_text("#screen", "ON-THE-SCREEN");
    confirm(&browser, "pause", "");
    run.wait_for_state("paused");
    browser.click("[data-verb=resume]");
    browser.wait_for_text("[data-verb=pause]", "Pause");
    run.agent().wait_for_launch(2);
    confirm(&browser, "message", "Use $(tabs)");
    wait_until_heard(&run, "Use $(tabs)");
    run.agent().step("echo unsaved >web/notes.txt").success();
    browser.click("[data-verb=force-clean-up]");
    browser.wait_for_text("#confirm", "1 uncommitted file");
    browser.click("#confirm-yes");
    confirm(&browser, "restore", "");
    browser.wait_for_text("[data-verb=pause]", "Pause");
    assert_eq!(read(run.worktree("web").join("notes.txt")), "unsaved\n");
}

#[test]
fn a_workflow_is_answered_and_a_gate_is_approved_only_as_it_was_seen() {
    let scenario = backlog("apply", "Greet people id:greet repo:web\n");
    let _repo = repo(&scenario, "true");
    let ask = r#"case $prompt in *"Answered: French"*) ;; *) edit='.questions = [{id: "q", prompt: "Which language?"}]' ;; esac"#;
    script(&scenario, "requirements", ask);
    script(&scenario, "execution", "echo Bonjour >> greeting.txt");
    let run = scenario.run("todo-txt:greet");
    let (_watcher, page) = (scenario.watch(), scenario.serve_page(&[]));
    let browser = scenario.browse(&page, PHONE);
    browser.click("#needs-you a.row");
    browser.wait_for_text("#summary", "Which language?");
    confirm(&browser, "answer", "French");
    wait_until_paused(&run, "implementation-review gate");
    browser.open("task?id=todo-txt:greet&tab=diff");
    browser.wait_for_text(".line.added", "Bonjour");

    // The gate is the same one again, with another implementation.
    scenario
        .crew(["workflow", "reject", "greet", "Again"])
        .success();
    wait_until_paused(&run, "was rejected");
    scenario
        .crew(["workflow", "answer", "greet", "Go on"])
        .success();
    browser.wait_for_text("#moved", "Reload");
    wait_until_paused(&run, "implementation-review gate");
    confirm(&browser, "approve", "");

    browser.wait_for_text("#confirm-error", "has moved on");
    browser.reload();
    confirm(&browser, "approve", "");
    wait_until_paused(&run, "testing gate");
    browser.wait_for_text("#results", "Approved todo-txt:greet");
    let results = browser.text("#results");
    assert!(!results.contains("crew workflow"), "{results}");
    assert!(!results.contains("has moved on"), "{results}");
    browser.keep_screenshot("gate-approved");
    browser.open("task?id=todo-txt:greet");
    assert_sound_but_for_refusals(&browser);
    confirm(&browser, "approve", "");
    assert_eq!(run.wait_for_state("complete")["outcome"], "delivered");
}

fn assert_sound_but_for_refusals(browser: &Browser) {
    let mut complaints = browser.complaints();
    complaints.retain(|it| !it.to_string().contains("409"));
    assert_eq!(json!(complaints), json!([]));
    assert_sound(browser, "a gate");
}

#[test]
fn an_empty_page_and_a_lost_one_say_what_to_do() {
    let scenario = Scenario::sandboxed();
    let page = scenario.serve_page(&[]);
    let browser = scenario.browse(&page, PHONE);
    browser.wait_for_text(".empty", "crew start --watch");
    browser.open("task?id=nothing");
    browser.wait_for_text("#failure", "Back to the inbox");

    page.process.stop();

    browser.wait_for_text("#offline", "crew status --web");
}

#[test]
fn the_manuals_command_pushes_a_delivery_to_a_phone() {
    let service = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let manual = include_str!("../../../docs/review-page.md");
    let line = manual
        .lines()
        .find(|it| it.contains("\"command\":"))
        .unwrap();
    let line = line.replace(
        "https://ntfy.sh",
        &format!("http://{}", service.server_addr()),
    );
    let setting: Value =
        serde_json::from_str(&format!("{{{}}}", line.trim_end_matches(','))).unwrap();
    assert!(!setting.to_string().contains("https:"), "{setting}");
    let scenario = scenario();
    scenario.configure(json!({"notifications": null}));
    scenario.configure(json!({"notifications": setting}));
    let run = scenario.start_task("T-1", &["web"]);

    let pushed = std::thread::spawn(move || {
        let mut request = service.recv_timeout(patience()).unwrap().unwrap();
        std::io::read_to_string(request.as_reader()).unwrap()
    });
    deliver(&run, "echo one >a.txt");

    assert!(
        pushed
            .join()
            .unwrap()
            .starts_with("Title of T-1: delivered")
    );
}
