//! Runs the commands that prove a piece of work. `crew done` and the gated workflow both use it,
//! so "verified" means the same thing everywhere.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use crew_process::{Cancellation, Environment, Error, Invocation, Output, Overflow};
use serde::{Deserialize, Serialize};

use crate::clock::now;

/// How much of a command's output is kept: its end, where the failure is.
const OUTPUT_LIMIT: usize = 64_000;
/// The exit code of a command that ran out of time, as `timeout(1)` has it.
pub const TIMED_OUT: i32 = 124;
const COULD_NOT_RUN: i32 = 127;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandResult {
    pub command: String,
    pub exit_code: i32,
    /// Standard output and standard error, in the order in which they were printed.
    #[serde(default)]
    pub output: String,
    #[serde(default)]
    pub started_at: String,
    #[serde(default)]
    pub completed_at: String,
}

impl CommandResult {
    pub fn has_failed(&self) -> bool {
        self.exit_code != 0
    }

    /// The command and its exit code, as part of a sentence.
    pub fn ending(&self) -> String {
        format!("`{}` exited {}", self.command, self.exit_code)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VerificationStatus {
    #[default]
    NotRun,
    Passed,
    Failed,
}

impl VerificationStatus {
    /// No commands prove nothing, so they do not pass.
    pub fn of(results: &[CommandResult]) -> Self {
        if results.is_empty() {
            Self::NotRun
        } else if results.iter().all(|result| result.exit_code == 0) {
            Self::Passed
        } else {
            Self::Failed
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("verification was cancelled")]
pub struct Cancelled;

/// Runs every shell command in `directory`, in order, each through `runner`, which confines it.
///
/// A command that times out or cannot be started is a failed result that says why.
pub fn run(
    commands: &[String],
    directory: &Path,
    environment: &Environment,
    timeout: Duration,
    cancellation: &Cancellation,
    runner: impl Fn(Invocation, &Cancellation) -> Result<Output, Error>,
) -> Result<Vec<CommandResult>, Cancelled> {
    let run_one = |command: &String| {
        let started_at = now();
        // The command is a shell's whole script, so its syntax errors are captured as well.
        let invocation = Invocation::shell(r#"exec /bin/sh -c -- "$1" 2>&1"#, environment)
            .arguments(["sh", command])
            .directory(directory)
            .timeout(timeout)
            .output_limit(OUTPUT_LIMIT, Overflow::KeepEnd)
            .tethered();
        let (exit_code, output) = match runner(invocation, cancellation) {
            Ok(output) => {
                let by_signal = || 128 + output.status.signal().unwrap_or(0);
                let exit_code = output.status.code().unwrap_or_else(by_signal);
                (exit_code, [output.stdout, output.stderr].concat())
            }
            Err(Error::Cancelled { .. }) => return Err(Cancelled),
            Err(Error::TimedOut { stdout, stderr, .. }) => {
                let note = format!("\n[crew stopped this command after {timeout:?}]");
                (TIMED_OUT, [stdout, stderr, note.into_bytes()].concat())
            }
            Err(cause) => (COULD_NOT_RUN, cause.to_string().into_bytes()),
        };
        Ok(CommandResult {
            command: command.clone(),
            exit_code,
            output: end_of(&String::from_utf8_lossy(&output), OUTPUT_LIMIT).to_owned(),
            started_at,
            completed_at: now(),
        })
    };
    commands.iter().map(run_one).collect()
}

/// The failed commands with the end of their output, for whoever must fix them.
pub fn describe_failures(results: &[CommandResult]) -> String {
    const SHOWN: usize = 8_000;
    let failures = results.iter().filter(|result| result.has_failed());
    let described = failures.map(|result| match end_of(result.output.trim_end(), SHOWN) {
        "" => format!("{}, and printed nothing", result.ending()),
        output => format!("{}:\n{output}", result.ending()),
    });
    described.collect::<Vec<_>>().join("\n\n")
}

/// The last `limit` bytes of `text` at most, in whole characters.
pub fn end_of(text: &str, limit: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(limit))..]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::DEFAULT_TIMEOUT;

    fn verify(commands: &[&str], timeout: Duration) -> Vec<CommandResult> {
        let commands: Vec<_> = commands.iter().map(|&command| command.into()).collect();
        let environment = crew_process::current_environment();
        let runner = |invocation: Invocation, cancellation: &_| invocation.run(cancellation);
        let never = Cancellation::new();
        run(
            &commands,
            Path::new("/"),
            &environment,
            timeout,
            &never,
            runner,
        )
        .unwrap()
    }

    #[test]
    fn every_command_runs_and_keeps_its_exit_code_and_interleaved_output() {
        let commands = [
            "echo a; echo b >&2; echo c; exit 3",
            "pwd",
            "kill -9 $$",
            "fi",
        ];
        let results = verify(&commands, DEFAULT_TIMEOUT);
        let exit_codes: Vec<_> = results.iter().map(|result| result.exit_code).collect();
        assert_eq!(exit_codes, [3, 0, 137, 2]);
        assert_eq!(
            (&*results[0].output, &*results[1].output),
            ("a\nb\nc\n", "/\n")
        );
        assert!(results[3].output.contains("fi"));
        assert_eq!(VerificationStatus::of(&results), VerificationStatus::Failed);
        assert_eq!(
            VerificationStatus::of(&results[1..2]),
            VerificationStatus::Passed
        );
        assert_eq!(VerificationStatus::of(&[]), VerificationStatus::NotRun);
        assert!(
            describe_failures(&results)
                .starts_with("`echo a; echo b >&2; echo c; exit 3` exited 3:\na")
        );
        assert_eq!(
            describe_failures(&verify(&["false"], DEFAULT_TIMEOUT)),
            "`false` exited 1, and printed nothing"
        );
    }

    #[test]
    fn a_timeout_is_a_failure_that_says_so() {
        let results = verify(&["sleep 600"], Duration::from_millis(100));
        assert_eq!(results[0].exit_code, TIMED_OUT);
        assert!(
            results[0]
                .output
                .contains("stopped this command after 100ms")
        );
    }

    #[test]
    fn long_output_keeps_its_end_within_the_limit() {
        let results = verify(&["yes é | head -n 100000; echo last"], DEFAULT_TIMEOUT);
        assert!((OUTPUT_LIMIT - 4..=OUTPUT_LIMIT).contains(&results[0].output.len()));
        assert!(results[0].output.ends_with("é\nlast\n"));
    }
}
