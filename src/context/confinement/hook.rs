//! What a confined `prepareWorktree` hook gets beyond other commands: its variables, and a warm cache.

use std::slice;
use std::sync::Arc;

use crew_process::{Cancellation, Error, Invocation, Output};
use crew_sandbox::{Project, WarmCache};
use crew_workspace::{Access, Hook, HookEnd, Purpose, Trust};

use super::runner::ConfinedRunner;
use super::{OnRefused, collect_refusals, run_confined};

const WAITING: &[u8] = b"waiting for another task's hook to download the packages";
/// How package managers report that a registry wants a login.
const SIGNS_OF_A_LOGIN: [&str; 4] = ["E401", "ENEEDAUTH", "401 ", "nauthorized"];
/// A shorter value is no secret, and would be found all over the output.
const SHORTEST_SECRET: usize = 6;

pub(super) fn run(runner: &ConfinedRunner, mut hook: Hook, cancellation: &Cancellation) -> HookEnd {
    let (collect, explain_refusals) = collect_refusals();
    let tell = runner.on_refused.clone();
    let on_refused: OnRefused = Arc::new(move |host| {
        collect(host.clone());
        tell(host);
    });
    let ran = give_variables(runner, &mut hook).and_then(|secrets| {
        let mut ran = run_warm(runner, &hook, cancellation, on_refused);
        if let Ok(Output { stdout, .. }) | Err(Error::TimedOut { stdout, .. }) = &mut ran {
            *stdout = redacted(stdout, &secrets);
        }
        ran
    });
    let advice =
        explain_refusals().or_else(|| explain_variables(runner, &hook, ran.as_ref().ok()?));
    HookEnd { ran, advice }
}

/// Returns their values, which must not reach the status, the record or the log.
fn give_variables(runner: &ConfinedRunner, hook: &mut Hook) -> Result<Vec<String>, Error> {
    let names = runner.config.sandbox.hook_environment.iter();
    let mut values = Vec::new();
    for name in names.filter(|_| hook.trust != Trust::None) {
        let secrets = runner.secrets.as_ref().map_err(cannot_start)?;
        if let Some(value) = secrets.resolve(name).map_err(cannot_start)? {
            (hook.invocation.environment).insert(name.into(), value.clone().into());
            values.push(value);
        }
    }
    if let Some(show) = hook.invocation.on_output.take() {
        let values = values.clone();
        hook.invocation.on_output = Some(Arc::new(move |it| show(&redacted(it, &values))));
    }
    Ok(values)
}

fn redacted(printed: &[u8], secrets: &[String]) -> Vec<u8> {
    let secrets = secrets.iter().filter(|it| it.len() >= SHORTEST_SECRET);
    let text = String::from_utf8_lossy(printed).into_owned();
    (secrets.fold(text, |text, it| text.replace(it, "[redacted]"))).into()
}

/// What to do if the hook has failed for want of a variable.
fn explain_variables(runner: &ConfinedRunner, hook: &Hook, output: &Output) -> Option<String> {
    let named = &runner.config.sandbox.hook_environment;
    let given = &hook.invocation.environment;
    let lacking = named
        .iter()
        .filter(|it| !given.contains_key(std::ffi::OsStr::new(it)));
    let lacking = Vec::from_iter(lacking.map(String::as_str)).join(", ");
    let printed = String::from_utf8_lossy(&output.stdout);
    if lacking.is_empty() {
        let advice = "If the registry needs a token, name its variable in sandbox.hookEnvironment";
        (SIGNS_OF_A_LOGIN.iter().any(|it| printed.contains(it))).then(|| advice.into())
    } else if hook.trust == Trust::None {
        Some(format!(
            "It ran without {lacking}, which only a new workspace on the default branch's commits gets. If it needs no such variable, fix the hook"
        ))
    } else {
        Some(format!(
            "Set {lacking} in secrets.env or the environment, or fix the hook"
        ))
    }
}

fn run_warm(
    runner: &ConfinedRunner,
    hook: &Hook,
    cancellation: &Cancellation,
    on_refused: OnRefused,
) -> Result<Output, Error> {
    let Hook {
        invocation,
        worktree,
        trust,
    } = hook;
    let run = || {
        let policy = runner.policy(&Access {
            purpose: Purpose::Hook,
            worktrees: slice::from_ref(worktree),
        });
        run_confined(&policy, invocation.clone(), cancellation, on_refused)
    };
    let (paths, limit) = (&runner.paths, runner.config.sandbox.warm_cache_bytes());
    let Some(caches) = runner
        .task_caches(&worktree.workspace_directory)
        .filter(|_| limit > 0)
    else {
        return run();
    };
    let version = (*trust == Trust::DefaultBranch).then(|| {
        let packages = Project::saved(paths, worktree).fingerprint;
        format!("{packages} {limit} {:?}", invocation.arguments)
    });
    let cannot_copy = |cause| {
        let state = paths.state_directory.display();
        cannot_start(format!(
            "its caches could not be copied: {cause}. Check that there is room in {state}"
        ))
    };
    let filling = WarmCache::of(paths, worktree)
        .copy_to(&caches, version, cancellation, || show(invocation, WAITING))
        .map_err(cannot_copy)?;
    show(invocation, b"");
    let output = run()?;
    if let Some(filling) = filling.filter(|_| output.status.success()) {
        if let Err(error) = WarmCache::fill(paths, runner.host(), worktree, &filling, limit) {
            let repo = &worktree.repo;
            tracing::warn!(
                module = "sandbox",
                event = "warm_cache_not_filled",
                repo,
                "the next task of {repo} will download its packages again: {error}"
            );
        }
        filling.finish().map_err(cannot_copy)?;
    }
    Ok(output)
}

fn show(hook: &Invocation, line: &[u8]) {
    hook.on_output.iter().for_each(|show| show(line));
}

fn cannot_start(cause: impl ToString) -> Error {
    Error::Spawn {
        program: "it".into(),
        cause: std::io::Error::other(cause.to_string()),
    }
}
