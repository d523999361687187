//! The keys that land and resolve: a report and keys go in, and requests and a screen come out.

use crew_control::{Action, Answer, Request};
use crew_protocol::Outcome;
use crew_run::{State, TaskId, WorkflowMark};
use crew_status::Report;
use crew_status::report::{Commit, Conflict, Flag, Observed, Repo, Run};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use crate::feed::Update;
use crate::keys::Command;
use crate::model::Model;

fn id(task: &str) -> TaskId {
    TaskId(task.into())
}

fn delivery(task: &str) -> Run {
    let repos = vec![Repo {
        commits: vec![Commit::default()],
        ..Repo::default()
    }];
    Run {
        task_id: id(task),
        state: State::Complete,
        outcome: Some(Outcome::Delivered),
        observed: Observed { repos },
        ..Run::default()
    }
}

fn changed(change: impl FnOnce(&mut Run)) -> Run {
    let mut run = delivery("s:1");
    change(&mut run);
    run
}

fn needing(kind: &'static str, hint: &str) -> Run {
    changed(|run| {
        run.needs = vec![Flag {
            kind,
            hint: Some(hint.into()),
            ..Flag::default()
        }]
    })
}

fn conflict(repo: &str, files: &[&str]) -> Conflict {
    Conflict {
        repo: repo.into(),
        task_id: id("s:1"),
        other_task_id: None,
        branch: Some("main".into()),
        files: files.iter().map(|file| file.to_string()).collect(),
        update_command: Some(format!("git merge tip-of-{repo}")),
    }
}

fn showing(runs: Vec<Run>, conflicts: Vec<Conflict>) -> Model {
    let mut model = Model::default();
    model.apply(Update::Runs(Ok(Box::new(Report {
        runs,
        conflicts,
        ..Report::default()
    }))));
    model
}

fn press(model: &mut Model, keys: &str) -> Vec<Request> {
    let sent = |key| match model.press(KeyCode::Char(key).into())? {
        Command::Send(request) => Some(request),
        _ => None,
    };
    keys.chars().filter_map(sent).collect()
}

fn screen(model: &mut Model) -> String {
    let mut terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
    terminal
        .draw(|frame| crate::view::draw(frame, model, false))
        .unwrap();
    terminal.backend().to_string()
}

#[track_caller]
fn assert_shows(model: &mut Model, words: &str) {
    let screen = screen(model);
    assert!(screen.contains(words), "no {words:?} in\n{screen}");
}

#[track_caller]
fn assert_refused(mut model: Model, key: &str, why: &str) {
    let footer = screen(&mut model).lines().last().unwrap().to_owned();
    assert!(!footer.contains(&format!("{key} ")), "{footer}");
    assert!(press(&mut model, key).is_empty());
    assert_shows(&mut model, why);
    assert!(press(&mut model, "y").is_empty());
}

#[track_caller]
fn message(requests: &[Request]) -> &str {
    match requests {
        [
            Request::Run {
                action: Action::Resume { message, .. },
                ..
            },
        ] => message.as_deref().unwrap(),
        _ => panic!("not one message: {requests:?}"),
    }
}

#[test]
fn only_the_selected_delivery_lands_once_and_after_a_yes() {
    let mut model = showing(vec![delivery("s:1"), delivery("s:2")], vec![]);
    assert!(press(&mut model, "lyLyMnMMy?My?").is_empty());
    assert_eq!(
        format!("{:?}", press(&mut model, "jMyMy")),
        r#"[Land { tasks: ["s:2"], fix: false, dry_run: false, outlives_caller: true }]"#
    );
    assert_shows(&mut model, "s:2  landing");
}

