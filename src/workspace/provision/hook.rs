//! Runs the `prepareWorktree` hook, and shows what it is doing meanwhile.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crew_durable::fault_point;
use crew_process::{Environment, Overflow};

use crate::inspect::presence;
use crate::settings::bare_name;
use crate::{Error, Hook, HookEnd, Trust, Workspaces, Worktree, git};

pub(super) const OUTPUT_BYTES: usize = 16 << 10;
const OUTPUT_LINES: usize = 20;
const LINE_LENGTH: usize = 200;

/// The last line of the hook that is running for `repo` in a workspace. It is not yet safe for a terminal.
pub fn hook_line(workspace_directory: &Path, repo: &str) -> Option<String> {
    let line = fs::read_to_string(line_file(workspace_directory, repo)).ok();
    line.filter(|line| !line.is_empty())
}

/// By the repo's bare name, which is all that a task may have given.
pub(super) fn line_file(workspace_directory: &Path, repo: &str) -> PathBuf {
    let worktree = Worktree {
        repo: bare_name(repo).into(),
        workspace_directory: workspace_directory.into(),
        ..Worktree::default()
    };
    worktree.beside_workspace("hook")
}

/// A progress bar redraws its line after a carriage return.
fn last_line(printed: &[u8]) -> String {
    let mut lines = printed.rsplit(|byte| b"\r\n".contains(byte));
    let line = lines.find(|line| !line.trim_ascii().is_empty());
    let line = plain_text(line.unwrap_or_default());
    line.trim().chars().take(LINE_LENGTH).collect()
}

fn plain_text(printed: &[u8]) -> String {
    console::strip_ansi_codes(&git::text(printed)).into_owned()
}

impl Workspaces {
    /// Says whether there was a hook to run.
    pub(crate) fn run_hook(
        &self,
        worktree: &Worktree,
        variables: &Environment,
        trust: Trust,
    ) -> Result<bool, Error> {
        let hook = self.repository_settings(worktree)?.prepare_worktree;
        let Some(command) = hook.filter(|command| !command.trim().is_empty()) else {
            return Ok(false);
        };
        presence::open(worktree)?;
        let repo = &worktree.repo;
        tracing::debug!(
            module = "workspace",
            event = "hook_started",
            repo,
            "Preparing {repo}"
        );
        let file = line_file(&worktree.workspace_directory, repo);
        let shown_in = file.clone();
        let mut invocation = git::program("/bin/sh", &self.settings.confined_environment)
            // One stream, so that its last lines read in the order they were printed.
            .arguments(["-c", &format!("exec 2>&1; {command}")])
            .directory(&worktree.path)
            .timeout(self.settings.hook_timeout)
            .output_limit(OUTPUT_BYTES, Overflow::KeepEnd)
            .tethered();
        invocation.environment.extend(variables.clone());
        invocation.on_output = Some(Arc::new(move |printed| {
            let _ = fs::write(&shown_in, last_line(printed));
        }));
        let hook = Hook {
            invocation,
            worktree,
            trust,
        };
        let HookEnd { ran, advice } = self.runner.run_hook(hook, &self.cancellation);
        let _ = fs::remove_file(file);
        fault_point("worktree_hook_ran");
        let usual_advice = match ran {
            Ok(_) => "Fix the hook",
            Err(_) => "Fix the hook or raise that limit",
        };
        let (status, printed) = match ran {
            Ok(output) if output.status.success() => return Ok(true),
            Ok(output) => (output.status.to_string(), [output.stdout, output.stderr]),
            Err(crew_process::Error::TimedOut {
                timeout,
                stdout,
                stderr,
                ..
            }) => (
                format!("stopped after {timeout:?}, which is workspace.hookTimeoutMilliseconds"),
                [stdout, stderr],
            ),
            Err(cause) => {
                let action = format!("finish the prepareWorktree hook of {repo}");
                return Err(Error::NotRun {
                    action,
                    cause: cause.to_string(),
                });
            }
        };
        let printed = plain_text(&printed.concat());
        let skipped = printed.lines().count().saturating_sub(OUTPUT_LINES);
        let last_lines = printed.lines().skip(skipped);
        Err(Error::Hook {
            repo: repo.clone(),
            command,
            status,
            advice: advice.unwrap_or_else(|| usual_advice.into()),
            output: last_lines.flat_map(|line| ["\n  ", line]).collect(),
        })
    }
}
