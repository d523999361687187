use std::fmt;

/// One difference between a v1 config and the config that replaces it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Renamed {
        key: String,
        to: String,
    },
    Dropped {
        key: String,
        reason: String,
    },
    /// Only running the file would give this value, so it is left out.
    Unevaluated {
        key: String,
        line: usize,
        expression: String,
    },
    /// Something that v1 did unasked, or that now behaves differently.
    Noted {
        key: String,
        note: String,
    },
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Renamed { key, to } => write!(formatter, "renamed  {key} → {to}"),
            Self::Dropped { key, reason } => write!(formatter, "dropped  {key}: {reason}"),
            Self::Unevaluated {
                key,
                line,
                expression,
            } => write!(
                formatter,
                "left out {key}: could not be evaluated, so set it by hand (line {line}: {expression})"
            ),
            Self::Noted { key, note } => write!(formatter, "note     {key}: {note}"),
        }
    }
}
