//! crew is killed at every step: no second pull request, and no feedback twice or never.

use std::panic::AssertUnwindSafe;

use super::*;
use crate::sweep::{Window, sweep_points};

on_every_forge!(
    killed_while_opening,
    killed_while_taking_in_commits_and_feedback,
    killed_while_merging,
);

/// The steps of a launch and of a publication have sweeps of their own.
fn is_swept(point: &str) -> bool {
    let own = [
        "forge.",
        "landing.",
        "writeback.",
        "claim.",
        "run.Forge",
        "run.Messages",
    ];
    let shared = ["run.Completion", "run.Landing", "run.created"];
    own.iter()
        .chain(&shared)
        .any(|start| point.starts_with(start))
}

fn sweep(forge: &Forge, story: impl Fn(&Scenario, &Hosted, Window)) {
    let shared = AssertUnwindSafe((forge, story));
    sweep_points(Scenario::new, is_swept, |scenario, window| {
        let (forge, story) = &*shared;
        prepare(scenario, forge);
        let web = forge.host(scenario, "web", &format!("-{}", fastrand::u32(..)));
        story(scenario, &web, window);
    });
}

fn killed_while_opening(forge: &Forge) {
    sweep(forge, |scenario, web, window| {
        let run = scenario.start_task("T-1", &["web"]);
        let commit = run.agent().commit("web", "one.txt", "Add one");

        window(&mut || {
            run.agent().crew(["done"]);
            scenario.wait_for_no_host();
        });

        poll(scenario);
        run.agent().crew(["done"]).success();
        assert_eq!(web.pull_requests().len(), 1);
        assert_eq!(web.tip(&run.branch()), commit);
        let url = &web.pull_request(&run)["html_url"];
        let heard = scenario.source().events("T-1", "completed");
        assert!(!heard.is_empty() && heard.iter().all(|it| it["artifacts"][0]["locator"] == *url));
    });
}

fn killed_while_taking_in_commits_and_feedback(forge: &Forge) {
    sweep(forge, |scenario, web, window| {
        let run = deliver(scenario, "T-1");
        let theirs = web.push_as_reviewer(&run.branch(), "polish.txt", "Theirs");
        web.comment(&run, REVIEWER, "THE-COMMENT");
        web.set_status(&theirs, "failure", "THE-FAILURE");
        wait_until("the forge to see it", || {
            web.pull_request(&run)["head"]["sha"] == theirs
        });
        scenario.wait_for_no_host();

        window(&mut || {
            scenario.crew(["start"]);
            scenario.wait_for_no_host();
        });

        poll_until(scenario, "the feedback", || {
            heard(&run).contains("THE-COMMENT")
        });
        let ours = finish(&run, "fix.txt");
        poll(scenario);
        for words in ["THE-COMMENT", "THE-FAILURE"] {
            assert_eq!(heard(&run).matches(words).count(), 1);
        }
        assert_eq!(
            web.look(&run.branch(), "rev-list -2 FETCH_HEAD"),
            [ours, theirs]
        );
        assert_eq!(web.pull_requests().len(), 1);
    });
}

fn killed_while_merging(forge: &Forge) {
    sweep(forge, |scenario, web, window| {
        let run = deliver(scenario, "T-1");
        scenario.wait_for_no_host();

        window(&mut || {
            scenario.crew(["land", "T-1"]);
            scenario.wait_for_no_host();
        });

        scenario.crew(["land", "T-1"]).success();
        poll(scenario);
        assert_eq!(web.look("main", "rev-list --count FETCH_HEAD"), ["2"]);
        assert_eq!(web.pull_requests().len(), 1);
        let heard = scenario.source().events("T-1", "landed");
        let is_right = |event: &Value| event["commits"][0]["commit"] == web.tip("main");
        assert!(!heard.is_empty() && heard.iter().all(is_right));
        assert_eq!(run.status()["pullRequests"][0]["state"], "merged");
    });
}
