use std::time::Duration;

use crew_run::{Change, Driver, Limits, Nudge, ParkingCause, Phase, RunRecord, SessionMark};
use crew_types::{Activity, PresenterAddress, ProviderError, ProviderErrorKind, Stop};
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const LIMITS: Limits = Limits {
    nudge_after: Duration::from_secs(2 * 60),
    stall_after: Duration::from_secs(30 * 60),
    maximum_nudges: 2,
    task_tokens: None,
    task_time: None,
};

fn at(minute: u32) -> Timestamp {
    Timestamp::UNIX_EPOCH + MINUTE * minute
}

fn running() -> RunRecord {
    let presenter = PresenterAddress::Cmux { socket_path: None };
    let mark = SessionMark {
        token: String::new(),
        launched_at: at(0),
        presenter,
        sandboxed: true,
        first_port: None,
        boot: None,
    };
    RunRecord {
        phase: Phase::Running,
        driver: Driver::Agent(Some(mark)),
        ..RunRecord::default()
    }
}

fn stopped(why: Stop) -> Seen {
    let activity = Activity::Waiting { since: at(0), why };
    Seen {
        activity,
        ..Seen::default()
    }
}

fn failed(kind: ProviderErrorKind) -> Seen {
    let (at, text) = (at(0), "It broke".to_owned());
    let error = Some(ProviderError { at, text, kind });
    Seen {
        error,
        ..stopped(Stop::Failed)
    }
}

/// The first step, and its minute, for an agent that stays as it is.
fn first_step(record: &RunRecord, seen: &Seen, limits: &Limits) -> Option<(u32, Step)> {
    (0..1000).find_map(|minute| {
        let time = MINUTE * minute;
        let seen = Seen {
            waited_for: time,
            still_for: time,
            children_idle_for: time,
            unsaved_work: time,
            ..seen.clone()
        };
        Some((minute, next_step(record, &seen, limits, at(minute))?))
    })
}

fn apply(record: &mut RunRecord, step: Step, now: Timestamp) {
    let change = match step {
        Step::Nudge(nudge) => Change::Nudged(nudge),
        Step::Park(parked) => Change::Parked(parked),
        Step::Unpark => Change::Unparked,
        Step::Pause(reason) => Change::OverBudget(reason),
    };
    record.apply(change, now).unwrap();
}

/// Each step with the minutes before it, for an agent that always stops in the same way.
fn story(mut record: RunRecord, seen: &Seen, limits: &Limits) -> String {
    let mut steps = Vec::new();
    while let Some((minute, step)) = first_step(&record, seen, limits) {
        steps.push(match &step {
            Step::Park(parked) => format!("{minute} {:?}", parked.cause),
            other => format!("{minute} {other:?}"),
        });
        apply(&mut record, step, at(0));
    }
    steps.join(", ")
}

#[test]
fn each_way_to_stop_has_its_steps() {
    let attached = |seen| Seen {
        is_attached: true,
        ..seen
    };
    let retried = "2 Nudge(ProviderError), 4 Nudge(ProviderError), 2 ProviderError";
    for (seen, expected) in [
        (
            stopped(Stop::Finished),
            "2 Nudge(TurnEnded), 2 Nudge(TurnEnded), 2 Stopped",
        ),
        (failed(ProviderErrorKind::Passing), retried),
        (stopped(Stop::Failed), retried),
        (failed(ProviderErrorKind::Lasting), "0 ProviderError"),
        (stopped(Stop::AsksPermission), "0 Dialog"),
        (stopped(Stop::Interrupted), "30 Stalled"),
        (stopped(Stop::Resumed), "30 Stalled"),
        (Seen::default(), "30 Stalled"),
        (attached(stopped(Stop::Finished)), "30 Stalled"),
        (attached(stopped(Stop::AsksQuestion)), "30 Stalled"),
    ] {
        assert_eq!(story(running(), &seen, &LIMITS), expected, "{seen:?}");
    }
}

#[test]
fn where_crew_may_not_type_it_parks() {
    let off = Limits {
        maximum_nudges: 0,
        ..LIMITS
    };
    let limit = failed(ProviderErrorKind::UsageLimit(Some(at(300))));
    assert_eq!(
        story(running(), &stopped(Stop::Finished), &off),
        "2 Stopped"
    );
    assert_eq!(story(running(), &limit, &off), "0 UsageLimit");

    let mut displaced = running();
    let lost = Change::LeaseLost(displaced.run_id.clone(), "build-2".into());
    displaced.apply(lost, at(0)).unwrap();
    let finished = stopped(Stop::Finished);
    assert!(!crate::will_nudge(&displaced, finished.activity, &LIMITS));
    assert_eq!(story(displaced.clone(), &finished, &LIMITS), "2 Stopped");
    assert_eq!(story(displaced, &limit, &LIMITS), "0 UsageLimit");
}

#[test]
fn a_limit_is_waited_for_with_no_nudges_left_but_not_for_ever() {
    let mut record = running();
    record.oversight.nudges = 2;
    let limit = |reset| failed(ProviderErrorKind::UsageLimit(reset));
    let go_on = Step::Nudge(Nudge::LimitReset);
    for (reset, minute) in [(Some(at(300)), 300), (None, 30), (Some(at(0)), 2)] {
        let step = first_step(&record, &limit(reset), &LIMITS);
        assert_eq!(step, Some((minute, go_on.clone())));
    }
    let story = story(record, &limit(Some(at(300))), &LIMITS);
    assert_eq!(story.matches("LimitReset").count(), 20);
    assert!(story.ends_with("0 UsageLimit"), "{story}");
}

