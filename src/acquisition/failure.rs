use std::time::Duration;

use crate::Problem;

/// Why a configured source or forge cannot be called at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error(
        "no bundle is called {kind}; {}`crew source list` shows them all",
        .nearest.as_ref().map(|nearest| format!("did you mean {nearest}? ")).unwrap_or_default()
    )]
    UnknownKind {
        kind: String,
        nearest: Option<String>,
    },
    #[error(transparent)]
    Bundle(Problem),
    #[error("the bundle {0} has no `list`, so it is no source; move it to `forges`")]
    NoSource(String),
    #[error("the bundle {0} has no forge commands; `crew source list` shows those that do")]
    NoForge(String),
    #[error("the bundle {kind} knows no host; set what its `forgeHosts` needs, {}, in the forge's \"environment\"", .templates.join(" or "))]
    NoHost {
        kind: String,
        templates: Vec<String>,
    },
}

/// A call that did not succeed. The message holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The process died, timed out or printed garbage. Otherwise it answered `ok: false`, was
    /// cancelled, or was never started.
    pub crashed: bool,
}

impl Failure {
    pub fn refusal(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            retry_after: None,
            crashed: false,
        }
    }

    pub(crate) fn crash(message: impl ToString) -> Self {
        Self {
            crashed: true,
            ..Self::refusal(message)
        }
    }
}
