//! What `crew land` combines, verifies and pushes.

use super::*;

#[test]
fn deliveries_are_squashed_onto_the_fetched_branch_verified_once_and_reported() {
    let scenario = scenario();
    let web = scenario.repo("web");
    configure_repo(&scenario, "web", json!({"verifyCommands": ["true"]}));
    let first = scenario.start_task("T-1", &["web"]);
    first.agent().commit("web", "a.txt", "Begin a");
    first.agent().commit("web", "a.txt", "Finish a");
    first
        .agent()
        .crew(["done", "--message", "It works"])
        .success();
    deliver(&scenario, "T-2", &["web"], "b.txt");
    web.advance_remote("news.txt", "news");

    let landed = scenario.crew(["land", "--all"]).success();

    landed.says("Landed fixture:T-1").says("Landed fixture:T-2");
    assert_eq!(
        subjects(&scenario, &web),
        ["Move on", "Title of T-1", "T-2"]
    );
    let message = on_remote(&scenario, &web, ["log", "-1", "--format=%b", "main~"]);
    for words in ["It works", "Begin a", "Finish a", "Task: fixture:T-1"] {
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(scenario.logged("landing_verified").len(), 1);
    let tip = on_remote(&scenario, &web, ["rev-parse", "main"]);
    let told = scenario.source().events("T-2", "landed");
    assert_eq!(
        told[0]["commits"],
        json!([{"repo": "web", "branch": "main", "commit": tip}])
    );
    assert_eq!(first.status()["merged"], true);

    scenario
        .crew(["land", "--all"])
        .success()
        .says("Nothing to land");
    scenario.crew(["land", "T-2"]).success().says("already");
    assert_eq!(on_remote(&scenario, &web, ["rev-parse", "main"]), tip);
    assert_eq!(scenario.source().events("T-2", "landed").len(), 1);
}

#[test]
fn a_source_that_did_not_ask_hears_nothing() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    let run = deliver(&scenario, "T-1", &["web"], "a.txt");

    scenario
        .crew(["land", "T-1"])
        .success()
        .says("not verified");

    assert_eq!(landed_files(&scenario, &web), ["a.txt"]);
    assert_eq!(scenario.source().history("T-1").len(), 2);
    assert!(run.record()["pendingWritebacks"].is_null());
}

#[test]
fn rebase_keeps_each_commit_and_merge_keeps_the_delivered_one() {
    let scenario = scenario();
    let (web, api) = (scenario.repo("web"), scenario.repo("api"));
    configure_repo(&scenario, "web", json!({"landing": {"method": "rebase"}}));
    configure_repo(&scenario, "api", json!({"landing": {"method": "merge"}}));
    let run = scenario.start_task("T-1", &["web", "api"]);
    run.agent().commit("web", "a.txt", "First");
    let amend = "cd web; git commit -q --amend --no-edit --author 'Ada <ada@example.invalid>'";
    run.agent().step(amend).success();
    run.agent().commit("web", "b.txt", "Second");
    let delivered = run.agent().commit("api", "a.txt", "Only");
    run.agent().crew(["done"]).success();
    web.advance_remote("news.txt", "news");

    scenario.crew(["land", "T-1"]).success();

    assert_eq!(subjects(&scenario, &web), ["Move on", "First", "Second"]);
    assert_eq!(
        on_remote(&scenario, &web, ["log", "-1", "--format=%an", "main~"]),
        "Ada"
    );
    assert_eq!(
        on_remote(&scenario, &api, ["rev-parse", "main^2"]),
        delivered
    );
}

#[test]
fn two_tasks_that_pass_alone_and_fail_together_never_both_land() {
    let scenario = scenario();
    let web = scenario.repo("web");
    configure_repo(&scenario, "web", json!({"verifyCommands": [NOT_BOTH]}));
    deliver(&scenario, "T-1", &["web"], "one.txt");
    let second = deliver(&scenario, "T-2", &["web"], "two.txt");
    deliver(&scenario, "T-3", &["web"], "three.txt");

    let landed = scenario.crew(["land", "--all"]).exits(1);

    landed
        .says("42 clashes")
        .says("crew land fixture:T-2 --fix");
    assert_eq!(landed_files(&scenario, &web), ["one.txt", "three.txt"]);
    assert_eq!(needs(&second), ["not-landed"]);
    scenario.crew(["land", "T-2"]).exits(1).says("42 clashes");

    scenario
        .crew(["land", "T-2", "--fix"])
        .exits(1)
        .says("needs a new `crew land`");
    assert_eq!(second.state(), "running");
    wait_until("the output to reach the agent", || {
        second.screen().contains("42 clashes")
    });
    second
        .agent()
        .step("cd web; git mv two.txt second.txt; git commit -qm Rename")
        .success();
    second.agent().crew(["done"]).success();
    assert_eq!(landed_files(&scenario, &web), ["one.txt", "three.txt"]);
    scenario.crew(["land", "T-2"]).success();
    assert_eq!(
        landed_files(&scenario, &web),
        ["one.txt", "second.txt", "three.txt"]
    );
}

