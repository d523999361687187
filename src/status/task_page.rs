//! `crew status <task>`, in words: why it waits, what it is doing, or how it ended.

use crew_dispatch::{Skip, SkipReason};
use crew_protocol::Outcome;
use crew_run::State;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::overview_page::{flags, layers, more, needs};
use crate::report::{Archived, Layer, Moment, PullRequest, Queued, Run, SessionState, TaskReport};
use crate::text::{Page, Span, Tone};
use crate::words;

const FILES_SHOWN: usize = 20;
const OUTPUT_LINES_SHOWN: usize = 20;

/// Times of day are given in `zone`.
pub fn task_page(report: &TaskReport, zone: &TimeZone) -> Page {
    let now = report.generated_at;
    let mut page = head(report);
    if let Some(run) = &report.run {
        page.table(2, run_facts(run, now));
        last_screen(&mut page, run);
        match &run.archived {
            Some(archived) => archive(&mut page, run, archived, now),
            None => observed(&mut page, run),
        }
        reported(&mut page, run, now);
        verified(&mut page, run);
        if !run.pull_requests.is_empty() {
            page.heading("Pull requests", Some("as crew last saw them".to_owned()));
            let row = |it: &PullRequest| vec![Tone::Plain.of(&it.repo), it.line()];
            page.table(2, run.pull_requests.iter().map(row).collect());
        }
        if let Some(history) = &run.history {
            page.heading("History", None);
            page.table(2, history_rows(history, zone));
        }
        if let Some(cleanup) = &run.cleanup {
            page.heading("Cleanup", None);
            page.line(2, [Tone::Plain.of(cleanup)]);
        }
    }
    let file = report.log_file.to_string_lossy();
    let file = shlex::try_quote(&file).unwrap_or_default();
    let filter = report.log_filter.replace('\'', r"'\''");
    page.heading("Log", None);
    page.line(2, [Tone::Command.of(format!("jq -c '{filter}' {file}"))]);
    page
}

/// For a pane of a few lines: what matters most comes first, and the layers take a line each.
pub fn summary_page(report: &TaskReport) -> Page {
    let mut page = head(report);
    if let Some(run) = &report.run {
        let facts = run_facts(run, report.generated_at);
        page.table(2, [layers(run), facts].concat());
        last_screen(&mut page, run);
        if let Some(archived) = &run.archived {
            archive(&mut page, run, archived, report.generated_at);
        }
        if !run.verified.evidence.is_empty() {
            verified(&mut page, run);
        }
    }
    page
}

/// The title, whatever asks for attention, and the task's place in the queue.
fn head(report: &TaskReport) -> Page {
    let mut page = Page::default();
    let title = (report.run.as_ref().and_then(|run| run.title.as_ref()))
        .or(report.queued.as_ref().map(|queued| &queued.title));
    let title = Tone::Plain.of(title.map_or("", String::as_str));
    page.table(0, vec![vec![Tone::Strong.of(&report.task_id), title]]);
    flags(&mut page, 2, &report.flags);
    if let Some(queued) = &report.queued {
        page.table(2, queue_facts(queued, report.generated_at));
    }
    if let Some(run) = &report.run {
        if report.queued.is_some() {
            page.heading("Last run", None);
        }
        flags(&mut page, 2, &needs(run, report.generated_at));
        // The line about its session says that.
        let unsaid = run.flags.iter().filter(|it| it.kind != "unsandboxed");
        flags(&mut page, 2, unsaid);
    }
    for conflict in &report.conflicts {
        page.line(2, [Tone::Warning.of(words::conflict(conflict))]);
    }
    page
}

fn last_screen(page: &mut Page, run: &Run) {
    let screen = run.session.last_screen.as_deref().unwrap_or_default();
    if !screen.trim().is_empty() {
        page.heading("Last screen", None);
        tail(page, 2, screen);
    }
}

pub fn history_rows(history: &[Moment], zone: &TimeZone) -> Vec<Vec<Span>> {
    let row = |moment: &Moment| {
        let layer = match moment.layer {
            Layer::Crew => "crew",
            Layer::Observed => "observed",
            Layer::Reported => "reported",
            Layer::Verified => "verified",
        };
        let event = moment.event.trim_start_matches("state_").replace('_', " ");
        vec![
            Tone::Dim.of(words::time_of_day(moment.ts, zone)),
            Tone::Dim.of(layer),
            Tone::Plain.of(match &moment.detail {
                Some(detail) if moment.layer == Layer::Verified => match detail.rsplit_once(' ') {
                    Some((place, commit)) => format!("{event}: {place} {}", words::short(commit)),
                    None => format!("{event}: {detail}"),
                },
                Some(detail) => format!("{event}: {detail}"),
                None => event,
            }),
        ]
    };
    history.iter().map(row).collect()
}

fn fact(label: &str, value: Span) -> Vec<Span> {
    vec![Tone::Dim.of(label), value]
}

