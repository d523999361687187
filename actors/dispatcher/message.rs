//! What the dispatcher can be told and asked.

use std::sync::Arc;

pub(crate) use crew_context::Health;
use crew_context::{Context, Facts, ListingRequest, StartRequest};
use crew_control::Overview;
use crew_dispatch::{Event, Holders, Listing, RoundKind, Skip, Subject};
use crew_run::{NewRun, Slug, TaskId};
use crew_sandbox::PortBlock;

use crate::results::{Fallible, Notices};
use crate::supervision::{Handle, Reply};

pub(crate) type Dispatcher = Handle<Message>;

pub(crate) enum Message {
    /// For the watcher's schedule.
    Happened(Event),
    Start(Option<NamedTask>, Arc<Context>, Reply<Fallible<Notices>>),
    /// Lists the sources, and starts nothing.
    Refresh(Reply<()>),
    Overview(Reply<Overview>),
    /// What a run has shown of its repos or its profile.
    Health(Vec<Subject>, Health, Option<Reply<()>>),
    /// Saves what the records say of finished tasks, so that one of them can be removed.
    Remember(Reply<Result<(), String>>),
    /// With the block that the run already has, if any.
    Ports(Slug, Option<PortBlock>, Reply<Option<PortBlock>>),
    Load,
    /// From one of its own rounds.
    Round(Occasion, Arc<Context>, RoundStep),
}

/// `crew start <task>`, with its flags.
pub(crate) struct NamedTask {
    pub name: String,
    pub force: bool,
    pub agent: Option<String>,
}

/// What has a slot reserved.
pub(crate) enum Launch {
    New(Box<NewRun>),
    /// Of a run whose session was lost, or that has messages.
    Resume(TaskId, Slug),
}

/// Why a round runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Scheduled(RoundKind),
    Start,
    Refresh,
}

pub(crate) enum RoundStep {
    BeginListings(Reply<Vec<ListingRequest>>),
    Overdue(ListingRequest),
    Listed(
        ListingRequest,
        Result<crew_acquisition::Listing, String>,
        Reply<Option<Arc<Listing>>>,
    ),
    ListedTasks(Reply<Vec<TaskId>>),
    /// The other machines' leases on those.
    LookedUp(Holders, Reply<()>),
    /// Unless it `starts_tasks`, it only brings the verdicts up to date.
    Decide {
        facts: Arc<Facts>,
        starts_tasks: bool,
        reply: Reply<Result<Vec<Launch>, String>>,
    },
    DecideOne(StartRequest, Arc<Facts>, Reply<Result<NewRun, Skip>>),
    /// With its verdict, if no run came of it.
    Attempted(TaskId, Option<Skip>, Reply<()>),
}

impl From<Event> for Message {
    fn from(event: Event) -> Self {
        Self::Happened(event)
    }
}
