//! The `github` bundle: issues in the configured repositories that are assigned to me and carry an
//! `agent-<profile>` label, and pull requests.

mod api;
mod graphql;
mod pull_requests;
mod uploads;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use crew_bundle::attachments::Contents;
use crew_bundle::markdown::Markup;
use crew_bundle::{Error, Result, variable};
use crew_protocol::Task;
use itertools::Itertools;
use serde_json::{Value, json};
use url::Url;

use crate::tracker::authorship::Authorship;
use crate::tracker::brief::Upload;
use crate::tracker::labelled::Labelled;
use crate::tracker::note::Note;
use crate::tracker::trust::Author;
use crate::tracker::{self, Blockers, Comment, Search, Stage, Ticket, Tracker};
use api::{Api, Issue, IssueComment, State, User};

pub struct GitHub {
    api: Api,
    issues: Labelled,
    login: OnceCell<String>,
    assignee: Option<String>,
    /// What GraphQL said of who wrote issues, by their node ids.
    authorships: RefCell<HashMap<String, Value>>,
    /// The comments that this call has read, as GitHub renders them.
    rendered_comments: RefCell<Vec<String>>,
    /// What GitHub now calls each of the configured repositories.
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

    fn assignee(&self) -> Result<&str> {
        match &self.assignee {
            Some(assignee) => Ok(assignee),
            None if self.login()?.ends_with(api::APP) => Err(Error::general(
                "the token is an app's, and issues cannot be assigned to an app; set GITHUB_ASSIGNEE in this source's \"environment\" to the login whose issues crew runs",
            )),
            None => self.login(),
        }
    }

