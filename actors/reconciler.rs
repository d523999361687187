//! Compares the records with the disk and the presenters. A pass takes no input and is idempotent,
//! so the next pass is the retry. It reports what it cannot account for, and kills nothing.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crew_context::{
    Board, Context, Sessions, describe_orphan, describe_unreadable, is_due_to_expire, observe_run,
    orphans,
};
use crew_run::{RunRecord, Slug};
use futures::future::join_all;

use crate::presenter::Presenters;
use crate::published::Published;
use crate::results::{Notice, Notices};
use crate::run::message::{JobRequest, Runs};
use crate::supervision::{Actor, Myself, Reply, Timer, blocking};

/// Passes follow the poll interval, but a very short one need not be matched.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

pub(crate) enum Message {
    Pass(Arc<Context>, Reply<Notices>),
    Tick,
    /// With what the runs did about themselves.
    Passed(Vec<Finding>, Notices, Option<Reply<Notices>>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Finding {
    Stray(String),
    Other(String),
}

/// The actors that a pass uses, and what it reads.
#[derive(Clone)]
pub(crate) struct Peers {
    pub runs: Runs,
    pub presenters: Presenters,
    pub published: Published,
}

pub(crate) struct Reconciler {
    myself: Myself<Message>,
    peers: Peers,
    /// The last pass's findings, so that each is logged once.
    known: HashSet<Finding>,
    next_pass: Option<Timer>,
}

impl Actor for Reconciler {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        let (context, reply) = match message {
            Message::Tick if self.myself.life.supervision.draining.is_cancelled() => return,
            Message::Tick => (self.peers.published.context(), None),
            Message::Pass(context, reply) => (context, Some(reply)),
            Message::Passed(findings, mut notices, reply) => {
                crew_durable::fault_point("actor.reconciler");
                notices.extend(findings.iter().map(|finding| self.report(finding)));
                self.known = findings.into_iter().collect();
                return match reply {
                    Some(reply) => reply.send(notices),
                    None => self.set_timer(),
                };
            }
        };
        let (peers, myself) = (self.peers.clone(), self.myself.clone());
        self.myself.spawn(async move {
            let (findings, notices) = pass(&peers, &context).await;
            myself.tell(Message::Passed(findings, notices, reply));
        });
    }
}

impl Reconciler {
    pub fn new(myself: Myself<Message>, peers: Peers) -> Self {
        let mut reconciler = Self {
            myself,
            peers,
            known: HashSet::new(),
            next_pass: None,
        };
        reconciler.set_timer();
        reconciler
    }

    fn set_timer(&mut self) {
        if self.myself.life.supervision.is_watcher {
            let period = self.peers.published.context().poll_interval();
            self.next_pass = Some(
                self.myself
                    .after(period.max(SHORTEST_PERIOD), Message::Tick),
            );
        }
    }

    fn report(&self, finding: &Finding) -> Notice {
        let (Finding::Stray(text) | Finding::Other(text)) = finding;
        match finding {
            _ if self.known.contains(finding) => {}
            Finding::Stray(_) => tracing::warn!(
                module = "session",
                event = "reconcile_stray_session",
                "{text}"
            ),
            Finding::Other(_) => {
                tracing::warn!(module = "dispatch", event = "reconcile_warning", "{text}")
            }
        }
        Notice::Warning(text.clone())
    }
}

async fn pass(peers: &Peers, context: &Arc<Context>) -> (Vec<Finding>, Notices) {
    let board = || peers.published.board();
    let sessions = peers.presenters.sessions(context, &board()).await;
    let (looking, published) = (context.clone(), board());
    let expiring = context.clone();
    blocking(move || expiring.expire_ledgers()).await;
    let (mut findings, runs, archives) = blocking(move || match Board::load(&looking.store) {
        Ok(saved) => (
            unaccounted(&looking, &sessions, &saved, &published),
            runs_to_look_at(&looking, &sessions, &saved, &published),
            archives_to_tend(&looking),
        ),
        Err(error) => (
            vec![Finding::Other(error.to_string())],
            BTreeSet::new(),
            Vec::new(),
        ),
    })
    .await;
    let tend = async |slug: Slug, request| (peers.runs.tend(&slug, request, context).await, slug);
    let mut tended = join_all(
        runs.into_iter()
            .map(|slug| tend(slug, JobRequest::Reconcile)),
    )
    .await;
    for (slug, request) in archives {
        tended.push(tend(slug, request).await);
    }
    let mut notices = Vec::new();
    for (result, slug) in tended {
        match result {
            Ok(more) => notices.extend(more),
            Err(failure) => findings.push(Finding::Other(format!(
                "{slug} was left as it is: {}",
                failure.text()
            ))),
        }
    }
    let board = peers.published.board.clone();
    peers.runs.0.retain(move |slug| board.borrow().has(slug));
    (findings, notices)
}

fn unaccounted(
    context: &Context,
    sessions: &Sessions,
    saved: &Board,
    published: &Board,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for error in sessions
        .probed
        .values()
        .filter_map(|probed| probed.as_ref().err())
    {
        findings.push(Finding::Other(format!(
            "{error}; nothing is removed until it answers"
        )));
    }
    // A run that was removed a moment ago may have had its session or workspace when they were listed.
    let records = || saved.records().chain(published.records());
    for (slug, _) in sessions.strays(context, records()) {
        let name = slug.session_name();
        findings.push(Finding::Stray(format!(
            "the session {name} is a stray: it has no run record, and crew leaves it running"
        )));
    }
    for (slug, directory) in orphans(context, records()) {
        findings.push(Finding::Other(describe_orphan(&slug, &directory)));
    }
    let left_alone = |file| Finding::Other(describe_unreadable(file));
    findings.extend(saved.unreadable.values().map(left_alone));
    findings
}

/// Only a first look: each run's own job looks again, in its turn, before it acts. A record that
/// differs from the published one was changed by hand, and its actor must read it.
fn runs_to_look_at(
    context: &Context,
    sessions: &Sessions,
    saved: &Board,
    published: &Board,
) -> BTreeSet<Slug> {
    let needs_care = |run: &&RunRecord| {
        crew_run::repair(run, observe_run(context, sessions, run)).is_some()
            || !run.pending_writebacks.is_empty()
            || published
                .run(&run.slug)
                .is_none_or(|known| **known != **run)
    };
    let mut slugs: BTreeSet<_> = saved
        .records()
        .filter(needs_care)
        .map(|run| &run.slug)
        .collect();
    slugs.extend(saved.leftovers.keys());
    slugs.extend(published.slugs().filter(|slug| !saved.has(slug)));
    slugs.extend(
        saved
            .unreadable
            .keys()
            .filter(|slug| !published.unreadable.contains_key(slug)),
    );
    slugs.into_iter().cloned().collect()
}

fn archives_to_tend(context: &Context) -> Vec<(Slug, JobRequest)> {
    let mut archives = Vec::new();
    for slug in context.store.archived_slugs() {
        for directory in context.store.archive_directories(&slug) {
            let is_orphan = directory.to_string_lossy().ends_with("-orphan");
            if is_due_to_expire(context, &directory)
                || (is_orphan && crew_workspace::unfinished_removal(&directory).is_some())
            {
                archives.push((slug.clone(), JobRequest::TendArchive(directory)));
            }
        }
    }
    archives
}
