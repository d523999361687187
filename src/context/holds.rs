//! What runs show of their repos and profiles, and the holds that follow from it.

use crew_control::Held;
use crew_dispatch::{Setback, Subject};
use crew_run::RunRecord;
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::{Board, Context, DispatchState, Facts};

/// Enough to tell what failed. The run that failed has the rest.
const CAUSE_KEPT: usize = 160;

#[derive(Clone)]
pub enum Health {
    Failed(Setback),
    Works,
}

impl Health {
    /// `occasion` names what failed, so that it counts once.
    pub fn failed(record: &RunRecord, occasion: String, cause: Option<&str>) -> Self {
        let sentence = cause.and_then(|it| it.lines().next()?.split(". ").next());
        Self::Failed(Setback {
            task: record.task_id.clone(),
            occasion,
            cause: sentence.map(|it| it.chars().take(CAUSE_KEPT).collect()),
        })
    }
}

impl DispatchState {
    /// Returns whether that ended a hold.
    pub fn note_health(&mut self, context: &Context, subject: &Subject, health: Health) -> bool {
        let holds = &mut self.memory.holds;
        let Health::Failed(setback) = health else {
            return holds.lift(subject);
        };
        if holds.failed(
            subject,
            &fingerprint(context, subject),
            setback,
            Timestamp::now(),
        ) && let Some(streak) = holds.get(subject)
        {
            let why = subject.describe_hold(streak, &context.limits());
            match subject {
                Subject::Repo(repo) => {
                    tracing::error!(module = "dispatch", event = "repo_held", repo, "{why}")
                }
                Subject::Profile(profile) => {
                    tracing::error!(
                        module = "dispatch",
                        event = "profile_held",
                        profile,
                        "{why}"
                    )
                }
            }
        }
        false
    }

    /// Ends the holds on whatever a person has changed, or a probe has outlived.
    pub(crate) fn review_holds(&mut self, context: &Context, board: &Board) {
        self.memory.excuse_held_tasks();
        let holds = &mut self.memory.holds;
        holds.review(|subject| fingerprint(context, subject), Timestamp::now());
        let proven = holds.all().filter_map(|(subject, streak)| {
            let probe = board.runs.get(streak.probe.as_ref()?)?;
            // A CLI can live for minutes on nothing but errors.
            let is_answered = || {
                let ledger = context.ledger_of(&probe.slug);
                let usage = probe
                    .session()
                    .and_then(|it| ledger.usage_since(it.launched_at));
                ledger.error.is_none() && (usage.is_some() || ledger.moved_at.is_none())
            };
            (probe.proves_profile_at()? <= Timestamp::now() && is_answered()).then_some(subject)
        });
        for subject in Vec::from_iter(proven) {
            holds.lift(&subject);
        }
    }

    /// The profiles and the repos that take no new tasks.
    pub(crate) fn held(&self, context: &Context, facts: &Facts) -> (Vec<Held>, Vec<Held>) {
        let limited = facts.routing.profiles.iter().filter_map(|profile| {
            let (name, why) = (
                profile.name.clone(),
                facts.routing.over_limit(profile)?.detail?,
            );
            Some(Held { name, why })
        });
        let (mut profiles, mut repos) = (Vec::from_iter(limited), Vec::new());
        for (subject, streak) in self.memory.holds.all() {
            let why = subject.describe_hold(streak, &context.limits());
            match subject {
                Subject::Profile(name) => profiles.push(Held { name, why }),
                Subject::Repo(name) => repos.push(Held { name, why }),
            }
        }
        (profiles, repos)
    }
}

/// Changes when a person changes a repo's settings or a profile, or installs the profile's program.
fn fingerprint(context: &Context, subject: &Subject) -> String {
    let (workspace, agents) = (&context.config.workspace, context.config.agents.as_ref());
    let described = match subject {
        Subject::Repo(repo) => {
            let own = crew_types::spellings(repo).find_map(|it| workspace.repositories.get(it));
            let (sandbox, git) = (&context.config.sandbox, &context.config.git);
            format!(
                "{:?}",
                (
                    own,
                    &workspace.prepare_worktree,
                    &workspace.environment,
                    sandbox,
                    git
                )
            )
        }
        Subject::Profile(name) => {
            let configured = agents.and_then(|agents| agents.profiles.as_ref());
            let settings = configured.into_iter().flatten().find(|it| it.name == *name);
            let is_missing = context
                .profiles
                .get(name)
                .map(crew_session::Profile::is_missing);
            serde_json::json!([settings, is_missing]).to_string()
        }
    };
    format!("{:.16x}", Sha256::digest(described))
}
