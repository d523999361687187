//! Brings a run's pull requests in line with its delivery, and its record in line with them.
//!
//! A delivery, a restack, a poll and a landing all run this one job. It starts from what the record
//! and the forge say now, so it does not matter where an earlier one was cut short.

use crew_context::pull_requests::{base, commit_to_push, description};
use crew_context::{OnForge, delivered, feedback};
use crew_durable::fault_point;
use crew_protocol::{InspectRequest, Inspection, OpenRequest, PullRequestState};
use crew_run::{Change, Feedback, ForgeChange, Landed, LandingChange, State};

use super::remote_branch::{self, Standing};
use crate::results::{Failure, Fallible, Notice, Notices, Record};
use crate::run::job::{Job, log_run};
use crate::run::message::Tending;

/// What came of seeing to one repo.
#[derive(Default)]
struct Tended {
    feedback: Vec<Feedback>,
    /// What the delivery waits for, if it is not on the forge.
    wait: Option<String>,
}

pub(super) async fn tend(job: &Job, tending: Tending) -> Fallible<Notices> {
    let record = job.record().await?;
    let is_starting = record.state() == State::Provisioning && !record.is_decided();
    if is_starting || !record.is_wanted() || record.removal().is_some() {
        return Ok(Vec::new());
    }
    let worktrees = record.worktrees.clone();
    let places = match job
        .on_disk(move |job| job.context.on_forges(&worktrees))
        .await
    {
        Ok(places) => places,
        Err(why) => {
            for worktree in &record.worktrees {
                note_delay(job, &worktree.repo, why.clone(), true).await?;
            }
            return Ok(vec![Notice::Warning(why)]);
        }
    };
    for repo in record.forge.repos.keys() {
        if places.iter().all(|it| it.worktree.repo != *repo) {
            apply(job, ForgeChange::Tended(repo.clone())).await?;
        }
    }
    let (mut feedback, mut notices) = (Vec::new(), Vec::new());
    for place in &places {
        let repo = &place.worktree.repo;
        match tend_repo(job, place, tending).await {
            Ok(Tended {
                feedback: more,
                wait,
            }) => {
                feedback.extend(more);
                match wait {
                    Some(wait) => note_delay(job, repo, wait, false).await?,
                    None => drop(apply(job, ForgeChange::Tended(repo.clone())).await?),
                }
            }
            Err(_) if job.slow_work.is_cancelled() => return Ok(Vec::new()),
            Err(failure) => {
                // Status already says that the fleet's database is down, and the forge is not at fault.
                let is_failure = !matches!(failure, Failure::Fleet(_));
                note_delay(job, repo, failure.text(), is_failure).await?;
                let task = &record.task_id;
                notices.push(Notice::Warning(format!(
                    "the pull request of {task} waits: {}",
                    failure.text()
                )));
            }
        }
    }
    // The earlier repos' pull requests now learn the later ones' addresses.
    if notices.is_empty() {
        for place in places.iter().rev().skip(1) {
            let _ = open_or_update(job, place, false).await;
        }
    }
    // A forge that did not answer has not withdrawn its feedback.
    if tending == Tending::Poll && (notices.is_empty() || !feedback.is_empty()) {
        apply(job, ForgeChange::Feedback(feedback)).await?;
    }
    Ok(notices)
}

async fn tend_repo(job: &Job, place: &OnForge, tending: Tending) -> Fallible<Tended> {
    let (repo, mut tended) = (&place.worktree.repo, Tended::default());
    let (record, commit) = unmerged_delivery(job, place).await?;
    let known = record.pull_request(repo);
    let mut seen = None;
    if known.map_or(commit.is_some(), |it| it.state != PullRequestState::Merged) {
        let number = known.map(|it| it.number);
        seen = inspect(job, place, number, commit.as_deref()).await?;
    }
    note_merge(job, place).await?;
    remote_branch::take_in_landed(job, place).await?;

    let (mut record, commit) = unmerged_delivery(job, place).await?;
    // A person may have opened another from the same branch.
    if commit.is_some() && record.pull_request(repo).is_some_and(|it| !it.is_open()) {
        seen = inspect(job, place, None, None).await?;
        record = job.record().await?;
    }
    let known = record.pull_request(repo);
    let is_open = known.is_some_and(|it| it.is_open());
    let needs_one =
        |commit: &String| known.is_none_or(|it| it.is_superseded_by(commit, &record.run_id));
    let mut has_changed = false;
    if let Some(commit) = commit.filter(|it| is_open || needs_one(it)) {
        if !is_open {
            tended.wait = obstacle_to_opening(job, place, tending).await?;
            if tended.wait.is_some() || is_merged_in_git(job, place).await? {
                return Ok(tended);
            }
            if known.is_some() {
                apply(job, ForgeChange::Superseded(repo.clone())).await?;
            }
        }
        // A forge shows a push late, and a landing must not rely on that.
        let is_there = is_open && seen.as_ref().is_some_and(|it| it.head == commit);
        if !is_there
            || tending != Tending::Poll
            || record.remote_branch(repo).agreed.as_ref() != Some(&commit)
        {
            match remote_branch::bring_in_line(job, place, seen.as_ref()).await? {
                Standing::InLine => {}
                Standing::Moved => has_changed = true,
                Standing::Waits(why) => tended.wait = Some(why),
                Standing::Clashes(clash) => {
                    tended.wait = Some("its commits conflict with a reviewer's".into());
                    tended.feedback.push(clash);
                }
            }
        }
        has_changed |= open_or_update(job, place, !is_open && tended.wait.is_none()).await?;
    } else {
        open_or_update(job, place, false).await?;
    }
    if has_changed {
        let number = job.record().await?.pull_request(repo).map(|it| it.number);
        seen = inspect(job, place, number, None).await?;
    }
    if let Some(seen) =
        seen.filter(|it| it.state == PullRequestState::Open && tending == Tending::Poll)
    {
        tended
            .feedback
            .extend(gather_feedback(job, place, seen).await?);
    }
    Ok(tended)
}

