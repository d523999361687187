//! The part of status that only the actors know: the queue, the sources and their own health.

use std::collections::HashSet;

use crew_control::{Client, Overview, SilentMachine, Tone};
use crew_run::State;
use crew_session::Probes;

use crate::Inspector;
use crate::report::{Actor, Flag, Queue, Queued, Report, Source, Watcher};

#[derive(Clone, Debug, Default)]
pub struct TreeView {
    overview: Overview,
    flags: Vec<Flag>,
}

impl Inspector {
    /// The watcher's last poll if one runs, and otherwise a listing made now.
    pub fn tree(&self, refresh: bool) -> TreeView {
        self.tree_with(refresh, &Probes::default())
    }

    pub(crate) fn tree_with(&self, refresh: bool, probes: &Probes) -> TreeView {
        let flags = match self.ask_watcher(refresh) {
            Ok(Some(tree)) => return tree,
            Ok(None) => Vec::new(),
            Err(error) => {
                let message = format!(
                    "the watcher did not answer, so status listed the sources itself: {error}"
                );
                vec![Flag::new("watcher-unresponsive", message)]
            }
        };
        let overview = crew_context::survey(&self.context, probes);
        TreeView { overview, flags }
    }

    /// `None` when no watcher runs, or it does not answer. No source is called.
    pub fn watcher(&self) -> Option<TreeView> {
        self.ask_watcher(false).ok().flatten()
    }

    pub fn client(&self) -> Client {
        Client::new(&self.context.config.file, &self.context.environment)
    }

    fn ask_watcher(&self, refresh: bool) -> Result<Option<TreeView>, crew_control::Error> {
        Ok(self.client().overview(refresh)?.map(|(overview, answer)| {
            let warnings = answer.lines.iter().filter(|it| it.tone == Tone::Warning);
            let flags = warnings.map(|line| Flag::new("watcher-mismatch", &line.text));
            TreeView {
                overview,
                flags: flags.collect(),
            }
        }))
    }
}

impl TreeView {
    pub fn has_watcher(&self) -> bool {
        self.overview.watcher.is_some()
    }

    pub(crate) fn queued(&self) -> impl Iterator<Item = Queued> {
        self.overview.queue.iter().map(|queued| Queued {
            task_id: queued.task_id.clone(),
            title: queued.title.clone(),
            priority: queued.priority,
            url: queued.url.clone(),
            repos: queued.repos.clone(),
            verdict: queued.verdict.clone(),
            agent_profile: queued.profile.clone(),
        })
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = Source> {
        self.overview.sources.iter().map(|source| Source {
            name: source.name.clone(),
            kind: source.kind.clone(),
            read_only: source.read_only,
            sandboxed: source.sandboxed,
            polled_at: source.listed_at,
            error: source.error.clone(),
            warnings: source.warnings.clone(),
        })
    }

    /// Completes a report from [`Inspector::local`].
    pub fn add_to(&self, report: &mut Report) {
        let overview = &self.overview;
        report.watcher = overview.watcher.as_ref().map(|watcher| Watcher {
            pid: watcher.pid,
            started_at: watcher.started_at,
        });
        report.sources = self.sources().collect();
        // The records were read at another moment than the queue, and they are the truth.
        let unfinished = report
            .runs
            .iter()
            .filter(|run| run.state != State::Complete);
        let started: HashSet<_> = unfinished.map(|run| &run.task_id).collect();
        report.queue = Queue {
            available: report.sources.iter().all(|source| source.error.is_none()),
            polled_at: report.sources.iter().filter_map(|it| it.polled_at).min(),
            tasks: (self.queued().filter(|it| !started.contains(&it.task_id))).collect(),
        };
        let actors = overview.actors.iter().map(|actor| Actor {
            actor: actor.name.clone(),
            restarting: actor.restarting,
            restarts: actor.failures,
            last_failure: actor.last_cause.clone(),
            last_failed_at: actor.last_failed_at,
        });
        report.actors = actors.collect();

        let mut flags = self.flags.clone();
        if let Some(error) = &overview.config_error {
            report.flags.retain(|flag| flag.kind != "config-error");
            flags.push(config_error(error));
        }
        let impediment = overview.impediment.iter();
        flags.extend(impediment.map(|why| Flag::new("dispatch-impeded", why)));
        flags.extend(overview.silent_machines.iter().map(silent_machine));
        let held = overview.held_profiles.iter();
        flags.extend(held.map(|it| Flag::new("profile-held", &it.why).about(&it.name)));
        let held = overview.held_repos.iter();
        flags.extend(held.map(|it| Flag::new("repo-held", &it.why).about(&it.name)));
        flags.extend((overview.spent_budget.iter()).map(|why| Flag::new("budget-spent", why)));
        if overview.watcher.as_ref().is_some_and(|it| !it.sandboxed) {
            report.flags.retain(|flag| flag.kind != "sandbox-off");
            flags.push(sandbox_off());
        }
        report.flags.splice(..0, flags);
    }
}

fn silent_machine(SilentMachine { name, since, tasks }: &SilentMachine) -> Flag {
    let ids = Vec::from_iter(tasks.iter().map(|it| it.0.clone()));
    let message = format!(
        "the machine {name} has been silent since {since:.0}, and has not finished {}; start its watcher again, or move each task here",
        crate::words::some_of(&ids, 5)
    );
    let first = tasks.first().map(|it| it.quoted()).unwrap_or_default();
    (Flag::new("machine-silent", message).about(name)).hint(format!("crew start {first} --force"))
}

pub(crate) fn sandbox_off() -> Flag {
    let message =
        "the sandbox is off (GROUNDCREW_SANDBOX=off): agents, hooks and sources run unsandboxed";
    Flag::new("sandbox-off", message)
}

pub(crate) fn config_error(error: &str) -> Flag {
    let message = format!("the saved config is invalid, so the old one stays in force: {error}");
    Flag::new("config-error", message)
}
