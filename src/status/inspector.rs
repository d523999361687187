//! Gathers the report. The slow questions (sources, presenters, git) are asked side by side.

use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};

use crew_context::{Context, Sessions, Shipped};
use crew_process::Environment;
use crew_protocol::Outcome;
use crew_run::{ArchivedRun, RemovalCause, RunRecord, State, Store};
use crew_session::{Activity, Probes};
use crew_workspace::{Search, Workspaces, Worktree};
use jiff::{SignedDuration, Timestamp};

use crate::report::{
    self, Archived, Commit, Flag, ProfileUsage, Repo, Report, Run, Session, SessionState, Slots,
    TotalUsage,
};
use crate::run_view::{Seen, view};
use crate::{Error, tree};

const RECENT: SignedDuration = SignedDuration::from_hours(24);
const RECENT_FAILURES_LISTED: usize = 10;
const BEING_REMOVED: &str = "being removed";

/// How much git is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Starts no process for a worktree, so it can be repeated every moment.
    Commits,
    /// Uncommitted files too.
    Files(Search),
}

pub struct Inspector {
    pub context: Arc<Context>,
    /// Why the context is the last good config's, not the saved one's.
    config_error: Option<String>,
    pub(crate) workspaces: Workspaces,
}

fn join<T>(handle: ScopedJoinHandle<'_, T>) -> T {
    handle.join().unwrap_or_else(|panic| resume_unwind(panic))
}

