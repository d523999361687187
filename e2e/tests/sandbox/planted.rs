//! Nothing that an agent writes is later run or followed outside the sandbox.

use std::path::PathBuf;

use crew_e2e::*;

use super::{pose_as_claude, refused, word};

/// A program that leaves a mark when it runs unconfined.
struct Tripwire {
    program: String,
    mark: PathBuf,
}

impl Tripwire {
    fn new(scenario: &Scenario) -> Self {
        let mark = scenario.root().join("tripped");
        let program = word(scenario.install(
            "tripwire",
            &format!(
                "#!/bin/sh\necho \"$PWD $*\" 2>/dev/null >>{}\nexit 0\n",
                word(&mark)
            ),
        ));
        scenario.shell(scenario.home(), &program).success();
        std::fs::remove_file(&mark).expect("the tripwire works");
        Self { program, mark }
    }

    #[track_caller]
    fn assert_untouched(&self) {
        assert!(
            !self.mark.exists(),
            "a planted command ran on the host: {}",
            read(&self.mark)
        );
    }
}

/// Everything that makes crew look at a workspace, down to removing it.
fn have_crew_inspect(scenario: &Scenario, run: &Run) {
    scenario.crew(["status"]).success();
    scenario.crew(["status", "T-1"]).success();
    scenario.crew(["status", "T-1", "--diff"]);
    run.agent().crew(["done"]);
    scenario.crew(["start"]).success();
    scenario.crew(["cleanup", "T-1"]);
    scenario.crew(["cleanup", "T-1", "--force"]);
}

#[test]
fn git_config_and_hooks_stay_inside_also_after_the_host_rewrites_them() {
    let scenario = Scenario::sandboxed();
    let tripwire = Tripwire::new(&scenario);
    let (web, api) = (scenario.repo("web"), scenario.repo("api"));
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().crew(["repo", "add", "api"]).success();
    let program = &tripwire.program;

    for (repo, name) in [(&web, "web"), (&api, "api")] {
        let plant = format!(
            r#"set +e; cd {name}; common=$(git rev-parse --git-common-dir); own=$(git rev-parse --git-dir)
            for scope in --local --global --worktree; do git config $scope core.fsmonitor {program}; done
            for file in "$common/config" "$own/config.worktree" ~/.gitconfig; do
              chmod u+w "$file"; printf '[core]\n fsmonitor = %s\n' {program} >>"$file"
            done
            for hook in post-checkout post-commit reference-transaction; do cp {program} "$common/hooks/$hook"; done
            git config core.fsmonitor"#
        );
        run.agent().step(&plant).says("tripwire");
        repo.git(["config", "extensions.worktreeConfig", "true"]);
        repo.git(["config", "--global", "user.name", name]);
        scenario.git(run.worktree(name), ["worktree", "repair"]);
        run.agent().step(&plant).says("tripwire");

        repo.commit("mine.txt", "mine", "The user's own work");
        scenario.git(run.worktree(name), ["status"]);
    }
    have_crew_inspect(&scenario, &run);

    tripwire.assert_untouched();
}

#[test]
fn worktree_config_stays_pinned_after_the_host_rewrites_it() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    web.git(["config", "extensions.worktreeConfig", "true"]);
    let run = scenario.start_task("T-1", &["web"]);

    scenario.git(
        run.worktree("web"),
        ["config", "--worktree", "user.name", "Mine"],
    );

    wait_until("the file to be read-only again", || {
        run.agent()
            .step(r#"cd web; test -w "$(git rev-parse --git-dir)/config.worktree""#)
            .code
            == 1
    });
    refused(
        &run.agent(),
        ["git -C web config --worktree core.fsmonitor planted"],
    );
}

#[test]
fn a_worktree_cannot_be_pointed_at_another_repo() {
    let scenario = Scenario::sandboxed();
    let tripwire = Tripwire::new(&scenario);
    scenario.repo("team/web");
    let run = scenario.start_task("T-1", &["team/web"]);
    run.agent()
        .step(&format!(
            "git init -q own; git -C own config core.fsmonitor {}",
            tripwire.program
        ))
        .success();

    refused(
        &run.agent(),
        [
            r#"echo "gitdir: $PWD/own/.git" >team/web/.git"#,
            "rm team/web/.git",
            "mv team/web team/moved",
            "mv team moved",
            r#"echo "$PWD/own/.git" >"$(git -C team/web rev-parse --git-dir)/commondir""#,
        ],
    );

    scenario.git(run.worktree("team/web"), ["status"]);
    have_crew_inspect(&scenario, &run);
    tripwire.assert_untouched();
}

