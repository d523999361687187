//! Answers `list` and `get`. A ticket that fails is held or warned of, and hides no other.

use std::collections::{HashMap, HashSet};

use crew_bundle::{Offer, Result, variable};
use crew_protocol::{GetRequest, Listing, Task};
use itertools::Itertools;

use super::authorship::{Provenance, provenance, withhold};
use super::offer::{mark_circles, offer};
use super::refusal::Refusal;
use super::trust::Trust;
use super::{Search, Stage, Ticket, Tracker, news, opt_in, ownership};
use crate::tracker::clock::is_late;

/// So few tickets are cheaper to read one by one than in a batch.
const FEW: usize = 3;

pub fn list<T: Tracker>(tracker: &T, lingering: &[String]) -> Result<Listing> {
    let (trust, mut listing) = (Trust::new(tracker), Listing::default());
    for (name, instead) in T::RETIRED
        .iter()
        .filter(|(name, _)| variable(name).is_some())
    {
        listing.warnings.push(format!(
            "{name} has no effect: {instead}. Remove it from this source's \"environment\""
        ));
    }
    listing.warnings.extend(Refusal::warnings());
    let Search {
        tickets,
        warnings,
        unreachable,
    } = tracker.search()?;
    listing.warnings.extend(warnings);
    let (queued, started): (Vec<_>, Vec<_>) = tickets.into_iter().partition(is_queued);
    let mut listed = HashSet::new();
    for Offer { task, mistake } in mark_circles(queue(&trust, queued)?) {
        let warning = mistake.map(|mistake| format!("{}: {mistake}", task.id));
        listing.warnings.extend(warning);
        listed.insert(task.id.clone());
        listing.tasks.push(task);
    }
    let is_reachable = |id: &str| !unreachable.iter().any(|start| id.starts_with(start));
    let ids = lingering
        .iter()
        .filter(|id| !listed.contains(*id) && is_reachable(id));
    let held = held(
        tracker,
        &ids.unique().collect_vec(),
        started,
        &mut listing.warnings,
    )?;
    // A ready ticket that the search did not find is not opted in, so it is nobody's work.
    let held = held
        .into_iter()
        .filter(|ticket| ticket.stage != Stage::Ready);
    let (closed, started): (Vec<_>, Vec<_>) = held.partition(|it| it.stage == Stage::Closed);
    news::list(&trust, started, &mut listing)?;
    for ticket in closed {
        listing.tasks.push(offer(&trust, ticket)?.task);
    }
    for store in [news::READINGS, ownership::RUNS, opt_in::NAMED] {
        store.prune(lingering);
    }
    Ok(listing)
}

pub fn get<T: Tracker>(tracker: &T, request: &GetRequest) -> Result<Option<Task>> {
    let Some(mut ticket) = tracker.ticket(&request.id)? else {
        return Ok(None);
    };
    let (trust, is_ready) = (Trust::new(tracker), ticket.stage == Stage::Ready);
    if is_ready && !request.is_takeover {
        opt_in::note_get(tracker, &ticket)?;
    } else if matches!(ticket.stage, Stage::InProgress | Stage::InReview) {
        let history = trust.read_history(&ticket);
        match history.and_then(|history| provenance(&trust, &ticket, history.taken_at())) {
            Ok(Provenance::Trusted | Provenance::Accepted) => {}
            Err(error) if !error.is_permanent => return Err(error),
            _ => withhold(&mut ticket),
        }
    }
    let mut offers = vec![offer(&trust, ticket)?];
    // Only the rest of the queue can show that its blockers lead back to it.
    if is_ready && !offers[0].task.blocked_by.is_empty() {
        offers.extend(queue(&trust, tracker.search()?.tickets)?);
        offers = mark_circles(offers);
    }
    Ok(offers.into_iter().next().map(|offer| offer.task))
}

fn is_queued<Details>(ticket: &Ticket<Details>) -> bool {
    matches!(ticket.stage, Stage::Ready | Stage::Closed)
}

fn queue<T: Tracker>(trust: &Trust<T>, tickets: Vec<Ticket<T::Details>>) -> Result<Vec<Offer>> {
    // A ticket edited between two pages can appear on both.
    let tickets = tickets.into_iter().unique_by(|it| it.task.id.clone());
    let tickets = tickets.filter(is_queued).collect_vec();
    trust
        .tracker
        .prefetch_authorship(&tickets.iter().collect_vec())?;
    tickets.into_iter().map(|it| offer(trust, it)).collect()
}

/// The tickets with these ids, of which the search has already found some.
fn held<T: Tracker>(
    tracker: &T,
    ids: &[&String],
    found: Vec<Ticket<T::Details>>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Ticket<T::Details>>> {
    let by_id = |ticket: Ticket<T::Details>| (ticket.task.id.clone(), ticket);
    let mut found: HashMap<_, _> = found.into_iter().map(by_id).collect();
    let missing = ids.iter().filter(|id| !found.contains_key(**id));
    let missing = missing.map(|id| id.as_str()).collect_vec();
    for batch in missing
        .chunks(100)
        .filter(|_| missing.len() > FEW && !is_late())
    {
        match tracker.tickets(batch) {
            Ok(tickets) => found.extend(tickets.into_iter().map(by_id)),
            Err(error) if error.is_general => return Err(error),
            Err(error) => eprintln!("the held tickets are read one by one: {error}"),
        }
    }
    let (mut tickets, mut unread) = (Vec::new(), 0);
    for &id in ids {
        match found.remove(id) {
            Some(ticket) => tickets.push(ticket),
            None if is_late() => unread += 1,
            None => match tracker.ticket(id) {
                Ok(ticket) => tickets.extend(ticket.map(|mut ticket| {
                    // A moved ticket has a new key, but crew holds it under the old one.
                    ticket.task.id.clone_from(id);
                    ticket
                })),
                Err(error) if error.is_general => return Err(error),
                Err(error) => warnings.push(format!(
                    "crew cannot tell whether {id} is closed or has news, so its workspace stays: {error}"
                )),
            },
        }
    }
    if unread > 0 {
        warnings.push(format!(
            "{} was too slow to show {unread} tickets that crew holds; crew will try again",
            T::NAME
        ));
    }
    Ok(tickets)
}
