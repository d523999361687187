//! The review page: its inbox beside `status --json`, and a long diff in Chromium beside a short one.

use std::time::Duration;

use crew_e2e::measure::{medians, megabytes, row, time, timed_row};
use crew_e2e::*;

use crate::Size;
use crate::rig::{Rig, usage};

/// It scrolls through the whole diff, a screen a frame, and gives the longest task that blocked the page.
const SCROLL: &str = "new Promise((done) => {
    let longest = 0;
    new PerformanceObserver((list) => list.getEntries().forEach((it) => longest = Math.max(longest, it.duration)))
        .observe({type: 'longtask', buffered: true});
    const step = () => {
        const isLoading = [...document.querySelectorAll('.unloaded')].some((it) => it.getBoundingClientRect().top < innerHeight);
        if (!isLoading && scrollY + innerHeight >= document.documentElement.scrollHeight - 2) return setTimeout(() => done(longest), 200);
        if (!isLoading) scrollBy(0, innerHeight);
        requestAnimationFrame(step);
    };
    step();
})";

/// From a click on the last line until the frame that shows the comment's field.
const COMMENT: &str = "new Promise((done) => {
    const [line, began] = [[...document.querySelectorAll('.line')].at(-1), performance.now()];
    line.nextElementSibling?.remove();
    line.click();
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - began)));
})";

pub fn inbox(size: Size) {
    let (rig, tasks) = (Rig::new(200, false), size.of(200));
    rig.dispatch(tasks);
    let watcher = rig.watch();
    let page = rig.scenario.serve_page(&[]);
    let (address, cookie) = page.enter();
    let fetch = || {
        let mut reply = http()
            .get(&address)
            .header("Cookie", &cookie)
            .call()
            .expect("a page");
        let html = reply.body_mut().read_to_string().expect("text");
        assert_eq!(html.matches("id=\"run-").count(), tasks);
    };
    rig.crew("status --json");
    let before = usage(&watcher).resident_bytes;
    let times = medians(size.of(21), |_| (time(fetch), rig.crew("status --json")));
    timed_row(
        &format!("The inbox with {tasks} runs, against `status --json`"),
        times,
        Some(1.5),
    );
    let after = usage(&watcher).resident_bytes;
    let ratio = format!("{:.2}×", after as f64 / before as f64);
    row(
        "Watcher's resident memory, after and before",
        &megabytes(after),
        &megabytes(before),
        &ratio,
        "",
        None,
    );
}

pub fn diff(size: Size) {
    let (rig, lines) = (Rig::new(1, false), size.of(20_000));
    rig.dispatch(2);
    for (number, lines) in [(1, lines), (2, lines / 100)] {
        let line = |it| format!("let value_{it} = measure(\"row {it}\", {it} * 2); // A comment\n");
        let code = String::from_iter((0..lines).map(line));
        (rig.scenario).commit(rig.run(number).worktree("web"), "long.rs", &code, "Add it");
        rig.crew(&format!("done --task t{number}"));
    }
    let page = rig.scenario.serve_page(&[]);
    let browser = rig.scenario.browse(&page, DESKTOP);
    let open = |number| browser.open(&format!("task?id=todo:t{number}&tab=diff"));
    let milliseconds =
        |script| Duration::from_secs_f64(browser.evaluate(script).as_f64().expect("a time") / 1e3);
    let against = format!("{lines} lines against {}", lines / 100);
    let times = medians(size.of(11), |_| (time(|| open(1)), time(|| open(2))));
    timed_row(&format!("Open a diff, {against}"), times, Some(3.0));

    let [(blocked, long), (_, short)] = [1, 2].map(|number| {
        open(number);
        let blocked = milliseconds(SCROLL);
        let clicks = (0..size.of(11)).map(|_| milliseconds(COMMENT));
        (blocked, measure::median(clicks.collect()))
    });
    timed_row(
        &format!("Begin a comment once all is loaded, {against}"),
        (long, short),
        Some(3.0),
    );
    let is_met = Some(blocked <= Duration::from_millis(200));
    row(
        &format!("Longest block while scrolling through {lines} lines"),
        &format!("{blocked:.0?}"),
        "",
        "",
        "at most 200 ms",
        is_met,
    );
}
