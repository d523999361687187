//! The state machine: a record and a change give the next record and what must follow.

use crew_protocol::{Artifact, Event, Outcome, Reason, Verification};
use crew_types::Worktree;
use jiff::Timestamp;

use crate::{
    Change, Completion, Conclusion, Driver, Effect, InboxChange, Phase, Refusal, RunRecord,
    SessionEnd, SessionMark, Stage, State,
};

pub const ARTIFACT_LIMIT: usize = 1_000;
const NOTE_LIMIT: usize = 5_000;
const REFUSED_HOSTS_KEPT: usize = 100;

type Effects = Result<Vec<Effect>, Refusal>;

impl RunRecord {
    /// A refused change leaves the record as it was.
    pub fn apply(&mut self, change: Change, now: Timestamp) -> Effects {
        match change {
            Change::Leased(run_id, token) => self.take_lease(&run_id, token, now),
            Change::LeaseUnconfirmed(run_id, why) => self.doubt_lease(&run_id, why, now),
            Change::LeaseLost(run_id, machine) => self.lose_lease(&run_id, machine, now),
            Change::ClaimAccepted => {
                self.advance(Stage::Claiming, Stage::Preparing)?;
                self.note("claimed", self.follow_up.then(|| "follow-up".into()), now);
            }
            Change::Provisioned {
                worktrees,
                session,
                session_id,
            } => {
                self.advance(Stage::Preparing, Stage::Launching)?;
                self.worktrees = worktrees;
                self.take_session(session, session_id);
            }
            Change::AgentStarted => return self.start(now),
            Change::SetUpFailed { reason, message } => {
                self.require(self.state() == State::Provisioning && !self.is_decided())?;
                return Ok(self.begin_rollback(reason, message, now));
            }
            Change::RolledBack(worktrees) => return self.end_rollback(worktrees, now),
            Change::Withdrawn { worktrees, message } => {
                self.require(self.stage() == Some(&Stage::Preparing))?;
                (self.worktrees, self.phase) = (worktrees, Phase::default());
                let conclusion = Conclusion::new(Outcome::Stopped, Some(message));
                return Ok(self.decide(conclusion, None, now));
            }
            Change::Paused { reason } => {
                self.require_agent_may_work()?;
                match self.phase {
                    Phase::Provisioning { .. } => return Err(Refusal::StillProvisioning),
                    // A pause takes the place of a lost session, so that nothing resumes it.
                    Phase::Paused {
                        ref session_end, ..
                    } if reason.is_none()
                        && (session_end.is_none() || self.workflow().is_some()) => {}
                    _ => self.pause(reason, None, now),
                }
            }
            Change::Resumed {
                session,
                session_id,
                nudge,
            } => {
                self.require_agent_may_work()?;
                self.require(self.state() == State::Paused)?;
                nudge.map_or(Ok(()), |nudge| self.nudge(nudge, now))?;
                self.resume_count += u32::from(self.workflow().is_none());
                self.take_session(session, session_id);
                return Ok(self.run(now));
            }
            Change::SessionEnded { token, end } => return self.end_session(token, end, now),
            Change::SessionIdCaptured(id) => self.session_id = Some(id),
            Change::WorktreesChanged { repos, worktrees } => {
                for repo in repos {
                    if !self.repos.contains(&repo) {
                        self.repos.push(repo.clone());
                        self.note("repo_added", Some(repo), now);
                    }
                }
                self.worktrees = worktrees;
            }
            Change::ArtifactReported(artifact) => self.report(artifact, now)?,
            Change::Progress(note) => {
                self.require_agent_may_work()?;
                let notes = self.events.iter().filter(|event| event.event == "progress");
                require_below(notes.count(), NOTE_LIMIT, "progress notes")?;
                self.unpark(now);
                self.tell_progress("progress", note, now);
                return Ok(vec![Effect::DeliverWritebacks, Effect::ShowStatus]);
            }
            Change::MessageSent => {
                self.unpark(now);
                self.note("message_sent", None, now);
            }
            Change::Messages(change) => {
                let is_refusal = matches!(change, InboxChange::Refused(..));
                self.change_inbox(change, now);
                return Ok(Vec::from_iter(
                    is_refusal.then_some(Effect::DeliverWritebacks),
                ));
            }
            Change::PersonSteppedIn => self.renew_allowance(),
            Change::Nudged(nudge) => self.nudge(nudge, now)?,
            Change::ResumeFailed(why) => {
                self.oversight.nudges += 1;
                self.note("resume_failed", Some(why), now);
            }
            Change::Parked(parked) => self.park(parked, now)?,
            Change::Unparked => self.unpark(now),
            Change::OverBudget(reason) => {
                let reason = Some(reason);
                self.apply(Change::Paused { reason }, now)?;
                self.oversight.is_over_budget = true;
            }
            Change::Worked(time) => self.oversight.worked_milliseconds += time.as_millis() as u64,
            Change::UsageCounted(usage) => self.usage = Some(usage),
            Change::HostRefused(host) => {
                let hosts = &mut self.refused_hosts;
                if !hosts.contains(&host) && hosts.len() < REFUSED_HOSTS_KEPT {
                    hosts.push(host.clone());
                    self.note("host_refused", Some(host), now);
                }
            }
            Change::ChangesAskedFor(commits) => self.changes_asked_at = commits,
            Change::VerificationBegan => {
                let (at, stretch) = (now, crate::Stretch::Verifying);
                self.add_marks([crate::Mark { at, stretch }]);
            }
            Change::Verified {
                evidence,
                output,
                leftovers,
            } => {
                // Commits made after a completion are verified before their follow-up exists.
                if !self.is_complete() {
                    self.require_agent_may_work()?;
                }
                self.verification_leftovers
                    .retain(|file| !leftovers.contains(file));
                self.verification_leftovers.extend(leftovers);
                let event = match evidence.passed() {
                    true => "verification_passed",
                    false => "verification_failed",
                };
                self.note(
                    event,
                    Some(format!("{} at {}", evidence.repo, evidence.commit)),
                    now,
                );
                self.verification.retain(|old| old.repo != evidence.repo);
                self.verification.push(evidence);
                if output.is_some() || self.verification.iter().all(Verification::passed) {
                    self.verification_output = output;
                }
            }
            Change::WorkflowWaits { question, gate } => {
                self.require_agent_may_work()?;
                let (Phase::Running, Driver::Workflow(workflow)) = (&self.phase, &mut self.driver)
                else {
                    return Err(Refusal::WrongState(self.state()));
                };
                (workflow.waiting, workflow.gate) = (Some(question.clone()), gate);
                // These are crew's words, so they are not recorded as the agent's progress.
                self.tell_progress("workflow_waits", question, now);
                self.pause(Some("the workflow waits for a person".into()), None, now);
                return Ok(vec![Effect::DeliverWritebacks]);
            }
            Change::WorkflowFailed(reason) => {
                self.require_agent_may_work()?;
                // It needs a person as a dead session does, and is shown as one.
                self.pause(Some(reason), Some(SessionEnd::default()), now);
            }
            Change::CompletionRequested(conclusion) => {
                self.require_agent_may_work()?;
                return Ok(self.decide(conclusion, None, now));
            }
            Change::FollowUpCompleted(conclusion) => {
                let is_claimed = self.follow_up && self.stage() == Some(&Stage::Preparing);
                let Some(previous) = self.previous().filter(|_| is_claimed).cloned() else {
                    return Err(Refusal::WrongState(self.state()));
                };
                (self.phase, self.resume_count) = (Phase::default(), previous.resume_count);
                (self.artifacts, self.verification) = (previous.artifacts, previous.verification);
                let commits = &conclusion.commits;
                self.verification
                    .retain(|it| commits.get(&it.repo) == Some(&it.commit));
                let has_failed = self.verification.iter().any(|it| !it.passed());
                self.verification_output = previous.verification_output.filter(|_| has_failed);
                self.verification_leftovers = previous.verification_leftovers;
                return Ok(self.decide(conclusion, None, now));
            }
            Change::CompletionSettled => return self.settle(now),
            Change::WritebackAcknowledged(id) => {
                let writeback = self.pending_writebacks.acknowledge(&id);
                if let Some(posted) = &writeback {
                    self.note_if_question_came_late(&posted.event, now);
                }
                if let Some(Event::Completed { run_id, .. }) = writeback.map(|it| it.event)
                    && run_id == self.run_id.0
                {
                    self.note("writeback_completed", None, now);
                    // Spares the write that settling would take next.
                    if self.completion.is_some() {
                        return self.settle(now);
                    }
                }
            }
            Change::WritebackFailed { id, error } => {
                let first = self.pending_writebacks.all().first();
                let is_first_failure = first.is_some_and(|it| it.last_error.is_none());
                if self.pending_writebacks.fail(&id, &error) && is_first_failure {
                    self.note("writeback_failed", Some(error), now);
                }
            }
            Change::BlockersMissing(blockers) => self.missing_blockers = blockers,
            Change::StackChanged { worktree, head } => self.change_stack(*worktree, head, now),
            Change::Landing(run_id, change) => return self.change_landing(run_id, change, now),
            Change::Forge(change) => return self.change_forge(change, now),
            Change::TaskTerminal(terminal) => self.task_terminal = terminal,
            Change::ReapSkipped { why, gives_up } => {
                if let Phase::Complete {
                    reap_skipped,
                    reap_given_up,
                    ..
                } = &mut self.phase
                {
                    (*reap_skipped, *reap_given_up) = (Some(why), gives_up);
                }
            }
            Change::RemovalBegan(begun) => {
                let Phase::Complete { removal, .. } = &mut self.phase else {
                    return Err(Refusal::WrongState(self.state()));
                };
                removal.get_or_insert(begun);
            }
            Change::RemovalAbandoned => {
                if let Phase::Complete { removal, .. } = &mut self.phase {
                    *removal = None;
                }
            }
        }
        Ok(Vec::new())
    }