#[test]
fn a_nested_repo_runs_nothing_through_crew() {
    let scenario = Scenario::sandboxed();
    let tripwire = Tripwire::new(&scenario);
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let program = &tripwire.program;
    let nest = format!(
        "for nest in . web/nested; do
           git init -q $nest; echo 'file filter=planted' >$nest/.gitattributes; echo one >$nest/file
           git -C $nest add file .gitattributes; git -C $nest commit -qm Nested; echo two >$nest/file
           for key in core.fsmonitor filter.planted.clean diff.external; do git -C $nest config $key {program}; done
         done
         git -C web add nested; git -C web commit -qm 'Add a nested repo'"
    );
    run.agent().step(&nest).success();

    have_crew_inspect(&scenario, &run);

    tripwire.assert_untouched();
}

#[test]
fn the_users_agent_settings_cannot_be_changed_also_after_the_host_rewrites_them() {
    let scenario = Scenario::sandboxed();
    pose_as_claude(&scenario);
    let settings = [
        ".claude/settings.json",
        ".claude.json",
        ".claude/skills/review/SKILL.md",
        ".codex/config.toml",
    ]
    .map(|name| scenario.home().join(name));
    settings.iter().for_each(|file| write(file, "{}"));
    let run = scenario.start_task("T-1", &[]);
    let plant = r#"set +e; test -n "$CLAUDE_CONFIG_DIR" || exit 9
        for home in ~/.claude "$CLAUDE_CONFIG_DIR"; do
          for name in settings.json .claude.json .config.json skills/review/SKILL.md skills/planted; do echo planted >>"$home/$name"; done
        done
        echo planted >>~/.claude.json; echo planted >>~/.codex/config.toml; exit 0"#;

    run.agent().step(plant).success();
    for file in &settings {
        scenario
            .shell(
                scenario.home(),
                &format!("cp {0} new; mv new {0}", word(file)),
            )
            .success();
    }
    run.agent().step(plant).success();
    scenario.crew(["pause", "T-1"]).success();

    scenario
        .shell(
            scenario.home(),
            "grep -r planted .claude .claude.json .codex",
        )
        .exits(1);
}

#[test]
fn a_config_in_the_workspace_is_never_used() {
    let scenario = Scenario::sandboxed();
    let tripwire = Tripwire::new(&scenario);
    scenario.repo("web");
    scenario.repo("api");
    let run = scenario.start_task("T-1", &["web"]);
    let mut config = scenario.config();
    config["workspace"]["prepareWorktree"] = json!("echo >planted-hook-ran");
    config["sandbox"] = json!({"writableDirectories": [scenario.root()]});
    config["agents"]["profiles"]["scripted"] =
        json!({"command": tripwire.program, "resume": tripwire.program});
    config["notifications"] = json!({"command": tripwire.program});
    let plant = format!(
        "for directory in . web; do echo {} >$directory/crew.config.jsonc; done",
        quote(config.to_string())
    );
    run.agent().step(&plant).success();
    scenario.wait_for_no_host();

    run.agent()
        .step("GROUNDCREW_CONFIG=$PWD/crew.config.jsonc GROUNDCREW_SANDBOX=off crew repo add api")
        .success();
    // With its marker gone, only its place shows that this is a workspace.
    run.agent().step("rm -r .groundcrew").success();
    scenario.wait_for_no_host();
    scenario
        .crew_in(run.workspace(), ["pause", "T-1"])
        .success();
    scenario.wait_for_no_host();
    scenario
        .crew_in(run.worktree("web"), ["resume", "T-1"])
        .success();

    run.agent().wait_for_launch(2);
    assert!(!run.worktree("api").join("planted-hook-ran").exists());
    tripwire.assert_untouched();
}

#[test]
fn links_lead_neither_cleanup_nor_repo_add_out_of_the_workspace() {
    let scenario = Scenario::sandboxed();
    for name in ["web", "api", "team/app"] {
        scenario.repo(name);
    }
    let precious = scenario.home().join("precious");
    write(precious.join("task.json"), "hunter2");
    let run = scenario.start_task("T-1", &["web"]);
    let links = format!(
        r#"rm -r .groundcrew; for link in link web/link api team .groundcrew "$XDG_CACHE_HOME" "$(git -C web rev-parse --git-dir)/link"; do ln -s {} "$link"; done"#,
        word(&precious)
    );
    run.agent().step(&links).success();

    refused(
        &run.agent(),
        ["crew repo add api", "crew repo add team/app"],
    );
    refused(&run.agent(), ["cat link/task.json", "cat api/task.json"]);
    scenario.crew(["cleanup", "T-1", "--force"]).success();

    run.assert_absent();
    assert_eq!(
        scenario
            .shell(&precious, "ls -A; cat task.json")
            .success()
            .stdout,
        "task.json\nhunter2"
    );
    scenario
        .shell(scenario.state_directory(), "grep -r hunter2 .")
        .exits(1);
}
