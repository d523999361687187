//! What only GitHub's GraphQL API can say: who edited an issue, and many issues in one request.

use crew_bundle::{Error, Result};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{Api, Issue};
use crate::tracker::after_prefix;
use crate::tracker::authorship::{Act, Authorship};
use crate::tracker::trust::Author;

const AUTHORSHIP: &str = "query Authorship($ids: [ID!]!) { nodes(ids: $ids) { ... on Issue {
    title body createdAt author { ...actor } lastEditedAt editor { ...actor }
    userContentEdits(first: 100) { totalCount nodes { editedAt editor { ...actor } } }
    timelineItems(last: 100, itemTypes: [LABELED_EVENT, RENAMED_TITLE_EVENT]) {
      pageInfo { hasPreviousPage } nodes {
        ... on LabeledEvent { createdAt actor { ...actor } label { name } }
        ... on RenamedTitleEvent { createdAt actor { ...actor } } } } } } }
    fragment actor on Actor { __typename login }";
/// The aliases give the fields the names that the REST API has for them.
const HELD: &str = "fragment held on Issue { node_id: id number title body state html_url: url
    updated_at: updatedAt labels(first: 100) { nodes { name } } comments { totalCount } }";

impl Api {
    /// An error about one issue leaves a null in its place, beside the others.
    fn graphql(&self, query: &str, variables: Value, action: &str) -> Result<Value> {
        // Enterprise Server has REST under /api/v3, and GraphQL at /api/graphql.
        let mut url = self.0.url(&[], &[]);
        url.set_path(&format!(
            "{}/graphql",
            url.path().trim_end_matches('/').trim_end_matches("/v3")
        ));
        let body = json!({"query": query, "variables": variables});
        let mut reply = self
            .0
            .require(self.0.ask("POST", &url, Some(&body))?, action)?;
        let error = &reply.body["errors"][0];
        if error["type"] == "RATE_LIMITED" || error["type"] == "RATE_LIMIT" {
            return Err(self.0.throttled(&reply, None));
        }
        if !reply.body["data"].is_object() {
            let explanation = error["message"].as_str().unwrap_or_default();
            return Err(self
                .0
                .failed(&reply, action, explanation, error["type"] == "FORBIDDEN"));
        }
        Ok(reply.body["data"].take())
    }

    /// Works for an app's token too.
    pub fn viewer(&self) -> Result<String> {
        let data = self.graphql(
            "query { viewer { login } }",
            json!({}),
            "say whose token this is",
        )?;
        self.0.parse(data["viewer"]["login"].clone())
    }

    pub fn several(&self, repository: &str, numbers: &[u64]) -> Result<Vec<Issue>> {
        let fields = numbers
            .iter()
            .map(|it| format!("issue{it}: issue(number: {it}) {{ ...held }}"));
        let query = format!(
            "query Held($owner: String!, $name: String!) {{ repository(owner: $owner, name: $name) {{ {} }} }} {HELD}",
            fields.format(" ")
        );
        let (owner, name) = repository.split_once('/').unwrap_or_default();
        let data = self.graphql(&query, json!({"owner": owner, "name": name}), "read issues")?;
        let nodes = numbers.iter().filter_map(|number| {
            let node = &data["repository"][format!("issue{number}")];
            (node["number"] == *number).then(|| node.clone())
        });
        let issue = |mut node: Value| {
            node["state"] = json!(node["state"].as_str().map(str::to_lowercase));
            node["labels"] = node["labels"]["nodes"].clone();
            node["comments"] = node["comments"]["totalCount"].clone();
            node["repository_url"] = json!(repository);
            self.0.parse(node)
        };
        nodes.map(issue).collect()
    }

    /// One value for each of up to 100 issues, for [`authorship`].
    pub fn authorships(&self, ids: &[&str]) -> Result<Vec<Value>> {
        let data = self.graphql(AUTHORSHIP, json!({"ids": ids}), "say who edited an issue")?;
        self.0.parse(data["nodes"].clone())
    }
}

pub fn authorship(
    node: &Value,
    issue: &Issue,
    label_prefix: &str,
    own_login: &str,
) -> Result<Authorship> {
    let (edits, timeline) = (&node["userContentEdits"], &node["timelineItems"]);
    let (Some(revisions), Some(events)) = (edits["nodes"].as_array(), timeline["nodes"].as_array())
    else {
        return Err(Error::new(
            "GitHub did not show the issue's edits; crew will try again",
        ));
    };
    let is_same = |field: &str, text: &str| {
        (node[field].as_str().unwrap_or_default().split_whitespace()).eq(text.split_whitespace())
    };
    if !is_same("title", &issue.title)
        || !is_same("body", issue.body.as_deref().unwrap_or_default())
    {
        return Err(Error::new(
            "it was edited while crew read it; crew will try again",
        ));
    }
    let author = |actor: &Value| {
        let login = actor["login"].as_str().unwrap_or_default();
        Author {
            name: login.to_owned(),
            person: (actor["__typename"] == "User").then(|| login.to_owned()),
            is_own: login.eq_ignore_ascii_case(own_login),
        }
    };
    // An edit at an unknown time comes after every label.
    let time = |time: &Value| {
        time.as_str()
            .and_then(|it| it.parse().ok())
            .unwrap_or(Timestamp::MAX)
    };
    let act = |at: &Value, by: &Value| Act {
        at: time(at),
        by: author(by),
    };
    // The first revision is the issue's creation.
    let revisions = revisions
        .iter()
        .filter(|it| it["editedAt"] != node["createdAt"]);
    let mut acts: Vec<_> = revisions
        .map(|it| act(&it["editedAt"], &it["editor"]))
        .collect();
    // What is too old to be shown counts as a stranger's edit, just before the oldest that is.
    let unseen = |at| Act {
        at,
        by: Author::default(),
    };
    if edits["totalCount"].as_u64() > Some(100) {
        acts.extend(acts.iter().map(|act| act.at).min().map(unseen));
    }
    if timeline["pageInfo"]["hasPreviousPage"] == true {
        acts.extend(
            events
                .first()
                .map(|event| unseen(time(&event["createdAt"]))),
        );
    }
    if !node["lastEditedAt"].is_null() {
        acts.push(act(&node["lastEditedAt"], &node["editor"]));
    }
    let mut labellings = Vec::new();
    for event in events {
        let act = act(&event["createdAt"], &event["actor"]);
        match event["label"]["name"].as_str() {
            None => acts.push(act),
            Some(name) if after_prefix(name, label_prefix).is_some() && act.at < Timestamp::MAX => {
                labellings.push(act)
            }
            Some(_) => {}
        }
    }
    Ok(Authorship {
        creator: author(&node["author"]),
        edits: acts,
        labellings: Some(labellings),
    })
}
