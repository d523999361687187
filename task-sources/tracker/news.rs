//! The messages and descriptions of the started tickets that crew holds. What was read of each is
//! kept until the ticket's revision changes, so that a quiet poll asks about almost none of them.

use crew_bundle::Result;
use crew_bundle::scratch::Store;
use crew_protocol::{Listing, Message};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::authorship::{Provenance, provenance, withhold};
use super::history::History;
use super::trust::{Standing, Trust};
use super::{Comment, Ticket, Tracker, ownership};
use crate::tracker::clock::is_late;

pub const READINGS: Store = Store("conversations");
/// A revision does not change with a person's access, nor always with an edited comment. So each
/// poll also reads again this many tickets: those that it read longest ago.
const REREAD_EACH_POLL: usize = 2;
const WARNING_TIME: SignedDuration = SignedDuration::from_hours(72);

#[derive(Serialize, Deserialize)]
struct Reading {
    revision: String,
    at: Timestamp,
    history: History,
    messages: Vec<Message>,
    /// The recent comments that address crew and are not messages, each as its author and why.
    ignored: Vec<String>,
    /// The digest of the text that was judged, and the judgement.
    provenance: Option<(String, Provenance)>,
}

/// What follows `@crew`, if the text starts by addressing crew.
pub fn addressed(text: &str) -> Option<&str> {
    let (start, rest) = text.trim_start().split_at_checked("@crew".len())?;
    let is_longer = |rest: &str| rest.starts_with(char::is_alphanumeric);
    let is_another_name = is_longer(rest)
        || rest.starts_with(['-', '_', '/'])
        || rest.strip_prefix('.').is_some_and(is_longer);
    (start.eq_ignore_ascii_case("@crew") && !is_another_name)
        .then(|| rest.strip_prefix([':', ',']).unwrap_or(rest).trim())
}

pub fn message(comment: &Comment, text: &str) -> Message {
    Message {
        id: comment.id.clone(),
        author: comment.author.shown(),
        text: text.to_owned(),
        created_at: Some(comment.created_at),
    }
}

pub fn list<T: Tracker>(
    trust: &Trust<T>,
    tickets: Vec<Ticket<T::Details>>,
    listing: &mut Listing,
) -> Result<()> {
    let mut entries: Vec<_> = (tickets.into_iter())
        .map(|ticket| (READINGS.read::<Reading>(&ticket.task.id), ticket, None))
        .collect();
    let is_current =
        |reading: &Reading, ticket: &Ticket<T::Details>| reading.revision == ticket.revision;
    let (current, mut changed): (Vec<_>, Vec<_>) = (0..entries.len()).partition(|&index| {
        let (reading, ticket, _) = &entries[index];
        (reading.as_ref())
            .is_some_and(|it| is_current(it, ticket) && judgement(it, ticket).is_some())
    });
    let unjudged = (entries.iter())
        .filter(|(reading, ticket, _)| {
            reading
                .as_ref()
                .and_then(|it| judgement(it, ticket))
                .is_none()
        })
        .map(|(_, ticket, _)| ticket);
    match trust.tracker.prefetch_authorship(&unjudged.collect_vec()) {
        Err(error) if error.is_general => return Err(error),
        Err(error) => eprintln!("the held tickets' edits are read one by one: {error}"),
        Ok(()) => {}
    }
    // In a fixed order, one ticket that always times out would use up every poll's time.
    fastrand::shuffle(&mut changed);
    let oldest = (current.into_iter())
        .sorted_by_key(|&index| entries[index].0.as_ref().map(|reading| reading.at))
        .take(REREAD_EACH_POLL);
    let due: Vec<_> = changed
        .iter()
        .map(|index| (*index, false))
        .chain(oldest.map(|it| (it, true)))
        .collect();
    let mut unread = changed.len();
    for (index, is_routine) in due.into_iter().take_while(|_| !is_late()) {
        let (reading, ticket, failure) = &mut entries[index];
        unread -= usize::from(!is_routine);
        match refresh(trust, ticket, reading, is_routine) {
            Err(error) if error.is_general => return Err(error),
            refreshed => *failure = refreshed.err(),
        }
    }
    if unread > 0 {
        listing.warnings.push(format!(
            "{} was too slow to show the comments of {unread} started tickets; the next poll goes on with them",
            T::NAME
        ));
    }
    let machine = ownership::machine();
    for (reading, mut ticket, failure) in entries {
        let reading = reading.filter(|reading| is_current(reading, &ticket));
        let mut problems = tell(&mut ticket, reading, &machine);
        problems.extend(failure.map(|error| format!("its news may be late: {error}")));
        let id = &ticket.task.id;
        (listing.warnings).extend(problems.iter().map(|problem| format!("{id}: {problem}")));
        listing.tasks.push(ticket.task);
    }
    Ok(())
}

