//! The whole of crew, sandboxed, with a tracker as its source.

use crew_e2e::*;

use super::server::*;

for_every_tracker!(
    a_ticket_is_claimed_delivered_and_reaped,
    two_crews_race_for_fifty_tasks_and_none_runs_twice,
    status_shows_a_long_queue_or_why_there_is_none,
);

fn a_ticket_is_claimed_delivered_and_reaped(kind: Kind) {
    let tracker = Tracker::start(kind, 1);
    match kind {
        Kind::Linear => tracker.backlog().issue(1).description = json!("Repository: `web`"),
        Kind::JiraCloud | Kind::JiraDataCenter => {
            tracker.backlog().issue(1).labels.push("repo:web".into())
        }
        Kind::GitHub => {}
    }
    let scenario = tracker.crew();
    scenario.crew(["start"]).success();
    let run = scenario.run(&tracker.task_id(1));
    let launch = run.agent().wait_for_launch(1);
    assert!(launch.prompt().contains("Task 1"));
    assert!(
        !launch
            .environment
            .values()
            .any(|value| value.contains(TOKEN))
    );
    assert_eq!(tracker.state(1), IN_PROGRESS);

    run.agent().commit("acme/web", "fix.txt", "Fix it");
    run.agent()
        .crew(["artifact", "add", "https://forge.example/pull/7"])
        .success();
    run.agent().crew(["done"]).success();
    wait_until("the delivery's comment", || tracker.comments(1).len() == 2);
    assert_eq!(tracker.state(1), IN_REVIEW);
    assert!(tracker.comments(1)[1].contains("https://forge.example/pull/7"));

    run.wait_for_state("complete");
    run.agent().exit(0);
    tracker.backlog().issue(1).state = DONE;
    wait_until("the reap", || {
        scenario.crew(["start"]).success();
        !run.workspace().exists()
    });
    scenario
        .shell(
            scenario.state_directory(),
            &format!("! grep -rqs -D skip {TOKEN} ."),
        )
        .success();
}

fn two_crews_race_for_fifty_tasks_and_none_runs_twice(kind: Kind) {
    let tracker = Tracker::start(kind, 50);
    let crews = [tracker.crew(), tracker.crew()];
    let _watchers = crews.each_ref().map(|scenario| {
        scenario.script_agents("crew done; exit 0");
        scenario.poll_every(2000);
        // More claims then wait out their settling time together.
        scenario.slots(8);
        scenario.watch()
    });
    for number in 1..=50 {
        wait_until(&format!("issue {number} to be delivered"), || {
            tracker.state(number) == IN_REVIEW
        });
    }
    let launches = |scenario: &Scenario, number| {
        scenario
            .run(&tracker.task_id(number))
            .agent()
            .launches()
            .len()
    };
    let counts: Vec<_> = (1..=50)
        .map(|number| crews.each_ref().map(|crew| launches(crew, number)))
        .collect();
    assert!(
        counts.iter().all(|[first, second]| first + second == 1),
        "{counts:?}"
    );
    let is_rejection = |line: &Value| line["skipReason"] == "claim-rejected";
    assert!(
        crews
            .iter()
            .flat_map(Scenario::log)
            .any(|line| is_rejection(&line)),
        "the crews never met"
    );
}

fn status_shows_a_long_queue_or_why_there_is_none(kind: Kind) {
    let tracker = Tracker::start(kind, 250);
    tracker.backlog().issue(250).rank = Some(0);
    tracker.backlog().issue(249).blockers = vec![1];
    let scenario = tracker.crew();
    scenario
        .crew(["start", "--dry-run"])
        .success()
        .says(tracker.task_id(250));
    let blocked = scenario.crew(["status", &tracker.task_id(249)]).success();
    blocked.says(format!("blocked by {}", tracker.id(1)));

    tracker.fail(3, Response::new(502, "Bad Gateway"));
    scenario
        .crew(["status"])
        .success()
        .says("unavailable")
        .says("HTTP 502");
    let token = tracker.names().2;
    scenario.set(token, "stale-token");
    scenario
        .crew(["status"])
        .success()
        .says("may have expired")
        .says(token)
        .never_says("stale-token");
    scenario.unset(token);
    tracker.fail(1, Response::new(429, "").header("Retry-After", 600));
    scenario
        .crew(["status"])
        .success()
        .says("limiting requests");
    let requests = tracker.backlog().requests;
    scenario.crew(["start"]).says("limiting requests");
    assert_eq!(
        (tracker.backlog().requests, scenario.runs().len()),
        (requests, 0)
    );
}
