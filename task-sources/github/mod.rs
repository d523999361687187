//! The `github` bundle: issues in the configured repositories that are assigned to me and carry an
//! `agent-<profile>` label. An issue is only open or closed, so two more labels hold its stage.

mod api;

use std::cell::OnceCell;

use crew_protocol::Task;
use serde_json::json;
use url::Url;

use crate::bundle::{Error, Result, setting};
use crate::priority;
use crate::tracker::note::Note;
use crate::tracker::{self, Blockers, Comment, Stage, Ticket, Tracker, is_among, repositories};
use api::{Api, Issue, IssueComment, State, User};

pub struct GitHub {
    api: Api,
    repositories: Vec<String>,
    label_prefix: String,
    in_progress: String,
    in_review: String,
    login: OnceCell<String>,
    /// What GitHub now calls each of `repositories`.
    current_names: OnceCell<Vec<Option<String>>>,
}

impl GitHub {
    fn login(&self) -> Result<&str> {
        if let Some(login) = self.login.get() {
            return Ok(login);
        }
        let login = self.api.login()?;
        Ok(self.login.get_or_init(|| login))
    }

    fn configured(&self, repository: &str) -> Option<&str> {
        let mut names = self.repositories.iter().map(String::as_str);
        names.find(|name| name.eq_ignore_ascii_case(repository))
    }

    /// The id that a listing gives the issue. Its repository may be configured under a former name.
    fn listed_id(&self, issue: &Issue) -> Result<String> {
        let repository = issue.repository();
        let configured = match self.configured(&repository) {
            Some(name) => Some(name),
            None => (self.repositories.iter().zip(self.current_names()?))
                .find(|(_, current)| current.as_ref() == Some(&repository))
                .map(|(name, _)| name.as_str()),
        };
        Ok(format!(
            "{}#{}",
            configured.unwrap_or(&repository),
            issue.number
        ))
    }

    fn current_names(&self) -> Result<&[Option<String>]> {
        if let Some(names) = self.current_names.get() {
            return Ok(names);
        }
        let names = self
            .repositories
            .iter()
            .map(|name| self.api.current_name(name));
        let names = names.collect::<Result<_>>()?;
        Ok(self.current_names.get_or_init(|| names))
    }

    fn profile<'a>(&self, issue: &'a Issue) -> Option<&'a str> {
        (issue.labels.iter())
            .find_map(|label| tracker::after_prefix(&label.name, &self.label_prefix))
    }

    fn read(&self, repository: &str, issue: Issue) -> Ticket<Issue> {
        let (stage, state) = if issue.state == State::Closed {
            (Stage::Closed, "closed".to_owned())
        } else if has_label(&issue, &self.in_progress) {
            (Stage::InProgress, format!("labelled {}", self.in_progress))
        } else if has_label(&issue, &self.in_review) {
            (Stage::InReview, format!("labelled {}", self.in_review))
        } else {
            (Stage::Ready, "open".to_owned())
        };
        let mut repos = repositories::designated(issue.body.as_deref().unwrap_or_default());
        if repos.is_empty() {
            repos.push(repository.to_owned());
        }
        let labels = issue.labels.iter().map(|label| label.name.as_str());
        let rank = labels.filter_map(priority::rank_of_label).min();
        let children = issue.sub_issues_summary.as_ref();
        Ticket {
            task: Task {
                id: format!("{repository}#{}", issue.number),
                title: issue.title.clone(),
                description: issue.body.clone(),
                priority: rank.map(priority::from_rank),
                agent: self.profile(&issue).map(str::to_owned),
                repos,
                url: Some(issue.html_url.clone()),
                ..Task::default()
            },
            stage,
            state,
            is_parent: children.is_some_and(|children| children.total > 0),
            details: issue,
        }
    }

    fn under(&self, issue: &Issue, rest: &[&str]) -> Url {
        let number = issue.number.to_string();
        let path = [&[number.as_str()], rest].concat();
        self.api.issues(&issue.repository(), &path, &[])
    }
}

impl Tracker for GitHub {
    type Details = Issue;
    type Route = Stage;
    const NAME: &'static str = "GitHub";
    const REQUEUE: &'static str = "remove its in-progress or in-review label";

    fn connect() -> Result<Self> {
        let example = "repositories such as acme/web,acme/api";
        let listed = setting("GITHUB_REPOSITORIES", example)?;
        let names = listed.split([',', ' ']).filter(|name| !name.is_empty());
        let repositories: Vec<_> = names.map(str::to_owned).collect();
        if let Some(name) = repositories.iter().find(|name| !is_repository(name)) {
            return Err(Error::new(format!(
                "{name} in GITHUB_REPOSITORIES is not owner/name; list {example}"
            )));
        }
        Ok(Self {
            api: Api::connect()?,
            repositories,
            label_prefix: setting(
                "GITHUB_GROUNDCREW_LABEL_PREFIX",
                "the start of the labels that opt in, such as agent-",
            )?,
            in_progress: setting("GITHUB_LABEL_IN_PROGRESS", "a label's name")?,
            in_review: setting("GITHUB_LABEL_IN_REVIEW", "a label's name")?,
            login: OnceCell::new(),
            current_names: OnceCell::new(),
        })
    }

