//! What this machine tells the rest of its fleet: its runs as status shows them, in brief.

use crew_context::{Context, Sessions};
use crew_fleet::{Need, Summary};
use crew_run::{RunRecord, State};

use crate::answers::Cache;
use crate::report::Run;
use crate::run_view::{Seen, view};
use crate::{Depth, Inspector};

/// These keep the row small, since it is written every few seconds.
const MOST_RUNS: usize = 100;
const LONGEST_TEXT: usize = 300;

impl Inspector {
    /// It can take as long as git does. The sessions must have been probed after the records were read.
    pub fn summary(&self, records: &[RunRecord], sessions: &Sessions) -> Summary {
        let mut repos = self.observe(records, Depth::Commits);
        let mut cache = Cache::load(&self.context);
        self.find_merges(records, &mut repos, &mut cache);
        cache.save(false);
        let runs = (records.iter().zip(repos)).map(|(it, repos)| self.run(it, sessions, repos));
        summarise(&self.context, records, runs)
    }

    /// Without what only git or a presenter knows.
    pub fn recorded_summary(&self, records: &[RunRecord]) -> Summary {
        let runs = records.iter().map(|record| {
            let is_running = record.state() == State::Running;
            let agent = is_running.then(|| self.context.look_at_agent(record));
            let seen = Seen {
                agent: agent.unwrap_or_default(),
                ..Seen::default()
            };
            view(record, seen, &self.context)
        });
        summarise(&self.context, records, runs)
    }
}

fn summarise(context: &Context, records: &[RunRecord], runs: impl Iterator<Item = Run>) -> Summary {
    let mut runs = Vec::from_iter(runs.map(in_brief));
    runs.sort_by_key(|it| (it.needs.is_empty(), it.outcome.is_some(), it.merged));
    let omitted_runs = runs.len().saturating_sub(MOST_RUNS);
    runs.truncate(MOST_RUNS);
    Summary {
        crew_version: env!("CARGO_PKG_VERSION").into(),
        slots_used: records.iter().filter(|it| it.holds_slot()).count(),
        slots_maximum: context.config.orchestrator.maximum_in_progress,
        usage_today: context.usage_today(),
        runs,
        omitted_runs,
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
