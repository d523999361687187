//! The library's edge cases. Interactive sessions of the real CLIs are driven by the scenarios in `e2e`.

mod launch;
mod presenters;
#[cfg(target_os = "linux")]
mod real_dialogs;
#[cfg(target_os = "linux")]
mod real_headless;
mod signals;
mod transcripts;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crew_config::Config;
use crew_e2e::write_executable;
use crew_process::Environment;
use crew_session::{
    Conversation, Launch, LaunchError, LaunchRequest, Profile, Profiles, prepare_launch,
};
use serde_json::{Value, json};

const SESSION_ID: &str = "0a0a0a0a-0000-4000-8000-000000000001";

/// A HOME of its own, whose `bin` comes first on PATH.
struct Machine {
    home: tempfile::TempDir,
    environment: Environment,
}

impl Machine {
    fn new() -> Self {
        // Short, because sockets go in it.
        let home = tempfile::tempdir_in("/tmp").unwrap();
        let mut machine = Self {
            environment: Environment::new(),
            home,
        };
        machine.set("HOME", machine.path(""));
        machine.set(
            "PATH",
            format!("{}:/usr/bin:/bin", machine.path("bin").display()),
        );
        machine
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.insert(name.into(), value.into());
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn write(&self, name: &str, content: impl ToString) -> PathBuf {
        let file = self.path(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, content.to_string()).unwrap();
        file
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn install(&self, program: &str, script: &str) {
        write_executable(
            self.path("bin").join(program),
            format!("#!/bin/sh\n{script}"),
        );
    }

    fn profile(&self, name: &str, settings: Value) -> Profile {
        let config = config(json!({ "agents": { "profiles": { name: settings } } }));
        let profiles = Profiles::resolve(&config, &self.environment);
        profiles.get(name).unwrap().clone()
    }

    /// A preset whose program is installed and does nothing.
    fn preset(&self, name: &str) -> Profile {
        self.install(
            if name == "cursor" {
                "cursor-agent"
            } else {
                name
            },
            "",
        );
        self.profile(name, json!({}))
    }

    fn request<'a>(&'a self, profile: &'a Profile, agent_home: &'a Path) -> LaunchRequest<'a> {
        LaunchRequest {
            profile,
            conversation: start("Do the task"),
            session_id: SESSION_ID,
            directory: self.home.path(),
            workspace: self.home.path(),
            agent_home,
            sandboxed: true,
            environment: self.environment.clone(),
        }
    }

    /// The agent home is `run`.
    fn launch(&self, profile: &Profile, conversation: Conversation) -> Result<Launch, LaunchError> {
        prepare_launch(LaunchRequest {
            conversation,
            ..self.request(profile, &self.path("run"))
        })
    }
}

fn config(mut settings: Value) -> Config {
    settings["workspace"]["baseDirectory"] = "/repos".into();
    serde_json::from_value(settings).unwrap()
}

fn start(prompt: &str) -> Conversation {
    Conversation::Start {
        prompt: prompt.into(),
    }
}

fn resume(message: Option<&str>) -> Conversation {
    Conversation::Resume {
        message: message.map(Into::into),
    }
}
