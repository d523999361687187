//! Makes the remote's task branch and the delivery the same commit, and loses nothing of a reviewer's.

use crew_context::delivered::Part;
use crew_context::{OnForge, feedback};
use crew_durable::fault_point;
use crew_landing::{Divergence, Occupant, PushAction, next_push};
use crew_protocol::{Inspection, PullRequestState, Verification};
use crew_run::{Feedback, ForgeChange, Lane, RemoteBranch};
use crew_workspace::{Error, Workspaces, Worktree};

use super::pull_requests::{apply, unmerged_delivery};
use super::restack::occupant;
use super::verification;
use crate::results::{Fallible, Notices, Record};
use crate::run::job::{Job, log_run};
use crate::run::message::{JobRequest, Message, TakeIn};

pub(super) enum Standing {
    InLine,
    /// It is in line now.
    Moved,
    /// With what for.
    Waits(String),
    /// Only the agent can join the two.
    Clashes(Feedback),
}

const IN_USE: &str =
    "a reviewer's commits are to be taken in, once nothing else is going on in its workspace";

/// `seen` is the branch's open pull request, or else its latest.
pub(super) async fn bring_in_line(
    job: &Job,
    place: &OnForge,
    seen: Option<&Inspection>,
) -> Fallible<Standing> {
    let (repo, mut standing) = (&place.worktree.repo, Standing::InLine);
    let fetched = place.clone();
    let tip = job.on_disk(move |job| {
        job.stoppable_workspaces()
            .fetch_branch(&fetched.worktree, &fetched.branch)
    });
    let tip = tip.await?;
    // Taking commits in gives another delivery, which may then have to be pushed.
    loop {
        let evidence = verify(job, repo).await?;
        let (record, Some(commit)) = unmerged_delivery(job, place).await? else {
            return Ok(Standing::Waits("it has no delivery now".into()));
        };
        let save = |branch| apply(job, ForgeChange::Branch(repo.clone(), branch));
        let settled = |branch| RemoteBranch {
            agreed: Some(commit.clone()),
            pushing: None,
            ..branch
        };
        let (branch, action) = compare(job, &record, place, &commit, tip.clone(), seen).await?;
        let Some(action) = action else {
            save(settled(branch)).await?;
            return Ok(standing);
        };
        let (Some(tip), PushAction::TakeTip | PushAction::Merge) = (tip.clone(), action) else {
            if evidence.is_some_and(|it| it.commit != commit || !it.passed()) {
                return Ok(Standing::Waits(format!(
                    "{commit:.8} has not passed verification"
                )));
            }
            // The last push is agreed even if a crash kept that from being saved.
            let agreed = tip
                .clone()
                .filter(|_| tip == branch.pushing)
                .or(branch.agreed.clone());
            let branch = RemoteBranch {
                agreed,
                pushing: Some(commit.clone()),
                ..branch
            };
            save(branch.clone()).await?;
            push(job, place, commit.clone(), tip).await?;
            save(settled(branch)).await?;
            log_run!(info run::branch_pushed, record, repo, "pushed {} at {commit:.8}", place.branch);
            return Ok(Standing::Moved);
        };
        save(branch).await?;
        let (worktree, ours, theirs) = (place.worktree.clone(), commit.clone(), tip.clone());
        let joined = job.on_disk(move |job| match action {
            PushAction::Merge => job.workspaces().merge_remote_tip(&worktree, &ours, &theirs),
            _ => Ok(Ok(theirs)),
        });
        let to = match joined.await? {
            Ok(to) => to,
            Err(files) => {
                return Ok(Standing::Clashes(feedback::of_clash(
                    repo, &commit, &tip, &files,
                )));
            }
        };
        let (worktree, from) = (Box::new(place.worktree.clone()), commit.clone());
        job.hand_over(JobRequest::TakeIn(TakeIn {
            worktree,
            tip,
            from,
            to,
        }))
        .await?;
        if unmerged_delivery(job, place).await?.1 == Some(commit) {
            return Ok(Standing::Waits(IN_USE.into()));
        }
        standing = Standing::Moved;
    }
}

