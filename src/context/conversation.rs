//! A task's comments, files and messages, in the words that its agent gets.

use std::path::Path;

use crew_protocol::{Attachment, Brief, Message, Omission};
use crew_run::{RunRecord, WaitingMessage};
use crew_workspace::ATTACHMENTS_PATH;

/// A section of the prompt, or nothing.
pub(crate) fn describe_comments(record: &RunRecord) -> String {
    let comment = |Message {
                       author,
                       text,
                       created_at,
                       ..
                   }: &Message| {
        let date = created_at
            .map(|at| format!(", {at:.0}"))
            .unwrap_or_default();
        format!("### {author}{date}\n\n{}", text.trim())
    };
    let comments = Vec::from_iter(record.brief.comments.iter().map(comment));
    match comments.is_empty() {
        true => String::new(),
        false => format!(
            "## Comments on the task\n\nThese are oldest first, and a later one overrides what came before.\n\n{}",
            comments.join("\n\n")
        ),
    }
}

/// The same for its files, and for what was left out.
pub(crate) fn describe_attachments(brief: &Brief, workspace: &Path) -> String {
    let file = |Attachment { file, link }: &Attachment| {
        let link = link.as_ref().map(|link| format!(" (from {link})"));
        let path = workspace.join(ATTACHMENTS_PATH).join(file);
        format!("- {}{}", path.display(), link.unwrap_or_default())
    };
    let omission = |Omission { name, reason }: &Omission| format!("- {name}: {reason}");
    let section = |heading: &str, lines: Vec<String>| {
        (!lines.is_empty()).then(|| format!("## {heading}\n\n{}", lines.join("\n")))
    };
    paragraphs([
        section(
            "Attached files",
            brief.attachments.iter().map(file).collect(),
        ),
        section("Left out", brief.omissions.iter().map(omission).collect()),
    ])
}

/// All that waits, as one submission. A new conversation has the description and the files in its prompt.
pub(crate) fn describe_messages(record: &RunRecord, is_new_conversation: bool) -> Option<String> {
    let describe = |waiting: &WaitingMessage| {
        let Message { author, text, .. } = &waiting.message;
        let said = match waiting.is_description {
            true if is_new_conversation => return None,
            true => format!("The task's description has changed. It now reads:\n\n{text}"),
            false if waiting.feedback.is_some() => {
                format!(
                    "Your work has feedback. Your branch may have commits that you have not seen.\n\n{text}"
                )
            }
            false => format!("{author} wrote about this task:\n\n{}", text.trim()),
        };
        let files = describe_attachments(&waiting.brief, &record.workspace_directory);
        Some(paragraphs([
            Some(said),
            Some(files).filter(|_| !is_new_conversation),
        ]))
    };
    let said = paragraphs(record.waiting_messages().iter().map(describe));
    let ending = "Take this into account, and end with `crew done` as before.";
    let ending = Some(ending.to_owned()).filter(|_| !is_new_conversation);
    (!said.is_empty()).then(|| paragraphs([Some(said), ending]))
}

/// What a gated workflow is asked to do. Its first line becomes the subject of the commit.
pub fn workflow_request(record: &RunRecord) -> String {
    paragraphs([
        record.title.clone(),
        record.description.clone(),
        record.url.clone(),
        Some(describe_comments(record)),
        Some(describe_attachments(
            &record.brief,
            &record.workspace_directory,
        )),
    ])
    .trim()
    .to_owned()
}

pub(crate) fn paragraphs(texts: impl IntoIterator<Item = Option<String>>) -> String {
    let texts = texts.into_iter().flatten().filter(|text| !text.is_empty());
    Vec::from_iter(texts).join("\n\n")
}
