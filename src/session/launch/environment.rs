//! The variables that a session gets, and those that it does not.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crew_config::Config;
use crew_process::Environment;

use crate::agents::profile::Profile;
use crate::variables::is_among;

const CREDENTIALS: &[&str] = &[
    "AWS_*",
    "OP_SESSION_*",
    "*_ACCESS_KEY",
    "*_API_KEY",
    "*_PASSWORD",
    "*_PRIVATE_KEY",
    "*_SECRET",
    "*_SECRET_KEY",
    "*_TOKEN",
];

/// Set by an agent CLI that crew itself was started from. They would make the new agent act as a
/// part of that session.
const ENCLOSING_AGENT: &[&str] = &[
    "CLAUDECODE",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_SSE_PORT",
    "CODEX_SANDBOX*",
    "CODEX_THREAD_ID",
];

#[derive(Clone, Copy)]
pub struct EnvironmentRequest<'a> {
    pub config: &'a Config,
    pub profile: &'a Profile,
    /// The dispatcher's.
    pub environment: &'a Environment,
    /// The names that the sources' manifests declare.
    pub source_secrets: &'a [String],
    pub sandboxed: bool,
    pub task_id: &'a str,
    pub workspace: &'a Path,
    /// Their directories go first on `PATH`, in this order.
    pub crew_programs: &'a [PathBuf],
}

/// The whole environment of a session.
pub fn session_environment(request: &EnvironmentRequest) -> Environment {
    let EnvironmentRequest {
        config, profile, ..
    } = *request;
    let mut environment = request.environment.clone();
    environment.retain(|name, _| {
        !is_among(ENCLOSING_AGENT, name)
            && !is_withheld(
                name,
                config,
                profile,
                request.source_secrets,
                request.sandboxed,
            )
    });
    let added = config
        .workspace
        .environment
        .iter()
        .chain(&profile.environment);
    environment.extend(added.map(|(name, value)| (name.into(), value.into())));

    let mut path = OsString::new();
    for directory in request.crew_programs.iter().filter_map(|it| it.parent()) {
        path.extend([directory.as_os_str(), OsStr::new(":")]);
    }
    let inherited = environment
        .get(OsStr::new("PATH"))
        .filter(|path| !path.is_empty());
    path.push(inherited.map_or(OsStr::new("/usr/bin:/bin"), OsString::as_os_str));
    environment.extend([
        ("GROUNDCREW_WORKSPACE".into(), request.workspace.into()),
        (
            "GROUNDCREW_TASK_ID".into(),
            request.task_id.replace('\0', "").into(),
        ),
        ("NODE_USE_ENV_PROXY".into(), "1".into()),
        ("PATH".into(), path),
    ]);
    environment
}

/// The names in `environment` that this profile's sessions do not inherit, sorted.
pub fn withheld_variables(
    config: &Config,
    profile: &Profile,
    environment: &Environment,
    source_secrets: &[String],
    sandboxed: bool,
) -> Vec<String> {
    environment
        .keys()
        .filter(|name| is_withheld(name, config, profile, source_secrets, sandboxed))
        .map(|name| name.to_string_lossy().into_owned())
        .collect()
}

/// Whether a variable's name looks like that of a credential, or the config keeps it for the hook.
pub fn is_credential(name: &OsStr, config: &Config) -> bool {
    is_among(CREDENTIALS, &name.to_ascii_uppercase())
        || is_among(&config.sandbox.hook_environment, name)
}

fn is_withheld(
    name: &OsStr,
    config: &Config,
    profile: &Profile,
    source_secrets: &[String],
    sandboxed: bool,
) -> bool {
    let is_secret = source_secrets.iter().any(|secret| name == secret.as_str())
        || (sandboxed && is_credential(name, config));
    is_secret
        && !is_among(&profile.provider_variables, name)
        && !is_among(&config.sandbox.passed_variables(), name)
}
