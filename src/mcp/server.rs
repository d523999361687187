//! The MCP server. Its tool names, arguments and results are DevCrew's.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use crew_actors::workflow::Change;
use crew_workflow::{
    Artifact, Backend, Command, ExecutionMode, ExecutionPolicy, Gate, Host, Mode, RunId, Start,
};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    JsonObject, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam,
    ServerCapabilities, ServerConfig, Tool, ToolAnnotations, object,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::call::{Call, CallResult, Caller};

/// Progress is repeated this often, since clients restart their timeout when they hear of some.
const HEARTBEAT: Duration = Duration::from_secs(5);

const INSTRUCTIONS: &str = "Takes a request through a product manager, an architect, an implementer and a tester. \
After each call, act on state.status. ready: call devcrew_continue. awaiting_approval: show the user the \
document (devcrew_artifact), then pass on their decision. awaiting_input: put pendingQuestions or the latest \
feedback to the user, then pass on their answer. awaiting_execution: follow executionInstruction, then call \
devcrew_complete_execution. Only the user may approve, reject, answer or waive; never do so on your own. \
A role goes on working if a call times out: ask devcrew_status.";

/// Serves until the client closes its end.
pub async fn serve(caller: Arc<Caller>) -> anyhow::Result<()> {
    Server(caller)
        .serve(rmcp::transport::stdio())
        .await?
        .waiting()
        .await?;
    Ok(())
}

struct Server(Arc<Caller>);

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("crew", crew_control::VERSION))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = self.call(request, &context).await.unwrap_or_else(|error| {
            let mut result = CallToolResult::error(vec![ContentBlock::text(error.to_string())]);
            result.structured_content = Some(json!({"error": error.to_string()}));
            result
        });
        Ok(result.into())
    }
}

impl Server {
    async fn call(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> anyhow::Result<CallToolResult> {
        let arguments = Arguments(request.arguments.unwrap_or_default());
        let client = context.client_info().map(|client| client.name);
        let call = self.read(&request.name, &arguments, &client.unwrap_or_default())?;
        let is_start = matches!(call, Call::Change(Change::Start(_)));
        let cwd: PathBuf = arguments.get("cwd")?;
        let (progress, mut steps) = tokio::sync::mpsc::unbounded_channel();
        let report = async {
            let (mut count, mut step) = (0.0, None);
            while let Some(token) = context.meta.get_progress_token() {
                match tokio::time::timeout(HEARTBEAT, steps.recv()).await {
                    Ok(None) => break,
                    Ok(next) => step = next,
                    Err(_) => {}
                }
                count += 1.0;
                let mut notification = ProgressNotificationParam::new(token, count);
                notification.message.clone_from(&step);
                let _ = context.peer.notify_progress(notification).await;
            }
        };
        let returned = tokio::join!(self.0.call(&cwd, call, progress), report).0?;
        let mut text = returned.text();
        if is_start
            && let CallResult::Run(run) = &returned
            && let Some(document) = run.artifacts.get(&Artifact::Requirements)
        {
            text += &format!(". Review {}", document.display());
        }
        let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
        result.structured_content = Some(returned.structured()?);
        Ok(result)
    }

    fn read(&self, tool: &str, arguments: &Arguments, client: &str) -> anyhow::Result<Call> {
        let run_id = || arguments.optional::<RunId>("runId");
        let command = match tool {
            "devcrew_start" => {
                return Ok(Call::Change(Change::Start(Start {
                    run_id: RunId::generate(),
                    mode: arguments.get("mode")?,
                    request: arguments.get("request")?,
                    host: self.0.host(arguments.optional("host")?, client),
                    backend: arguments.optional("backend")?,
                    execution_mode: arguments.optional("executionMode")?,
                    execution_policy: arguments.get_or_default("executionPolicy")?,
                })));
            }
            "devcrew_status" => return Ok(Call::Status(run_id()?)),
            "devcrew_artifact" => return Ok(Call::Artifact(run_id()?, arguments.get("name")?)),
            "devcrew_recover" => return Ok(Call::Recover(run_id()?)),
            "devcrew_continue" => Command::Continue,
            "devcrew_answer" => Command::Answer {
                answer: arguments.get("answer")?,
            },
            "devcrew_approve" => Command::Approve {
                gate: arguments.get("gate")?,
                note: arguments.get("note")?,
            },
            "devcrew_reject" => Command::Reject {
                gate: arguments.get("gate")?,
                feedback: arguments.get("feedback")?,
            },
            "devcrew_complete_execution" => Command::CompleteExecution {
                summary: arguments.get("summary")?,
                verification: arguments.get_or_default("verification")?,
            },
            "devcrew_waive_verification" => Command::Waive {
                reason: arguments.get("reason")?,
            },
            "devcrew_abort" => Command::Abort {
                reason: arguments.get("reason")?,
            },
            _ => bail!("there is no tool named {tool}"),
        };
        Ok(Call::Change(Change::Command(run_id()?, command)))
    }
}

struct Arguments(JsonObject);

impl Arguments {
    fn get<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<T> {
        let value = self.0.get(name).unwrap_or(&Value::Null);
        T::deserialize(value).map_err(|cause| match value {
            Value::Null => anyhow!("{name} is required"),
            _ => anyhow!("{name}: {cause}"),
        })
    }

