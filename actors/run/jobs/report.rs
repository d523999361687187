//! The in-session commands: `repo add`, `artifact add` and `progress`, and the way to `done`.

use std::iter::once;
use std::time::Duration;

use crew_context::confinement;
use crew_control::{Envelope, Report, Request};
use crew_protocol::Artifact;
use crew_run::{Change, Conclusion, RunRecord};

use super::{done, provision};
use crate::results::{Failure, Fallible, Notice, Notices};
use crate::run::job::{Job, log_run};

pub(super) async fn report(job: &Job, report: Report) -> Fallible<Notices> {
    match report {
        Report::AddRepo { repo } => add_repo(job, repo).await,
        Report::AddArtifact {
            locator,
            kind,
            title,
            repo,
        } => {
            let branch = job
                .peers
                .published
                .board()
                .run(&job.slug)
                .and_then(|it| it.branch.clone());
            let branch = branch.unwrap_or_else(|| job.context.branch_for(&job.slug));
            let guessed = crew_run::guess_artifact_kind(&locator, Some(&branch));
            let kind = kind.unwrap_or(guessed.into());
            let said = format!("{kind} {locator}");
            let artifact = Artifact {
                kind,
                locator,
                title,
                repo,
                by_crew: false,
            };
            let reported = job.apply_once(Change::ArtifactReported(artifact.clone()));
            let record = reported.await.map_err(Failure::of_report)?;
            log_run!(info run::artifact_reported, record, "reported {said}");
            Ok(vec![Notice::ArtifactRecorded(artifact)])
        }
        Report::Progress { note } => {
            let noted = job.apply_once(Change::Progress(note.clone()));
            let record = noted.await.map_err(Failure::of_report)?;
            log_run!(info run::progress_reported, record, "{note}");
            Ok(vec![Notice::ProgressNoted])
        }
        Report::Done {
            outcome,
            message,
            allow_dirty,
            waiver,
        } => {
            let mut conclusion = Conclusion::new(outcome, message);
            conclusion.waiver = waiver;
            done::done(job, conclusion, allow_dirty).await
        }
    }
}

async fn add_repo(job: &Job, repo: String) -> Fallible<Notices> {
    let record = job.record().await?;
    record
        .require_agent_may_work()
        .map_err(Failure::of_report)?;
    if record.workflow().is_some() {
        return Err(Failure::OneRepoInWorkflow);
    }
    let added = provision::add_to_workspace(job, async |journal| {
        let foundations = provision::foundations(job, &record).await?;
        let request = provision::request(job, &record, journal, foundations).await?;
        job.on_disk(move |job| job.stoppable_workspaces().add_repo(&request, &repo))
            .await
    });
    let (worktree, provisioned) = added.await?;
    let worktrees = provisioned.workspace.worktrees;
    let repos = worktrees.iter().map(|it| it.repo.clone()).collect();
    let record = job
        .apply(Change::WorktreesChanged { repos, worktrees })
        .await?;
    if record.is_sandboxed() {
        let record = record.clone();
        job.on_disk(move |job| widen_sandbox(job, &record)).await?;
    }
    let repo = &worktree.repo;
    log_run!(info workspace::repo_added, record, repo, "added {repo}");
    let warnings = provisioned.warnings.into_iter().map(Notice::Warning);
    Ok(once(Notice::RepoAdded(worktree)).chain(warnings).collect())
}

fn widen_sandbox(job: &Job, record: &RunRecord) -> Fallible<()> {
    confinement::widen(&job.context, record, &record.worktrees)?;
    let socket = job.session_files().socket();
    let envelope = Envelope::new(Request::RefreshSandbox);
    match crew_control::ask_socket(&socket, &envelope, Duration::from_secs(30)) {
        Ok(Some(answer)) if !answer.is_success() => Err(Failure::Other(answer.text())),
        asked => asked.map(drop).map_err(Failure::other),
    }
}
