//! What every command starts from.

use std::ffi::OsStr;
use std::path::PathBuf;

use crew_config::{Config, Paths};
use crew_context::{Context, Shipped};
use crew_control::{Answer, Client, Request, SESSION_SOCKET_VARIABLE};
use crew_logging::Console;
use crew_process::Environment;

use crate::output;

pub(crate) struct Shell {
    /// Without the variables that tie a process to a session.
    pub environment: Environment,
    pub paths: Paths,
    pub shipped: Shipped,
    pub verbose: bool,
    /// Set when this command was typed inside a session.
    pub session_socket: Option<PathBuf>,
    /// Also in a hook, or in `crew shell`.
    is_in_task: bool,
}

impl Shell {
    pub fn new(shipped: Shipped, verbose: bool) -> Self {
        let environment = crew_process::current_environment();
        let variable = |name| {
            environment
                .get(OsStr::new(name))
                .filter(|value| !value.is_empty())
        };
        Self {
            paths: Paths::from_environment(&environment),
            shipped,
            verbose: verbose
                || variable("GROUNDCREW_VERBOSE").is_some_and(|it| it != "0" && it != "false"),
            session_socket: variable(SESSION_SOCKET_VARIABLE).map(PathBuf::from),
            is_in_task: variable("GROUNDCREW_TASK_ID").is_some(),
            environment: crew_control::without_session(&environment),
        }
    }

    pub fn config_file(&self) -> anyhow::Result<PathBuf> {
        // A deleted working directory, such as a workspace after cleanup, holds no config.
        let directory = std::env::current_dir().unwrap_or_else(|_| "/".into());
        Config::locate(&self.environment, &directory).map_err(|error| match self.session_socket {
            Some(_) => anyhow::anyhow!(
                "inside a sandboxed session, crew offers only `repo add`, `artifact add`, `progress` and `done`"
            ),
            None if self.is_in_task => anyhow::anyhow!(
                "no config is within reach in a task's sandbox; run this outside it"
            ),
            None => error.into(),
        })
    }

    pub fn context(&self) -> anyhow::Result<Context> {
        let file = self.config_file()?;
        Ok(Context::load(&file, &self.environment, self.shipped)?)
    }

    /// The configured log, or the default one when the config cannot be loaded.
    pub fn log_file(&self) -> PathBuf {
        let configured = self.context().map(|it| it.config.log_file(&self.paths));
        configured.unwrap_or_else(|_| self.paths.log_file())
    }

    pub fn console(&self) -> Console {
        match self.verbose {
            true => Console::Verbose,
            false => Console::Normal,
        }
    }

    /// Asks the tree, with `activity` beside a spinner if that takes a while.
    pub fn ask(&self, activity: &str, request: Request) -> anyhow::Result<Answer> {
        let client = Client::new(&self.config_file()?, &self.environment);
        let _echo = self.verbose.then(|| output::echo_log(self.log_file()));
        let _spinner = (!self.verbose).then(|| output::spinner(activity));
        Ok(client.ask(request)?)
    }
}
