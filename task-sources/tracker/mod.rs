//! What Linear, Jira and GitHub share. A tracker's folder translates its API into [`Tracker`];
//! which tickets are offered, who wins a claim and what a comment says are decided once, here.

mod branch;
mod description;
mod history;
pub mod http;
pub mod note;
mod offer;
mod refusal;
pub mod repositories;
mod writeback;

use std::collections::HashSet;

use crew_protocol::{Listing, Task, UpdateRequest, UpdateResult};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Deserialize;

use crate::bundle::{Bundle, Error, Offer, Result, variable};
use note::Note;
use offer::{mark_circles, offer};
use refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub details: Details,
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

/// Linear sends comments in this very shape, and the other trackers' are converted to it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Comment {
    pub id: String,
    pub body: String,
    pub created_at: Timestamp,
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
    /// What to do if a landed ticket has no route to [`Stage::Closed`].
    const DONE_CURE: &'static str = "check its workflow";
    /// Variables of earlier versions that have no effect, each with what to do instead.
    const RETIRED: &'static [(&'static str, &'static str)] = &[];

    fn connect() -> Result<Self>;
    /// Every opted-in ticket that is not closed. Started ones are included, since that spares a
    /// request for each workspace that crew still holds.
    fn open_tickets(&self) -> Result<Vec<Ticket<Self::Details>>>;
    fn ticket(&self, id: &str) -> Result<Option<Ticket<Self::Details>>>;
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

impl<T: Tracker> Bundle for T {
    fn from_environment() -> Result<Self> {
        T::connect()
    }

    fn list(&self, lingering: &[String]) -> Result<Listing> {
        let mut listing = Listing::default();
        for (name, instead) in T::RETIRED
            .iter()
            .filter(|(name, _)| variable(name).is_some())
        {
            listing.warnings.push(format!(
                "{name} has no effect: {instead}. Remove it from this source's \"environment\""
            ));
        }
        listing.warnings.extend(Refusal::warnings());
        let tickets = self.open_tickets()?;
        let seen: HashSet<_> = tickets.iter().map(|it| it.task.id.clone()).collect();
        for Offer { task, mistake } in mark_circles(queue(self, tickets)?) {
            let warning = mistake.map(|mistake| format!("{}: {mistake}", task.id));
            listing.warnings.extend(warning);
            listing.tasks.push(task);
        }
        for id in lingering.iter().filter(|id| !seen.contains(*id)) {
            match self.ticket(id) {
                Ok(Some(mut ticket)) if ticket.stage == Stage::Closed => {
                    // A moved ticket has a new key, but crew holds it under the old one.
                    ticket.task.id.clone_from(id);
                    listing.tasks.push(offer(self, ticket)?.task);
                }
                Ok(_) => {}
                // One old ticket that is now out of reach must not stop the whole queue.
                Err(error) if error.is_permanent => listing.warnings.push(format!(
                    "crew cannot tell whether {id} is closed, so its workspace stays: {error}"
                )),
                Err(error) => return Err(error),
            }
        }
        Ok(listing)
    }

    fn get(&self, id: &str) -> Result<Option<Task>> {
        let Some(ticket) = self.ticket(id)? else {
            return Ok(None);
        };
        let is_ready = ticket.stage == Stage::Ready;
        let mut offers = vec![offer(self, ticket)?];
        // Only the rest of the queue can show that its blockers lead back to it.
        if is_ready && !offers[0].task.blocked_by.is_empty() {
            offers.extend(queue(self, self.open_tickets()?)?);
            offers = mark_circles(offers);
        }
        Ok(offers.into_iter().next().map(|offer| offer.task))
    }

    fn update(&self, updates: &[UpdateRequest]) -> Result<Vec<UpdateResult>> {
        let apply = |UpdateRequest { id, event }: &_| writeback::apply(self, id, event);
        updates.iter().map(apply).collect()
    }
}

fn queue<T: Tracker>(tracker: &T, tickets: Vec<Ticket<T::Details>>) -> Result<Vec<Offer>> {
    // A ticket edited between two pages can appear on both.
    (tickets.into_iter().unique_by(|it| it.task.id.clone()))
        .filter(|ticket| matches!(ticket.stage, Stage::Ready | Stage::Closed))
        .map(|ticket| offer(tracker, ticket))
        .collect()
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

    /// The candidate with the stage's most preferred name, or else the first.
    pub fn preferred<'a, C>(
        &self,
        stage: Stage,
        candidates: &'a [C],
        name_of: impl Fn(&C) -> &str,
    ) -> Option<&'a C> {
        let names = match stage {
            Stage::InProgress => &self.in_progress,
            Stage::InReview => &self.in_review,
            Stage::Closed => &self.done,
            _ => &self.ready,
        };
        let named = |name| candidates.iter().find(|it| is_among(name_of(it), name));
        names.chunks(1).find_map(named).or(candidates.first())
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
