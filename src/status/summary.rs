//! What this machine tells the rest of its fleet: its runs as status shows them, in brief.

use std::collections::BTreeMap;

use crew_context::{Board, Sessions};
use crew_fleet::{Need, Summary};
use crew_run::{RunRecord, TaskId};
use crew_session::Probes;

use crate::report::{Repo, Run, Session};
use crate::{Depth, Inspector};

/// These keep the row small, since it is written every few seconds.
const MOST_RUNS: usize = 100;
const LONGEST_TEXT: usize = 300;

/// What git and the presenters have shown of each run. It holds only while that run's record is
/// unchanged: a session is rightly gone once its run has completed.
#[derive(Default)]
pub struct Findings(BTreeMap<TaskId, Finding>);

struct Finding {
    record: RunRecord,
    session: Session,
    repos: Vec<Repo>,
}

impl Findings {
    fn of(&self, record: &RunRecord) -> Option<&Finding> {
        (self.0.get(&record.task_id)).filter(|it| it.record == *record)
    }

    pub fn cover(&self, board: &Board) -> bool {
        board.records().all(|it| self.of(it).is_some())
    }
}

impl Inspector {
    /// It takes as long as git and the presenters do.
    pub fn look(&self, board: &Board) -> Findings {
        let records = Vec::from_iter(board.records().cloned());
        let sessions = Sessions::probe(&self.context, &records, &Probes::default());
        let mut repos = self.observe(&records, Depth::Commits);
        self.find_merges(&records, &mut repos, true);
        let findings = records.into_iter().zip(repos).map(|(record, repos)| {
            let finding = Finding {
                session: self.session(&sessions, &record),
                repos: repos.into_iter().map(|it| it.repo).collect(),
                record,
            };
            (finding.record.task_id.clone(), finding)
        });
        Findings(findings.collect())
    }

    /// It only reads files.
    pub fn summary(&self, board: &Board, findings: &Findings) -> Summary {
        let run = |record| match findings.of(record) {
            Some(found) => self.run_as_seen(record, found.session.clone(), found.repos.clone()),
            None => self.run(record, &Sessions::default(), Vec::new()),
        };
        let mut runs = Vec::from_iter(board.records().map(run).map(in_brief));
        runs.sort_by_key(|it| (it.needs.is_empty(), it.outcome.is_some(), it.merged));
        let omitted_runs = runs.len().saturating_sub(MOST_RUNS);
        runs.truncate(MOST_RUNS);
        Summary {
            crew_version: env!("CARGO_PKG_VERSION").into(),
            slots_used: board.records().filter(|it| it.holds_slot()).count(),
            slots_maximum: self.context.config.orchestrator.maximum_in_progress,
            usage_today: self.context.usage_today(),
            runs,
            omitted_runs,
        }
    }
}

fn in_brief(run: Run) -> crew_fleet::Run {
    let cut = |text: &str| String::from_iter(text.chars().take(LONGEST_TEXT));
    let needs = run.needs.into_iter().map(|need| Need {
        kind: need.kind.into(),
        message: cut(&need.message),
        hint: need.hint.unwrap_or_default(),
    });
    crew_fleet::Run {
        task_id: run.task_id,
        title: cut(&run.title.unwrap_or_default()),
        url: run.url,
        state: run.state.to_string(),
        outcome: run.outcome.map(|it| it.to_string()),
        merged: run.merged,
        usage: run.usage,
        needs: needs.collect(),
    }
}
