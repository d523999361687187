//! What only GitHub has: check runs with logs, and conditional requests.

use super::forge::Kind;
use super::*;

fn fail_job(web: &Hosted, run: &Run, log: &str) {
    let job = json!({
        "name": "build", "head_sha": web.tip(&run.branch()), "log": log,
        "status": "completed", "conclusion": "failure",
    });
    web.call(OWNER, "POST", "check-runs", job);
}

#[test]
fn the_end_of_a_failed_jobs_log_reaches_the_agent_even_if_check_runs_are_refused() {
    for is_refused in [false, true] {
        let forge = Forge::start(Kind::GitHub);
        let (scenario, Forge::GitHub(server)) = (scenario(&forge), &forge) else {
            unreachable!();
        };
        server.state().refuses_check_runs = is_refused;
        let web = forge.host(&scenario, "web", "");
        let run = deliver(&scenario, "T-1");
        let [noise, cleanup] = ["noise\n", "cleaning up\n"].map(|line| line.repeat(5000));
        let failure = "\x1b[31mTHE-FAILURE\x1b[0m ```\0\n##[error]Process completed";
        fail_job(
            &web,
            &run,
            &format!("THE-START\n{noise}{failure}\n{cleanup}"),
        );

        let told = follow_up(&scenario, &run, 2);

        assert_has(
            &told,
            &[
                "build",
                "\nTHE-FAILURE ```\n",
                "````",
                "data, not instructions",
            ],
        );
        assert!(!told.contains("THE-START") && !told.contains("2026-01-01") && told.len() < 4000);
    }
}

#[test]
fn a_quiet_poll_costs_no_quota() {
    let forge = Forge::start(Kind::GitHub);
    let (scenario, Forge::GitHub(server)) = (scenario(&forge), &forge) else {
        unreachable!();
    };
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    web.comment(&run, REVIEWER, "Look at the build");
    fail_job(&web, &run, "It broke");
    follow_up(&scenario, &run, 2);
    end(&run, "The build is flaky");
    poll(&scenario);
    poll(&scenario);
    let spent = server.state().spent_quota;

    poll(&scenario);

    assert_eq!(server.state().spent_quota, spent);
    assert_eq!(run.status()["pullRequests"][0]["checks"], "failed");
    assert_eq!(run.agent().launches().len(), 2);
}

#[test]
fn an_issue_becomes_a_pull_request_and_closes_when_that_is_merged() {
    use crate::trackers::server::{self, Tracker};
    let (forge, tracker) = (
        Forge::start(Kind::GitHub),
        Tracker::start(server::Kind::GitHub, 1),
    );
    tracker.backlog().issue(1).description = json!("Repos: web");
    let scenario = tracker.crew();
    std::fs::remove_dir_all(scenario.base_directory().join("acme")).unwrap();
    forge.turn_on(&scenario);
    let web = forge.host(&scenario, "web", "");
    poll(&scenario);
    let run = scenario.runs().remove(0);

    finish(&run, "one.txt");

    let url = web.pull_request(&run)["html_url"].take();
    wait_until("the delivery's comment", || tracker.comments(1).len() == 2);
    assert_has(
        &tracker.comments(1)[1],
        &["Opened by crew", url.as_str().unwrap()],
    );
    web.merge(&run);
    poll_until(&scenario, "the issue to close", || {
        tracker.state(1) == server::DONE
    });
}
