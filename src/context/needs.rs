//! What a run needs a person for. Status and the notifier both ask [`needs`], so a notification
//! never names something that status lacks.

use crew_protocol::{Outcome, Reason};
use crew_run::{ParkingCause, RunRecord, State};
use crew_session::Activity;
use crew_types::{RestackStep, Worktree};

use crate::{Context, feedback, pull_requests};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    pub kind: &'static str,
    pub message: String,
    /// What to type or change.
    pub hint: String,
    /// Tells this need from an earlier one of its kind.
    pub occasion: String,
}

impl Need {
    /// A run that is parked while it waits for input has been announced as waiting, and
    /// `crew land` has said itself what it kept out.
    pub fn is_news(&self, record: &RunRecord, context: &Context) -> bool {
        let was_announced = record.parked().is_some_and(|parked| {
            let is_left_alone = context.limits().maximum_nudges == 0 && parked.stopped_at.is_some();
            parked.cause == ParkingCause::Dialog || is_left_alone
        });
        let was_shown = (record.landing.setback.as_ref()).is_some_and(|it| !it.is_automatic);
        !(self.kind == "parked" && was_announced || self.kind == "not-landed" && was_shown)
    }
}

/// Most pressing first. `activity` counts only while the run is running. What the watcher is about
/// to see to needs nobody.
pub fn needs(record: &RunRecord, activity: Activity, context: &Context) -> Vec<Need> {
    let task = record.task_id.quoted();
    let will_hear = |repo: &str, id: String| context.has_forges() && record.will_hear(repo, &id);
    let mut needs = Vec::new();
    let mut add = |kind, occasion: String, message: String, hint: String| {
        needs.push(Need {
            kind,
            message,
            hint,
            occasion,
        });
    };
    if let Some(loss) = record.lease_loss() {
        let hint = match record.is_live() {
            true => format!("crew pause {task}"),
            false => format!("crew status {task} --diff, and then crew cleanup {task}"),
        };
        add("lease-lost", String::new(), loss, hint);
        return needs;
    }
    for worktree in record
        .worktrees
        .iter()
        .filter(|_| !record.is_live() && !record.is_merged() && !record.task_terminal)
    {
        let goes_to_agent = worktree.restack().is_some_and(|it| {
            matches!(it.step, RestackStep::Conflicts { .. })
                && record.is_delivered()
                && will_hear(&worktree.repo, feedback::restack_id(&it.base))
        });
        if let Some((occasion, message, hint)) =
            restack_conflict(worktree, &task).filter(|_| !goes_to_agent)
        {
            add("restack-conflict", occasion, message, hint);
        }
    }
    if record.is_delivered() && !record.is_merged() && !record.task_terminal {
        if let Some(setback) = record
            .landing
            .setback
            .as_ref()
            .filter(|it| it.is_final() || !it.is_automatic)
        {
            let message = format!("not landed: {}", setback.message);
            add("not-landed", String::new(), message, setback.hint.clone());
        }
        let commits = record.completion.iter().flat_map(|it| it.commits.values());
        let failed = record
            .verification
            .iter()
            .filter(|it| !it.passed() && record.waiver.is_none())
            .filter(|it| !will_hear(&it.repo, feedback::verification_id(&it.commit)));
        for evidence in failed.filter(|it| commits.clone().any(|commit| *commit == it.commit)) {
            let cause = match record.remote_branch(&evidence.repo).times_taken_in {
                0 => "it was restacked",
                _ => "it was given other people's commits",
            };
            let message = format!("verification fails in {} since {cause}", evidence.repo);
            let hint = format!("crew resume {task} --message 'Run crew done, and fix what fails'");
            add(
                "verification-failed",
                evidence.commit.clone(),
                message,
                hint,
            );
        }
        for need in pull_requests::needs(record) {
            add(need.kind, need.occasion, need.message, need.hint);
        }
    }
    if let Some(obstacle) =
        (record.message_obstacle()).filter(|it| it.is_final && !record.task_terminal)
    {
        let message = format!(
            "a message from its {} was not delivered: {}",
            if record.has_waiting_feedback() {
                "pull request"
            } else {
                "ticket"
            },
            obstacle.why
        );
        let occasion = record.waiting_messages().len().to_string();
        add(
            "message-undelivered",
            occasion,
            message,
            format!("crew resume {task}"),
        );
    }
    if record.is_decided() {
        return needs;
    }
    let pauses = record.events.iter().filter(|it| it.event == "state_paused");
    let pause = pauses.count().to_string();
    if let Some(workflow) = record.workflow()
        && let Some(question) = workflow.waiting.clone()
    {
        let (kind, hint) = match &workflow.gate {
            Some(gate) => (
                "gate-pending",
                format!("crew workflow approve {task} --gate {gate}"),
            ),
            None => ("question", format!("crew workflow answer {task} TEXT")),
        };
        add(kind, pause.clone(), question, hint);
    }
    if record.oversight.is_over_budget {
        let message = format!("over budget: {}", record.reason().unwrap_or_default());
        let hint = match record.workflow() {
            Some(_) => format!("crew resume {task}"),
            None => format!("crew resume {task} --message continue"),
        };
        add("over-budget", pause.clone(), message, hint);
    }
    // An agent that gives up as it starts, as with an expired login, will hardly do better next time.
    if (record.session_end()).is_some_and(|end| end.has_given_up() || !context.will_resume(record))
    {
        let mut message = record.reason().unwrap_or("the session is gone".into());
        let is_accidental = record.session_end().is_some_and(|end| end.is_accidental);
        if is_accidental && record.oversight.nudges >= context.limits().maximum_nudges.max(1) {
            message += "; crew does not resume it, because its nudges are used up";
        }
        let hint = format!("crew resume {task}");
        add("session-gone", pause, message, hint);
    }
    if let (State::Running, Activity::Waiting { since, why }) = (record.state(), activity)
        && !(crew_observation::will_nudge(record, activity, &context.limits())
            && context.is_watched())
    {
        let message = format!("waiting for input: the agent {why}");
        let hint = format!("crew resume {task} --attach");
        add("waiting-for-input", since.to_string(), message, hint);
    }
    if let Some(parked) = record.parked() {
        let message = format!("parked: {}", parked.reason);
        let hint = match parked.cause {
            ParkingCause::Stopped => format!("crew resume {task} --message TEXT"),
            ParkingCause::ProviderError | ParkingCause::UsageLimit => {
                format!("crew resume {task} --message continue")
            }
            ParkingCause::Dialog | ParkingCause::Stalled => format!("crew resume {task} --attach"),
        };
        add("parked", parked.since.to_string(), message, hint);
    }
    for evidence in record.verification.iter().filter(|it| !it.passed()) {
        let mut commands = evidence.commands.iter();
        let failed = commands.find(|command| command.exit_code != 0);
        let command = failed.map_or("", |failed| &failed.command);
        let message = format!("verification failed in {}: {command}", evidence.repo);
        let hint = format!("crew status {task}");
        // Not by commit: an agent may try many times before it passes.
        add("verification-failed", evidence.repo.clone(), message, hint);
    }
    for host in still_refused(record, context) {
        let message = format!("the sandbox refused {host}");
        let hint = crew_sandbox::allowing_line(host);
        add("host-refused", host.clone(), message, hint);
    }
    needs
}