/// The record, and its delivered commit unless the default branch is known to have that.
pub(super) async fn unmerged_delivery(
    job: &Job,
    place: &OnForge,
) -> Fallible<(Record, Option<String>)> {
    let (record, repo) = (job.record().await?, place.worktree.repo.clone());
    job.on_disk(move |job| {
        let worktree = record.worktrees.iter().find(|it| it.repo == repo);
        let commit = worktree.map_or(Ok(None), |it| {
            commit_to_push(&job.workspaces(), &record, it)
        })?;
        let commit = commit.filter(|it| record.landing.commit_with(&repo, it).is_none());
        Ok((record, commit))
    })
    .await
}

/// Saves what the forge says of the pull request with this number, or else of the branch's. If that
/// one is over, it counts as the run's only if it has `commit`.
async fn inspect(
    job: &Job,
    place: &OnForge,
    number: Option<u64>,
    commit: Option<&str>,
) -> Fallible<Option<Inspection>> {
    let repo = &place.worktree.repo;
    let request = InspectRequest {
        repository: place.repository.clone(),
        branch: place.branch.clone(),
        number,
    };
    let seen = job
        .peers
        .sources
        .inspect(&job.context, &place.forge, request);
    let seen = seen.await.map_err(Failure::other)?;
    let is_own = |it: &&Inspection| {
        number.is_some() || it.state == PullRequestState::Open || commit == Some(&it.head)
    };
    if let Some(own) = seen.as_ref().filter(is_own) {
        apply(
            job,
            ForgeChange::Inspected(repo.clone(), Box::new(own.clone())),
        )
        .await?;
    }
    Ok(seen)
}

async fn obstacle_to_opening(
    job: &Job,
    place: &OnForge,
    tending: Tending,
) -> Fallible<Option<String>> {
    // It may be a long-lived branch, or hold commits that the person never meant to share.
    if place.worktree.continues_branch && tending != Tending::NamedLanding {
        return Ok(Some(format!(
            "it continues your branch {}, which crew pushes once that has a pull request, or `crew land` names the task",
            place.branch
        )));
    }
    Ok(base_of(job, &job.record().await?, place)
        .await?
        .branch
        .err())
}

async fn base_of(
    job: &Job,
    record: &Record,
    place: &OnForge,
) -> Fallible<crew_context::pull_requests::Base> {
    // A restack may have changed the worktree since this job began.
    let current = record
        .worktrees
        .iter()
        .find(|it| it.repo == place.worktree.repo);
    let worktree = current.unwrap_or(&place.worktree).clone();
    job.on_disk(move |job| {
        let (workspaces, board) = (job.workspaces(), job.peers.published.board());
        Ok(base(&job.context.chains(&workspaces, &board), &worktree)?)
    })
    .await
}

/// As for work that was merged before its forge was turned on.
async fn is_merged_in_git(job: &Job, place: &OnForge) -> Fallible<bool> {
    let (record, worktree) = (job.record().await?, place.worktree.clone());
    job.on_disk(move |job| {
        let workspaces = job.stoppable_workspaces();
        let parts = delivered::parts(&workspaces, &record)?;
        let Some(part) = parts.iter().find(|it| it.worktree.repo == worktree.repo) else {
            return Ok(false);
        };
        workspaces.fetch_briefly(&worktree)?;
        Ok(part.merge(&workspaces, &record)?.is_some())
    })
    .await
}

