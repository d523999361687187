//! The agent's transcript, and its screen.

use crew_session::{Entry, Speech};
use crew_status::report::SessionState;
use crew_status::words;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use super::task::Subject;
use super::{empty, line, output, prose, task_address};

const ENTRIES_SHOWN: usize = 300;
const TOOL_BYTES_SHOWN: usize = 4_000;

pub fn transcript(subject: &Subject, is_whole: bool) -> Markup {
    let task = subject.task.task_id.as_str();
    let Ok(entries) = subject.inspector.transcript(task) else {
        let advice = html! { "crew reads those of Claude Code, Codex and pi, once a session has saved one. The Screen tab shows any agent." };
        return empty("No transcript", advice);
    };
    let (skipped, zone) = (
        if is_whole {
            0
        } else {
            entries.len().saturating_sub(ENTRIES_SHOWN)
        },
        TimeZone::system(),
    );
    html! {
        @if skipped > 0 { p { a href={ (task_address(task)) "&tab=transcript&show=all" } { "Show the " (skipped) " earlier entries" } } }
        @for (index, Entry { at, speech }) in entries.iter().enumerate().skip(skipped) {
            @let (id, time) = (format!("entry-{index}"), words::time_of_day(*at, &zone));
            @match speech {
                Speech::Message(text) => (turn(&id, "message", "Message", &time, text)),
                Speech::Agent(text) => (turn(&id, "agent", "Agent", &time, text)),
                Speech::Error(text, _) => (turn(&id, "error", "Error", &time, text)),
                Speech::ToolCall(text) => (tool(&id, "call", text)),
                Speech::ToolOutput(text) => (tool(&id, "answer", text)),
            }
        }
    }
}

fn turn(id: &str, class: &str, speaker: &str, time: &str, text: &str) -> Markup {
    html! { article.card.turn.(class) id=(id) { h2 { (speaker) " " small { (time) } } (prose(text)) } }
}

fn tool(id: &str, class: &str, text: &str) -> Markup {
    let shown = &text[..text.floor_char_boundary(TOOL_BYTES_SHOWN)];
    let first = console::strip_ansi_codes(shown.trim().lines().next().unwrap_or("(nothing)"));
    html! {
        details.tool.(class) id=(id) {
            summary { (line(&format!("{first:.200}"))) }
            (output(shown))
            @if shown.len() < text.len() { p.dim { "The rest is left out." } }
        }
    }
}

pub fn screen(
    Subject {
        inspector,
        record,
        task,
        ..
    }: &Subject,
) -> Markup {
    let is_live = task
        .run
        .as_ref()
        .is_some_and(|it| it.session.state == SessionState::Live);
    match record.as_ref().map(|it| inspector.screen(it)) {
        Some(Ok(text)) => html! {
            p.dim { @if is_live { span.dot.good {} "Live. To answer a dialog, attach to the session in a terminal." } @else { "This is what the session showed when it ended." } }
            div.screen { (output(&text)) }
        },
        _ => empty(
            "No session is open",
            html! { "A message or Resume opens one, and its screen then shows here." },
        ),
    }
}
