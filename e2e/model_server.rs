//! A scripted model provider on loopback, and the means to run the real agent CLIs against it.
//!
//! It speaks just enough of the streaming Anthropic Messages API (Claude Code, pi) and OpenAI
//! Responses API (Codex) for a CLI to run one shell command and give a final answer.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Header, Response, Server};

/// The key that every CLI is given.
pub const MADE_UP_KEY: &str = "made-up-key-for-the-loopback-model";

/// Their names for the tool that runs a command. `exec` takes JavaScript.
const SHELL_TOOLS: [&str; 4] = ["Bash", "bash", "exec_command", "exec"];

/// One turn that a CLI asked for. Its side requests, such as for a title, are not shown.
#[derive(Clone, Debug)]
pub struct ModelRequest {
    pub model: String,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// The newest user message.
    pub text: String,
    /// The output of the command that was last replied with, if this request follows one.
    pub tool_result: Option<String>,
    /// The value of the authorization or key header.
    pub credential: String,
    /// The whole request, earlier turns included.
    pub body: Value,
}

impl ModelRequest {
    /// Whether these plain words are anywhere in the request: its instructions or any turn.
    pub fn holds(&self, words: &str) -> bool {
        self.body.to_string().contains(words)
    }
}

pub enum Reply {
    /// Ends the turn.
    Text(String),
    /// Has the CLI run a shell command, and ask again with its output.
    Shell(String),
    /// A status that the CLIs do not retry.
    Refusal(String),
    /// Status 500.
    ServerError,
    /// Status 429, for a usage limit that resets at this Unix time.
    Limit(i64),
}

/// Input that is neither read from a cache nor written to one, output, cache reads and cache writes.
type Tokens = [u64; 4];

#[derive(Default)]
struct State {
    requests: Vec<ModelRequest>,
    /// Percentages of the Anthropic and the OpenAI limit.
    usage: (u8, u8),
    /// One for each turn that was answered.
    tokens: Vec<Tokens>,
}

pub struct ModelServer {
    server: Arc<Server>,
    state: Arc<Mutex<State>>,
}

impl ModelServer {
    /// `script` is called on a thread of its own for each request, so it may block.
    pub fn start(script: impl Fn(&ModelRequest) -> Reply + Send + Sync + 'static) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").expect("a loopback port"));
        let state = Arc::new(Mutex::new(State::default()));
        let (listener, shared, script) = (server.clone(), state.clone(), Arc::new(script));
        std::thread::spawn(move || {
            for request in listener.incoming_requests() {
                let (state, script) = (shared.clone(), script.clone());
                std::thread::spawn(move || answer(request, &state, &*script));
            }
        });
        Self { server, state }
    }

