//! Running programs, and asserting on what they said.

use crate::{patience, read, text, wait_for};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use std::fmt;
use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

/// The binary under test.
pub fn crew_binary() -> PathBuf {
    let binary = std::env::var_os("CREW_E2E_BINARY").map_or_else(|| built("crew"), PathBuf::from);
    binary.canonicalize().unwrap_or_else(|_| {
        panic!(
            "there is no crew at {}: run `cargo build -p groundcrew`, or set CREW_E2E_BINARY",
            text(&binary)
        )
    })
}

/// A program in `target/<profile>`, which is above the `deps` that holds this test.
pub(crate) fn built(name: &str) -> PathBuf {
    let own = std::env::current_exe().expect("the test's own path");
    let mut directories = own.ancestors().skip(1);
    let profile = directories.find(|directory| !directory.ends_with("deps"));
    profile.expect("a target directory").join(name)
}

/// Text as one word of a shell command line.
pub fn quote(word: impl AsRef<str>) -> String {
    let quoted = shlex::try_quote(word.as_ref());
    quoted.expect("a word without NUL").into_owned()
}

/// A finished command. The assertions return it, so they chain.
#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// The exit code, or 128 plus the signal that ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs a command with closed input, and kills it when patience runs out.
    pub fn of(command: Command) -> Self {
        Self::with_input(command, "")
    }

    /// Like [`Output::of`], with text on standard input.
    pub fn with_input(command: Command, input: &str) -> Self {
        let line = describe(&command);
        let output = assert_cmd::Command::from_std(command)
            .write_stdin(input)
            .timeout(patience())
            .output()
            .unwrap_or_else(|error| panic!("cannot run {line}: {error}"));
        Self {
            command: line,
            code: code(output.status),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON ({error}) from {self}"),
        }
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit {code} from {self}");
        self
    }

    /// Whether either stream holds `words`, in any letter case.
    pub fn mentions(&self, words: impl AsRef<str>) -> bool {
        let words = words.as_ref().to_lowercase();
        self.text().to_lowercase().contains(&words)
    }

    /// Asserts that either stream holds `words`, in any letter case.
    #[track_caller]
    pub fn says(self, words: impl AsRef<str>) -> Self {
        let words = words.as_ref();
        assert!(self.mentions(words), "expected {words:?} from {self}");
        self
    }

    /// Asserts that a regular expression matches either stream, in any letter case.
    #[track_caller]
    pub fn matches(self, pattern: &str) -> Self {
        let expression = regex_lite::Regex::new(&format!("(?i){pattern}")).expect("a pattern");
        let found = expression.is_match(&self.text());
        assert!(found, "expected /{pattern}/ from {self}");
        self
    }

    /// Asserts that neither stream holds `words`, in any letter case.
    #[track_caller]
    pub fn never_says(self, words: impl AsRef<str>) -> Self {
        let words = words.as_ref();
        assert!(!self.mentions(words), "expected no {words:?} from {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "`{:.300}`, which exited {}\n--- stdout\n{:.8000}--- stderr\n{:.8000}",
            self.command, self.code, self.stdout, self.stderr
        )
    }
}

/// A command that is still running, such as the watcher. Dropping it kills it.
pub struct Background {
    command: String,
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Background {
    /// Output goes to files that begin with `stem`, so a full pipe never stalls the command.
    pub(crate) fn start(mut command: Command, stem: PathBuf) -> Self {
        let (stdout, stderr) = (stem.with_extension("stdout"), stem.with_extension("stderr"));
        let child = command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(File::create(&stdout).expect("an output file"))
            .stderr(File::create(&stderr).expect("an output file"))
            .spawn()
            .expect("the command starts");
        Self {
            command: describe(&command),
            child,
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Both streams so far.
    pub fn text(&self) -> String {
        read(&self.stdout) + &read(&self.stderr)
    }

    /// Waits until either stream holds `words`, in any letter case.
    #[track_caller]
    pub fn wait_for_text(&self, words: &str) {
        crate::wait_until(&format!("{words:?} from `{}`", self.command), || {
            self.text().to_lowercase().contains(&words.to_lowercase())
        });
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it is reaped, its id may be another process's.
        if self.is_running() {
            let _ = kill(Pid::from_raw(self.pid() as i32), signal);
        }
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let status = wait_for(&format!("`{}` to end", self.command), || {
            self.child.try_wait().ok().flatten()
        });
        Output {
            command: self.command.clone(),
            code: code(status),
            stdout: read(&self.stdout),
            stderr: read(&self.stderr),
        }
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn stop(mut self) -> Output {
        self.signal(Signal::SIGTERM);
        self.finish()
    }

    /// Sends SIGKILL and waits.
    #[track_caller]
    pub fn kill(mut self) -> Output {
        self.signal(Signal::SIGKILL);
        self.finish()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn code(status: ExitStatus) -> i32 {
    let by_signal = || 128 + status.signal().unwrap_or_default();
    status.code().unwrap_or_else(by_signal)
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}
