//! `cleanup`, the reap and `resume --restore`. Nothing is removed before it is archived.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crew_control::{Answer, Tone};
use crew_durable::fault_point;
use crew_protocol::Outcome as RunOutcome;
use crew_run::{Change, Removal, RunRecord, Slug, Stage, Store};
use crew_workspace::{Marker, Workspace};
use jiff::{SignedDuration, Timestamp};

use crate::handle::blocking;
use crate::job::{Job, Outcome, Record, log_run, recorded};
use crate::record_writer::Edit;
use crate::terminal::Terminal;
use crate::{Context, dispatcher};

pub(crate) const STOPPED_BY_CLEANUP: &str = "stopped by `crew cleanup`";
/// Marks an expired archive that had to stay, because it alone holds some commits.
const KEPT: &str = "kept";
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);

impl Job {
    pub async fn clean_up(&self, force: bool) -> Outcome {
        let before = self.read().await?;
        let is_in_hook = before
            .as_ref()
            .is_some_and(|it| it.stage == Some(Stage::Preparing));
        if force || is_in_hook {
            self.stop_slow_work();
        }
        let _turn = self.desk.turn.lock().await;
        self.recover_run().await?;
        match (self.read().await?, before) {
            (Some(record), _) => self.clean_up_run(record, force).await,
            (None, Some(record)) => Ok(Answer::said(format!("Removed {}", record.task_id))),
            (None, None) => self.clean_up_orphan(force, true).await,
        }
    }

    pub async fn clean_up_if_idle(&self, force: bool) -> Outcome {
        self.recover_run().await?;
        let Some(record) = self.read().await? else {
            return self.clean_up_orphan(force, false).await;
        };
        let in_use = match record.holds_slot() {
            true => Some("its agent is working"),
            false if record.workflow.is_some() => None,
            false => self
                .terminal(&record)
                .await?
                .presence()
                .await?
                .in_use(&self.context, &record),
        };
        match in_use {
            Some(why) => Ok(Answer::said(format!("Kept {}: {why}", record.task_id))),
            None => self.clean_up_run(record, force).await,
        }
    }

    async fn clean_up_run(&self, mut record: Record, force: bool) -> Outcome {
        let (task, quoted) = (record.task_id.clone(), record.task_id.quoted());
        let kept = |why: &dyn std::fmt::Display| {
            Answer::failure(format!("{task} was not removed, because {why}"))
        };
        let terminal = self.terminal(&record).await.map_err(|error| kept(&error))?;
        let presence = terminal.presence().await.map_err(|error| kept(&error))?;
        if !force && let Some(dirty) = self.uncommitted(&self.workspace(&record).await?).await {
            return Err(kept(&dirty).hint(format!(
                "`crew cleanup {quoted} --force` archives them and removes it"
            )));
        }
        self.stop_slow_work();
        if presence.listed || presence.live {
            terminal.close().await.map_err(|error| kept(&error))?;
        }
        fault_point("cleanup.session_closed");
        if !record.is_complete() {
            self.capture_session_id(&record).await;
            self.abort_workflow(&record, "the task was cleaned up")
                .await
                .map_err(|why| kept(&why.text()))?;
            record = self.stop(STOPPED_BY_CLEANUP).await?;
        }
        let notes = self.remove(&record, "cleanup").await?;
        log_run!(
            info,
            record,
            module = "workspace",
            event = "workspace_removed",
            "removed. {}",
            notes.join(" ")
        );
        let said = Answer::said(format!(
            "Removed {task}, and moved its record to the archive"
        ));
        let answer = notes
            .into_iter()
            .fold(said, |answer, note| answer.and(Tone::Said, note));
        Ok(answer.hint(format!(
            "`crew resume {quoted} --restore` brings it all back"
        )))
    }

    pub async fn stop(&self, message: &str) -> Outcome<Record> {
        let change = Change::CompletionRequested {
            outcome: RunOutcome::Stopped,
            message: Some(message.to_owned()),
            waiver: None,
        };
        Ok(self.apply(change).await?)
    }

