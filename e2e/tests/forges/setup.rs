//! Turning a forge on: `crew init`, `crew doctor`, and a bundle of the user's own.

use super::forge::Kind;
use super::*;

#[test]
fn init_offers_a_forge_for_a_remote_with_a_token_and_turns_it_on_for_a_v1_config() {
    let scenario = Scenario::unconfigured();
    let web = scenario.local_repo("web", "main");
    web.git(["remote", "add", "origin", "git@github.com:acme/web.git"]);
    let dry_run = || scenario.crew(["init", "--yes", "--dry-run"]).success();
    dry_run().never_says("pull request");

    scenario.set("GH_TOKEN", "made-up-token");
    // Nobody has said yes to pushing.
    dry_run()
        .says("pull requests")
        .says(r#"{"kind":"github"}"#)
        .never_says("\"forges\": [\n");

    write(
        scenario.config_directory().join("crew.config.json"),
        json!({"workspace": {"projectDir": "~/dev"}}).to_string(),
    );
    dry_run().matches(r#""forges": \[\s*\{\s*"kind": "github""#);
}

#[test]
fn doctor_calls_the_forge_and_says_what_is_wrong() {
    let forge = Forge::start(Kind::Gitea);
    let scenario = scenario(&forge);
    let doctor = || scenario.crew(["source", "doctor"]);
    doctor().success().says("no clone has its remote");

    forge.host(&scenario, "web", "");
    doctor().success().says("forge gitea").says("acme/web");

    scenario.set("GITEA_TOKEN", "0".repeat(40));
    doctor().exits(1).says("did not accept the token");
    scenario.configure(json!({"forges": [{"kind": "gitea"}]}));
    doctor().exits(1).says("GITEA_URL");
    scenario.configure(json!({"forges": [{"kind": "linear"}]}));
    doctor().exits(1).says("has no forge commands");
    scenario.configure(json!({"forges": [{"kind": "gitea"}, {"kind": "gitea"}]}));
    scenario.crew(["start"]).exits(1).says("its own `name`");
}

#[test]
fn a_bundle_with_only_forge_commands_works_as_documented() {
    let forge = Forge::start(Kind::GitHub);
    let scenario = scenario(&forge);
    let web = forge.host(&scenario, "web", "");
    let bundle = scenario.config_directory().join("task-sources/own");
    let commands = ["openPullRequest", "inspectPullRequest", "mergePullRequest"];
    let manifest = json!({
        "protocolVersion": 1,
        "commands": Value::from_iter(commands.map(|name| (name, name))),
        "forgeHosts": [forge.address()],
    });
    write(bundle.join("source.json"), manifest.to_string());
    let replies = [
        json!({"number": 7, "url": "https://own.example/7"}),
        json!({"pullRequest": null}),
        json!({"commit": "--not-a-commit"}),
    ];
    for (name, data) in commands.into_iter().zip(replies) {
        let reply = json!({"ok": true, "data": data});
        let script =
            format!("#!/bin/sh\ncat >\"$GROUNDCREW_SOURCE_SCRATCH/{name}\"\necho '{reply}'");
        write_executable(bundle.join(name), script);
    }
    scenario.configure(json!({"forges": [{"kind": "own"}]}));

    let run = deliver(&scenario, "T-1");

    assert_eq!(
        run.status()["pullRequests"][0]["url"],
        "https://own.example/7"
    );
    let scratch = scenario.state_directory().join("source-scratch/forge+own");
    let request = read_json(scratch.join("openPullRequest")).unwrap();
    assert_eq!(
        [&request["repository"], &request["base"]],
        [&web.name, "main"]
    );
    assert_eq!(
        request["description"]["summaries"],
        json!(["I wrote T-1.txt"])
    );
    scenario.configure(json!({"sources": [{"kind": "own"}]}));
    scenario
        .crew(["source", "doctor"])
        .exits(1)
        .says("has no `list`");
}
