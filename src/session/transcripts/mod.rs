//! The conversations that agent CLIs save, read into one shape. An agent can write these files, so
//! everything here is its own word.

pub(crate) mod claude;
pub(crate) mod codex;
pub(crate) mod ledger;
pub(crate) mod pi;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use crew_protocol::Usage;
use crew_types::ProviderErrorKind;
use jiff::Timestamp;
use serde_json::Value;

use crate::agents::home::Home;
use crate::agents::preset::PRESETS;

/// A longer line is skipped.
const LINE_LIMIT: u64 = 16 << 20;
const FIRST_LINE_LIMIT: u64 = 1 << 20;
/// How much of one transcript is shown to a person.
const FILE_LIMIT: u64 = 1 << 30;

/// How one CLI keeps its transcripts.
pub(crate) struct Format {
    /// Where they are in the CLI's directory, at any depth.
    pub directory: &'static str,
    /// Whether this is a subagent's, given its path and its first line.
    pub is_subagent: fn(path: &Path, first_line: &Value) -> bool,
    pub speech: fn(line: &Value) -> Vec<Speech>,
    /// What the line says that a response cost, with an id that its repeats share.
    pub charge: fn(line: &Value) -> Option<(String, Usage)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Speech {
    /// From a person, or from crew.
    Message(String),
    Agent(String),
    ToolCall(String),
    ToolOutput(String),
    Error(String, ProviderErrorKind),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub at: Timestamp,
    pub speech: Speech,
}

/// Every conversation in an agent home, oldest first, without those of subagents.
pub fn read_transcript(agent_home: &Path) -> Vec<Entry> {
    let mut entries = Vec::new();
    visit_transcripts(agent_home, &mut |transcript| {
        if !transcript.is_subagent() {
            transcript.read_from(0, FILE_LIMIT, |at, line| {
                let speeches = (transcript.format.speech)(line).into_iter();
                entries.extend(speeches.map(|speech| Entry { at, speech }));
            });
        }
    });
    entries.sort_by_key(|entry| entry.at);
    entries
}

struct Transcript<'a> {
    format: &'a Format,
    /// Relative to the agent home.
    path: &'a Path,
    file: File,
}

/// The home says which CLIs have worked in it, whatever has become of their profiles since.
fn visit_transcripts(agent_home: &Path, visit: &mut dyn FnMut(&Transcript)) {
    for preset in PRESETS {
        let Some((format, home)) = preset.transcripts.zip(Home::open(agent_home, preset)) else {
            continue;
        };
        let Ok(root) = home.cli.child(format.directory) else {
            continue;
        };
        root.walk(0..=5, &mut |directory, name| {
            let path = directory.path().join(name);
            if name.ends_with(".jsonl")
                && let (Ok(path), Some(file)) =
                    (path.strip_prefix(agent_home), directory.file(name))
            {
                visit(&Transcript { format, path, file });
            }
        });
    }
}

impl Transcript<'_> {
    fn is_subagent(&self) -> bool {
        let (first, _) = self
            .lines_from(0, FIRST_LINE_LIMIT)
            .next()
            .unwrap_or_default();
        (self.format.is_subagent)(self.path, &first)
    }

    /// Gives each whole line with its time, and returns the offset after the last.
    fn read_from(
        &self,
        mut offset: u64,
        bytes: u64,
        mut visit: impl FnMut(Timestamp, &Value),
    ) -> u64 {
        for (line, length) in self.lines_from(offset, bytes) {
            offset += length;
            if let Some(Ok(at)) = line["timestamp"].as_str().map(str::parse) {
                visit(at, &line);
            }
        }
        offset
    }

    /// Each line with its length. One that is not JSON is `null`, and one that is still being written
    /// is left for the next time.
    fn lines_from(&self, offset: u64, bytes: u64) -> impl Iterator<Item = (Value, u64)> {
        let start = (&self.file).seek(SeekFrom::Start(offset));
        let allowed = start.map_or(0, |_| bytes);
        let mut reader = BufReader::new((&self.file).take(allowed));
        std::iter::from_fn(move || {
            let mut line = Vec::new();
            let mut capped = reader.by_ref().take(LINE_LIMIT);
            let length = capped.read_until(b'\n', &mut line).ok()? as u64;
            (line.ends_with(b"\n") || length == LINE_LIMIT)
                .then(|| (serde_json::from_slice(&line).unwrap_or_default(), length))
        })
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

/// Content is a string, or blocks of which some hold text.
fn text_of(content: &Value) -> String {
    let blocks = list(content).iter().map(|block| &block["text"]);
    let texts: Vec<_> = blocks.chain([content]).filter_map(Value::as_str).collect();
    texts.join("\n")
}

/// A shell command stands for itself, and any other input is shown as it was sent.
fn tool_call(name: &Value, input: &Value) -> Speech {
    let command = [&input["command"], &input["cmd"], input];
    let command = command.into_iter().find_map(Value::as_str);
    let input = command.map_or_else(|| input.to_string(), str::to_owned);
    Speech::ToolCall(format!("{}: {input}", text_of(name)))
}

/// Leaves out what has no words.
fn spoken(kind: fn(String) -> Speech, content: &Value) -> Option<Speech> {
    let text = text_of(content);
    (!text.trim().is_empty()).then(|| kind(text))
}
