//! What each key does.

use crew_control::{Action, Request, WorkflowAnswer};
use crew_run::{State, TaskId};
use crew_status::Tone;
use crew_status::report::{Run, SessionState};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::model::{Body, Model, Prompt, Purpose, Tab};
use crate::rows::Row;
use crate::{landings, offers};

pub(crate) const HELP: [(&str, &str); 20] = [
    (
        "↑ ↓  j k",
        "select a task; g and G go to the first and the last",
    ),
    (
        "← →  tab  1-4",
        "show its summary, live screen, history or diff",
    ),
    ("pgup pgdn  K J", "scroll what is shown"),
    ("z", "give it the whole screen, or take that back"),
    ("/", "filter by id or title; esc clears the filter"),
    ("enter", "attach to the session; detach to come back"),
    (
        "m",
        "send the agent a message, or answer a workflow's question",
    ),
    (
        "p",
        "pause, after asking: close the session and keep the rest",
    ),
    ("r", "resume, or follow up on a finished task"),
    ("c", "clean up, after asking; the work is archived first"),
    (
        "C",
        "clean up even with uncommitted changes, which are archived too",
    ),
    (
        "M  F",
        "land, after asking; F sends a conflict or failure to the agent",
    ),
    ("o", "what came of the landings"),
    (
        "f",
        "have the agent resolve a forecast conflict, after asking",
    ),
    (
        "s  S",
        "start a queued task; S whatever its verdict, after asking",
    ),
    (
        "a  x",
        "approve the pending gate, or reject it with feedback",
    ),
    ("w", "warnings, sources and supervision"),
    ("R", "list the sources again"),
    ("?", "this help"),
    ("q", "quit; the agents and the watcher carry on"),
];

#[derive(Debug)]
pub(crate) enum Command {
    Quit,
    Refresh,
    Attach(TaskId),
    Send(Request),
}

enum Intent {
    Do(Command),
    Ask(Prompt),
    Refuse(String),
}

pub(crate) fn to_run(task: &TaskId, action: Action) -> Request {
    let task = task.to_string();
    Request::Run { task, action }
}

fn to_workflow(task: &TaskId, answer: WorkflowAnswer) -> Request {
    to_run(task, Action::Workflow(answer))
}

pub(crate) fn resume(message: Option<String>) -> Action {
    Action::Resume {
        fresh: false,
        restore: false,
        message,
    }
}

impl Model {
    pub(crate) fn press(&mut self, key: KeyEvent) -> Option<Command> {
        let modified = (key.modifiers).intersects(KeyModifiers::CONTROL | KeyModifiers::ALT);
        let showed_message = self.shows_message();
        let command = match (self.prompt.take(), key.code) {
            (None, KeyCode::Char('c')) if modified => Some(Command::Quit),
            (Some(_), KeyCode::Char('c')) if modified => None,
            (prompt, _) if modified => {
                self.prompt = prompt;
                None
            }
            (None, code) => self.navigate(code),
            (Some(prompt), code) if prompt.message().is_some() && self.scroll_by(code, true) => {
                self.prompt = Some(prompt);
                None
            }
            (Some(Prompt::Confirm { request, .. }), KeyCode::Char('y')) => {
                Some(Command::Send(request))
            }
            (Some(Prompt::Confirm { .. }), _) => None,
            (Some(Prompt::Text { purpose, text }), code) => self.type_into(purpose, text, code),
        };
        if showed_message != self.shows_message() {
            self.scroll = 0;
        }
        if let Some(Command::Send(request)) = &command {
            match landings::task_of(request) {
                Some(task) => self.landings.begin(task, self.report.generated_at),
                None => self.requests_under_way += 1,
            }
        }
        command
    }

    /// Returns whether the key scrolls. The arrows do so only while the list is hidden.
    fn scroll_by(&mut self, code: KeyCode, is_list_hidden: bool) -> bool {
        let page = self.pane_height.saturating_sub(1).max(1) as isize;
        self.scroll += match code {
            KeyCode::PageDown | KeyCode::Char('J' | ' ') => page,
            KeyCode::PageUp | KeyCode::Char('K') => -page,
            KeyCode::Down | KeyCode::Char('j') if is_list_hidden => 1,
            KeyCode::Up | KeyCode::Char('k') if is_list_hidden => -1,
            _ => return false,
        };
        true
    }

    /// Outside a text prompt a paste is dropped.
    pub(crate) fn paste(&mut self, pasted: &str) {
        if let Some(Prompt::Text { text, .. }) = &mut self.prompt {
            *text += &pasted.replace("\r\n", "\n").replace('\r', "\n");
        }
    }

