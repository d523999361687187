//! GitHub's dialect, under the path that GitHub Enterprise Server uses.

use crew_e2e::*;

use super::bundle::{assert_says, claimed, completed};
use super::server::*;

const STAGE_LABELS: [(&str, &str); 2] = [("in-progress", IN_PROGRESS), ("in-review", IN_REVIEW)];

pub fn error(status: u16, message: &str) -> Response {
    Response::new(status, json!({"message": message}))
}

pub fn respond(backlog: &mut Backlog, request: &Request) -> Response {
    if request.header("User-Agent").is_empty() {
        return error(403, "Please make sure your request has a User-Agent header");
    }
    if request.header("Authorization") != format!("Bearer {TOKEN}") {
        return error(401, "Bad credentials");
    }
    // GitHub reads a repository's name in any letter case.
    let path = request.path().into_iter();
    let path: Vec<_> = path
        .map(|part| if part == "Web" { "web" } else { part })
        .collect();
    match (request.method.as_str(), &path[..]) {
        ("GET", ["api", "v3", "user"]) => Response::new(200, json!({"login": "me"})),
        (_, ["api", "v3", "repos", "acme", "old-name", ..]) => error(301, "Moved Permanently")
            .header("Location", request.url.as_str().replace("old-name", "web")),
        ("GET", ["api", "v3", "repos", "acme", "web", "issues"]) => {
            let only_mine = request
                .parameter("assignee")
                .is_some_and(|login| login == "me");
            let open = backlog.issues.iter().filter(|issue| {
                !(issue.is_closed() || issue.is_deleted || (only_mine && issue.is_somebody_elses))
            });
            page(
                request,
                open.map(|issue| describe(backlog, issue)).collect(),
            )
        }
        (
            "DELETE",
            [
                "api",
                "v3",
                "repos",
                "acme",
                "web",
                "issues",
                "comments",
                id,
            ],
        ) => {
            backlog.delete_comment(id);
            Response::new(204, "")
        }
        (
            _,
            [
                "api",
                "v3",
                "repos",
                "acme",
                "web",
                "issues",
                number,
                rest @ ..,
            ],
        ) => match backlog.find(number) {
            Some(issue) => under_issue(backlog, issue.clone(), request, rest),
            None => error(410, "This issue was deleted"),
        },
        _ => error(404, "Not Found"),
    }
}

fn under_issue(backlog: &mut Backlog, issue: Issue, request: &Request, path: &[&str]) -> Response {
    let stage = |name: &str| {
        STAGE_LABELS
            .iter()
            .find(|(label, _)| *label == name)
            .unwrap()
            .1
    };
    match (request.method.as_str(), path) {
        ("GET", []) => return Response::new(200, describe(backlog, &issue)),
        ("GET", ["dependencies", "blocked_by"]) => {
            return page(
                request,
                issue
                    .blockers
                    .iter()
                    .map(|number| &backlog.issues[number - 1])
                    .filter(|blocker| !blocker.is_out_of_sight)
                    .map(|blocker| describe(backlog, blocker))
                    .collect(),
            );
        }
        ("GET", ["comments"]) => {
            let describe = |Comment {
                                id,
                                body,
                                created,
                                author,
                            }: &Comment| {
                json!({"id": id, "body": body, "created_at": created, "user": {"login": author}})
            };
            return page(request, issue.comments.iter().map(describe).collect());
        }
        ("POST", ["comments"]) if issue.refuses_comments => return error(403, COMMENT_REFUSAL),
        (_, ["labels", ..] | []) if issue.refuses_moves => return error(403, MOVE_REFUSAL),
        ("PATCH", [])
            if request.body == json!({"state": "closed", "state_reason": "completed"}) =>
        {
            backlog.issue(issue.number).state = DONE
        }
        ("POST", ["comments"]) => backlog.comment(issue.number, request.body["body"].clone()),
        ("POST", ["labels"]) => {
            backlog.issue(issue.number).state = stage(request.body["labels"][0].as_str().unwrap())
        }
        ("DELETE", ["labels", name]) if stage(name) == issue.state => {
            backlog.issue(issue.number).state = TODO
        }
        _ => return error(404, "Not Found"),
    }
    Response::new(200, json!({}))
}

fn page(request: &Request, all: Vec<Value>) -> Response {
    let number = |name, default| {
        request
            .parameter(name)
            .map_or(default, |text| text.parse().unwrap())
    };
    let (page, size): (usize, usize) = (number("page", 1), number("per_page", 30));
    let response = Response::new(
        200,
        json!(all.chunks(size).nth(page - 1).unwrap_or_default()),
    );
    let link = |page: usize, relation: &str| {
        let address = request.url.as_str().split("&page=").next().unwrap();
        format!("<{address}&page={page}>; rel=\"{relation}\"")
    };
    match page * size < all.len() {
        true => response.header(
            "Link",
            format!("{}, {}", link(1, "first"), link(page + 1, "next")),
        ),
        false => response.header("Link", link(1, "first")),
    }
}

