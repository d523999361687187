//! What Linear, Jira, GitHub and Gitea share. A tracker's folder translates its API into [`Tracker`];
//! which tickets are offered, who wins a claim and what a comment says are decided once, here.

pub mod authorship;
mod branch;
pub mod brief;
mod claim;
pub mod clock;
mod description;
mod history;
pub mod http;
pub mod labelled;
mod listing;
pub mod news;
pub mod note;
mod offer;
mod opt_in;
mod ownership;
mod refusal;
pub mod repositories;
pub mod trust;
mod writeback;

use std::collections::HashSet;
use std::path::Path;

use crew_bundle::attachments::Contents;
use crew_bundle::markdown::{Markup, visible, visible_line};
use crew_bundle::scratch::digest;
use crew_bundle::{Bundle, Error, Result, variable};
use crew_protocol::{Brief, GetRequest, Listing, Task, UpdateRequest, UpdateResult};
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use authorship::Authorship;
use brief::Upload;
use note::Note;
use trust::Author;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Backlog,
    Ready,
    InProgress,
    InReview,
    Closed,
}

pub struct Ticket<Details> {
    pub task: Task,
    pub stage: Stage,
    /// The tracker's own name for where the ticket is.
    pub state: String,
    pub is_parent: bool,
    /// `None` if only [`Tracker::is_opted_in`] can tell.
    pub is_opted_in: Option<bool>,
    /// Changes whenever a comment is added.
    pub revision: String,
    /// The team, repository or kind of project in which a person is trusted or not.
    pub group: String,
    pub details: Details,
}

impl<Details> Ticket<Details> {
    fn text_digest(&self) -> String {
        digest(&format!("{}\n{:?}", self.task.title, self.task.description))
    }
}

/// A ticket's task, with only the text that its page shows and the repos that this text names.
pub fn task(id: String, title: &str, description: &str, markup: Markup) -> Task {
    let description = visible(description, markup);
    Task {
        id,
        title: visible_line(title),
        repos: repositories::designated(&description),
        description: Some(description).filter(|text| !text.trim().is_empty()),
        has_brief: true,
        ..Task::default()
    }
}

pub struct Search<Details> {
    pub tickets: Vec<Ticket<Details>>,
    pub warnings: Vec<String>,
    /// How the ids start in each place that could not be searched.
    pub unreachable: Vec<String>,
}

impl<Details> From<Vec<Ticket<Details>>> for Search<Details> {
    fn from(tickets: Vec<Ticket<Details>>) -> Self {
        Self {
            tickets,
            warnings: Vec::new(),
            unreachable: Vec::new(),
        }
    }
}

/// The tickets that block one ticket, by the ids under which they would be listed.
#[derive(Default)]
pub struct Blockers {
    pub open: Vec<String>,
    pub closed: Vec<String>,
    /// The tracker counts an open blocker that it does not show.
    pub has_hidden: bool,
}

/// Collects each blocker's id and whether it is closed.
impl FromIterator<(String, bool)> for Blockers {
    fn from_iter<I: IntoIterator<Item = (String, bool)>>(all: I) -> Self {
        let mut blockers = Self::default();
        for (id, is_closed) in all.into_iter().unique() {
            match is_closed {
                true => blockers.closed.push(id),
                false => blockers.open.push(id),
            }
        }
        blockers
    }
}

pub struct Comment {
    pub id: String,
    /// As Markdown, with whatever it hides.
    pub body: String,
    pub created_at: Timestamp,
    pub author: Author,
    /// Who last edited it, on a tracker where that can be somebody less trusted than its author.
    pub editor: Option<Author>,
}

impl Comment {
    fn text(&self, markup: Markup) -> String {
        let text = visible(&self.body, markup);
        text.trim_end().trim_start_matches('\n').to_owned()
    }
}

/// A label or a priority, as every tracker sends it.
#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

pub trait Tracker: Sized {
    /// What the tracker needs in order to ask more about a ticket.
    type Details;
    /// A way to move one ticket to another stage.
    type Route;
    const NAME: &'static str;
    /// Completes "To run it again, …".
    const REQUEUE: &'static str;
    /// Completes "To run it, …" for a ticket that is not opted in.
    const OPT_IN: &'static str;
    /// What somebody who is not trusted lacks.
    const UNTRUSTED: &'static str;
    const MARKUP: Markup;
    /// Anybody may write a ticket and edit it later, so even one in the queue needs checking.
    const HAS_STRANGERS: bool = false;
    /// Completes "to release it, somebody with write access must …" for a stranger's text.
    const RELEASE: &'static str = "read it, remove its agent label and add it again";
    /// What to do if a landed ticket has no route to [`Stage::Closed`].
    const DONE_CURE: &'static str = "check its workflow";
    /// Variables of earlier versions that have no effect, each with what to do instead.
    const RETIRED: &'static [(&'static str, &'static str)] = &[];

