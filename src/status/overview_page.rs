//! `crew status`, in words.

use std::collections::BTreeMap;

use crew_dispatch::SkipReason;
use crew_run::State;
use itertools::Itertools;
use jiff::Timestamp;

use crate::report::{Flag, Queued, Report, Run, SessionState, TotalUsage, VerifiedState};
use crate::text::{Page, Span, Tone, align};
use crate::words;

/// The head of the queue, and as many again of the tasks behind it that need something fixed.
const QUEUE_SHOWN: usize = 15;
const ARTIFACTS_SHOWN: usize = 3;
const WARNINGS_SHOWN: usize = 5;
const CONFLICTS_SHOWN: usize = 10;

pub fn overview_page(report: &Report) -> Page {
    let now = report.generated_at;
    let mut page = Page::default();
    let parked = Some(report.slots.parked).filter(|parked| *parked > 0);
    let parked = parked.map(|parked| Tone::Warning.of(format!(" · {parked} parked")));
    page.line(0, words::headline(report).into_iter().chain(parked));
    if !report.flags.is_empty() {
        page.heading("Warnings", None);
        flags(&mut page, 2, &report.flags);
    }
    let (needy, others): (Vec<&Run>, Vec<&Run>) =
        report.runs.iter().partition(|run| !run.needs.is_empty());
    runs(&mut page, "Needs you", &needy, now);
    let lost = needy
        .iter()
        .filter(|run| run.session.state == SessionState::Gone);
    if let lost @ 2.. = lost.count() {
        let advice = Tone::Plain.of(format!(
            " continues the {lost} runs whose sessions are gone"
        ));
        page.line(2, [Tone::Command.of("crew resume --all"), advice]);
    }
    runs(&mut page, "Runs", &others, now);
    if report.runs.is_empty() {
        page.heading("Runs", Some("none".to_owned()));
    }
    next_steps(&mut page, &report.runs);
    let failures: Vec<&Run> = report.recent_failures.iter().collect();
    runs(&mut page, "Recent failures, archived", &failures, now);
    if !report.conflicts.is_empty() || report.untried_merges.is_some() {
        let untried = report
            .untried_merges
            .map(|left| words::count(left, "merge"));
        page.heading("Conflict forecast", untried.map(|it| it + " not tried yet"));
        for conflict in report.conflicts.iter().take(CONFLICTS_SHOWN) {
            page.line(2, [Tone::Warning.of(words::conflict(conflict))]);
        }
        more(&mut page, 2, report.conflicts.len(), CONFLICTS_SHOWN);
    }
    queue(&mut page, report);
    usage(&mut page, report);
    health(&mut page, report);
    page
}

fn next_steps(page: &mut Page, runs: &[Run]) {
    let can_land = runs
        .iter()
        .filter(|run| run.can_land() && run.needs.is_empty() && !run.continues_branch);
    let merged = runs.iter().filter(|run| run.merged);
    for (count, command, words) in [
        (
            can_land.count(),
            "crew land --all",
            "lands what was delivered",
        ),
        (
            merged.count(),
            "crew cleanup --merged",
            "removes what is merged",
        ),
    ] {
        if count > 0 {
            page.line(
                2,
                [
                    Tone::Command.of(command),
                    Tone::Plain.of(format!(" {words}")),
                ],
            );
        }
    }
}

/// The warnings, the sources and the actors: all that is not about one task.
pub fn health_page(report: &Report) -> Page {
    let mut page = Page::default();
    flags(&mut page, 0, &report.flags);
    usage(&mut page, report);
    health(&mut page, report);
    page.heading("Log", None);
    page.line(2, [Tone::Plain.of(report.log_file.display())]);
    page
}

pub(crate) fn flags<'a>(page: &mut Page, indent: usize, flags: impl IntoIterator<Item = &'a Flag>) {
    for flag in flags {
        page.block(indent, Tone::Warning, &flag.message);
        if let Some(hint) = &flag.hint {
            let lead =
                (flag.kind == "host-refused").then(|| Tone::Dim.of("to allow it, configure "));
            page.line(indent + 2, lead.into_iter().chain([Tone::Command.of(hint)]));
        }
    }
}

