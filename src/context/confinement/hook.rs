//! What a confined `prepareWorktree` hook gets beyond other commands: its variables, and a warm cache.

use std::path::Path;
use std::slice;
use std::sync::{Arc, mpsc};

use crew_process::{Cancellation, Error, Invocation, Output};
use crew_sandbox::{Project, WarmCache};
use crew_workspace::{Access, Hook, HookEnd, Purpose, Trust, Worktree};

use super::runner::ConfinedRunner;
use super::{OnRefused, run_confined};

const WAITING: &[u8] = b"waiting for another task's hook to download the packages";

pub(super) fn run(runner: &ConfinedRunner, hook: Hook, cancellation: &Cancellation) -> HookEnd {
    let (sender, refusals) = mpsc::channel();
    let tell = runner.on_refused.clone();
    let on_refused: OnRefused = Arc::new(move |host| {
        let _ = sender.send(host.clone());
        tell(host);
    });
    let is_deprived = hook.trust == Trust::None;
    let ran = run_with_variables(runner, hook, cancellation, on_refused);
    let names = runner.config.sandbox.hook_environment.join(", ");
    let deprivation = (is_deprived && !names.is_empty()).then(|| {
        format!("It ran without {names}, because an agent has worked in this workspace or on this branch. If it needs no such variable, fix the hook")
    });
    let refusal = crew_sandbox::explain_refusals(&Vec::from_iter(refusals.try_iter()));
    let advice = refusal.or(deprivation);
    HookEnd { ran, advice }
}

fn run_with_variables(
    runner: &ConfinedRunner,
    hook: Hook,
    cancellation: &Cancellation,
    on_refused: OnRefused,
) -> Result<Output, Error> {
    let Hook {
        mut invocation,
        worktree,
        trust,
    } = hook;
    let names = runner.config.sandbox.hook_environment.iter();
    for name in names.filter(|_| trust != Trust::None) {
        let secrets = runner.secrets.as_ref().map_err(cannot_start)?;
        let value = secrets.resolve(name).map_err(cannot_start)?;
        (invocation.environment).extend(value.map(|value| (name.into(), value.into())));
    }
    let policy = runner.policy(&Access {
        purpose: Purpose::Hook,
        worktrees: slice::from_ref(worktree),
    });
    let run = |invocation| run_confined(&policy, invocation, cancellation, on_refused);
    match runner.task_caches(&worktree.workspace_directory) {
        Some(caches) if runner.config.sandbox.warm_cache_megabytes > 0 => {
            let may_fill = trust == Trust::DefaultBranch;
            run_warm(
                runner,
                worktree,
                &caches,
                may_fill,
                invocation,
                cancellation,
                run,
            )
        }
        _ => run(invocation),
    }
}

fn run_warm(
    runner: &ConfinedRunner,
    worktree: &Worktree,
    caches: &Path,
    may_fill: bool,
    invocation: Invocation,
    cancellation: &Cancellation,
    run: impl FnOnce(Invocation) -> Result<Output, Error>,
) -> Result<Output, Error> {
    let (paths, limit) = (&runner.paths, runner.config.sandbox.warm_cache_bytes());
    let version = may_fill.then(|| {
        let packages = Project::saved(paths, worktree).fingerprint;
        format!("{packages} {limit} {:?}", invocation.arguments)
    });
    let on_waiting = || invocation.on_output.iter().for_each(|show| show(WAITING));
    let filling = WarmCache::of(paths, worktree)
        .copy_to(caches, version, cancellation, on_waiting)
        .map_err(|cause| {
            let state = paths.state_directory.display();
            cannot_start(format!(
                "its warm cache could not be copied: {cause}. Check that there is room in {state}"
            ))
        })?;
    invocation.on_output.iter().for_each(|show| show(b""));
    let output = run(invocation)?;
    if let Some(filling) = filling.filter(|_| output.status.success()) {
        let links = crew_sandbox::cache_links(runner.host(), caches);
        if let Err(error) = WarmCache::fill(paths, worktree, filling, (caches, &links), limit) {
            let repo = &worktree.repo;
            tracing::warn!(
                module = "sandbox",
                event = "warm_cache_not_filled",
                repo,
                "the next task of {repo} will download its packages again: {error}"
            );
        }
    }
    Ok(output)
}

fn cannot_start(cause: impl ToString) -> Error {
    Error::Spawn {
        program: "it".into(),
        cause: std::io::Error::other(cause.to_string()),
    }
}
