//! Keeps a stacked worktree on its blockers' commits. An agent that is at work is told instead.

use crew_context::delivered;
use crew_durable::fault_point;
use crew_landing::{Occupant, RestackAction, next_restack};
use crew_run::{Change, State};
use crew_types::{BlockerCommits, Restack, RestackStep};
use crew_workspace::{Error, Method, Recipe, Workspaces, Worktree};

use super::verification;
use crate::results::{Fallible, Notices, Record};
use crate::run::job::{Job, log_run};
use crate::run::message::{JobRequest, Tending};

/// What the blockers ask of the worktree.
enum Finding {
    Nothing,
    /// Only the record has to change. With the branch's tip, if crew has moved it there.
    Save(Box<Worktree>, Option<String>),
    /// With the branch's tip.
    Behind(BlockerCommits, String, String),
}

pub(super) async fn restack(job: &Job, repo: String) -> Fallible<Notices> {
    loop {
        let record = job.record().await?;
        let is_open =
            matches!(record.state(), State::Running | State::Paused) && !record.is_decided();
        let worktree = record
            .worktrees
            .iter()
            .find(|it| it.repo == repo && it.stack.is_some());
        // New commits would call for another pull request.
        let is_over = (record.pull_request(&repo)).is_some_and(|it| !it.is_open());
        let is_wanted = (is_open || (record.is_delivered() && !is_over))
            && !record.is_merged()
            && !record.task_terminal;
        let Some(worktree) = worktree.filter(|_| is_wanted).cloned() else {
            return Ok(Vec::new());
        };
        let looked_at = worktree.clone();
        match job
            .on_disk(move |job| look(job, &job.workspaces().locate(looked_at)))
            .await?
        {
            Finding::Nothing => return Ok(Vec::new()),
            Finding::Save(worktree, head) => save(job, *worktree, head).await?,
            Finding::Behind(blockers, base, head) => {
                let step = RestackStep::Waiting;
                return follow(
                    job,
                    &record,
                    worktree,
                    Restack {
                        blockers,
                        base,
                        step,
                    },
                    head,
                )
                .await
                .and(Ok(Vec::new()));
            }
        }
    }
}

fn look(job: &Job, worktree: &Worktree) -> Result<Finding, Error> {
    let (workspaces, board) = (job.workspaces(), job.peers.published.board());
    let Some(stack) = &worktree.stack else {
        return Ok(Finding::Nothing);
    };
    let head = || Ok::<_, Error>(workspaces.observe(worktree)?.head.unwrap_or_default());
    let is_on =
        |base: &str| workspaces.has_moved_base(worktree, &head()?, &worktree.base_commit, base);
    let arrive = |blockers, base, head| {
        Ok(Finding::Save(
            Box::new(moved(&workspaces, worktree, blockers, base)?),
            head,
        ))
    };
    let save_if_changed = |changed: Worktree| match changed == *worktree {
        true => Finding::Nothing,
        false => Finding::Save(Box::new(changed), None),
    };
    if let Some(Restack {
        blockers,
        base,
        step,
    }) = stack.restack.clone()
        && is_on(&base)?
    {
        let moved_to = match step {
            RestackStep::Moving { head } => Some(head),
            _ => None,
        };
        return arrive(blockers, base, moved_to);
    }
    let Some(blockers) = job
        .context
        .chains(&workspaces, &board)
        .blocker_commits(worktree)?
    else {
        return Ok(Finding::Nothing);
    };
    if blockers == stack.blockers {
        let moved = moved(
            &workspaces,
            worktree,
            blockers,
            worktree.base_commit.clone(),
        )?;
        return Ok(save_if_changed(moved));
    }
    match workspaces.join(worktree, blockers.values().chain(&stack.merged))? {
        Ok(base) if base == worktree.base_commit || is_on(&base)? => arrive(blockers, base, None),
        Ok(base) => Ok(Finding::Behind(blockers, base, head()?)),
        Err(files) => {
            let (base, step) = (
                worktree.base_commit.clone(),
                RestackStep::BlockersConflict { files },
            );
            let noted = with_restack(
                worktree,
                Restack {
                    blockers,
                    base,
                    step,
                },
            );
            Ok(save_if_changed(noted))
        }
    }
}

/// The worktree on `base`. Once the default branch has that, it is stacked no longer.
fn moved(
    workspaces: &Workspaces,
    worktree: &Worktree,
    blockers: BlockerCommits,
    base: String,
) -> Result<Worktree, Error> {
    let mut moved = worktree.clone();
    let tip = workspaces.default_tip(worktree)?;
    let is_merged = |commit: &str| {
        (tip.as_ref()).map_or(Ok(false), |tip| {
            workspaces.has_commit(worktree, tip, commit)
        })
    };
    if is_merged(&base)? {
        (moved.stack, moved.settings_commit) = (None, None);
    }
    if let Some(stack) = &mut moved.stack {
        (stack.blockers, stack.restack) = (BlockerCommits::new(), None);
        for (task, commit) in blockers {
            match is_merged(&commit)? {
                true => stack.merged.push(commit),
                false => drop(stack.blockers.insert(task, commit)),
            }
        }
    }
    moved.base_commit = base;
    if worktree.restack().is_some() {
        workspaces.release_next_base(worktree)?;
    }
    Ok(moved)
}

