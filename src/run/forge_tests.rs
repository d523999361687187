use crew_protocol::{Check, CheckState, Event, Inspection, Opened, Outcome, PullRequestState};
use proptest::prelude::*;

use crate::tests::{NOW, after, done, seeded};
use crate::{
    Change, Feedback, FeedbackOrigin, ForgeChange, InboxChange, MOST_ROUNDS, RemoteBranch, RunId,
    RunRecord,
};

fn change(record: &mut RunRecord, change: ForgeChange) {
    record.apply(Change::Forge(change), NOW).unwrap();
}

fn opened() -> ForgeChange {
    ForgeChange::Opened {
        repo: "web".into(),
        opened: Opened {
            number: 1,
            url: "https://forge.example/1".into(),
        },
        base: "main".into(),
        targeted: "main".into(),
        described: None,
    }
}

fn pushed(commit: &str) -> ForgeChange {
    let branch = RemoteBranch {
        agreed: Some(commit.into()),
        ..RemoteBranch::default()
    };
    ForgeChange::Branch("web".into(), branch)
}

fn seen(state: PullRequestState, head: &str, checks: &[CheckState]) -> ForgeChange {
    let check = |&state: &CheckState| Check {
        state,
        ..Check::default()
    };
    let inspection = Inspection {
        number: 1,
        state,
        head: head.into(),
        checks: checks.iter().map(check).collect(),
        ..Inspection::default()
    };
    ForgeChange::Inspected("web".into(), Box::new(inspection))
}

fn in_review() -> RunRecord {
    let mut record = after([done(Outcome::Delivered), Change::CompletionSettled]);
    change(&mut record, opened());
    record
}

#[test]
fn the_address_goes_with_a_held_completion_and_otherwise_in_a_note_of_its_own() {
    let events = |record: &RunRecord| {
        let pending = record.pending_writebacks.all().iter();
        Vec::from_iter(pending.map(|it| it.event.clone()))
    };
    let hold = Change::Forge(ForgeChange::WritebackHeld(true));
    let mut held = after([hold, done(Outcome::Delivered)]);
    change(&mut held, opened());
    assert!(
        matches!(&events(&held)[..], [Event::Completed { artifacts, .. }] if artifacts[0].by_crew)
    );
    assert!(held.holds_back(&events(&held)[0]));
    held.apply(Change::CompletionSettled, NOW).unwrap();
    assert!(!held.holds_back(&events(&held)[0]));

    let mut late = in_review();
    change(&mut late, opened());
    assert!(matches!(
        &events(&late)[..],
        [Event::Completed { .. }, Event::Progress { .. }]
    ));
}

#[test]
fn a_commit_that_was_pushed_after_the_merge_needs_another_pull_request() {
    let mut record = in_review();
    change(&mut record, pushed("first"));
    change(
        &mut record,
        seen(PullRequestState::Open, "a reviewer's", &[]),
    );
    change(&mut record, pushed("second"));
    change(
        &mut record,
        seen(PullRequestState::Merged, "a reviewer's", &[]),
    );

    let merged = record.pull_request("web").unwrap();
    assert!(!merged.is_superseded_by("first", &record.run_id));
    assert!(merged.is_superseded_by("second", &record.run_id));
}

#[test]
fn a_closing_holds_until_a_later_run_delivers_something_new() {
    let mut record = in_review();
    change(&mut record, pushed("first"));
    change(&mut record, seen(PullRequestState::Closed, "first", &[]));

    let (closed, later) = (record.pull_request("web").unwrap(), RunId::generate());
    assert!(!closed.is_superseded_by("second", &record.run_id));
    assert!(!closed.is_superseded_by("first", &later));
    assert!(closed.is_superseded_by("second", &later));
}

#[test]
fn checks_that_have_yet_to_start_on_a_new_commit_count_as_pending() {
    let mut record = in_review();
    let checks = |record: &RunRecord| record.pull_request("web").unwrap().checks;
    change(&mut record, pushed("first"));
    change(
        &mut record,
        seen(PullRequestState::Open, "first", &[CheckState::Passed]),
    );
    change(&mut record, pushed("second"));
    change(&mut record, seen(PullRequestState::Open, "second", &[]));
    assert_eq!(checks(&record), CheckState::Pending);

    let later = NOW + jiff::SignedDuration::from_hours(1);
    let still_none = Change::Forge(seen(PullRequestState::Open, "second", &[]));
    record.apply(still_none, later).unwrap();
    assert_eq!(checks(&record), CheckState::None);
}

proptest! {
    #![proptest_config(seeded())]

    /// Each step adds feedback by a person or a machine, and may be followed by a delivery of what waits.
    #[test]
    fn nothing_is_heard_twice_and_machines_get_three_rounds(
        steps in prop::collection::vec((prop::bool::weighted(0.2), any::<bool>(), 1..9000usize), 0..40),
    ) {
        let (mut record, mut standing) = (in_review(), Vec::new());
        let (mut heard, mut rounds_alone) = (String::new(), 0);
        for (number, (is_person, is_delivered, length)) in steps.into_iter().enumerate() {
            standing.push(Feedback {
                repo: "web".into(),
                is_fault: false,
                id: number.to_string(),
                text: format!("<{number}>{}", "x".repeat(length)),
                origin: if is_person { FeedbackOrigin::Person } else { FeedbackOrigin::Machine },
            });
            change(&mut record, ForgeChange::Feedback(standing.clone()));
            let waiting = record.waiting_messages().to_vec();
            if is_delivered && !waiting.is_empty() {
                let has_person = waiting.iter().any(|it| it.is_from_a_person());
                rounds_alone = if has_person { 0 } else { rounds_alone + 1 };
                prop_assert!(rounds_alone <= MOST_ROUNDS);
                heard.extend(waiting.iter().map(|it| it.message.text.as_str()));
                let ids = waiting.into_iter().map(|it| it.message.id).collect();
                record.apply(Change::Messages(InboxChange::Delivered(ids, None)), NOW).unwrap();
            }
        }
        heard.extend(record.waiting_messages().iter().map(|it| it.message.text.as_str()));
        for Feedback { id, .. } in standing {
            let is_taken = record.forge.repos["web"].taken.contains(&id);
            prop_assert_eq!(heard.matches(&format!("<{id}>")).count(), usize::from(is_taken));
        }
    }
}