/// Calls the forge only if there is something new to say, and returns whether it did.
async fn open_or_update(job: &Job, place: &OnForge, may_open: bool) -> Fallible<bool> {
    let (record, commit) = unmerged_delivery(job, place).await?;
    let (repo, known) = (
        &place.worktree.repo,
        record.pull_request(&place.worktree.repo),
    );
    if !known.map_or(may_open, |it| it.is_open()) {
        return Ok(false);
    }
    let wanted = base_of(job, &record, place).await?;
    let Some(targeted) = wanted.branch.ok().or(known.map(|it| it.base.clone())) else {
        return Ok(false);
    };
    // A base that a person has chosen stays, until a blocker's landing calls for another.
    let is_chosen = |it: &&crew_run::PullRequest| {
        it.targeted
            .as_ref()
            .map_or(place.worktree.continues_branch, |last| *last == targeted)
    };
    let base = known
        .filter(is_chosen)
        .map_or(targeted.clone(), |it| it.base.clone());
    let is_pushed = commit.is_some() && commit == record.remote_branch(repo).agreed;
    let described = is_pushed.then(|| description(&record, repo, wanted.builds_on));
    let (description, described) = described.unzip();
    if known.is_some_and(|it| {
        it.base == base
            && it.targeted.as_ref() == Some(&targeted)
            && (described.is_none() || described == it.described)
    }) {
        return Ok(false);
    }
    let request = OpenRequest {
        repository: place.repository.clone(),
        branch: place.branch.clone(),
        number: known.map(|it| it.number),
        base: base.clone(),
        title: (record.title.clone().filter(|it| !it.trim().is_empty()))
            .unwrap_or(record.task_id.0.clone()),
        description,
    };
    job.require_lease().await?;
    let opened = job.peers.sources.open(&job.context, &place.forge, request);
    let opened = opened.await.map_err(Failure::other)?;
    fault_point("forge.opened");
    if known.is_none() {
        log_run!(info run::pull_request_opened, record, repo, "opened {}", opened.url);
    }
    let repo = repo.clone();
    apply(
        job,
        ForgeChange::Opened {
            repo,
            opened,
            base,
            targeted,
            described,
        },
    )
    .await?;
    Ok(true)
}

/// A merge on the forge is a person's word that the task is to land, so its source is told.
async fn note_merge(job: &Job, place: &OnForge) -> Fallible<()> {
    let ((record, commit), worktree) = (unmerged_delivery(job, place).await?, &place.worktree);
    let merged = record.pull_request(&worktree.repo);
    let Some(merged) = merged.filter(|it| it.state == PullRequestState::Merged) else {
        return Ok(());
    };
    let save = |change| job.apply(Change::Landing(record.run_id.clone(), change));
    if let (Some(delivered), Some(merge)) = (&merged.delivered, &merged.merge_commit)
        && merged.base == worktree.default_branch
        && (commit.is_some() || !record.is_delivered())
        && record
            .landing
            .commit_with(&worktree.repo, delivered)
            .is_none()
    {
        // Dependents are restacked on the merge, so the clone must have it first.
        let fetched = worktree.clone();
        job.on_disk(move |job| job.stoppable_workspaces().target(&fetched))
            .await?;
        let landed = Landed {
            repo: worktree.repo.clone(),
            branch: merged.base.clone(),
            delivered: delivered.clone(),
            commit: merge.clone(),
        };
        let mut changed = record
            .worktrees
            .iter()
            .filter(|it| record.has_delivered_in(it));
        let is_last = commit.as_ref() == Some(delivered)
            && changed.all(|it| it.repo == worktree.repo || record.has_landed_in(&it.repo));
        save(LandingChange::Landed { landed, is_last }).await?;
    }
    if record.is_delivered() && commit.is_none_or(|it| merged.has(&it)) {
        save(LandingChange::AskedFor).await?;
    }
    Ok(())
}

async fn gather_feedback(job: &Job, place: &OnForge, seen: Inspection) -> Fallible<Vec<Feedback>> {
    let ((record, commit), repo) = (unmerged_delivery(job, place).await?, &place.worktree.repo);
    let mut all = feedback::of_inspection(repo, &seen, commit.as_deref());
    let worktree = record.worktrees.iter().find(|it| it.repo == *repo);
    let (Some(commit), Some(worktree)) = (commit, worktree) else {
        return Ok(all);
    };
    all.extend(feedback::of_record(&record, worktree, &commit));
    // A restack finds the conflicts of a stacked one.
    let has_plain_base = seen.base == worktree.default_branch && worktree.stack.is_none();
    if seen.may_conflict && seen.head == commit && has_plain_base {
        let worktree = place.worktree.clone();
        let conflict = job.on_disk(move |job| {
            let workspaces = job.stoppable_workspaces();
            let tip = workspaces.target(&worktree)?.repo.base_commit;
            let files = workspaces.forecast_conflicts(&worktree, &commit, &tip)?;
            Ok::<_, Failure>(
                (!files.is_empty())
                    .then(|| feedback::of_conflict(&worktree, &commit, &tip, &files)),
            )
        });
        all.extend(conflict.await?);
    }
    Ok(all)
}

async fn note_delay(job: &Job, repo: &str, message: String, is_failure: bool) -> Fallible<()> {
    let record = job.record().await?;
    if is_failure
        && record
            .forge
            .repos
            .get(repo)
            .is_none_or(|it| it.delay.is_none())
    {
        log_run!(warn run::pull_request_delayed, record, repo, "its pull request waits: {message}");
    }
    let repo = repo.to_owned();
    apply(
        job,
        ForgeChange::Delayed {
            repo,
            message,
            is_failure,
        },
    )
    .await
    .map(drop)
}

pub(super) async fn apply(job: &Job, change: ForgeChange) -> Fallible<Record> {
    job.apply(Change::Forge(change)).await
}
