//! Gitea's API for issues, and the shapes of its replies.

use crew_bundle::Result;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::tracker::Named;
use crate::tracker::http::{Client, Token};

/// Gitea ignores `per_page`, and by default gives no more than this.
pub const PAGE: (&str, &str) = ("limit", "50");

#[derive(Deserialize)]
pub struct Issue {
    #[serde(flatten)]
    pub post: Post,
    pub number: u64,
    pub title: String,
    pub state: State,
    pub html_url: String,
    pub updated_at: String,
    /// How many it has.
    pub comments: u64,
    pub labels: Vec<Named>,
    pub assignees: Option<Vec<User>>,
    pub pull_request: Option<Value>,
    pub repository: Repository,
}

/// What an issue and a comment both have.
#[derive(Deserialize)]
pub struct Post {
    pub id: u64,
    pub body: String,
    pub created_at: Timestamp,
    pub user: Option<User>,
    /// Set if it was imported, under the account of whoever did that.
    #[serde(default)]
    pub original_author: String,
    pub assets: Option<Vec<Asset>>,
}

/// Any other state is an error, since a closed issue has its workspace reaped and blocks nothing.
#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Open,
    Closed,
}

/// The token may not see its repository if that is missing.
#[derive(Deserialize)]
pub struct Blocker {
    pub number: u64,
    pub state: State,
    pub repository: Option<Repository>,
}

#[derive(Deserialize)]
pub struct Repository {
    pub full_name: String,
}

#[derive(Deserialize)]
pub struct User {
    pub login: String,
}

#[derive(Deserialize)]
pub struct Label {
    pub id: u64,
    pub name: String,
}

#[derive(Clone, Deserialize)]
pub struct Asset {
    pub name: String,
    pub uuid: String,
    pub browser_download_url: String,
}

pub fn connect() -> Result<Client> {
    let token = Token::find(&["GITEA_TOKEN"])?;
    let authorization = format!("token {}", token.value);
    let headers = &[("Accept", "application/json")];
    Ok(Client::new("Gitea", "GITEA_URL", token, authorization, headers)?.under(&["api", "v1"]))
}