    /// An agent can report as soon as it is launched, before crew has recorded that it started.
    pub fn require_agent_may_work(&self) -> Result<(), Refusal> {
        let decided = self.completion.as_ref().map(|it| it.outcome);
        match (self.outcome().or(decided), self.stage()) {
            (Some(outcome), _) => Err(Refusal::AlreadyComplete(outcome)),
            (None, None | Some(Stage::Launching)) => Ok(()),
            (None, Some(_)) => Err(Refusal::StillProvisioning),
        }
    }

    pub(crate) fn require(&self, is_allowed: bool) -> Result<(), Refusal> {
        is_allowed
            .then_some(())
            .ok_or(Refusal::WrongState(self.state()))
    }

    fn advance(&mut self, from: Stage, to: Stage) -> Result<(), Refusal> {
        self.require(self.stage() == Some(&from))?;
        self.enter_stage(to);
        Ok(())
    }

    fn enter_stage(&mut self, next: Stage) {
        let (stage, previous) = (Some(next), self.previous().cloned().map(Box::new));
        self.phase = Phase::Provisioning { stage, previous };
    }

    /// A workflow has no session, and goes on by no longer waiting.
    fn take_session(&mut self, session: Option<SessionMark>, session_id: Option<String>) {
        self.session_id = session_id;
        match &mut self.driver {
            Driver::Agent(latest) => *latest = session,
            Driver::Workflow(workflow) => (workflow.waiting, workflow.gate) = (None, None),
        }
    }

