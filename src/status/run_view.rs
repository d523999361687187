//! One run's record and what was seen of it, as a [`Run`].

use crew_context::{
    AgentView, Context, Need, describe_missing_blocker, failure, needs, still_refused,
};
use crew_protocol::{Event, Outcome};
use crew_run::{MOST_MESSAGES, Phase, Route, RunRecord, Stage, State, TaskId};
use crew_types::RestackStep;
use itertools::Itertools;

use crate::leftovers::pending_writebacks;
use crate::report::{
    Evidence, Flag, Layer, Moment, Observed, Parked, PendingWriteback, Repo, Reported, Run,
    Session, SessionState, Verified, VerifiedState,
};
use crate::{pull_requests, words};

#[derive(Default)]
pub(crate) struct Seen {
    pub session: Session,
    pub agent: AgentView,
    pub repos: Vec<Repo>,
}

pub(crate) fn view(record: &RunRecord, mut seen: Seen, context: &Context) -> Run {
    seen.session.waiting_since = seen.agent.activity.stopped_at();
    let mut entered = record.events.iter().rev();
    let entered = entered.find(|event| event.event.starts_with("state_"));
    let pending = record.pending_writebacks.all().iter();
    let pending = pending.map(|writeback| PendingWriteback {
        r#type: match writeback.event {
            Event::Claimed { .. } => "claimed",
            Event::Progress { .. } => "progress",
            Event::Completed { .. } => "completed",
            Event::Landed { .. } => "landed",
        },
        last_error: writeback.last_error.clone(),
    });
    let completion = record.completion.as_ref();
    Run {
        task_id: record.task_id.clone(),
        run_id: record.run_id.clone(),
        title: record.title.clone(),
        url: record.url.clone(),
        state: record.state(),
        outcome: record.outcome(),
        reason: record.reason(),
        since: entered.or(record.events.last()).map(|event| event.ts),
        agent_profile: record.agent_profile.clone(),
        resume_count: record.resume_count,
        nudges: record.oversight.nudges,
        parked: record.parked().map(|parked| Parked {
            since: parked.since,
            cause: parked.cause,
            reason: parked.reason.clone(),
        }),
        next: next(record, &seen.agent, context),
        usage: seen.agent.usage.or(record.usage),
        read_only_source: record.read_only_source,
        workspace_directory: record.workspace_directory.clone(),
        branch: record.branch.clone(),
        continues_branch: record.continues_branch,
        stacked_on: stacked_on(record),
        merged: is_merged(record, &seen.repos),
        pull_requests: pull_requests::of(record),
        has_repos: !record.repos.is_empty(),
        workflow: record.workflow().cloned(),
        needs: needs_of(record, &seen, context),
        flags: flags(record, &seen, context),
        verified: verified(record, &seen.repos),
        session: seen.session,
        observed: Observed { repos: seen.repos },
        reported: Reported {
            artifacts: record.artifacts.clone(),
            progress: record.progress().map(str::to_owned),
            // With a reason no agent ever worked, and the message is crew's own.
            message: (completion.filter(|it| it.reason.is_none()))
                .and_then(|it| it.message.clone()),
            last_words: seen.agent.last_words,
            error: seen.agent.error.map(|error| error.text),
        },
        pending_writebacks: pending.collect(),
        refused_hosts: record.refused_hosts.clone(),
        ..Run::default()
    }
}

fn stacked_on(record: &RunRecord) -> Vec<TaskId> {
    let stacks = record.worktrees.iter().filter_map(|it| it.stack.as_ref());
    let blockers = stacks
        .flat_map(|it| it.blockers.keys())
        .filter(|_| !record.is_merged());
    blockers.unique().cloned().map(TaskId).collect()
}

fn is_merged(record: &RunRecord, repos: &[Repo]) -> bool {
    let is_settled =
        |it: &Repo| it.merged_as.is_some() || (it.head.is_some() && it.commits.is_empty());
    match repos {
        [] => record.is_merged(),
        _ => repos.iter().any(|it| it.merged_as.is_some()) && repos.iter().all(is_settled),
    }
}

