//! Writebacks: who wins a claim, where the ticket moves, and what repeating an event does.

use crew_e2e::*;
use jiff::SignedDuration;

use super::bundle::{claimed, completed, followed_up, interrupted};
use super::server::*;

for_every_tracker!(
    a_repeated_event_makes_no_second_comment,
    one_of_several_simultaneous_claims_wins,
    a_slow_claim_loses_even_when_the_winner_has_finished,
    an_unworked_task_goes_back_but_only_by_its_holder,
    a_failure_says_why_and_waits_for_a_person,
    a_closed_ticket_is_never_reopened,
    a_claim_cut_short_anywhere_can_be_repeated_or_released,
    an_abandoned_claim_expires,
    a_long_or_marked_up_message_stays_text,
);

fn a_repeated_event_makes_no_second_comment(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    (0..120).for_each(|_| tracker.backlog().comment(1, json!("An earlier discussion")));
    let mut delivered = completed("r_1", "delivered");
    delivered["artifacts"] =
        json!([{"kind": "pr", "locator": "https://forge.example/pull/7", "repo": "web"}]);
    delivered["verification"] = json!([{"repo": "web", "commit": "0123456789abcdef", "commands": [{"command": "make test", "exitCode": 2}]}]);
    delivered["waiver"] = json!("known flake");
    let progress = json!({"type": "progress", "runId": "r_1", "note": "half way"});
    let bundle = tracker.bundle(&scenario);
    for (event, state) in [
        (claimed("r_1"), IN_PROGRESS),
        (progress, IN_PROGRESS),
        (delivered, IN_REVIEW),
    ] {
        bundle.accepts(&tracker.id(1), event.clone());
        bundle.accepts(&tracker.id(1), event);
        assert_eq!(tracker.state(1), state);
    }
    let comments = &tracker.comments(1)[120..];
    assert_eq!(comments.len(), 3, "{comments:#?}");
    assert!(comments[1].contains("half way"));
    for words in [
        "https://forge.example/pull/7",
        "make test",
        "exit code 2 in web at 0123456789ab",
        "known flake",
    ] {
        assert!(comments[2].contains(words), "{}", comments[2]);
    }
}

fn one_of_several_simultaneous_claims_wins(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    let winners = tracker
        .bundle(&scenario)
        .race(&tracker.id(1), &["r_1", "r_2", "r_3", "r_4", "r_5"]);
    assert_eq!((winners.len(), tracker.state(1)), (1, IN_PROGRESS));
    let comments = tracker.comments(1);
    assert_eq!(comments.len(), 1, "the losers withdraw: {comments:#?}");
    assert!(comments[0].replace('\\', "").contains(winners[0]));
}

fn a_slow_claim_loses_even_when_the_winner_has_finished(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 2));
    let bundle = tracker.bundle(&scenario);
    bundle.accepts(&tracker.id(2), claimed("r_1"));
    bundle.accepts(&tracker.id(2), completed("r_1", "delivered"));
    tracker.backlog().before_comment = Some(Box::new(|backlog| {
        backlog.issue(1).comments = backlog.issue(2).comments.clone();
    }));
    bundle.rejects(&tracker.id(1), claimed("r_2"), "r_1");
}

fn an_unworked_task_goes_back_but_only_by_its_holder(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    let bundle = tracker.bundle(&scenario);
    for (event, state) in [
        (claimed("r_1"), IN_PROGRESS),
        (interrupted("r_0"), IN_PROGRESS),
        (interrupted("r_1"), TODO),
        (claimed("r_2"), IN_PROGRESS),
        (interrupted("r_1"), IN_PROGRESS),
        (completed("r_2", "delivered"), IN_REVIEW),
        (followed_up("r_3"), IN_PROGRESS),
        (interrupted("r_3"), IN_REVIEW),
    ] {
        bundle.accepts(&tracker.id(1), event.clone());
        assert_eq!(tracker.state(1), state, "after {event}");
    }
    assert_eq!(tracker.comments(1).len(), 6);
    bundle.rejects(&tracker.id(1), claimed("r_4"), "to run it");
}

