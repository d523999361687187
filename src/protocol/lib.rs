//! Source protocol 1: the JSON that crew and a bundle exchange. Both sides share these types and
//! nothing else. Fields may be added, never renamed or retyped.

mod conversation;
mod forge;
mod usage;

use serde::{Deserialize, Deserializer, Serialize};

pub use conversation::{
    Attachment, Brief, BriefRequest, LARGEST_ATTACHMENT, MOST_ATTACHED_BYTES, MOST_ATTACHMENTS,
    Message, Omission,
};
pub use forge::{
    Check, CheckState, Description, InspectRequest, Inspection, MergeRequest, MergeResult,
    OpenRequest, Opened, PullRequestState, ReviewComment, ReviewState,
};
pub use usage::{Dollars, Usage, grouped};

pub const VERSION: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// The local id, without the source's name.
    pub id: String,
    pub title: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Higher first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<f64>,
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_false"
    )]
    pub blocked: bool,
    /// What a blocked task waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_reason: Option<String>,
    /// The local ids of the open tasks that block it. A task that is also blocked by anything else,
    /// such as a date, names none, because crew may start it once these are delivered.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub blocked_by: Vec<String>,
    /// The local ids of its blockers that are closed.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub closed_blockers: Vec<String>,
    /// An existing branch, which the task continues.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub repos: Vec<String>,
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_false"
    )]
    pub terminal: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// It has left the queue, and is listed only because crew holds it: for its messages, and so
    /// that crew notices a changed description.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_false"
    )]
    pub started: bool,
    /// Oldest first. They are listed again at each poll, and crew delivers each once.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub messages: Vec<Message>,
    /// Whether the source's `brief` may have anything for it.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_false"
    )]
    pub has_brief: bool,
}

impl Task {
    /// The names of its fields in JSON.
    pub const FIELDS: [&str; 16] = [
        "id",
        "title",
        "description",
        "priority",
        "blocked",
        "blockedReason",
        "blockedBy",
        "closedBlockers",
        "branch",
        "agent",
        "repos",
        "terminal",
        "url",
        "started",
        "messages",
        "hasBrief",
    ];
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Artifact {
    /// An open set: `pr`, `branch`, `document`, `file`, `ticket` and so on.
    pub kind: String,
    pub locator: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// It is a pull request that crew keeps, and not the agent's word.
    #[serde(default, skip_serializing_if = "is_false")]
    pub by_crew: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub enum Outcome {
    Delivered,
    Failed,
    Stopped,
}

/// Why a run ended before any agent worked on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub enum Reason {
    Launch,
    Provision,
    Interrupted,
}

/// The commands that crew ran on one commit of one repo.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct Verification {
    pub repo: String,
    pub commit: String,
    pub commands: Vec<VerifiedCommand>,
}

impl Verification {
    pub fn passed(&self) -> bool {
        !self.commands.is_empty() && self.commands.iter().all(|command| command.exit_code == 0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(debug_assertions, derive(schemars::JsonSchema))]
pub struct VerifiedCommand {
    pub command: String,
    pub exit_code: i32,
}

/// A writeback. A crash can repeat one, so each names its run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "lowercase",
    rename_all_fields = "camelCase"
)]
pub enum Event {
    Claimed {
        run_id: String,
        #[serde(default, skip_serializing_if = "is_false")]
        follow_up: bool,
    },
    Progress {
        run_id: String,
        note: String,
    },
    Completed {
        run_id: String,
        outcome: Outcome,
        #[serde(default)]
        artifacts: Vec<Artifact>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        message: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<Reason>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        verification: Vec<Verification>,
        /// A person's reason for delivering without passing verification.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        waiver: Option<String>,
        /// What the agent's CLI had reported when the run completed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        usage: Option<Usage>,
    },
    /// All of the run's work is on its default branches. Only a bundle that asks for it gets it.
    Landed {
        run_id: String,
        #[serde(default)]
        commits: Vec<LandedCommit>,
    },
}

/// The commit of a repo's default branch that has a task's work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LandedCommit {
    pub repo: String,
    pub branch: String,
    pub commit: String,
}

impl Event {
    pub fn run_id(&self) -> &str {
        match self {
            Self::Claimed { run_id, .. }
            | Self::Progress { run_id, .. }
            | Self::Completed { run_id, .. }
            | Self::Landed { run_id, .. } => run_id,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListRequest {
    /// Local ids that crew still holds, so that the source lists those that are now terminal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lingering: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Listing {
    pub tasks: Vec<Task>,
    /// The source's own warnings, to which crew adds the tasks that it skipped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GetRequest {
    pub id: String,
    /// No person has named the task: crew may take it over from a silent machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_takeover: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdateRequest {
    pub id: String,
    pub event: Event,
}

/// For the optional `updateMany`, which answers with one result for each, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdateManyRequest {
    pub updates: Vec<UpdateRequest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "lowercase")]
pub enum UpdateResult {
    Ok,
    Rejected {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
}

fn is_false(value: &bool) -> bool {
    !value
}

/// Bundles written with `jq` send `null` for what they leave out.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_field_of_a_task_is_listed() {
        let (text, list) = (Some(String::new()), vec![String::new()]);
        let full = json!(Task {
            id: String::new(),
            title: String::new(),
            description: text.clone(),
            priority: Some(1.0),
            blocked: true,
            blocked_reason: text.clone(),
            blocked_by: list.clone(),
            closed_blockers: list.clone(),
            branch: text.clone(),
            agent: text.clone(),
            repos: list,
            terminal: true,
            url: text,
            started: true,
            messages: vec![Message::default()],
            has_brief: true,
        });
        assert_eq!(
            Vec::from_iter(full.as_object().unwrap().keys()),
            Task::FIELDS
        );
    }

    #[test]
    fn absent_values_are_omitted_and_nulls_are_read_as_absent() {
        let task: Task = serde_json::from_value(
            json!({"id": "1", "title": "t", "repos": null, "blocked": null, "agent": null}),
        )
        .unwrap();
        assert_eq!(json!(task), json!({"id": "1", "title": "t"}));
        let claim = Event::Claimed {
            run_id: "r_00000000".into(),
            follow_up: false,
        };
        assert_eq!(
            json!(claim),
            json!({"type": "claimed", "runId": "r_00000000"})
        );
    }
}
