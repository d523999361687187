//! Counting tokens in transcripts, which repeat themselves and which the agent can write.

use std::io::Write;

use crew_session::Ledger;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Machine;

fn append(machine: &Machine, name: &str, text: impl ToString) {
    let file = machine.path("run").join(name);
    std::fs::create_dir_all(machine.path("run/crew")).unwrap();
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    let file = std::fs::File::options()
        .create(true)
        .append(true)
        .open(file);
    file.unwrap()
        .write_all(text.to_string().as_bytes())
        .unwrap();
}

fn line(mut fields: Value) -> String {
    fields["timestamp"] = json!("2026-01-01T00:00:00Z");
    format!("{fields}\n")
}

fn claude(id: &str, output: u64, text: &str) -> String {
    let usage = json!({"input_tokens": 100, "output_tokens": output});
    let message = json!({"id": id, "usage": usage, "content": [{"type": "text", "text": text}]});
    line(json!({"type": "assistant", "message": message}))
}

fn ledger(machine: &Machine) -> Ledger {
    Ledger::update(&machine.path("ledger.json"), &machine.path("run"))
}

fn usage(machine: &Machine) -> Value {
    json!(ledger(machine).usage_since(Timestamp::MIN))
}

#[test]
fn a_response_counts_once_however_it_is_repeated_split_or_replayed() {
    let (machine, main) = (Machine::new(), "claude/projects/p/main.jsonl");
    let tokens = || {
        ledger(&machine)
            .usage_since(Timestamp::MIN)
            .unwrap()
            .tokens()
    };
    append(&machine, main, claude("a", 1, "First"));
    let larger = claude("a", 7, "Second");
    let (begun, rest) = larger.split_at(30);
    append(&machine, main, begun);
    assert_eq!(tokens(), 101);
    append(&machine, main, rest);
    assert_eq!(tokens(), 107);

    let subagent = claude("a", 7, "Replayed") + &claude("b", 3, "A subagent's");
    append(
        &machine,
        "claude/projects/p/main/subagents/one.jsonl",
        subagent,
    );
    assert_eq!(tokens(), 210);
    assert_eq!(ledger(&machine).last_words.unwrap(), "Second");

    machine.write("ledger.json", "damaged");
    assert_eq!(tokens(), 210);
    machine.write(&format!("run/{main}"), claude("c", 0, "Anew"));
    assert_eq!(tokens(), 310, "emptying a transcript takes nothing back");
}

#[test]
fn codex_counts_what_was_cached_once_and_ignores_its_running_totals() {
    let machine = Machine::new();
    let counts = json!({
        "input_tokens": 123, "cached_input_tokens": 20, "cache_write_input_tokens": 3,
        "output_tokens": 7, "reasoning_output_tokens": 5,
    });
    let record =
        json!({"type": "token_usage_record", "payload": {"response_id": "r", "usage": counts}});
    let total = json!({"type": "event_msg", "payload": {"type": "token_count", "info": {"total_token_usage": counts}}});
    for name in ["first", "fork"] {
        let lines = line(record.clone()) + &line(total.clone());
        append(
            &machine,
            &format!("codex/sessions/2026/01/01/{name}.jsonl"),
            lines,
        );
    }
    let expected = json!({"inputTokens": 100, "outputTokens": 7, "cacheReadTokens": 20, "cacheWriteTokens": 3});
    assert_eq!(usage(&machine), expected);
}

#[test]
fn pi_counts_its_summaries_too_and_claude_its_running_cost() {
    let machine = Machine::new();
    let counts = json!({"input": 10, "cost": {"total": 0.25}});
    let message = line(json!({"id": "a", "message": {"role": "assistant", "usage": counts}}));
    let summary = line(json!({"id": "b", "type": "compaction", "usage": counts}));
    append(&machine, "pi/sessions/one.jsonl", message + &summary);
    assert_eq!(usage(&machine)["inputTokens"], 20);

    append(&machine, "claude/projects/p/main.jsonl", "");
    // The third total is lower, as after a kill.
    for (total, expected) in [(1.0, 1.5), (3.0, 3.5), (2.0, 3.5), (2.5, 4.0)] {
        let report = json!({"session_id": crate::SESSION_ID, "cost": {"total_cost_usd": total}});
        machine.write("run/crew/cost.json", report);
        assert_eq!(usage(&machine)["dollars"], expected);
    }
}

#[test]
fn links_pipes_and_endless_lines_are_passed_over() {
    let machine = Machine::new();
    append(
        &machine,
        "claude/projects/p/long.jsonl",
        "x".repeat(17 << 20) + "\n",
    );
    append(
        &machine,
        "claude/projects/p/long.jsonl",
        claude("a", 1, "After it"),
    );
    let elsewhere = machine.write("elsewhere.jsonl", claude("b", 1, "A secret"));
    std::os::unix::fs::symlink(elsewhere, machine.path("run/claude/projects/p/z.jsonl")).unwrap();
    let pipe = machine.path("run/claude/projects/p/pipe.jsonl");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(usage(&machine)["inputTokens"], 100);
    assert_eq!(ledger(&machine).last_words.unwrap(), "After it");
}

#[test]
fn one_update_reads_only_so_much() {
    let machine = Machine::new();
    append(&machine, "claude/projects/p/a.jsonl", "");
    let sparse = std::fs::File::create(machine.path("run/claude/projects/p/a.jsonl"));
    sparse.unwrap().set_len(100 << 20).unwrap();
    append(
        &machine,
        "claude/projects/p/b.jsonl",
        claude("a", 1, "Later"),
    );
    assert_eq!(usage(&machine), Value::Null);
    assert_eq!(usage(&machine)["inputTokens"], 100);
}
