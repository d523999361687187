//! Jira's two dialects. Cloud's comments are validated against Atlassian's published ADF schema.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crew_e2e::*;

use super::server::*;

pub const EMAIL: &str = "me@example.com";
/// Less than a client asks for, as Jira is free to send.
const PAGE: usize = 70;

static ADF: LazyLock<jsonschema::Validator> = LazyLock::new(|| {
    jsonschema::validator_for(&serde_json::from_str(include_str!("schemas/adf.json")).unwrap())
        .unwrap()
});

fn error(status: u16, message: &str) -> Response {
    Response::new(status, json!({"errorMessages": [message], "errors": {}}))
}

pub fn respond(backlog: &mut Backlog, request: &Request, is_cloud: bool) -> Response {
    let (root, login): (&[&str], _) = match is_cloud {
        true => (
            &["rest", "api", "3"],
            format!("Basic {}", STANDARD.encode(format!("{EMAIL}:{TOKEN}"))),
        ),
        false => (&["jira", "rest", "api", "2"], format!("Bearer {TOKEN}")),
    };
    let path = request.path();
    let Some(path) = path.strip_prefix(root) else {
        return Response::new(404, "<html>Not found</html>");
    };
    // A bad token is an anonymous visitor. Only Cloud admits it, and only in a header.
    if request.header("Authorization") != login {
        let response = match path {
            ["myself"] => error(401, "Client must be authenticated to access this resource."),
            ["search", ..] => Response::new(200, json!({"issues": [], "total": 0, "isLast": true})),
            _ => error(
                404,
                "Issue does not exist or you do not have permission to see it.",
            ),
        };
        return response.header(
            "X-Seraph-LoginReason",
            if is_cloud {
                "AUTHENTICATED_FAILED"
            } else {
                "OUT"
            },
        );
    }
    match (request.method.as_str(), path) {
        ("GET", ["myself"]) => Response::new(200, json!({"active": true})),
        ("POST", ["search"]) if is_cloud => error(410, "The requested API has been removed."),
        ("POST", ["search", ..]) => search(backlog, &request.body, is_cloud),
        (_, ["issue", key, rest @ ..]) => match key
            .strip_prefix("ENG-")
            .and_then(|number| backlog.find(number))
        {
            Some(issue) => under_issue(backlog, issue.clone(), request, rest, is_cloud),
            None => error(
                404,
                "Issue does not exist or you do not have permission to see it.",
            ),
        },
        _ => error(404, "No such resource."),
    }
}

fn search(backlog: &Backlog, query: &Value, is_cloud: bool) -> Response {
    let jql = query["jql"].as_str().unwrap();
    let Some(label) = jql
        .strip_prefix("labels = ")
        .and_then(|rest| rest.split(' ').next())
    else {
        return error(400, "Error in the JQL Query: Expecting an operator.");
    };
    let hides_done = jql.contains("statusCategory != Done");
    let found = backlog.issues.iter().filter(|issue| {
        !issue.is_deleted
            && issue.labels.iter().any(|name| name == label)
            && !(hides_done && issue.is_closed())
    });
    let total = found.clone().count();
    let start = match query["nextPageToken"].as_str() {
        Some(token) => token.parse().unwrap(),
        None => query["startAt"].as_u64().filter(|_| !is_cloud).unwrap_or(0) as usize,
    };
    let fields = query["fields"].to_string();
    let issues: Value = found
        .skip(start)
        .take(PAGE)
        .map(|issue| describe(backlog, issue, &fields))
        .collect();
    let next = (start + PAGE < total).then(|| (start + PAGE).to_string());
    let page = match is_cloud {
        true => json!({"issues": issues, "isLast": next.is_none(), "nextPageToken": next}),
        false => json!({"issues": issues, "startAt": start, "total": total}),
    };
    Response::new(200, page)
}

