//! `crew source list` and `crew source doctor`

use crew_acquisition::{Bundle, Catalog, Origin, Problem};
use crew_control::{Answer, Exit};
use crew_status::{Page, Span, Tone, to_json};
use serde_json::{Value, json};

use crate::output;
use crate::shell::Shell;

/// List and check the sources of tasks
#[derive(clap::Args)]
pub(crate) struct SourceArguments {
    #[command(subcommand)]
    command: SourceCommand,
}

#[derive(clap::Subcommand)]
enum SourceCommand {
    /// List the bundles that a source or a forge can use: those shipped with crew, and your own
    List(Format),
    /// Make a real call to each configured source and forge
    Doctor(Format),
}

#[derive(clap::Args)]
struct Format {
    /// Print versioned JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: SourceArguments, shell: &Shell) -> anyhow::Result<Exit> {
    match arguments.command {
        SourceCommand::List(format) => list(format.json, shell),
        SourceCommand::Doctor(format) => crate::doctor::run_sources(format.json, shell),
    }
}

fn list(as_json: bool, shell: &Shell) -> anyhow::Result<Exit> {
    let catalog = Catalog::discover(&shell.paths, shell.shipped);
    // The list is how a person finds the kinds to put in a config, so it works without one.
    let configured = shell
        .context()
        .map(|context| context.config.sources)
        .unwrap_or_default();
    let users = |bundle: &Bundle| -> Vec<&str> {
        let of_kind = configured
            .iter()
            .filter(|source| source.kind == bundle.kind);
        of_kind.map(|source| source.name.as_str()).collect()
    };
    let problems = catalog.problems();
    if as_json {
        output::print(to_json(&json!({
            "version": 1,
            "bundles": Vec::from_iter(catalog.bundles().map(|it| bundle_json(it, &users(it)))),
            "problems": Vec::from_iter(problems.iter().map(problem_json)),
        }))?);
    } else {
        let header = ["KIND", "ORIGIN", "PROTOCOL", "COMMANDS", "USED BY", "NOTES"];
        let mut rows = vec![header.map(|title| Tone::Dim.of(title)).to_vec()];
        rows.extend(catalog.bundles().map(|bundle| row(bundle, &users(bundle))));
        let mut page = Page::default();
        page.table(0, rows);
        output::print(page.render(console::colors_enabled()));
        output::show(&problems.iter().fold(Answer::default(), |answer, problem| {
            let tone = match problem.is_error() {
                true => crew_control::Tone::Error,
                false => crew_control::Tone::Warning,
            };
            answer.and(tone, problem.to_string())
        }));
    }
    Ok(output::exit(!problems.iter().any(Problem::is_error)))
}

fn commands(bundle: &Bundle) -> Vec<&'static str> {
    bundle
        .manifest
        .commands
        .iter()
        .map(|(name, _)| name)
        .collect()
}

/// The forge commands have long names, and come together.
fn describe_commands(bundle: &Bundle) -> String {
    let mut names = commands(bundle);
    if bundle.manifest.commands.serve_a_forge() {
        names.retain(|name| !name.ends_with("PullRequest"));
        names.push("forge commands");
    }
    names.join(", ")
}

fn directory(bundle: &Bundle) -> Option<String> {
    match &bundle.origin {
        Origin::User(directory) => Some(directory.display().to_string()),
        Origin::Shipped => None,
    }
}

fn row(bundle: &Bundle, users: &[&str]) -> Vec<Span> {
    let notes = [
        (bundle.read_only() && bundle.manifest.commands.list.is_some())
            .then(|| "read-only".to_owned()),
        bundle
            .overrides
            .then(|| "overrides the shipped bundle".to_owned()),
        directory(bundle),
    ];
    vec![
        Tone::Strong.of(&bundle.kind),
        Tone::Plain.of(&bundle.origin),
        Tone::Plain.of(bundle.manifest.protocol_version),
        Tone::Plain.of(describe_commands(bundle)),
        Tone::Plain.of(users.join(", ")),
        Tone::Plain.of(Vec::from_iter(notes.into_iter().flatten()).join("; ")),
    ]
}

fn bundle_json(bundle: &Bundle, users: &[&str]) -> Value {
    json!({
        "kind": bundle.kind,
        "origin": bundle.origin.to_string(),
        "directory": directory(bundle),
        "protocolVersion": bundle.manifest.protocol_version,
        "commands": commands(bundle),
        "readOnly": bundle.read_only(),
        "overrides": bundle.overrides,
        "sources": users,
    })
}

fn problem_json(problem: &Problem) -> Value {
    let (Problem::Broken { file, .. } | Problem::UnsupportedVersion { file, .. }) = problem;
    json!({
        "kind": problem.kind(),
        "severity": if problem.is_error() { "error" } else { "warning" },
        "file": file.display().to_string(),
        "message": problem.to_string(),
    })
}