    fn run(&mut self, now: Timestamp) -> Vec<Effect> {
        self.phase = Phase::Running;
        self.note("state_running", None, now);
        vec![Effect::ShowStatus]
    }

    fn pause(&mut self, reason: Option<String>, session_end: Option<SessionEnd>, now: Timestamp) {
        self.note("state_paused", reason.clone(), now);
        self.oversight.parked = None;
        self.phase = Phase::Paused {
            reason,
            session_end,
        };
    }

    fn start(&mut self, now: Timestamp) -> Effects {
        if self.state() != State::Provisioning || self.is_decided() {
            return Ok(Vec::new());
        }
        self.require_agent_may_work()?;
        Ok(self.run(now))
    }

    fn begin_rollback(&mut self, reason: Reason, message: String, now: Timestamp) -> Vec<Effect> {
        self.note("rollback_began", Some(message.clone()), now);
        self.enter_stage(Stage::RollingBack { reason, message });
        vec![Effect::RollBack]
    }

    fn end_rollback(&mut self, worktrees: Vec<Worktree>, now: Timestamp) -> Effects {
        let Some(Stage::RollingBack { reason, message }) = self.stage().cloned() else {
            return Err(Refusal::WrongState(self.state()));
        };
        (self.worktrees, self.phase) = (worktrees, Phase::default());
        let outcome = match reason {
            Reason::Interrupted => Outcome::Stopped,
            Reason::Launch | Reason::Provision => Outcome::Failed,
        };
        Ok(self.decide(Conclusion::new(outcome, Some(message)), Some(reason), now))
    }

