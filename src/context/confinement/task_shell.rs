//! The sandbox of `crew shell`: the task's files, caches and network, and none of its agent's logins.

use std::ffi::OsString;

use anyhow::{Context as _, bail};
use crew_process::Invocation;
use crew_run::RunRecord;
use crew_sandbox::{LiveNetwork, Policy, PortBlock};

use super::{GitAccess, confined_environment, grant_git, host, usable, with_task_caches};
use crate::Context;

pub struct TaskShell {
    pub policy: Policy,
    pub invocation: Invocation,
    /// A sentence for the person, if the task's own ports are taken.
    pub note: Option<String>,
}

/// `context` must be sandboxed. Without a `command`, it runs the person's shell.
pub fn task_shell(
    context: &Context,
    record: &RunRecord,
    command: &[OsString],
) -> anyhow::Result<TaskShell> {
    let (task, workspace) = (record.task_id.quoted(), context.workspace_of(record)?);
    if record.session().is_none() && record.worktrees.is_empty() || record.removal().is_some() {
        bail!("{task} has no workspace to enter now; `crew status {task}` says why");
    }
    let worktrees = usable(&workspace.worktrees);
    if let Some(worktree) = worktrees.iter().find(|it| it.store().is_none()) {
        let repo = &worktree.repo;
        bail!(
            "the worktree of {repo} has no git store, as after a start with the sandbox off; pause {task} if it is running, and `crew resume {task}` with the sandbox on gives it one"
        );
    }
    let host = host(context);
    let mut policy = Policy::tools(&host);
    policy.writable.push(workspace.directory.clone());
    policy.configure(&host, &context.config, &context.paths, &[], &worktrees);
    for worktree in &worktrees {
        grant_git(&mut policy, &host, worktree, GitAccess::Tool);
    }
    let mut policy = with_task_caches(policy, &host, &context.paths, record.slug.as_str());

    let own = record.session().and_then(|session| session.first_port);
    let own = own.map(|first| PortBlock { first });
    let saved = crew_durable::read_json(&context.session_files(&record.slug).network());
    policy.joins = saved.ok().flatten().filter(|it: &LiveNetwork| it.is_live());
    policy.ports = own.filter(|ports| policy.joins.is_some() || ports.is_free());
    policy.ports = policy.ports.or_else(|| PortBlock::pick(&[]));
    let note = own
        .zip(policy.ports)
        .filter(|(own, given)| own != given)
        .map(|(own, given)| {
            let (own, given) = (own.first, given.first);
            format!("the task's ports from {own} are in use, so GROUNDCREW_PORT is {given} here")
        });

    let environment = confined_environment(context);
    let shell = environment.get(std::ffi::OsStr::new("SHELL")).cloned();
    let shell = [shell
        .filter(|it| !it.is_empty())
        .unwrap_or("/bin/sh".into())];
    let command = if command.is_empty() {
        &shell[..]
    } else {
        command
    };
    let (program, arguments) = command.split_first().context("there is no command")?;
    let directory = match worktrees.as_slice() {
        [only] => &only.path,
        _ => &workspace.directory,
    };
    let invocation = Invocation::new(program, &environment)
        .arguments(arguments)
        .directory(directory)
        .variable(
            "GROUNDCREW_TASK_ID",
            record.task_id.as_str().replace('\0', ""),
        )
        .variable("GROUNDCREW_WORKSPACE", &workspace.directory);
    Ok(TaskShell {
        policy,
        invocation,
        note,
    })
}
