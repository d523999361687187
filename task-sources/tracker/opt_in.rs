//! Whether a ticket is still wanted when its claim arrives. A claim does not say whether a person
//! named the task, but crew reads a named task with `get`, so `get` leaves a record.

use crew_bundle::Result;
use crew_bundle::scratch::Store;
use jiff::{SignedDuration, Timestamp};

use super::{Ticket, Tracker};

/// For each ticket, its text's digest if it was not opted in, and when `get` read it.
pub const NAMED: Store = Store("named");
const LIFETIME: SignedDuration = SignedDuration::from_hours(1);

pub fn note_get<T: Tracker>(tracker: &T, ticket: &Ticket<T::Details>) -> Result<()> {
    let text = (!tracker.is_opted_in(ticket)?).then(|| ticket.text_digest());
    NAMED.write(&ticket.task.id, &(text, Timestamp::now()));
    Ok(())
}

/// Why a run that is not a follow-up may not take the ticket.
pub fn refusal<T: Tracker>(tracker: &T, ticket: &Ticket<T::Details>) -> Result<Option<String>> {
    let named = (NAMED.read::<(String, Timestamp)>(&ticket.task.id))
        .filter(|(_, at)| at.duration_until(Timestamp::now()).abs() < LIFETIME);
    Ok(match named {
        Some((text, _)) if text == ticket.text_digest() => None,
        _ if tracker.is_opted_in(ticket)? => None,
        Some(_) => Some(
            "it was edited after crew read it; check it, and name it to crew start again".into(),
        ),
        None => Some(format!(
            "it is not opted in any more; to run it, {} or name it to crew start",
            T::OPT_IN
        )),
    })
}