/// Why an agent that has stopped needs nobody.
fn next(record: &RunRecord, agent: &AgentView, context: &Context) -> Option<String> {
    let limits = context.limits();
    if context.will_resume(record) {
        let when = match unconfirmed_lease(record, context) {
            Some(_) => "its lease is confirmed",
            None => "a slot is free, its source answers and no limit holds it",
        };
        return Some(format!("crew resumes it once {when}"));
    }
    let is_due = crew_observation::will_nudge(record, agent.activity, &limits)
        && record.holds_slot()
        && !record.is_decided()
        && context.is_watched();
    let stop = agent.activity.stop().filter(|_| is_due)?;
    let reset =
        (agent.error.as_ref()).and_then(|it| crew_observation::limit_resets_at(it, &limits));
    Some(match reset {
        Some(reset) => {
            format!("it waits for a usage limit, and crew tells it to continue at {reset:.0}")
        }
        None if record.oversight.nudges < limits.maximum_nudges => {
            format!("the agent {stop}, and crew nudges it unless somebody is attached")
        }
        None => format!("the agent {stop}, and crew parks it unless it goes on"),
    })
}

fn needs_of(record: &RunRecord, seen: &Seen, context: &Context) -> Vec<Flag> {
    let task = record.task_id.quoted();
    let mut flags = Vec::new();
    // Nothing has recorded it yet, as after a reboot.
    if seen.session.state == SessionState::Gone && record.session_end().is_none() {
        let message = match seen.session.agent_ending {
            Some(true) => "the session is gone: its agent is still ending",
            _ => "the session is gone",
        };
        let flag = Flag::new("session-gone", message);
        flags.push(flag.hint(format!("crew resume {task}")));
    }
    let recorded = needs(record, seen.agent.activity, context).into_iter();
    // The record may not know yet that the work was merged.
    let recorded = recorded.filter(|_| !is_merged(record, &seen.repos));
    let flag = |need: Need| Flag::new(need.kind, need.message).hint(need.hint);
    flags.extend(recorded.map(flag));
    if record.lease_lost_to().is_some() {
        flags.retain(|it| it.kind == "lease-lost");
        return flags;
    }
    let moved = moved_repos(record, &seen.repos);
    if !moved.is_empty() && record.outcome() == Some(Outcome::Delivered) && !record.task_terminal {
        let failed = record.verification.iter().any(|it| !it.passed());
        let (since, hint) = match failed && record.was_verified_after_completion() {
            true => (
                "verification failed",
                format!("crew resume {task} --message TEXT"),
            ),
            false => (
                "the source has not heard of it",
                format!("crew done --task {task}"),
            ),
        };
        let hint = record
            .workflow()
            .map_or(hint, |_| format!("crew status {task} --diff"));
        let message = format!(
            "{} changed after the delivery, and {since}",
            moved.join(", ")
        );
        flags.push(Flag::new("stale-delivery", message).hint(hint));
    }
    flags.extend(failure(record).map(flag));
    flags
}

/// The repos that have left the commit at which the run completed.
fn moved_repos<'a>(record: &RunRecord, repos: &'a [Repo]) -> Vec<&'a str> {
    let has_moved = |repo: &&Repo| {
        let committed_at = repo.commits.first().map(|commit| commit.ts);
        (repo.head.as_ref()).is_some_and(|head| record.has_moved(&repo.repo, head, committed_at))
    };
    let moved = repos.iter().filter(has_moved);
    moved.map(|repo| repo.repo.as_str()).collect()
}