#[test]
fn what_cannot_land_says_why() {
    for (run, why) in [
        (changed(|run| run.outcome = None), "only a delivery"),
        (changed(|run| run.merged = true), "merged already"),
        (changed(|run| run.observed.repos.clear()), "no commits"),
        (
            changed(|run| {
                run.observed.repos = vec![Repo {
                    error: Some("git timed out".into()),
                    ..Repo::default()
                }]
            }),
            "cannot tell",
        ),
        (needing("stale-delivery", "crew done"), "cannot land"),
        (
            changed(|run| run.stacked_on = vec![id("s:2")]),
            "Land s:2 first",
        ),
    ] {
        assert_refused(showing(vec![run, delivery("s:2")], vec![]), "M", why);
    }
}

#[test]
fn a_fix_is_offered_only_for_what_an_agent_can_mend() {
    let mut model = showing(vec![needing("not-landed", "crew land s:1 --fix")], vec![]);
    assert_eq!(
        format!("{:?}", press(&mut model, "FnFy")),
        r#"[Land { tasks: ["s:1"], fix: true, dry_run: false, outlives_caller: true }]"#
    );
    for run in [delivery("s:1"), needing("not-landed", "crew land s:1")] {
        assert_refused(showing(vec![run], vec![]), "F", "nothing for its agent");
    }
}

#[test]
fn one_message_covers_each_repo_and_keeps_file_names_as_text() {
    let conflicts = vec![
        conflict("web", &["a\"\n\u{1b}[2J.ts"]),
        conflict("api", &["b.ts"]),
    ];
    let mut model = showing(vec![delivery("s:1")], conflicts);
    assert!(press(&mut model, "fnf").is_empty());
    let name = r#""a\"\n\u{1b}[2J.ts""#;
    assert_shows(&mut model, name);
    let sent = press(&mut model, "y");
    for words in [name, "`git merge tip-of-web`", "`git merge tip-of-api`"] {
        assert!(message(&sent).contains(words), "{sent:?}");
    }
}

#[test]
fn a_long_message_can_be_scrolled_before_it_is_sent() {
    let conflicts = (0..12).map(|number| conflict(&format!("repo{number}"), &["a"; 30]));
    let mut model = showing(vec![delivery("s:1")], conflicts.collect());
    press(&mut model, "f");
    assert!(!screen(&mut model).contains("crew done"));
    press(&mut model, "JJJJ");
    assert_shows(&mut model, "crew done");
    assert!(message(&press(&mut model, "y")).contains("and 10 more"));
}

#[test]
fn no_message_is_sent_that_would_mix_tasks_or_drop_a_blockers_work() {
    let with_main = || vec![conflict("web", &["a"])];
    let between = Conflict {
        task_id: id("s:2"),
        other_task_id: Some(id("s:1")),
        branch: None,
        ..conflict("web", &["a"])
    };
    let unknown = Conflict {
        update_command: None,
        ..conflict("web", &["a"])
    };
    let stacked = changed(|run| run.stacked_on = vec![id("s:2")]);
    let workflow = changed(|run| run.workflow = Some(WorkflowMark::default()));
    for (run, conflicts, why) in [
        (delivery("s:1"), vec![], "No conflict"),
        (delivery("s:1"), vec![between], "Land one of them first"),
        (delivery("s:1"), vec![unknown], "not yet"),
        (stacked, with_main(), "Land s:2 first"),
        (workflow, with_main(), "workflow"),
    ] {
        assert_refused(showing(vec![run, delivery("s:2")], conflicts), "f", why);
    }
}

#[test]
fn a_failure_outlasts_moving_around_and_a_later_success() {
    let mut model = showing(vec![delivery("s:1"), delivery("s:2")], vec![]);
    press(&mut model, "MyjMy");
    let failure = Answer::failure("s:1 did not land\nfirst\nsecond");
    model.apply(Update::LandingEnded(id("s:1"), failure));
    model.apply(Update::LandingEnded(id("s:2"), Answer::said("Landed s:2")));
    press(&mut model, "kj");
    assert_shows(&mut model, "s:1 did not land");
    assert_shows(&mut model, "Landed s:2");
    press(&mut model, "o");
    assert_shows(&mut model, "\"  second ");
    press(&mut model, "o");
    assert!(!screen(&mut model).contains("did not land"));
}