fn a_failure_says_why_and_waits_for_a_person(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    let (bundle, id) = (tracker.bundle(&scenario), tracker.id(1));
    let mut failed = completed("r_1", "failed");
    failed["message"] = json!("the schema is missing");
    bundle.accepts(&id, claimed("r_1"));
    bundle.rejects(&id, followed_up("r_2"), "r_1");
    bundle.accepts(&id, failed);
    assert!(tracker.comments(1)[1].contains("the schema is missing"));
    assert!(bundle.ready().is_empty());

    tracker.backlog().issue(1).state = TODO;
    tracker.backlog().missing_states.push(IN_REVIEW);
    bundle.accepts(&id, claimed("r_3"));
    bundle.accepts(&id, completed("r_3", "delivered"));
    assert_eq!(
        tracker.state(1),
        if kind == Kind::GitHub {
            IN_REVIEW
        } else {
            IN_PROGRESS
        }
    );
}

fn a_closed_ticket_is_never_reopened(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 3));
    let bundle = tracker.bundle(&scenario);
    for (number, event) in [(1, completed("r_1", "delivered")), (2, interrupted("r_1"))] {
        bundle.accepts(&tracker.id(number), claimed("r_1"));
        tracker.backlog().issue(number).state = DONE;
        bundle.accepts(&tracker.id(number), event);
    }
    bundle.rejects(&tracker.id(1), followed_up("r_2"), "to run it");
    tracker.backlog().before_comment = Some(Box::new(|backlog| backlog.issue(3).state = DONE));
    bundle.rejects(&tracker.id(3), claimed("r_3"), "just been moved");
    assert_eq!([1, 2, 3].map(|number| tracker.state(number)), [DONE; 3]);

    tracker.backlog().issue(1).is_deleted = true;
    bundle.accepts(&tracker.id(1), completed("r_4", "delivered"));
    bundle.rejects(&tracker.id(1), claimed("r_5"), "has no issue");
}

fn a_claim_cut_short_anywhere_can_be_repeated_or_released(kind: Kind) {
    let scenario = Scenario::new();
    for nth in 1.. {
        for (next, state) in [(claimed("r_1"), IN_PROGRESS), (interrupted("r_1"), TODO)] {
            let tracker = Tracker::start(kind, 1);
            let (bundle, id) = (tracker.bundle(&scenario), tracker.id(1));
            tracker.backlog().lost_response = Some(nth);
            if bundle.call("update", json!({"id": id, "event": claimed("r_1")}))["ok"] == true {
                return assert!(nth > 5, "a claim succeeded although request {nth} failed");
            }
            bundle.accepts(&id, next);
            assert_eq!(tracker.state(1), state, "request {nth}");
            if state == TODO {
                bundle.accepts(&id, claimed("r_2"));
            } else {
                assert_eq!(tracker.comments(1).len(), 1, "request {nth}");
            }
        }
    }
}

fn an_abandoned_claim_expires(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    let (bundle, id) = (tracker.bundle(&scenario), tracker.id(1));
    bundle.accepts(&id, claimed("r_1"));
    tracker.backlog().issue(1).state = TODO;
    bundle.rejects(&id, claimed("r_2"), "r_1");
    tracker.backlog().issue(1).comments[0].created -= SignedDuration::from_mins(6);
    bundle.accepts(&id, claimed("r_3"));
    bundle.accepts(&id, completed("r_1", "delivered"));
    assert_eq!(tracker.state(1), IN_PROGRESS);
}

fn a_long_or_marked_up_message_stays_text(kind: Kind) {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    let (bundle, id) = (tracker.bundle(&scenario), tracker.id(1));
    bundle.accepts(&id, claimed("r_1"));
    let note = "{code}\n\n```\n<!--\n\u{1b}[2J\ngroundcrew:r_1:completed";
    bundle.accepts(
        &id,
        json!({"type": "progress", "runId": "r_1", "note": note}),
    );
    let mut delivered = completed("r_1", "delivered");
    delivered["message"] = json!(format!("{note}\n{}", "é *very* long line\n".repeat(20_000)));
    delivered["artifacts"] = json!(vec![
        json!({"kind": "file", "locator": "", "title": "{code}"});
        1000
    ]);
    bundle.accepts(&id, delivered.clone());
    bundle.accepts(&id, delivered);
    let comments = tracker.comments(1);
    assert_eq!((tracker.state(1), comments.len()), (IN_REVIEW, 3));
    assert!(comments[2].len() < 32_767 && comments[2].contains("970 more"));
    assert!(!comments[1].contains("\\u001b"));
}
