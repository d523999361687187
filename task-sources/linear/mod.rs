//! The `linear` bundle: issues that are assigned to me and carry an `agent-<profile>` label.

mod api;
mod conversation;

use crew_bundle::attachments::Contents;
use crew_bundle::markdown::Markup;
use crew_bundle::priority;
use crew_bundle::{Result, setting};
use crew_protocol::Task;
use itertools::Itertools;
use serde_json::json;
use url::Url;

use crate::tracker::authorship::Authorship;
use crate::tracker::brief::Upload;
use crate::tracker::note::Note;
use crate::tracker::{
    self, Blockers, Comment, Search, Stage, StateNames, Ticket, Tracker, repositories,
};
use api::{Api, Issue, Page, Relation, State, TeamState};

pub struct Linear {
    api: Api,
    label_prefix: String,
    states: StateNames,
}

pub struct Details {
    uuid: String,
    relations: Page<Relation>,
}

impl Linear {
    fn stage(&self, state: &State) -> Stage {
        match state.r#type.as_str() {
            "unstarted" => Stage::Ready,
            "started" if tracker::is_among(&state.name, &self.states.in_review) => Stage::InReview,
            "started" => Stage::InProgress,
            "completed" | "canceled" | "duplicate" => Stage::Closed,
            _ => Stage::Backlog,
        }
    }

    fn read(&self, issue: Issue) -> Result<Ticket<Details>> {
        let mut labels = issue.labels.nodes;
        if issue.labels.page_info.has_next_page {
            labels = self
                .api
                .all(api::LABELS, json!({"id": issue.id}), "/issue/labels")?;
        }
        let labelled = labels
            .iter()
            .find_map(|label| tracker::after_prefix(&label.name, &self.label_prefix));
        let description = conversation::unsigned(issue.description.as_deref().unwrap_or_default());
        let task = tracker::task(issue.identifier, &issue.title, &description, Self::MARKUP);
        let rank = (1..=4).position(|level| f64::from(level) == issue.priority);
        // An archived or deleted issue keeps its state, but is nobody's work any more.
        let (stage, state) = match self.stage(&issue.state) {
            stage if stage == Stage::Closed || issue.archived_at.is_none() => {
                (stage, issue.state.name)
            }
            _ => (Stage::Backlog, "archived".to_owned()),
        };
        Ok(Ticket {
            task: Task {
                priority: rank.map(priority::from_rank),
                agent: labelled
                    .map(str::to_owned)
                    .or_else(|| repositories::agent(task.description.as_deref()?)),
                url: Some(issue.url),
                ..task
            },
            stage,
            state,
            is_parent: !issue.children.nodes.is_empty(),
            is_opted_in: Some(labelled.is_some() && issue.assignee["isMe"] == true),
            revision: json!([issue.id, issue.updated_at, issue.comments.nodes]).to_string(),
            group: issue.team.id,
            details: Details {
                uuid: issue.id,
                relations: issue.inverse_relations,
            },
        })
    }
}

