//! pi's sessions. An error is only the provider's own text, which usually begins with its status.

use crew_protocol::{Dollars, Usage};
use crew_types::ProviderErrorKind;
use serde_json::Value;

use super::{Format, Speech, count, list, spoken, text_of, tool_call};

pub(crate) static FORMAT: Format = Format {
    directory: "sessions",
    is_subagent: |_, _| false,
    speech: |line| speech(&line["message"]),
    charge,
};

fn speech(message: &Value) -> Vec<Speech> {
    let content = &message["content"];
    let speaker = match message["role"].as_str() {
        Some("user") => Speech::Message,
        Some("assistant") => Speech::Agent,
        Some("toolResult") => Speech::ToolOutput,
        _ => return Vec::new(),
    };
    let mut speeches = Vec::from_iter(spoken(speaker, content));
    let calls = list(content).iter().filter(|it| it["type"] == "toolCall");
    speeches.extend(calls.map(|call| tool_call(&call["name"], &call["arguments"])));
    if message["stopReason"] == "error" {
        let text = text_of(&message["errorMessage"]);
        let kind = error_kind(&text);
        speeches.push(Speech::Error(text, kind));
    }
    speeches
}

fn error_kind(text: &str) -> ProviderErrorKind {
    if text
        .to_lowercase()
        .replace('_', " ")
        .contains("usage limit")
    {
        return ProviderErrorKind::UsageLimit(None);
    }
    let status = text.split([' ', ':']).next().and_then(|it| it.parse().ok());
    ProviderErrorKind::of_status(status)
}

/// Summaries and cache warming carry their usage outside a message. An entry's id is short, and a
/// fork copies it together with its time.
fn charge(line: &Value) -> Option<(String, Usage)> {
    let usage = line["message"].get("usage").or(line.get("usage"))?;
    let price = usage["cost"]["total"].as_f64();
    let usage = Usage {
        input_tokens: count(&usage["input"]),
        output_tokens: count(&usage["output"]),
        cache_read_tokens: count(&usage["cacheRead"]),
        cache_write_tokens: count(&usage["cacheWrite"]),
        // pi says 0 for a model whose price it does not know.
        dollars: price.filter(|price| *price > 0.0).map(Dollars::from),
    };
    let id = [&line["id"], &line["timestamp"]].map(text_of).join(" ");
    Some((id, usage))
}