/// The run's needs, with how long its agent has waited.
pub(crate) fn needs(run: &Run, now: Timestamp) -> Vec<Flag> {
    let mut needs = run.needs.clone();
    // Two lines would give the same reason twice.
    let is_waiting = needs.iter().any(|need| need.kind == "waiting-for-input");
    needs.retain(|need| !(is_waiting && need.kind == "parked"));
    for need in needs.iter_mut().filter(|it| it.kind == "waiting-for-input") {
        if let Some(since) = run.session.waiting_since {
            let age = format!(" for {}:", words::age(since, now));
            need.message = need.message.replacen(':', &age, 1);
        }
        if run.parked.is_some() {
            need.message += ", so the run is parked";
        }
    }
    needs
}

pub(crate) fn more(page: &mut Page, indent: usize, total: usize, shown: usize) {
    if total > shown {
        let rest = total - shown;
        page.line(indent, [Tone::Dim.of(format!("and {rest} more"))]);
    }
}

fn runs(page: &mut Page, title: &str, runs: &[&Run], now: Timestamp) {
    if runs.is_empty() {
        return;
    }
    page.heading(title, Some(runs.len().to_string()));
    let row = |run: &&Run| {
        let age = run.since.map(|since| words::age(since, now));
        vec![
            Tone::Strong.of(&run.task_id),
            words::state(run),
            Tone::Dim.of(age.unwrap_or_default()),
            Tone::Dim.of(&run.agent_profile),
            (Tone::Plain.of(run.title.as_deref().unwrap_or_default())).cut(72),
        ]
    };
    for (run, line) in runs.iter().zip(align(runs.iter().map(row).collect())) {
        page.line(2, line);
        flags(page, 4, &needs(run, now));
        flags(page, 4, &run.flags);
        if let (Some(reason), true) = (&run.reason, run.needs.is_empty()) {
            page.line(4, [Tone::Plain.of(format!("reason: {reason}"))]);
        }
        if let Some(next) = &run.next {
            page.line(4, [Tone::Plain.of(next)]);
        }
        let moved = run
            .session
            .moved_at
            .map(|time| Tone::Plain.of(words::ago(time, now)));
        page.table(4, [layers(run), labelled("moved", moved)].concat());
    }
}

/// A run that has only just begun gets no lines that say "nothing".
pub(crate) fn layers(run: &Run) -> Vec<Vec<Span>> {
    let repos = &run.observed.repos;
    let observed = repos.iter().map(|repo| Tone::Plain.of(words::repo(repo)));
    let blockers =
        (!run.stacked_on.is_empty()).then(|| Tone::Plain.of(run.stacked_on.iter().join(", ")));
    let mut rows = [
        labelled("builds on", blockers),
        labelled("observed", observed),
    ]
    .concat();

    let artifacts = Vec::from_iter(run.reported.artifacts.iter().filter(|it| !it.by_crew));
    let note = (run.reported.message.as_ref()).or(run.reported.progress.as_ref());
    let note = note.map(|note| Tone::Plain.of(note).cut(100));
    let shown = artifacts.iter().take(ARTIFACTS_SHOWN);
    let mut reported: Vec<Span> = (note.into_iter())
        .chain(shown.map(|artifact| Tone::Plain.of(words::artifact(artifact))))
        .collect();
    if artifacts.len() > ARTIFACTS_SHOWN {
        let rest = artifacts.len() - ARTIFACTS_SHOWN;
        reported.push(Tone::Dim.of(format!("and {rest} more")));
    }
    // An unfinished run's own words say what it is doing, or why it has stopped.
    if run.state != State::Complete {
        let said = run
            .reported
            .last_words
            .iter()
            .map(|words| words.split_whitespace().join(" "));
        reported.extend(said.map(|words| Tone::Plain.of(format!("“{words}”")).cut(100)));
        let error = run.reported.error.iter().filter_map(|it| it.lines().next());
        reported.extend(error.map(|error| Tone::Bad.of(error).cut(100)));
    }
    reported.extend(run.usage.map(|usage| Tone::Dim.of(usage)));
    let delivered = run.outcome == Some(crew_protocol::Outcome::Delivered);
    if reported.is_empty() && (delivered || repos.iter().any(|repo| !repo.commits.is_empty())) {
        reported.push(Tone::Dim.of("nothing reported"));
    }
    rows.extend(labelled("reported", reported));

    if delivered || run.verified.state != VerifiedState::NotVerified {
        rows.extend(labelled("verified", [words::verified(run)]));
    }
    rows.extend(labelled(
        "pull request",
        run.pull_requests.iter().map(|it| it.line()),
    ));
    rows
}