impl Inspector {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            config_error: None,
            workspaces: context.workspaces(),
            context,
        }
    }

    /// A typo in the config must not hide the runs, so the last good one stands in for it.
    pub fn load(
        config_file: &Path,
        environment: &Environment,
        shipped: Shipped,
    ) -> Result<Self, crew_config::Error> {
        let (context, error) = Context::load_or_last_good(config_file, environment, shipped)?;
        Ok(Self {
            config_error: error.map(|error| error.to_string()),
            ..Self::new(Arc::new(context))
        })
    }

    fn config_flags(&self) -> Vec<Flag> {
        let mut flags = Vec::from_iter(self.config_error.as_deref().map(tree::config_error));
        // A configured source whose bundle is faulty says so itself.
        let sources = &self.context.config.sources;
        let problems = self.context.catalog.problems().iter();
        let unused = problems.filter(|it| sources.iter().all(|source| source.kind != it.kind()));
        flags.extend(unused.map(|problem| {
            let kind = if problem.is_error() {
                "bundle-unsupported"
            } else {
                "bundle-broken"
            };
            Flag::new(kind, problem).about(problem.kind())
        }));
        flags
    }

    pub fn report(&self, refresh: bool) -> Result<Report, Error> {
        let probes = Probes::default();
        thread::scope(|scope| {
            let tree = scope.spawn(|| self.tree_with(refresh, &probes));
            let mut report = self.local_with(Depth::Files(Search::Quick), &probes)?;
            join(tree).add_to(&mut report);
            report.generated_at = Timestamp::now();
            Ok(report)
        })
    }

    /// All but what [`crate::TreeView::add_to`] adds.
    pub fn local(&self, depth: Depth) -> Result<Report, Error> {
        self.local_with(depth, &Probes::default())
    }

    fn local_with(&self, depth: Depth, probes: &Probes) -> Result<Report, Error> {
        let now = Timestamp::now();
        let records = self.context.store.load_all()?;
        let (sessions, mut repos) = thread::scope(|scope| {
            let sessions = scope.spawn(|| Sessions::probe(&self.context, &records.runs, probes));
            let repos = self.observe(&records.runs, depth);
            (join(sessions), repos)
        });
        let forecast = self.forecast(&records.runs, &mut repos, None);
        let mut runs: Vec<Run> = (records.runs.iter().zip(repos))
            .map(|(record, repos)| self.run(record, &sessions, repos))
            .collect();
        runs.sort_by_key(rank);

        let mut flags = self.config_flags();
        if !self.context.sandboxed {
            flags.push(tree::sandbox_off());
            // Once is enough.
            for run in &mut runs {
                run.flags.retain(|flag| flag.kind != "unsandboxed");
            }
        }
        flags.extend(self.session_flags(&sessions, &records.runs));
        flags.extend(self.leftovers(&records));
        let maximum = self.context.config.orchestrator.maximum_in_progress;
        let crew_dispatch::Slots { used, parked, .. } =
            crew_dispatch::Slots::count(&records.runs, [], maximum);
        Ok(Report {
            version: report::VERSION,
            generated_at: now,
            slots: Slots {
                used,
                maximum,
                parked,
            },
            usage: self.total_usage(&records.runs),
            runs,
            recent_failures: self.recent_failures(now),
            flags,
            conflicts: forecast.conflicts,
            untried_merges: Some(forecast.untried).filter(|&untried| untried > 0),
            log_file: self.context.config.log_file(&self.context.paths),
            ..Report::default()
        })
    }

    pub(crate) fn run(&self, record: &RunRecord, sessions: &Sessions, repos: Vec<Sighting>) -> Run {
        let repos = repos.into_iter().map(|sighting| sighting.repo).collect();
        self.run_as_seen(record, self.session(sessions, record), repos)
    }

    pub(crate) fn run_as_seen(
        &self,
        record: &RunRecord,
        mut session: Session,
        repos: Vec<Repo>,
    ) -> Run {
        let mut agent = self.context.look_at_agent(record);
        if record.state() == State::Running && session.state == SessionState::Live {
            let seen_moving = self.context.session_files(&record.slug).moved_at();
            let launched_at = record.session().map(|mark| mark.launched_at);
            // Without a watcher, only a transcript shows movement.
            let is_known = agent.spoke_at.is_some() || self.context.is_watched();
            session.moved_at =
                (agent.spoke_at.max(seen_moving).max(launched_at)).filter(|_| is_known);
        } else {
            agent.activity = Activity::Unknown;
        }
        let seen = Seen {
            session,
            agent,
            repos,
        };
        view(record, seen, &self.context)
    }

    /// The runs must have been looked at, which brings their ledgers up to date.
    fn total_usage(&self, records: &[RunRecord]) -> TotalUsage {
        let windows = self.context.usage_windows(records).into_iter();
        let profiles = windows.map(|(name, window)| ProfileUsage {
            name,
            percentage: window.percentage,
            resets_at: window.resets_at,
        });
        TotalUsage {
            today: self.context.usage_today(),
            profiles: profiles.collect(),
        }
    }

    pub(crate) fn archived_run(&self, archive: &ArchivedRun) -> Run {
        let removal = archive.record.removal();
        let mut run = view(&archive.record, Seen::default(), &self.context);
        run.session.name.clone_from(&archive.record.session_name);
        run.archived = Some(Archived {
            at: Store::archived_at(&archive.directory),
            cause: removal.map(|removal| removal.cause),
            directory: archive.directory.clone(),
            restorable: crew_workspace::is_restorable(&archive.directory),
            notes: removal.map(|it| it.notes.clone()).unwrap_or_default(),
        });
        // These were true when it was archived. Writebacks that are still owed have their own file.
        run.needs
            .retain(|need| need.kind == "failed" && run.reason.is_some());
        run.flags.clear();
        run.pending_writebacks.clear();
        run
    }

    fn recent_failures(&self, now: Timestamp) -> Vec<Run> {
        let mut archives = self.context.store.archived_since(now - RECENT);
        archives.retain(|ArchivedRun { record, .. }| {
            let dismissed = (record.removal()).is_some_and(|it| it.cause == RemovalCause::Cleanup);
            record.outcome() == Some(Outcome::Failed)
                && !dismissed
                && !self.context.store.has_record(&record.slug)
        });
        archives.sort_by_key(|archive| std::cmp::Reverse(archive.record.completed_at()));
        let newest = archives.iter().take(RECENT_FAILURES_LISTED);
        newest.map(|archive| self.archived_run(archive)).collect()
    }

    /// For each record, each of its repos.
    pub(crate) fn observe(&self, records: &[RunRecord], depth: Depth) -> Vec<Vec<Sighting>> {
        let mut all: Vec<Vec<Sighting>> = records.iter().map(|it| self.locate(it)).collect();
        let worktrees: Vec<Worktree> = (all.iter().flatten())
            .filter_map(|sighting| sighting.worktree.clone())
            .collect();
        let observe = || self.workspaces.observe_each(&worktrees);
        let (observations, dirty) = match depth {
            Depth::Commits => (observe(), Vec::new()),
            Depth::Files(search) => thread::scope(|scope| {
                let dirty = scope.spawn(|| self.workspaces.changes_of_each(&worktrees, search));
                (observe(), join(dirty))
            }),
        };
        let mut dirty = dirty.into_iter();
        let present = all.iter_mut().flatten().filter(|it| it.worktree.is_some());
        for (Sighting { repo, .. }, observation) in present.zip(observations) {
            match observation {
                Ok(observation) => {
                    let commits = observation.commits.into_iter().map(|commit| Commit {
                        id: commit.id,
                        subject: commit.subject,
                        ts: commit.time,
                    });
                    repo.commits = commits.collect();
                    repo.commits_ahead = Some(repo.commits.len());
                    (repo.head, repo.unpublished) = (observation.head, observation.unpublished);
                }
                Err(error) => repo.error = Some(error.to_string()),
            }
            match dirty.next() {
                Some(Ok(changes)) => repo.dirty_files = Some(changes.into_files()),
                Some(Err(error)) => repo.error = Some(error.to_string()),
                None => {}
            }
        }
        // The record is read again, because a removal may have begun in the meantime.
        for (record, sightings) in records.iter().zip(&mut all) {
            let unread = sightings.iter_mut().filter(|it| it.worktree.is_some());
            for error in unread.filter_map(|it| it.repo.error.as_mut()) {
                let saved = self.context.store.load(&record.slug);
                if saved.is_ok_and(|saved| saved.is_none_or(|it| it.removal().is_some())) {
                    *error = BEING_REMOVED.to_owned();
                }
            }
        }
        all
    }

    fn locate(&self, record: &RunRecord) -> Vec<Sighting> {
        let absent = |repo: &String, why: &str| Sighting {
            worktree: None,
            repo: Repo {
                repo: repo.clone(),
                error: Some(why.to_owned()),
                ..Repo::default()
            },
        };
        let all_absent = |why: &str| record.repos.iter().map(|it| absent(it, why)).collect();
        if record.worktrees.is_empty() && record.state() == State::Provisioning {
            let being_prepared = |repo: &String| {
                let line = crew_workspace::hook_line(&record.workspace_directory, repo);
                let line = line.map(|line| format!(": {line}"));
                absent(repo, &format!("being prepared{}", line.unwrap_or_default()))
            };
            return record.repos.iter().map(being_prepared).collect();
        }
        if record.worktrees.is_empty() && record.rolled_back().is_some() {
            return all_absent("no worktree: rolled back");
        }
        let present = |worktree: Worktree| Sighting {
            repo: Repo {
                repo: worktree.repo.clone(),
                path: Some(worktree.path.clone()),
                ..Repo::default()
            },
            worktree: Some(worktree),
        };
        match self.context.workspace_of(record) {
            Ok(workspace) => workspace.worktrees.into_iter().map(present).collect(),
            Err(error) => all_absent(&error.to_string()),
        }
    }
}

/// What git says of one repo of one run.
pub(crate) struct Sighting {
    pub worktree: Option<Worktree>,
    pub repo: Repo,
}

/// Within a group, what has waited longest comes first; of the finished, the newest.
fn rank(run: &Run) -> (u8, i64) {
    let since = run.session.waiting_since.or(run.since).unwrap_or_default();
    let time = since.as_millisecond();
    match (run.needs.is_empty(), run.state) {
        (false, State::Complete) => (1, -time),
        (false, _) => (0, time),
        (true, State::Running | State::Provisioning) => (2, time),
        (true, State::Paused) => (3, time),
        (true, State::Complete) => (4, -time),
    }
}
