//! Forges at set-up: which ones `init` offers, and doctor's call to each configured one.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::Arc;

use crew_acquisition::{Bundle, Catalog, Forge};
use crew_config::{Config, Secrets};
use crew_process::{Cancellation, Environment};
use crew_protocol::InspectRequest;
use crew_workspace::{Settings, Unconfined, Workspaces};
use serde_json::{Value, json};

use crate::Level::{Ok as Passed, Warning};
use crate::doctor_sources::has_its_needs;
use crate::init::Interview;
use crate::{Error, Report, Surroundings, counted};

/// The only forge that groundcrew v1 knew.
const V1_KIND: &str = "github";

/// The entries for `forges` that the person wants. Only v1's users, who expect pull requests, get one
/// without saying yes.
pub(crate) fn offer(
    config: &Config,
    is_from_v1: bool,
    surroundings: &Surroundings,
    interview: &mut dyn Interview,
) -> Result<Vec<Value>, Error> {
    let Surroundings {
        environment,
        paths,
        shipped,
        ..
    } = surroundings;
    let (secrets, catalog) = (
        Secrets::load(paths, environment)?,
        Catalog::discover(paths, shipped),
    );
    let (remotes, mut chosen) = (remotes(config, environment), Vec::new());
    for bundle in catalog.bundles() {
        let configured = as_the_environment_has_it(bundle, environment);
        let Ok(forge) = Forge::new(&configured, &catalog, config, paths, &secrets, environment)
        else {
            continue;
        };
        let (kind, names) = (&bundle.kind, Vec::from_iter(bundle.manifest.secret_names()));
        let has_token = names.is_empty()
            || names
                .iter()
                .any(|it| matches!(secrets.resolve(it), Ok(Some(_))));
        let is_expected = is_from_v1 && kind == V1_KIND;
        if !is_expected && (served(&forge, &remotes).is_empty() || !has_token) {
            continue;
        }
        let mut entry = json!({"kind": kind});
        if !configured.environment.is_empty() {
            entry["environment"] = json!(configured.environment);
        }
        if !has_token {
            interview.say(&format!(
                "For pull requests, crew needs a token in {}",
                names.join(" or ")
            ));
        }
        let question =
            format!("May crew push deliveries to {kind}, and open pull requests for them?");
        if interview.confirm(&question, is_expected && has_token)? {
            interview.say(&format!(
                "crew will push deliveries to {kind}, and open pull requests"
            ));
            chosen.push(entry);
        } else {
            interview.say(&format!(
                "To have crew open pull requests on {kind}, add {entry} to `forges`"
            ));
        }
    }
    Ok(chosen)
}

/// With those of the variables that name its hosts which the person has exported.
fn as_the_environment_has_it(bundle: &Bundle, environment: &Environment) -> crew_config::Forge {
    let hosts = &bundle.manifest.forge_hosts;
    let exported = |name: &String| {
        let value = environment.get(OsStr::new(name))?.to_str()?;
        (hosts.iter().any(|it| it.contains(name))).then(|| (name.clone(), value.to_owned()))
    };
    crew_config::Forge {
        kind: bundle.kind.clone(),
        name: bundle.kind.clone(),
        sandbox: true,
        environment: BTreeMap::from_iter(bundle.manifest.environment.keys().filter_map(exported)),
    }
}

pub(crate) fn examine(
    config: &Config,
    catalog: &Catalog,
    secrets: &Secrets,
    surroundings: &Surroundings,
) -> Report {
    let Surroundings {
        environment, paths, ..
    } = surroundings;
    let (mut all, remotes) = (
        Report::default(),
        std::cell::LazyCell::new(|| remotes(config, environment)),
    );
    for configured in &config.forges {
        let (mut report, name) = (Report::default(), format!("forge {}", configured.name));
        let forge = Forge::new(configured, catalog, config, paths, secrets, environment);
        if let Some(forge) = report.require(&name, forge)
            && has_its_needs(forge.as_source(), &name, secrets, surroundings, &mut report)
        {
            call(&forge, &name, &served(&forge, &remotes), &mut report);
        }
        if !configured.sandbox {
            report.add(Warning, &name, crate::doctor_sources::UNSANDBOXED);
        }
        all.checks.extend(report.checks);
    }
    all
}

fn call(forge: &Forge, name: &str, served: &[String], report: &mut Report) {
    let Some(first) = served.first() else {
        let hosts = forge.hosts().join(" or ");
        return report.add(
            Warning,
            name,
            format!("no clone has its remote on {hosts}, so it does nothing"),
        );
    };
    let request = InspectRequest {
        repository: first.clone(),
        branch: "crew-doctor".into(),
        number: None,
    };
    if report
        .require(name, forge.inspect(&request, &Cancellation::new()))
        .is_some()
    {
        let clones = counted(served.len(), "clone");
        report.add(
            Passed,
            name,
            format!("serves {clones}, and read the pull requests of {first}"),
        );
    }
}

fn served(forge: &Forge, remotes: &[String]) -> Vec<String> {
    remotes
        .iter()
        .filter_map(|url| forge.repository_at(url))
        .collect()
}

/// The remote of each clone that tasks may use.
fn remotes(config: &Config, environment: &Environment) -> Vec<String> {
    let (base, worktrees) = (
        &config.workspace.base_directory,
        config.worktree_directory(),
    );
    let settings = Settings {
        base_directory: base.clone(),
        allowed_repositories: config.workspace.allowed_repositories.clone(),
        remote: config.git.remote.clone(),
        environment: environment.clone(),
        ..Settings::default()
    };
    let workspaces = Workspaces::new(settings, Arc::new(Unconfined));
    let (repositories, names) = (
        workspaces.repositories(),
        crew_workspace::clones_under(base, Some(&worktrees)),
    );
    let clones = names.iter().flat_map(|name| repositories.find(name));
    clones
        .filter_map(|it| workspaces.remote_url(&it.clone).ok()?)
        .collect()
}
