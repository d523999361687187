//! Whether a ticket may start, and what it waits for if not.

use std::collections::{HashMap, HashSet};

use super::authorship::{dispute, withhold};
use super::trust::Trust;
use super::{Blockers, Stage, Ticket, Tracker, branch};
use crew_bundle::{Offer, Result, Wait};

pub fn offer<T: Tracker>(trust: &Trust<T>, mut ticket: Ticket<T::Details>) -> Result<Offer> {
    if ticket.stage == Stage::Closed {
        // Nobody has checked who last edited it, and no agent needs it.
        (ticket.task.terminal, ticket.task.description) = (true, None);
        return Ok(Offer::new(ticket.task, None));
    }
    let objection = match (ticket.stage == Stage::Ready).then(|| dispute(trust, &ticket)) {
        Some(Err(error)) if !error.is_general => {
            Some(format!("crew cannot tell who wrote its text: {error}"))
        }
        disputed => disputed.transpose()?.flatten(),
    };
    if let Some(reason) = objection {
        withhold(&mut ticket);
        return Ok(Offer::new(ticket.task, Some(Wait::Mistake(reason))));
    }
    let Blockers {
        open,
        closed,
        has_hidden,
    } = match trust.tracker.blockers(&ticket) {
        Err(error) if !error.is_general => {
            let reason = format!("crew cannot tell whether its blockers are closed: {error}");
            return Ok(Offer::new(ticket.task, Some(Wait::Mistake(reason))));
        }
        blockers => blockers?,
    };
    let branch = branch::designated(ticket.task.description.as_deref().unwrap_or_default());
    ticket.task.closed_blockers = closed;
    ticket.task.branch = branch.clone().unwrap_or_default();
    let wait = if ticket.is_parent {
        Some(Wait::Other(
            "it is a parent, so only its children run".into(),
        ))
    } else if let Err(mistake) = branch {
        Some(Wait::Mistake(mistake))
    } else if has_hidden {
        let hidden = "an issue that this token cannot see".to_owned();
        Some(Wait::Other(reason(&[open, vec![hidden]].concat())))
    } else if open.is_empty() {
        None
    } else if ticket.stage == Stage::Backlog {
        Some(Wait::Other(reason(&open)))
    } else {
        Some(Wait::Blockers {
            reason: reason(&open),
            ids: open,
        })
    };
    Ok(Offer::new(ticket.task, wait))
}

fn reason(blockers: &[String]) -> String {
    format!("it is blocked by {}", blockers.join(", "))
}

/// Tickets that wait for each other name no blockers, since none of them can go first.
pub fn mark_circles(offers: Vec<Offer>) -> Vec<Offer> {
    let blockers: HashMap<_, _> = (offers.iter())
        .map(|Offer { task, .. }| (task.id.clone(), task.blocked_by.clone()))
        .collect();
    let mark = |offer: Offer| {
        if !waits_for_itself(&offer.task.id, &blockers) {
            return offer;
        }
        let reason = format!(
            "{}, which leads back to it in a circle; remove one link from that circle",
            reason(&offer.task.blocked_by)
        );
        Offer::new(offer.task, Some(Wait::Mistake(reason)))
    };
    offers.into_iter().map(mark).collect()
}

fn waits_for_itself(id: &str, blockers: &HashMap<String, Vec<String>>) -> bool {
    let (mut seen, mut pending) = (HashSet::new(), vec![id]);
    while let Some(next) = pending.pop() {
        let awaited = blockers.get(next).into_iter().flatten().map(String::as_str);
        pending.extend(awaited.filter(|blocker| seen.insert(*blocker)));
    }
    seen.contains(id)
}
