//! Linear's GraphQL operations, the shapes of their replies, and its errors, which come in any status.

use crew_bundle::{Error, Result};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::tracker::http::{Client, Reply, Token};
use crate::tracker::{Named, every_page};

// Page sizes multiply into a query's complexity, which Linear caps at 10,000. Nested lists are kept
// short, and the rare longer one is read on its own.
macro_rules! with_issue_fields {
    ($operation:literal) => {
        concat!(
            $operation,
            " fragment fields on Issue { id identifier title description url priority archivedAt trashed state { name type }
              updatedAt team { id } assignee { isMe } comments(first: 1, orderBy: updatedAt) { nodes { id updatedAt } }
              children(first: 1) { nodes { id } }
              labels(first: 10) { pageInfo { hasNextPage endCursor } nodes { name } }
              inverseRelations(first: 5) { pageInfo { hasNextPage endCursor }
                nodes { type issue { identifier state { name type } } } } }"
        )
    };
}

pub const ISSUES: &str = with_issue_fields!(
    r#"query Issues($prefix: String!, $after: String) {
      issues(first: 50, after: $after, orderBy: createdAt, filter: {
        assignee: { isMe: { eq: true } }
        labels: { some: { name: { startsWithIgnoreCase: $prefix } } }
        state: { type: { in: ["unstarted"] } }
      }) { pageInfo { hasNextPage endCursor } nodes { ...fields } } }"#
);
pub const ISSUE: &str =
    with_issue_fields!("query Issue($id: String!) { issue(id: $id) { ...fields } }");
/// Held issues are read at every poll, so this leaves out what only the queue needs.
pub const HELD: &str = "query Held($filter: IssueFilter!, $after: String) {
    issues(first: 100, after: $after, includeArchived: true, filter: $filter) { pageInfo { hasNextPage endCursor }
      nodes { id identifier title description url priority archivedAt trashed state { name type }
        updatedAt team { id } comments(first: 1, orderBy: updatedAt) { nodes { id updatedAt } } } } }";
pub const LABELS: &str = "query Labels($id: String!, $after: String) { issue(id: $id) {
    labels(first: 100, after: $after) { pageInfo { hasNextPage endCursor } nodes { name } } } }";
pub const RELATIONS: &str = "query Relations($id: String!, $after: String) { issue(id: $id) {
    inverseRelations(first: 100, after: $after) { pageInfo { hasNextPage endCursor }
      nodes { type issue { identifier state { name type } } } } } }";
pub const STATES: &str = "query States($id: String!, $after: String) { issue(id: $id) { team {
    states(first: 100, after: $after) { pageInfo { hasNextPage endCursor } nodes { id name type position } } } } }";
pub const ADD_COMMENT: &str = "mutation AddComment($id: String!, $body: String!) {
    commentCreate(input: { issueId: $id, body: $body }) { success } }";
pub const DELETE_COMMENT: &str =
    "mutation DeleteComment($id: String!) { commentDelete(id: $id) { success } }";
