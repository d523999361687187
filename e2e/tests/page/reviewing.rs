//! Reading a diff, commenting on it, and landing what was read.

use super::*;

at_both_widths!(
    comments_survive_a_reload_and_go_as_one_message_and_then_only_the_news_shows,
    only_the_commit_that_was_on_screen_lands,
);

fn comments_survive_a_reload_and_go_as_one_message_and_then_only_the_news_shows(setting: Setting) {
    let scenario = scenario();
    let run = scenario.start_task("T-1", &["web"]);
    deliver(
        &run,
        "printf 'fn one() {}\\nfn two() {}\\n' >a.rs; echo untouched >b.txt",
    );
    run.kill_session();
    let (browser, _processes) = setting.open(&scenario);

    browser.click("#to-review a.row");
    browser.wait_for_text("#file-0 .line span", "fn");
    for (place, words) in [
        ("#file-0 [data-new='2']", "Rename it"),
        ("#file-1 .line", "Why this?"),
    ] {
        browser.click(place);
        browser.press(&format!("{words}\x1b"));
    }
    browser.reload();
    assert_eq!(browser.text(".draft textarea"), "Rename it\nWhy this?");
    confirm(&browser, "message", "Nearly there");

    wait_until_heard(&run, "Why this?");
    let told = run.agent().wait_for_launch(2).prompt().to_owned();
    for part in [
        "Nearly there",
        "\"web/a.rs\", line 2, \"fn two() {}\":\nRename it",
        "Why this?",
    ] {
        assert!(told.contains(part), "{told}");
    }
    browser.wait_for_text(".result.good", "Sent to the agent");
    wait_until("the drafts to go", || browser.text(".draft").is_empty());
    deliver(&run, "sed -i s/two/second/ a.rs");
    browser.wait_for_text("#moved", "Reload");
    browser.reload();
    browser.click(".segments a:last-child");
    browser.wait_for_text(".line.removed", "fn two");
    assert_eq!(browser.text(".line.added"), "fn second() {}");
    assert_eq!(browser.text(".file .path"), "web/a.rs");
    assert_eq!(heard(&run).matches("Rename it").count(), 1);
    assert_sound(&browser, "the diff");
}

fn only_the_commit_that_was_on_screen_lands(setting: Setting) {
    let scenario = scenario();
    let run = scenario.start_task("T-1", &["web"]);
    let seen = deliver(&run, "echo one >a.txt");
    let (browser, _processes) = setting.open(&scenario);
    browser.click("#to-review a.row");
    browser.click("[data-verb=land]");
    browser.wait_for_text("#confirm", &seen[..8]);
    scenario
        .crew(["resume", "T-1", "--message", "More"])
        .success();
    let unseen = deliver(&run, "echo two >a.txt");

    browser.click("#confirm-yes");

    browser.wait_for_text(".result.bad", "no longer at the commit");
    assert_eq!(run.status()["merged"], false);
    browser.click("[data-dismiss]");
    browser.reload();
    assert_eq!(browser.text(".line.added"), "two");
    browser.wait_for_text("#task-head", &unseen[..7]);
    confirm(&browser, "land", "");
    browser.wait_for_text(".result.good", "Landed");
    browser.wait_for_text("#task-head", "merged");
    assert_eq!(browser.text("#moved"), "");
    assert_eq!(run.status()["merged"], true);
}

#[test]
fn a_review_needs_no_mouse() {
    let scenario = scenario();
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run, "seq 3 >a.txt");
    let page = scenario.serve_page(&[]);
    let browser = scenario.browse(&page, DESKTOP);

    browser.press("?");
    browser.wait_for_text("#keys", "The next and the previous");
    browser.press("\x1bj\n");
    browser.wait_for_text(".line", "3");
    browser.press("jj\nNot two\x1bm\t\t\n");

    wait_until_heard(&run, "line 2, \"2\":");
    wait_until("the dialog to close", || {
        browser.text("#confirm").is_empty()
    });
    browser.press("n");
    browser.wait_for_text("#night", "Title of T-1");
}

#[test]
fn a_long_diff_comes_in_parts_as_it_is_scrolled() {
    let scenario = scenario();
    deliver(
        &scenario.start_task("T-1", &["web"]),
        "seq -f 'let x = %g;' 20000 >a.js",
    );
    let page = scenario.serve_page(&[]);
    let browser = scenario.browse(&page, PHONE);
    browser.click("#to-review a.row");
    browser.wait_for_text(".diff-bar", "+20000");

    wait_until("the last line", || {
        browser.evaluate("scrollTo(0, document.body.scrollHeight)");
        browser.text(".line").contains("x = 20000;")
    });

    let lines = browser.evaluate("document.querySelectorAll('.line').length");
    assert!(lines.as_u64().unwrap() < 2000, "{lines}");
    assert_sound(&browser, "a long diff");
}

#[test]
fn what_a_rebase_has_brought_is_not_among_the_news() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    deliver(&run, "echo one >first.txt");
    scenario
        .crew(["resume", "T-1", "--message", "More"])
        .success();
    web.publish("theirs.txt", "x");
    web.git(["fetch"]);
    deliver(
        &run,
        "git fetch -q; git rebase -q origin/main; echo two >second.txt",
    );
    let page = scenario.serve_page(&[]);
    let (inbox, cookie) = page.enter();

    let news = http().get(format!("{inbox}task?id=T-1&tab=diff&show=recent"));
    let news = news
        .header("Cookie", cookie)
        .call()
        .unwrap()
        .into_body()
        .read_to_string()
        .unwrap();

    let shown = ["first.txt", "theirs.txt", "second.txt"].map(|it| news.contains(it));
    assert_eq!(shown, [false, false, true]);
}
