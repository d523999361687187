//! What a person can do with a task now. The tree has the last word on each.

use crew_run::State;
use crew_status::report::{Queued, Run};
use crew_status::words;
use crew_workflow::Need;
use maud::{Markup, Render, html};

use crate::actions::Verb;

pub struct Button {
    verb: Verb,
    task: String,
    label: &'static str,
    is_primary: bool,
    /// What its dialog says. Without one it acts at once.
    detail: Option<String>,
    /// The placeholder of the dialog's text, if it takes any.
    text: Option<&'static str>,
    takes_comments: bool,
}

impl Button {
    pub fn new(verb: Verb, task: &str, label: &'static str) -> Self {
        Self {
            verb,
            task: task.to_owned(),
            label,
            is_primary: false,
            detail: None,
            text: None,
            takes_comments: false,
        }
    }

    pub fn asking(self, detail: impl Into<String>) -> Self {
        Self {
            detail: Some(detail.into()),
            ..self
        }
    }

    fn with_text(self, placeholder: &'static str) -> Self {
        Self {
            text: Some(placeholder),
            ..self
        }
    }

    fn with_comments(self, placeholder: &'static str) -> Self {
        Self {
            takes_comments: true,
            ..self.with_text(placeholder)
        }
    }

    fn primary(self, is_primary: bool) -> Self {
        Self { is_primary, ..self }
    }
}

impl Render for Button {
    fn render(&self) -> Markup {
        html! {
            button.primary[self.is_primary] type="button" id={ (self.verb.name()) "-" (self.task) }
                data-verb=(self.verb.name()) data-task=(self.task) data-label=(self.label)
                data-detail=[self.detail.as_deref().map(crew_logging::printable)] data-text=[self.text]
                data-comments[self.takes_comments] data-key=[self.takes_comments.then_some("m")]
            { (self.label) }
        }
    }
}

pub fn of_queued(queued: &Queued) -> Option<Button> {
    let task = queued.task_id.as_str();
    match &queued.verdict {
        None => Some(Button::new(Verb::Start, task, "Start")),
        Some(verdict) if verdict.skip.yields_to_force => {
            let detail = format!(
                "It waits because of this, which starting it overrules: {}",
                verdict.skip
            );
            Some(Button::new(Verb::ForceStart, task, "Start anyway").asking(detail))
        }
        Some(_) => None,
    }
}

/// The most likely comes first. `need` is what its workflow waits for.
pub fn of_run(run: &Run, need: Option<&Need>) -> Vec<Button> {
    let button = |verb, label| Button::new(verb, run.task_id.as_str(), label);
    if let Some(archived) = &run.archived {
        let restore = button(Verb::Restore, "Restore")
            .asking("This brings its workspace back, and reopens its conversation.");
        return Vec::from_iter(archived.restorable.then_some(restore));
    }
    let mut buttons = Vec::new();
    if run.can_land() && !run.merged {
        let hints = run.needs.iter().filter_map(|it| it.hint.as_ref());
        if hints.into_iter().any(|hint| hint.ends_with(" --fix")) {
            let detail =
                "crew tries to land it again, and sends any conflict or failure to its agent.";
            buttons.push(
                button(Verb::Fix, "Have it fixed")
                    .asking(detail)
                    .primary(true),
            );
        }
        let how = match run.pull_requests.is_empty() {
            true => "pushes it",
            false => "has its pull request merged",
        };
        let detail =
            format!("crew combines it with the default branch, verifies the result, and {how}.");
        buttons.push(
            button(Verb::Land, "Land")
                .asking(detail)
                .primary(buttons.is_empty()),
        );
    }
    match (need, &run.workflow) {
        (
            Some(
                need @ Need {
                    gate: Some(gate), ..
                },
            ),
            _,
        ) => buttons.extend([
            button(Verb::Approve, "Approve")
                .asking(format!("This passes the {gate} gate."))
                .with_text("A note, if you like")
                .primary(true),
            button(Verb::Reject, "Reject")
                .asking(&need.sentence)
                .with_comments("What must change"),
        ]),
        (Some(need), _) => {
            let question = [std::slice::from_ref(&need.sentence), &need.questions]
                .concat()
                .join(" ");
            buttons.push(
                button(Verb::Answer, "Answer")
                    .asking(question)
                    .with_comments("Your answer")
                    .primary(true),
            );
            let waive =
                button(Verb::Waive, "Waive").asking("This goes on without passing verification.");
            buttons.extend(
                need.is_waivable
                    .then(|| waive.with_text("Why that is right")),
            );
        }
        (None, None) => {
            let (label, detail) = match run.state {
                State::Complete => (
                    "Ask for changes",
                    "This starts a follow-up in the same conversation.",
                ),
                State::Paused => ("Message", "This resumes the agent with your message."),
                _ => ("Message", "This is typed into the agent's session."),
            };
            buttons.push(
                button(Verb::Message, label)
                    .asking(detail)
                    .with_comments("What the agent should do"),
            );
        }
        (None, Some(_)) => {}
    }
    let is_lost = run.session.state == crew_status::report::SessionState::Gone;
    if (run.state == State::Paused || is_lost) && need.is_none() {
        buttons.push(button(Verb::Resume, "Resume").primary(true));
    } else if run.state == State::Running {
        buttons.push(
            button(Verb::Pause, "Pause")
                .asking("Its session is closed. Resuming reopens the conversation."),
        );
    }
    buttons.push(clean_up(run).primary(run.merged));
    buttons
}

fn clean_up(run: &Run) -> Button {
    let dirty: usize = (run.observed.repos.iter())
        .filter_map(|it| it.dirty_files.as_ref())
        .map(Vec::len)
        .sum();
    let mut detail = match run.state {
        State::Complete if run.is_idle_with_unmerged_work() => "Its work is not merged. ",
        State::Complete => "",
        _ => "This stops the run. ",
    }
    .to_owned();
    detail += "Its workspace is archived and removed, and Restore brings it back.";
    if dirty > 0 {
        detail += &format!(
            " That includes {}.",
            words::count(dirty, "uncommitted file")
        );
    }
    let verb = if dirty > 0 {
        Verb::ForceCleanUp
    } else {
        Verb::CleanUp
    };
    Button::new(verb, run.task_id.as_str(), "Clean up").asking(detail)
}
