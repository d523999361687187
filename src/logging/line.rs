//! One line of the log. The doc comments become the descriptions in its JSON Schema.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use tracing::Event;
use tracing::field::{Field, Visit};

use crate::{Console, printable_lines};

/// One line of crew's log. An event may add fields of its own, which are never objects or lists.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema), schemars(
    title = "A line of groundcrew.jsonl",
    extend("dependencies" = {"runId": ["taskId"]}),
    extend("additionalProperties" = {"anyOf": [{"type": "string"}, {"type": "number"}, {"type": "boolean"}]}),
))]
pub(crate) struct Line {
    /// The time, in UTC.
    #[cfg_attr(debug_assertions, schemars(extend("format" = "date-time")))]
    ts: String,
    level: Level,
    /// The part of crew that it is about.
    #[cfg_attr(debug_assertions, schemars(extend("enum" = [
        "acquisition", "dispatch", "run", "workspace", "session", "sandbox", "shell",
    ])))]
    module: String,
    /// A stable name for what happened.
    #[cfg_attr(debug_assertions, schemars(pattern("^[a-z][a-z0-9_]*$")))]
    event: String,
    /// Words for a person, which may change between versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    msg: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<String>,
    /// The id of the agent's conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repo: Option<String>,
    /// Such as `dispatcher`, `source:jira` or `run:jira-ops-7`.
    #[serde(skip_serializing_if = "Option::is_none")]
    actor: Option<String>,
    #[serde(flatten)]
    #[cfg_attr(debug_assertions, schemars(skip))]
    others: BTreeMap<&'static str, Value>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
enum Level {
    #[default]
    Debug,
    Info,
    Warn,
    Error,
}

/// The JSON Schema of a line. Only debug builds derive it; a release carries the file that it was
/// written to.
#[cfg(debug_assertions)]
pub fn json_schema() -> Value {
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    let mut schema = generator.into_root_schema_for::<Line>().to_value();
    // Absent values are omitted, never `null`.
    let properties = schema["properties"].as_object_mut().into_iter().flatten();
    for (_, property) in properties.filter(|(_, it)| it["type"].is_array()) {
        property["type"] = property["type"][0].take();
    }
    schema
}

impl Line {
    pub fn of(event: &Event<'_>) -> Self {
        let mut line = Self {
            ts: format!("{:.3}", jiff::Timestamp::now()),
            level: match *event.metadata().level() {
                tracing::Level::ERROR => Level::Error,
                tracing::Level::WARN => Level::Warn,
                tracing::Level::INFO => Level::Info,
                _ => Level::Debug,
            },
            module: "shell".to_owned(),
            ..Self::default()
        };
        event.record(&mut line);
        line
    }

    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        let value = value.into();
        let text = || (value.as_str()).map_or_else(|| value.to_string(), str::to_owned);
        match field.name() {
            "module" => self.module = text(),
            "event" => self.event = text(),
            "message" | "msg" => self.msg = Some(text()),
            "taskId" => self.task_id = Some(text()),
            "runId" => self.run_id = Some(text()),
            "sessionId" => self.session_id = Some(text()),
            "source" => self.source = Some(text()),
            "repo" => self.repo = Some(text()),
            "actor" => self.actor = Some(text()),
            other => drop(self.others.insert(other, value)),
        }
    }

    pub fn in_words(&self, console: Console) -> Option<String> {
        let prefix = match (console, self.level) {
            (Console::Off, _) | (Console::Normal, Level::Debug) => return None,
            (_, Level::Error) => "error: ",
            (_, Level::Warn) => "warning: ",
            (_, Level::Debug) => "debug: ",
            (_, Level::Info) => "",
        };
        let message = (self.msg.clone()).unwrap_or_else(|| self.event.replace('_', " "));
        let begins_with =
            |subject| (message.strip_prefix(subject)).is_some_and(|it| it.starts_with([' ', ':']));
        let mut words = match self.task_id.as_ref().or(self.source.as_ref()) {
            Some(subject) if !begins_with(subject) => format!("{prefix}{subject}: {message}"),
            _ => format!("{prefix}{message}"),
        };
        if console == Console::Verbose {
            for (name, value) in serde_json::to_value(self).ok()?.as_object()? {
                match (name.as_str(), value) {
                    ("ts" | "level" | "msg", _) => {}
                    (_, Value::String(text)) => words += &format!(" {name}={text}"),
                    _ => words += &format!(" {name}={value}"),
                }
            }
        }
        // Indented, so that a task's text cannot pass for a line of crew's own.
        Some(printable_lines(words.trim_end()).replace('\n', "\n  ") + "\n")
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.set(field, u64::try_from(value).unwrap_or(u64::MAX));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        if value.is_finite() {
            self.set(field, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_begins_with_its_subject() {
        for (message, words) in [
            ("a:1 is closed", "a:1 is closed\n"),
            ("a:12 blocks it", "a:1: a:12 blocks it\n"),
            ("try `crew start a:1`", "a:1: try `crew start a:1`\n"),
        ] {
            let line = Line {
                level: Level::Info,
                task_id: Some("a:1".into()),
                msg: Some(message.into()),
                ..Line::default()
            };
            assert_eq!(line.in_words(Console::Normal).unwrap(), words);
        }
    }

    #[test]
    fn the_console_gets_words_without_control_characters() {
        let line = |level| Line {
            level,
            module: "run".into(),
            event: "e".into(),
            task_id: Some("a:1".into()),
            msg: Some("\u{1b}[2Jx\ny".into()),
            ..Line::default()
        };
        let normal = line(Level::Warn).in_words(Console::Normal);
        assert_eq!(normal.unwrap(), "warning: a:1: \u{fffd}[2Jx\n  y\n");
        assert_eq!(line(Level::Debug).in_words(Console::Normal), None);
        let verbose = line(Level::Debug).in_words(Console::Verbose).unwrap();
        assert!(
            verbose.ends_with("y module=run event=e taskId=a:1\n"),
            "{verbose}"
        );
    }
}
