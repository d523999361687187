//! The list: every run and queued task, under the heading that says how urgent it is.

use crew_run::{State, TaskId};
use crew_status::report::{Queued, Run};
use crew_status::{Report, Span, Tone, words};

use crate::landings::Landings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Group {
    NeedsYou,
    Running,
    Paused,
    Finished,
    Queued,
}

#[derive(Clone, Copy)]
pub(crate) enum Row<'a> {
    Run(&'a Run),
    Queued(&'a Queued),
}

/// Names a row across refreshes. A finished task that is listed again has two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RowKey {
    pub task: TaskId,
    pub queued: bool,
}

/// In the order shown, keeping those whose id or title holds `filter`.
pub(crate) fn rows<'a>(report: &'a Report, filter: &str) -> Vec<Row<'a>> {
    let runs = report.runs.iter().chain(&report.recent_failures);
    let queue = report.queue.tasks.iter().map(Row::Queued);
    let mut rows: Vec<Row> = runs.map(Row::Run).chain(queue).collect();
    if !filter.is_empty() {
        let filter = filter.to_lowercase();
        let holds = |text: &str| text.to_lowercase().contains(&filter);
        rows.retain(|row| holds(row.task().as_str()) || holds(row.title()));
    }
    rows.sort_by_key(|row| row.group());
    rows
}

impl Group {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::NeedsYou => "Needs you",
            Self::Running => "Running",
            Self::Paused => "Paused",
            Self::Finished => "Finished",
            Self::Queued => "Queued",
        }
    }
}

impl<'a> Row<'a> {
    pub(crate) fn task(self) -> &'a TaskId {
        match self {
            Self::Run(run) => &run.task_id,
            Self::Queued(queued) => &queued.task_id,
        }
    }

    pub(crate) fn key(self) -> RowKey {
        RowKey {
            task: self.task().clone(),
            queued: matches!(self, Self::Queued(_)),
        }
    }

    fn title(self) -> &'a str {
        match self {
            Self::Run(run) => run.title.as_deref().unwrap_or_default(),
            Self::Queued(queued) => &queued.title,
        }
    }

    pub(crate) fn group(self) -> Group {
        let Self::Run(run) = self else {
            return Group::Queued;
        };
        match run.state {
            _ if !run.needs.is_empty() && run.archived.is_none() => Group::NeedsYou,
            State::Provisioning | State::Running => Group::Running,
            State::Paused => Group::Paused,
            State::Complete => Group::Finished,
        }
    }

    /// The task, its state, for how long, its title, and what most deserves saying about it.
    pub(crate) fn cells(self, report: &Report, landings: &Landings) -> [Span; 5] {
        let (state, since, note) = match self {
            Self::Run(run) if let Some(since) = landings.since(&run.task_id) => {
                (Tone::Command.of("landing"), Some(since), Span::default())
            }
            Self::Run(run) => (
                state(run),
                run.session.waiting_since.or(run.since),
                with_blockers(note(run, report), run),
            ),
            Self::Queued(queued) => {
                let words = words::verdict(queued);
                match &queued.verdict {
                    Some(verdict) => (
                        words.tone.of(verdict.skip.skip_reason),
                        Some(verdict.ts),
                        Tone::Dim.of(verdict.skip.detail.as_deref().unwrap_or_default()),
                    ),
                    None => (words, None, Span::default()),
                }
            }
        };
        let age = since.map(|since| words::age(since, report.generated_at));
        [
            Tone::Strong.of(self.task()),
            state,
            Tone::Dim.of(age.unwrap_or_default()),
            Tone::Plain.of(self.title()),
            note,
        ]
    }
}

fn state(run: &Run) -> Span {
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

fn note(run: &Run, report: &Report) -> Span {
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
