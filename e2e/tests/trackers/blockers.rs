//! Which blockers a ticket names, so that crew can start it once they are delivered.

use crew_e2e::*;

use super::bundle::{assert_says, claimed, completed, interrupted};
use super::server::*;

for_every_tracker!(
    open_and_closed_blockers_are_named_apart,
    a_ticket_that_waits_for_anything_else_names_no_open_blocker,
    a_ticket_can_run_while_its_blocker_is_in_review,
);

fn open_and_closed_blockers_are_named_apart(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 6));
    for (number, state) in [(2, IN_REVIEW), (3, DONE), (4, CANCELLED)] {
        tracker.backlog().issue(number).state = state;
    }
    tracker.backlog().issue(5).blockers = vec![1, 2, 3, 4];
    tracker.backlog().issue(6).blockers = vec![3];
    let (bundle, id) = (tracker.bundle(&scenario), |number| tracker.id(number));
    let fields = |number| {
        let task = bundle.listed(&id(number));
        json!([task["blocked"], task["blockedBy"], task["closedBlockers"]])
    };
    assert_eq!(fields(5), json!([true, [id(1), id(2)], [id(3), id(4)]]));
    assert_eq!(fields(6), json!([null, null, [id(3)]]));
}

fn a_ticket_that_waits_for_anything_else_names_no_open_blocker(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 6));
    tracker.backlog().issue(2).is_parent = true;
    for (number, blocker) in [(2, 1), (3, 4), (4, 3), (5, 5), (6, 3)] {
        tracker.backlog().issue(number).blockers = vec![blocker];
    }
    let bundle = tracker.bundle(&scenario);
    let blocked_by = |number| bundle.listed(&tracker.id(number))["blockedBy"].clone();
    for (number, reason) in [(2, "parent"), (3, "circle"), (4, "circle"), (5, "circle")] {
        let task = bundle.listed(&tracker.id(number));
        assert_says(&task["blockedReason"], reason);
        assert_eq!(task["blockedBy"], Value::Null, "{task}");
    }
    assert_eq!(blocked_by(6), json!([tracker.id(3)]));

    // A ticket that has started waits for nothing, so it closes no circle.
    tracker.backlog().issue(4).state = IN_REVIEW;
    assert_eq!(blocked_by(3), json!([tracker.id(4)]));
}

fn a_ticket_can_run_while_its_blocker_is_in_review(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 2));
    tracker.backlog().issue(1).state = IN_REVIEW;
    tracker.backlog().issue(2).blockers = vec![1];
    let (bundle, id) = (tracker.bundle(&scenario), tracker.id(2));
    let progress = json!({"type": "progress", "runId": "r_2", "note": "half way"});
    for (event, state) in [
        (claimed("r_1"), IN_PROGRESS),
        (interrupted("r_1"), TODO),
        (claimed("r_2"), IN_PROGRESS),
        (progress, IN_PROGRESS),
        (completed("r_2", "delivered"), IN_REVIEW),
    ] {
        bundle.accepts(&id, event);
        assert_eq!(tracker.state(2), state);
    }
    assert_eq!(tracker.comments(2).len(), 5);
    assert_eq!(bundle.get(&id)["blockedBy"], json!([tracker.id(1)]));
}