fn under_issue(
    backlog: &mut Backlog,
    issue: Issue,
    request: &Request,
    path: &[&str],
    is_cloud: bool,
) -> Response {
    let targets: Vec<_> = backlog
        .states()
        .filter(|state| *state != issue.state)
        .collect();
    let transition_id = |state: &str| format!("to {state}");
    match (request.method.as_str(), path) {
        ("GET", []) => Response::new(
            200,
            describe(backlog, &issue, &request.parameter("fields").unwrap()),
        ),
        ("GET", ["comment"]) => {
            let start = request.parameter("startAt").unwrap().parse().unwrap();
            let comments = issue.comments.iter().skip(start).take(PAGE).map(|comment| {
                let created = comment
                    .created
                    .strftime("%Y-%m-%dT%H:%M:%S%.3f+0000")
                    .to_string();
                json!({"id": comment.id.to_string(), "body": comment.body, "created": created})
            });
            Response::new(
                200,
                json!({"comments": Value::from_iter(comments), "total": issue.comments.len()}),
            )
        }
        ("POST", ["comment"]) if issue.refuses_comments => error(400, COMMENT_REFUSAL),
        ("POST", ["transitions"]) if issue.refuses_moves => Response::new(
            400,
            json!({"errorMessages": [], "errors": {"fixVersions": MOVE_REFUSAL}}),
        ),
        ("POST", ["comment"]) => {
            let body = &request.body["body"];
            let is_valid = if is_cloud {
                ADF.is_valid(body)
            } else {
                body.is_string()
            };
            if !is_valid || body.to_string().chars().count() > 32_767 {
                return error(400, "Comment body is not valid!");
            }
            backlog.comment(issue.number, body.clone());
            Response::new(201, json!({"id": backlog.last_comment_id.to_string()}))
        }
        ("DELETE", ["comment", id]) => {
            backlog.delete_comment(id);
            Response::new(204, "")
        }
        ("GET", ["transitions"]) => {
            let transition = |state: &&str| json!({"id": transition_id(state), "name": "Move", "to": status(state)});
            Response::new(
                200,
                json!({"transitions": Value::from_iter(targets.iter().map(transition))}),
            )
        }
        ("POST", ["transitions"]) => {
            let id = &request.body["transition"]["id"];
            let Some(state) = targets.iter().find(|state| *id == transition_id(state)) else {
                return error(400, "That transition is not valid for this issue.");
            };
            backlog.issue(issue.number).state = state;
            Response::new(204, "")
        }
        _ => error(404, "No such resource."),
    }
}

fn status(name: &str) -> Value {
    let category = match name {
        TODO => "new",
        DONE | CANCELLED | LIVE => "done",
        _ => "indeterminate",
    };
    json!({"name": name, "statusCategory": {"key": category}})
}

fn describe(backlog: &Backlog, issue: &Issue, wanted: &str) -> Value {
    let link = |side: &str, other: usize| {
        let status = status(backlog.issues[other - 1].state);
        json!({
            "type": {"name": "Blocks", "inward": "is blocked by", "outward": "blocks"},
            side: {"key": format!("ENG-{other}"), "fields": {"status": status}},
        })
    };
    let blocked = backlog
        .issues
        .iter()
        .filter(|other| other.blockers.contains(&issue.number));
    let links = (issue
        .blockers
        .iter()
        .map(|&other| link("inwardIssue", other)))
    .chain(blocked.map(|other| link("outwardIssue", other.number)));
    let priorities = ["Highest", "High", "Medium", "Low", "Lowest"];
    let mut fields = json!({
        "summary": issue.title(),
        "description": issue.description,
        "status": status(issue.state),
        "priority": issue.rank.map(|rank| json!({"name": priorities[rank]})),
        "labels": issue.labels,
        "issuelinks": Value::from_iter(links),
        "subtasks": vec![json!({"key": "ENG-0"}); issue.is_parent.into()],
        "issuetype": {"name": "Task"},
    });
    fields
        .as_object_mut()
        .unwrap()
        .retain(|name, _| wanted.contains(name));
    json!({"key": format!("ENG-{}", issue.number), "fields": fields})
}