/// Verifies a delivery whose commit crew has replaced. Returns the evidence, if a push needs any.
async fn verify(job: &Job, repo: &str) -> Fallible<Option<Verification>> {
    let evidence = |record: &Record| {
        let evidence = record.verification.iter().find(|it| it.repo == repo);
        evidence.filter(|_| record.waiver.is_none()).cloned()
    };
    let mut record = job.record().await?;
    let commits = (record.completion.as_ref())
        .map(|it| it.commits.clone())
        .unwrap_or_default();
    if record.is_complete()
        && evidence(&record).is_some_and(|it| commits.get(repo) != Some(&it.commit))
    {
        job.actor
            .call(|it| Message::AwaitJob(Lane::Verification, it))
            .await;
        let workspace = job.workspace(&record).await?;
        match verification::due(job, &workspace, &commits).await {
            Ok(due) if !due.is_empty() => drop(job.hand_over(JobRequest::Verify(due)).await?),
            Ok(_) | Err(crate::results::Failure::VerificationFailed { .. }) => {}
            Err(failure) => return Err(failure),
        }
        record = job.record().await?;
    }
    Ok(evidence(&record))
}

/// Gives a follow-up the commit by which its task's earlier work has landed, unless its workspace is in use.
pub(super) async fn take_in_landed(job: &Job, place: &OnForge) -> Fallible<()> {
    let ((record, commit), worktree) = (unmerged_delivery(job, place).await?, &place.worktree);
    let landed = record.landing.landed.get(&worktree.repo).cloned();
    let tip = record.remote_branch(&worktree.repo).agreed;
    let (Some(from), Some(landed), Some(tip)) = (commit, landed, tip) else {
        return Ok(());
    };
    let (repo, head) = (worktree.clone(), from.clone());
    let merged = job.on_disk(move |job| {
        let workspaces = job.workspaces();
        let work = Part::of(&workspaces, &record, repo.clone(), &head)?.work;
        match workspaces.has_commit(&repo, &landed.commit, &work.base)?
            || workspaces.has_commit(&repo, &head, &landed.commit)?
        {
            true => Ok(None),
            false => workspaces.merge_landed(&repo, &work, &landed.commit),
        }
    });
    if let Some(to) = merged.await? {
        let worktree = Box::new(worktree.clone());
        let take_in = TakeIn {
            worktree,
            tip,
            from,
            to,
        };
        job.hand_over(JobRequest::TakeIn(take_in)).await?;
    }
    Ok(())
}

/// What is known of the branch once `tip` has been looked at, and what to do unless it is `commit`.
async fn compare(
    job: &Job,
    record: &Record,
    place: &OnForge,
    commit: &str,
    tip: Option<String>,
    seen: Option<&Inspection>,
) -> Fallible<(RemoteBranch, Option<PushAction>)> {
    let (record, worktree, commit) = (record.clone(), place.worktree.clone(), commit.to_owned());
    let mut branch = record.remote_branch(&worktree.repo);
    let Some(tip) = tip else {
        return Ok((branch, Some(PushAction::Push)));
    };
    let is_new_here = branch == RemoteBranch::default();
    // The task goes on from one that was closed, so what reviewers added to that still counts.
    let is_finished = seen
        .filter(|it| it.head == tip)
        .is_some_and(|it| match it.state {
            PullRequestState::Open => false,
            PullRequestState::Merged => true,
            PullRequestState::Closed => is_new_here,
        });
    if tip == commit {
        return Ok((branch, None));
    }
    job.on_disk(move |job| {
        let (workspaces, board) = (job.workspaces(), job.peers.published.board());
        if is_new_here {
            branch = job
                .context
                .chains(&workspaces, &board)
                .archived_branch(&record, &worktree.repo);
        }
        let own = Vec::from_iter(branch.agreed.iter().chain(&branch.pushing).cloned());
        let at_tip = workspaces.commit_marks(&worktree, &tip)?;
        branch
            .reviewers_commits
            .retain(|it| at_tip.contains(it) && !is_finished);
        if !own.contains(&tip) && !is_finished {
            let known = [
                marks_of_each(&workspaces, &worktree, &own)?,
                branch.reviewers_commits.clone(),
            ]
            .concat();
            (branch.reviewers_commits).extend(at_tip.into_iter().filter(|it| !known.contains(it)));
        }
        let delivered = workspaces.commit_marks(&worktree, &commit)?;
        let action = next_push(Divergence {
            is_agreed: own.contains(&tip),
            has_news: branch.agreed.as_ref() != Some(&commit),
            delivery_has_tip: workspaces.has_commit(&worktree, &commit, &tip)?,
            tip_has_delivery: workspaces.has_commit(&worktree, &tip, &commit)?,
            keeps_reviewers_commits: branch
                .reviewers_commits
                .iter()
                .all(|it| delivered.contains(it)),
            is_finished,
            continues_branch: worktree.continues_branch,
        });
        Ok((branch, Some(action)))
    })
    .await
}

