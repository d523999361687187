//! The `gitea` bundle: issues in the configured repositories that are assigned to me and carry an
//! `agent-<profile>` label, and pull requests.

mod access;
mod api;
mod pull_requests;

use std::cell::RefCell;

use crew_bundle::attachments::{Contents, File};
use crew_bundle::markdown::Markup;
use crew_bundle::{Result, variable};
use crew_protocol::Task;
use serde_json::json;
use url::Url;

use crate::tracker::authorship::Authorship;
use crate::tracker::brief::Upload;
use crate::tracker::http::Client;
use crate::tracker::labelled::{Labelled, has_label};
use crate::tracker::note::Note;
use crate::tracker::trust::Author;
use crate::tracker::{self, Blockers, Comment, Named, Search, Stage, Ticket, Tracker};
use api::{Asset, Blocker, Issue, Label, PAGE, Post, State, User};

pub struct Gitea {
    client: Client,
    issues: Labelled,
    login: String,
    assignee: String,
    /// The files of the comments that this call has read, each with who added it.
    assets: RefCell<Vec<(Asset, Author)>>,
}

impl Gitea {
    fn author(&self, post: &Post) -> Author {
        match &post.user {
            Some(User { login }) if post.original_author.is_empty() => Author {
                name: login.clone(),
                person: Some(login.clone()),
                is_own: login.eq_ignore_ascii_case(&self.login),
            },
            _ => Author {
                name: post.original_author.clone(),
                ..Author::default()
            },
        }
    }

    fn assets_of(&self, post: &Post) -> Vec<(Asset, Author)> {
        let assets = post.assets.iter().flatten().cloned();
        assets.map(|asset| (asset, self.author(post))).collect()
    }

    fn read(&self, repository: &str, issue: Issue) -> Ticket<Issue> {
        let (stage, state) = (self.issues).stage(issue.state == State::Closed, &issue.labels);
        let id = format!("{repository}#{}", issue.number);
        let task = tracker::task(id, &issue.title, &issue.post.body, Self::MARKUP);
        Ticket {
            task: Task {
                url: Some(issue.html_url.clone()),
                ..self.issues.complete(task, repository, &issue.labels)
            },
            stage,
            state,
            is_parent: false,
            is_opted_in: Some(self.issues.profile(&issue.labels).is_some()),
            // The time is in whole seconds, so it can miss a comment that the count shows.
            revision: format!("{} {} {}", issue.post.id, issue.updated_at, issue.comments),
            group: issue.repository.full_name.clone(),
            details: issue,
        }
    }

    fn under(&self, ticket: &Ticket<Issue>, rest: &[&str]) -> Url {
        let number = ticket.details.number.to_string();
        let path = [&["issues", &number], rest].concat();
        self.client.in_repository(&ticket.group, &path, &[])
    }

    /// Gitea ignores a label that does not exist, and says that all went well.
    fn add_label(&self, ticket: &Ticket<Issue>, label: &str) -> Result<()> {
        let (client, url) = (&self.client, self.under(ticket, &["labels"]));
        let labels = client.post(&url, &json!({"labels": [label]}), "add a label")?;
        if has_label(&client.parse::<Vec<Named>>(labels)?, label) {
            return Ok(());
        }
        let labels = client.in_repository(&ticket.group, &["labels"], &[]);
        let new = json!({"name": label, "color": "#ededed"});
        let made: Label = client.parse(client.post(&labels, &new, "make a label")?)?;
        (client.post(&url, &json!({"labels": [made.id]}), "add a label")).map(drop)
    }
}

impl Tracker for Gitea {
    type Details = Issue;
    type Route = Stage;
    const NAME: &'static str = "Gitea";
    const REQUEUE: &'static str = "remove its in-progress or in-review label";
    const OPT_IN: &'static str = "assign it to yourself and give it an agent label";
    const UNTRUSTED: &'static str = "no write access to the repository";
    const RELEASE: &'static str =
        "copy it into an issue of their own, since Gitea does not say when a text was edited";
    const MARKUP: Markup = Markup::Html;
    const HAS_STRANGERS: bool = true;

    fn connect() -> Result<Self> {
        let (issues, client) = (Labelled::from_variables("GITEA")?, api::connect()?);
        let reply = client.get(&client.url(&["user"], &[]), "say whose token this is")?;
        let User { login } = client.parse(reply.body)?;
        Ok(Self {
            assignee: variable("GITEA_ASSIGNEE").unwrap_or(login.clone()),
            assets: RefCell::default(),
            client,
            issues,
            login,
        })
    }

    fn search(&self) -> Result<Search<Issue>> {
        let query = [
            ("state", "open"),
            ("type", "issues"),
            ("assigned_by", &self.assignee),
            PAGE,
        ];
        self.issues.search(|repository| {
            let url = self.client.in_repository(repository, &["issues"], &query);
            let action = format!("list the issues of {repository}");
            let mut issues: Vec<Issue> = self.client.all(url, &action)?;
            issues.sort_by_key(|issue| issue.number);
            Ok(issues
                .into_iter()
                .map(|it| self.read(repository, it))
                .collect())
        })
    }

    fn ticket(&self, id: &str) -> Result<Option<Ticket<Issue>>> {
        let Some((repository, number)) = self.issues.locate(id) else {
            return Ok(None);
        };
        let url = |rest: &[&str]| self.client.in_repository(repository, rest, &[]);
        let reply = (self.client).ask("GET", &url(&["issues", &number.to_string()]), None)?;
        if reply.is_absent() {
            // Gitea answers for a repository that the token may not see as for an issue that never was.
            if self.issues.configured(repository).is_some() {
                self.client.get(&url(&[]), &format!("find {repository}"))?;
            }
            return Ok(None);
        }
        let issue: Issue = self
            .client
            .parse(self.client.require(reply, "read an issue")?.body)?;
        Ok(issue
            .pull_request
            .is_none()
            .then(|| self.read(repository, issue)))
    }

