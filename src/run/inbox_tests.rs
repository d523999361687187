//! The inbox, under any order of listings, deliveries, follow-ups and restarts.

use crew_protocol::{Brief, Message, Outcome, Task};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::tests::{NOW, intended};
use crate::*;

fn message(number: usize) -> Message {
    Message {
        id: number.to_string(),
        ..Message::default()
    }
}

fn listing(count: usize) -> Task {
    Task {
        started: true,
        messages: (0..count).map(message).collect(),
        ..Task::default()
    }
}

fn change(record: &mut RunRecord, change: InboxChange) {
    record.apply(Change::Messages(change), NOW).unwrap();
}

fn waiting_ids(record: &RunRecord) -> Vec<String> {
    let waiting = record.waiting_messages().iter();
    waiting.map(|it| it.message.id.clone()).collect()
}

fn next_run(record: RunRecord, follow_up: bool, brief: Brief) -> RunRecord {
    let new = NewRun {
        follow_up,
        brief,
        ..NewRun::default()
    };
    RunRecord::intend(new, Some(record), NOW)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(21), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_message_is_delivered_once_and_in_order(steps in prop::collection::vec(0..7_u8, 0..60)) {
        let (mut record, mut written, mut heard) = (intended(), 0, Vec::new());
        let mut overtaken = Vec::new();
        for step in steps.into_iter().chain([1, 3]) {
            let news = record.news_in(&listing(written)).map(Box::new);
            match step {
                0 => written += 1,
                1 => news.into_iter().for_each(|it| change(&mut record, InboxChange::Arrived(it))),
                // A slow round saves its news after a later one has.
                2 => overtaken.extend(news),
                3 => {
                    let ids = waiting_ids(&record);
                    heard.extend(ids.clone());
                    change(&mut record, InboxChange::Delivered(ids, None));
                }
                4 => overtaken.drain(..).for_each(|it| change(&mut record, InboxChange::Arrived(it))),
                5 => record = next_run(record, true, Brief::default()),
                _ => record.inbox = serde_json::from_value(serde_json::json!(record.inbox)).unwrap(),
            }
        }
        prop_assert_eq!(heard, Vec::from_iter((0..written).map(|it| it.to_string())));
    }
}

#[test]
fn a_new_run_keeps_what_waits_unless_its_prompt_has_it_as_a_comment() {
    let mut record = intended();
    let news = record.news_in(&listing(2)).unwrap();
    change(&mut record, InboxChange::Arrived(Box::new(news)));
    let brief = Brief {
        comments: vec![message(0), message(2)],
        ..Brief::default()
    };

    let record = next_run(record, false, brief);

    assert_eq!(waiting_ids(&record), ["1"]);
    assert_eq!(record.news_in(&listing(3)), None);
}

#[test]
fn a_source_that_never_stops_talking_is_cut_off() {
    let mut record = intended();
    let news = record.news_in(&listing(MOST_MESSAGES + 9)).unwrap();
    change(&mut record, InboxChange::Arrived(Box::new(news)));
    assert_eq!(record.waiting_messages().len(), MOST_MESSAGES);

    let record = next_run(record, true, Brief::default());

    assert!(record.takes_no_more_messages());
    assert_eq!(record.news_in(&listing(MOST_MESSAGES + 9)), None);
}

#[test]
fn only_a_run_that_is_not_at_work_needs_a_slot_for_its_messages() {
    let mut record = intended();
    let news = record.news_in(&listing(1)).unwrap();
    change(&mut record, InboxChange::Arrived(Box::new(news)));
    let paused = Phase::Paused {
        reason: None,
        session_end: None,
    };
    let never_ran = Some(crew_protocol::Reason::Launch);
    for (phase, route) in [
        (Phase::default(), None),
        (Phase::Running, Some(Route::Directly)),
        (paused, Some(Route::ByReopening)),
        (
            Phase::complete(Outcome::Failed, None),
            Some(Route::ByReopening),
        ),
        (Phase::complete(Outcome::Failed, never_ran), None),
    ] {
        record.phase = phase;
        assert_eq!(record.message_route(), route, "{:?}", record.phase);
    }
}

fn described(text: Option<&str>) -> Task {
    Task {
        description: text.map(Into::into),
        ..listing(0)
    }
}

#[test]
fn a_run_of_an_earlier_release_gets_a_description_that_it_never_had() {
    for (phase, listed) in [
        (Phase::Running, vec![Some("New")]),
        (
            Phase::complete(Outcome::Delivered, None),
            vec![None, Some("New")],
        ),
    ] {
        let mut record = intended();
        (record.inbox, record.description, record.phase) = (None, None, phase);
        for text in listed {
            if let Some(news) = record.news_in(&described(text)) {
                change(&mut record, InboxChange::Arrived(Box::new(news)));
            }
        }
        assert_eq!(record.waiting_messages().len(), 1, "{:?}", record.phase);
    }
}

#[test]
fn an_approval_does_not_count_before_its_question_has_reached_the_ticket() {
    let at = |seconds| NOW + jiff::SignedDuration::from_secs(seconds);
    let mut record = intended();
    (record.phase, record.driver) = (Phase::Running, Driver::Workflow(Default::default()));
    let (question, gate) = ("Approve it?".into(), Some("testing".into()));
    (record.apply(Change::WorkflowWaits { question, gate }, NOW)).unwrap();
    let id = record.pending_writebacks.all().last().unwrap().id.clone();
    let counts = |record: &RunRecord, written| {
        let message = Message {
            text: "approve".into(),
            created_at: Some(at(written)),
            ..Message::default()
        };
        let waiting = WaitingMessage {
            feedback: None,
            message,
            arrived_at: at(900),
            is_description: false,
            brief: Brief::default(),
        };
        record.gate_reply(&waiting).is_ok()
    };

    let failed = Change::WritebackFailed {
        id: id.clone(),
        error: "the tracker is down".into(),
    };
    record.apply(failed, at(1)).unwrap();
    assert!(!counts(&record, 300));

    (record.apply(Change::WritebackAcknowledged(id), at(600))).unwrap();
    assert!(!counts(&record, 300));
    assert!(counts(&record, 700));
}