    fn type_into(&mut self, purpose: Purpose, mut text: String, code: KeyCode) -> Option<Command> {
        match code {
            KeyCode::Esc => text.clear(),
            KeyCode::Backspace => drop(text.pop()),
            KeyCode::Char(character) => text.push(character),
            _ => {}
        }
        if matches!(purpose, Purpose::Filter) {
            self.filter.clone_from(&text);
            self.find_selection();
        }
        if !matches!(code, KeyCode::Enter | KeyCode::Esc) {
            self.prompt = Some(Prompt::Text { purpose, text });
            return None;
        }
        Some(Command::Send(match purpose {
            _ if text.trim().is_empty() => return None,
            Purpose::Filter => return None,
            Purpose::Message(task) => to_run(&task, resume(Some(text))),
            Purpose::Answer(task) => to_workflow(&task, WorkflowAnswer::Answer { answer: text }),
            Purpose::Reject(task, gate) => {
                let (gate, feedback) = (Some(gate), text);
                to_workflow(&task, WorkflowAnswer::Reject { gate, feedback })
            }
        }))
    }

    fn navigate(&mut self, code: KeyCode) -> Option<Command> {
        self.notice.clear();
        self.select(self.position);
        let covered = matches!(self.body, Body::Health | Body::Landings | Body::Help);
        if self.scroll_by(code, self.body != Body::Split) {
            return None;
        }
        match code {
            KeyCode::Char('q') | KeyCode::Esc if self.body != Body::Split => self.toggle(self.body),
            KeyCode::Char('q') => return Some(Command::Quit),
            KeyCode::Char('R') => return Some(Command::Refresh),
            KeyCode::Char('?') => self.toggle(Body::Help),
            KeyCode::Char('w') => self.toggle(Body::Health),
            KeyCode::Char('o') => {
                self.landings.mark_read();
                self.toggle(Body::Landings);
            }
            // No key acts on a task that cannot be seen.
            _ if covered => {}
            KeyCode::Down | KeyCode::Char('j') => self.select(self.position + 1),
            KeyCode::Up | KeyCode::Char('k') => self.select(self.position.saturating_sub(1)),
            KeyCode::Home | KeyCode::Char('g') => self.select(0),
            KeyCode::End | KeyCode::Char('G') => self.select(usize::MAX),
            KeyCode::Right | KeyCode::Tab => self.show(self.tab as usize + 1),
            KeyCode::Left | KeyCode::BackTab => self.show(self.tab as usize + Tab::ALL.len() - 1),
            KeyCode::Char(digit @ '1'..='4') => self.show(digit as usize - '1' as usize),
            KeyCode::Char('z') => self.toggle(Body::Zoomed),
            KeyCode::Char('/') => self.prompt = Some(text_prompt(Purpose::Filter)),
            KeyCode::Esc if self.landings.has_unread() => self.landings.mark_read(),
            KeyCode::Esc => {
                self.filter.clear();
                self.find_selection();
            }
            _ => match intent(self, self.selected()?, code)? {
                Intent::Do(command) => return Some(command),
                Intent::Ask(prompt) => self.prompt = Some(prompt),
                Intent::Refuse(why) => self.notice = vec![Tone::Warning.of(why)],
            },
        }
        None
    }

    fn toggle(&mut self, body: Body) {
        self.body = if self.body == body { Body::Split } else { body };
        self.scroll = 0;
    }

    fn show(&mut self, tab: usize) {
        (self.tab, self.scroll) = (Tab::ALL[tab % Tab::ALL.len()], 0);
    }
}

fn text_prompt(purpose: Purpose) -> Prompt {
    let text = String::new();
    Prompt::Text { purpose, text }
}

fn confirm(question: String, request: Request) -> Intent {
    Intent::Ask(Prompt::Confirm { question, request })
}

fn offered(offer: offers::Offer) -> Intent {
    offer.map_or_else(Intent::Refuse, Intent::Ask)
}

fn intent(model: &Model, row: Row, code: KeyCode) -> Option<Intent> {
    let task = row.task();
    let start = |force| Request::Start {
        task: Some(task.to_string()),
        force,
        agent: None,
    };
    Some(match (row, code) {
        (Row::Queued(_), KeyCode::Char('s')) => Intent::Do(Command::Send(start(false))),
        (Row::Queued(_), KeyCode::Char('S')) => confirm(
            format!("Start {task} whatever its verdict and the slot limit?"),
            start(true),
        ),
        (
            Row::Queued(_),
            KeyCode::Enter | KeyCode::Char('m' | 'p' | 'r' | 'c' | 'C' | 'M' | 'F' | 'f'),
        ) => Intent::Refuse(format!("{task} is only queued; s starts it")),
        (Row::Queued(_), _) => return None,
        (Row::Run(run), KeyCode::Char('M')) => offered(offers::land(model, run)),
        (Row::Run(run), KeyCode::Char('F')) => offered(offers::fix(model, run)),
        (Row::Run(run), KeyCode::Char('f')) => offered(offers::resolve(model, run)),
        (Row::Run(run), code) => return run_intent(run, code),
    })
}