    fn open_tickets(&self) -> Result<Vec<Ticket<Issue>>> {
        let query = [
            ("state", "open"),
            ("assignee", self.login()?),
            ("sort", "created"),
            ("direction", "asc"),
        ];
        let mut tickets = Vec::new();
        for repository in &self.repositories {
            let url = self.api.issues(repository, &[], &query);
            let action = format!("list the issues of {repository}");
            for issue in self.api.all::<Issue>(url, &action)? {
                if issue.pull_request.is_none() && self.profile(&issue).is_some() {
                    tickets.push(self.read(repository, issue));
                }
            }
        }
        Ok(tickets)
    }

    fn ticket(&self, id: &str) -> Result<Option<Ticket<Issue>>> {
        let parts = id.split_once('#');
        let Some((repository, number)) =
            parts.filter(|(name, number)| is_repository(name) && number.parse::<u64>().is_ok())
        else {
            return Ok(None);
        };
        // Spelled as in a listing, or one issue would have two ids.
        let configured = self.configured(repository);
        let repository = configured.unwrap_or(repository);
        let issue = self.api.issue(repository, number, configured.is_some())?;
        let issue = issue.filter(|issue| issue.pull_request.is_none());
        Ok(issue.map(|issue| {
            let mut ticket = self.read(repository, issue);
            // A transferred issue has another number where it went.
            ticket.task.id = format!("{repository}#{}", number.trim_start_matches(['+', '0']));
            ticket
        }))
    }

    fn blockers(&self, ticket: &Ticket<Issue>) -> Result<Blockers> {
        // Servers that predate dependencies send no summary.
        let summary = ticket.details.issue_dependencies_summary.as_ref();
        let Some(summary) = summary.filter(|summary| summary.total_blocked_by > 0) else {
            return Ok(Blockers::default());
        };
        let url = self.under(&ticket.details, &["dependencies", "blocked_by"]);
        let shown: Vec<Issue> = self.api.all(url, "list an issue's blockers")?;
        let mut blockers: Blockers = (shown.iter())
            .map(|blocker| Ok((self.listed_id(blocker)?, blocker.state == State::Closed)))
            .collect::<Result<_>>()?;
        blockers.has_hidden = shown.len() < summary.total_blocked_by
            && (summary.blocked_by).is_none_or(|open| open > blockers.open.len());
        Ok(blockers)
    }

    fn comments(&self, ticket: &Ticket<Issue>) -> Result<Vec<Comment>> {
        // Anyone can comment on a public issue, so only its assignees' claims count.
        let assignees = ticket.details.assignees.iter().flatten();
        let mut trusted: Vec<_> = assignees.map(|user| user.login.clone()).collect();
        trusted.push(self.login()?.to_owned());
        let url = self.under(&ticket.details, &["comments"]);
        let mut comments: Vec<IssueComment> = self.api.all(url, "list an issue's comments")?;
        let is_trusted = |user: &User| is_among(&user.login, &trusted);
        comments.retain(|comment| comment.user.as_ref().is_some_and(is_trusted));
        comments.sort_by_key(|comment| comment.id);
        let comment = |comment: IssueComment| Comment {
            id: comment.id.to_string(),
            created_at: comment.created_at,
            body: comment.body.unwrap_or_default(),
        };
        Ok(comments.into_iter().map(comment).collect())
    }

    fn add_comment(&self, ticket: &Ticket<Issue>, note: &Note) -> Result<()> {
        let url = self.under(&ticket.details, &["comments"]);
        self.api
            .post(&url, &json!({"body": note.markdown()}), "add a comment")
    }

    fn delete_comment(&self, ticket: &Ticket<Issue>, id: &str) -> Result<()> {
        let url = self
            .api
            .issues(&ticket.details.repository(), &["comments", id], &[]);
        self.api.delete(&url, "delete a comment")
    }

    fn route(&self, _: &Ticket<Issue>, to: Stage) -> Result<Option<Stage>> {
        Ok(Some(to))
    }

    /// Adds before it removes, so that the issue never looks ready in between.
    fn follow(&self, ticket: &Ticket<Issue>, to: Stage) -> Result<()> {
        let issue = &ticket.details;
        // The label stays, so that an issue which a person reopens does not run again by itself.
        if to == Stage::Closed {
            let body = json!({"state": "closed", "state_reason": "completed"});
            return self
                .api
                .patch(&self.under(issue, &[]), &body, "close an issue");
        }
        let labels = [
            (Stage::InProgress, &self.in_progress),
            (Stage::InReview, &self.in_review),
        ];
        if let Some((_, label)) = labels.iter().find(|(stage, _)| *stage == to) {
            let (url, body) = (self.under(issue, &["labels"]), json!({"labels": [label]}));
            self.api.post(&url, &body, "add a label")?;
        }
        for (stage, label) in labels {
            if stage != to && has_label(issue, label) {
                let url = self.under(issue, &["labels", label]);
                self.api.delete(&url, "remove a label")?;
            }
        }
        Ok(())
    }
}

fn has_label(issue: &Issue, name: &str) -> bool {
    issue
        .labels
        .iter()
        .any(|label| label.name.eq_ignore_ascii_case(name))
}

fn is_repository(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    name.split_once('/')
        .is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}
