//! The actor of one task's run. It alone writes the record, and it decides when each job runs.
//!
//! Every edit reads the file first, so a repair by hand is seen, a restart has nothing to rebuild,
//! and a failed save leaves memory and disk in agreement.

use std::collections::HashMap;
use std::sync::Arc;

use crew_context::{Board, Saved};
use crew_control::{Action, Data};
use crew_dispatch::Event;
use crew_process::Cancellation;
use crew_protocol::Outcome;
use crew_run::{Admission, Change, Effect, JobOrder, Lane, RunId, RunRecord, SessionEnd, Slug};
use tokio::sync::watch;

use super::delivery::Delivery;
use super::job::{Job, Peers, log_run};
use super::jobs;
use super::message::{Caller, JobRequest, Message, PendingLaunch, Submission, VerificationState};
use super::writer::{self, Edit};
use crate::notifier;
use crate::presenter::Terminal;
use crate::results::{Failure, Fallible, Notice, Record};
use crate::supervision::{Actor, Myself, Reply, blocking};

pub(crate) struct RunActor {
    myself: Myself<Message>,
    slug: Slug,
    peers: Peers,
    board: watch::Sender<Arc<Board>>,
    /// What the disk held at the last edit.
    saved: Saved,
    order: JobOrder<Submission>,
    under_way: HashMap<Lane, JobUnderWay>,
    launch: Option<PendingLaunch>,
    delivery: Delivery,
    /// The `done` requests that wait for the latest verification, each with the run it began on.
    verifying_for: HashMap<Option<String>, Option<RunId>>,
    /// Why the latest verification could not run.
    verification_failure: Option<String>,
}

struct JobUnderWay {
    is_cleanup: bool,
    slow_work: Cancellation,
    awaited_by: Vec<Reply<()>>,
}

impl Actor for RunActor {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        match message {
            Message::Submit(submission) => self.submit(*submission).await,
            Message::JobEnded(lane, failure) => self.end_job(lane, failure),
            Message::AwaitJob(lane, reply) => match self.under_way.get_mut(&lane) {
                Some(job) => {
                    job.awaited_by.retain(Reply::is_awaited);
                    job.awaited_by.push(reply);
                }
                None => reply.send(()),
            },
            Message::Edit(edit, reply) => reply.send(self.edit(edit).await),
            Message::StopSlowWork => self.stop_slow_work(),
            Message::HostRefused(host) => self.note_refused(host).await,
            Message::Deliver(reply) => self.delivery.deliver(reply, &self.saved),
            Message::Sent(id, result) => {
                let edit = self.delivery.sent(id, &result, &self.saved);
                let is_saved = self.edit(edit).await.is_ok();
                self.delivery.go_on(result, is_saved, &self.saved);
            }
            Message::AwaitHost(launch) => self.launch = Some(launch),
            Message::EndedAtLaunch(token, end, reply) => {
                reply.send(self.report_to_launch(&token, Some(end)))
            }
            Message::StopAwaitingHost(reply) => {
                reply.send(self.launch.take().is_none_or(|it| it.plan.is_none()))
            }
            Message::Verification(request, reply) => reply.send(self.verification_state(request)),
        }
        if self.order.must_stop_slow_work(self.saved.record.as_deref()) {
            self.stop_slow_work();
        }
    }
}

impl RunActor {
    pub fn new(
        slug: Slug,
        myself: Myself<Message>,
        peers: Peers,
        board: watch::Sender<Arc<Board>>,
    ) -> Self {
        if myself.life.is_restart {
            let nobody = Caller::nobody(peers.published.context());
            myself.tell(Message::submit(JobRequest::Recover, nobody, None));
        }
        Self {
            delivery: Delivery::new(myself.clone(), peers.clone()),
            myself,
            slug,
            peers,
            board,
            saved: Saved::default(),
            order: JobOrder::default(),
            under_way: HashMap::new(),
            launch: None,
            verifying_for: HashMap::new(),
            verification_failure: None,
        }
    }

