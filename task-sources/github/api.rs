//! GitHub's REST API for issues, and the shapes of its replies.

use crew_bundle::Result;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::tracker::Named;
use crate::tracker::http::{Client, Token};

/// The full media type adds rendered text, which has the signed addresses of private images.
const HEADERS: &[(&str, &str)] = &[
    ("Accept", "application/vnd.github.full+json"),
    ("X-GitHub-Api-Version", "2022-11-28"),
];

/// How the login of an app ends.
pub const APP: &str = "[bot]";

#[derive(Deserialize)]
pub struct Issue {
    pub number: u64,
    pub node_id: String,
    pub updated_at: String,
    /// How many it has.
    pub comments: u64,
    pub body_html: Option<String>,
    pub title: String,
    pub body: Option<String>,
    pub state: State,
    pub html_url: String,
    pub repository_url: String,
    pub labels: Vec<Named>,
    pub assignees: Option<Vec<User>>,
    pub pull_request: Option<Value>,
    pub sub_issues_summary: Option<SubIssues>,
    pub issue_dependencies_summary: Option<Dependencies>,
}

/// Any other state is an error, since a closed issue has its workspace reaped and blocks nothing.
#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Open,
    Closed,
}

impl Issue {
    /// Where the issue is now, which differs from where it was asked for after a transfer.
    pub fn repository(&self) -> String {
        let mut segments = self.repository_url.rsplit('/');
        let (name, owner) = (segments.next(), segments.next());
        format!("{}/{}", owner.unwrap_or_default(), name.unwrap_or_default())
    }
}

#[derive(Deserialize)]
pub struct User {
    pub login: String,
    pub r#type: Option<String>,
}

#[derive(Deserialize)]
pub struct SubIssues {
    pub total: u64,
}

#[derive(Deserialize)]
pub struct Dependencies {
    /// How many of the blockers are open.
    pub blocked_by: Option<usize>,
    pub total_blocked_by: usize,
}

#[derive(Deserialize)]
pub struct IssueComment {
    pub id: u64,
    pub body: Option<String>,
    pub body_html: Option<String>,
    pub created_at: Timestamp,
    pub user: Option<User>,
}

pub struct Api(pub Client);

impl Api {
    pub fn connect() -> Result<Self> {
        let token = Token::find(&["GROUNDCREW_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"])?;
        let authorization = format!("Bearer {}", token.value);
        Client::new("GitHub", "GITHUB_API_URL", token, authorization, HEADERS).map(Self)
    }

    /// An address under a repository's issues.
    pub fn issues(&self, repository: &str, rest: &[&str], query: &[(&str, &str)]) -> Url {
        (self.0).in_repository(repository, &[&["issues"], rest].concat(), query)
    }

    pub fn login(&self) -> Result<String> {
        let reply = self.0.ask("GET", &self.0.url(&["user"], &[]), None)?;
        // An app's token has no user.
        if reply.status == 403 && reply.message().contains("integration") {
            return Ok(format!("{}{APP}", self.viewer()?.trim_end_matches(APP)));
        }
        let reply = self.0.require(reply, "say whose token this is")?;
        self.0.parse(reply.body).map(|user: User| user.login)
    }

    /// A repository that is no longer configured may be gone for good, so it need not be in reach.
    pub fn issue(
        &self,
        repository: &str,
        number: &str,
        is_configured: bool,
    ) -> Result<Option<Issue>> {
        let reply = self
            .0
            .ask("GET", &self.issues(repository, &[number], &[]), None)?;
        if reply.is_absent() {
            // GitHub answers for an issue that the token may not see as it does for one that never was.
            if reply.status == 404 && is_configured {
                let url = self.issues(repository, &[], &[("per_page", "1")]);
                self.0
                    .get(&url, &format!("list the issues of {repository}"))?;
            }
            return Ok(None);
        }
        let reply = self.0.require(reply, "read an issue")?;
        self.0.parse(reply.body).map(Some)
    }

    /// The name that a repository has now, as its issues give it. `None` if it shows no issue.
    pub fn current_name(&self, repository: &str) -> Result<Option<String>> {
        let url = self.issues(repository, &[], &[("state", "all"), ("per_page", "1")]);
        let reply = self.0.ask("GET", &url, None)?;
        if reply.is_absent() || reply.status == 403 {
            return Ok(None);
        }
        let reply = self
            .0
            .require(reply, &format!("list the issues of {repository}"))?;
        let issues: Vec<Issue> = self.0.parse(reply.body)?;
        Ok(issues.first().map(Issue::repository))
    }
}
