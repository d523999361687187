//! What the `github` and `gitea` forges share. A forge's folder gives its dialect as a [`Forge`]; what a
//! pull request says, whose words count and how a merge is awaited are decided once, here.

pub mod checks;
mod description;
pub mod reviews;

use std::time::Duration;

use crew_bundle::{Error, Result, request};
use crew_protocol::{
    Check, InspectRequest, Inspection, MergeRequest, MergeResult, OpenRequest, Opened,
    PullRequestState,
};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::tracker::http::{Client, Reply};
use crate::tracker::labelled::is_repository;
use reviews::{Remark, Review};

/// After a push, a forge takes a moment to find out whether it can merge.
const MERGE_TRIES: usize = 30;
const MERGE_PAUSE: Duration = Duration::from_millis(500);
/// Both forges refuse a title of more than 255 characters.
const TITLE_LENGTH: usize = 250;

pub trait Forge {
    /// The variable that lists the bots whose comments count.
    const BOTS: &'static str;

    fn client() -> Result<Client>;
    fn may_write(repository: &Repository, login: &str) -> Result<bool> {
        repository.client.may_write(&repository.name, login)
    }
    /// The repository's pull requests that may be from this branch, newest first.
    fn candidates(repository: &Repository, branch: &str) -> Result<Vec<Pull>>;
    fn head(_: &Repository, pull: &Pull) -> Result<String> {
        Ok(pull.head.sha.clone())
    }
    fn line_comments(
        repository: &Repository,
        pull: &Pull,
        reviews: &[Review],
    ) -> Result<Vec<Remark>>;
    fn checks(repository: &Repository, commit: &str) -> Result<Vec<Check>>;
    fn merge(repository: &Repository, request: &MergeRequest) -> Result<Reply>;
}

pub struct Repository {
    pub client: Client,
    /// As `owner/name`.
    pub name: String,
}

/// A pull request, as both forges send it.
#[derive(Deserialize)]
pub struct Pull {
    pub number: u64,
    html_url: String,
    state: String,
    body: Option<String>,
    merged_at: Option<String>,
    closed_at: Option<jiff::Timestamp>,
    merge_commit_sha: Option<String>,
    /// It is null while GitHub works it out.
    mergeable: Option<bool>,
    pub head: Side,
    base: Side,
}

#[derive(Deserialize)]
pub struct Side {
    r#ref: String,
    /// Gitea has the branch's name here even after its deletion.
    label: Option<String>,
    #[serde(default)]
    pub sha: String,
    repo: Option<Origin>,
}

#[derive(Deserialize, PartialEq)]
struct Origin {
    full_name: String,
}

impl Pull {
    pub fn state(&self) -> PullRequestState {
        match (&self.merged_at, self.state.as_str()) {
            (Some(_), _) => PullRequestState::Merged,
            (None, "open") => PullRequestState::Open,
            (None, _) => PullRequestState::Closed,
        }
    }

    /// Anybody can open one from a fork's branch of the same name.
    pub fn is_from(&self, branch: &str) -> bool {
        self.head.repo == self.base.repo
            && (self.head.r#ref == branch || self.head.label.as_deref() == Some(branch))
    }

    /// Until the merge, GitHub has a trial commit there.
    fn merge_commit(&self) -> Option<String> {
        self.merged_at.as_ref().and(self.merge_commit_sha.clone())
    }
}

impl Repository {
    /// `path` begins with a directory if the site is served under one.
    fn connect<F: Forge>(path: &str) -> Result<Self> {
        let segments = Vec::from_iter(path.split('/'));
        let name = segments[segments.len().saturating_sub(2)..].join("/");
        if !is_repository(&name) {
            return Err(Error::new(format!(
                "the remote's address must end in owner/name, and it ends in {path}; correct it with `git remote set-url`"
            )));
        }
        let client = F::client()?.conditional();
        Ok(Self { client, name })
    }

    pub fn url(&self, rest: &[&str], query: &[(&str, &str)]) -> Url {
        self.client.in_repository(&self.name, rest, query)
    }

    pub fn pull_url(&self, number: u64, rest: &[&str]) -> Url {
        self.url(&[&["pulls", &number.to_string()], rest].concat(), &[])
    }

    fn pull(&self, number: u64) -> Result<Pull> {
        let action = format!("read pull request {number} of {}", self.name);
        let reply = self.client.get(&self.pull_url(number, &[]), &action)?;
        self.client.parse(reply.body)
    }

