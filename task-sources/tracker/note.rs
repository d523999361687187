//! What crew's comments say, apart from any tracker's markup, so that an agent's words stay text.

use crew_protocol::{Artifact, Event, LandedCommit, Outcome, Reason, Verification};
use itertools::Itertools;

/// Trackers refuse long comments (Jira at 32,767 characters), and a refused one is lost.
const TEXT_LIMIT: usize = 3000;
const LIST_LIMIT: usize = 4000;
const LIST_ITEMS: usize = 30;
/// Linear turns the address of a person's profile into a mention.
const PROFILE: &str = "/profiles/";

pub enum Span {
    Text(String),
    Code(String),
    Link(String),
}

pub enum Block {
    Paragraph(Vec<Span>),
    List(Vec<Vec<Span>>),
}

#[derive(Default)]
pub struct Note {
    pub blocks: Vec<Block>,
}

impl Note {
    pub fn claim(follow_up: bool, machine: &str) -> Self {
        let what = if follow_up { "a follow-up" } else { "work" };
        Self::default().say(&format!(
            "crew is starting {what} on this, on machine {machine}."
        ))
    }

    pub fn withdrawal() -> Self {
        Self::default().say("crew has withdrawn its claim.")
    }

    pub fn progress(note: &str) -> Self {
        Self::default().say(&format!("Progress: {note}"))
    }

    pub fn completion(event: &Event, requeue: &str) -> Self {
        let Event::Completed {
            outcome,
            artifacts,
            message,
            reason,
            verification,
            waiver,
            usage,
            ..
        } = event
        else {
            return Self::default();
        };
        let headline = match (reason, outcome) {
            (Some(Reason::Launch), _) => "crew gave this back: the agent could not be started.",
            (Some(Reason::Provision), _) => {
                "crew gave this back: its workspace could not be prepared."
            }
            (Some(Reason::Interrupted), _) => "crew gave this back: its run was interrupted.",
            (None, Outcome::Delivered) => "crew delivered this.",
            (None, Outcome::Failed) => "The agent failed at this.",
            (None, Outcome::Stopped) => "Work on this was stopped.",
        };
        let list = |by_crew| {
            let artifacts = artifacts.iter().filter(|it| it.by_crew == by_crew);
            artifacts.map(artifact).collect()
        };
        let mut note = Self::default()
            .say(headline)
            .say(message.as_deref().unwrap_or_default())
            .list("Opened by crew:", list(true))
            .list("Reported by the agent:", list(false))
            .evidence(verification, waiver.as_deref());
        if let Some(usage) = usage {
            note = note.say(&format!("Usage, as the agent reports it: {usage}"));
        }
        if reason.is_none() && *outcome != Outcome::Delivered {
            note = note.say(&format!("To run it again, {requeue}."));
        }
        note
    }

    pub fn landing(commits: &[LandedCommit]) -> Self {
        let commits = commits.iter().map(landed_commit).collect();
        Self::default()
            .say("crew landed this.")
            .list("Commits:", commits)
    }

    pub fn evidence(self, verification: &[Verification], waiver: Option<&str>) -> Self {
        let waiver = waiver.map(|reason| format!("Verification was waived: {reason}"));
        self.list(
            "Run by crew:",
            verification.iter().flat_map(commands).collect(),
        )
        .say(&waiver.unwrap_or_default())
    }

    pub fn marked(mut self, mark: String) -> Self {
        self.blocks.push(Block::Paragraph(vec![Span::Code(mark)]));
        self
    }

    pub fn say(mut self, text: &str) -> Self {
        let mut shown: String = text.chars().take(TEXT_LIMIT).collect();
        if shown.len() < text.len() {
            shown.push('…');
        }
        let lines = shown.lines().map(one_line).filter(|line| !line.is_empty());
        let lines = lines
            .take(100)
            .map(|line| Block::Paragraph(vec![Span::Text(line)]));
        self.blocks.extend(lines);
        self
    }

