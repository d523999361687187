//! The task changes while its page is open, or between two of the person's steps.

use super::*;

fn diff_of(scenario: &Scenario, options: &str) -> String {
    let page = scenario.serve_page(&[]);
    let (inbox, cookie) = page.enter();
    let request = http().get(format!("{inbox}task?id=T-1&tab=diff{options}"));
    let reply = request.header("Cookie", cookie).call().unwrap();
    reply.into_body().read_to_string().unwrap()
}

#[test]
fn a_diff_that_had_uncommitted_edits_does_not_land_the_commit_beneath_them() {
    let scenario = scenario();
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "a.txt", "Unseen");
    run.agent().step("echo Seen >web/a.txt").success();
    let page = scenario.serve_page(&[]);
    let browser = scenario.browse(&page, DESKTOP);
    browser.click("#running a.row");
    browser.click("[data-key='2']");
    browser.wait_for_text(".line.added", "Seen");

    run.agent()
        .step("git -C web checkout -q .; crew done")
        .success();
    confirm(&browser, "land", "");

    browser.wait_for_text(".result", "on screen");
    browser.wait_for_text("#moved", "Reload");
    assert_eq!(run.status()["merged"], false);
}

#[test]
fn after_a_landing_a_follow_ups_diff_is_what_is_left_to_land() {
    let scenario = scenario();
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run, "echo one >dropped.txt; echo two >landed.txt");
    scenario.crew(["land", "T-1"]).success();
    scenario
        .crew(["resume", "T-1", "--message", "More"])
        .success();
    deliver(&run, "rm dropped.txt; echo three >new.txt");

    let diff = diff_of(&scenario, "");

    let shown = ["dropped.txt", "landed.txt", "new.txt"].map(|it| diff.contains(it));
    assert_eq!(shown, [true, false, true]);
}

#[test]
fn a_message_that_is_refused_does_not_count_as_asking() {
    let scenario = scenario();
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run, "echo one >first.txt");
    scenario
        .crew(["resume", "T-1", "--message", "More"])
        .success();
    deliver(&run, "echo two >second.txt");
    scenario
        .source()
        .misbehave(Call::Claimed, Fault::Reject("no"));

    scenario
        .crew(["resume", "T-1", "--message", "Again"])
        .exits(1);

    assert!(diff_of(&scenario, "&show=recent").contains("second.txt"));
}

#[test]
fn drafts_that_were_sent_go_even_if_the_page_was_left_before_the_answer() {
    let scenario = scenario();
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run, "seq 2 >a.txt");
    let page = scenario.serve_page(&[]);
    let browser = scenario.browse(&page, DESKTOP);
    browser.click("#to-review a.row");
    browser.click("[data-new='1']");
    browser.press("Sent\x1b");
    scenario.source().misbehave(Call::Claimed, Fault::Hang);
    confirm(&browser, "message", "Hello");
    run.wait_for_state("provisioning");
    browser.reload();
    browser.click("[data-new='2']");
    browser.press("Later\x1b");

    scenario.source().recover();

    wait_until("only the later draft to stay", || {
        browser.text(".draft textarea") == "Later"
    });
    assert_eq!(browser.evaluate("localStorage.length"), 1);
}

#[test]
fn a_queued_task_gets_its_tabs_as_it_starts() {
    let scenario = scenario();
    scenario.source().offer([task("T-1", &["web"])]);
    let page = scenario.serve_page(&[]);
    let browser = scenario.browse(&page, DESKTOP);
    browser.click("#waiting a.row");
    browser.wait_for_text("#task-head", "queued");

    scenario.crew(["start"]).success();

    browser.wait_for_text(".tabs", "Transcript");
}