    /// The one with this number, or else the branch's open one, or else its latest.
    fn find<F: Forge>(&self, branch: &str, number: Option<u64>) -> Result<Option<Pull>> {
        if let Some(number) = number {
            return self.pull(number).map(Some);
        }
        let candidates = F::candidates(self, branch)?.into_iter();
        let own = candidates.filter(|it| it.is_from(branch));
        let found = own.min_by_key(|it| it.state() != PullRequestState::Open);
        // A list leaves out whether it can be merged.
        found.map(|it| self.pull(it.number)).transpose()
    }
}

/// The `data` of the reply to the request on stdin, or `None` if this is no forge command.
pub fn answer<F: Forge>(command: &str) -> Option<Result<Value>> {
    Some(match command {
        "inspectPullRequest" => request()
            .and_then(inspect::<F>)
            .map(|it| json!({"pullRequest": it})),
        "openPullRequest" => request().and_then(open::<F>).map(|it| json!(it)),
        "mergePullRequest" => request().and_then(merge::<F>).map(|it| json!(it)),
        _ => return None,
    })
}

fn inspect<F: Forge>(request: InspectRequest) -> Result<Option<Inspection>> {
    let repository = Repository::connect::<F>(&request.repository)?;
    let Some(pull) = repository.find::<F>(&request.branch, request.number)? else {
        return Ok(None);
    };
    let mut inspection = Inspection {
        number: pull.number,
        url: pull.html_url.clone(),
        state: pull.state(),
        base: pull.base.r#ref.clone(),
        head: F::head(&repository, &pull)?,
        merge_commit: pull.merge_commit(),
        closed_at: pull.closed_at,
        ..Inspection::default()
    };
    if inspection.state == PullRequestState::Open {
        inspection.may_conflict = pull.mergeable == Some(false);
        inspection.checks = F::checks(&repository, &inspection.head)?;
        reviews::read::<F>(&repository, &pull, &mut inspection)?;
    }
    Ok(Some(inspection))
}

fn open<F: Forge>(request: OpenRequest) -> Result<Opened> {
    let repository = Repository::connect::<F>(&request.repository)?;
    let client = &repository.client;
    let body = |old: &str| (request.description.as_ref()).map(|it| description::place(it, old));
    let pull = match repository.find::<F>(&request.branch, request.number)? {
        Some(pull) if pull.state() == PullRequestState::Open => {
            let old = pull.body.as_deref().unwrap_or_default();
            let body = body(old).filter(|new| new != old);
            let base = Some(request.base.clone()).filter(|base| *base != pull.base.r#ref);
            let fields = [("body", body), ("base", base)].into_iter();
            let changes = Vec::from_iter(fields.filter_map(|(name, value)| Some((name, value?))));
            if !changes.is_empty() {
                let url = repository.pull_url(pull.number, &[]);
                client.patch(&url, &Value::from_iter(changes), "update a pull request")?;
            }
            pull
        }
        // It was closed a moment ago, as the next inspection will show.
        Some(pull) if request.number.is_some() => pull,
        _ => {
            let new = json!({
                "title": String::from_iter(request.title.chars().take(TITLE_LENGTH)),
                "head": request.branch,
                "base": request.base,
                "body": body("").unwrap_or_default(),
            });
            let url = repository.url(&["pulls"], &[]);
            client.parse(client.post(&url, &new, "open a pull request")?)?
        }
    };
    Ok(Opened {
        number: pull.number,
        url: pull.html_url,
    })
}

fn merge<F: Forge>(request: MergeRequest) -> Result<MergeResult> {
    let repository = Repository::connect::<F>(&request.repository)?;
    let mut tries_left = MERGE_TRIES;
    loop {
        tries_left -= 1;
        let pull = repository.pull(request.number)?;
        if pull.base.r#ref != request.base {
            let reason = format!("it targets {} now", pull.base.r#ref);
            return Ok(MergeResult::Rejected { reason });
        }
        if let Some(commit) = pull.merge_commit() {
            if F::head(&repository, &pull)? != request.commit {
                let reason = "it has been merged with another commit as its last".into();
                return Ok(MergeResult::Rejected { reason });
            }
            return Ok(MergeResult::Merged { commit });
        }
        if tries_left == 0 || (pull.mergeable == Some(true) && pull.head.sha == request.commit) {
            let reply = F::merge(&repository, &request)?;
            let is_refusal = [405, 409, 422].contains(&reply.status) && reply.body.is_object();
            if !is_refusal {
                let reply = repository.client.require(reply, "merge a pull request")?;
                // Gitea does not say what it has made.
                let commit = match reply.body["sha"].as_str() {
                    Some(commit) => Some(commit.to_owned()),
                    None => repository.pull(request.number)?.merge_commit(),
                };
                let unsure = "the merge was accepted but does not show yet; crew will look again";
                let commit = commit.ok_or_else(|| Error::new(unsure))?;
                return Ok(MergeResult::Merged { commit });
            }
            // Both forges end a refusal that will pass with the advice to try again.
            if tries_left == 0 || !reply.message().contains("again") {
                let reason = reply.message().to_owned();
                return Ok(MergeResult::Rejected { reason });
            }
        }
        std::thread::sleep(MERGE_PAUSE);
    }
}