    pub fn list(mut self, heading: &str, mut items: Vec<Vec<Span>>) -> Self {
        if items.is_empty() {
            return self;
        }
        let mut length = 0;
        let fitting = items.iter().take(LIST_ITEMS).take_while(|item| {
            length += item.iter().map(|span| span.text().len()).sum::<usize>();
            length <= LIST_LIMIT
        });
        let omitted = items.split_off(fitting.count()).len();
        if omitted > 0 {
            items.push(vec![Span::Text(format!(
                "{omitted} more, which crew status shows"
            ))]);
        }
        self = self.say(heading);
        self.blocks.push(Block::List(items));
        self
    }

    /// The note in a markup with blank lines between blocks and `*` bullets.
    pub fn render(&self, span: impl Fn(&Span) -> String) -> String {
        let line = |spans: &[Span]| spans.iter().map(&span).collect::<String>();
        let block = |block: &Block| match block {
            Block::Paragraph(spans) => line(spans),
            Block::List(items) => items.iter().map(|it| format!("* {}", line(it))).join("\n"),
        };
        self.blocks.iter().map(block).join("\n\n")
    }

    pub fn markdown(&self) -> String {
        self.render(|span| match span {
            Span::Text(text) => (text.split(' '))
                .map(|word| match is_mention(word) {
                    true => code_span(word),
                    false => escape(word, "\\`*_[]<>#|~&"),
                })
                .join(" "),
            Span::Link(url) if url.contains(PROFILE) => code_span(url),
            Span::Code(code) => code_span(code),
            Span::Link(url) => format!("<{url}>"),
        })
    }
}

impl Span {
    /// A link, unless the text could be more than an address.
    pub fn address(text: &str) -> Self {
        let text = one_line(text);
        let is_link = (text.starts_with("https://") || text.starts_with("http://"))
            && !text.contains([' ', '<', '>', '[', ']', '|']);
        if is_link {
            Self::Link(text)
        } else {
            Self::Code(text)
        }
    }

    pub fn text(&self) -> &str {
        let (Self::Text(text) | Self::Code(text) | Self::Link(text)) = self;
        text
    }
}

/// GitHub and Linear notify whoever is named, except inside code.
fn is_mention(word: &str) -> bool {
    word.contains('@') || word.contains(PROFILE)
}

pub fn escape(text: &str, special: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if special.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// A run of backticks longer than any in `code`.
pub fn fence(code: &str, shortest: usize) -> String {
    let longest = code.split(|character| character != '`').map(str::len).max();
    "`".repeat(shortest.max(longest.unwrap_or(0) + 1))
}

pub fn code_span(code: &str) -> String {
    let (fence, space) = (fence(code, 1), if code.contains('`') { " " } else { "" });
    format!("{fence}{space}{code}{space}{fence}")
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ").trim().to_owned()
}

fn artifact(artifact: &Artifact) -> Vec<Span> {
    let mut label = artifact.kind.clone();
    label.extend(artifact.repo.iter().map(|repo| format!(" in {repo}")));
    label.extend(artifact.title.iter().map(|title| format!(", {title}")));
    vec![
        Span::Text(format!("{}: ", one_line(&label))),
        Span::address(&artifact.locator),
    ]
}

fn landed_commit(landed: &LandedCommit) -> Vec<Span> {
    vec![
        Span::Text(format!(
            "{}: {:.12} on ",
            one_line(&landed.repo),
            one_line(&landed.commit)
        )),
        Span::Code(one_line(&landed.branch)),
    ]
}

fn commands(verification: &Verification) -> impl Iterator<Item = Vec<Span>> {
    verification.commands.iter().map(|command| {
        let result = match command.exit_code {
            0 => "passed".to_owned(),
            code => format!("failed with exit code {code}"),
        };
        let (repo, commit) = (one_line(&verification.repo), one_line(&verification.commit));
        vec![
            Span::Code(one_line(&command.command)),
            Span::Text(format!(" {result} in {repo} at {commit:.12}")),
        ]
    })
}
