//! The threads that keep the dashboard current: one for each thing that can be slow.
//!
//! A watcher's pings make them look at once. They also look by the clock, because commits, screens
//! and an agent's waiting change without any actor hearing of it.

use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use crew_control::{Answer, Request};
use crew_run::{RunRecord, State, TaskId};
use crew_session::Presenter;
use crew_status::{Depth, Inspector, Page, Report, TaskReport, Tone, TreeView, diff_page};

use crate::landings;
use crate::model::Tab;

const RUNS_PERIOD: Duration = Duration::from_secs(2);
const SCREEN_PERIOD: Duration = Duration::from_millis(500);
const DETAIL_PERIOD: Duration = Duration::from_secs(3);
const WATCHER_PERIOD: Duration = Duration::from_secs(5);
const SUBSCRIPTION_RETRY: Duration = Duration::from_secs(1);

/// The run that the detail pane shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Subject {
    pub task: TaskId,
    pub tab: Tab,
}

pub(crate) enum Detail {
    Task(Box<TaskReport>),
    Text(Page),
}

pub(crate) enum Update {
    Runs(Result<Box<Report>, String>),
    Tree(Box<TreeView>),
    Detail(Subject, Detail),
    Answered(Answer),
    LandingEnded(TaskId, Answer),
}

/// Replaced whenever the config is read again.
#[derive(Clone)]
struct Current(Arc<RwLock<Arc<Inspector>>>);