    async fn submit(&mut self, submission: Submission) {
        let token = &submission.caller.session;
        // The launch that waits for these two is itself a job, so they cannot wait behind it.
        let result = match &submission.request {
            JobRequest::Asked(Action::SessionOpened) => {
                let launch = self
                    .launch
                    .as_mut()
                    .filter(|it| Some(&it.token) == token.as_ref());
                let plan = launch
                    .and_then(|launch| launch.plan.take())
                    .ok_or(Failure::NotLaunching);
                plan.map(|plan| vec![Notice::Data(Data::SessionPlan(plan))])
            }
            JobRequest::Asked(Action::AgentStarted) if self.report_to_launch(token, None) => {
                Ok(Vec::new())
            }
            _ => match self.edit(Edit::Read).await {
                Ok(_) => return self.admit(submission),
                Err(unreadable) => Err(unreadable),
            },
        };
        submission.answer(result);
    }

    fn admit(&mut self, mut submission: Submission) {
        let (kind, record) = (submission.request.kind(), self.saved.record.as_deref());
        // Now as well as in its turn, since a waiting job may stop the work ahead of it.
        if record.is_some_and(|it| submission.request.is_stale(&submission.caller.session, it)) {
            return submission.answer(Err(Failure::StaleSession));
        }
        submission.came_for = record.map(|it| it.task_id.clone());
        match self.order.admit(kind, submission, record) {
            Admission::Start(submission) => self.start_job(submission),
            Admission::Waiting => {}
            // A run that is busy is in good hands, and the next poll looks again.
            Admission::Busy(cleanup) if cleanup.request.is_cleanup() => {
                cleanup.answer(Ok(vec![Notice::KeptBusy(self.slug.clone())]));
            }
            Admission::Busy(submission) => submission.answer(Ok(Vec::new())),
            Admission::Refused(pause, why) => {
                let task = pause.came_for.clone().unwrap_or_default();
                pause.answer(Err(Failure::CannotPause(task, why)));
            }
        }
    }

    fn start_job(&mut self, submission: Submission) {
        let (request, caller) = (submission.request, submission.caller);
        let lane = request.kind().lane();
        let slow_work = self.myself.life.cancellation.child_token();
        if let Some(lane) = lane {
            let job = JobUnderWay {
                is_cleanup: request.is_cleanup(),
                slow_work: slow_work.clone(),
                awaited_by: Vec::new(),
            };
            self.under_way.insert(lane, job);
        }
        if lane == Some(Lane::Verification) {
            self.verifying_for = HashMap::from([(caller.request.clone(), self.run_id())]);
            self.verification_failure = None;
        }
        let mut job = Job {
            slug: self.slug.clone(),
            context: caller.context,
            request: caller.request,
            session: caller.session,
            slow_work,
            actor: self.myself.clone(),
            peers: self.peers.clone(),
        };
        let (record, asked) = (self.saved.record.clone(), request.action().cloned());
        self.myself.spawn(async move {
            let result = jobs::carry_out(&mut job, request, record, submission.came_for).await;
            if let Some(lane) = lane {
                let failure = result.as_ref().err().map(Failure::text);
                job.actor.tell(Message::JobEnded(lane, failure));
            }
            if let Some(reply) = submission.reply {
                reply.send(jobs::await_what_it_began(&job, asked, result).await);
            }
        });
    }

    fn end_job(&mut self, lane: Lane, failure: Option<String>) {
        if let Some(job) = self.under_way.remove(&lane) {
            job.awaited_by.into_iter().for_each(|reply| reply.send(()));
        }
        if lane == Lane::Verification {
            self.verification_failure = failure;
        }
        if let Some(next) = self.order.next(lane) {
            self.start_job(next);
        }
    }

    fn stop_slow_work(&self) {
        self.under_way
            .values()
            .for_each(|job| job.slow_work.cancel());
    }

    /// Whether a launch was waiting for this report.
    fn report_to_launch(&mut self, token: &Option<String>, end: Option<SessionEnd>) -> bool {
        let launch = self
            .launch
            .take_if(|launch| Some(&launch.token) == token.as_ref());
        launch.map(|launch| launch.report.send(end)).is_some()
    }

    fn run_id(&self) -> Option<RunId> {
        Some(self.saved.record.as_ref()?.run_id.clone())
    }

