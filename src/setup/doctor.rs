//! Tries everything that a night's work depends on. It starts no agent and repairs nothing.
//!
//! One failure never hides another: whatever can still be checked, is.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use crew_acquisition::Catalog;
use crew_config::{Config, Document, Paths, Secrets, sandbox_is_off};
use crew_fleet::{Database, Member};
use crew_process::{Cancellation, Environment, Invocation};
use crew_run::Store;
use crew_sandbox::WarmCache;
use crew_session::{PromptTask, connect, detect};

use crate::Level::{Failure, Note, Ok as Passed, Warning};
use crate::credentials::keys_with_credentials;
use crate::{Report, Surroundings, counted, doctor_agents, doctor_sources};

/// Checks `config_file`, or else the config that any other command would use.
pub fn examine(surroundings: &Surroundings, config_file: Option<&Path>) -> Report {
    let Surroundings {
        environment, paths, ..
    } = surroundings;
    let mut report = Report::default();
    let catalog = Catalog::discover(paths, surroundings.shipped);
    let config = load(surroundings, config_file, &mut report);
    if let Some(config) = &config {
        settings(config, &mut report);
        base_directory(config, &mut report);
    }
    git(environment, &mut report);
    let presenter = detect(
        config.as_ref().and_then(|config| config.presenter),
        environment,
    );
    let presenter = report.require("presenter", presenter);
    if let Some(presenter) = &presenter {
        report.add(Passed, "presenter", presenter);
    }
    sandbox(environment, &mut report);
    if let Some(config) = &config {
        warm_caches(config, paths, &mut report);
        doctor_agents::examine(config, &catalog, environment, &mut report);
        doctor_sources::examine(config, &catalog, surroundings, &mut report);
        fleet(config, surroundings, &mut report);
    }
    secrets_file(paths, &mut report);
    if let Some(recorded) = state(paths, &mut report)
        && let Some(address) = presenter
    {
        let presenter = connect(&address, environment);
        for session in report
            .require("presenter", presenter.probe())
            .into_iter()
            .flatten()
        {
            if session.alive && !recorded.contains(&session.name) {
                let (name, hint) = (&session.name, presenter.access_hint(&session.name));
                let detail = format!(
                    "{name} is a stray: no run owns it, and crew leaves it alone. To look at it or close it: {hint}"
                );
                report.add(Warning, "sessions", detail);
            }
        }
    }
    report
}

/// Checks the sources alone.
pub fn examine_sources(surroundings: &Surroundings) -> Report {
    let mut report = Report::default();
    if let Some(config) = load(surroundings, None, &mut report) {
        let catalog = Catalog::discover(surroundings.paths, surroundings.shipped);
        doctor_sources::examine(&config, &catalog, surroundings, &mut report);
    }
    report
}

fn load(surroundings: &Surroundings, file: Option<&Path>, report: &mut Report) -> Option<Config> {
    let environment = surroundings.environment;
    let file = match file {
        Some(file) => Ok(file.to_owned()),
        None => Config::locate(environment, &surroundings.current_directory),
    };
    let config = report.require(
        "config",
        file.and_then(|file| Config::load(&file, environment)),
    )?;
    report.add(Passed, "config", config.file.display());
    Some(config)
}

fn settings(config: &Config, report: &mut Report) {
    if let Ok(document) = Document::read(&config.file) {
        for key in keys_with_credentials(document.value(), "") {
            let advice = match key.starts_with("workspace.") || key.starts_with("agents.") {
                true => {
                    "export it instead, and name it in sandbox.passEnvironment for agents, or in sandbox.hookEnvironment for hooks"
                }
                false => "move it to secrets.env or the environment",
            };
            let detail = format!("{key} looks like a credential; {advice}");
            report.add(Warning, "config", detail);
        }
    }
    prompt(config, report);
    let sandbox = &config.sandbox;
    for directory in sandbox
        .read_only_directories
        .iter()
        .chain(&sandbox.writable_directories)
    {
        if !directory.exists() {
            let detail = format!(
                "a directory granted to the sandbox does not exist; create it or remove the entry: {}",
                directory.display()
            );
            report.add(Warning, "config", detail);
        }
    }
}