#[test]
fn a_busy_child_delays_a_nudge_until_the_stall_time() {
    let step = |minutes| {
        let waited_for = MINUTE * minutes;
        let seen = Seen {
            waited_for,
            ..stopped(Stop::Finished)
        };
        next_step(&running(), &seen, &LIMITS, at(minutes))
    };
    assert_eq!(
        (step(29), step(30)),
        (None, Some(Step::Nudge(Nudge::TurnEnded)))
    );
}

#[test]
fn only_a_new_turn_unparks_an_agent_that_had_stopped() {
    for (seen, cause) in [
        (stopped(Stop::AsksQuestion), ParkingCause::Dialog),
        (stopped(Stop::Interrupted), ParkingCause::Stalled),
    ] {
        let mut record = running();
        apply(
            &mut record,
            first_step(&running(), &seen, &LIMITS).unwrap().1,
            at(0),
        );
        assert!(!record.holds_slot());
        let unparks = |seen| next_step(&record, &seen, &LIMITS, at(0)) == Some(Step::Unpark);
        assert!(unparks(Seen {
            activity: Activity::Working,
            ..seen.clone()
        }));
        assert_eq!(
            unparks(Seen {
                has_moved: true,
                ..seen
            }),
            cause == ParkingCause::Stalled
        );
    }
}

#[test]
fn a_budget_pauses_and_a_person_grants_it_once_more() {
    let limits = Limits {
        task_tokens: Some(100),
        task_time: Some(MINUTE * 10),
        ..LIMITS
    };
    let pause = |record: &RunRecord, tokens| {
        let seen = Seen {
            tokens,
            ..Seen::default()
        };
        first_step(record, &seen, &limits).unwrap()
    };
    let mut record = running();
    record.apply(Change::Worked(MINUTE * 4), at(0)).unwrap();
    assert_eq!((pause(&record, 99).0, pause(&record, 100).0), (6, 0));

    let usage = crew_protocol::Usage {
        output_tokens: 120,
        ..Default::default()
    };
    record.apply(Change::UsageCounted(usage), at(0)).unwrap();
    record.apply(Change::PersonSteppedIn, at(0)).unwrap();
    let (minute, step) = pause(&record, 120);
    assert_eq!(minute, 0, "a message alone grants nothing");
    apply(&mut record, step, at(0));
    record.apply(Change::PersonSteppedIn, at(0)).unwrap();
    assert_eq!((pause(&record, 219).0, pause(&record, 220).0), (10, 0));
}

/// The minute at which a session stalls, given its signs at each second.
fn stalls_at(signs: impl Fn(u64) -> Signs) -> Option<u64> {
    let (mut stillness, interval) = (Stillness::default(), look_interval(&LIMITS));
    let second = (0..7200)
        .step_by(interval.as_secs() as usize)
        .find(|second| {
            let (due, mut signs) = (stillness.due(interval, &LIMITS), signs(*second));
            signs.screen.take_if(|_| !due.screen_and_children);
            signs.processor_time.take_if(|_| !due.screen_and_children);
            signs.files.take_if(|_| !due.files);
            stillness.advance(interval, due, signs);
            stillness.still_for >= LIMITS.stall_after
        });
    second.map(|second| second / 60)
}

#[test]
fn spinners_and_polling_are_still_and_work_is_not() {
    let screen = |text| Signs {
        screen: Some(text),
        ..Signs::default()
    };
    let children = |milliseconds| {
        let processor_time = Some(Duration::from_millis(milliseconds));
        Signs {
            processor_time,
            ..Signs::default()
        }
    };
    let spinner = |second| screen(format!("$ sleep ({second}s)\nThinking… {second}s\n>"));
    let scrolling = |second| screen((second..second + 9).map(|it| format!("{it}\n")).collect());
    let files = |files| Signs {
        files: Some(files),
        ..Signs::default()
    };
    assert_eq!(stalls_at(spinner), Some(30));
    assert_eq!(stalls_at(|second| children(second * 10)), Some(30));
    assert_eq!(stalls_at(scrolling), None);
    assert_eq!(stalls_at(|second| children(second * 200)), None);
    assert_eq!(stalls_at(|second| files(second / 1795)), None);
    assert_eq!(stalls_at(|second| files(second.min(600))), Some(40));
    assert_eq!(stalls_at(|_| files(0)), Some(35));
}

fn any_seen() -> impl Strategy<Value = Seen> {
    let kinds = prop::sample::select(vec![
        Seen::default(),
        stopped(Stop::Finished),
        stopped(Stop::Interrupted),
        stopped(Stop::AsksQuestion),
        Seen {
            activity: stopped(Stop::AsksPermission).activity,
            ..failed(ProviderErrorKind::Passing)
        },
        failed(ProviderErrorKind::Passing),
        failed(ProviderErrorKind::UsageLimit(None)),
    ]);
    (kinds, 0..60_u32, any::<[bool; 2]>()).prop_map(|(seen, minutes, [is_attached, has_moved])| {
        Seen {
            waited_for: MINUTE * minutes,
            still_for: MINUTE * minutes,
            children_idle_for: MINUTE * minutes,
            is_attached,
            has_moved,
            ..seen
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn typing_is_bounded_and_never_meets_a_dialog_or_a_person_and_nothing_is_closed(
        looks in prop::collection::vec(any_seen(), 0..400),
    ) {
        let mut record = running();
        for (minute, seen) in (0..).zip(looks) {
            let Some(step) = next_step(&record, &seen, &LIMITS, at(minute)) else { continue };
            prop_assert!(!matches!(step, Step::Pause(_)));
            if let Step::Nudge(_) = step {
                prop_assert!(seen.activity.has_ended_turn() && !seen.is_attached);
            }
            apply(&mut record, step, at(minute));
        }
        prop_assert!(record.oversight.nudges <= 2 && record.oversight.nudges_after_limits <= 20);
    }
}
