//! Verifies a landing's combined commit, in a checkout of its own that is then removed.

use anyhow::{Context as _, bail, ensure};
use crew_durable::{FileLock, fault_point};
use crew_process::Cancellation;
use crew_workflow::verification;
use crew_workspace::{Error, Target};

use crate::Context;

const OUTPUT_KEPT: usize = 8_000;

impl Context {
    /// Runs the repo's hook and `commands` on `commit`. Returns what they printed, if they failed.
    pub fn verify_landing(
        &self,
        target: &Target,
        commit: &str,
        commands: &[String],
        cancellation: &Cancellation,
    ) -> anyhow::Result<Option<String>> {
        // No slug has an underscore, so these caches are no task's.
        let name = format!("landing_{}", target.repo.repo.replace('/', "+"));
        let directory = self.config.worktree_directory().join(".landing");
        let (path, journal) = (
            directory.join(&name),
            directory.join(format!("{name}.json")),
        );
        let Some(_alone) = FileLock::try_acquire(&directory.join(format!("{name}.lock")))? else {
            bail!("another crew is verifying a landing in {}", path.display());
        };
        let workspaces = self.workspaces().with_cancellation(cancellation);
        // What one commit's commands leave must not decide the next one's verdict.
        let clear = || {
            workspaces.discard(&journal)?;
            anyhow::Ok(crew_sandbox::remove_files(
                &self.paths.sandbox_directory(&name),
            )?)
        };
        clear()?;
        ensure!(!path.exists(), Error::Occupied { path });
        let verify = || {
            let provisioned =
                workspaces.provision_for_verification(&target.repo, commit, &path, &journal);
            let checkout = match provisioned {
                Err(Error::Hook {
                    command,
                    status,
                    output,
                    ..
                }) if !cancellation.is_cancelled() => {
                    return Ok(Some(format!(
                        "the hook `{command}` failed ({status}):{output}"
                    )));
                }
                provisioned => provisioned?.workspace.worktrees,
            };
            let checkout = checkout.first().context("the checkout is empty")?;
            fault_point("landing.checked_out");
            let (on_refused, refusals) = crate::confinement::collect_refusals();
            let results = self.verify(checkout, commands, on_refused, cancellation)?;
            let mut output = verification::describe_failures(&results);
            if output.is_empty() {
                return Ok(None);
            }
            output.extend(refusals().map(|advice| format!("\n{advice}")));
            Ok(Some(verification::end_of(&output, OUTPUT_KEPT).to_owned()))
        };
        let verified = verify();
        clear().and(verified)
    }
}
