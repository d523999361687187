//! The watcher as a service of the user's own: a systemd user unit, or a launchd agent.
//!
//! The launchd half has not been run on a Mac.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crew_config::{Config, Paths};
use crew_process::{Cancellation, Environment, Invocation};

use crate::Error;

const UNIT: &str = "groundcrew.service";
const LABEL: &str = "dev.groundcrew.watcher";

/// What says where programs, settings and sessions are. None holds a secret.
const CARRIED: [&str; 16] = [
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "CURSOR_CONFIG_DIR",
    "GROUNDCREW_TMUX_SOCKET",
    "LANG",
    "NODE_EXTRA_CA_CERTS",
    "PATH",
    "PI_CODING_AGENT_DIR",
    "SHELL",
    "SSL_CERT_FILE",
    "TMUX_TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "ZELLIJ_SOCKET_DIR",
];

/// A proxy's address can hold a password, and an SSH agent's socket changes at each login.
pub const NETWORK_VARIABLES: [&str; 9] = [
    "ALL_PROXY",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "SSH_AUTH_SOCK",
    "all_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

type Variables<'a> = BTreeMap<&'static str, &'a str>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manager {
    Systemd,
    Launchd,
}

pub struct Service<'a> {
    pub file: PathBuf,
    manager: Manager,
    environment: &'a Environment,
}

impl<'a> Service<'a> {
    pub fn new(paths: &Paths, environment: &'a Environment) -> Self {
        let (manager, file) = match cfg!(target_os = "macos") {
            true => (
                Manager::Launchd,
                paths
                    .home
                    .join(format!("Library/LaunchAgents/{LABEL}.plist")),
            ),
            false => (
                Manager::Systemd,
                paths
                    .config_directory
                    .with_file_name("systemd/user")
                    .join(UNIT),
            ),
        };
        Self {
            file,
            manager,
            environment,
        }
    }

    pub fn write(&self, program: &Path, config: &Config) -> Result<(), Error> {
        let carried =
            CARRIED.map(|name| Some((name, self.environment.get(OsStr::new(name))?.as_os_str())));
        let config_file = ("GROUNDCREW_CONFIG", config.file.as_os_str());
        let variables = (carried.into_iter().flatten().chain([config_file]))
            .map(|(name, value)| Ok((name, one_line(name, value)?)))
            .collect::<Result<Variables, Error>>()?;
        let program = one_line("crew's own path", program.as_os_str())?;
        let text = match self.manager {
            Manager::Systemd => systemd_unit(program, &variables),
            Manager::Launchd => launchd_agent(program, &variables),
        };
        Ok(crew_durable::write(&self.file, text.as_bytes())?)
    }

    /// Starts it now, in place of an earlier one, and at each login.
    pub fn start(&self) -> Result<(), String> {
        match self.manager {
            Manager::Systemd => {
                self.tell(&["daemon-reload"])?;
                self.tell(&["enable", UNIT])?;
                self.tell(&["restart", UNIT])
            }
            Manager::Launchd => {
                let _ = self.stop();
                self.tell(&["bootstrap", &domain(), &self.file.to_string_lossy()])
            }
        }
    }

    pub fn stop(&self) -> Result<(), String> {
        match self.manager {
            Manager::Systemd => self.tell(&["disable", "--now", UNIT]),
            Manager::Launchd => self.tell(&["bootout", &format!("{}/{LABEL}", domain())]),
        }
    }

    pub fn remove(&self) -> Result<(), Error> {
        crew_durable::remove(&self.file)?;
        if self.manager == Manager::Systemd {
            let _ = self.tell(&["daemon-reload"]);
        }
        Ok(())
    }