pub fn assert_valid(document: &Value) {
    assert!(ADF.is_valid(document), "not ADF: {document}");
}

#[test]
fn the_schema_refuses_empty_text() {
    let paragraph = json!({"type": "paragraph", "content": [{"type": "text", "text": ""}]});
    assert!(!ADF.is_valid(&json!({"type": "doc", "version": 1, "content": [paragraph]})));
}

#[test]
fn labels_name_repos_and_my_own_query_replaces_the_default() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::JiraCloud, 2));
    tracker.backlog().issue(2).labels = ["nightly", "repo:web", "repo:Acme__api"]
        .map(String::from)
        .into();
    let with_query = |jql| tracker.bundle(&scenario).with("JIRA_GROUNDCREW_JQL", jql);
    let tasks = with_query("labels = nightly").tasks();
    assert_eq!(
        (tasks.len(), &tasks[0]["repos"]),
        (1, &json!(["web", "Acme/api"]))
    );
    with_query("labels nightly").list_fails(&["JIRA_GROUNDCREW_JQL", "Expecting an operator"]);
}

#[test]
fn a_workflow_with_no_way_to_start_rejects_the_claim_without_a_comment() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::JiraCloud, 1));
    tracker.backlog().missing_states.push(IN_PROGRESS);
    tracker
        .bundle(&scenario)
        .rejects("ENG-1", super::bundle::claimed("r_1"), "permission");
    assert_eq!((tracker.state(1), tracker.comments(1).len()), (TODO, 0));
}

#[test]
fn the_status_patterns_and_the_default_agent_are_honoured() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::JiraCloud, 4));
    for (number, state) in [(2, "Groomed"), (3, "Groomed, in QA"), (4, IN_PROGRESS)] {
        tracker.backlog().issue(number).state = state;
    }
    tracker.backlog().issue(2).labels = vec!["groundcrew".into()];
    assert_eq!(tracker.bundle(&scenario).ready(), ["ENG-1"]);
    let bundle = (tracker.bundle(&scenario))
        .with("JIRA_TODO_PATTERN", "^groomed|progress")
        .with("JIRA_REVIEW_PATTERN", "qa|review")
        .with("JIRA_STATE_IN_REVIEW", "")
        .with("JIRA_DEFAULT_AGENT", "codex");
    let agents: Value = (bundle.tasks().iter())
        .map(|task| json!([task["id"], task["agent"]]))
        .collect();
    assert_eq!(agents, json!([["ENG-1", "scripted"], ["ENG-2", "codex"]]));
    bundle.accepts("ENG-2", super::bundle::claimed("r_1"));
    bundle.accepts("ENG-2", super::bundle::completed("r_1", "delivered"));
    assert_eq!(tracker.state(2), IN_REVIEW);
    (bundle.with("JIRA_TODO_PATTERN", "("))
        .list_fails(&["JIRA_TODO_PATTERN", "regular expression"]);
}

#[test]
fn a_landing_takes_neither_an_unknown_status_nor_a_cancelling_transition() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::JiraCloud, 2));
    tracker.backlog().extra_states.push(LIVE);
    let bundle = tracker.bundle(&scenario);
    bundle.delivers("ENG-1", "r_1");
    let transition = json!({"id": "to Done", "name": "Won’t Do", "to": status(DONE)});
    // The transitions are read after the issue and its comments.
    tracker.fail(3, Response::new(200, json!({"transitions": [transition]})));
    bundle.accepts("ENG-1", super::bundle::landed("r_1"));
    tracker.backlog().missing_states.push(DONE);
    bundle.delivers("ENG-2", "r_2");
    bundle.accepts("ENG-2", super::bundle::landed("r_2"));
    for number in [1, 2] {
        assert_eq!(tracker.state(number), IN_REVIEW);
        assert!(tracker.comments(number)[2].contains("JIRA_STATE_DONE"));
    }
}