fn flags(record: &RunRecord, Seen { session, repos, .. }: &Seen, context: &Context) -> Vec<Flag> {
    let cleanup = format!("crew cleanup {}", record.task_id.quoted());
    let mut flags = Vec::from_iter(pending_writebacks(&record.pending_writebacks));
    flags.extend(unconfirmed_lease(record, context).map(|why| {
        let message = format!(
            "its writebacks, pushes and automatic starts wait, because its lease could not be confirmed: {why}"
        );
        let hint = match context.is_watched() {
            true => "crew doctor",
            false => "crew start",
        };
        Flag::new("lease-unconfirmed", message).hint(hint)
    }));
    let is_unrenewed = !context.is_in_fleet() && !context.is_foreign(record.config_file.as_deref());
    if is_unrenewed && record.lease.is_some() && record.needs_lease() && !record.is_merged() {
        let message = "it has a lease, but the config no longer has `fleet`. The other machines may take it over, and this one would not notice";
        flags.push(Flag::new("lease-unrenewed", message));
    }
    if let Some(Stage::RollingBack { reason, message }) = record.stage() {
        let message = format!("rolling back ({reason}): {message}");
        flags.push(Flag::new("rolling-back", message));
    }
    if record.removal().is_some() {
        let message = "it is being removed; if that was interrupted, the next poll finishes it";
        let flag = Flag::new("removal-unfinished", message);
        flags.push(flag.hint(&cleanup));
    } else if let Phase::Complete {
        reap_skipped: Some(why),
        ..
    } = &record.phase
    {
        let message = format!("the task is terminal at its source, but was not reaped: {why}");
        flags.push(Flag::new("reap-skipped", message).hint(&cleanup));
    } else if record.task_terminal && !record.is_complete() {
        let message = "the task is terminal at its source, yet this run is unfinished";
        flags.push(Flag::new("task-terminal", message).hint(&cleanup));
    }
    if !is_merged(record, repos) {
        let missing = record.missing_blockers.iter().map(describe_missing_blocker);
        flags.extend(missing.map(|message| Flag::new("blocker-missing", message)));
        flags.extend(record.worktrees.iter().filter_map(|worktree| {
            let next = match worktree.restack()?.step {
                RestackStep::AgentTold => "its agent has been told",
                RestackStep::Waiting | RestackStep::Moving { .. } => {
                    "crew restacks it once nothing else is going on there"
                }
                RestackStep::Conflicts { .. } | RestackStep::BlockersConflict { .. } => {
                    return None;
                }
            };
            Some(Flag::new(
                "behind-blocker",
                format!("{} is behind its blockers; {next}", worktree.repo),
            ))
        }));
        flags.extend(pull_requests::flags(record));
        let setback = record
            .landing
            .setback
            .iter()
            .filter(|it| it.is_automatic && !it.is_final());
        flags.extend(setback.map(|it| {
            Flag::new(
                "landing-delayed",
                format!("crew will try again to land it: {}", it.message),
            )
        }));
    }
    flags.extend(waiting_messages(record, context));
    let unpublished = repos.iter().filter_map(|repo| repo.unpublished.as_ref());
    flags.extend(unpublished.map(|why| Flag::new("unpublished", why)));
    if session.state == SessionState::Live && session.sandboxed == Some(false) {
        flags.push(Flag::new("unsandboxed", "its session is unsandboxed"));
    }
    // While the run is unfinished these are among its needs.
    if record.is_decided() {
        flags.extend(still_refused(record, context).into_iter().map(|host| {
            let flag = Flag::new("host-refused", format!("the sandbox refused {host}"));
            flag.hint(crew_sandbox::allowing_line(host))
        }));
    }
    flags
}

/// A machine that has left its fleet waits for no database.
fn unconfirmed_lease<'a>(record: &'a RunRecord, context: &Context) -> Option<&'a str> {
    record.unconfirmed_lease().filter(|_| context.is_in_fleet())
}

fn waiting_messages(record: &RunRecord, context: &Context) -> Option<Flag> {
    if record.takes_no_more_messages() {
        let message =
            format!("it has had {MOST_MESSAGES} messages from its ticket, and takes no more");
        let hint = format!("crew resume {} --message TEXT", record.task_id.quoted());
        return Some(Flag::new("message-limit", message).hint(hint));
    }
    let why = match (record.message_route()?, record.message_obstacle()) {
        (_, Some(obstacle)) => &obstacle.why,
        (Route::Directly, None) => "crew types it once the agent has started and shows no dialog",
        (Route::ByReopening, None) if unconfirmed_lease(record, context).is_some() => {
            "crew reopens the run once its lease is confirmed"
        }
        (Route::ByReopening, None) => {
            "crew reopens the run once it has a slot and no limit holds it"
        }
    };
    let origin = record.waiting_messages().first()?.origin();
    Some(Flag::new(
        "message-waits",
        format!("the message {origin} waits: {why}"),
    ))
}