/// One that the clone no longer has adds none, so more commits count as a reviewer's.
fn marks_of_each(
    workspaces: &Workspaces,
    worktree: &Worktree,
    heads: &[String],
) -> Result<Vec<String>, Error> {
    let mut marks = Vec::new();
    for head in heads {
        if workspaces.has_commit(worktree, head, head)? {
            marks.extend(workspaces.commit_marks(worktree, head)?);
        }
    }
    Ok(marks)
}

async fn push(job: &Job, place: &OnForge, commit: String, tip: Option<String>) -> Fallible<()> {
    let OnForge {
        worktree, branch, ..
    } = place.clone();
    job.require_lease().await?;
    job.on_disk(move |job| {
        (job.stoppable_workspaces()).push_branch(&worktree, &branch, &commit, tip.as_deref())
    })
    .await?;
    fault_point("forge.pushed");
    Ok(())
}

/// Changes nothing while the workspace is in use, or has left the delivery.
pub(super) async fn take_in(
    job: &Job,
    TakeIn {
        worktree,
        tip,
        from,
        to,
    }: TakeIn,
) -> Fallible<Notices> {
    let (record, repo) = (job.record().await?, worktree.repo.clone());
    let delivered = record
        .completion
        .as_ref()
        .and_then(|it| it.commits.get(&repo));
    if !record.is_delivered() || delivered.is_some_and(|it| *it != from) {
        return Ok(Vec::new());
    }
    let (branch, observed) = (record.remote_branch(&repo), worktree.clone());
    let begun = branch.taking.clone();
    let wanted = tip.clone();
    // A crash may have come after the move. The remote may have gone on since, and is then taken in again.
    let moved = job.on_disk(move |job| {
        let workspaces = job.workspaces();
        let head = workspaces
            .observe(&observed)?
            .head
            .filter(|it| Some(it) == begun.as_ref());
        let has_tip = head.as_ref().map_or(Ok(false), |it| {
            workspaces.has_commit(&observed, it, &wanted)
        })?;
        Ok::<_, Error>(head.map(|head| (has_tip, head)))
    });
    let (tip, commit) = match moved.await? {
        Some((true, head)) => (Some(tip), head),
        Some((false, head)) => (branch.agreed, head),
        None if occupant(job, &record, &worktree, &from).await? != Occupant::Nobody => {
            return Ok(Vec::new());
        }
        None => {
            let taking = Some(to.clone());
            apply(
                job,
                ForgeChange::Branch(repo.clone(), RemoteBranch { taking, ..branch }),
            )
            .await?;
            let commit = to.clone();
            job.on_disk(move |job| job.workspaces().take_in(&worktree, &commit))
                .await?;
            fault_point("forge.taken_in");
            (Some(tip), to)
        }
    };
    log_run!(info run::commits_taken_in, record, repo, "took in commits from its forge");
    apply(job, ForgeChange::TookIn { repo, tip, commit }).await?;
    Ok(Vec::new())
}
