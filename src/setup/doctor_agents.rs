//! Doctor's checks of the agent profiles: each one's program and login, and where tasks go.

use crew_acquisition::Catalog;
use crew_config::{Config, PRESETS, sandbox_is_off};
use crew_process::Environment;
use crew_session::{LoginPlace, Profile, Profiles, withheld_variables};

use crate::Level::{Failure, Note, Ok as Passed, Warning};
use crate::{Level, Report};

pub(crate) fn examine(
    config: &Config,
    catalog: &Catalog,
    environment: &Environment,
    report: &mut Report,
) {
    let profiles = Profiles::resolve(config, environment);
    if profiles.iter().next().is_none() {
        let detail = format!(
            "no agent to start; install one of {}, or give agents.profiles a profile with a `command`",
            PRESETS.join(", ")
        );
        return report.add(Failure, "agents", detail);
    }
    let source_secrets = catalog.secret_names(config);
    for profile in profiles.iter() {
        let name = format!("agent {}", profile.name);
        let default = if profiles.default_name() == Some(&profile.name) {
            " (default)"
        } else {
            ""
        };
        match (&profile.program, &profile.program_path) {
            (_, Some(path)) => report.add(Passed, &name, format!("{}{default}", path.display())),
            (Some(program), None) => {
                let detail = format!(
                    "{program} was not found; install it on PATH, or change agents.profiles.{}",
                    profile.name
                );
                report.add(Failure, &name, detail);
            }
            (None, None) => report.add(
                Note,
                &name,
                format!(
                    "only a shell can tell what its command starts, so it is not checked{default}"
                ),
            ),
        }
        if !profile.is_missing() {
            login(profile, &profiles, config, environment, report);
        }
        let withheld = withheld_variables(
            config,
            profile,
            environment,
            &source_secrets,
            !sandbox_is_off(environment),
        );
        if !withheld.is_empty() {
            let detail = format!(
                "withheld from its sessions: {} (see sandbox.hookEnvironment and sandbox.passEnvironment)",
                withheld.join(", ")
            );
            report.add(Note, &name, detail);
        }
    }
    for source in &config.sources {
        match source.agent.as_deref().or(profiles.default_name()) {
            None => {
                let detail = format!(
                    "tasks from {} that name no agent will wait; set agents.default",
                    source.name
                );
                report.add(Warning, "agents", detail);
            }
            Some(agent) if profiles.get(agent).is_none() && !agent.eq_ignore_ascii_case("any") => {
                let detail = format!(
                    "tasks from {} go to {agent}, which is not on PATH; install it, or change the source's `agent`",
                    source.name
                );
                report.add(Failure, "agents", detail);
            }
            Some(_) => {}
        }
    }
}

fn login(
    profile: &Profile,
    profiles: &Profiles,
    config: &Config,
    environment: &Environment,
    report: &mut Report,
) {
    let name = format!("agent {}", profile.name);
    let Some(login) = profile.find_login(config, environment) else {
        if !sandbox_is_off(environment) {
            let detail = "it has no preset, so the sandbox gives it no login and no model host; set its `preset`, or sandbox.passEnvironment and sandbox.additionalNetwork";
            report.add(Note, &name, detail);
        }
        return;
    };
    let found = describe_login(&login);
    match login {
        LoginPlace::Missing(_) => report.add(
            level_of_missing_login(profile, profiles, config),
            &name,
            found,
        ),
        LoginPlace::Unknown => report.add(Note, &name, found),
        _ => report.add(Passed, &name, format!("signs in with {found}")),
    }
}

pub(crate) fn describe_login(login: &LoginPlace) -> String {
    match login {
        LoginPlace::Variable(name) => name.clone(),
        LoginPlace::File(file) => file.display().to_string(),
        LoginPlace::Keychain => "the Keychain".into(),
        LoginPlace::Unknown => "crew cannot check its login".into(),
        LoginPlace::Missing(advice) => format!("no login was found; {advice}"),
    }
}

/// A CLI that is merely installed may never be used, so only a profile that gets tasks unasked fails.
pub(crate) fn level_of_missing_login(
    profile: &Profile,
    profiles: &Profiles,
    config: &Config,
) -> Level {
    let routes = (config.sources.iter()).map(|it| it.agent.as_deref().or(profiles.default_name()));
    match routes
        .flatten()
        .any(|route| route == profile.name || route.eq_ignore_ascii_case("any"))
    {
        true => Failure,
        false => Warning,
    }
}
