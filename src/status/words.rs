//! The phrases that the overview, the task view, the dashboard and the review page share.

use crew_protocol::{Artifact, Outcome};
use crew_run::State;
use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::report::{Conflict, Queued, Repo, Report, Run, SessionState, Source, VerifiedState};
use crate::text::{Span, Tone};

/// `1 commit`, `2 commits`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// How long it has been. A time in the future, after a clock change, is no time at all.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    let seconds = now.duration_since(since).as_secs().max(0) as usize;
    match seconds {
        0..60 => count(seconds, "second"),
        60..7_200 => count(seconds / 60, "minute"),
        7_200..172_800 => count(seconds / 3_600, "hour"),
        _ => count(seconds / 86_400, "day"),
    }
}

pub fn ago(since: Timestamp, now: Timestamp) -> String {
    format!("{} ago", age(since, now))
}

pub fn time_of_day(time: Timestamp, zone: &TimeZone) -> String {
    let time = time.to_zoned_datetime(zone.clone());
    time.strftime("%b %d %H:%M:%S").to_string()
}

/// The first few, and how many more there are.
pub fn some_of(names: &[String], shown: usize) -> String {
    match names.split_at_checked(shown) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

pub fn short(commit: &str) -> &str {
    commit.get(..8).unwrap_or(commit)
}

pub fn headline(report: &Report) -> Vec<Span> {
    let watcher = match &report.watcher {
        Some(watcher) => Tone::Good.of(format!("Watching (pid {})", watcher.pid)),
        None => Tone::Plain.of("No watcher"),
    };
    let slots = count(report.slots.maximum, "slot");
    let slots = format!(" · {} of {slots} in use", report.slots.used);
    vec![watcher, Tone::Plain.of(slots)]
}

pub fn state(run: &Run) -> Span {
    match (run.state, run.outcome) {
        _ if run.merged => Tone::Good.of("merged"),
        (State::Complete, Some(outcome @ Outcome::Delivered)) => Tone::Good.of(outcome),
        (State::Complete, Some(outcome @ Outcome::Failed)) => Tone::Bad.of(outcome),
        (State::Complete, Some(outcome)) => Tone::Plain.of(outcome),
        (state, _) if run.session.state == SessionState::Gone => Tone::Bad.of(state),
        (state @ State::Paused, _) => Tone::Warning.of(state),
        (state, _) => Tone::Plain.of(state),
    }
}

pub fn verdict(queued: &Queued) -> Span {
    use crew_dispatch::SkipReason::{ClaimRejected, RepoNotOnDisk};
    match &queued.verdict {
        None => Tone::Good.of("ready"),
        Some(verdict) if matches!(verdict.skip.skip_reason, ClaimRejected | RepoNotOnDisk) => {
            Tone::Warning.of(&verdict.skip)
        }
        Some(verdict) => Tone::Dim.of(&verdict.skip),
    }
}

pub fn repo(repo: &Repo) -> String {
    let commits = repo
        .commits_ahead
        .map(|ahead| match (&repo.merged_as, ahead) {
            (Some(commit), _) => format!("merged as {}", short(commit)),
            (None, 0) => "no commits".to_owned(),
            (None, _) => count(ahead, "commit"),
        });
    let dirty = repo.dirty_files.as_ref().map(|files| match files.len() {
        0 => "clean".to_owned(),
        dirty => format!("dirty ({})", count(dirty, "uncommitted file")),
    });
    let mut facts = commits.iter().chain(&dirty).chain(&repo.error);
    format!("{}: {}", repo.repo, facts.join(", "))
}

pub fn artifact(artifact: &Artifact) -> String {
    let mut words = format!("{} {}", artifact.kind, artifact.locator);
    if let Some(title) = &artifact.title {
        words += &format!("  {title}");
    }
    if let Some(repo) = &artifact.repo {
        words += &format!("  ({repo})");
    }
    words
}

pub fn verified(run: &Run) -> Span {
    match run.verified.state {
        VerifiedState::NotVerified => Tone::Dim.of("not verified"),
        VerifiedState::Passed => Tone::Good.of("passed"),
        VerifiedState::Failed => Tone::Bad.of("failed"),
        VerifiedState::Stale => Tone::Warning.of("stale: the commit has changed since"),
        VerifiedState::Waived => {
            let reason = run.verified.waiver.as_deref().unwrap_or_default();
            Tone::Warning.of(format!("waived: {reason}"))
        }
    }
}

/// For where no label says that it is about verification.
pub fn verified_briefly(run: &Run) -> &'static str {
    match run.verified.state {
        VerifiedState::NotVerified => "not verified",
        VerifiedState::Passed => "verified",
        VerifiedState::Failed => "verification failed",
        VerifiedState::Stale => "verification stale",
        VerifiedState::Waived => "verification waived",
    }
}

pub fn conflict(conflict: &Conflict) -> String {
    let other = conflict.other_task_id.as_ref().map(|task| task.as_str());
    format!(
        "{} and {} would conflict in {}: {}",
        conflict.task_id,
        other.or(conflict.branch.as_deref()).unwrap_or_default(),
        conflict.repo,
        some_of(&conflict.files, 5)
    )
}

/// What is unusual about a source, apart from failing.
pub fn traits(source: &Source) -> Span {
    match (source.read_only, source.sandboxed) {
        (false, true) => Span::default(),
        (true, true) => Tone::Plain.of("read-only"),
        (false, false) => Tone::Warning.of("unsandboxed"),
        (true, false) => Tone::Warning.of("read-only, unsandboxed"),
    }
}

pub fn health(source: &Source, now: Timestamp) -> Span {
    match (&source.error, source.polled_at) {
        (Some(error), _) => Tone::Bad.of(format!("unavailable: {error}")),
        (None, Some(time)) => Tone::Dim.of(format!("polled {}", ago(time, now))),
        (None, None) => Tone::Dim.of("not polled yet"),
    }
}

pub fn supervision(report: &Report) -> String {
    let restarting = report.actors.iter().filter(|actor| actor.restarting);
    match restarting.count() {
        0 => "healthy".to_owned(),
        restarting => format!("{} restarting", count(restarting, "actor")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_are_words_and_never_negative() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let ages = [-5, 1, 59, 60, 7_199, 7_200, 172_800].map(|second| age(at(0), at(second)));
        let expected = "0 seconds, 1 second, 59 seconds, 1 minute, 119 minutes, 2 hours, 2 days";
        assert_eq!(ages.join(", "), expected);
    }
}
