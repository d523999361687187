//! Claude Code's transcripts. Each content block has a line, which repeats its response's usage.

use crew_protocol::Usage;
use crew_types::ProviderErrorKind;
use jiff::Timestamp;
use serde_json::Value;

use super::{Format, Speech, count, list, spoken, text_of, tool_call};

pub(crate) static FORMAT: Format = Format {
    directory: "projects",
    is_subagent: |path, _| path.iter().any(|part| part == "subagents"),
    speech,
    charge,
};

fn speech(line: &Value) -> Vec<Speech> {
    let content = &line["message"]["content"];
    if line["isApiErrorMessage"] == true {
        return vec![Speech::Error(text_of(content), error_kind(line))];
    }
    let speaker = match line["type"].as_str() {
        _ if line["isSidechain"] == true => return Vec::new(),
        Some("user") => Speech::Message,
        Some("assistant") if line["message"]["model"] != "<synthetic>" => Speech::Agent,
        _ => return Vec::new(),
    };
    let tool_use = |block: &Value| match block["type"].as_str()? {
        "tool_use" => Some(tool_call(&block["name"], &block["input"])),
        "tool_result" => spoken(Speech::ToolOutput, &block["content"]),
        _ => None,
    };
    let tools = list(content).iter().filter_map(tool_use);
    spoken(speaker, content).into_iter().chain(tools).collect()
}

fn error_kind(line: &Value) -> ProviderErrorKind {
    let (quota, error) = (&line["quotaLimits"], line["error"].as_str());
    if quota["status"] == "rejected" {
        let reset = quota["resetsAt"].as_i64().map(Timestamp::from_second);
        return ProviderErrorKind::UsageLimit(reset.and_then(Result::ok));
    }
    match error {
        Some("authentication_failed" | "billing_error" | "invalid_request") => {
            ProviderErrorKind::Lasting
        }
        _ => ProviderErrorKind::of_status(line["apiErrorStatus"].as_u64()),
    }
}

/// The message's id alone names the response, since a subagent may replay it under another request.
fn charge(line: &Value) -> Option<(String, Usage)> {
    let (id, usage) = (line["message"]["id"].as_str()?, &line["message"]["usage"]);
    let usage = Usage {
        input_tokens: count(&usage["input_tokens"]),
        output_tokens: count(&usage["output_tokens"]),
        cache_read_tokens: count(&usage["cache_read_input_tokens"]),
        cache_write_tokens: count(&usage["cache_creation_input_tokens"]),
        dollars: None,
    };
    (line["type"] == "assistant").then(|| (id.to_owned(), usage))
}