fn labelled(label: &str, values: impl IntoIterator<Item = Span>) -> Vec<Vec<Span>> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    (labels.zip(values))
        .map(|(label, value)| vec![Tone::Dim.of(label), value])
        .collect()
}

fn queue(page: &mut Page, report: &Report) {
    let queue = &report.queue;
    let mut note = match (queue.tasks.len(), queue.available) {
        (0, true) => "empty".to_owned(),
        (0, false) => "unavailable".to_owned(),
        (length, true) => length.to_string(),
        (length, false) => format!("{length}, partly unavailable"),
    };
    if let (Some(_), Some(time)) = (&report.watcher, queue.polled_at) {
        note += &format!(", polled {}", words::ago(time, report.generated_at));
    }
    page.heading("Queue", Some(note));

    let reason = |queued: &Queued| Some(queued.verdict.as_ref()?.skip.skip_reason);
    let mut rows = Vec::new();
    let mut hidden = BTreeMap::new();
    for queued in &queue.tasks {
        let limit = match reason(queued) {
            Some(SkipReason::RepoNotOnDisk | SkipReason::ClaimRejected) => 2 * QUEUE_SHOWN,
            _ => QUEUE_SHOWN,
        };
        if rows.len() < limit {
            let title = Tone::Plain.of(&queued.title).cut(44);
            rows.push(vec![
                Tone::Strong.of(&queued.task_id),
                title,
                words::verdict(queued),
            ]);
        } else {
            *hidden.entry(reason(queued)).or_insert(0) += 1;
        }
    }
    page.table(2, rows);
    if !hidden.is_empty() {
        let parts = (hidden.iter())
            .map(|(reason, number)| match reason {
                Some(reason) => format!("{number} {reason}"),
                None => format!("{number} ready"),
            })
            .join(", ");
        let total: usize = hidden.values().sum();
        let summary = format!("and {total} more: {parts}; --json lists them all");
        page.line(2, [Tone::Dim.of(summary)]);
    }
}

fn usage(page: &mut Page, report: &Report) {
    let TotalUsage { today, profiles } = &report.usage;
    let today = (*today != Default::default()).then(|| ("today", today.to_string()));
    let windows = profiles.iter().map(|profile| {
        let wait = words::age(report.generated_at, profile.resets_at);
        (
            &*profile.name,
            format!(
                "{:.0}% of its limit, which resets in {wait}",
                profile.percentage
            ),
        )
    });
    let row = |(name, text)| vec![Tone::Strong.of(name), Tone::Plain.of(text)];
    let rows = Vec::from_iter(today.into_iter().chain(windows).map(row));
    if !rows.is_empty() {
        page.heading("Usage", Some("as the agents report it".into()));
        page.table(2, rows);
    }
}

fn health(page: &mut Page, report: &Report) {
    let now = report.generated_at;
    page.heading("Sources", report.sources.is_empty().then(|| "none".into()));
    let rows = report.sources.iter().map(|source| {
        vec![
            Tone::Strong.of(&source.name),
            Tone::Dim.of(&source.kind),
            words::traits(source),
            words::health(source, now),
        ]
    });
    for (source, line) in report.sources.iter().zip(align(rows.collect())) {
        page.line(2, line);
        for warning in source.warnings.iter().take(WARNINGS_SHOWN) {
            page.line(4, [Tone::Warning.of(warning)]);
        }
        more(page, 4, source.warnings.len(), WARNINGS_SHOWN);
    }
    if report.watcher.is_some() {
        page.heading("Supervision", Some(words::supervision(report)));
        let troubled = report.actors.iter().filter(|actor| actor.restarts > 0);
        let rows = troubled.map(|actor| {
            let when = actor.last_failed_at.map(|time| words::ago(time, now));
            vec![
                Tone::Strong.of(&actor.actor),
                match actor.restarting {
                    true => Tone::Bad.of("restarting"),
                    false => Tone::Plain.of("restarted"),
                },
                Tone::Plain.of(words::count(actor.restarts as usize, "failure")),
                Tone::Dim.of(when.unwrap_or_default()),
                Tone::Plain.of(actor.last_failure.as_deref().unwrap_or_default()),
            ]
        });
        page.table(2, rows.collect());
    }
}