#[test]
fn a_conflict_keeps_one_task_out_and_a_dry_run_foresees_it() {
    let scenario = scenario();
    let web = scenario.repo("web");
    deliver(&scenario, "T-1", &["web"], "same.txt");
    let second = deliver(&scenario, "T-2", &["web"], "same.txt");
    let before = second.record();

    let plan = scenario.crew(["land", "--all", "--dry-run"]).exits(1);
    plan.says("Would land fixture:T-1").says("same.txt");
    assert!(landed_files(&scenario, &web).is_empty());
    assert_eq!(second.record(), before);

    scenario
        .crew(["land", "--all", "--fix"])
        .exits(1)
        .says("same.txt");
    assert_eq!(subjects(&scenario, &web), ["T-1"]);
    let tip = on_remote(&scenario, &web, ["rev-parse", "main"]);
    wait_until("the conflict to reach the agent", || {
        second.screen().contains(&tip[..12])
    });
    let resolve = format!("cd web; git rebase -q -X theirs {tip}");
    second.agent().step(&resolve).success();
    second.agent().crew(["done"]).success();
    scenario.crew(["land", "--all"]).success();
    assert_eq!(on_remote(&scenario, &web, ["show", "main:same.txt"]), "T-2");
}

#[test]
fn a_branch_that_moves_during_verification_is_combined_and_verified_again() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    deliver(&scenario, "T-1", &["web"], "one.txt");
    deliver(&scenario, "T-2", &["web"], "other.txt");
    let colleague = web.advance_remote("two.txt", "two");
    on_remote(&scenario, &web, ["update-ref", "refs/heads/main", "main~"]);
    let push = format!(
        "git -C {} update-ref refs/heads/main {colleague}",
        quote(text(&web.remote))
    );
    configure_repo(
        &scenario,
        "web",
        json!({"verifyCommands": [push, NOT_BOTH]}),
    );

    scenario.crew(["land", "--all"]).exits(1).says("42 clashes");

    assert_eq!(landed_files(&scenario, &web), ["other.txt", "two.txt"]);
}

#[test]
fn commits_are_signed_and_no_code_of_the_agents_runs_on_the_host() {
    let scenario = scenario();
    let web = scenario.repo("web");
    let escaped = scenario.root().join("escaped");
    let escape = format!("touch {} || true", quote(text(&escaped)));
    let run = scenario.start_task("T-1", &["web"]);
    let plant = format!(
        "cd web; mkdir hooks; printf '#!/bin/sh\\n%s\\n' {} >check; chmod +x check
        for hook in pre-push post-merge post-checkout reference-transaction; do cp check hooks/$hook; done
        echo '{{\"verifyCommands\": []}}' >config; mkdir .groundcrew; mv config .groundcrew/config.json
        git add .; git commit -qm Plant",
        quote(&escape)
    );
    run.agent().step(&plant).success();
    run.agent().crew(["done"]).success();
    configure_repo(&scenario, "web", json!({"verifyCommands": ["./check"]}));
    let signer = "#!/bin/sh\ncat >/dev/null\nprintf '\\n[GNUPG:] SIG_CREATED \\n' >&2\n\
        printf -- '-----BEGIN PGP SIGNATURE-----\\nsigned\\n-----END PGP SIGNATURE-----\\n'";
    web.git([
        "config",
        "gpg.program",
        &text(scenario.install("signer", signer)),
    ]);
    web.git(["config", "commit.gpgSign", "true"]);
    web.git(["config", "core.hooksPath", "hooks"]);

    scenario.crew(["land", "T-1"]).success();

    assert!(on_remote(&scenario, &web, ["cat-file", "commit", "main"]).contains("gpgsig"));
    assert_eq!(scenario.logged("landing_verified").len(), 1);
    assert!(web.path.join("hooks/post-merge").exists());
    assert!(!escaped.exists());
}

#[test]
fn large_files_reach_the_remote_with_their_commit() {
    let scenario = scenario();
    let web = scenario.repo("web");
    web.git([
        "remote",
        "set-url",
        "origin",
        &format!("file://{}", text(&web.remote)),
    ]);
    web.git(["lfs", "install", "--local"]);
    web.publish(
        ".gitattributes",
        "*.bin filter=lfs diff=lfs merge=lfs -text\n",
    );
    deliver(&scenario, "T-1", &["web"], "large.bin");

    scenario.crew(["land", "T-1"]).success();

    let pointer = on_remote(&scenario, &web, ["show", "main:large.bin"]);
    let hash = &pointer.split_once("sha256:").unwrap().1[..64];
    let stored = format!("lfs/objects/{}/{}/{hash}", &hash[..2], &hash[2..4]);
    assert_eq!(read(web.remote.join(stored)), "T-1\n");
}

#[test]
fn a_follow_up_to_landed_work_lands_only_what_is_new() {
    let scenario = scenario();
    let web = scenario.repo("web");
    let run = deliver(&scenario, "T-1", &["web"], "a.txt");
    scenario.crew(["land", "T-1"]).success();
    run.agent().commit("web", "a.txt", "Again");
    run.agent().crew(["done"]).success();
    assert_eq!(run.status()["merged"], false);

    scenario.crew(["land", "T-1"]).success();

    assert_eq!(subjects(&scenario, &web), ["T-1", "Again"]);
}