fn run_intent(run: &Run, code: KeyCode) -> Option<Intent> {
    let task = &run.task_id;
    let gate = run
        .workflow
        .as_ref()
        .and_then(|workflow| workflow.gate.clone());
    Some(match (code, gate) {
        (KeyCode::Enter, _) if run.session.state == SessionState::Live => {
            Intent::Do(Command::Attach(task.clone()))
        }
        (KeyCode::Enter, _) => Intent::Refuse(format!("{task} has no live session; r resumes it")),
        (KeyCode::Char('m'), _) => Intent::Ask(text_prompt(match run.workflow {
            Some(_) => Purpose::Answer(task.clone()),
            None => Purpose::Message(task.clone()),
        })),
        (KeyCode::Char('p'), _) => confirm(
            format!("Pause {task}? Its session is closed, and r reopens it."),
            to_run(task, Action::Pause { reason: None }),
        ),
        (KeyCode::Char('r'), _) if run.state == State::Complete => confirm(
            format!("Start a follow-up run of {task}?"),
            to_run(task, resume(None)),
        ),
        (KeyCode::Char('r'), _) => Intent::Do(Command::Send(to_run(task, resume(None)))),
        (KeyCode::Char(key @ ('c' | 'C')), _) => {
            let force = key == 'C';
            let verb = if run.state == State::Complete {
                "Clean up"
            } else {
                "Stop and clean up"
            };
            let extent = if force {
                ", uncommitted changes included"
            } else {
                ""
            };
            let question = format!("{verb} {task}{extent}? Its work is archived first.");
            confirm(question, to_run(task, Action::CleanUp { force }))
        }
        (KeyCode::Char('a'), Some(gate)) => {
            let question = format!("Approve the {gate} gate of {task}?");
            let (gate, note) = (Some(gate), None);
            let approval = WorkflowAnswer::Approve { gate, note };
            confirm(question, to_workflow(task, approval))
        }
        (KeyCode::Char('x'), Some(gate)) => {
            Intent::Ask(text_prompt(Purpose::Reject(task.clone(), gate)))
        }
        (KeyCode::Char('a' | 'x'), None) => Intent::Refuse(format!("{task} has no pending gate")),
        (KeyCode::Char('s' | 'S'), _) => Intent::Refuse(format!("{task} is not queued")),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use crew_run::WorkflowMark;
    use crew_status::Report;

    use super::*;
    use crate::feed::Update;

    fn show(model: &mut Model, tasks: &[&str]) {
        let run = |task: &&str| Run {
            task_id: TaskId(task.to_string()),
            workflow: Some(WorkflowMark {
                gate: Some("testing".into()),
                ..WorkflowMark::default()
            }),
            ..Run::default()
        };
        let runs = tasks.iter().map(run).collect();
        model.apply(Update::Runs(Ok(Box::new(Report {
            runs,
            ..Report::default()
        }))));
    }

    /// The commands that the keys give, as text.
    fn press(model: &mut Model, keys: &str) -> String {
        let code = |key| {
            if key == '\n' {
                KeyCode::Enter
            } else {
                KeyCode::Char(key)
            }
        };
        let commands = keys.chars().filter_map(|key| model.press(code(key).into()));
        commands.map(|command| format!("{command:?}")).collect()
    }

    #[test]
    fn a_list_that_reorders_changes_neither_the_selection_nor_what_is_confirmed() {
        let mut model = Model::default();
        show(&mut model, &["s:1", "s:2"]);
        assert_eq!(press(&mut model, "jc"), "");
        show(&mut model, &["s:3", "s:1", "s:2"]);
        assert_eq!(model.position, 2);
        show(&mut model, &["s:1"]);
        let sent = press(&mut model, "y");
        assert!(
            sent.contains("s:2") && sent.contains("CleanUp { force: false }"),
            "{sent}"
        );
    }

    #[test]
    fn nothing_is_sent_without_a_yes_from_behind_the_help_or_by_a_paste() {
        let mut model = Model::default();
        show(&mut model, &["s:1"]);
        model.paste("cy");
        assert_eq!(press(&mut model, "cnyc\ny?cyp?m \n"), "");
    }

    #[test]
    fn a_gate_is_answered_by_name() {
        let mut model = Model::default();
        show(&mut model, &["s:1"]);
        assert!(press(&mut model, "ay").contains(r#"Approve { gate: Some("testing")"#));
        assert!(press(&mut model, "xq?\n").contains(r#"gate: Some("testing"), feedback: "q?""#));
    }
}
