//! The `gitea` source, on a real Gitea.

use super::forge::Kind;
use super::*;

/// A scenario whose only source is `acme/web`.
pub fn with_issues(forge: &Forge) -> Scenario {
    let scenario = scenario(forge);
    let environment = json!({"GITEA_URL": forge.address(), "GITEA_REPOSITORIES": "acme/web"});
    scenario.configure(json!({"sources": [{"kind": "gitea", "environment": environment}]}));
    scenario
}

/// Opens an issue, which the owner then takes on and labels.
pub fn file_issue(web: &Hosted, author: &str, title: &str) -> u64 {
    let issue = json!({"title": title, "body": "Repos: web\n\nTHE-DESCRIPTION"});
    let number = web.call(author, "POST", "issues", issue)["number"]
        .as_u64()
        .unwrap();
    if web.call(OWNER, "GET", "labels", Value::Null) == json!([]) {
        web.call(
            OWNER,
            "POST",
            "labels",
            json!({"name": "agent-scripted", "color": "#00aabb"}),
        );
    }
    let (issue, labels) = (
        format!("issues/{number}"),
        json!({"labels": ["agent-scripted"]}),
    );
    web.call(OWNER, "PATCH", &issue, json!({"assignees": [OWNER]}));
    web.call(OWNER, "POST", &format!("{issue}/labels"), labels);
    number
}

fn issue(web: &Hosted, rest: &str) -> Value {
    web.call(OWNER, "GET", &format!("issues/{rest}"), Value::Null)
}

pub fn run_of(scenario: &Scenario, number: u64) -> Run<'_> {
    let task = format!("gitea:acme/web#{number}");
    scenario
        .runs()
        .into_iter()
        .find(|it| it.task_id == task)
        .expect("a run")
}

#[test]
fn two_issues_become_a_stack_of_pull_requests_and_close_when_those_are_merged() {
    let forge = Forge::start(Kind::Gitea);
    let scenario = with_issues(&forge);
    scenario.configure(json!({"orchestrator": {"stackDependents": true}}));
    let web = forge.host(&scenario, "web", "");
    file_issue(&web, REVIEWER, "Add the table");
    file_issue(&web, OWNER, "List it");
    let blocker = json!({"owner": OWNER, "repo": "web", "index": 1});
    web.call(OWNER, "POST", "issues/2/dependencies", blocker);
    for (login, text) in [(REVIEWER, "USE-BLUE"), (STRANGER, "USE-STRANGE")] {
        web.call(login, "POST", "issues/1/comments", json!({"body": text}));
    }
    scenario
        .crew(["source", "doctor"])
        .success()
        .says("listed 2 tasks");

    poll(&scenario);

    let first = run_of(&scenario, 1);
    let launch = first.agent().wait_for_launch(1);
    assert_has(
        launch.prompt(),
        &["Add the table", "THE-DESCRIPTION", "USE-BLUE"],
    );
    assert!(!launch.prompt().contains("USE-STRANGE"));
    assert_eq!(scenario.runs().len(), 1);
    assert_has(issue(&web, "1/labels"), &["in-progress"]);
    web.call(
        REVIEWER,
        "POST",
        "issues/1/comments",
        json!({"body": "@crew MAKE-IT-WIDE"}),
    );
    poll_until(&scenario, "the message", || {
        heard(&first).contains("MAKE-IT-WIDE")
    });

    finish(&first, "table.txt");
    poll(&scenario);
    let opened = web.pull_request(&first);
    assert_has(
        &opened["body"],
        &[issue(&web, "1")["html_url"].as_str().unwrap()],
    );
    assert_has(
        issue(&web, "1/comments"),
        &[opened["html_url"].as_str().unwrap()],
    );
    let labels = issue(&web, "1/labels").to_string();
    assert!(labels.contains("in-review") && !labels.contains("in-progress"));

    web.review(&first, REVIEWER, "REQUEST_CHANGES", "ADD-AN-INDEX", &[]);
    let second = run_of(&scenario, 2);
    finish(&second, "list.txt");
    assert_has(follow_up(&scenario, &first, 2), &["ADD-AN-INDEX"]);
    finish(&first, "index.txt");
    poll_until(&scenario, "the restack", || {
        web.files(&second.branch()).len() == 4
    });
    web.review(&first, REVIEWER, "APPROVE", "", &[]);

    scenario.crew(["land", "--all"]).success();
    poll_until(&scenario, "the reap", || scenario.runs().is_empty());
    assert_eq!(web.files("main").len(), 4);
    assert!(
        ["1", "2"]
            .iter()
            .all(|number| issue(&web, number)["state"] == "closed")
    );
}

#[test]
fn a_strangers_issue_is_held_and_an_attachment_reaches_the_agent() {
    let forge = Forge::start(Kind::Gitea);
    let scenario = with_issues(&forge);
    let web = forge.host(&scenario, "web", "");
    file_issue(&web, STRANGER, "STRANGE-TITLE");
    file_issue(&web, REVIEWER, "With a file");
    web.call(OWNER, "POST", "issues", json!({"title": "Not for crew"}));
    write(scenario.home().join("mock.txt"), "THE-MOCK");
    let upload = format!(
        "curl -fsS --noproxy '*' -F attachment=@mock.txt {}/api/v1/repos/acme/web/issues/2/assets",
        forge.address_with_login(REVIEWER)
    );
    scenario.shell(scenario.home(), &upload).success();
    web.call(OWNER, "PATCH", "", json!({"private": true}));

    poll(&scenario);

    let status = scenario.crew(["status"]).says("eve, who is not trusted");
    status
        .says("an issue of their own")
        .never_says("STRANGE-TITLE");
    assert_eq!(scenario.runs().len(), 1);
    let run = run_of(&scenario, 2);
    run.agent()
        .step("cat .groundcrew/attachments/*mock*")
        .success()
        .says("THE-MOCK");
}