/// The occasion, the message and the hint.
fn restack_conflict(worktree: &Worktree, task: &str) -> Option<(String, String, String)> {
    let (repo, restack) = (&worktree.repo, worktree.restack()?);
    let blockers = Vec::from_iter(restack.blockers.keys().cloned()).join(", ");
    let (message, hint) = match &restack.step {
        RestackStep::Conflicts { files, .. } => (
            format!(
                "it conflicts in {repo} with what has become of {blockers}: {}",
                files.join(", ")
            ),
            format!(
                "crew resume {task} --message 'Commit, run {}, resolve the conflicts, and finish with crew done'",
                worktree.rebase_command(&restack.base)
            ),
        ),
        RestackStep::BlockersConflict { files } => (
            format!(
                "its blockers {blockers} now conflict in {repo}: {}",
                files.join(", ")
            ),
            "crew land --all --fix".into(),
        ),
        _ => return None,
    };
    Some((restack.base.clone(), message, hint))
}

/// The run's refused hosts that the config has not allowed since, and that its CLI does not shrug off.
pub fn still_refused<'a>(record: &'a RunRecord, context: &Context) -> Vec<&'a String> {
    let (config, profile) = (&context.config, context.profile_of(record).ok());
    let mut allowed = config.sandbox.additional_network.clone();
    allowed.extend(config.sandbox.network.iter().flatten().cloned());
    let refused = record.refused_hosts.iter();
    refused
        .filter(|host| !crew_sandbox::allows(&allowed, host))
        .filter(|host| !profile.is_some_and(|profile| profile.shrugs_off(host)))
        .collect()
}

/// It is apart from [`needs`] because a notification tells of it as a [`completion`].
pub fn failure(record: &RunRecord) -> Option<Need> {
    if record.outcome() != Some(Outcome::Failed) || record.lease_lost_to().is_some() {
        return None;
    }
    let task = record.task_id.quoted();
    Some(Need {
        kind: "failed",
        message: match (record.rolled_back(), record.completion_message()) {
            (Some(reason), Some(cause)) => format!("{reason} failed: {cause}"),
            (Some(reason), None) => format!("{reason} failed"),
            (None, _) => "the agent says that it failed".to_owned(),
        },
        hint: match record.rolled_back() {
            Some(_) => format!("crew start {task} --force"),
            None => format!("crew resume {task} --message TEXT"),
        },
        occasion: String::new(),
    })
}

/// That the run has completed, unless nobody need be told.
pub fn completion(record: &RunRecord) -> Option<Need> {
    let outcome = record.outcome()?;
    let completion = record.completion.as_ref();
    let interrupted = record.rolled_back() == Some(Reason::Interrupted);
    // The person who stopped it with `cleanup` knows, and an interrupted run starts again.
    if interrupted || (outcome == Outcome::Stopped && record.removal().is_some()) {
        return None;
    }
    Some(Need {
        kind: "completed",
        message: match completion.and_then(|it| it.message.as_ref()) {
            Some(message) => format!("{outcome}: {message}"),
            None => outcome.to_string(),
        },
        hint: format!("crew status {}", record.task_id.quoted()),
        occasion: String::new(),
    })
}
