//! The bundle's side of the protocol, so that a tracker's folder holds only what is its own.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use crew_protocol::{
    Brief, BriefRequest, GetRequest, ListRequest, Listing, Task, UpdateManyRequest, UpdateRequest,
    UpdateResult,
};
use regex_lite::Regex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub type Result<T> = std::result::Result<T, Error>;

/// A failed call, and the `error` of its reply. The message says what happened and the cure.
#[derive(Debug, Serialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{message}")]
pub struct Error {
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_milliseconds: Option<u64>,
    /// The tracker understood and said no, so asking again changes nothing until a person acts.
    #[serde(skip)]
    pub is_permanent: bool,
    /// Every other request would fail alike, so there is no use in going on to the next ticket.
    #[serde(skip)]
    pub is_general: bool,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            retry_after_milliseconds: None,
            is_permanent: false,
            is_general: false,
        }
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self {
            is_permanent: true,
            ..Self::new(message)
        }
    }

    pub fn general(message: impl Into<String>) -> Self {
        Self {
            is_general: true,
            ..Self::new(message)
        }
    }

    pub fn retry_after(mut self, milliseconds: u64) -> Self {
        self.retry_after_milliseconds = Some(milliseconds);
        self
    }
}

/// Why a task cannot start.
pub enum Wait {
    /// Nothing but these open tasks holds it, so crew may start it once they are delivered.
    Blockers {
        ids: Vec<String>,
        reason: String,
    },
    Other(String),
    /// Only the person can put it right, so it is also a warning.
    Mistake(String),
}

/// A task as its source offers it.
pub struct Offer {
    pub task: Task,
    /// What `list` should warn of.
    pub mistake: Option<String>,
}

impl Offer {
    /// The task, blocked if it waits and is not finished anyway.
    pub fn new(mut task: Task, wait: Option<Wait>) -> Self {
        let (reason, ids, mistake) = match wait.filter(|_| !task.terminal) {
            None => (None, Vec::new(), None),
            Some(Wait::Blockers { ids, reason }) => (Some(reason), ids, None),
            Some(Wait::Other(reason)) => (Some(reason), Vec::new(), None),
            Some(Wait::Mistake(reason)) => (Some(reason.clone()), Vec::new(), Some(reason)),
        };
        (task.blocked, task.blocked_reason, task.blocked_by) = (reason.is_some(), reason, ids);
        Self { task, mistake }
    }
}

pub trait Bundle: Sized {
    fn from_environment() -> Result<Self>;
    fn list(&self, lingering: &[String]) -> Result<Listing>;
    /// `None` only if the task is known to be gone.
    fn get(&self, request: &GetRequest) -> Result<Option<Task>>;
    /// One result for each update, in order.
    fn update(&self, updates: &[UpdateRequest]) -> Result<Vec<UpdateResult>>;
    /// Puts the task's attachments in `directory`.
    fn brief(&self, id: &str, directory: &Path) -> Result<Brief>;
}

/// The `data` of the reply to the request on stdin.
pub fn answer<B: Bundle>(command: &str) -> Result<Value> {
    match command {
        "list" => {
            let ListRequest { lingering } = request()?;
            Ok(json!(B::from_environment()?.list(&lingering)?))
        }
        "get" => Ok(json!({"task": B::from_environment()?.get(&request()?)?})),
        "brief" => {
            let BriefRequest { id, directory } = request()?;
            Ok(json!(B::from_environment()?.brief(&id, &directory)?))
        }
        "update" => {
            let update = request()?;
            Ok(json!(B::from_environment()?.update(&[update])?.first()))
        }
        "updateMany" => {
            let UpdateManyRequest { updates } = request()?;
            Ok(json!({"results": B::from_environment()?.update(&updates)?}))
        }
        _ => Err(Error::new(format!(
            "{command} is not a source command; use list, get, brief, update or updateMany"
        ))),
    }
}

/// A failure is a reply like any other, so the exit code only says whether it could be written.
pub fn reply(data: Result<Value>) -> ExitCode {
    let reply = match data {
        Ok(data) => json!({"ok": true, "data": data}),
        Err(error) => json!({"ok": false, "error": error}),
    };
    match io::Write::write_all(&mut io::stdout(), format!("{reply}\n").as_bytes()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

pub fn request<T: DeserializeOwned>() -> Result<T> {
    serde_json::from_reader(io::stdin().lock()).map_err(|cause| {
        Error::new(format!(
            "stdin does not hold a source protocol 1 request: {cause}"
        ))
    })
}

pub fn rejected(reason: impl Into<String>) -> UpdateResult {
    UpdateResult::Rejected {
        reason: Some(reason.into()),
    }
}

/// A blank variable counts as unset, which is how a manifest declares one with no default.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn setting(name: &str, meaning: &str) -> Result<String> {
    variable(name).ok_or_else(|| {
        Error::new(format!(
            "{name} is not set; set it to {meaning} in this source's \"environment\" in crew.config.jsonc"
        ))
    })
}

pub fn scratch() -> Result<PathBuf> {
    variable("GROUNDCREW_SOURCE_SCRATCH")
        .map(PathBuf::from)
        .ok_or_else(|| Error::new("GROUNDCREW_SOURCE_SCRATCH is not set; name a directory in it"))
}

/// For patterns written in crew, never for a user's.
pub fn pattern(text: &'static str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}