    fn author(&self, user: Option<User>) -> Result<Author> {
        let Some(User { login, r#type }) = user else {
            return Ok(Author::default());
        };
        Ok(Author {
            is_own: login.eq_ignore_ascii_case(self.login()?),
            person: (r#type.as_deref() == Some("User")).then(|| login.clone()),
            name: login,
        })
    }

    /// The id that a listing gives the issue. Its repository may be configured under a former name.
    fn listed_id(&self, issue: &Issue) -> Result<String> {
        let repository = issue.repository();
        let configured = match self.issues.configured(&repository) {
            Some(name) => Some(name),
            None => (self.issues.repositories.iter().zip(self.current_names()?))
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
            .issues
            .repositories
            .iter()
            .map(|name| self.api.current_name(name));
        let names = names.collect::<Result<_>>()?;
        Ok(self.current_names.get_or_init(|| names))
    }

    fn read(&self, repository: &str, issue: Issue) -> Ticket<Issue> {
        let (stage, state) = (self.issues).stage(issue.state == State::Closed, &issue.labels);
        let (id, body) = (
            format!("{repository}#{}", issue.number),
            issue.body.as_deref(),
        );
        let task = tracker::task(id, &issue.title, body.unwrap_or_default(), Self::MARKUP);
        let children = issue.sub_issues_summary.as_ref();
        Ticket {
            task: Task {
                url: Some(issue.html_url.clone()),
                ..self.issues.complete(task, repository, &issue.labels)
            },
            stage,
            state,
            is_parent: children.is_some_and(|children| children.total > 0),
            // The label alone decides whether its text is checked. A claim also needs the assignee.
            is_opted_in: Some(self.issues.profile(&issue.labels).is_some()),
            // The time is in whole seconds, so it can miss a comment that the count shows.
            revision: format!("{} {} {}", issue.node_id, issue.updated_at, issue.comments),
            group: issue.repository(),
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
    const OPT_IN: &'static str = "assign it to yourself and give it an agent label";
    const UNTRUSTED: &'static str = "no write access to the repository";
    const MARKUP: Markup = Markup::Html;
    const HAS_STRANGERS: bool = true;

    fn connect() -> Result<Self> {
        Ok(Self {
            issues: Labelled::from_variables("GITHUB")?,
            api: Api::connect()?,
            login: OnceCell::new(),
            assignee: variable("GITHUB_ASSIGNEE"),
            authorships: RefCell::default(),
            rendered_comments: RefCell::default(),
            current_names: OnceCell::new(),
        })
    }

    fn search(&self) -> Result<Search<Issue>> {
        let query = [
            ("state", "open"),
            ("assignee", self.assignee()?),
            ("sort", "created"),
            ("direction", "asc"),
        ];
        self.issues.search(|repository| {
            let url = self.api.issues(repository, &[], &query);
            let issues: Vec<Issue> =
                (self.api.0).all(url, &format!("list the issues of {repository}"))?;
            let issues = issues.into_iter().filter(|it| it.pull_request.is_none());
            Ok(issues.map(|it| self.read(repository, it)).collect())
        })
    }

    fn tickets(&self, ids: &[&str]) -> Result<Vec<Ticket<Issue>>> {
        let numbers = ids.iter().filter_map(|id| {
            let (repository, number) = id.split_once('#')?;
            Some((repository, number.parse().ok()?))
        });
        let mut tickets = Vec::new();
        for (repository, numbers) in numbers.into_group_map() {
            let issues = self.api.several(repository, &numbers)?;
            tickets.extend(issues.into_iter().map(|it| self.read(repository, it)));
        }
        Ok(tickets)
    }

    fn is_opted_in(&self, ticket: &Ticket<Issue>) -> Result<bool> {
        let (assignee, mut assignees) =
            (self.assignee()?, ticket.details.assignees.iter().flatten());
        Ok(ticket.is_opted_in == Some(true)
            && assignees.any(|it| it.login.eq_ignore_ascii_case(assignee)))
    }

    fn is_trusted(&self, repository: &str, login: &str) -> Result<bool> {
        self.api.0.may_write(repository, login)
    }

    fn prefetch_authorship(&self, tickets: &[&Ticket<Issue>]) -> Result<()> {
        for batch in tickets.chunks(100) {
            let ids = batch
                .iter()
                .map(|it| it.details.node_id.as_str())
                .collect_vec();
            let nodes = self.api.authorships(&ids)?;
            (self.authorships.borrow_mut()).extend(ids.into_iter().map(str::to_owned).zip(nodes));
        }
        Ok(())
    }

    fn authorship(&self, ticket: &Ticket<Issue>) -> Result<Authorship> {
        let issue = &ticket.details;
        let node = match self.authorships.borrow_mut().remove(&issue.node_id) {
            Some(node) => node,
            None => (self.api.authorships(&[&issue.node_id])?.pop()).unwrap_or_default(),
        };
        graphql::authorship(&node, issue, &self.issues.label_prefix, self.login()?)
    }

    fn uploads(&self, ticket: &Ticket<Issue>, texts: &[&str]) -> Result<Vec<Upload>> {
        let mut html = self.rendered_comments.take();
        html.extend(ticket.details.body_html.clone());
        Ok(self.api.uploads(texts, &html))
    }

    fn download(&self, address: Url) -> Contents {
        self.api.download(address)
    }

    fn ticket(&self, id: &str) -> Result<Option<Ticket<Issue>>> {
        let Some((repository, number)) = self.issues.locate(id) else {
            return Ok(None);
        };
        let is_configured = self.issues.configured(repository).is_some();
        let issue = self
            .api
            .issue(repository, &number.to_string(), is_configured)?;
        let issue = issue.filter(|issue| issue.pull_request.is_none());
        Ok(issue.map(|issue| {
            let mut ticket = self.read(repository, issue);
            // A transferred issue has another number where it went.
            ticket.task.id = format!("{repository}#{number}");
            ticket
        }))
    }

    fn blockers(&self, ticket: &Ticket<Issue>) -> Result<Blockers> {
        // Servers that predate dependencies send no summary.
        let summary = ticket.details.issue_dependencies_summary.as_ref();
        let Some(summary) = summary.filter(|it| it.total_blocked_by > 0 || it.blocked_by > Some(0))
        else {
            return Ok(Blockers::default());
        };
        let url = self.under(&ticket.details, &["dependencies", "blocked_by"]);
        let shown: Vec<Issue> = self.api.0.all(url, "list an issue's blockers")?;
        let mut blockers: Blockers = (shown.iter())
            .map(|blocker| Ok((self.listed_id(blocker)?, blocker.state == State::Closed)))
            .collect::<Result<_>>()?;
        blockers.has_hidden = match summary.blocked_by {
            Some(open) => open > blockers.open.len(),
            None => shown.len() < summary.total_blocked_by,
        };
        Ok(blockers)
    }

    fn comments(&self, ticket: &Ticket<Issue>) -> Result<Vec<Comment>> {
        let url = self.under(&ticket.details, &["comments"]);
        let mut comments: Vec<IssueComment> = self.api.0.all(url, "list an issue's comments")?;
        comments.sort_by_key(|comment| comment.id);
        let html = comments.iter_mut().filter_map(|it| it.body_html.take());
        self.rendered_comments.replace(html.collect());
        let comment = |comment: IssueComment| {
            Ok(Comment {
                id: comment.id.to_string(),
                created_at: comment.created_at,
                body: comment.body.unwrap_or_default(),
                author: self.author(comment.user)?,
                editor: None,
            })
        };
        comments.into_iter().map(comment).collect()
    }

    fn add_comment(&self, ticket: &Ticket<Issue>, note: &Note) -> Result<()> {
        let url = self.under(&ticket.details, &["comments"]);
        self.api
            .0
            .post(&url, &json!({"body": note.markdown()}), "add a comment")
            .map(drop)
    }

    fn delete_comment(&self, ticket: &Ticket<Issue>, id: &str) -> Result<()> {
        let url = self
            .api
            .issues(&ticket.details.repository(), &["comments", id], &[]);
        self.api.0.delete(&url, "delete a comment")
    }

    fn route(&self, _: &Ticket<Issue>, to: Stage) -> Result<Option<Stage>> {
        Ok(Some(to))
    }

    fn follow(&self, ticket: &Ticket<Issue>, to: Stage) -> Result<()> {
        let issue = &ticket.details;
        // The label stays, so that an issue which a person reopens does not run again by itself.
        if to == Stage::Closed {
            let body = json!({"state": "closed", "state_reason": "completed"});
            return self
                .api
                .0
                .patch(&self.under(issue, &[]), &body, "close an issue");
        }
        let (added, removed) = self.issues.changes(&issue.labels, to);
        if let Some(label) = added {
            let (url, body) = (self.under(issue, &["labels"]), json!({"labels": [label]}));
            self.api.0.post(&url, &body, "add a label")?;
        }
        removed.into_iter().try_for_each(|label| {
            (self.api.0).delete(&self.under(issue, &["labels", label]), "remove a label")
        })
    }
}
