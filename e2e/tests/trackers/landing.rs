//! What a landing closes, and what crew learns of a ticket just before it pushes.

use crew_e2e::*;

use super::bundle::{assert_says, completed, followed_up, landed};
use super::server::*;

for_every_tracker!(
    a_landing_closes_the_ticket_and_names_its_commits_once,
    a_landing_cut_short_anywhere_can_be_repeated,
    a_ticket_that_a_person_or_a_newer_run_has_taken_stays_where_it_is,
    a_refused_landing_is_explained,
    a_ticket_is_reported_as_open_closed_or_gone,
);

#[test]
fn every_shipped_bundle_asks_for_landings() {
    for kind in ["todo-txt", "linear", "jira", "github"] {
        let path = crate::rules::repository().join(format!("task-sources/{kind}/source.json"));
        assert_eq!(read_json(path).unwrap()["events"], json!(["landed"]));
    }
}

fn a_landing_closes_the_ticket_and_names_its_commits_once(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    let (bundle, id) = (tracker.bundle(&scenario), tracker.id(1));
    bundle.delivers(&id, "r_1");
    bundle.accepts(&id, landed("r_1"));
    assert_eq!(tracker.state(1), DONE);
    assert!(bundle.is_terminal(&id));

    // A person reopens it before the event is repeated.
    tracker.backlog().issue(1).state = IN_REVIEW;
    bundle.accepts(&id, landed("r_1"));
    let comments = tracker.comments(1);
    assert_eq!((tracker.state(1), comments.len()), (IN_REVIEW, 3));
    for words in [
        "web",
        "main",
        "0123456789ab",
        "api",
        "trunk",
        "fedcba987654",
    ] {
        assert!(comments[2].contains(words), "{}", comments[2]);
    }
}

fn a_landing_cut_short_anywhere_can_be_repeated(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    let (bundle, id) = (tracker.bundle(&scenario), tracker.id(1));
    // Without a state for review, a delivered ticket is still in progress.
    tracker.backlog().missing_states.push(IN_REVIEW);
    bundle.delivers(&id, "r_1");
    let delivered = tracker.backlog().issue(1).clone();
    for nth in 1.. {
        {
            let mut backlog = tracker.backlog();
            *backlog.issue(1) = delivered.clone();
            backlog.lost_response = Some(backlog.requests + nth);
        }
        if bundle.call("update", json!({"id": id, "event": landed("r_1")}))["ok"] == true {
            return assert!(nth > 5, "a landing succeeded although request {nth} failed");
        }
        bundle.accepts(&id, landed("r_1"));
        let found = (tracker.state(1), tracker.comments(1).len());
        assert_eq!(found, (DONE, 3), "request {nth}");
    }
}

fn a_ticket_that_a_person_or_a_newer_run_has_taken_stays_where_it_is(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    let (bundle, id) = (tracker.bundle(&scenario), tracker.id(1));
    let stays = |state| {
        let before = tracker.backlog().issue(1).clone();
        tracker.backlog().issue(1).state = state;
        bundle.accepts(&id, landed("r_1"));
        let found = (tracker.state(1), tracker.comments(1).len());
        assert_eq!(found, (state, before.comments.len() + 1));
        *tracker.backlog().issue(1) = before;
    };
    bundle.delivers(&id, "r_1");
    stays(CANCELLED);
    stays(TODO);
    bundle.accepts(&id, followed_up("r_2"));
    stays(IN_PROGRESS);
    bundle.accepts(&id, completed("r_2", "delivered"));
    stays(IN_REVIEW);
    bundle.accepts(&id, landed("r_2"));
    assert_eq!(tracker.state(1), DONE);
}

fn a_refused_landing_is_explained(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 2));
    let bundle = tracker.bundle(&scenario);
    for number in [1, 2] {
        bundle.delivers(&tracker.id(number), "r_1");
        tracker.backlog().issue(number).refuses_moves = true;
        tracker.backlog().issue(number).refuses_comments = number == 2;
        bundle.accepts(&tracker.id(number), landed("r_1"));
        assert_eq!(tracker.state(number), IN_REVIEW);
    }
    assert!(tracker.comments(1)[2].contains(MOVE_REFUSAL));
    let warning = &bundle.data("list", json!({}))["warnings"][0];
    for words in [&tracker.id(2), "landed", MOVE_REFUSAL] {
        assert_says(warning, words);
    }
}

fn a_ticket_is_reported_as_open_closed_or_gone(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    let (bundle, id) = (tracker.bundle(&scenario), tracker.id(1));
    for (state, is_terminal) in [(IN_REVIEW, false), (DONE, true), (CANCELLED, true)] {
        tracker.backlog().issue(1).state = state;
        assert_eq!(bundle.is_terminal(&id), is_terminal, "{state}");
    }
    tracker.fail(1, Response::new(502, "Bad Gateway"));
    assert_eq!(bundle.call("get", json!({"id": id}))["ok"], false);
    tracker.backlog().issue(1).is_deleted = true;
    assert_eq!(bundle.get(&id), Value::Null);
    bundle.accepts(&id, landed("r_1"));
}

#[test]
fn a_setting_chooses_among_the_states_that_mean_done() {
    let scenario = Scenario::new();
    for (kind, name) in [
        (Kind::Linear, "LINEAR_STATUS_DONE"),
        (Kind::JiraCloud, "JIRA_STATE_DONE"),
    ] {
        let tracker = Tracker::start(kind, 2);
        tracker.backlog().extra_states.push(LIVE);
        let configured = tracker.bundle(&scenario).with(name, "Shipped, live");
        assert_eq!(configured.data("list", json!({}))["warnings"], Value::Null);
        for (number, bundle) in [(1, tracker.bundle(&scenario)), (2, configured)] {
            bundle.delivers(&tracker.id(number), "r_1");
            bundle.accepts(&tracker.id(number), landed("r_1"));
        }
        assert_eq!([tracker.state(1), tracker.state(2)], [DONE, LIVE]);
    }
}
