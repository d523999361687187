//! `crew status <task> --transcript`: the agent's conversations, for reading.

use crew_run::TaskId;
use crew_session::{Entry, Speech};
use jiff::tz::TimeZone;

use crate::task_report::choose;
use crate::text::{Page, Tone};
use crate::{Error, Inspector, words};

const TOOL_LINES_SHOWN: usize = 10;
const TOOL_LINE_WIDTH: usize = 200;

impl Inspector {
    /// From the run's agent home, or else from the task's newest archive that has one.
    pub fn transcript(&self, name: &str) -> Result<Vec<Entry>, Error> {
        let (store, quoted) = (&self.context.store, TaskId(name.to_owned()).quoted());
        let record = match self.record(name)? {
            Some(record) => record,
            None => {
                let mut records =
                    Vec::from_iter(store.find_archived(name).into_iter().map(|it| it.record));
                choose(name, records.iter().map(|record| &record.task_id))?;
                records.pop().ok_or(Error::NeverRan {
                    name: quoted.clone(),
                })?
            }
        };
        let live = self.context.paths.agent_home(record.slug.as_str());
        let archived = store.archives(&record.slug).map(|it| it.agent_home());
        let mut transcripts = (std::iter::once(live).chain(archived))
            .map(|home| crew_session::read_transcript(&home));
        (transcripts.find(|entries| !entries.is_empty()))
            .ok_or(Error::NoTranscript { name: quoted })
    }
}

/// Times of day are given in `zone`. What tools took and gave is cut short.
pub fn transcript_page(entries: &[Entry], zone: &TimeZone) -> Page {
    let mut page = Page::default();
    let mut speaker = "";
    for Entry { at, speech } in entries {
        let next = match speech {
            Speech::Message(_) => "Message",
            Speech::Error(..) => "Error",
            _ => "Agent",
        };
        if std::mem::replace(&mut speaker, next) != next
            || !matches!(speech, Speech::ToolCall(_) | Speech::ToolOutput(_))
        {
            page.heading(speaker, Some(words::time_of_day(*at, zone)));
        }
        match speech {
            Speech::Message(text) | Speech::Agent(text) => page.block(2, Tone::Plain, text),
            Speech::Error(text, _) => page.block(2, Tone::Bad, text),
            Speech::ToolCall(text) => excerpt(&mut page, 2, Tone::Command, text),
            Speech::ToolOutput(text) => excerpt(&mut page, 4, Tone::Dim, text),
        }
    }
    page
}

fn excerpt(page: &mut Page, indent: usize, tone: Tone, text: &str) {
    let plain = console::strip_ansi_codes(text);
    let lines = Vec::from_iter(plain.trim_end().lines());
    for line in lines.iter().take(TOOL_LINES_SHOWN) {
        page.line(indent, [tone.of(line).cut(TOOL_LINE_WIDTH)]);
    }
    if let Some(rest @ 1..) = lines.len().checked_sub(TOOL_LINES_SHOWN) {
        page.line(
            indent,
            [Tone::Dim.of(format!("and {}", words::count(rest, "more line")))],
        );
    }
}