/// A row for each fact that has a value.
fn facts<const N: usize>(tone: Tone, facts: [(&str, Option<String>); N]) -> Vec<Vec<Span>> {
    let row = |(label, value): (_, Option<_>)| Some(fact(label, tone.of(value?)));
    facts.into_iter().filter_map(row).collect()
}

fn queue_facts(queued: &Queued, now: Timestamp) -> Vec<Vec<Span>> {
    let verdict = queued.verdict.as_ref();
    let repos = (!queued.repos.is_empty()).then(|| queued.repos.join(", "));
    let details = [
        ("since", verdict.map(|verdict| words::ago(verdict.ts, now))),
        ("agent", queued.agent_profile.clone()),
        ("repos", repos),
        ("priority", queued.priority.map(|it| it.to_string())),
        ("url", queued.url.clone()),
    ];
    let start = how_to_start(&queued.task_id.quoted(), verdict.map(|it| &it.skip));
    let mut rows = vec![fact("queued", words::verdict(queued))];
    rows.extend(facts(Tone::Plain, details));
    rows.push(fact("to start", start));
    rows
}

fn how_to_start(task: &str, skip: Option<&Skip>) -> Span {
    let yields_to_force = skip.is_some_and(|skip| skip.yields_to_force);
    match skip.map(|skip| skip.skip_reason) {
        None | Some(SkipReason::ClaimRejected) => Tone::Command.of(format!("crew start {task}")),
        Some(SkipReason::RepoNotOnDisk) => {
            Tone::Plain.of("clone what is missing under workspace.baseDirectory")
        }
        Some(SkipReason::Ineligible) if !yields_to_force => {
            Tone::Plain.of(format!("fix that, then `crew start {task}`"))
        }
        Some(_) => Tone::Command.of(format!("crew start {task} --force")),
    }
}

fn run_facts(run: &Run, now: Timestamp) -> Vec<Vec<Span>> {
    let state = words::state(run);
    let name = state.text();
    let summary = match (run.state, run.since) {
        (State::Complete, Some(since)) => format!("complete, {name} {}", words::ago(since, now)),
        (State::Complete, None) => format!("complete, {name}"),
        (_, Some(since)) => format!("{name} for {}", words::age(since, now)),
        (_, None) => name.to_owned(),
    };
    let mut agent = format!("{} (run {}", run.agent_profile, run.run_id);
    if run.resume_count > 0 {
        agent += &format!(", {}", words::count(run.resume_count as usize, "resume"));
    }
    let moved = run.session.moved_at.map(|time| words::ago(time, now));
    let is_said = |reason: &String| run.needs.iter().any(|need| need.message.contains(reason));
    let read_only = "read-only, so it hears nothing of this run".to_owned();
    let details = [
        ("reason", run.reason.clone().filter(|it| !is_said(it))),
        ("next", run.next.clone()),
        ("moved", moved),
        ("agent", Some(agent + ")")),
        ("workflow", run.workflow.as_ref().map(|it| it.mode.clone())),
        ("url", run.url.clone()),
        ("source", run.read_only_source.then_some(read_only)),
        // Until a repo is added, the branch is only a name.
        ("branch", run.branch.clone().filter(|_| run.has_repos)),
    ];
    let mut rows = vec![fact("state", state.tone.of(summary))];
    rows.extend(facts(Tone::Plain, details));
    if run.archived.is_none() {
        rows.extend(whereabouts(run));
    }
    rows
}

/// Where the run's workspace and session are, and how to reach them.
fn whereabouts(run: &Run) -> Vec<Vec<Span>> {
    let session = &run.session;
    let presence = match (session.state, session.sandboxed) {
        (SessionState::Live, Some(true)) => "live, sandboxed",
        (SessionState::Live, Some(false)) => "live, unsandboxed",
        (SessionState::Live, None) => "live",
        _ if session.agent_ending.is_some() => "gone, and its agent is still ending",
        (SessionState::Gone, _) => "gone",
        (SessionState::Closed, _) => "not open",
        (SessionState::Unknown, _) => "unknown: the presenter did not answer",
    };
    let presence = format!("{} is {presence}", session.name);
    let ports = session.first_port.map(|port| format!("from {port}"));
    let workspace = run.workspace_directory.display().to_string();
    let places = [
        ("workspace", Some(workspace)),
        ("session", run.workflow.is_none().then_some(presence)),
        (
            "ports",
            ports.filter(|_| session.state == SessionState::Live),
        ),
    ];
    let can_resume = run.state == State::Paused && run.needs.is_empty();
    let resume = can_resume.then(|| format!("crew resume {}", run.task_id.quoted()));
    let commands = [("attach", session.attach.clone()), ("resume", resume)];
    [facts(Tone::Plain, places), facts(Tone::Command, commands)].concat()
}

fn archive(page: &mut Page, run: &Run, archived: &Archived, now: Timestamp) {
    let cause = archived
        .cause
        .map(|cause| format!("{cause:?}").to_lowercase());
    let parts: Vec<String> = (cause.into_iter())
        .chain(archived.at.map(|time| words::ago(time, now)))
        .collect();
    page.heading("Archived", (!parts.is_empty()).then(|| parts.join(", ")));
    page.line(2, [Tone::Plain.of(archived.directory.display())]);
    for note in &archived.notes {
        page.line(2, [Tone::Plain.of(note)]);
    }
    if archived.restorable {
        let restore = format!("crew resume {} --restore", run.task_id.quoted());
        page.line(2, [Tone::Command.of(restore)]);
    }
}

