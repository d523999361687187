//! The `jira` bundle, for Cloud and Data Center: the issues that a JQL query finds.

mod adf;
mod api;
mod wiki;

use crew_protocol::Task;
use regex_lite::{Regex, RegexBuilder};
use serde_json::{Value, json};

use crate::bundle::{Error, Result, pattern, setting, variable};
use crate::priority;
use crate::tracker::note::Note;
use crate::tracker::{
    self, Blockers, Comment, Stage, StateNames, Ticket, Tracker, after_prefix, repositories,
};
use api::{Api, Issue, Link, Status, Transition};

pub struct Jira {
    api: Api,
    jql: String,
    states: StateNames,
    ready_pattern: Option<Regex>,
    review_pattern: Option<Regex>,
    default_agent: Option<String>,
}

impl Jira {
    fn stage(&self, status: &Status) -> Stage {
        let matches = |pattern: &Option<Regex>| {
            (pattern.as_ref()).is_some_and(|pattern| pattern.is_match(&status.name))
        };
        match status.status_category.key.as_str() {
            "done" => Stage::Closed,
            // Before the category, since some workflows file their review under To Do.
            _ if tracker::is_among(&status.name, &self.states.in_review) => Stage::InReview,
            "new" => Stage::Ready,
            // Before the patterns, or a loose one would make a claimed issue ready again.
            _ if tracker::is_among(&status.name, &self.states.in_progress) => Stage::InProgress,
            _ if matches(&self.review_pattern) => Stage::InReview,
            _ if matches(&self.ready_pattern) => Stage::Ready,
            "indeterminate" => Stage::InProgress,
            _ => Stage::Backlog,
        }
    }

    /// Jira files cancellations under Done too, in any language, so only a listed status is taken.
    /// A workflow may also reach one status, such as Closed, both by finishing and by cancelling.
    fn means_done(&self, transition: &Transition) -> bool {
        let cancels = pattern(
            r"(?i)\b(cancel|reject|declin|abandon|discard|withdraw|duplicate|invalid|obsolete|won.?t\b|can.?t\b|cannot\b|not\b)",
        );
        tracker::is_among(&transition.to.name, &self.states.done)
            && !cancels.is_match(&transition.name)
    }

    fn read(&self, Issue { key, fields }: Issue) -> Ticket<Vec<Link>> {
        let description = markdown(&fields.description);
        let labels = fields.labels.unwrap_or_default();
        let labelled = |prefix| {
            labels
                .iter()
                .filter_map(move |label| after_prefix(label, prefix))
        };
        let mut repos: Vec<_> = labelled("repo:")
            .map(|repo| repo.replacen("__", "/", 1))
            .collect();
        for repo in repositories::designated(&description) {
            if !repos.contains(&repo) {
                repos.push(repo);
            }
        }
        let rank = fields
            .priority
            .and_then(|priority| priority::rank_of_name(&priority.name));
        let is_epic = (fields.issuetype)
            .is_some_and(|kind| kind.hierarchy_level > Some(0) || kind.name == "Epic");
        Ticket {
            task: Task {
                url: self.api.page_of(&key),
                id: key,
                title: fields.summary,
                priority: rank.map(priority::from_rank),
                agent: labelled("agent:")
                    .next()
                    .map(str::to_owned)
                    .or_else(|| repositories::agent(&description))
                    .or_else(|| self.default_agent.clone()),
                repos,
                description: Some(description).filter(|text| !text.is_empty()),
                ..Task::default()
            },
            stage: self.stage(&fields.status),
            state: fields.status.name,
            is_parent: is_epic || fields.subtasks.is_some_and(|subtasks| !subtasks.is_empty()),
            details: fields.issuelinks.unwrap_or_default(),
        }
    }
}