    fn verification_state(&mut self, request: Option<String>) -> VerificationState {
        let (began_on, run_id) = (self.verifying_for.get(&request), self.run_id());
        let is_unfinished = (self.saved.record.as_ref()).is_some_and(|it| !it.is_complete());
        if is_unfinished && began_on.is_some_and(|began_on| *began_on != run_id) {
            return VerificationState::RunChanged;
        }
        if self.order.is_busy(Lane::Verification) {
            self.verifying_for.entry(request).or_insert(run_id);
            return VerificationState::UnderWay;
        }
        let failure = began_on.and(self.verification_failure.clone());
        failure.map_or(VerificationState::Idle, VerificationState::CouldNotRun)
    }

    async fn note_refused(&mut self, host: String) {
        let change = Edit::Apply(Box::new(Change::HostRefused(host.clone())), None);
        let (record, context) = (self.edit(change).await.ok(), self.peers.published.context());
        if let Some(record) = record.and_then(|it| it.0.record)
            && !context
                .profile_of(&record)
                .is_ok_and(|it| it.shrugs_off(&host))
        {
            let line = crew_sandbox::allowing_line(&host);
            log_run!(warn sandbox::host_refused, record,
                host, "the sandbox refused {host}; to allow it, add {line}");
        }
    }

    async fn edit(&mut self, edit: Edit) -> Fallible<(Saved, Vec<Effect>)> {
        if !matches!(edit, Edit::Read) {
            crew_durable::fault_point("actor.run");
        }
        let (store, slug) = (
            self.peers.published.context().store.clone(),
            self.slug.clone(),
        );
        let edited = blocking(move || writer::edit(&store, &slug, edit)).await;
        let after = edited.as_ref().map(|edited| &edited.after);
        self.board
            .send_modify(|board| Arc::make_mut(board).post(&self.slug, after));
        let edited = edited?;
        self.saved = edited.after;
        if edited.before != self.saved {
            self.announce(edited.before.record);
        }
        let effects = edited.result?;
        if effects.contains(&Effect::ShowStatus) {
            self.show_status();
        }
        Ok((self.saved.clone(), effects))
    }

    fn announce(&self, before: Option<Record>) {
        let supervision = &self.myself.life.supervision;
        supervision.announce_change();
        self.peers.fleet.changed(&self.peers.published.context());
        let Some(record) = &self.saved.record else {
            return;
        };
        // A parked run that ends makes room for another session, and merged work for another delivery.
        let room = |it: &RunRecord| (it.is_live(), it.holds_slot(), !it.is_merged());
        // A delivery that was restacked may no longer conflict with a waiting task's other blockers.
        let is_restacked = |it: &RunRecord| it.is_complete() && it.completion != record.completion;
        // It arrives beside a round, which may have decided already.
        let has_feedback =
            |it: &RunRecord| record.has_waiting_feedback() && !it.has_waiting_feedback();
        let may_start_more = before.is_some_and(|it| {
            it.run_id == record.run_id
                && (room(&it) > room(record) || is_restacked(&it) || has_feedback(&it))
        });
        if may_start_more && supervision.is_watcher {
            self.peers.dispatcher.tell(Event::SlotFreed.into());
        }
        // The person who typed `cleanup` knows that it has stopped the run.
        let is_cleaning_up = self.under_way.values().any(|job| job.is_cleanup)
            || self.order.waiting().any(|it| it.request.is_cleanup());
        let is_known = is_cleaning_up && record.outcome() == Some(Outcome::Stopped);
        if record.state() != crew_run::State::Provisioning && !is_known {
            self.peers
                .notifier
                .tell(notifier::Message::RecordChanged(record.clone()));
        }
    }

    fn show_status(&self) {
        let record = self.saved.record.clone();
        let Some(record) = record.filter(|it| it.session().is_some()) else {
            return;
        };
        let (presenters, context) = (
            self.peers.presenters.clone(),
            self.peers.published.context(),
        );
        self.myself.spawn(async move {
            let found = Terminal::find(&presenters, &context, &record.slug, Some(&record));
            if let Ok(terminal) = found.await {
                terminal.show_status(&record).await;
            }
        });
    }
}

impl Submission {
    fn answer(self, result: Fallible<Vec<Notice>>) {
        if let Some(reply) = self.reply {
            reply.send(result);
        }
    }
}