fn describe(backlog: &Backlog, issue: &Issue) -> Value {
    let is_open = |number: &&usize| !backlog.issues[**number - 1].is_closed();
    let stage = STAGE_LABELS
        .iter()
        .filter(|(_, state)| *state == issue.state);
    let labels = (issue.labels.iter().cloned())
        .chain(stage.map(|(label, _)| label.to_string()))
        .chain(issue.rank.map(|rank| format!("P{rank}")));
    let mut described = json!({
        "number": issue.number,
        "title": issue.title(),
        "body": issue.description,
        "state": if issue.is_closed() { "closed" } else { "open" },
        "html_url": format!("https://github.example/acme/web/issues/{}", issue.number),
        "repository_url": "https://github.example/api/v3/repos/acme/web",
        "labels": Value::from_iter(labels.map(|name| json!({"name": name}))),
        "assignees": [{"login": "me"}, {"login": "colleague"}],
        "sub_issues_summary": {"total": usize::from(issue.is_parent)},
        "issue_dependencies_summary": {
            "blocked_by": issue.blockers.iter().filter(is_open).count(),
            "total_blocked_by": issue.blockers.len(),
        },
    });
    if issue.is_pull_request {
        described["pull_request"] = json!({});
    }
    described
}

#[test]
fn pull_requests_are_not_tasks_and_an_issue_designates_its_own_repo() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::GitHub, 2));
    tracker.backlog().issue(1).is_pull_request = true;
    tracker
        .backlog()
        .issue(2)
        .labels
        .extend(["low-hanging-fruit", "priority: high"].map(String::from));
    let tasks = tracker.bundle(&scenario).tasks();
    assert_eq!(tasks.len(), 1);
    assert_eq!(
        (&tasks[0]["repos"], &tasks[0]["priority"]),
        (&json!(["acme/web"]), &json!(4.0))
    );
}

#[test]
fn a_renamed_repository_is_followed_and_a_misspelt_one_is_an_error() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::GitHub, 1));
    let bundle = |names| tracker.bundle(&scenario).with("GITHUB_REPOSITORIES", names);
    assert_eq!(bundle("acme/old-name").ready(), ["acme/old-name#1"]);
    bundle("acme/old-name").accepts("acme/old-name#1", claimed("r_1"));
    assert_eq!(tracker.state(1), IN_PROGRESS);
    bundle("acme/web, acme/wbe").list_fails(&["acme/wbe", "does not exist"]);
    bundle("web").list_fails(&["owner/name"]);
}

#[test]
fn only_an_assignee_can_hold_a_claim() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::GitHub, 2));
    for (number, author) in [(1, "colleague"), (2, "passer-by")] {
        let mut backlog = tracker.backlog();
        backlog.comment(number, json!("`groundcrew:r_9:claimed:1:ready`"));
        backlog.issue(number).comments[0].author = author;
    }
    let bundle = tracker.bundle(&scenario);
    bundle.rejects(&tracker.id(1), claimed("r_1"), "r_9");
    bundle.accepts(&tracker.id(2), claimed("r_2"));
    bundle.accepts(&tracker.id(2), completed("r_2", "delivered"));
    assert_eq!(tracker.state(2), IN_REVIEW);
}

#[test]
fn the_token_is_not_sent_to_a_next_page_elsewhere() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::GitHub, 1));
    let elsewhere = Tracker::start(Kind::GitHub, 1);
    tracker.fail(
        2,
        Response::new(200, "[]").header("Link", format!("<{}/2>; rel=\"next\"", elsewhere.address)),
    );
    tracker.bundle(&scenario).list_fails(&["another host"]);
    assert_eq!(elsewhere.backlog().requests, 0);
}

#[test]
fn an_unknown_state_is_not_taken_for_closed() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::GitHub, 1));
    let mut issue = describe(&Backlog::default(), tracker.backlog().issue(1));
    issue["state"] = json!("archived");
    tracker.fail(2, Response::new(200, json!([issue])));
    tracker.bundle(&scenario).list_fails(&["archived"]);
}

#[test]
fn an_outcome_waits_while_the_token_cannot_see_a_configured_repository() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::GitHub, 0));
    let (id, event) = ("acme/private#1", completed("r_1", "delivered"));
    let bundle = tracker.bundle(&scenario);
    let bundle = bundle.with("GITHUB_REPOSITORIES", "acme/private");
    let reply = bundle.call("update", json!({"id": id, "event": event}));
    assert_says(&reply["error"]["message"], "may not see it");
    bundle
        .with("GITHUB_REPOSITORIES", "acme/web")
        .accepts(id, event);
}

#[test]
fn a_blocker_has_the_id_under_which_it_is_listed() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::GitHub, 2));
    tracker.backlog().issue(2).blockers = vec![1];
    for name in ["acme/Web", "acme/old-name"] {
        let bundle = tracker.bundle(&scenario).with("GITHUB_REPOSITORIES", name);
        let blocked = bundle.listed(&format!("{name}#2"));
        assert_eq!(blocked["blockedBy"], json!(bundle.ready()));
    }
}

#[test]
fn an_open_blocker_that_the_token_cannot_see_blocks_and_none_is_named() {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(Kind::GitHub, 4));
    tracker.backlog().issue(2).is_out_of_sight = true;
    tracker.backlog().issue(3).blockers = vec![1, 2];
    tracker.backlog().issue(4).blockers = vec![2];
    let bundle = tracker.bundle(&scenario);
    for number in [3, 4] {
        let task = bundle.listed(&tracker.id(number));
        assert_says(&task["blockedReason"], "cannot see");
        assert_eq!(task["blockedBy"], Value::Null);
    }
    tracker.backlog().issue(2).state = DONE;
    assert_eq!(bundle.ready(), [tracker.id(1), tracker.id(4)]);
    assert_eq!(
        bundle.listed(&tracker.id(3))["blockedBy"],
        json!([tracker.id(1)])
    );
}
