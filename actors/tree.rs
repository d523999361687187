//! The running tree: what its actors share, and how each is found.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crew_process::Cancellation;
use crew_run::{RunRecord, Slug};
use crew_sandbox::PortBlock;
use crew_session::PresenterAddress;
use jiff::Timestamp;
use ractor::ActorCell;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::board::Board;
use crate::facts::Sessions;
use crate::handle::{Handle, blocking, on_behalf_of};
use crate::listings::Listings;
use crate::{Context, Supervision, dispatcher, presenter, reconciler, run, source, terminal};

pub(crate) struct Tree {
    /// Whether timers run. Nothing else tells a watcher from a temporary host.
    pub is_watcher: bool,
    pub started_at: Timestamp,
    pub supervision: Supervision,
    /// Clients and slow work. A temporary host leaves when there is none.
    pub work: TaskTracker,
    /// The tree takes no new work.
    pub draining: Cancellation,
    /// Work still under way is to stop.
    pub cancellation: Cancellation,
    /// Ticks after anything that status shows has changed.
    pub changes: watch::Sender<()>,
    /// The blocks handed out by this process, which records show only a moment later.
    pub ports: Mutex<HashMap<Slug, PortBlock>>,
    pub listings: Mutex<Listings>,
    /// Holds a token for each `crew done` that is likely to free a slot.
    pub finishing: TaskTracker,
    board: Mutex<Board>,
    settings: Mutex<Settings>,
    dispatcher: OnceLock<Handle<dispatcher::Message>>,
    reconciler: OnceLock<Handle<reconciler::Message>>,
    sources: Mutex<HashMap<String, Handle<source::Message>>>,
    presenters: Mutex<HashMap<PresenterAddress, Handle<presenter::Message>>>,
    runs: Mutex<HashMap<Slug, run::Run>>,
}

struct Settings {
    context: Arc<Context>,
    error: Option<String>,
}

/// A panic while a lock was held fails one actor; it must not poison all the others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn found_or_made<K: Clone + Eq + Hash, V: Clone>(
    map: &Mutex<HashMap<K, V>>,
    key: &K,
    make: impl FnOnce() -> V,
) -> V {
    lock(map).entry(key.clone()).or_insert_with(make).clone()
}

impl Tree {
    /// Actors start when they are first needed, so a temporary host starts only a few.
    pub async fn new(
        context: Context,
        config_error: Option<String>,
        is_watcher: bool,
    ) -> anyhow::Result<Arc<Self>> {
        let changes = watch::Sender::new(());
        let announce = changes.clone();
        let work = TaskTracker::new();
        work.close();
        let finishing = TaskTracker::new();
        finishing.close();
        Ok(Arc::new(Self {
            is_watcher,
            started_at: Timestamp::now(),
            supervision: Supervision::start(move || announce.send_replace(())).await?,
            work,
            draining: Cancellation::new(),
            cancellation: Cancellation::new(),
            changes,
            ports: Mutex::default(),
            listings: Mutex::default(),
            finishing,
            board: Mutex::new(Board::load(&context.store)?),
            settings: Mutex::new(Settings {
                context: Arc::new(context),
                error: config_error,
            }),
            dispatcher: OnceLock::new(),
            reconciler: OnceLock::new(),
            sources: Mutex::default(),
            presenters: Mutex::default(),
            runs: Mutex::default(),
        }))
    }

