//! `crew workflow serve`, as the official TypeScript SDK sees it.

use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use crew_e2e::model_server::test_tool;
use crew_e2e::*;

pub struct Client {
    relay: Child,
    transcript: PathBuf,
    cwd: PathBuf,
    sent: Cell<u64>,
    /// The server's `pid` and `tools`.
    pub greeting: Value,
}

impl Client {
    /// `name` is what the client calls itself.
    pub fn connect(scenario: &Scenario, name: &str, repo: &Repo) -> Self {
        let node = test_tool("node");
        let modules = node.join("../../mcp-client/node_modules");
        assert!(modules.is_dir(), "run scripts/install-mcp-client.sh first");
        let transcript = scenario.root().join(format!("mcp-{}", fastrand::u32(..)));
        let mut command = scenario.command(node.join("node"));
        command.arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/workflow/relay.cjs"
        ));
        command
            .arg(name)
            .arg(crew_binary())
            .args(["workflow", "serve", "--stdio"]);
        command
            .env("NODE_PATH", modules)
            .stdin(Stdio::piped())
            .stdout(File::create(&transcript).unwrap());
        let relay = command
            .stderr(File::create(transcript.with_extension("errors")).unwrap())
            .spawn()
            .unwrap();
        let mut client = Self {
            relay,
            transcript,
            cwd: repo.path.clone(),
            sent: Cell::new(0),
            greeting: Value::Null,
        };
        client.greeting = client.wait_for("the MCP handshake", |line| line["tools"].is_array());
        client
    }

    #[track_caller]
    fn wait_for(&self, what: &str, is_it: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            let lines = read_json_lines(&self.transcript);
            assert!(
                lines.iter().all(|line| line["protocolError"].is_null()),
                "{lines:?}"
            );
            lines.into_iter().find(&is_it)
        })
    }

    /// Calls `devcrew_<tool>` in the repository, without waiting.
    pub fn send(&self, tool: &str, mut arguments: Value) -> u64 {
        self.sent.update(|count| count + 1);
        if arguments.get("cwd").is_none() {
            arguments["cwd"] = json!(self.cwd);
        }
        let request = json!({"id": self.sent.get(), "name": format!("devcrew_{tool}"), "arguments": arguments});
        writeln!(self.relay.stdin.as_ref().unwrap(), "{request}").unwrap();
        self.sent.get()
    }

    #[track_caller]
    pub fn result(&self, id: u64) -> Value {
        self.wait_for("a tool's result", |line| {
            line["id"] == id && line["result"].is_object()
        })["result"]
            .take()
    }

    #[track_caller]
    pub fn wait_for_progress(&self, id: u64, message: &str) {
        self.wait_for(message, |line| {
            line["id"] == id && line["progress"]["message"] == message
        });
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.result(self.send(tool, arguments))
    }

    /// The state after a call that must succeed.
    #[track_caller]
    pub fn state(&self, tool: &str, arguments: Value) -> Value {
        let result = self.call(tool, arguments);
        assert!(
            result["structuredContent"]["state"].is_object(),
            "{tool}: {result}"
        );
        result["structuredContent"]["state"].clone()
    }

    /// The message of a call that must fail.
    #[track_caller]
    pub fn error(&self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments);
        assert_eq!(result["isError"], true, "{tool}: {result}");
        result["structuredContent"]["error"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Waiting closes the relay's input, and so the server's.
        let _ = self.relay.wait();
    }
}