impl Tracker for Linear {
    type Details = Details;
    /// A state's id.
    type Route = String;
    const NAME: &'static str = "Linear";
    const REQUEUE: &'static str = "move it back to Todo";
    const OPT_IN: &'static str = "assign it to yourself and give it an agent label";
    const UNTRUSTED: &'static str = "not a member of the issue's team";
    const MARKUP: Markup = Markup::Editor;
    const RETIRED: &'static [(&'static str, &'static str)] = &[
        (
            "LINEAR_GROUNDCREW_LABEL",
            "an issue opts in with a label such as agent-any, whose start LINEAR_GROUNDCREW_LABEL_PREFIX sets",
        ),
        (
            "LINEAR_COMPLETED_STATE_ID",
            "name the state for delivered issues in LINEAR_STATUS_IN_REVIEW, and for landed ones in LINEAR_STATUS_DONE",
        ),
    ];

    fn connect() -> Result<Self> {
        Ok(Self {
            api: Api::connect()?,
            label_prefix: setting(
                "LINEAR_GROUNDCREW_LABEL_PREFIX",
                "the start of the labels that opt in, such as agent-",
            )?,
            states: StateNames::from_variables("LINEAR_STATUS"),
        })
    }

    fn search(&self) -> Result<Search<Details>> {
        let variables = json!({"prefix": self.label_prefix});
        let issues = self.api.all(api::ISSUES, variables, "/issues")?;
        // Linear lists the newest first, but among equals the oldest has waited longest.
        let tickets = issues.into_iter().rev().map(|it| self.read(it));
        tickets.collect::<Result<Vec<_>>>().map(Search::from)
    }

    fn tickets(&self, ids: &[&str]) -> Result<Vec<Ticket<Details>>> {
        let keys = ids.iter().filter_map(|id| {
            let (team, number) = id.rsplit_once('-')?;
            Some((team, number.parse::<u32>().ok()?))
        });
        let teams: Vec<_> = (keys.into_group_map().into_iter())
            .map(
                |(team, numbers)| json!({"team": {"key": {"eq": team}}, "number": {"in": numbers}}),
            )
            .collect();
        if teams.is_empty() {
            return Ok(Vec::new());
        }
        let issues: Vec<Issue> =
            self.api
                .all(api::HELD, json!({"filter": {"or": teams}}), "/issues")?;
        let kept = issues.into_iter().filter(|it| it.trashed != Some(true));
        kept.map(|issue| self.read(issue)).collect()
    }

    fn is_trusted(&self, team: &str, person: &str) -> Result<bool> {
        Ok(self.api.members(team)?.iter().any(|it| it["id"] == person))
    }

    fn authorship(&self, ticket: &Ticket<Details>) -> Result<Authorship> {
        self.api.authorship(&ticket.details.uuid)
    }

    fn uploads(&self, ticket: &Ticket<Details>, texts: &[&str]) -> Result<Vec<Upload>> {
        self.api.uploads(&ticket.details.uuid, texts)
    }

    fn download(&self, address: Url) -> Contents {
        self.api.download(address)
    }

    fn ticket(&self, id: &str) -> Result<Option<Ticket<Details>>> {
        if !tracker::is_issue_key(id) {
            return Ok(None);
        }
        let issue = self.api.issue(&id.to_uppercase())?;
        // Linear still answers for a deleted issue. A closed one is kept so that it is reaped.
        let issue = issue.filter(|issue| {
            issue.trashed != Some(true) || self.stage(&issue.state) == Stage::Closed
        });
        issue.map(|issue| self.read(issue)).transpose()
    }

    fn blockers(&self, ticket: &Ticket<Details>) -> Result<Blockers> {
        let Details { uuid, relations } = &ticket.details;
        let relations = if relations.page_info.has_next_page {
            &self.api.all(
                api::RELATIONS,
                json!({"id": uuid}),
                "/issue/inverseRelations",
            )?
        } else {
            &relations.nodes
        };
        let blocking = relations.iter().filter(|it| it.r#type == "blocks");
        Ok(blocking
            .map(|Relation { issue, .. }| {
                (
                    issue.identifier.clone(),
                    self.stage(&issue.state) == Stage::Closed,
                )
            })
            .collect())
    }

    fn comments(&self, ticket: &Ticket<Details>) -> Result<Vec<Comment>> {
        self.api.comments(&ticket.details.uuid)
    }

    fn add_comment(&self, ticket: &Ticket<Details>, note: &Note) -> Result<()> {
        let variables = json!({"id": ticket.details.uuid, "body": note.markdown()});
        self.api
            .mutate(api::ADD_COMMENT, variables, "add a comment")
    }

    fn delete_comment(&self, _: &Ticket<Details>, id: &str) -> Result<()> {
        self.api
            .mutate(api::DELETE_COMMENT, json!({"id": id}), "delete a comment")
    }

    fn route(&self, ticket: &Ticket<Details>, to: Stage) -> Result<Option<String>> {
        let variables = json!({"id": ticket.details.uuid});
        let mut states: Vec<TeamState> =
            self.api.all(api::STATES, variables, "/issue/team/states")?;
        states.retain(|TeamState { state, .. }| match to {
            Stage::Closed => state.r#type == "completed",
            _ => self.stage(state) == to,
        });
        states.sort_by(|a, b| a.position.total_cmp(&b.position));
        let is_called = |it: &TeamState, name: &[String]| tracker::is_among(&it.state.name, name);
        let preferred = self
            .states
            .preferred(to, &states, is_called)
            .or(states.first());
        Ok(preferred.map(|state| state.id.clone()))
    }

    fn follow(&self, ticket: &Ticket<Details>, state: String) -> Result<()> {
        let variables = json!({"id": ticket.details.uuid, "state": state});
        self.api.mutate(api::MOVE, variables, "move an issue")
    }
}
