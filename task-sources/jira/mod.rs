//! The `jira` bundle, for Cloud and Data Center: the issues that a JQL query finds.

mod adf;
mod api;
mod conversation;
mod wiki;

use crew_bundle::attachments::Contents;
use crew_bundle::markdown::Markup;
use crew_bundle::priority;
use crew_bundle::{Error, Result, pattern, setting, variable};
use crew_protocol::Task;
use itertools::Itertools;
use regex_lite::{Regex, RegexBuilder};
use serde_json::{Value, json};
use url::Url;

use crate::tracker::authorship::Authorship;
use crate::tracker::brief::Upload;
use crate::tracker::note::Note;
use crate::tracker::{
    self, Blockers, Comment, Search, Stage, StateNames, Ticket, Tracker, after_prefix, repositories,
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
            (pattern.as_ref()).is_some_and(|pattern| status.names().any(|it| pattern.is_match(it)))
        };
        match status.status_category.key.as_str() {
            "done" => Stage::Closed,
            // Before the category, since some workflows file their review under To Do.
            _ if status.is_among(&self.states.in_review) => Stage::InReview,
            "new" => Stage::Ready,
            // Before the patterns, or a loose one would make a claimed issue ready again.
            _ if status.is_among(&self.states.in_progress) => Stage::InProgress,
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
        transition.to.is_among(&self.states.done) && !cancels.is_match(&transition.name)
    }

    fn untranslate(&self, status: &mut Status) -> Result<()> {
        match self.states.has(&status.name) {
            true => Ok(()),
            false => self.api.untranslate(status),
        }
    }

    fn read_all(&self, issues: Vec<Issue>) -> Result<Vec<Ticket<Vec<Link>>>> {
        issues.into_iter().map(|issue| self.read(issue)).collect()
    }

    fn read(&self, Issue { key, mut fields }: Issue) -> Result<Ticket<Vec<Link>>> {
        self.untranslate(&mut fields.status)?;
        let task = tracker::task(
            key,
            &fields.summary,
            &markdown(&fields.description),
            Self::MARKUP,
        );
        let labels = fields.labels.unwrap_or_default();
        let labelled = |prefix| {
            labels
                .iter()
                .filter_map(move |label| after_prefix(label, prefix))
        };
        let mut repos: Vec<_> = labelled("repo:")
            .map(|repo| repo.replacen("__", "/", 1))
            .collect();
        for repo in &task.repos {
            if !repos.contains(repo) {
                repos.push(repo.clone());
            }
        }
        let rank = fields
            .priority
            .and_then(|priority| priority::rank_of_name(&priority.name));
        let is_epic = (fields.issuetype)
            .is_some_and(|kind| kind.hierarchy_level > Some(0) || kind.name == "Epic");
        Ok(Ticket {
            task: Task {
                url: self.api.page_of(&task.id),
                priority: rank.map(priority::from_rank),
                agent: labelled("agent:")
                    .next()
                    .map(str::to_owned)
                    .or_else(|| repositories::agent(task.description.as_deref()?))
                    .or_else(|| self.default_agent.clone()),
                repos,
                ..task
            },
            stage: self.stage(&fields.status),
            state: fields.status.name,
            is_parent: is_epic || fields.subtasks.is_some_and(|subtasks| !subtasks.is_empty()),
            is_opted_in: None,
            // Without a time, nothing shows that an earlier reading still holds.
            revision: (fields.updated).unwrap_or_else(|| fastrand::u64(..).to_string()),
            group: (fields.project["projectTypeKey"].as_str())
                .unwrap_or(conversation::SERVICE_DESK)
                .to_owned(),
            details: fields.issuelinks.unwrap_or_default(),
        })
    }
}

impl Tracker for Jira {
    type Details = Vec<Link>;
    /// A transition's id.
    type Route = String;
    const NAME: &'static str = "Jira";
    const REQUEUE: &'static str = "move it back to To Do";
    const OPT_IN: &'static str = "make it match JIRA_GROUNDCREW_JQL";
    const UNTRUSTED: &'static str = "a customer, an app, or without a licence for the project";
    const MARKUP: Markup = Markup::Literal;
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

    fn search(&self) -> Result<Search<Vec<Link>>> {
        let mut search = Search::from(self.read_all(self.api.search(&self.jql)?)?);
        if search.tickets.is_empty() && self.api.is_cloud {
            match self.api.mistakes(&self.jql) {
                Ok(mistakes) if mistakes.is_empty() => {}
                Ok(mistakes) => {
                    return Err(Error::new(format!(
                        "JIRA_GROUNDCREW_JQL has a mistake: {} Correct it in this source's \"environment\" in crew.config.jsonc",
                        mistakes.join(" ")
                    )));
                }
                Err(error) if error.is_permanent => search.warnings.push(error.to_string()),
                Err(error) => return Err(error),
            }
        }
        Ok(search)
    }

