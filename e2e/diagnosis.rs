//! What a failed scenario prints, since its directory is about to go.

use crate::Scenario;
use std::path::{Path, PathBuf};

const LINES: usize = 60;

impl Scenario {
    /// The ends of the log, state files, source journals, background output and screens.
    pub fn diagnosis(&self) -> String {
        let state = self.state_directory();
        let mut files = vec![self.log_file(), state.join("dispatch.json")];
        files.push(state.join("task-memory.json"));
        files.extend(entries(&state.join("runs")));
        files.extend(entries(&state.join("writebacks")));
        let scratches = entries(&state.join("source-scratch"));
        files.extend(scratches.iter().map(|path| path.join("journal.jsonl")));
        files.extend(entries(self.root()).into_iter().filter(|path| {
            path.extension()
                .is_some_and(|kind| kind == "stdout" || kind == "stderr")
        }));

        let mut report = String::new();
        for file in files {
            let mut content = std::fs::read_to_string(&file).unwrap_or_default();
            if let Ok(value) = serde_json::from_str::<serde_json::Value>(&content) {
                content = value.to_string();
            }
            report += &section(&crate::text(&file), &content);
        }
        let tmux = self.tmux();
        for session in tmux.sessions() {
            report += &section(&format!("screen of {session}"), &tmux.screen(&session));
        }
        report
    }
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let found = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = found.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn section(title: &str, content: &str) -> String {
    let lines: Vec<_> = content.trim_end().lines().collect();
    if lines.is_empty() {
        return String::new();
    }
    let end = lines[lines.len().saturating_sub(LINES)..].iter();
    let body: String = end.map(|line| format!("{line:.1500}\n")).collect();
    format!("=== {title}\n{body}")
}
