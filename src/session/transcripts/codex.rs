//! Codex's rollouts. Most things stand in them twice: as the model saw them, and as events.

use crew_protocol::Usage;
use crew_types::ProviderErrorKind;
use serde_json::Value;

use super::{Format, Speech, count, spoken, text_of, tool_call};

pub(crate) static FORMAT: Format = Format {
    directory: "sessions",
    is_subagent: |_, first_line| first_line["payload"]["source"].is_object(),
    speech: |line| Vec::from_iter(speech(&line["payload"])),
    charge,
};

fn speech(payload: &Value) -> Option<Speech> {
    let (item, error) = (&payload["item"], &payload["error"]);
    match (payload["type"].as_str()?, item["type"].as_str()) {
        (_, Some("UserMessage")) => spoken(Speech::Message, &item["content"]),
        (_, Some("AgentMessage")) => spoken(Speech::Agent, &item["content"]),
        ("custom_tool_call", _) => Some(tool_call(&payload["name"], &payload["input"])),
        ("function_call", _) => {
            let arguments = payload["arguments"].as_str()?.parse().unwrap_or_default();
            Some(tool_call(&payload["name"], &arguments))
        }
        ("custom_tool_call_output" | "function_call_output", _) => {
            spoken(Speech::ToolOutput, &payload["output"])
        }
        ("task_complete", _) if error.is_object() => {
            Some(Speech::Error(text_of(&error["message"]), error_kind(error)))
        }
        _ => None,
    }
}

/// A limit's reset time is not here, but in the usage window that Codex reports beside it.
fn error_kind(error: &Value) -> ProviderErrorKind {
    let cause = &error["codex_error_info"];
    let details = cause.as_object().and_then(|it| it.values().next());
    match cause.as_str() {
        Some("usage_limit_exceeded") => ProviderErrorKind::UsageLimit(None),
        Some("unauthorized" | "bad_request") => ProviderErrorKind::Lasting,
        _ if text_of(&error["message"]).contains("invalid_request_error") => {
            ProviderErrorKind::Lasting
        }
        _ => ProviderErrorKind::of_status(details.and_then(|it| it["http_status_code"].as_u64())),
    }
}

/// The running totals in `token_count` events are not used, because forks and subagents replay them.
fn charge(line: &Value) -> Option<(String, Usage)> {
    let (id, usage) = (
        line["payload"]["response_id"].as_str()?,
        &line["payload"]["usage"],
    );
    let read = count(&usage["cached_input_tokens"]);
    let written = count(&usage["cache_write_input_tokens"]);
    let usage = Usage {
        input_tokens: count(&usage["input_tokens"]).saturating_sub(read.saturating_add(written)),
        output_tokens: count(&usage["output_tokens"]),
        cache_read_tokens: read,
        cache_write_tokens: written,
        dollars: None,
    };
    (line["type"] == "token_usage_record").then(|| (id.to_owned(), usage))
}
