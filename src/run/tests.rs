use crew_protocol::{Artifact, Event, Outcome, Reason};
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

pub(crate) const NOW: Timestamp = Timestamp::UNIX_EPOCH;

pub(crate) fn intended() -> RunRecord {
    let new = NewRun {
        task_id: TaskId::new("s", "1"),
        slug: Slug("s-1".into()),
        ..NewRun::default()
    };
    RunRecord::intend(new, None, NOW)
}

fn session(token: &str) -> Option<SessionMark> {
    Some(SessionMark {
        token: token.into(),
        launched_at: NOW,
        presenter: crew_types::PresenterAddress::Cmux { socket_path: None },
        sandboxed: true,
        first_port: None,
        boot: None,
    })
}

fn provisioned() -> Change {
    Change::Provisioned {
        worktrees: Vec::new(),
        session: session("first"),
        session_id: None,
    }
}

fn resumed() -> Change {
    Change::Resumed {
        session: session("second"),
        session_id: None,
        nudge: None,
    }
}

pub(crate) fn done(outcome: Outcome) -> Change {
    Change::CompletionRequested(Conclusion {
        commits: Commits::from([("web".into(), "first".into())]),
        ..Conclusion::new(outcome, None)
    })
}

fn exited(token: &str, status: i32) -> Change {
    let end = SessionEnd {
        exit_status: Some(status),
        lived_milliseconds: Some(5),
        ..SessionEnd::default()
    };
    let token = Some(token.into());
    Change::SessionEnded { token, end }
}

fn artifact(locator: impl ToString) -> Change {
    Change::ArtifactReported(Artifact {
        locator: locator.to_string(),
        ..Artifact::default()
    })
}

pub(crate) fn after(changes: impl IntoIterator<Item = Change>) -> RunRecord {
    let mut record = intended();
    for change in [Change::ClaimAccepted, provisioned()]
        .into_iter()
        .chain(changes)
    {
        record.apply(change, NOW).unwrap();
    }
    record
}

#[test]
fn done_before_the_launch_is_recorded_stays_complete() {
    let record = after([
        done(Outcome::Delivered),
        Change::CompletionSettled,
        Change::AgentStarted,
    ]);
    assert_eq!(
        (record.state(), record.outcome()),
        (State::Complete, Some(Outcome::Delivered))
    );
}

#[test]
fn a_late_exit_report_cannot_pause_the_next_session() {
    let pause = Change::Paused { reason: None };
    let record = after([Change::AgentStarted, pause, resumed(), exited("first", 1)]);
    assert_eq!((record.state(), record.resume_count), (State::Running, 1));
}

#[test]
fn exit_127_is_a_launch_failure_only_before_any_work() {
    let failed = [
        exited("first", 127),
        Change::RolledBack(Vec::new()),
        Change::CompletionSettled,
    ];
    assert_eq!(after(failed).rolled_back(), Some(Reason::Launch));
    let worked = [Change::AgentStarted, artifact("a"), exited("first", 127)];
    assert_eq!(after(worked).state(), State::Paused);
}

#[test]
fn a_repo_has_moved_once_it_leaves_the_commit_of_the_completion() {
    let mut record = after([done(Outcome::Delivered), Change::CompletionSettled]);
    let later = Some(NOW + jiff::SignedDuration::from_secs(1));
    assert!(!record.has_moved("web", "first", later));
    assert!(record.has_moved("web", "second", None));
    assert!(!after([]).has_moved("web", "second", later));

    record.completion.as_mut().unwrap().commits.clear();
    assert!(!record.has_moved("web", "first", Some(NOW)));
    assert!(record.has_moved("web", "second", later));
}

#[test]
fn the_artifact_limit_is_named() {
    let mut record = after((0..ARTIFACT_LIMIT).map(artifact));
    let refusal = record.apply(artifact("one more"), NOW).unwrap_err();
    assert_eq!(refusal.to_string(), "a run holds at most 1000 artifacts");
}

