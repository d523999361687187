//! Cursor's agent. It chooses its own chat id, which names a directory; it gives no signals.

use std::io;

use crate::agents::observation::Observation;
use crate::agents::preset::{Preparation, Preset, Provider, home_directory, result_text};
use crate::guarded::Directory;
use crate::variables::path;

pub(crate) static PRESET: Preset = Preset {
    name: "cursor",
    program: "cursor-agent",
    bundled: true,
    start: &[],
    resume: &[&["--resume", "{{sessionId}}"]],
    headless: &[&["-p", "--output-format", "json"]],
    options: &[&["--model", "{{model}}"], &["--trust"]],
    bypass: &[&["--force", "--sandbox", "disabled", "--approve-mcps"]],
    headless_access: |_, read_only| match read_only {
        true => &["--mode", "ask"],
        false => &[],
    },
    chooses_session_id: true,
    home_variable: "CURSOR_CONFIG_DIR",
    default_home: ".cursor",
    copied: &["cli-config.json", "mcp.json"],
    linked: &["commands", "rules", "skills"],
    login_file: None,
    provider: |_, _, _| Provider::new(&["*.cursor.sh", "cursor.com"], &["CURSOR_API_KEY"]),
    prepare,
    conversations,
    observe: |_| Observation::default(),
    transcripts: None,
    needless_hosts: &[],
    final_text: result_text,
};

/// The login lies outside the directory that can be moved, so it is read in place.
fn prepare(launch: &mut Preparation) -> io::Result<()> {
    let config = path(launch.environment, "XDG_CONFIG_HOME")
        .unwrap_or_else(|| home_directory(launch.environment).join(".config"));
    launch.readable.extend(config.join("cursor").canonicalize());
    Ok(())
}

fn conversations(cli_home: &Directory) -> Vec<String> {
    let mut ids = Vec::new();
    if let Ok(chats) = cli_home.child("chats") {
        chats.walk(1..=1, &mut |_, id| ids.push(id.to_owned()));
    }
    ids
}
