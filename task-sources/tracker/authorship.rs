//! Whether somebody trusted has written a ticket's text, or has accepted it as it now stands.

use crew_bundle::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::trust::{Author, Standing, Trust};
use super::{Ticket, Tracker};

pub struct Act {
    pub at: Timestamp,
    pub by: Author,
}

#[derive(Default)]
pub struct Authorship {
    pub creator: Author,
    pub edits: Vec<Act>,
    /// When the label that opts in was added, on a tracker where strangers write tickets.
    pub labellings: Option<Vec<Act>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Provenance {
    /// Somebody trusted made the last edit.
    Trusted,
    /// Somebody else did, but the ticket has been labelled or claimed since.
    Accepted,
    /// Nobody trusted has accepted it, for this reason.
    Disputed(String),
}

/// `claimed` is when a run took the ticket from the queue, with the text that it had then.
pub fn provenance<T: Tracker>(
    trust: &Trust<T>,
    ticket: &Ticket<T::Details>,
    claimed: Option<Timestamp>,
) -> Result<Provenance> {
    // Where a label accepts the text, a claim must not accept an edit made while it was under way.
    let claimed = claimed.filter(|_| !(T::HAS_STRANGERS && ticket.is_opted_in == Some(true)));
    let authorship = trust.tracker.authorship(ticket)?;
    judge(&authorship, claimed, |author| {
        trust.standing(ticket, author)
    })
}

/// Why a ticket in the queue must not start.
pub fn dispute<T: Tracker>(
    trust: &Trust<T>,
    ticket: &Ticket<T::Details>,
) -> Result<Option<String>> {
    if !T::HAS_STRANGERS || ticket.is_opted_in != Some(true) {
        return Ok(None);
    }
    Ok(match provenance(trust, ticket, None)? {
        Provenance::Disputed(why) => Some(format!(
            "{why}; to release it, somebody with write access must {}",
            T::RELEASE
        )),
        _ => None,
    })
}

/// Takes the text out of a ticket, and all that was read from it.
pub fn withhold<Details>(ticket: &mut Ticket<Details>) {
    let task = &mut ticket.task;
    (task.title, task.description, task.repos) = (task.id.clone(), None, Vec::new());
}

fn judge(
    authorship: &Authorship,
    claimed: Option<Timestamp>,
    standing: impl Fn(&Author) -> Result<Standing>,
) -> Result<Provenance> {
    let Authorship {
        creator,
        edits,
        labellings,
    } = authorship;
    let mut accepted = claimed;
    // An issue template adds its labels in the name of whoever opens the issue.
    for labelling in labellings.iter().flatten() {
        if Some(labelling.at) > accepted && standing(&labelling.by)? == Standing::Trusted {
            accepted = Some(labelling.at);
        }
    }
    let unaccepted = (edits.iter().filter(|edit| Some(edit.at) >= accepted))
        .map(|edit| ("edited", &edit.by))
        .chain((accepted.is_none() && labellings.is_some()).then_some(("written", creator)));
    for (verb, author) in unaccepted {
        let who = match standing(author)? {
            Standing::Trusted => continue,
            Standing::Untrusted => "who is not trusted".to_owned(),
            Standing::Unknown(why) => {
                format!("of whom crew cannot tell whether to trust them ({why})")
            }
        };
        return Ok(Provenance::Disputed(format!(
            "its text was {verb} by {}, {who}",
            author.shown()
        )));
    }
    let last = edits.iter().max_by_key(|edit| edit.at);
    Ok(match standing(last.map_or(creator, |edit| &edit.by))? {
        Standing::Trusted => Provenance::Trusted,
        _ => Provenance::Accepted,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is an act and its second: `e` edits and `l` labels, in capitals if trusted.
    fn check(acts: &str, claimed: Option<i64>) -> Provenance {
        let time = |second| Timestamp::from_second(second).unwrap();
        let of_kind = |kind: &str| {
            let words = acts
                .split(' ')
                .filter(|word| word[..1].eq_ignore_ascii_case(kind));
            let act = |word: &str| Act {
                at: time(word[1..].parse().unwrap()),
                by: Author {
                    is_own: word.starts_with(char::is_uppercase),
                    ..Author::default()
                },
            };
            words.map(act).collect()
        };
        let authorship = Authorship {
            creator: Author::default(),
            edits: of_kind("e"),
            labellings: Some(of_kind("l")),
        };
        let standing = |author: &Author| {
            Ok(if author.is_own {
                Standing::Trusted
            } else {
                Standing::Untrusted
            })
        };
        judge(&authorship, claimed.map(time), standing).unwrap()
    }

    #[test]
    fn a_strangers_text_needs_a_later_label_or_claim() {
        for acts in ["l1", "l1 E2", "L1 e1", "L1 e2 E3", "L1 e2 l3"] {
            assert!(
                matches!(check(acts, None), Provenance::Disputed(_)),
                "{acts}"
            );
        }
        assert_eq!(check("L1 e2 L3", None), Provenance::Accepted);
        assert_eq!(check("e1", Some(2)), Provenance::Accepted);
        assert_eq!(check("e1 L2 E3", None), Provenance::Trusted);
    }
}