    fn end_session(&mut self, token: Option<String>, end: SessionEnd, now: Timestamp) -> Effects {
        let current = self.session().map(|session| &session.token);
        let is_stale = token.is_some() && token.as_ref() != current;
        if is_stale || self.state() == State::Paused || self.require_agent_may_work().is_err() {
            return Ok(Vec::new());
        }
        let status = end
            .exit_status
            .map(|status| format!("exit status {status}"));
        if end.never_executed() && self.has_done_nothing() {
            let said = end
                .last_screen
                .as_deref()
                .and_then(|it| it.lines().next_back());
            let message = format!(
                "the agent could not be executed ({}){}",
                status.unwrap_or_default(),
                said.map(|line| format!(": {line}")).unwrap_or_default()
            );
            return Ok(self.begin_rollback(Reason::Launch, message, now));
        }
        let mut reason = match status {
            Some(status) => format!("the session is gone: the agent ended with {status}"),
            None => "the session is gone".to_owned(),
        };
        reason.extend((self.parked()).map(|it| format!("; it was parked, because {}", it.reason)));
        self.pause(Some(reason), Some(end), now);
        Ok(Vec::new())
    }

    /// Whether this is the run's first session, and it has reported nothing.
    fn has_done_nothing(&self) -> bool {
        let set_up = [
            "state_provisioning",
            "claimed",
            "state_running",
            "left_out",
            "message_received",
            "message_delivered",
        ];
        self.events
            .iter()
            .all(|event| set_up.contains(&event.event.as_str()))
    }

    fn report(&mut self, artifact: Artifact, now: Timestamp) -> Result<(), Refusal> {
        self.require_agent_may_work()?;
        let detail = format!("{} {}", artifact.kind, artifact.locator);
        let same = |known: &&mut Artifact| {
            (&known.kind, &known.locator, &known.repo)
                == (&artifact.kind, &artifact.locator, &artifact.repo)
        };
        if let Some(known) = self.artifacts.iter_mut().find(same) {
            known.title = artifact.title.or(known.title.take());
            return Ok(());
        }
        require_below(self.artifacts.len(), ARTIFACT_LIMIT, "artifacts")?;
        self.artifacts.push(artifact);
        self.note("artifact_reported", Some(detail), now);
        Ok(())
    }

    pub(crate) fn tell_progress(&mut self, event: &str, note: String, now: Timestamp) {
        self.note(event, Some(note.clone()), now);
        let run_id = self.run_id.0.clone();
        self.tell(Event::Progress { run_id, note });
    }

    pub(crate) fn tell(&mut self, event: Event) {
        if !self.read_only_source && self.lease_lost_to().is_none() {
            self.pending_writebacks
                .push(event, self.config_file.clone());
        }
    }

    fn decide(
        &mut self,
        conclusion: Conclusion,
        reason: Option<Reason>,
        now: Timestamp,
    ) -> Vec<Effect> {
        let Conclusion {
            outcome,
            message,
            waiver,
            commits,
        } = conclusion;
        if waiver.is_some() {
            self.note("verification_waived", waiver.clone(), now);
            self.waiver = waiver;
        }
        self.list_pull_requests();
        self.tell(Event::Completed {
            run_id: self.run_id.0.clone(),
            outcome,
            artifacts: self.artifacts.clone(),
            message: message.clone(),
            reason,
            verification: self.verification.clone(),
            waiver: self.waiver.clone(),
            usage: self.usage,
        });
        self.oversight.parked = None;
        self.completion = Some(Completion {
            outcome,
            at: now,
            message,
            reason,
            commits,
        });
        vec![Effect::Settle]
    }

    fn settle(&mut self, now: Timestamp) -> Effects {
        if self.is_complete() {
            return Ok(Vec::new());
        }
        let Some(completion) = self.completion.clone() else {
            return Err(Refusal::WrongState(self.state()));
        };
        self.phase = Phase::complete(completion.outcome, completion.reason);
        self.forge.holds_writeback = false;
        if let Driver::Workflow(workflow) = &mut self.driver {
            (workflow.waiting, workflow.gate) = (None, None);
        }
        let detail = match completion.message {
            Some(message) => format!("{}: {message}", completion.outcome),
            None => completion.outcome.to_string(),
        };
        self.note("state_complete", Some(detail), now);
        Ok(vec![Effect::ShowStatus])
    }
}

fn require_below(count: usize, limit: usize, things: &'static str) -> Result<(), Refusal> {
    match count < limit {
        true => Ok(()),
        false => Err(Refusal::Limit { limit, things }),
    }
}
