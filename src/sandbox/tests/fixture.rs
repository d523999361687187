use std::fs;
use std::path::PathBuf;

use crew_process::{
    Cancellation, Environment, Invocation, Output, current_environment, find_program,
};
use crew_sandbox::{Confined, Error, Host, Policy};
use tempfile::TempDir;

/// A fresh HOME that holds `state` (hidden) and `workspace`.
pub struct Fixture {
    _directory: TempDir,
    pub home: PathBuf,
    pub environment: Environment,
}

impl Fixture {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap().join("it's home");
        for name in ["state", "workspace"] {
            fs::create_dir_all(home.join(name)).unwrap();
        }
        fs::write(
            home.join(".gitconfig"),
            "[user]\n\tname = Test\n\temail = test@example.com\n",
        )
        .unwrap();
        // The bubblewrap under test comes first, so that another version can be tried.
        let bubblewrap =
            find_program("bwrap", &current_environment()).expect("bubblewrap is installed");
        let path = format!("{}:/usr/bin:/bin", bubblewrap.parent().unwrap().display()).into();
        let environment = [("HOME".into(), home.clone().into()), ("PATH".into(), path)].into();
        Self {
            _directory: directory,
            home,
            environment,
        }
    }

    pub fn host(&self) -> Host {
        Host::new(&self.environment, [self.home.join("state")])
    }

    pub fn agent(&self) -> Policy {
        Policy::agent(&self.host(), &self.home.join("workspace"))
    }

    pub fn shell(&self, script: &str) -> Invocation {
        Invocation::shell(format!("set -e; {script}"), &self.environment).directory(&self.home)
    }

    pub fn confine(&self, policy: &Policy, script: &str) -> Result<Confined, Error> {
        crew_sandbox::run(policy, self.shell(script), &Cancellation::new())
    }

    #[track_caller]
    pub fn outside(&self, script: &str) -> String {
        printed(
            script,
            self.shell(script).run(&Cancellation::new()).unwrap(),
        )
    }

    #[track_caller]
    pub fn inside(&self, policy: &Policy, script: &str) -> String {
        printed(script, self.confine(policy, script).unwrap().output)
    }

    /// Each script must fail inside.
    #[track_caller]
    pub fn refused(&self, policy: &Policy, scripts: &[&str]) {
        for script in scripts {
            assert!(
                !self
                    .confine(policy, script)
                    .unwrap()
                    .output
                    .status
                    .success(),
                "`{script}` was allowed"
            );
        }
    }
}

#[track_caller]
fn printed(script: &str, output: Output) -> String {
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        .trim()
        .to_owned();
    assert!(output.status.success(), "`{script}` failed: {text}");
    text
}