/// Filled in for an empty task, a prompt keeps only the placeholders that crew does not know.
fn prompt(config: &Config, report: &mut Report) {
    let filled = crew_session::prompt(config, &PromptTask::default());
    let filled = report.require("prompt", filled).unwrap_or_default();
    let braced = filled
        .split("{{")
        .skip(1)
        .flat_map(|it| it.split_once("}}"));
    for (name, _) in braced {
        if !name.is_empty() && name.chars().all(char::is_alphanumeric) {
            let detail = format!(
                "{{{{{name}}}}} is no placeholder, so the agent gets it as it is; docs/configuration.md lists them"
            );
            report.add(Warning, "prompt", detail);
        }
    }
}

fn fleet(
    config: &Config,
    Surroundings {
        paths, environment, ..
    }: &Surroundings,
    report: &mut Report,
) {
    let Some(fleet) = &config.fleet else {
        return;
    };
    let examine = || {
        // Doctor renews nothing, so the patience does not matter.
        let member = Member::load(fleet, paths, Duration::ZERO)?;
        let mut database =
            Database::at(&Database::url(&Secrets::load(paths, environment)?, paths)?)?;
        let (server, machines) = (database.examine()?, database.machines(&member)?);
        let here = crew_fleet::place(paths);
        if (database.occupant(&member)?).is_some_and(|it| it.is_at_work_elsewhere(&here)) {
            return Err(crew_fleet::Error::Occupied(paths.fleet_identity_file()));
        }
        Ok((member.name, server, machines))
    };
    let Some((name, server, machines)) = report.require("fleet", examine()) else {
        return;
    };
    report.add(Passed, "fleet", format!("as {name}, with {server}"));
    if (machines.iter()).any(|it| it.name == name && !it.is_this_machine) {
        let detail = format!(
            "another machine is called {name} too, so a verdict cannot say which has a task; set fleet.machine"
        );
        report.add(Warning, "fleet", detail);
    }
}

fn base_directory(config: &Config, report: &mut Report) {
    const NAME: &str = "base directory";
    let base = &config.workspace.base_directory;
    let shown = base.display();
    if let Err(error) = base.read_dir() {
        let detail =
            format!("cannot read {shown}: {error}; create it, or change workspace.baseDirectory");
        return report.add(Failure, NAME, detail);
    }
    let clones = crew_workspace::clones_under(base, Some(&config.worktree_directory()));
    match clones.len() {
        0 => report.add(
            Warning,
            NAME,
            format!("no clones yet; clone the repos that tasks name into {shown}"),
        ),
        count => report.add(
            Passed,
            NAME,
            format!("{shown} ({})", counted(count, "clone")),
        ),
    }
    let bare = |name: &str| name.rsplit('/').next().map(str::to_owned);
    for name in config.workspace.repositories.keys() {
        if !clones.iter().any(|clone| bare(clone) == bare(name)) {
            let detail = format!(
                "workspace.repositories names {name}, which is not cloned; clone it, or correct the name"
            );
            report.add(Warning, NAME, detail);
        }
    }
}

fn warm_caches(config: &Config, paths: &Paths, report: &mut Report) {
    const NAME: &str = "warm caches";
    let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
    let all = WarmCache::all(paths)
        .into_iter()
        .map(|(_, contents)| contents);
    let (too_large, kept): (Vec<_>, Vec<_>) = all.partition(|it| it.is_too_large);
    let limit = config.sandbox.warm_cache_megabytes;
    if !kept.is_empty() {
        let total = megabytes(kept.iter().map(|it| it.bytes).sum());
        let each = Vec::from_iter(
            kept.iter()
                .map(|it| format!("{} {}", it.repo, megabytes(it.bytes))),
        );
        let detail = format!("{total} of {limit} MB: {}", each.join(", "));
        match limit {
            0 => report.add(
                Note,
                NAME,
                format!(
                    "{detail}; they are unused, so you may delete cache/warm in the state directory"
                ),
            ),
            _ => report.add(Passed, NAME, detail),
        }
    }
    let still_too_large = |it: &_| config.sandbox.warm_cache_bytes() < *it && limit > 0;
    for contents in too_large
        .into_iter()
        .filter(|it| still_too_large(&it.bytes))
    {
        let (repo, size) = (contents.repo, megabytes(contents.bytes));
        let detail = format!(
            "the {size} that {repo} downloads did not fit, so each of its tasks downloads them; raise sandbox.warmCacheMegabytes"
        );
        report.add(Warning, NAME, detail);
    }
}