#[test]
fn a_record_with_only_the_documented_fields_loads_and_a_foreign_one_is_reported() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::new(directory.path());
    let minimal = r#"{"version":1,"taskId":"s:1","runId":"r_00000001","source":"s",
        "agentProfile":"a","state":"running","resumeCount":0,"sessionName":"crew-s-1",
        "workspaceDirectory":"/w","repos":[],"artifacts":[],"events":[]}"#;
    let write = |slug: &str, text: &str| {
        crew_durable::write(&store.record_file(&Slug(slug.into())), text.as_bytes()).unwrap();
    };
    write("s-1", minimal);
    write("s-2", &minimal.replace(r#""version":1"#, r#""version":2"#));
    write("s-3", &minimal[..40]);
    write("s-4", &minimal.replace("running", "complete"));
    write(
        "s-5",
        &minimal.replace("\"repos\"", r#""workflow":{"mode":"plan"},"repos""#),
    );
    let records = store.load_all().unwrap();
    assert_eq!((records.runs.len(), records.unreadable.len()), (1, 4));
    assert_eq!(records.runs[0].slug.0, "s-1");
}

#[test]
fn an_archive_name_carries_its_time() {
    let time: Timestamp = "2030-01-02T03:04:05.678Z".parse().unwrap();
    let name = Store::archive_name("r_00000001", time);
    assert_eq!(Store::archived_at(name.as_ref()), Some(time));
}

pub(crate) fn any_change() -> impl Strategy<Value = Change> {
    let set_up_failed = Change::SetUpFailed {
        reason: Reason::Provision,
        message: "hook".into(),
    };
    prop::sample::select(vec![
        Change::ClaimAccepted,
        Change::ClaimAccepted,
        provisioned(),
        provisioned(),
        Change::AgentStarted,
        Change::AgentStarted,
        set_up_failed,
        Change::RolledBack(Vec::new()),
        Change::Withdrawn {
            worktrees: Vec::new(),
            message: "cleanup".into(),
        },
        Change::Paused { reason: None },
        resumed(),
        exited("first", 0),
        exited("first", 127),
        exited("second", 127),
        artifact("a"),
        artifact("b"),
        Change::Progress("note".into()),
        done(Outcome::Delivered),
        done(Outcome::Failed),
        Change::CompletionSettled,
    ])
}

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_sequence_of_changes_breaks_the_promises(
        changes in prop::collection::vec(any_change(), 0..40),
    ) {
        let mut record = intended();
        for change in changes {
            let before = record.clone();
            let Ok(effects) = record.apply(change, NOW) else {
                prop_assert_eq!(&record, &before);
                continue;
            };
            prop_assert!(record.events.starts_with(&before.events));
            prop_assert!(record.artifacts.starts_with(&before.artifacts));
            let pending = record.pending_writebacks.all();
            prop_assert!(pending.starts_with(before.pending_writebacks.all()));
            prop_assert_eq!(record.outcome().is_some(), record.is_complete());
            if before.is_decided() {
                prop_assert_eq!(&record.completion, &before.completion);
                prop_assert!(record.is_complete() || !before.is_complete());
            }
            let completed = |it: &&Writeback| matches!(it.event, Event::Completed { .. });
            let completions = pending.iter().filter(completed).count();
            prop_assert_eq!(completions, usize::from(record.is_decided()));
            if record.is_decided() {
                prop_assert!(completed(&pending.last().unwrap()));
            }
            if effects.contains(&Effect::RollBack) {
                prop_assert_eq!(record.state(), State::Provisioning);
                prop_assert_eq!(record.resume_count, 0);
            }
        }
        let mut reloaded: RunRecord =
            serde_json::from_str(&serde_json::to_string(&record).unwrap()).unwrap();
        reloaded.slug = record.slug.clone();
        prop_assert_eq!(reloaded, record);
    }
}