    /// Gitea has no request for several issues by their numbers.
    fn tickets(&self, _: &[&str]) -> Result<Vec<Ticket<Issue>>> {
        Ok(Vec::new())
    }

    fn is_opted_in(&self, ticket: &Ticket<Issue>) -> Result<bool> {
        let mut assignees = ticket.details.assignees.iter().flatten();
        Ok(ticket.is_opted_in == Some(true)
            && assignees.any(|it| it.login.eq_ignore_ascii_case(&self.assignee)))
    }

    fn is_trusted(&self, repository: &str, login: &str) -> Result<bool> {
        access::may_write(&self.client, repository, login)
    }

    /// Only its author and people with write access can edit an issue, and the API shows no edits.
    /// So no label can stand for a stranger's text.
    fn authorship(&self, ticket: &Ticket<Issue>) -> Result<Authorship> {
        Ok(Authorship {
            creator: self.author(&ticket.details.post),
            edits: Vec::new(),
            labellings: Some(Vec::new()),
        })
    }

    fn uploads(&self, ticket: &Ticket<Issue>, texts: &[&str]) -> Result<Vec<Upload>> {
        let mut assets = self.assets_of(&ticket.details.post);
        assets.extend(self.assets.take());
        // Whatever is pasted into a text is also one of its post's files, so these are all foreign.
        let mut uploads = Upload::linked(texts, |_| None);
        uploads.retain(|it| {
            assets
                .iter()
                .all(|(asset, _)| !it.file.link.contains(&asset.uuid))
        });
        uploads.extend(assets.into_iter().map(|(asset, uploader)| Upload {
            address: Url::parse(&asset.browser_download_url).map_err(|it| it.to_string()),
            file: File {
                identity: asset.uuid,
                name: asset.name,
                link: asset.browser_download_url,
            },
            uploader: Some(uploader),
        }));
        Ok(uploads)
    }

    fn download(&self, address: Url) -> Contents {
        self.client.download(address, true, |_| false)
    }

    fn blockers(&self, ticket: &Ticket<Issue>) -> Result<Blockers> {
        let url = self.under(ticket, &["dependencies"]);
        let reply = self.client.ask("GET", &url, None)?;
        // The repository has turned dependencies off.
        if reply.is_absent() {
            return Ok(Blockers::default());
        }
        let reply = self.client.require(reply, "list an issue's blockers")?;
        let listed: Vec<Blocker> = self.client.parse(reply.body)?;
        let named = |blocker: &Blocker| {
            let name = &blocker.repository.as_ref()?.full_name;
            let id = format!(
                "{}#{}",
                self.issues.configured(name).unwrap_or(name),
                blocker.number
            );
            Some((id, blocker.state == State::Closed))
        };
        Ok(Blockers {
            has_hidden: (listed.iter())
                .any(|it| it.repository.is_none() && it.state == State::Open),
            ..listed.iter().filter_map(named).collect()
        })
    }

    fn comments(&self, ticket: &Ticket<Issue>) -> Result<Vec<Comment>> {
        let url = self.under(ticket, &["comments"]);
        let mut posts: Vec<Post> = self.client.all(url, "list an issue's comments")?;
        posts.sort_by_key(|post| post.id);
        (self.assets).replace(posts.iter().flat_map(|it| self.assets_of(it)).collect());
        let comment = |post: Post| Comment {
            id: post.id.to_string(),
            author: self.author(&post),
            created_at: post.created_at,
            body: post.body,
            editor: None,
        };
        Ok(posts.into_iter().map(comment).collect())
    }

    fn add_comment(&self, ticket: &Ticket<Issue>, note: &Note) -> Result<()> {
        let (url, body) = (
            self.under(ticket, &["comments"]),
            json!({"body": note.markdown()}),
        );
        self.client.post(&url, &body, "add a comment").map(drop)
    }

    fn delete_comment(&self, ticket: &Ticket<Issue>, id: &str) -> Result<()> {
        let url = (self.client).in_repository(&ticket.group, &["issues", "comments", id], &[]);
        self.client.delete(&url, "delete a comment")
    }

    fn route(&self, _: &Ticket<Issue>, to: Stage) -> Result<Option<Stage>> {
        Ok(Some(to))
    }

    fn follow(&self, ticket: &Ticket<Issue>, to: Stage) -> Result<()> {
        // The label stays, so that an issue which a person reopens does not run again by itself.
        if to == Stage::Closed {
            let (url, body) = (self.under(ticket, &[]), json!({"state": "closed"}));
            return self.client.patch(&url, &body, "close an issue");
        }
        let (added, removed) = self.issues.changes(&ticket.details.labels, to);
        added.map_or(Ok(()), |label| self.add_label(ticket, label))?;
        if removed.is_empty() {
            return Ok(());
        }
        let url = self.under(ticket, &["labels"]);
        let labels: Vec<Label> = self.client.all(url, "list an issue's labels")?;
        let is_removed = |label: &&Label| {
            removed
                .iter()
                .any(|it| it.eq_ignore_ascii_case(&label.name))
        };
        labels.iter().filter(is_removed).try_for_each(|label| {
            let url = self.under(ticket, &["labels", &label.id.to_string()]);
            self.client.delete(&url, "remove a label")
        })
    }
}