    /// A workspace with no record. Only its path says whose it is: its marker could say anything.
    async fn clean_up_orphan(&self, force: bool, by_name: bool) -> Outcome {
        let directory = self
            .context
            .config
            .worktree_directory()
            .join(self.slug.as_str());
        let path = directory.display().to_string();
        let terminal = Terminal::find(&self.tree, &self.context, &self.slug, None).await?;
        let presence = terminal.presence().await?;
        let exists = directory.symlink_metadata().is_ok_and(|it| it.is_dir());
        if !(exists || by_name && presence.listed) {
            return Ok(Answer::default());
        }
        let hint = format!(
            "`crew cleanup {} --force` archives what is there and removes it",
            self.slug
        );
        if by_name && !force {
            let what = if exists { &path } else { &terminal.name };
            return Err(Answer::failure(format!(
                "{what} has no run record, so crew cannot tell whose it is"
            ))
            .hint(hint));
        }
        if !by_name && (presence.live || (!force && Marker::read(&directory).is_none())) {
            let why = if presence.live {
                "its session is live"
            } else {
                "it has no record and no marker"
            };
            return Ok(Answer::said(format!("Kept {path}: {why}")).hint(hint));
        }
        let (orphan, branch) = (directory.clone(), self.context.branch_for(&self.slug));
        let workspace = match exists {
            true => Some(
                self.with_workspaces(move |_, it| it.rebuild_orphan(&orphan, &branch))
                    .await?,
            ),
            false => None,
        };
        if let (false, Some(workspace)) = (force, &workspace)
            && let Some(dirty) = self.uncommitted(workspace).await
        {
            return Err(
                Answer::failure(format!("{path} was not removed, because {dirty}")).hint(hint),
            );
        }
        if presence.listed || presence.live {
            terminal.close().await?;
        }
        let Some(workspace) = workspace else {
            return Ok(Answer::said(format!(
                "Closed the stray session {}",
                terminal.name
            )));
        };
        let name = Store::archive_name("orphan", Timestamp::now());
        let notes = self.archive(workspace, &name).await?;
        tracing::info!(
            module = "workspace",
            event = "orphan_removed",
            "removed {path}. {}",
            notes.join(" ")
        );
        let said = Answer::said(format!("Removed {path}, which had no record"));
        Ok(notes
            .into_iter()
            .fold(said, |answer, note| answer.and(Tone::Said, note)))
    }

    pub async fn reap(&self) -> Outcome {
        let Some(record) = self.read().await?.filter(|record| record.is_complete()) else {
            return Ok(Answer::default());
        };
        let task = &record.task_id;
        self.apply(Change::TaskTerminal(true)).await?;
        let terminal = self.terminal(&record).await?;
        let presence = terminal.presence().await?;
        if let Some(why) = presence.in_use(&self.context, &record) {
            self.apply(Change::ReapSkipped(why.to_owned())).await?;
            return Ok(Answer::default());
        }
        if let Some(dirty) = self.uncommitted(&self.workspace(&record).await?).await {
            const WHY: &str = "the workspace is dirty";
            if record.reap_skipped.as_deref() == Some(WHY) {
                return Ok(Answer::default());
            }
            self.apply(Change::ReapSkipped(WHY.into())).await?;
            log_run!(
                warn,
                record,
                module = "workspace",
                event = "reap_skipped_dirty",
                "its task is closed, but {dirty}"
            );
            return Ok(
                Answer::default().and(Tone::Warning, format!("{task} is closed, but {dirty}"))
            );
        }
        if presence.listed || presence.live {
            terminal.close().await?;
        }
        let notes = self.remove(&record, "reap").await?.join(" ");
        log_run!(
            info,
            record,
            module = "workspace",
            event = "workspace_reaped",
            "its task is closed, so its workspace was archived and removed. {notes}"
        );
        Ok(Answer::said(format!(
            "Archived and removed {task}, because its task is closed. {notes}"
        )))
    }

