//! The list: every run and queued task, under the heading that says how urgent it is.

use crew_run::{State, TaskId};
use crew_status::report::{Queued, Run};
use crew_status::{Report, Span, Tone, row, words};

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
                row::state(run),
                run.session.waiting_since.or(run.since),
                row::note(run, report),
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