    pub fn board(&self) -> MutexGuard<'_, Board> {
        lock(&self.board)
    }

    pub fn records(&self) -> Vec<Arc<RunRecord>> {
        self.board().runs.values().cloned().collect()
    }

    pub fn context(&self) -> Arc<Context> {
        lock(&self.settings).context.clone()
    }

    pub fn config_error(&self) -> Option<String> {
        lock(&self.settings).error.clone()
    }

    pub fn adopt_context(&self, context: Arc<Context>) {
        *lock(&self.settings) = Settings {
            context,
            error: None,
        };
    }

    /// Takes up a changed config; an invalid one leaves the old in force. True if it took one up.
    pub fn reload(&self) -> bool {
        let old = self.context();
        if !old.is_outdated() {
            lock(&self.settings).error = None;
            return false;
        }
        let file = old.config.file.display();
        match Context::load(&old.config.file, &old.environment, old.shipped) {
            Ok(context) => {
                if let Some(log) = crew_logging::Log::current() {
                    log.set_file(&context.config.log_file(&context.paths));
                }
                lock(&self.sources).retain(|name, _| {
                    let is_kept = context.config.sources.iter().any(|it| it.name == *name);
                    if !is_kept {
                        self.supervision.retire(&format!("source:{name}"));
                    }
                    is_kept
                });
                self.adopt_context(Arc::new(context));
                tracing::info!(
                    module = "dispatch",
                    event = "config_reloaded",
                    "reloaded {file}"
                );
                self.changes.send_replace(());
                true
            }
            Err(error) => {
                let error = error.to_string();
                if lock(&self.settings).error.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::error!(
                        module = "dispatch",
                        event = "config_reload_failed",
                        "the previous config stays in force: {error}"
                    );
                    self.changes.send_replace(());
                }
                false
            }
        }
    }

    /// Asks every presenter that has, or would get, a session.
    pub async fn sessions(self: &Arc<Self>, context: &Arc<Context>) -> Sessions {
        let (context, board) = (context.clone(), self.board().clone());
        let (mut sessions, addresses) = blocking(move || Sessions::wanted(&context, &board)).await;
        for address in addresses {
            let probed = terminal::probe(self, &address).await;
            sessions
                .probed
                .insert(address, probed.map_err(|error| error.to_string()));
        }
        sessions
    }

    /// Slow work of an actor's, for which a temporary host stays.
    pub fn spawn(&self, actor: ActorCell, work: impl Future<Output = ()> + Send + 'static) {
        on_behalf_of(actor, self.work.track_future(work));
    }

    pub fn dispatcher(self: &Arc<Self>) -> &Handle<dispatcher::Message> {
        self.dispatcher.get_or_init(|| {
            let actor = dispatcher::Dispatcher(self.clone());
            self.supervision
                .supervise("dispatcher".into(), "dispatch", actor)
        })
    }

    pub fn reconciler(self: &Arc<Self>) -> &Handle<reconciler::Message> {
        self.reconciler.get_or_init(|| {
            let actor = reconciler::Reconciler(self.clone());
            self.supervision
                .supervise("reconciler".into(), "dispatch", actor)
        })
    }

    pub fn source(self: &Arc<Self>, name: &str) -> Handle<source::Message> {
        found_or_made(&self.sources, &name.to_owned(), || {
            let actor = source::SourceActor::new(self.clone(), name);
            self.supervision
                .supervise(format!("source:{name}"), "acquisition", actor)
        })
    }

    pub fn presenter(self: &Arc<Self>, address: &PresenterAddress) -> Handle<presenter::Message> {
        let mut presenters = lock(&self.presenters);
        // Runs may live on several servers of one kind.
        let siblings = presenters
            .keys()
            .filter(|it| it.name() == address.name())
            .count();
        let make = || {
            let name = match siblings {
                0 => format!("presenter:{address}"),
                _ => format!("presenter:{address}-{}", siblings + 1),
            };
            let actor = presenter::PresenterActor(self.clone(), address.clone());
            self.supervision.supervise(name, "session", actor)
        };
        presenters
            .entry(address.clone())
            .or_insert_with(make)
            .clone()
    }

    pub fn run(self: &Arc<Self>, slug: &Slug) -> run::Run {
        found_or_made(&self.runs, slug, || run::Run::supervised(self, slug))
    }

    /// Ends the actors of runs of which nothing is left, so that a long watch stays small.
    pub fn retire_idle_runs(&self) {
        let saved = self.board().slugs();
        lock(&self.ports).retain(|slug, _| saved.contains(slug));
        lock(&self.runs).retain(|slug, run| {
            let is_kept = saved.contains(slug) || run.is_in_use();
            if !is_kept {
                self.supervision.retire(&format!("run:{slug}"));
            }
            is_kept
        });
    }
}
