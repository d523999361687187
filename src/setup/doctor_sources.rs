//! Doctor's checks of the sources: each bundle's manifest, and a real call to each configured one.

use crew_acquisition::{Catalog, Source};
use crew_config::{Config, Secrets};
use crew_process::{Cancellation, Environment, find_program};

use crate::Level::{Failure, Note, Ok as Passed, Warning};
use crate::{Report, Surroundings, counted};

/// A source may have a warning for every task that it lists.
const WARNINGS_SHOWN: usize = 5;
pub(crate) const UNSANDBOXED: &str =
    "it runs unsandboxed, with all your access; remove its `\"sandbox\": false` to confine it";

pub(crate) fn examine(
    config: &Config,
    catalog: &Catalog,
    surroundings: &Surroundings,
    report: &mut Report,
) {
    let Surroundings {
        environment, paths, ..
    } = surroundings;
    // A configured bundle's problem is reported below, as its source's failure.
    for problem in catalog.problems() {
        if !config
            .sources
            .iter()
            .any(|source| source.kind == problem.kind())
        {
            let level = if problem.is_error() { Failure } else { Warning };
            report.add(level, &format!("bundle {}", problem.kind()), problem);
        }
    }
    if config.sources.is_empty() {
        report.add(
            Warning,
            "sources",
            "none is configured, so there are no tasks; add one to `sources`",
        );
    }
    let Some(secrets) = report.require("secrets.env", Secrets::load(paths, environment)) else {
        return;
    };
    let examine_one = |configured: &crew_config::Source| {
        let mut report = Report::default();
        let name = format!("source {}", configured.name);
        let source = Source::new(configured, catalog, config, paths, &secrets, environment);
        if let Some(source) = report.require(&name, source) {
            if has_its_needs(&source, &name, &secrets, surroundings, &mut report) {
                call(&source, &name, &mut report);
            }
            if !configured.sandbox {
                report.add(Warning, &name, UNSANDBOXED);
            }
        }
        report.checks
    };
    // Side by side, so that doctor waits for the slowest source and not for their sum.
    std::thread::scope(|scope| {
        let spawn = |configured| scope.spawn(move || examine_one(configured));
        for thread in config.sources.iter().map(spawn).collect::<Vec<_>>() {
            report.checks.extend(
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            );
        }
    });
    (report.checks).extend(crate::forges::examine(config, catalog, &secrets, surroundings).checks);
}

pub(crate) fn has_its_needs(
    source: &Source,
    name: &str,
    secrets: &Secrets,
    surroundings: &Surroundings,
    report: &mut Report,
) -> bool {
    let environment: &Environment = surroundings.environment;
    let manifest = &source.bundle().manifest;
    for program in &manifest.prerequisites {
        if find_program(program, environment).is_none() {
            report.add(
                Failure,
                name,
                format!("its prerequisite {program} is not on PATH; install it"),
            );
        }
    }
    if let crew_acquisition::Origin::User(directory) = &source.bundle().origin {
        for (command, path) in manifest.commands.iter() {
            let program = directory.join(path);
            if find_program(&program, environment).is_none() {
                let detail = format!(
                    "its `{command}` is missing or not executable; create it, or run: chmod +x {}",
                    program.display()
                );
                report.add(Failure, name, detail);
            }
        }
    }
    for secret in &manifest.secrets {
        if let Some(None) = report.require(name, secrets.resolve(secret)) {
            let file = surroundings.paths.secrets_file();
            let detail = format!(
                "the secret {secret} is not set; export it, or add the line {secret}=… to {}",
                file.display()
            );
            report.add(Failure, name, detail);
        }
    }
    report.passed()
}

fn call(source: &Source, name: &str, report: &mut Report) {
    let bundle = source.bundle();
    let listing = source.list(&[], &Cancellation::new());
    if let Some(listing) = report.require(name, listing) {
        let tasks = counted(listing.tasks.len(), "task");
        report.add(
            Passed,
            name,
            format!("listed {tasks} ({} bundle {})", bundle.origin, bundle.kind),
        );
        for warning in listing.warnings.iter().take(WARNINGS_SHOWN) {
            report.add(Warning, name, warning);
        }
        if let Some(more @ 1..) = listing.warnings.len().checked_sub(WARNINGS_SHOWN) {
            report.add(Warning, name, format!("and {more} more like those"));
        }
        for remark in listing.remarks.values() {
            report.add(Warning, name, remark);
        }
    }
    if bundle.manifest.commands.get.is_none() {
        let detail = "its bundle has no `get`, so `crew start <task>` finds only listed tasks; add one to source.json";
        report.add(Warning, name, detail);
    }
    if source.read_only() {
        report.add(Note, name, "read-only: it is not told of claims or results");
    }
}
