//! What only Gitea has: teams that its permission call leaves out, and its own Actions.

use super::forge::Kind;
use super::*;

#[test]
fn a_team_that_may_write_is_heard_and_one_that_may_read_is_not() {
    let forge = Forge::start(Kind::Gitea);
    let scenario = scenario(&forge);
    let mut web = forge.host(&scenario, "web", "");
    forge.call(OWNER, "POST", "orgs", json!({"username": "company"}));
    web.call(OWNER, "POST", "transfer", json!({"new_owner": "company"}));
    web.name = "company/web".into();
    let remote = format!("{}/company/web.git", forge.address());
    web.clone.git(["remote", "set-url", "origin", &remote]);
    for (login, access) in [("helper", "write"), (STRANGER, "read")] {
        let units = json!({"repo.code": access, "repo.issues": access, "repo.pulls": access});
        let team = json!({"name": access, "permission": "read", "includes_all_repositories": true, "units_map": units});
        let team = forge.call(OWNER, "POST", "orgs/company/teams", team);
        let member = format!("teams/{}/members/{login}", team["id"]);
        forge.call(OWNER, "PUT", &member, Value::Null);
    }
    let no_bots = json!({"kind": "gitea", "environment": {"GITEA_URL": forge.address()}});
    scenario.configure(json!({"forges": [no_bots]}));
    let run = deliver(&scenario, "T-1");
    web.comment(&run, STRANGER, "A-READERS-WISH");
    web.comment(&run, "helper", "A-WRITERS-WISH");

    let told = follow_up(&scenario, &run, 2);

    assert_has(&told, &["A-WRITERS-WISH"]);
    assert!(!told.contains("A-READERS-WISH"), "{told}");
}

/// The test plays the runner, through the API that Gitea has for those.
#[test]
fn the_log_of_a_failed_job_reaches_the_agent_up_to_its_failure() {
    let forge = Forge::start(Kind::Gitea);
    let scenario = scenario(&forge);
    let web = forge.host(&scenario, "web", "");
    let repository = format!("repos/{}", web.name);
    forge.call(OWNER, "PATCH", &repository, json!({"has_actions": true}));
    let call = |method: &str, runner: &Value, body: Value| {
        let url = format!(
            "{}/api/actions/runner.v1.RunnerService/{method}",
            forge.address()
        );
        let request = ureq::post(url).config().proxy(None).build();
        let request = (request.header("Content-Type", "application/json"))
            .header("x-runner-uuid", runner["uuid"].as_str().unwrap_or_default())
            .header(
                "x-runner-token",
                runner["token"].as_str().unwrap_or_default(),
            );
        let reply = request.send(body.to_string()).unwrap().into_body();
        serde_json::from_reader::<_, Value>(reply.into_reader()).unwrap()
    };
    let token = web.call(
        OWNER,
        "POST",
        "actions/runners/registration-token",
        Value::Null,
    );
    let wish = json!({"name": "one", "token": token["token"], "version": "v0", "labels": ["here"]});
    let runner = &call("Register", &Value::Null, wish)["runner"];
    let run = scenario.start_task("T-1", &["web"]);
    let workflow = "{name: CI, on: [push], jobs: {test: {runs-on: here, steps: [{run: make}]}}}";
    let add = format!(
        "cd web; mkdir -p .gitea/workflows; echo '{workflow}' >.gitea/workflows/ci.yml; git add ."
    );
    run.agent().step(&add).success();
    finish(&run, "T-1.txt");
    let job = wait_for("the job", || {
        let fetched = call("FetchTask", runner, json!({"tasksVersion": "0"}));
        fetched["task"].get("id").cloned()
    });
    let now = jiff::Timestamp::now();
    let lines = ["THE-FAILURE", "  ❌  Failure - Main make"]
        .into_iter()
        .chain(["Cleaning up"; 70]);
    let rows = Vec::from_iter(lines.map(|it| json!({"time": now, "content": it})));
    call(
        "UpdateLog",
        runner,
        json!({"taskId": job, "index": "0", "noMore": true, "rows": rows}),
    );
    let state = json!({"id": job, "result": "RESULT_FAILURE", "startedAt": now, "stoppedAt": now});
    call("UpdateTask", runner, json!({"state": state}));

    assert_has(follow_up(&scenario, &run, 2), &["CI / test", "THE-FAILURE"]);
}
