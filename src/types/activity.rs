//! What an agent CLI's own signals say that it is doing.

use std::fmt;

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Activity {
    Working,
    Waiting {
        since: Timestamp,
        why: Stop,
    },
    #[default]
    Unknown,
}

/// Why an agent has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stop {
    Finished,
    Failed,
    AsksPermission,
    AsksQuestion,
    Interrupted,
    Resumed,
}

impl Activity {
    pub fn stop(self) -> Option<Stop> {
        match self {
            Self::Waiting { why, .. } => Some(why),
            _ => None,
        }
    }

    pub fn stopped_at(self) -> Option<Timestamp> {
        match self {
            Self::Waiting { since, .. } => Some(since),
            _ => None,
        }
    }

    /// Whether a dialog is open, which a typed message's Enter would answer with its default.
    pub fn has_dialog(self) -> bool {
        matches!(self.stop(), Some(Stop::AsksPermission | Stop::AsksQuestion))
    }

    /// Whether its turn has ended with no person's doing.
    pub fn has_ended_turn(self) -> bool {
        matches!(self.stop(), Some(Stop::Finished | Stop::Failed))
    }
}

/// It follows the words "the agent".
impl fmt::Display for Stop {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Finished => "finished its turn",
            Self::Failed => "stopped on an error",
            Self::AsksPermission => "asks for permission",
            Self::AsksQuestion => "asks a question",
            Self::Interrupted => "was interrupted",
            Self::Resumed => "was resumed without a message",
        })
    }
}
