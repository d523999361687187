//! Whose words may reach an agent, and whose marks count.

use std::cell::RefCell;
use std::collections::HashMap;

use super::history::{History, mark_of};
use super::{Comment, Ticket, Tracker};
use crew_bundle::Result;
use crew_bundle::markdown::visible_line;

#[derive(Clone, Default)]
pub struct Author {
    pub name: String,
    /// What the tracker is asked about. `None` for an app, a customer, or an account that is gone.
    pub person: Option<String>,
    /// It is the token's own account, which may be an app.
    pub is_own: bool,
}

impl Author {
    pub fn shown(&self) -> String {
        match visible_line(&self.name) {
            name if name.is_empty() => "an unknown account".to_owned(),
            name => format!("{name:.60}"),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Standing {
    Trusted,
    Untrusted,
    /// The tracker refuses to say, for this reason.
    Unknown(String),
}

/// Asks the tracker about each person once in a call.
pub struct Trust<'a, T> {
    pub tracker: &'a T,
    known: RefCell<HashMap<(String, String), Standing>>,
}

impl<'a, T: Tracker> Trust<'a, T> {
    pub fn new(tracker: &'a T) -> Self {
        Self {
            tracker,
            known: RefCell::default(),
        }
    }

    pub fn standing(&self, ticket: &Ticket<T::Details>, author: &Author) -> Result<Standing> {
        let person = match &author.person {
            None => return Ok(Standing::Untrusted),
            Some(_) if author.is_own => return Ok(Standing::Trusted),
            Some(person) => person,
        };
        let key = (ticket.group.clone(), person.clone());
        if let Some(standing) = self.known.borrow().get(&key) {
            return Ok(standing.clone());
        }
        let standing = match self.tracker.is_trusted(&ticket.group, person) {
            Ok(true) => Standing::Trusted,
            Ok(false) => Standing::Untrusted,
            Err(error) if error.is_permanent => Standing::Unknown(error.to_string()),
            Err(error) => return Err(error),
        };
        self.known.borrow_mut().insert(key, standing.clone());
        Ok(standing)
    }

    /// Words count only if both their author and whoever last edited them are trusted.
    pub fn of_comment(&self, ticket: &Ticket<T::Details>, comment: &Comment) -> Result<Standing> {
        match (self.standing(ticket, &comment.author)?, &comment.editor) {
            (Standing::Trusted, Some(editor)) => self.standing(ticket, editor),
            (standing, _) => Ok(standing),
        }
    }

    pub fn is_from_a_crew(&self, ticket: &Ticket<T::Details>, comment: &Comment) -> Result<bool> {
        Ok(mark_of(&comment.body).is_some()
            && (comment.author.is_own || self.of_comment(ticket, comment)? == Standing::Trusted))
    }

    pub fn history(&self, ticket: &Ticket<T::Details>, comments: &[Comment]) -> Result<History> {
        let mut history = History::default();
        for comment in comments {
            if self.is_from_a_crew(ticket, comment)? {
                history.add(comment);
            }
        }
        Ok(history)
    }

    pub fn read_history(&self, ticket: &Ticket<T::Details>) -> Result<History> {
        self.history(ticket, &self.tracker.comments(ticket)?)
    }
}