fn observed(page: &mut Page, run: &Run) {
    page.heading("Observed", Some("read from git by crew".to_owned()));
    if run.observed.repos.is_empty() {
        page.line(2, [Tone::Dim.of("no repos, so nothing is observed")]);
    }
    for repo in &run.observed.repos {
        page.line(2, [Tone::Plain.of(words::repo(repo))]);
        let commits = repo.commits.iter().take(FILES_SHOWN).map(|commit| {
            vec![
                Tone::Dim.of(words::short(&commit.id)),
                Tone::Plain.of(&commit.subject),
            ]
        });
        page.table(4, commits.collect());
        more(page, 4, repo.commits_ahead.unwrap_or(0), FILES_SHOWN);
        let files = repo.dirty_files.as_deref().unwrap_or_default();
        for file in files.iter().take(FILES_SHOWN) {
            page.line(4, [Tone::Warning.of("uncommitted  "), Tone::Plain.of(file)]);
        }
        more(page, 4, files.len(), FILES_SHOWN);
    }
}

fn reported(page: &mut Page, run: &Run, now: Timestamp) {
    page.heading("Reported", Some("the agent's own word".to_owned()));
    let reported = &run.reported;
    let before = page.lines.len();
    for (label, note) in [
        ("progress", &reported.progress),
        ("message", &reported.message),
        ("last words", &reported.last_words),
        ("error", &reported.error),
        ("usage", &run.usage.map(|usage| usage.to_string())),
    ] {
        if let Some(note) = note {
            let note = note.replace('\n', "\n  ");
            page.block(2, Tone::Plain, &format!("{label}: {note}"));
        }
    }
    for artifact in reported.artifacts.iter().filter(|it| !it.by_crew) {
        page.line(2, [Tone::Plain.of(words::artifact(artifact))]);
    }
    if page.lines.len() == before {
        page.line(2, [Tone::Dim.of("nothing reported")]);
    }
    for earlier in run.earlier_runs.iter().flatten().rev() {
        let end = earlier.completion.as_ref();
        let end = end.map(|end| format!(", {} {}", end.outcome, words::ago(end.at, now)));
        let line = format!("earlier run {}{}", earlier.run_id, end.unwrap_or_default());
        page.line(2, [Tone::Dim.of(line)]);
        for artifact in earlier.artifacts.iter().filter(|it| !it.by_crew) {
            page.line(4, [Tone::Plain.of(words::artifact(artifact))]);
        }
    }
    let repos = &run.observed.repos;
    let untouched = !repos.is_empty() && repos.iter().all(|repo| repo.commits_ahead == Some(0));
    if untouched && run.outcome == Some(Outcome::Delivered) {
        let warning = "reported as delivered, yet no commit is observed";
        page.line(2, [Tone::Warning.of(warning)]);
    }
}

fn verified(page: &mut Page, run: &Run) {
    page.heading("Verified", Some("commands that crew ran".to_owned()));
    page.line(2, [words::verified(run)]);
    for evidence in &run.verified.evidence {
        let (repo, commit) = (&evidence.verification.repo, &evidence.verification.commit);
        let stale = if evidence.stale { " (stale)" } else { "" };
        let place = format!("{repo} at {}{stale}", words::short(commit));
        page.line(2, [Tone::Plain.of(place)]);
        let commands = evidence.verification.commands.iter().map(|command| {
            let tone = if command.exit_code == 0 {
                Tone::Good
            } else {
                Tone::Bad
            };
            vec![
                tone.of(format!("exit {}", command.exit_code)),
                Tone::Plain.of(&command.command),
            ]
        });
        page.table(4, commands.collect());
    }
    if let Some(output) = &run.verified.output {
        tail(page, 4, output);
    }
}

fn tail(page: &mut Page, indent: usize, text: &str) {
    let plain = console::strip_ansi_codes(text);
    let lines: Vec<&str> = plain.trim_end().lines().collect();
    let last = &lines[lines.len().saturating_sub(OUTPUT_LINES_SHOWN)..];
    page.block(indent, Tone::Dim, &last.join("\n"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn force_is_suggested_only_where_it_would_start_the_task() {
        for (skip, is_suggested) in [
            (
                Skip {
                    yields_to_force: true,
                    ..Skip::ineligible("blocked")
                },
                true,
            ),
            (Skip::ineligible("unknown agent profile b"), false),
            (Skip::ineligible("profile a uses the gated workflow"), false),
            (Skip::new(SkipReason::RepoNotOnDisk, "web"), false),
        ] {
            let said = how_to_start("s:1", Some(&skip));
            assert_eq!(said.text().contains("--force"), is_suggested, "{skip}");
        }
    }
}