    /// How to have it run while nobody is logged in, where that can be done.
    pub fn advice(&self) -> Option<&'static str> {
        (self.manager == Manager::Systemd)
            .then_some("`loginctl enable-linger` also runs it at boot, and after you log out")
    }

    fn tell(&self, arguments: &[&str]) -> Result<(), String> {
        let command = match self.manager {
            Manager::Systemd => [&["systemctl", "--user"], arguments].concat(),
            Manager::Launchd => [&["launchctl"], arguments].concat(),
        };
        let invocation = Invocation::new(command[0], self.environment).arguments(&command[1..]);
        let output = invocation
            .run(&Cancellation::new())
            .map_err(|error| error.to_string())?;
        let said = String::from_utf8_lossy(&output.stderr);
        let failure = || format!("`{}` failed: {}", command.join(" "), said.trim());
        output.status.success().then_some(()).ok_or_else(failure)
    }
}

/// The names of what this shell gives to agents or sources, and the service does not.
pub fn variables_left_out(environment: &Environment, wanted: &[String]) -> Vec<String> {
    let names = environment
        .keys()
        .filter(|name| crew_session::is_among(wanted, name));
    names.map(|name| name.display().to_string()).collect()
}

fn domain() -> String {
    format!("gui/{}", nix::unistd::getuid())
}

fn one_line<'a>(name: &'static str, value: &'a OsStr) -> Result<&'a str, Error> {
    let text = value
        .to_str()
        .filter(|text| !text.contains(char::is_control));
    text.ok_or(Error::NotForService { name })
}

fn systemd_unit(program: &str, variables: &Variables) -> String {
    let quoted = |text: &str| {
        let escaped = text
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('%', "%%");
        format!("\"{escaped}\"")
    };
    let line = |(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}")));
    let (program, variables) = (
        quoted(program),
        String::from_iter(variables.iter().map(line)),
    );
    format!(
        "[Unit]
Description=crew, which hands a backlog to coding agents

[Service]
ExecStart={program} start --watch
{variables}Restart=on-failure
RestartSec=10
# The agents and their multiplexer outlive the watcher.
KillMode=process
OOMPolicy=continue

[Install]
WantedBy=default.target
"
    )
}

fn launchd_agent(program: &str, variables: &Variables) -> String {
    let string = |text: &str| {
        let escaped = text
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        format!("<string>{escaped}</string>")
    };
    let line = |(name, value): (_, &&str)| format!("    <key>{name}</key>{}\n", string(value));
    let (program, variables) = (
        string(program),
        String::from_iter(variables.iter().map(line)),
    );
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key>
  <array>{program}<string>start</string><string>--watch</string></array>
  <key>EnvironmentVariables</key>
  <dict>
{variables}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <!-- The agents and their multiplexer outlive the watcher. -->
  <key>AbandonProcessGroup</key><true/>
</dict>
</plist>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_may_have_its_star_at_either_end() {
        let names = ["A_TOKEN", "AWS_REGION", "OTHER"];
        let environment = Environment::from(names.map(|name| (name.into(), "set".into())));
        let wanted = ["*_TOKEN", "AWS_*"].map(String::from);
        assert_eq!(
            variables_left_out(&environment, &wanted),
            ["AWS_REGION", "A_TOKEN"]
        );
    }

    #[test]
    fn paths_stay_text_in_both_formats() {
        let odd = r#"/a "b" \ 5% <&>"#;
        let variables = Variables::from([("PATH", odd)]);
        let unit = systemd_unit("/my crew", &variables);
        assert!(
            unit.contains(r#"Environment="PATH=/a \"b\" \\ 5%% <&>""#),
            "{unit}"
        );
        assert!(
            unit.contains(r#"ExecStart="/my crew" start --watch"#),
            "{unit}"
        );
        let agent = launchd_agent("/crew", &variables);
        let path = r#"<key>PATH</key><string>/a "b" \ 5% &lt;&amp;&gt;</string>"#;
        assert!(agent.contains(path), "{agent}");
        assert!(one_line("PATH", OsStr::new("/a\nExecStartPre=b")).is_err());
    }
}