fn verified(record: &RunRecord, repos: &[Repo]) -> Verified {
    let evidence: Vec<Evidence> = (record.verification.iter())
        .map(|verification| {
            let repo = repos.iter().find(|repo| repo.repo == verification.repo);
            let head = repo.and_then(|repo| repo.head.as_ref());
            Evidence {
                stale: head.is_some_and(|head| *head != verification.commit),
                verification: verification.clone(),
            }
        })
        .collect();
    // A waiver is for the commits that it was given at.
    let is_waived = record.waiver.is_some();
    let has_failed = |it: &Evidence| !(it.verification.passed() || is_waived && it.stale);
    let state = if is_waived && moved_repos(record, repos).is_empty() {
        VerifiedState::Waived
    } else if evidence.iter().any(has_failed) {
        VerifiedState::Failed
    } else if is_waived || evidence.iter().any(|it| it.stale) {
        VerifiedState::Stale
    } else if evidence.is_empty() {
        VerifiedState::NotVerified
    } else {
        VerifiedState::Passed
    };
    Verified {
        state,
        evidence,
        waiver: record.waiver.clone(),
        output: record.verification_output.clone(),
    }
}

/// The record's events and the observed commits, oldest first.
pub(crate) fn history(record: &RunRecord, repos: &[Repo]) -> Vec<Moment> {
    let commits = repos.iter().flat_map(|repo| {
        repo.commits.iter().rev().map(|commit| Moment {
            ts: commit.ts,
            layer: Layer::Observed,
            event: "commit".to_owned(),
            detail: Some(format!(
                "{} {} {}",
                repo.repo,
                words::short(&commit.id),
                commit.subject
            )),
        })
    });
    let events = record.events.iter().map(|event| Moment {
        ts: event.ts,
        layer: match event.event.as_str() {
            "progress" | "artifact_reported" => Layer::Reported,
            "verification_passed" | "verification_failed" => Layer::Verified,
            "merged" => Layer::Observed,
            _ => Layer::Crew,
        },
        event: event.event.clone(),
        detail: event.detail.clone(),
    });
    let mut history: Vec<Moment> = events.chain(commits).collect();
    // Git keeps whole seconds. Within one, a commit most likely came after the launch and
    // before whatever was said about it.
    let launch = ["state_provisioning", "claimed", "state_running"];
    let launched = history.iter().take_while(|it| launch.contains(&&*it.event));
    let launched = launched.last().map(|moment| moment.ts).unwrap_or_default();
    history.sort_by_key(|moment| match moment.layer {
        Layer::Observed
            if moment.event == "commit" && moment.ts.as_second() == launched.as_second() =>
        {
            launched
        }
        _ => moment.ts,
    });
    history
}

/// What `crew cleanup` would do with a finished run.
pub(crate) fn cleanup(run: &Run) -> Option<String> {
    if run.state != State::Complete || run.flags.iter().any(|it| it.kind == "removal-unfinished") {
        return None;
    }
    let command = format!("crew cleanup {}", run.task_id.quoted());
    let repos = &run.observed.repos;
    let dirty: usize = repos
        .iter()
        .flat_map(|it| &it.dirty_files)
        .map(Vec::len)
        .sum();
    if dirty > 0 {
        return Some(format!(
            "`{command}` would refuse because of {}; with --force it archives them first",
            words::count(dirty, "uncommitted file")
        ));
    }
    if let Some(unread) = repos
        .iter()
        .find(|it| it.path.is_some() && it.dirty_files.is_none())
    {
        return Some(format!(
            "crew could not read {}, so it cannot tell what `{command}` would do",
            unread.repo
        ));
    }
    let close = match run.session.state {
        SessionState::Live => "close the session, ",
        _ => "",
    };
    let removed = match repos.len() {
        0 => "the workspace".to_owned(),
        worktrees => format!("{} and the branch", words::count(worktrees, "worktree")),
    };
    let archived = match repos.iter().any(|repo| !repo.commits.is_empty()) {
        true => "the record and any commit that nothing else holds",
        false => "the record and any loose files",
    };
    Some(format!(
        "`{command}` would {close}archive {archived}, then remove {removed}"
    ))
}