    fn tickets(&self, ids: &[&str]) -> Result<Vec<Ticket<Vec<Link>>>> {
        let keys = ids.iter().copied().filter(|id| tracker::is_issue_key(id));
        self.read_all(self.api.several(&keys.collect_vec())?)
    }

    fn is_opted_in(&self, ticket: &Ticket<Vec<Link>>) -> Result<bool> {
        let jql = match condition(&self.jql) {
            "" => return Ok(true),
            condition => format!("key = \"{}\" AND ({condition})", ticket.task.id),
        };
        match self.api.search(&jql) {
            // A person can still start an issue by name while the query is broken.
            Err(error) if error.is_permanent => Ok(false),
            found => Ok(!found?.is_empty()),
        }
    }

    fn is_trusted(&self, project_type: &str, person: &str) -> Result<bool> {
        self.api.is_licensed(project_type, person)
    }

    fn authorship(&self, ticket: &Ticket<Vec<Link>>) -> Result<Authorship> {
        self.api.authorship(&ticket.task.id)
    }

    fn uploads(&self, ticket: &Ticket<Vec<Link>>, texts: &[&str]) -> Result<Vec<Upload>> {
        self.api.uploads(&ticket.task.id, texts)
    }

    fn download(&self, address: Url) -> Contents {
        self.api.download(address)
    }

    fn ticket(&self, id: &str) -> Result<Option<Ticket<Vec<Link>>>> {
        if !tracker::is_issue_key(id) {
            return Ok(None);
        }
        let issue = self.api.issue(&id.to_uppercase())?;
        issue.map(|issue| self.read(issue)).transpose()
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
        self.api.comments(&ticket.task.id)
    }

    fn add_comment(&self, ticket: &Ticket<Vec<Link>>, note: &Note) -> Result<()> {
        let body = if self.api.is_cloud {
            adf::document(note)
        } else {
            json!(wiki::text(note))
        };
        let path = ["issue", &ticket.task.id, "comment"];
        // Without this, a service desk shows the comment to its customer and mails it to them.
        let internal = json!({"key": "sd.public.comment", "value": {"internal": true}});
        let comment = json!({"body": body, "properties": [internal]});
        self.api
            .call("POST", &path, Some(&comment), "add a comment")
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
        for transition in &mut transitions {
            self.untranslate(&mut transition.to)?;
        }
        transitions.retain(|transition| self.stage(&transition.to) == to);
        if to == Stage::Closed {
            transitions.retain(|transition| self.means_done(transition));
        }
        let preferred = (self.states).preferred(to, &transitions, |it, name| it.to.is_among(name));
        let statuses = transitions
            .iter()
            .map(|it| &it.to.name)
            .unique()
            .collect_vec();
        if preferred.is_none() && statuses.len() > 1 {
            let variable = match to {
                Stage::InProgress => "JIRA_STATE_IN_PROGRESS",
                Stage::InReview => "JIRA_STATE_IN_REVIEW",
                _ => "JIRA_STATE_TODO",
            };
            return Err(Error::permanent(format!(
                "Jira offers several statuses that could be meant ({}); name the right one in {variable}",
                statuses.iter().join(", ")
            )));
        }
        Ok(preferred.or(transitions.first()).map(|it| it.id.clone()))
    }

    fn follow(&self, ticket: &Ticket<Vec<Link>>, transition: String) -> Result<()> {
        let path = ["issue", &ticket.task.id, "transitions"];
        let body = json!({"transition": {"id": transition}});
        self.api
            .call("POST", &path, Some(&body), "move an issue")
            .map(drop)
    }
}

/// The query without its `ORDER BY`, which cannot stand inside brackets.
fn condition(jql: &str) -> &str {
    let parts = pattern(r#"(?i)"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\border\s+by\b"#);
    let order = (parts.find_iter(jql)).find(|part| !part.as_str().starts_with(['"', '\'']));
    jql[..order.map_or(jql.len(), |order| order.start())].trim()
}

/// Whether text of this colour cannot be seen on a white page.
fn is_white(colour: &str) -> bool {
    let colour = colour.trim().to_ascii_lowercase();
    let digits = colour.trim_start_matches('#');
    let step = if digits.len() == 6 { 2 } else { 1 };
    let is_pale =
        [3, 6].contains(&digits.len()) && digits.bytes().step_by(step).all(|it| it == b'f');
    is_pale || colour == "white" || colour == "transparent"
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_querys_order_is_found_outside_its_strings() {
        for (jql, expected) in [
            ("a = b Order  By created", "a = b"),
            (
                r#"a ~ "\" order by" OR b ~ 'order by'"#,
                r#"a ~ "\" order by" OR b ~ 'order by'"#,
            ),
            ("ORDER BY created", ""),
        ] {
            assert_eq!(condition(jql), expected);
        }
    }
}
