//! A run in one row, as the dashboard and the review page list it.

use crew_run::{State, TaskId};

use crate::report::{Report, Run};
use crate::text::{Span, Tone};
use crate::words;

pub fn state(run: &Run) -> Span {
    match run.needs.first().map(|need| need.kind) {
        Some("waiting-for-input") => Tone::Warning.of("waiting"),
        Some(
            kind @ ("gate-pending" | "question" | "host-refused" | "stale-delivery" | "parked"
            | "over-budget"),
        ) => Tone::Warning.of(kind),
        Some("feedback-limit") => Tone::Warning.of("feedback"),
        Some("pull-request-closed") => Tone::Warning.of("closed"),
        Some("verification-failed") => Tone::Bad.of("verify-failed"),
        Some(kind) => Tone::Bad.of(kind),
        None => words::state(run),
    }
}

/// A warning stays in front, because the end of a row may be cut.
fn with_blockers(note: Span, run: &Run) -> Span {
    if run.stacked_on.is_empty() || run.merged {
        return note;
    }
    let blockers = Vec::from_iter(run.stacked_on.iter().map(TaskId::as_str)).join(", ");
    note.tone.of(match (note.tone, note.text()) {
        (_, "") => format!("builds on {blockers}"),
        (Tone::Warning, warning) => format!("{warning}; builds on {blockers}"),
        (_, facts) => format!("builds on {blockers}; {facts}"),
    })
}

/// What most deserves saying about it.
pub fn note(run: &Run, report: &Report) -> Span {
    with_blockers(own_note(run, report), run)
}

fn own_note(run: &Run, report: &Report) -> Span {
    if let Some(need) = run.needs.first() {
        // The state column has said what kind of need it is, and the row is short.
        let particulars = match need.kind {
            "waiting-for-input" | "session-gone" | "parked" | "over-budget" => {
                need.message.split_once(": ").map(|it| it.1)
            }
            "failed" => run.reported.message.as_deref(),
            _ => None,
        };
        return Tone::Warning.of(particulars.unwrap_or(&need.message));
    }
    if let Some(flag) = run.flags.first() {
        return Tone::Warning.of(&flag.message);
    }
    if let Some(next) = &run.next {
        return Tone::Dim.of(next);
    }
    if let Some(conflict) = report.conflicts.iter().find(|it| it.involves(&run.task_id)) {
        let other = match &conflict.other_task_id {
            Some(other) if *other == run.task_id => conflict.task_id.as_str(),
            Some(other) => other.as_str(),
            None => conflict.branch.as_deref().unwrap_or_default(),
        };
        return Tone::Warning.of(format!("conflicts with {other}"));
    }
    if !run.pull_requests.is_empty() && run.state == State::Complete {
        let standings = Vec::from_iter(run.pull_requests.iter().map(|it| it.standing()));
        let worst = standings.iter().find(|it| it.tone == Tone::Warning);
        let text = Vec::from_iter(standings.iter().map(Span::text)).join("; ");
        return worst.unwrap_or(&standings[0]).tone.of(text);
    }
    let repos = run.observed.repos.iter();
    let commits: usize = repos.filter_map(|repo| repo.commits_ahead).sum();
    let mut facts = Vec::from_iter((commits > 0).then(|| words::count(commits, "commit")));
    match run.state {
        State::Complete => facts.push(words::verified_briefly(run).to_owned()),
        State::Paused => facts.extend(run.reason.clone()),
        _ => facts.extend(run.reported.progress.iter().map(|note| format!("“{note}”"))),
    }
    Tone::Dim.of(facts.join(", "))
}