    fn connect() -> Result<Self>;
    /// Every opted-in ticket that is ready, and started ones too where they cost nothing more.
    fn search(&self) -> Result<Search<Self::Details>>;
    fn ticket(&self, id: &str) -> Result<Option<Ticket<Self::Details>>>;
    /// Up to 100 held tickets at once, for their stages, texts and revisions. Any may be left out.
    fn tickets(&self, ids: &[&str]) -> Result<Vec<Ticket<Self::Details>>>;
    fn is_opted_in(&self, ticket: &Ticket<Self::Details>) -> Result<bool> {
        Ok(ticket.is_opted_in == Some(true))
    }
    fn is_trusted(&self, group: &str, person: &str) -> Result<bool>;
    /// It is read after the ticket, so it has every edit that the ticket's text shows.
    fn authorship(&self, ticket: &Ticket<Self::Details>) -> Result<Authorship>;
    /// Lets a tracker with strangers read the authorship of many tickets at once.
    fn prefetch_authorship(&self, _: &[&Ticket<Self::Details>]) -> Result<()> {
        Ok(())
    }
    /// The files that these trusted texts link to, and then the ticket's own list.
    fn uploads(&self, ticket: &Ticket<Self::Details>, texts: &[&str]) -> Result<Vec<Upload>>;
    fn download(&self, address: Url) -> Contents;
    fn blockers(&self, ticket: &Ticket<Self::Details>) -> Result<Blockers>;
    /// In the tracker's order, which every crew sees alike.
    fn comments(&self, ticket: &Ticket<Self::Details>) -> Result<Vec<Comment>>;
    fn add_comment(&self, ticket: &Ticket<Self::Details>, note: &Note) -> Result<()>;
    fn delete_comment(&self, ticket: &Ticket<Self::Details>, id: &str) -> Result<()>;
    /// `None` if the ticket's workflow has no such stage, or no way to it. A route to
    /// [`Stage::Closed`] means done, never cancelled.
    fn route(&self, ticket: &Ticket<Self::Details>, to: Stage) -> Result<Option<Self::Route>>;
    fn follow(&self, ticket: &Ticket<Self::Details>, route: Self::Route) -> Result<()>;
}

pub struct TrackerBundle<T>(T);

impl<T: Tracker> Bundle for TrackerBundle<T> {
    fn from_environment() -> Result<Self> {
        T::connect().map(Self)
    }

    fn list(&self, lingering: &[String]) -> Result<Listing> {
        listing::list(&self.0, lingering)
    }

    fn get(&self, request: &GetRequest) -> Result<Option<Task>> {
        listing::get(&self.0, request)
    }

    fn brief(&self, id: &str, directory: &Path) -> Result<Brief> {
        brief::brief(&self.0, id, directory)
    }

    fn update(&self, updates: &[UpdateRequest]) -> Result<Vec<UpdateResult>> {
        let apply = |UpdateRequest { id, event }: &_| writeback::apply(&self.0, id, event);
        updates.iter().map(apply).collect()
    }
}

fn absent<T: Tracker>(id: &str) -> String {
    format!("{} has no issue {id} that this token can see", T::NAME)
}

/// What a person calls the states of each stage, most preferred first.
pub struct StateNames {
    ready: Vec<String>,
    pub in_progress: Vec<String>,
    pub in_review: Vec<String>,
    pub done: Vec<String>,
}

impl StateNames {
    /// Reads the comma-separated names in the four variables that start with `prefix`.
    pub fn from_variables(prefix: &str) -> Self {
        let names = |stage| {
            let list = variable(&format!("{prefix}_{stage}")).unwrap_or_default();
            let names = list.split(',').map(str::trim);
            names.filter(|it| !it.is_empty()).map_into().collect()
        };
        Self {
            ready: names("TODO"),
            in_progress: names("IN_PROGRESS"),
            in_review: names("IN_REVIEW"),
            done: names("DONE"),
        }
    }

    fn of(&self, stage: Stage) -> &[String] {
        match stage {
            Stage::InProgress => &self.in_progress,
            Stage::InReview => &self.in_review,
            Stage::Closed => &self.done,
            _ => &self.ready,
        }
    }

    pub fn has(&self, name: &str) -> bool {
        let lists = [&self.ready, &self.in_progress, &self.in_review, &self.done];
        lists.iter().any(|names| is_among(name, names))
    }

    /// The candidate with the stage's most preferred name.
    pub fn preferred<'a, C>(
        &self,
        stage: Stage,
        candidates: &'a [C],
        is_called: impl Fn(&C, &[String]) -> bool,
    ) -> Option<&'a C> {
        let named = |name| candidates.iter().find(|it| is_called(it, name));
        self.of(stage).chunks(1).find_map(named)
    }
}

pub fn is_among(name: &str, names: &[String]) -> bool {
    names
        .iter()
        .any(|other| other.to_lowercase() == name.to_lowercase())
}

/// What follows `prefix` in a label, in any letter case.
pub fn after_prefix<'a>(label: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = label.split_at_checked(prefix.len())?;
    (start.eq_ignore_ascii_case(prefix) && !rest.is_empty()).then_some(rest)
}

/// True for a key such as `ENG-123`, which is also safe in a URL.
pub fn is_issue_key(id: &str) -> bool {
    id.rsplit_once('-').is_some_and(|(project, number)| {
        let is_plain = |character: char| character.is_ascii_alphanumeric() || character == '_';
        !project.is_empty() && project.chars().all(is_plain) && number.parse::<u64>().is_ok()
    })
}

/// Everything on every page. `page` takes a cursor and returns its items and the next cursor.
pub fn every_page<Item>(
    mut page: impl FnMut(Option<&str>) -> Result<(Vec<Item>, Option<String>)>,
) -> Result<Vec<Item>> {
    let (mut items, mut cursors, mut cursor) = (Vec::new(), HashSet::new(), None);
    loop {
        let (more, next) = page(cursor.as_deref())?;
        items.extend(more);
        match &next {
            None => return Ok(items),
            Some(next) if !cursors.insert(next.clone()) => {
                return Err(Error::new(
                    "the tracker sent the same page twice, so the list is incomplete; crew will try again",
                ));
            }
            Some(_) => cursor = next,
        }
    }
}
