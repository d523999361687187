//! Tasks with several repos or none, and repos added along the way.

use crew_e2e::*;

#[test]
fn multi_01_two_repos_share_a_branch_name_and_one_session() {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario.repo("api");

    let run = scenario.start_task("T-1", &["web", "api"]);

    for repo in ["web", "api"] {
        assert_eq!(
            scenario.git(run.worktree(repo), ["branch", "--show-current"]),
            run.branch()
        );
    }
    assert_eq!(scenario.tmux().sessions(), [run.session_name()]);
    assert_eq!(run.agent().wait_for_launch(1).directory, run.workspace());
}

#[test]
fn multi_02_one_missing_repo_of_two_provisions_nothing() {
    let scenario = Scenario::new();
    let web = scenario.repo("web");
    scenario.source().offer([task("T-1", &["web", "api"])]);

    scenario.crew(["start"]).success();

    let run = scenario.run("T-1");
    run.assert_absent();
    assert_eq!(run.verdict()["detail"], "api");
    assert_eq!(web.tip(&run.branch()), None);
    assert!(scenario.source().history("T-1").is_empty());
}

#[test]
fn multi_03_a_task_without_repos_runs_in_an_empty_workspace() {
    let scenario = Scenario::new();
    scenario.repo("web");
    scenario
        .source()
        .offer([json!({"id": "T-1", "title": "Think about web"})]);

    scenario.crew(["start"]).success();

    let run = scenario.run("T-1");
    assert_eq!(run.state(), "running");
    assert_eq!(run.record()["repos"], json!([]));
    assert_eq!(run.agent().step("ls").success().stdout, "");
}

#[test]
fn multi_04_repo_add_finds_its_task_by_environment_flag_and_directory() {
    let scenario = Scenario::new();
    let repos = ["one", "two", "three"];
    for repo in repos {
        scenario.repo(repo);
    }
    scenario.configure(json!({"workspace": {"prepareWorktree": "echo ran >>prepared"}}));
    let run = scenario.start_task("T-1", &[]);
    let deep = run.workspace().join("notes/deep");
    std::fs::create_dir_all(&deep).unwrap();

    run.agent().step("cd /; crew repo add one").success();
    scenario
        .crew(["repo", "add", "two", "--task", "T-1"])
        .success();
    scenario.crew_in(deep, ["repo", "add", "three"]).success();
    run.agent().crew(["repo", "add", "one"]).success();

    for repo in repos {
        assert_eq!(
            scenario.git(run.worktree(repo), ["branch", "--show-current"]),
            run.branch()
        );
        assert_eq!(read(run.worktree(repo).join("prepared")), "ran\n");
    }
    assert_eq!(run.record()["repos"], json!(repos));
    assert_eq!(read_json(run.marker_file()).unwrap()["repos"], json!(repos));
}

#[test]
fn multi_05_repo_add_of_a_missing_repo_exits_2() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);

    let refused = run.agent().crew(["repo", "add", "ghost"]).exits(2);

    refused.says("ghost").says(text(scenario.base_directory()));
    assert_eq!(run.state(), "running");
    assert_eq!(run.record()["repos"], json!([]));
}

#[test]
fn multi_06_a_failure_shows_how_far_each_repo_got() {
    let scenario = Scenario::new();
    let repos = ["web", "api"].map(|name| scenario.repo(name));
    let run = scenario.start_task("T-1", &["web", "api"]);
    let agent = run.agent();
    let commits = [
        agent.commit("web", "a", "Web half"),
        agent.commit("api", "a", "Api half"),
    ];
    agent
        .crew([
            "artifact",
            "add",
            "https://example.invalid/pull/1",
            "--repo",
            "web",
        ])
        .success();

    agent.crew(["done", "--outcome", "failed"]).success();

    assert_eq!(repos.map(|repo| repo.tip(&run.branch())), commits.map(Some));
    let shown = &scenario.crew(["status", "T-1", "--json"]).success().json()["run"];
    assert_eq!(shown["outcome"], "failed");
    for (index, subject) in ["Web half", "Api half"].into_iter().enumerate() {
        assert_eq!(
            shown["observed"]["repos"][index]["commits"][0]["subject"],
            subject
        );
    }
    assert_eq!(shown["reported"]["artifacts"].as_array().unwrap().len(), 1);
    assert_eq!(shown["reported"]["artifacts"][0]["repo"], "web");
}

#[test]
fn multi_07_a_document_is_delivered_without_any_git_facts() {
    let scenario = Scenario::new();
    let run = scenario.start_task("T-1", &[]);
    let locator = "https://docs.example.invalid/plan";

    run.agent()
        .crew(["artifact", "add", locator, "--kind", "document"])
        .success();
    run.agent().crew(["done"]).success();

    let told = &scenario.source().events("T-1", "completed")[0];
    assert_eq!(
        told["artifacts"],
        json!([{"kind": "document", "locator": locator}])
    );
    let shown = scenario.crew(["status", "T-1", "--json"]).success().json();
    assert_eq!(shown["run"]["observed"]["repos"], json!([]));
}

#[test]
fn multi_08_an_in_session_command_without_a_task_exits_3_before_anything_else() {
    let scenario = Scenario::new();
    for config in [scenario.config().to_string(), "{ broken".into()] {
        write(scenario.config_file(), config);
        for command in [
            "done",
            "progress note",
            "artifact add a.md",
            "repo add ghost",
        ] {
            scenario.crew(command.split(' ')).exits(3).says("--task");
        }
    }
    assert!(scenario.source().calls().is_empty());
}

#[test]
fn a_single_repo_task_starts_in_its_working_directory() {
    let scenario = Scenario::new();
    scenario.repo("acme/web").publish("app/main.txt", "main");
    let settings = json!({"acme/web": {"workingDirectory": "app"}});
    scenario.configure(json!({"workspace": {"repositories": settings}}));

    let run = scenario.start_task("T-1", &["web"]);

    run.agent().step("test -f main.txt").success();
    run.agent().crew(["done"]).success();
}