    pub async fn flag_terminal(&self, terminal: bool) -> Outcome {
        let record = self.apply(Change::TaskTerminal(terminal)).await?;
        if terminal {
            log_run!(
                warn,
                record,
                event = "task_closed_while_unfinished",
                "its task is closed, but its run is {}; crew leaves it alone",
                record.state
            );
        }
        Ok(Answer::default())
    }

    pub async fn close_finished_session(&self) -> Outcome {
        let record = self.record().await?;
        let terminal = self.terminal(&record).await?;
        if record.is_complete()
            && terminal
                .presence()
                .await?
                .in_use(&self.context, &record)
                .is_none()
        {
            terminal.close().await?;
            log_run!(
                info,
                record,
                module = "session",
                event = "finished_session_closed",
                "closed its session, since more finished sessions were open than there are slots"
            );
        }
        Ok(Answer::default())
    }

    /// Archives and removes a complete run that has no session. Safe to repeat after a crash.
    pub async fn remove(&self, record: &Record, cause: &str) -> Outcome<Vec<String>> {
        let now = Timestamp::now();
        let removal = Removal {
            archive: Store::archive_name(record.run_id.as_str(), now),
            at: now,
            cause: cause.to_owned(),
            notes: Vec::new(),
        };
        let record = self.apply(Change::RemovalBegan(removal.clone())).await?;
        let mut removal = record.removal.clone().unwrap_or(removal);
        let directory = self
            .context
            .store
            .archive_directory(&self.slug, &removal.archive);
        let archived = async {
            self.archive(self.workspace(&record).await?, &removal.archive)
                .await
        };
        let notes = archived.await;
        if notes.is_err()
            && crew_workspace::unfinished_removal(&directory).is_none()
            && record.workspace_directory.is_dir()
        {
            self.apply(Change::RemovalAbandoned).await?;
        }
        removal.notes = notes?;
        let archived = RunRecord {
            removal: Some(removal.clone()),
            pending_writebacks: Default::default(),
            ..(*record).clone()
        };
        let store = self.context.store.clone();
        blocking(move || store.save_archived(&directory, &archived)).await?;
        fault_point("removal.record_archived");
        // The re-listing memory must be saved before the record that it comes from is gone.
        self.tree
            .dispatcher()
            .call(dispatcher::Message::Remember)
            .await?
            .map_err(Answer::failure)?;
        self.edit(Edit::Forget).await?;
        Ok(removal.notes)
    }

    async fn archive(&self, workspace: Workspace, name: &str) -> Outcome<Vec<String>> {
        let (slug, name, job) = (self.slug.clone(), name.to_owned(), self.clone());
        self.with_workspaces(move |context, workspaces| {
            let directory = context.store.archive_directory(&slug, &name);
            let _ = workspaces.roll_back(&job.session_files().directory.join("verification.json"));
            let archived =
                workspaces.archive_and_remove(&workspace, &directory, &format!("{slug}/{name}"))?;
            for (live, archived) in belongings(context, &slug, &directory) {
                move_directory(&live, &archived)?;
            }
            job.remove_session_files();
            Ok(archived.sentences)
        })
        .await
    }

    pub fn remove_session_files(&self) {
        let _ =
            crew_sandbox::remove_files(&self.context.paths.sandbox_directory(self.slug.as_str()));
        let _ = std::fs::remove_dir_all(self.session_files().directory);
    }