/// Gives the ticket's task its news, and returns what to warn of.
fn tell<Details>(
    ticket: &mut Ticket<Details>,
    reading: Option<Reading>,
    machine: &str,
) -> Vec<String> {
    ticket.task.started = true;
    let Some(reading) = reading else {
        withhold(ticket);
        return Vec::new();
    };
    let (mut problems, judged) = (Vec::new(), judgement(&reading, ticket).cloned());
    match judged {
        Some(Provenance::Trusted) => {}
        Some(Provenance::Accepted) => ticket.task.description = None,
        _ => withhold(ticket),
    }
    let is_own = ownership::is_own(&reading.history, &ownership::runs(&ticket.task.id), machine);
    if is_own != Some(true) {
        ticket.task.description = None;
        let winner =
            (reading.history.winner()).filter(|_| is_own.is_none() && !reading.messages.is_empty());
        problems.extend(winner.map(|claim| format!(
            "crew cannot tell whether run {} is this machine's, so its @crew comments wait; if it is, pass them on with crew resume",
            claim.run_id
        )));
        return problems;
    }
    if let Some(Provenance::Disputed(why)) = judged {
        problems.push(format!(
            "{why}, so the agent is not told of it; say what matters in an @crew comment"
        ));
    }
    if !reading.ignored.is_empty() {
        problems.push(format!(
            "@crew was ignored from {}; somebody trusted can repeat it",
            reading.ignored.join(", ")
        ));
    }
    ticket.task.messages = reading.messages;
    problems
}

fn judgement<'a, Details>(
    reading: &'a Reading,
    ticket: &Ticket<Details>,
) -> Option<&'a Provenance> {
    let (digest, provenance) = reading.provenance.as_ref()?;
    (*digest == ticket.text_digest()).then_some(provenance)
}

/// Each step is saved, so that a failure in the next one or a killed call does not lose it.
fn refresh<T: Tracker>(
    trust: &Trust<T>,
    ticket: &Ticket<T::Details>,
    slot: &mut Option<Reading>,
    is_routine: bool,
) -> Result<()> {
    if is_routine && let Some(reading) = slot {
        // A ticket whose comments keep failing must not take every turn.
        reading.at = Timestamp::now();
        READINGS.write(&ticket.task.id, reading);
    }
    if is_routine
        || slot
            .as_ref()
            .is_none_or(|it| it.revision != ticket.revision)
    {
        let mut reading = read(trust, ticket)?;
        // A dispute is judged again, since a label or a person's new access can end it.
        let earlier = slot.take().and_then(|reading| reading.provenance);
        reading.provenance = earlier.filter(|(_, it)| !matches!(it, Provenance::Disputed(_)));
        READINGS.write(&ticket.task.id, &reading);
        *slot = Some(reading);
    }
    if let Some(reading) = slot
        && judgement(reading, ticket).is_none()
    {
        let judged = match provenance(trust, ticket, reading.history.taken_at()) {
            Err(error) if error.is_permanent => {
                Provenance::Disputed(format!("crew cannot tell who wrote its text ({error})"))
            }
            judged => judged?,
        };
        reading.provenance = Some((ticket.text_digest(), judged));
        READINGS.write(&ticket.task.id, reading);
    }
    Ok(())
}

fn read<T: Tracker>(trust: &Trust<T>, ticket: &Ticket<T::Details>) -> Result<Reading> {
    let (at, comments) = (Timestamp::now(), trust.tracker.comments(ticket)?);
    let (mut messages, mut ignored) = (Vec::new(), Vec::new());
    for comment in &comments {
        let text = comment.text(T::MARKUP);
        let Some(text) = addressed(&text).filter(|text| !text.is_empty()) else {
            continue;
        };
        let name = comment.author.shown();
        match trust.of_comment(ticket, comment)? {
            Standing::Trusted => messages.push(message(comment, text)),
            _ if comment.created_at.duration_until(at) > WARNING_TIME => {}
            Standing::Untrusted => ignored.push(format!("{name} ({})", T::UNTRUSTED)),
            Standing::Unknown(why) => ignored.push(format!(
                "{name} (crew cannot tell whether to trust them: {why})"
            )),
        }
    }
    Ok(Reading {
        revision: ticket.revision.clone(),
        at,
        history: trust.history(ticket, &comments)?,
        messages,
        ignored: ignored.into_iter().unique().take(5).collect(),
        provenance: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_crews_own_name_at_the_start_addresses_it() {
        for text in [
            "@crew go",
            " @Crew, go\n",
            "@CREW:go",
            "@crew\n\ngo",
            "@crew\u{a0}go",
        ] {
            assert_eq!(addressed(text), Some("go"), "{text}");
        }
        for text in [
            "@crewman go",
            "@crew-bot go",
            "@crew/team go",
            "@crew.lead go",
            "> @crew go",
            "@creé",
        ] {
            assert_eq!(addressed(text), None, "{text}");
        }
    }
}
