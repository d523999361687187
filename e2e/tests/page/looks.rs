//! Every view of a busy night, at both widths, in light and dark.
//!
//! With `CREW_E2E_SCREENSHOTS` set to a directory, a picture of each is saved there.

use super::*;

const RETRY: &str = r#"use std::time::Duration;

/// How long to wait before this attempt.
pub fn delay(attempt: u32) -> Duration {
    let seconds = 2_u64.pow(attempt);
    Duration::from_secs(seconds)
}

pub fn should_retry(status: u16) -> bool {
    status >= 500
}
"#;

/// Each task's id, title and turns.
const TASKS: [(&str, &str, &[&str]); 5] = [
    (
        "SHOP-41",
        "Show the VAT number on invoices",
        &["echo VAT >invoice.txt; deliver 'Invoices show it now'"],
    ),
    (
        "SHOP-42",
        "Retry webhooks after a rate limit",
        &[
            "say 'I will read the retry code first.'; stop",
            "sed -i 's/>= 500/>= 500 || status == 429/; s/pow(attempt)/saturating_pow(attempt).min(300)/' src/retry.rs; \
             echo 'Webhooks are retried after a 429, at most five minutes apart.' >>README.md; \
             deliver 'Webhooks now retry after a 429. The delay is capped at five minutes, so it cannot overflow.'",
        ],
    ),
    (
        "SHOP-43",
        "Retry only what is safe to repeat",
        &["sed -i 's/>= 500/== 503/' src/retry.rs; deliver 'Only a 503 is retried'"],
    ),
    (
        "SHOP-44",
        "Move sessions to the new store",
        &["say 'Should old sessions be migrated, or may they expire?'; ask"],
    ),
    (
        "SHOP-45",
        "Speed up the product search",
        &["say 'Profiling the query.'; echo 'Running 212 tests'; hang"],
    ),
];

fn busy_night() -> (Scenario, Background) {
    let scenario = Scenario::sandboxed();
    scenario.use_acting_agents();
    scenario.timers(1000, 600_000);
    scenario.slots(3);
    scenario.repo("web").publish("src/retry.rs", RETRY);
    let web = json!({"web": {"verifyCommands": ["sleep 1", "test -s src/retry.rs"]}});
    scenario.configure(json!({"workspace": {"repositories": web}}));
    let deliver = r#"deliver() { git add -A; git commit -qm "${1%%.*}"; say "$1"; crew done --message "$1"; signal finished; }"#;
    let mut tasks = Vec::from_iter(TASKS.map(|(id, title, turns)| {
        let turns = Vec::from_iter(
            turns
                .iter()
                .map(|it| format!("{deliver}; cd $GROUNDCREW_WORKSPACE/web; {it}")),
        );
        let mut task = acted_task(
            id,
            &["web"],
            &Vec::from_iter(turns.iter().map(String::as_str)),
        );
        task["title"] = title.into();
        task
    }));
    let blocked =
        json!({"title": "Cache search results", "blocked": true, "blockedBy": ["SHOP-45"]});
    tasks.push(task_with("SHOP-46", &["web"], blocked));
    scenario.source().offer(tasks);
    let watcher = scenario.watch();
    for id in ["SHOP-41", "SHOP-42", "SHOP-43"] {
        scenario.run(id).wait_for_state("complete");
    }
    scenario.crew(["land", "SHOP-41"]).success();
    (scenario, watcher)
}

#[test]
fn every_view_fits_and_shows_what_it_should() {
    let (scenario, _watcher) = busy_night();
    let page = scenario.serve_page(&[]);
    let browser = scenario.browse(&page, DESKTOP);
    let check = |view: &str| {
        for (width, size) in [("phone", PHONE), ("desktop", DESKTOP)] {
            browser.resize(size);
            assert_sound(&browser, &format!("{view} on a {width}"));
            let backgrounds = ["light", "dark"].map(|scheme| {
                browser.prefer(scheme);
                browser.keep_screenshot(&format!("{view}-{width}-{scheme}"));
                browser.evaluate("getComputedStyle(document.body).backgroundColor")
            });
            assert_ne!(backgrounds[0], backgrounds[1]);
        }
    };
    let task = "task?id=fixture:SHOP-42";
    let views: [(_, &str, &[_]); 7] = [
        (
            "inbox",
            "./",
            &[
                ("#needs-you", "Move sessions"),
                ("#to-review", "Retry webhooks"),
                ("#running", "Speed up"),
                ("#waiting", "blocked"),
            ],
        ),
        (
            "night",
            "night",
            &[
                ("#night", "nudged from"),
                ("#night", "verifying from"),
                ("#night", "landed from"),
                (".totals", "tokens"),
            ],
        ),
        (
            "summary",
            task,
            &[
                ("#card-reported", "capped"),
                ("#card-observed", "Webhooks"),
                ("#card-verified", "exit 0"),
                ("#card-conflicts", "SHOP-43"),
            ],
        ),
        (
            "queued",
            "task?id=fixture:SHOP-46",
            &[("#summary", "blocked")],
        ),
        (
            "transcript",
            &format!("{task}&tab=transcript"),
            &[(".turn", "read the retry code")],
        ),
        (
            "screen",
            "task?id=fixture:SHOP-45&tab=screen",
            &[("#screen", "Running 212 tests")],
        ),
        (
            "diff",
            &format!("{task}&tab=diff"),
            &[
                (".line.added", "status == 429"),
                ("#file-list", "README.md"),
                (".byline", "1 conflict"),
            ],
        ),
    ];
    for (view, address, expected) in views {
        browser.open(address);
        (expected.iter()).for_each(|(place, words)| browser.wait_for_text(place, words));
        check(view);
    }
    browser.click("#file-1 .line.added");
    browser.press("Honour Retry-After here, when the reply has one.\x1b");
    browser.evaluate("scrollTo(0, 0)");
    check("comment");
    browser.press("m");
    check("dialog");
}
