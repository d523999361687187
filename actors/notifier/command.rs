//! Shows one notification, with the configured command or on the desktop.

use std::time::Duration;

use crew_context::{Context, Need};
use crew_logging::printable;
use crew_process::{Cancellation, Invocation, Overflow, find_program};
use crew_run::RunRecord;
use serde_json::json;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Blocks for as long as the notifier runs.
pub(super) fn send(
    context: &Context,
    record: &RunRecord,
    need: &Need,
    cancellation: &Cancellation,
) -> Result<(), String> {
    let invocation = match &context.config.notifications.command {
        Some(command) => {
            let mut event = json!({
                "version": 1,
                "ts": jiff::Timestamp::now(),
                "kind": need.kind,
                "taskId": record.task_id,
                "runId": record.run_id,
                "message": need.message,
                "hint": need.hint,
            });
            let outcome = record.outcome().map(|outcome| outcome.to_string());
            for (name, value) in [
                ("title", &record.title),
                ("url", &record.url),
                ("outcome", &outcome),
            ] {
                if let Some(value) = value {
                    event[name] = json!(value);
                }
            }
            Invocation::shell(command, &context.host_environment()).input(format!("{event}\n"))
        }
        None => match desktop(context, record, need) {
            Some(invocation) => invocation,
            None => return Ok(()),
        },
    };
    let output = invocation
        .directory(context.config.directory())
        .timeout(TIMEOUT)
        .output_limit(4096, Overflow::KeepEnd)
        .run(cancellation)
        .map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(format!(
        "the notifier failed ({}) {:?}; fix notifications.command, or set notifications.enabled to false",
        output.status,
        said.trim().lines().next_back().unwrap_or_default()
    ))
}

/// `None` on a machine with no desktop notifier.
fn desktop(context: &Context, record: &RunRecord, need: &Need) -> Option<Invocation> {
    let short = |text: &str| printable(text).chars().take(200).collect::<String>();
    let name = record.title.as_deref().unwrap_or(record.task_id.as_str());
    // The prefix also keeps a title that starts with `-` from being read as an option.
    let summary = format!("crew: {}", short(name));
    let body = short(&format!("{}: {}", record.task_id, need.message));
    if cfg!(target_os = "macos") {
        let script = "on run texts\ndisplay notification (item 2 of texts) with title (item 1 of texts)\nend run";
        let program = find_program("osascript", &context.environment)?;
        return Some(
            Invocation::new(program, &context.environment)
                .arguments(["-e", script, &summary, &body]),
        );
    }
    // notify-send reads backslash escapes in the body, and the desktop reads markup.
    let escapes = [("\\", "\\\\"), ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")];
    let body = (escapes.iter()).fold(body, |body, (from, to)| body.replace(from, to));
    let program = find_program("notify-send", &context.environment)?;
    Some(Invocation::new(program, &context.environment).arguments([
        "--app-name=crew",
        "--",
        &summary,
        &body,
    ]))
}
