//! Proves a delivery: runs each repo's `verifyCommands` on the commit that `crew done` delivers.
//!
//! The commands run in a lane of their own and their evidence goes into the record, so it does
//! not matter whether the `crew done` that began them is still waiting.

use crew_protocol::{Verification, VerifiedCommand};
use crew_run::{Change, Commits};
use crew_workflow::verification::{self, CommandResult};
use crew_workspace::{Workspace, Workspaces, Worktree};

use crate::results::{Failure, Fallible, Notices};
use crate::run::job::{Job, log_run};
use crate::run::message::Check;

const OUTPUT_KEPT: usize = 16_000;
const LEFTOVERS_KEPT: usize = 200;

/// The checks that have no evidence yet. It fails if a repo has failed its commands at its commit.
pub(super) async fn due(
    job: &Job,
    workspace: &Workspace,
    commits: &Commits,
) -> Fallible<Vec<Check>> {
    let (worktrees, commits) = (workspace.worktrees.clone(), commits.clone());
    let mut checks = job
        .on_disk(move |job| checks(&job.workspaces(), worktrees, &commits))
        .await?;
    let record = job.record().await?;
    let evidence = |check: &Check| {
        record.verification.iter().find(|it| {
            let ran = it.commands.iter().map(|it| &it.command);
            it.repo == check.worktree.repo && it.commit == check.commit && ran.eq(&check.commands)
        })
    };
    if let Some(failed) = checks.iter().filter_map(evidence).find(|it| !it.passed()) {
        let mut output = record.verification_output.clone().unwrap_or_default();
        if failed
            .commands
            .iter()
            .any(|it| it.exit_code == verification::TIMED_OUT)
        {
            output += "\nThe time limit for each command is workspace.verifyTimeoutMilliseconds";
        }
        let (repo, commit) = (failed.repo.clone(), failed.commit.clone());
        return Err(Failure::VerificationFailed {
            repo,
            commit,
            output,
        });
    }
    checks.retain(|check| evidence(check).is_none());
    Ok(checks)
}

/// The commands come from crew's config or the base commit, neither of which the agent can edit.
fn checks(
    workspaces: &Workspaces,
    worktrees: Vec<Worktree>,
    commits: &Commits,
) -> Fallible<Vec<Check>> {
    let mut checks = Vec::new();
    for worktree in worktrees {
        let commands = workspaces.repository_settings(&worktree)?.verify_commands;
        if let Some(commands) = commands.filter(|commands| !commands.is_empty()) {
            let Some(commit) = commits.get(&worktree.repo).cloned() else {
                // Looking again gives the reason, if there is one.
                workspaces.observe(&worktree)?;
                return Err(Failure::NothingToVerify(worktree.repo));
            };
            checks.push(Check {
                worktree,
                commit,
                commands,
            });
        }
    }
    Ok(checks)
}

pub(super) async fn verify(job: &Job, checks: Vec<Check>) -> Fallible<Notices> {
    for check in checks {
        job.apply(Change::VerificationBegan).await?;
        let (repo, commit) = (check.worktree.repo.clone(), check.commit.clone());
        let (results, leftovers) = job.on_disk(move |job| run_check(job, &check)).await?;
        let evidence = evidence(repo.clone(), commit, &results);
        let passed = evidence.passed();
        let failures = (!passed).then(|| verification::describe_failures(&results));
        let output = failures.map(|it| verification::end_of(&it, OUTPUT_KEPT).to_owned());
        let record = job
            .apply(Change::Verified {
                evidence,
                output,
                leftovers,
            })
            .await?;
        let verdict = if passed { "passed" } else { "failed" };
        log_run!(info run::verification_ended, record,
            repo, passed, "verification of {repo} {verdict}");
        if !passed {
            break;
        }
    }
    Ok(Vec::new())
}

/// A worktree that is clean before and after is the commit, with its dependencies installed.
/// Any other is not, so the commit gets a checkout of its own. So does one that has no store to be
/// confined in. Returns also the files that the commands left in that checkout.
fn run_check(job: &Job, check: &Check) -> Fallible<(Vec<CommandResult>, Vec<String>)> {
    let Check {
        worktree, commit, ..
    } = check;
    let workspaces = job.stoppable_workspaces();
    let is_the_commit = || {
        workspaces
            .dirty_files(worktree)
            .is_ok_and(|files| files.is_empty())
            && workspaces
                .observe(worktree)
                .is_ok_and(|it| it.head.as_ref() == Some(commit))
    };
    if workspaces.can_write_in(worktree) && is_the_commit() {
        let results = run_commands(job, check, worktree)?;
        if is_the_commit() {
            return Ok((results, Vec::new()));
        }
    }
    let journal = job.session_files().directory.join("verification.json");
    workspaces.roll_back(&journal)?;
    // Named like the workspace, so that it shares the task's caches.
    let checkouts = job
        .context
        .config
        .worktree_directory()
        .join(".verification");
    let path = checkouts.join(job.slug.as_str());
    let checkout = workspaces.provision_for_verification(worktree, commit, &path, &journal);
    let results = checkout.map_err(Failure::from).and_then(|checkout| {
        let checkout = checkout.workspace.worktrees.first();
        let checkout = checkout.ok_or_else(|| Failure::other("the checkout is empty"))?;
        let results = run_commands(job, check, checkout)?;
        let left = workspaces.dirty_files(checkout).unwrap_or_default();
        let left = left.iter().map(|file| format!("{}/{file}", worktree.repo));
        Ok((results, left.take(LEFTOVERS_KEPT).collect()))
    });
    workspaces.roll_back(&journal)?;
    results
}

fn run_commands(job: &Job, check: &Check, worktree: &Worktree) -> Fallible<Vec<CommandResult>> {
    (job.context)
        .verify(worktree, &check.commands, job.on_refused(), &job.slow_work)
        .map_err(|_| Failure::other("it was cancelled"))
}

pub(super) fn evidence(repo: String, commit: String, results: &[CommandResult]) -> Verification {
    let command = |result: &CommandResult| VerifiedCommand {
        command: result.command.clone(),
        exit_code: result.exit_code,
    };
    let commands = results.iter().map(command).collect();
    Verification {
        repo,
        commit,
        commands,
    }
}
