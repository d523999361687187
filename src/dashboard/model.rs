//! What the dashboard knows and where the person is in it. Nothing here does I/O.

use crew_control::{Action, Answer, Request};
use crew_run::TaskId;
use crew_status::{Report, Span, Tone, TreeView};

use crate::feed::{Detail, Subject, Update};
use crate::landings::Landings;
use crate::rows::{Row, RowKey, rows};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tab {
    #[default]
    Summary,
    Screen,
    History,
    Diff,
}

impl Tab {
    pub(crate) const ALL: [Self; 4] = [Self::Summary, Self::Screen, Self::History, Self::Diff];

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Summary => "Summary",
            Self::Screen => "Screen",
            Self::History => "History",
            Self::Diff => "Diff",
        }
    }
}

/// What fills the space between the header and the footer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Body {
    #[default]
    Split,
    Zoomed,
    Health,
    Landings,
    Help,
}

/// Each names its task, so that a list which reorders meanwhile cannot change the target.
#[derive(Clone, Debug)]
pub(crate) enum Prompt {
    Confirm { question: String, request: Request },
    Text { purpose: Purpose, text: String },
}

#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    Filter,
    Message(TaskId),
    Answer(TaskId),
    Reject(TaskId, String),
}

#[derive(Default)]
pub(crate) struct Model {
    /// The runs and the tree's view, joined.
    pub report: Report,
    runs: Option<Report>,
    tree: Option<TreeView>,
    /// Why the records cannot be read.
    pub failure: Option<String>,
    detail: Option<(Subject, Detail)>,
    /// Until the person acts, the selection stays on the most urgent row.
    pub chosen: Option<RowKey>,
    /// The task named on the command line, until it turns up.
    wanted: Option<String>,
    pub position: usize,
    /// The first line of the list that is in view.
    pub list_offset: usize,
    pub filter: String,
    pub tab: Tab,
    pub body: Body,
    /// Lines down from where the pane opens; negative is up, for a pane that opens at its end.
    pub scroll: isize,
    pub pane_height: usize,
    pub prompt: Option<Prompt>,
    pub notice: Vec<Span>,
    /// Apart from landings.
    pub requests_under_way: usize,
    pub landings: Landings,
}

impl Model {
    pub(crate) fn selecting(task: Option<String>) -> Self {
        Self {
            wanted: task,
            ..Self::default()
        }
    }

    pub(crate) fn has_runs(&self) -> bool {
        self.runs.is_some()
    }

    pub(crate) fn has_tree(&self) -> bool {
        self.tree.is_some()
    }

    pub(crate) fn shows_message(&self) -> bool {
        self.prompt.as_ref().and_then(Prompt::message).is_some()
    }

    pub(crate) fn rows(&self) -> Vec<Row<'_>> {
        rows(&self.report, &self.filter)
    }

    pub(crate) fn selected(&self) -> Option<Row<'_>> {
        self.rows().get(self.position).copied()
    }

    pub(crate) fn subject(&self) -> Option<Subject> {
        match self.selected()? {
            Row::Run(run) if run.archived.is_none() => Some(Subject {
                task: run.task_id.clone(),
                tab: self.tab,
            }),
            _ => None,
        }
    }

    /// `None` until the feed has answered about the present subject.
    pub(crate) fn detail(&self) -> Option<&Detail> {
        let (subject, detail) = self.detail.as_ref()?;
        (Some(subject) == self.subject().as_ref()).then_some(detail)
    }

    pub(crate) fn select(&mut self, position: usize) {
        let rows = self.rows();
        let position = position.min(rows.len().saturating_sub(1));
        let chosen = rows.get(position).map(|row| row.key());
        if chosen != self.chosen {
            self.scroll = 0;
        }
        (self.position, self.chosen) = (position, chosen);
    }

    pub(crate) fn apply(&mut self, update: Update) {
        match update {
            Update::Runs(Ok(runs)) => (self.runs, self.failure) = (Some(*runs), None),
            Update::Runs(Err(failure)) => self.failure = Some(failure),
            Update::Tree(tree) => self.tree = Some(*tree),
            Update::Detail(subject, detail) => return self.detail = Some((subject, detail)),
            Update::Answered(answer) => return self.show_answer(&answer),
            Update::LandingEnded(task, answer) => return self.end_landing(&task, answer),
        }
        self.report = self.runs.clone().unwrap_or_default();
        if let Some(tree) = &self.tree {
            tree.add_to(&mut self.report);
        }
        self.find_selection();
    }

    /// The selection follows its task as rows move, and from the queue into its run.
    pub(crate) fn find_selection(&mut self) {
        let rows = self.rows();
        let of_task = |task: &TaskId| rows.iter().position(|row| row.task() == task);
        let position = match (&self.chosen, &self.wanted) {
            (Some(key), _) => (rows.iter().position(|row| row.key() == *key))
                .or_else(|| of_task(&key.task))
                .or(Some(self.position)),
            (None, Some(name)) => TaskId::matching(name, rows.iter().map(|row| row.task()))
                .first()
                .and_then(|task| of_task(task)),
            (None, None) => None,
        };
        match position {
            Some(position) => self.select(position),
            None => self.position = 0,
        }
    }

    fn show_answer(&mut self, answer: &Answer) {
        self.requests_under_way = self.requests_under_way.saturating_sub(1);
        let lines = answer.lines.iter();
        self.notice = lines.map(|line| tone_of(line).of(&line.text)).collect();
    }

    fn end_landing(&mut self, task: &TaskId, answer: Answer) {
        self.landings.end(task, answer, self.report.generated_at);
        if self.body == Body::Landings {
            self.landings.mark_read();
        }
    }
}

impl Prompt {
    /// The task and the message that a yes would send. Reading them from the request itself
    /// ensures that what is shown is what is sent.
    pub(crate) fn message(&self) -> Option<(&str, &str)> {
        let Self::Confirm { request, .. } = self else {
            return None;
        };
        match request {
            Request::Run {
                task,
                action: Action::Resume { message, .. },
            } => Some((task, message.as_ref()?)),
            _ => None,
        }
    }
}

pub(crate) fn tone_of(line: &crew_control::Line) -> Tone {
    match line.tone {
        crew_control::Tone::Said => Tone::Good,
        crew_control::Tone::Warning => Tone::Warning,
        crew_control::Tone::Error => Tone::Bad,
        crew_control::Tone::Hint => Tone::Command,
    }
}