    pub async fn restore(&self) -> Outcome {
        if let Some(record) = self.read().await? {
            if record.removal.is_some() {
                self.remove(&record, "cleanup").await?;
            } else if record.workspace_directory.is_dir() || !record.is_complete() {
                return Ok(Answer::said(format!(
                    "{} is not archived, so there is nothing to restore",
                    record.task_id
                )));
            }
        }
        let slug = self.slug.clone();
        let (archive, restored) = self
            .with_workspaces(move |context, workspaces| {
                let mut archives = context.store.archives(&slug);
                // A run that never had an agent has nothing that its predecessor's archive lacks.
                let archive = archives.find(|it| {
                    it.record.reason.is_none() && crew_workspace::is_restorable(&it.directory)
                });
                let archive = archive.ok_or_else(|| {
                    Answer::failure(format!("the archive holds no workspace of {slug}"))
                })?;
                let restored = workspaces.restore(&archive.directory)?;
                for (live, archived) in belongings(context, &slug, &archive.directory) {
                    if archived.is_dir() {
                        let _ = std::fs::remove_dir_all(&live);
                        move_directory(&archived, &live)?;
                    }
                }
                Outcome::Ok((archive, restored))
            })
            .await?;
        let record = RunRecord {
            worktrees: recorded(&restored.workspace),
            removal: None,
            task_terminal: false,
            reap_skipped: None,
            ..archive.record
        };
        log_run!(
            info,
            record,
            module = "workspace",
            event = "workspace_restored",
            "restored from the archive"
        );
        let said = Answer::said(format!(
            "Restored {} at {}",
            record.task_id,
            record.workspace_directory.display()
        ));
        self.edit(Edit::Create(Box::new(record))).await?;
        Ok(restored
            .warnings
            .into_iter()
            .fold(said, |answer, warning| answer.and(Tone::Warning, warning)))
    }

    /// Finishes an orphan's interrupted removal, or expires an old archive.
    pub async fn tend_archive(&self, directory: PathBuf) -> Outcome {
        let name = directory
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        if let Some(workspace) = crew_workspace::unfinished_removal(&directory) {
            if self.read().await?.is_none() {
                self.archive(workspace, &name).await?;
            }
            return Ok(Answer::default());
        }
        if !is_due_to_expire(
            &directory,
            self.context.config.workspace.archive_retention_days,
        ) {
            return Ok(Answer::default());
        }
        let expired = directory.clone();
        let kept = self
            .with_workspaces(move |_, it| it.expire(&expired))
            .await?;
        let (slug, why) = (&self.slug, kept.join(" "));
        tracing::debug!(
            module = "workspace",
            event = "archive_expired",
            "expired the archive {slug}/{name}. {why}"
        );
        if !kept.is_empty() {
            crew_durable::write(&directory.join(KEPT), why.as_bytes())?;
        } else if let Some(parent) = directory.parent() {
            let _ = std::fs::remove_dir(parent);
        }
        Ok(Answer::default())
    }
}

pub(crate) fn is_due_to_expire(directory: &Path, retention_days: u64) -> bool {
    let retention = SignedDuration::from_hours(24 * retention_days.min(1_000_000) as i64);
    let is_old = Store::archived_at(directory)
        .is_some_and(|at| Timestamp::now().duration_since(at) >= retention);
    let looked_at = || {
        directory
            .join(KEPT)
            .metadata()
            .and_then(|it| it.modified())
            .ok()?
            .elapsed()
            .ok()
    };
    is_old && looked_at().is_none_or(|age| age > LOOK_AGAIN_AFTER)
}

/// The conversation and the workflow's documents: where each lives, and where it is archived.
fn belongings(context: &Context, slug: &Slug, archive: &Path) -> [(PathBuf, PathBuf); 2] {
    let workflows = context.paths.state_directory.join("workflows");
    [
        (
            context.paths.agent_home(slug.as_str()),
            archive.join("agent-home"),
        ),
        (workflows.join(slug.as_str()), archive.join("workflows")),
    ]
}

/// Both ends are in the state directory. A missing source has been moved already, or never was.
fn move_directory(from: &Path, to: &Path) -> Outcome<()> {
    if !from.is_dir() {
        return Ok(());
    }
    crew_durable::create_private_directory(to.parent().unwrap_or(to))?;
    std::fs::rename(from, to).map_err(|error| {
        Answer::failure(format!(
            "cannot move {} to {}: {error}",
            from.display(),
            to.display()
        ))
    })
}