impl Tracker for Jira {
    type Details = Vec<Link>;
    /// A transition's id.
    type Route = String;
    const NAME: &'static str = "Jira";
    const REQUEUE: &'static str = "move it back to To Do";
    const DONE_CURE: &'static str = "name the status for landed issues in JIRA_STATE_DONE, and check this account's permission to move issues";
    const RETIRED: &'static [(&'static str, &'static str)] = &[(
        "JIRA_DONE_TRANSITION_ID",
        "name the status for delivered issues in JIRA_STATE_IN_REVIEW, and for landed ones in JIRA_STATE_DONE",
    )];

    fn connect() -> Result<Self> {
        Ok(Self {
            api: Api::connect()?,
            jql: setting(
                "JIRA_GROUNDCREW_JQL",
                "a query for the issues that crew may start",
            )?,
            states: StateNames::from_variables("JIRA_STATE"),
            ready_pattern: status_pattern("JIRA_TODO_PATTERN")?,
            review_pattern: status_pattern("JIRA_REVIEW_PATTERN")?,
            default_agent: variable("JIRA_DEFAULT_AGENT"),
        })
    }

    fn open_tickets(&self) -> Result<Vec<Ticket<Vec<Link>>>> {
        let issues = self.api.search(&self.jql)?;
        Ok(issues.into_iter().map(|issue| self.read(issue)).collect())
    }

    fn ticket(&self, id: &str) -> Result<Option<Ticket<Vec<Link>>>> {
        if !tracker::is_issue_key(id) {
            return Ok(None);
        }
        let issue = self.api.issue(&id.to_uppercase())?;
        Ok(issue.map(|issue| self.read(issue)))
    }

    fn blockers(&self, ticket: &Ticket<Vec<Link>>) -> Result<Blockers> {
        // An administrator can rename either.
        let blocking = ticket.details.iter().filter(|Link { r#type, .. }| {
            r#type.name.eq_ignore_ascii_case("blocks")
                || r#type.inward.to_lowercase().contains("blocked by")
        });
        let blockers = blocking.filter_map(|link| link.inward_issue.as_ref());
        let is_closed = |status| self.stage(status) == Stage::Closed;
        Ok(blockers
            .map(|blocker| (blocker.key.clone(), is_closed(&blocker.fields.status)))
            .collect())
    }

    fn comments(&self, ticket: &Ticket<Vec<Link>>) -> Result<Vec<Comment>> {
        let comments = self.api.comments(&ticket.task.id)?.into_iter();
        let mut comments: Vec<_> = comments
            .map(|comment| Comment {
                id: comment.id,
                created_at: comment.created,
                body: markdown(&comment.body),
            })
            .collect();
        comments.sort_by_key(|comment| (comment.created_at, comment.id.parse::<u64>().ok()));
        Ok(comments)
    }

    fn add_comment(&self, ticket: &Ticket<Vec<Link>>, note: &Note) -> Result<()> {
        let body = if self.api.is_cloud {
            adf::document(note)
        } else {
            json!(wiki::text(note))
        };
        let path = ["issue", &ticket.task.id, "comment"];
        self.api
            .call("POST", &path, Some(&json!({"body": body})), "add a comment")
            .map(drop)
    }

    fn delete_comment(&self, ticket: &Ticket<Vec<Link>>, id: &str) -> Result<()> {
        let path = ["issue", &ticket.task.id, "comment", id];
        self.api
            .call("DELETE", &path, None, "delete a comment")
            .map(drop)
    }

    fn route(&self, ticket: &Ticket<Vec<Link>>, to: Stage) -> Result<Option<String>> {
        let mut transitions = self.api.transitions(&ticket.task.id)?;
        transitions.retain(|transition| self.stage(&transition.to) == to);
        if to == Stage::Closed {
            transitions.retain(|transition| self.means_done(transition));
        }
        let preferred = self.states.preferred(to, &transitions, |it| &it.to.name);
        Ok(preferred.map(|transition| transition.id.clone()))
    }

    fn follow(&self, ticket: &Ticket<Vec<Link>>, transition: String) -> Result<()> {
        let path = ["issue", &ticket.task.id, "transitions"];
        let body = json!({"transition": {"id": transition}});
        self.api
            .call("POST", &path, Some(&body), "move an issue")
            .map(drop)
    }
}

fn status_pattern(name: &str) -> Result<Option<Regex>> {
    let compiled =
        variable(name).map(|text| RegexBuilder::new(&text).case_insensitive(true).build());
    compiled.transpose().map_err(|cause| {
        Error::new(format!(
            "{name} is not a regular expression ({cause}); write one such as ^(selected|ready)$"
        ))
    })
}

fn markdown(rich_text: &Value) -> String {
    match rich_text {
        Value::String(text) => wiki::markdown(text),
        document => adf::markdown(document),
    }
}