impl Current {
    fn get(&self) -> Arc<Inspector> {
        Arc::clone(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn reload(&self) {
        let context = &self.get().context;
        if let Ok(new) =
            Inspector::load(&context.config.file, &context.environment, context.shipped)
        {
            *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(new);
        }
    }
}

#[derive(Clone)]
struct Nudges {
    runs: Sender<()>,
    /// True asks for the sources to be listed again.
    tree: Sender<bool>,
}

impl Nudges {
    fn look(&self, refresh: bool) -> bool {
        self.runs.send(()).is_ok() && self.tree.send(refresh).is_ok()
    }
}

pub(crate) struct Feed {
    current: Current,
    updates: Receiver<Update>,
    sender: Sender<Update>,
    nudges: Nudges,
    subjects: Sender<Option<Subject>>,
    subject: Option<Subject>,
}

impl Feed {
    pub(crate) fn start(inspector: Inspector) -> Self {
        let (sender, updates) = channel();
        let (runs, runs_nudged) = channel();
        let (tree, tree_nudged) = channel();
        let (subjects, subject_changed) = channel();
        let feed = Self {
            current: Current(Arc::new(RwLock::new(Arc::new(inspector)))),
            updates,
            sender,
            nudges: Nudges { runs, tree },
            subjects,
            subject: None,
        };
        feed.spawn(move |worker| worker.follow_runs(&runs_nudged));
        feed.spawn(move |worker| worker.follow_tree(&tree_nudged));
        feed.spawn(move |worker| worker.follow_subject(&subject_changed));
        feed.spawn(Worker::follow_watcher);
        feed
    }

    /// The threads only read or wait for an answer, so they may end with the process.
    fn spawn(&self, work: impl FnOnce(&Worker) -> Option<()> + Send + 'static) {
        let worker = Worker {
            current: self.current.clone(),
            updates: self.sender.clone(),
            nudges: self.nudges.clone(),
        };
        thread::spawn(move || work(&worker));
    }

    pub(crate) fn next(&self) -> Option<Update> {
        let update = self.updates.try_recv().ok()?;
        if matches!(update, Update::Answered(_) | Update::LandingEnded(..)) {
            let _ = self.subjects.send(self.subject.clone());
        }
        Some(update)
    }

    pub(crate) fn follow(&mut self, subject: Option<Subject>) {
        if subject != self.subject {
            self.subject.clone_from(&subject);
            let _ = self.subjects.send(subject);
        }
    }

    pub(crate) fn refresh(&self) {
        self.nudges.look(true);
    }

    pub(crate) fn send(&self, request: Request) {
        self.spawn(move |worker| {
            let landing = landings::task_of(&request);
            let answer = worker.current.get().client().ask(request);
            let answer = answer.unwrap_or_else(Answer::failure);
            worker.nudges.look(false);
            worker.tell(match landing {
                Some(task) => Update::LandingEnded(task, answer),
                None => Update::Answered(answer),
            })
        });
    }

    pub(crate) fn attach_command(&self, task: &TaskId) -> Result<Command, String> {
        let inspector = self.current.get();
        let record = record(&inspector, task)?;
        let command = presenter(&inspector, &record)?.attach_command(&record.session_name);
        command.map_err(|error| error.to_string())
    }
}

/// Each of its loops ends with `None` when the dashboard has gone.
struct Worker {
    current: Current,
    updates: Sender<Update>,
    nudges: Nudges,
}

/// All the nudges that arrive by the end of `period`, as soon as there is one.
fn wait<T>(nudges: &Receiver<T>, period: Duration) -> Option<Vec<T>> {
    match nudges.recv_timeout(period) {
        Ok(first) => Some(std::iter::once(first).chain(nudges.try_iter()).collect()),
        Err(RecvTimeoutError::Timeout) => Some(Vec::new()),
        Err(RecvTimeoutError::Disconnected) => None,
    }
}

/// Keeps a storm of changes from costing more than a third of a core.
fn rest_after(began: Instant) {
    thread::sleep((2 * began.elapsed()).clamp(Duration::from_millis(50), RUNS_PERIOD));
}

impl Worker {
    fn tell(&self, update: Update) -> Option<()> {
        self.updates.send(update).ok()
    }

    fn follow_runs(&self, nudged: &Receiver<()>) -> Option<()> {
        let mut states: Option<Vec<(TaskId, State)>> = None;
        loop {
            let began = Instant::now();
            let report = self.current.get().local(Depth::Commits);
            if let Ok(report) = &report {
                // A run that began or ended changes the verdicts, and only a watcher would say so.
                let now =
                    Vec::from_iter(report.runs.iter().map(|it| (it.task_id.clone(), it.state)));
                if states
                    .replace(now.clone())
                    .is_some_and(|before| before != now)
                {
                    self.nudges.tree.send(false).ok()?;
                }
            }
            self.tell(Update::Runs(
                report.map(Box::new).map_err(|it| it.to_string()),
            ))?;
            rest_after(began);
            wait(nudged, RUNS_PERIOD)?;
            self.current.reload();
        }
    }

    fn follow_tree(&self, nudged: &Receiver<bool>) -> Option<()> {
        let mut refresh = false;
        loop {
            let (began, inspector) = (Instant::now(), self.current.get());
            let tree = inspector.tree(refresh);
            let poll = inspector
                .context
                .config
                .orchestrator
                .poll_interval_milliseconds;
            let period = match tree.has_watcher() {
                true => WATCHER_PERIOD,
                false => Duration::from_millis(poll).max(WATCHER_PERIOD),
            };
            self.tell(Update::Tree(Box::new(tree)))?;
            rest_after(began);
            refresh = wait(nudged, period)?.contains(&true);
        }
    }

    fn follow_watcher(&self) -> Option<()> {
        loop {
            if let Some(mut subscription) = self.current.get().client().subscribe() {
                while self.nudges.look(false) && subscription.changed() {}
                self.nudges.look(false).then_some(())?;
            }
            thread::sleep(SUBSCRIPTION_RETRY);
        }
    }

    fn follow_subject(&self, changed: &Receiver<Option<Subject>>) -> Option<()> {
        let mut subject: Option<Subject> = None;
        loop {
            let mut period = DETAIL_PERIOD;
            if let Some(subject) = &subject {
                let detail = detail(&self.current.get(), subject).unwrap_or_else(|why| {
                    let lines = vec![vec![Tone::Dim.of(why)]];
                    Detail::Text(Page { lines })
                });
                self.tell(Update::Detail(subject.clone(), detail))?;
                if subject.tab == Tab::Screen {
                    period = SCREEN_PERIOD;
                }
            }
            subject = wait(changed, period)?.pop().unwrap_or(subject);
        }
    }
}

fn record(inspector: &Inspector, task: &TaskId) -> Result<RunRecord, String> {
    let record = inspector
        .record(task.as_str())
        .map_err(|it| it.to_string())?;
    record.ok_or_else(|| format!("{task} has no run any more"))
}

fn presenter(inspector: &Inspector, record: &RunRecord) -> Result<Arc<dyn Presenter>, String> {
    let context = &inspector.context;
    let address = context.presenter_of(record).map_err(|it| it.to_string())?;
    Ok(crew_session::connect(&address, &context.environment))
}

fn detail(inspector: &Inspector, subject: &Subject) -> Result<Detail, String> {
    let record = record(inspector, &subject.task)?;
    match subject.tab {
        Tab::Summary | Tab::History => Ok(Detail::Task(Box::new(inspector.recorded(&record)))),
        Tab::Diff => match inspector
            .diff(subject.task.as_str())
            .map_err(|it| it.to_string())?
        {
            patch if patch.is_empty() => Err("No changes against the base".to_owned()),
            patch => Ok(Detail::Text(diff_page(&patch))),
        },
        Tab::Screen => {
            let text = inspector.screen(&record)?;
            let mut page = Page::default();
            page.block(0, Tone::Plain, &text);
            Ok(Detail::Text(page))
        }
    }
}