    /// Runs what stands between `RUN<<` and `>>` in the newest message, then ends the turn.
    pub fn obedient() -> Self {
        Self::start(|request| {
            let command = request.text.rsplit_once("RUN<<");
            match command.and_then(|(_, rest)| rest.split_once(">>")) {
                Some((command, _)) if request.tool_result.is_none() => Reply::Shell(command.into()),
                _ => Reply::Text("That is all.".into()),
            }
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    pub fn requests(&self) -> Vec<ModelRequest> {
        self.state.lock().unwrap().requests.clone()
    }

    /// The sum over all turns, in the shape of a run's `usage`. Side requests are free.
    pub fn usage_sent(&self) -> Value {
        let tokens = &self.state.lock().unwrap().tokens;
        let sum = |kind: usize| tokens.iter().map(|turn| turn[kind]).sum::<u64>();
        json!({
            "inputTokens": sum(0), "outputTokens": sum(1),
            "cacheReadTokens": sum(2), "cacheWriteTokens": sum(3),
        })
    }

    /// What later replies say has been used of each provider's limit, which resets in an hour.
    pub fn set_usage(&self, anthropic_percentage: u8, openai_percentage: u8) {
        self.state.lock().unwrap().usage = (anthropic_percentage, openai_percentage);
    }

    /// Writes each CLI's own config under a fresh `home`, and returns the variables that they need
    /// besides `HOME` and a `PATH` with [`agent_directories`]. No CLI retries an error by itself.
    pub fn point_agents_here(&self, home: &Path) -> Vec<(&'static str, String)> {
        let url = self.url();
        let codex = format!(
            "model_provider = \"loopback\"\nanalytics.enabled = false\n\n\
             [model_providers.loopback]\nname = \"Loopback\"\nbase_url = \"{url}/v1\"\n\
             env_key = \"LOOPBACK_API_KEY\"\nrequest_max_retries = 0\nstream_max_retries = 0\n"
        );
        let cost = json!({ "input": 3, "output": 15, "cacheRead": 1, "cacheWrite": 4 });
        let models = json!({ "providers": { "loopback": {
            "baseUrl": url,
            "api": "anthropic-messages",
            "apiKey": "$LOOPBACK_API_KEY",
            "models": [{ "id": "first", "cost": cost }, { "id": "second", "reasoning": true }],
        } } });
        let settings = json!({
            "defaultProvider": "loopback", "defaultModel": "first", "retry": { "enabled": false },
        });
        for (file, content) in [
            (".codex/config.toml", codex),
            (".pi/agent/models.json", models.to_string()),
            (".pi/agent/settings.json", settings.to_string()),
        ] {
            let file = home.join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, content).unwrap();
        }
        vec![
            ("ANTHROPIC_BASE_URL", url),
            ("CLAUDE_CODE_OAUTH_TOKEN", MADE_UP_KEY.into()),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
            ("CLAUDE_CODE_MAX_RETRIES", "0".into()),
            ("LOOPBACK_API_KEY", MADE_UP_KEY.into()),
            ("PI_OFFLINE", "1".into()),
            ("PI_TELEMETRY", "0".into()),
        ]
    }
}

impl Drop for ModelServer {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

/// A `bin` directory that `scripts/install-agents.sh` made: `agents`, `gitea`, `node`, `uv` or `zellij`.
pub fn test_tool(name: &str) -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(
        || std::env::home_dir().expect("HOME").join(".cache"),
        PathBuf::from,
    );
    let directory = cache.join("groundcrew-test-tools").join(name).join("bin");
    assert!(directory.is_dir(), "run scripts/install-agents.sh first");
    directory
}

/// What `PATH` needs, ahead of the system's directories, for `claude`, `codex` and `pi`.
pub fn agent_directories() -> [PathBuf; 2] {
    [test_tool("agents"), test_tool("node")]
}

/// Runs the body of the calling test where the only network is loopback, by starting the test again
/// in a new network namespace.
pub fn with_only_loopback(body: impl FnOnce()) {
    const INSIDE: &str = "CREW_E2E_ONLY_LOOPBACK";
    if std::env::var_os(INSIDE).is_some() {
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        assert!(routes.lines().count() <= 1, "a route leads out:\n{routes}");
        return body();
    }
    let test = std::thread::current();
    // No `--proc`: it covers parts of /proc, and crew's own sandbox could then not mount one.
    let output = Command::new("bwrap")
        .args(["--dev-bind", "/", "/"])
        .args(["--unshare-net", "--die-with-parent"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", test.name().expect("a test's own thread")])
        .env(INSIDE, "1")
        .output()
        .expect("bubblewrap");
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && printed.contains(" 1 passed"),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn answer(
    mut http: tiny_http::Request,
    state: &Mutex<State>,
    script: &dyn Fn(&ModelRequest) -> Reply,
) {
    let path = http.url().split('?').next().unwrap_or_default().to_owned();
    let anthropic = path.ends_with("/messages");
    let body = serde_json::from_reader::<_, Value>(http.as_reader());
    let (Ok(body), true) = (body, anthropic || path.ends_with("/responses")) else {
        let _ = http.respond(Response::from_string("{}").with_status_code(404));
        return;
    };
    let credential = http
        .headers()
        .iter()
        .find(|header| header.field.equiv("authorization") || header.field.equiv("x-api-key"));
    let request = parse(body, credential.map_or("", |header| header.value.as_str()));
    let is_side = request.tools.is_empty() || request.text.starts_with("Generate a concise");
    let reply = if is_side {
        Reply::Text("A title".into())
    } else {
        state.lock().unwrap().requests.push(request.clone());
        script(&request)
    };
    let (command, text) = match &reply {
        Reply::Shell(command) => (Some(command.as_str()), ""),
        Reply::Text(text) => (None, text.as_str()),
        failure => return drop(http.respond(error_response(failure, anthropic))),
    };
    let mut tokens = Tokens::default();
    if !is_side {
        tokens = tokens.map(|_| fastrand::u64(1..1000));
        state.lock().unwrap().tokens.push(tokens);
    }
    let events = match anthropic {
        true => anthropic_events(&request, command, text, tokens),
        false => openai_events(&request, command, text, tokens),
    };
    let stream: String = events
        .iter()
        .map(|event| {
            format!(
                "event: {}\ndata: {event}\n\n",
                event["type"].as_str().unwrap()
            )
        })
        .collect();
    let (anthropic_usage, openai_usage) = state.lock().unwrap().usage;
    let fraction = (f64::from(anthropic_usage) / 100.0).to_string();
    let reset = (jiff::Timestamp::now().as_second() + 3600).to_string();
    let mut response = Response::from_data(stream);
    for (name, value) in [
        ("content-type", "text/event-stream"),
        ("anthropic-ratelimit-unified-status", "allowed"),
        ("anthropic-ratelimit-unified-5h-utilization", &fraction),
        ("anthropic-ratelimit-unified-5h-reset", &reset),
        ("x-codex-primary-used-percent", &openai_usage.to_string()),
        ("x-codex-primary-window-minutes", "300"),
        ("x-codex-primary-reset-at", &reset),
    ] {
        response.add_header(header(name, value));
    }
    let _ = http.respond(response);
}

fn header(name: &str, value: &str) -> Header {
    Header::from_bytes(name, value).unwrap()
}

fn error_response(failure: &Reply, anthropic: bool) -> Response<std::io::Cursor<Vec<u8>>> {
    let (status, kind, message) = match failure {
        Reply::Refusal(message) => (400, "invalid_request_error", message.as_str()),
        Reply::Limit(_) if anthropic => (429, "rate_limit_error", "Please try again later"),
        Reply::Limit(_) => (429, "usage_limit_reached", "The limit has been reached"),
        _ => (500, "api_error", "Internal server error"),
    };
    let body = json!({ "type": "error", "error": { "type": kind, "message": message } });
    let mut response = Response::from_string(body.to_string()).with_status_code(status);
    response.add_header(header("content-type", "application/json"));
    if let Reply::Limit(reset) = failure {
        for (name, value) in [
            ("anthropic-ratelimit-unified-status", "rejected"),
            ("anthropic-ratelimit-unified-reset", &reset.to_string()),
            (
                "anthropic-ratelimit-unified-representative-claim",
                "five_hour",
            ),
            ("x-codex-primary-used-percent", "100"),
            ("x-codex-primary-window-minutes", "300"),
            ("x-codex-primary-reset-at", &reset.to_string()),
        ] {
            if name.starts_with("anthropic") == anthropic {
                response.add_header(header(name, value));
            }
        }
    }
    response
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Content is a string, or blocks of which some hold text.
fn text_of(content: &Value) -> String {
    let blocks = list(content).iter().map(|block| &block["text"]);
    let texts: Vec<_> = blocks.chain([content]).filter_map(Value::as_str).collect();
    texts.join("\n")
}

fn parse(body: Value, credential: &str) -> ModelRequest {
    let turns = [list(&body["messages"]), list(&body["input"])].concat();
    // Codex may offer its tools in a turn, and in groups.
    let offers = turns
        .iter()
        .chain([&body])
        .flat_map(|part| list(&part["tools"]));
    let tools = offers
        .flat_map(|tool| list(&tool["tools"]).iter().chain([tool]))
        .filter_map(|tool| tool["name"].as_str().map(str::to_owned))
        .collect();
    let (mut text, mut tool_result) = (String::new(), None);
    for turn in turns.iter().rev() {
        let content = &turn["content"];
        let result = list(content)
            .iter()
            .find(|block| block["type"] == "tool_result");
        if let Some(output) = result.map(|block| &block["content"]).or(turn.get("output")) {
            tool_result.get_or_insert_with(|| text_of(output));
        } else if turn["role"] == "user" {
            text = text_of(content);
            break;
        }
    }
    ModelRequest {
        model: text_of(&body["model"]),
        tools,
        text,
        tool_result,
        credential: credential.to_owned(),
        body,
    }
}

fn shell_tool(request: &ModelRequest) -> &'static str {
    let mut known = SHELL_TOOLS.into_iter();
    // Naming one that is not on offer lets a test see the CLI refuse it.
    known
        .find(|name| request.tools.iter().any(|tool| tool == name))
        .unwrap_or(SHELL_TOOLS[0])
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:032x}", fastrand::u128(..))
}

/// The answer is `command` if there is one, and otherwise `text`.
fn anthropic_events(
    request: &ModelRequest,
    command: Option<&str>,
    text: &str,
    [input, output, read, written]: Tokens,
) -> Vec<Value> {
    let (block, delta, stop_reason) = match command {
        Some(command) => (
            json!({ "type": "tool_use", "id": new_id("toolu"), "name": shell_tool(request), "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": json!({ "command": command }).to_string() }),
            "tool_use",
        ),
        None => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": text }),
            "end_turn",
        ),
    };
    let usage = json!({
        "input_tokens": input, "output_tokens": output,
        "cache_read_input_tokens": read, "cache_creation_input_tokens": written,
    });
    let message = json!({
        "id": new_id("msg"), "type": "message", "role": "assistant",
        "model": request.model, "content": [], "usage": usage,
    });
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}

fn openai_events(
    request: &ModelRequest,
    command: Option<&str>,
    text: &str,
    [input, output, read, written]: Tokens,
) -> Vec<Value> {
    let item = match (command, shell_tool(request)) {
        (Some(command), "exec") => json!({
            "type": "custom_tool_call", "call_id": new_id("call"), "name": "exec",
            "input": format!("text(await tools.exec_command({}))", json!({ "cmd": command })),
        }),
        (Some(command), name) => json!({
            "type": "function_call", "call_id": new_id("call"), "name": name,
            "arguments": json!({ "cmd": command }).to_string(),
        }),
        (None, _) => json!({
            "type": "message", "id": new_id("msg"), "role": "assistant",
            "content": [{ "type": "output_text", "text": text }],
        }),
    };
    let id = new_id("resp");
    // This API counts what is cached as part of the input.
    let input = input + read + written;
    let usage = json!({
        "input_tokens": input, "output_tokens": output, "total_tokens": input + output,
        "input_tokens_details": { "cached_tokens": read, "cache_write_tokens": written },
    });
    vec![
        json!({ "type": "response.created", "response": { "id": id } }),
        json!({ "type": "response.output_item.done", "output_index": 0, "item": item }),
        json!({ "type": "response.completed", "response": { "id": id, "usage": usage } }),
    ]
}
