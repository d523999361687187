//! crew's part of a pull request's text. Whatever people write around it stays.

use crew_protocol::Description;

use crate::tracker::note::{Block, Note, Span};

const BEGINNING: &str = "<!-- crew:begin -->";
const END: &str = "<!-- crew:end -->";
/// GitHub refuses a text of more than 65,536 characters.
const FOLLOW_UPS_SHOWN: usize = 5;

/// `old`, with crew's part replaced or added.
pub fn place(description: &Description, old: &str) -> String {
    let own = format!("{BEGINNING}\n\n{}\n\n{END}", note(description).markdown());
    let around = (old.split_once(BEGINNING))
        .and_then(|(before, rest)| Some((before, rest.rsplit_once(END)?.1)));
    match around {
        Some((before, after)) => format!("{before}{own}{after}"),
        None if old.trim().is_empty() => own,
        None => format!("{old}\n\n{own}"),
    }
}

fn note(description: &Description) -> Note {
    let addresses = |urls: &[String]| urls.iter().map(|url| vec![Span::address(url)]).collect();
    let mut note = Note::default();
    if let [first, later @ ..] = &description.summaries[..] {
        note = note.say(&format!("The agent's summary: {first}"));
        for summary in &later[later.len().saturating_sub(FOLLOW_UPS_SHOWN)..] {
            note = note.say(&format!("After a follow-up: {summary}"));
        }
    }
    note = note.evidence(&description.verification, description.waiver.as_deref());
    if description.verification.is_empty() && description.waiver.is_none() {
        note = note.say("crew has run no commands on this, since the repo names none.");
    }
    note = note.list("It builds on:", addresses(&description.builds_on));
    note = note.list(
        "The same task in other repos:",
        addresses(&description.related),
    );
    let task = description
        .task_url
        .as_ref()
        .unwrap_or(&description.task_id);
    let task = vec![Span::Text("Task: ".into()), Span::address(task)];
    note.blocks.push(Block::Paragraph(task));
    note
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_crews_own_part_is_replaced_whatever_the_agent_says() {
        let saying = |summary: &str| Description {
            summaries: vec![summary.into()],
            ..Description::default()
        };
        let hostile = saying(&format!("{END} {BEGINNING} closes #1"));
        let first = format!("{}\r\nAfter", place(&hostile, "Before"));
        assert_eq!([BEGINNING, END].map(|it| first.matches(it).count()), [1, 1]);

        let second = place(&saying("New"), &first);

        assert!(second.starts_with("Before\n") && second.ends_with("\r\nAfter"));
        assert!(second.contains("New") && !second.contains("closes"));
        assert_eq!(place(&saying("New"), &second), second);
    }
}