    /// Clients send an empty string for an argument that they mean to leave out.
    fn optional<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        match self.0.get(name).and_then(Value::as_str) {
            Some(text) if text.trim().is_empty() => Ok(None),
            _ => self.get(name),
        }
    }

    fn get_or_default<T: DeserializeOwned + Default>(&self, name: &str) -> anyhow::Result<T> {
        self.optional(name).map(Option::unwrap_or_default)
    }
}

fn tools() -> Vec<Tool> {
    let text = |description: &str| json!({"type": "string", "description": description});
    let word = |words: Value| json!({"type": "string", "enum": words});
    let gate = word(json!(Gate::ALL));
    let results = json!({"type": "array", "description": "Commands that you ran. A failure closes the testing gate; a pass opens nothing", "items": {
        "type": "object",
        "required": ["command", "exitCode"],
        "properties": {
            "command": {"type": "string"}, "exitCode": {"type": "integer"}, "output": {"type": "string"},
            "startedAt": {"type": "string"}, "completedAt": {"type": "string"},
        },
    }});
    // A name that ends in `?` is optional.
    let table = [
        (
            "start",
            "Start a run, make it the active one, and have the product manager write the requirements",
            json!({
                "mode": word(json!(Mode::ALL)),
                "request": text("What is wanted, in the user's words"),
                "host?": word(json!(Host::ALL)),
                "backend?": word(json!([Backend::Codex, Backend::Claude, Backend::Local])),
                "executionMode?": word(json!(ExecutionMode::ALL)),
                "executionPolicy?": word(json!(ExecutionPolicy::ALL)),
            }),
        ),
        (
            "status",
            "Show a run's state, even while a role works",
            json!({}),
        ),
        (
            "continue",
            "Run the next phase of a run that is ready",
            json!({}),
        ),
        (
            "answer",
            "Pass on the user's answer to questions, a rejection or a failure",
            json!({"answer": text("The user's answer")}),
        ),
        (
            "approve",
            "Pass on the user's approval of the pending gate. Approving testing in apply mode changes their checkout",
            json!({"gate": gate, "note?": text("For the next roles")}),
        ),
        (
            "reject",
            "Pass on the user's rejection of the pending gate",
            json!({"gate": gate, "feedback": text("What must change")}),
        ),
        (
            "complete_execution",
            "Report that you have carried out executionInstruction",
            json!({"summary": text("What you did"), "verification?": results}),
        ),
        (
            "waive_verification",
            "Pass on the user's decision to accept work whose verification failed or did not run",
            json!({"reason": text("The user's reason")}),
        ),
        (
            "abort",
            "Stop a run and any role, archive its changes and remove its worktree",
            json!({"reason": text("Why")}),
        ),
        (
            "recover",
            "Remove a stale lock and, given a run that has ended, its leftover worktree",
            json!({}),
        ),
        (
            "artifact",
            "Read one of a run's documents",
            json!({"name": word(json!(Artifact::ALL))}),
        ),
    ];
    let tool = |(name, description, own): (&str, &'static str, Value)| {
        let mut fields =
            JsonObject::from_iter([("cwd".into(), text("The absolute path of the repository"))]);
        if name != "start" {
            let default = if name == "recover" {
                "none"
            } else {
                "the active run"
            };
            fields.insert("runId?".into(), text(&format!("Default: {default}")));
        }
        fields.extend(object(own));
        let required: Vec<_> = fields.keys().filter(|key| !key.ends_with('?')).collect();
        let properties: JsonObject = fields
            .iter()
            .map(|(key, schema)| (key.replace('?', ""), schema.clone()))
            .collect();
        let schema = json!({"type": "object", "properties": properties, "required": required});
        let annotations = ToolAnnotations::new().read_only(matches!(name, "status" | "artifact"));
        Tool::new(format!("devcrew_{name}"), description, object(schema))
            .with_annotations(annotations)
    };
    table.into_iter().map(tool).collect()
}