fn git(environment: &Environment, report: &mut Report) {
    let ask = |arguments: &[&str]| {
        let git = Invocation::new("git", environment)
            .arguments(arguments)
            .directory("/");
        let output = git
            .run(&Cancellation::new())
            .ok()
            .filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let Some(version) = ask(&["--version"]) else {
        return report.add(
            Failure,
            "git",
            "`git --version` does not work; install git and put it on PATH",
        );
    };
    if is_too_old_to_forecast(&version) {
        report.add(
            Warning,
            "git",
            format!("{version} cannot forecast conflicts for `crew status`; install 2.38 or later"),
        );
    } else {
        report.add(Passed, "git", version);
    }
    if ask(&["var", "GIT_AUTHOR_IDENT"]).is_none() {
        let detail = "it has no name and email to commit with, unless each clone sets them; run `git config --global user.name …` and `git config --global user.email …`";
        report.add(Warning, "git", detail);
    }
}

fn is_too_old_to_forecast(git_version: &str) -> bool {
    let mut numbers = git_version.trim_start_matches("git version ").split('.');
    let mut next = || numbers.next()?.parse::<u32>().ok();
    next().zip(next()).is_some_and(|version| version < (2, 38))
}

fn sandbox(environment: &Environment, report: &mut Report) {
    if sandbox_is_off(environment) {
        let detail = "GROUNDCREW_SANDBOX=off: agents, hooks and sources run unsandboxed, with all your access; unset it to confine them";
        report.add(Warning, "sandbox", detail);
    } else if report
        .require("sandbox", crew_sandbox::self_test(environment))
        .is_some()
    {
        report.add(
            Passed,
            "sandbox",
            "a trial command could neither write outside its grants nor read a hidden file",
        );
    }
}

fn secrets_file(paths: &Paths, report: &mut Report) {
    let file = paths.secrets_file();
    let Ok(metadata) = fs::metadata(&file) else {
        return;
    };
    let mode = metadata.permissions().mode() & 0o777;
    if mode & 0o077 != 0 {
        let detail = format!(
            "its mode is {mode:04o} and not 0600, so others can reach it; run: chmod 600 {}",
            file.display()
        );
        report.add(Warning, "secrets.env", detail);
    }
}

/// The names of the sessions that have a record, readable or not.
fn state(paths: &Paths, report: &mut Report) -> Option<BTreeSet<String>> {
    let records = report.require("state", Store::new(&paths.state_directory).load_all())?;
    let runs = counted(records.runs.len(), "run");
    report.add(
        Passed,
        "state",
        format!("{} ({runs})", paths.state_directory.display()),
    );
    if !records.unreadable.is_empty() {
        let names = records
            .unreadable
            .iter()
            .filter_map(|file| file.path.file_name()?.to_str());
        let detail = format!(
            "unrecognized state files, from groundcrew v1 or damaged, are left alone: {}. Delete those that you do not need from {}",
            names.collect::<Vec<_>>().join(", "),
            paths.runs_directory().display()
        );
        report.add(Warning, "state", detail);
    }
    let unreadable = records
        .unreadable
        .iter()
        .map(|file| file.slug.session_name());
    Some(
        records
            .runs
            .iter()
            .map(|run| run.session_name.clone())
            .chain(unreadable)
            .collect(),
    )
}
