//! A run's pull requests in the report, and in words.

use crew_protocol::{CheckState, PullRequestState, ReviewState};
use crew_run::RunRecord;

use crate::report::{Flag, PullRequest};
use crate::text::{Span, Tone};

pub(crate) fn of(record: &RunRecord) -> Vec<PullRequest> {
    let describe = |(repo, it): (&String, &crew_run::PullRequest)| PullRequest {
        repo: repo.clone(),
        number: it.number,
        url: it.url.clone(),
        state: it.state,
        base: it.base.clone(),
        review: it.review,
        checks: it.checks,
    };
    record.pull_requests().map(describe).collect()
}

/// A delivery that keeps failing to reach its forge is among the needs instead.
pub(crate) fn flags(record: &RunRecord) -> Vec<Flag> {
    let mut flags = Vec::new();
    for (repo, on_forge) in record.forge.repos.iter().filter(|_| !record.task_terminal) {
        let is_a_need = |it: &&crew_run::Delay| {
            it.is_lasting() && record.is_delivered() && !record.is_in_pull_request(repo)
        };
        flags.extend(
            on_forge
                .delay
                .iter()
                .filter(|it| !is_a_need(it))
                .map(|delay| {
                    let retry = if delay.failures > 0 {
                        ", and crew will try again"
                    } else {
                        ""
                    };
                    let message =
                        format!("its pull request in {repo} waits{retry}: {}", delay.message);
                    Flag::new("pull-request-delayed", message)
                }),
        );
        let warnings = on_forge.pull_request.iter().flat_map(|it| &it.warnings);
        flags.extend(warnings.map(|it| Flag::new("feedback-ignored", it)));
    }
    flags
}

impl PullRequest {
    /// Its state, or while it is open, that of its reviews and checks.
    pub fn standing(&self) -> Span {
        let review = match self.review {
            ReviewState::None => "no review yet",
            ReviewState::Approved => "approved",
            ReviewState::ChangesRequested => "changes requested",
        };
        let checks = match self.checks {
            CheckState::None => "no checks",
            CheckState::Passed => "checks pass",
            CheckState::Pending => "checks pending",
            CheckState::Failed => "checks fail",
        };
        let tone = match (self.review, self.checks) {
            (ReviewState::ChangesRequested, _) | (_, CheckState::Failed) => Tone::Warning,
            (ReviewState::Approved, CheckState::None | CheckState::Passed) => Tone::Good,
            _ => Tone::Plain,
        };
        let number = self.number;
        match self.state {
            PullRequestState::Open => tone.of(format!("#{number} {review}, {checks}")),
            PullRequestState::Merged => {
                Tone::Good.of(format!("#{number} merged into {}", self.base))
            }
            PullRequestState::Closed => Tone::Warning.of(format!("#{number} closed")),
        }
    }

    pub(crate) fn line(&self) -> Span {
        let standing = self.standing();
        standing
            .tone
            .of(format!("{}  {}", standing.text(), self.url))
    }
}