fn with_restack(worktree: &Worktree, restack: Restack) -> Worktree {
    let mut worktree = worktree.clone();
    if let Some(stack) = &mut worktree.stack {
        stack.restack = Some(restack);
    }
    worktree
}

/// A delivery whose commit crew has replaced is verified again, and then pushed.
async fn save(job: &Job, worktree: Worktree, head: Option<String>) -> Fallible<()> {
    let (is_moved, worktree) = (head.is_some(), Box::new(worktree));
    let record = job.apply(Change::StackChanged { worktree, head }).await?;
    if is_moved {
        log_run!(info run::run_restacked, record, "restacked on its blockers' new commits");
    }
    if let Some(completion) = record
        .completion
        .as_ref()
        .filter(|_| is_moved && record.waiver.is_none())
        && let Ok(due) =
            verification::due(job, &job.workspace(&record).await?, &completion.commits).await
        && !due.is_empty()
    {
        job.begin(JobRequest::Verify(due));
    }
    if is_moved && job.context.has_forges() {
        job.begin(JobRequest::TendPullRequests(Tending::Delivery));
    }
    Ok(())
}

async fn follow(
    job: &Job,
    record: &Record,
    worktree: Worktree,
    restack: Restack,
    head: String,
) -> Fallible<()> {
    let so_far = worktree
        .restack()
        .filter(|it| it.base == restack.base)
        .map(|it| &it.step);
    let Some(action) = next_restack(
        so_far,
        occupant(job, record, &worktree, &head).await?,
        &head,
    ) else {
        return Ok(());
    };
    let note = |step| {
        save(
            job,
            with_restack(
                &worktree,
                Restack {
                    step,
                    ..restack.clone()
                },
            ),
            None,
        )
    };
    let (held, base) = (worktree.clone(), restack.base.clone());
    job.on_disk(move |job| job.workspaces().hold_next_base(&held, &base))
        .await?;
    match action {
        RestackAction::Wait => note(RestackStep::Waiting).await,
        RestackAction::Tell => {
            let profile = job
                .context
                .profile_of(record)
                .map_err(crate::results::Failure::Other)?;
            // Saved first, so that no crash can repeat the message.
            note(RestackStep::AgentTold).await?;
            let message = profile.submission(&describe_restack(&worktree, &restack.base));
            Ok(job.terminal(record).await?.send_text(&message).await?)
        }
        RestackAction::Move => {
            let (repo, base, old) = (worktree.clone(), restack.base.clone(), head.clone());
            let recipe = Recipe {
                method: Method::Rebase,
                title: record.title.clone().unwrap_or_default(),
                summary: None,
                task: record.task_id.0.clone(),
                may_sign: false,
            };
            let rebased =
                job.on_disk(move |job| job.workspaces().rebase(&repo, &old, &base, &recipe));
            let head = match rebased.await? {
                // Its pull request was merged into its blocker's. Without commits it could never land.
                Ok(head)
                    if head == restack.base && record.pull_request(&worktree.repo).is_some() =>
                {
                    return Ok(());
                }
                Ok(head) => head,
                Err(files) => return note(RestackStep::Conflicts { head, files }).await,
            };
            note(RestackStep::Moving { head: head.clone() }).await?;
            let (worktree, new) = (with_restack(&worktree, restack.clone()), head.clone());
            let moved = job.on_disk(move |job| {
                let workspaces = job.workspaces();
                workspaces.move_task_branch(&workspaces.locate(worktree.clone()), &new)?;
                fault_point("restack.moved");
                moved(&workspaces, &worktree, restack.blockers, restack.base)
            });
            save(job, moved.await?, Some(head)).await
        }
    }
}

pub(super) async fn occupant(
    job: &Job,
    record: &Record,
    worktree: &Worktree,
    head: &str,
) -> Fallible<Occupant> {
    let (_, liveness) = job.look_at(record).await?;
    if record.state() == State::Running {
        // The Enter that submits a message would answer a dialog, or send what a person is typing.
        let can_be_told =
            liveness.live && !liveness.attached && !job.activity_of(record).await.has_dialog();
        return Ok(if can_be_told {
            Occupant::Agent
        } else {
            Occupant::Other
        });
    }
    let (record, worktree, head) = (record.clone(), worktree.clone(), head.to_owned());
    let is_free = job.on_disk(move |job| {
        let workspaces = job.workspaces();
        let worktree = workspaces.locate(worktree);
        Ok::<_, Error>(
            liveness.in_use(&job.context, &record).is_none()
                && delivered::staleness(&workspaces, &record)?.is_none()
                && workspaces.can_restack(&worktree, &head)?,
        )
    });
    Ok(if is_free.await? {
        Occupant::Nobody
    } else {
        Occupant::Other
    })
}

fn describe_restack(worktree: &Worktree, base: &str) -> String {
    format!(
        "The work that this task builds on has changed or landed. When you reach a good point, commit, and in {} run `{}`, unless you have been given a later base. Resolve any conflicts, and carry on with the task.",
        worktree.repo,
        worktree.rebase_command(base)
    )
}