pub const MOVE: &str = "mutation Move($id: String!, $state: String!) {
    issueUpdate(id: $id, input: { stateId: $state }) { success } }";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    pub nodes: Vec<T>,
    pub page_info: PageInfo,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            page_info: PageInfo::default(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageInfo {
    pub has_next_page: bool,
    end_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issue {
    pub id: String,
    pub identifier: String,
    pub title: String,
    pub description: Option<String>,
    pub url: String,
    pub priority: f64,
    pub archived_at: Option<Timestamp>,
    pub trashed: Option<bool>,
    pub state: State,
    pub updated_at: String,
    pub team: Team,
    /// Only the latest, since a comment need not change the issue's own time.
    pub comments: Nodes,
    #[serde(default)]
    pub assignee: Value,
    #[serde(default)]
    pub children: Nodes,
    #[serde(default)]
    pub labels: Page<Named>,
    #[serde(default)]
    pub inverse_relations: Page<Relation>,
}

#[derive(Deserialize)]
pub struct Team {
    pub id: String,
}

#[derive(Default, Deserialize)]
pub struct Nodes {
    pub nodes: Vec<Value>,
}

#[derive(Deserialize)]
pub struct State {
    pub name: String,
    pub r#type: String,
}

#[derive(Deserialize)]
pub struct TeamState {
    pub id: String,
    pub position: f64,
    #[serde(flatten)]
    pub state: State,
}

#[derive(Deserialize)]
pub struct Relation {
    pub r#type: String,
    pub issue: Related,
}

#[derive(Deserialize)]
pub struct Related {
    pub identifier: String,
    pub state: State,
}

pub struct Api(pub Client);

impl Api {
    pub fn connect() -> Result<Self> {
        let token = Token::find(&["GROUNDCREW_LINEAR_API_KEY", "LINEAR_API_KEY"])?;
        let scheme = if token.value.starts_with("lin_oauth_") {
            "Bearer "
        } else {
            ""
        };
        let authorization = format!("{scheme}{}", token.value);
        Client::new("Linear", "LINEAR_API_URL", token, authorization, &[]).map(Self)
    }

    pub fn issue(&self, id: &str) -> Result<Option<Issue>> {
        let reply = self.send(ISSUE, json!({"id": id}))?;
        if errors(&reply).any(is_absent) {
            return Ok(None);
        }
        self.data(reply, "read an issue", "/issue").map(Some)
    }

    /// Every node of the connection at `pointer`.
    pub fn all<T: DeserializeOwned>(
        &self,
        query: &str,
        mut variables: Value,
        pointer: &str,
    ) -> Result<Vec<T>> {
        let action = format!("list {}", pointer.rsplit('/').next().unwrap_or_default());
        every_page(|after| {
            variables["after"] = json!(after);
            let page: Page<T> =
                self.data(self.send(query, variables.clone())?, &action, pointer)?;
            let cursor = page.page_info.end_cursor.unwrap_or_default();
            Ok((page.nodes, page.page_info.has_next_page.then_some(cursor)))
        })
    }

    pub fn mutate(&self, mutation: &str, variables: Value, action: &str) -> Result<()> {
        let reply = self.send(mutation, variables)?;
        let payload = reply.body["data"]
            .as_object()
            .and_then(|data| data.values().next());
        if payload.is_some_and(|payload| payload["success"] == true)
            && errors(&reply).next().is_none()
        {
            return Ok(());
        }
        Err(self.failed(&reply, action))
    }

    fn failed(&self, reply: &Reply, action: &str) -> Error {
        let is_permanent = reply.status < 500 && errors(reply).any(is_permanent);
        self.0
            .failed(reply, action, &explanation(reply), is_permanent)
    }

    pub fn send(&self, query: &str, variables: Value) -> Result<Reply> {
        let body = json!({"query": query, "variables": variables});
        let reply = self.0.send("POST", &self.0.url(&[], &[]), Some(&body))?;
        let has_code = |code: &str| errors(&reply).any(|error| error["extensions"]["code"] == code);
        if has_code("RATELIMITED") {
            return Err(self.0.throttled(&reply, reset(&reply)));
        }
        if has_code("AUTHENTICATION_ERROR") {
            return Err(self.0.unauthorized());
        }
        Ok(reply)
    }

    pub fn data<T: DeserializeOwned>(
        &self,
        mut reply: Reply,
        action: &str,
        pointer: &str,
    ) -> Result<T> {
        if !reply.is_success() || errors(&reply).next().is_some() {
            return Err(self.failed(&reply, action));
        }
        let data = reply.body.pointer_mut(&format!("/data{pointer}"));
        self.0.parse(data.map(Value::take).unwrap_or_default())
    }
}

fn errors(reply: &Reply) -> impl Iterator<Item = &Value> {
    reply.body["errors"].as_array().into_iter().flatten()
}

fn is_absent(error: &Value) -> bool {
    (error["message"].as_str()).is_some_and(|message| message.starts_with("Entity not found"))
}

/// An error that is not known to last is retried, since that loses nothing.
fn is_permanent(error: &Value) -> bool {
    const CODES: [&str; 4] = [
        "FORBIDDEN",
        "FEATURE_NOT_ACCESSIBLE",
        "INPUT_ERROR",
        "INVALID_INPUT",
    ];
    is_absent(error)
        || CODES
            .iter()
            .any(|code| error["extensions"]["code"] == *code)
}

fn explanation(reply: &Reply) -> String {
    let messages = errors(reply).filter_map(|error| {
        (error["extensions"]["userPresentableMessage"].as_str()).or(error["message"].as_str())
    });
    messages.take(3).join("; ")
}

/// When every quota that has run out is refilled, in epoch milliseconds.
fn reset(reply: &Reply) -> Option<i64> {
    let number = |quota, part| reply.number(&format!("x-ratelimit-{quota}-{part}"));
    // One query can need up to 10,000 points, so that quota runs out before it reaches zero.
    let quotas = [
        ("endpoint-requests", 1),
        ("requests", 1),
        ("complexity", 10_000),
    ];
    let spent = (quotas.into_iter())
        .filter(|(quota, least)| number(*quota, "remaining").is_some_and(|left| left < *least));
    let latest = spent.filter_map(|(quota, _)| number(quota, "reset")).max();
    latest.or(number("endpoint-requests", "reset"))
}
