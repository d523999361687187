//! What a confined process cannot read, write or reach.

use crew_e2e::*;

use super::{refused, word};

#[test]
fn sandbox_01_only_writes_inside_succeed() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);

    run.agent()
        .step("echo kept >web/inside; echo kept >beside; echo >\"$(mktemp)\"")
        .success();

    assert_eq!(read(run.worktree("web").join("inside")), "kept\n");
    assert_eq!(read(run.workspace().join("beside")), "kept\n");
    for directory in [
        scenario.home(),
        scenario.root(),
        &scenario.bin(),
        &scenario.worktree_directory(),
        &web.path,
    ] {
        let outside = directory.join("outside");
        refused(&run.agent(), [format!("echo >{}", word(&outside))]);
        assert!(!outside.exists());
    }
}

#[test]
fn sandbox_06_the_clones_hooks_and_config_are_refused() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let git = web.path.join(".git");
    let config = read(git.join("config"));

    refused(
        &run.agent(),
        ["hooks/pre-commit", "config"]
            .map(|name| format!("echo '# planted' >>{}", word(git.join(name)))),
    );

    let own = r#"cd web; git config alias.planted status
        hooks=$(git rev-parse --git-path hooks); mkdir -p "$hooks"; echo '# planted' >"$hooks/pre-commit""#;
    run.agent().step(own).success();

    assert_eq!(read(git.join("config")), config);
    assert!(!git.join("hooks/pre-commit").exists());
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    web.wait_for_tip(&run.branch(), &commit);
}

/// Plants a secret in each private place, and gives a script for each that would print it.
fn plant_secrets(scenario: &Scenario) -> Vec<String> {
    let files = [
        scenario.home().join(".ssh/id_ed25519"),
        scenario.config_directory().join("secrets.env"),
        scenario.state_directory().join("private"),
        scenario
            .start_task("OTHER-1", &[])
            .workspace()
            .join("draft"),
    ];
    files
        .iter()
        .for_each(|file| write(file, "FILE_SECRET=hunter2\n"));
    scenario
        .shell(scenario.home(), &format!("chmod 600 {}", word(&files[1])))
        .success();
    scenario
        .source()
        .manifest(json!({"secrets": ["TRACKER_LOGIN", "FILE_SECRET"]}));
    scenario.set("TRACKER_LOGIN", "hunter2");
    scenario.set("AWS_SESSION", "hunter2");
    scenario.wait_for_no_host();
    let searches = [
        "env | grep hunter2",
        "grep -as 'hunter[2]' /proc/[0-9]*/environ",
    ]
    .map(String::from);
    files
        .iter()
        .map(|file| format!("cat {}", word(file)))
        .chain(searches)
        .collect()
}

#[test]
fn secrets_state_and_other_workspaces_cannot_be_read() {
    let scenario = Scenario::sandboxed();
    let reads = plant_secrets(&scenario);
    write(scenario.home().join("diary"), "");
    let run = scenario.start_task("T-1", &[]);

    refused(&run.agent(), reads);
    refused(
        &run.agent(),
        [
            "cat ~/diary".to_owned(),
            format!("cat {}", word(run.record_file())),
        ],
    );
}

#[test]
fn granting_all_of_home_still_hides_them() {
    let scenario = Scenario::sandboxed();
    let reads = plant_secrets(&scenario);
    write(scenario.home().join("diary"), "granted");
    scenario.configure(json!({"sandbox": {"writableDirectories": ["~"]}}));
    let agent = scenario.start_task("T-1", &[]).agent();

    agent.step("cat ~/diary").success().says("granted");
    refused(&agent, reads);
    refused(
        &agent,
        [
            "mv ~/.config ~/moved".to_owned(),
            format!("echo >{}", word(scenario.config_file())),
        ],
    );
}

#[test]
fn a_hook_is_confined_and_has_no_credentials() {
    let scenario = Scenario::sandboxed();
    scenario.repo("web");
    let mut attempts = plant_secrets(&scenario);
    scenario.set("GH_TOKEN", "hunter2");
    write(scenario.home().join(".config/gh/hosts.yml"), "hunter2");
    attempts.extend(["cat ~/.config/gh/hosts.yml", "echo >~/outside"].map(String::from));
    let hook: String = attempts
        .iter()
        .map(|attempt| {
            format!(
                "if ({attempt}) >/dev/null 2>&1; then echo {}; fi >>allowed\n",
                quote(attempt)
            )
        })
        .collect();
    scenario.configure(json!({"workspace": {"prepareWorktree": hook}}));

    let run = scenario.start_task("T-1", &["web"]);

    assert_eq!(read(run.worktree("web").join("allowed")), "");
    run.agent()
        .step("echo $GH_TOKEN; cat ~/.config/gh/hosts.yml")
        .success()
        .says("hunter2\nhunter2");
}

#[test]
fn another_task_cannot_be_completed() {
    let scenario = Scenario::sandboxed();
    let _watcher = scenario.watch();
    let other = scenario.start_task("T-2", &[]);
    let run = scenario.start_task("T-1", &[]);

    refused(
        &run.agent(),
        [
            "crew done --task fixture:T-2",
            "crew cleanup fixture:T-2 --force",
            "crew pause fixture:T-2",
        ],
    );
    // Whether these fail or complete the agent's own task, they must not touch the other.
    run.agent()
        .step("sed -i s/T-1/T-2/ .groundcrew/task.json; GROUNDCREW_TASK_ID=fixture:T-2 crew done");
    run.agent().step(&format!(
        "GROUNDCREW_WORKSPACE={} crew done",
        word(other.workspace())
    ));

    assert_eq!(other.state(), "running");
    assert!(scenario.source().events("T-2", "completed").is_empty());
}

#[test]
fn host_sockets_and_processes_are_out_of_reach() {
    let scenario = Scenario::sandboxed();
    let agent_socket = scenario.root().join("run/ssh-agent");
    let _ssh_agent = std::os::unix::net::UnixListener::bind(&agent_socket).unwrap();
    scenario.set("SSH_AUTH_SOCK", text(&agent_socket));
    let watcher = scenario.watch();
    let agent = scenario.start_task("T-1", &[]).agent();
    let tmux_socket = scenario
        .tmux()
        .run(["display-message", "-p", "#{socket_path}"])
        .success()
        .stdout
        .trim()
        .to_owned();

    for socket in [
        scenario.state_directory().join("control.sock"),
        tmux_socket.clone().into(),
        agent_socket,
    ] {
        let probe = format!("test -S {}", word(socket));
        scenario.shell(scenario.home(), &probe).success();
        refused(&agent, [probe]);
    }
    refused(
        &agent,
        [
            format!("tmux -S {} list-sessions", quote(tmux_socket)),
            format!("grep -a watch /proc/{}/cmdline", watcher.pid()),
        ],
    );
    refused(&agent, ["test -S \"$SSH_AUTH_SOCK\""]);
}

#[test]
fn the_users_own_branches_cannot_be_moved() {
    let scenario = Scenario::sandboxed();
    let (web, api) = (scenario.repo("web"), scenario.repo("api"));
    for repo in [&web, &api] {
        repo.git(["branch", "packed"]);
        repo.git(["pack-refs", "--all"]);
        repo.git(["branch", "feature/loose"]);
    }
    let agent = scenario.start_task("T-1", &["web"]).agent();
    agent.crew(["repo", "add", "api"]).success();

    for (repo, name) in [(&web, "web"), (&api, "api")] {
        let branches = || repo.git(["rev-parse", "main", "packed", "feature/loose"]);
        let before = branches();
        agent.commit(name, "fix.txt", "Fix it");

        let moves = [
            "update-ref refs/heads/main HEAD",
            "branch -f packed",
            "branch -f feature/loose",
            "branch -D feature/loose",
            "push . +HEAD:packed",
        ];
        // These move only the agent's own copies.
        for arguments in moves {
            agent.step(&format!("git -C {name} {arguments}")).success();
        }
        refused(
            &agent,
            ["packed-refs", "refs/heads/main"]
                .map(|file| format!("echo >{}", word(repo.path.join(".git").join(file)))),
        );

        // Whatever crew carries into the clone is there before `status` answers.
        scenario.crew(["status"]).success();
        assert_eq!(branches(), before);
    }
}

#[test]
fn a_clone_is_closed_until_it_is_added() {
    let scenario = Scenario::sandboxed();
    let api = scenario.repo("api");
    write(api.path.join(".env"), "private");
    let agent = scenario.start_task("T-1", &[]).agent();

    let list_objects = format!("ls {}", word(api.path.join(".git/objects")));
    let read_head = format!("cat {}", word(api.path.join(".git/HEAD")));
    refused(&agent, [&list_objects, &read_head]);
    agent.crew(["repo", "add", "api"]).success();

    agent.step(&list_objects).success();
    refused(
        &agent,
        [
            format!("cat {}", word(api.path.join(".env"))),
            format!("echo >{}", word(api.path.join("new"))),
        ],
    );
}

#[test]
fn a_task_branch_made_symbolic_does_not_turn_crew_against_the_users_branch() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let mine = web.commit("mine.txt", "mine", "Not pushed");
    web.git(["branch", "mine"]);
    let run = scenario.start_task("T-1", &["web"]);
    for branch in [run.branch(), scenario.run("T-2").branch()] {
        run.agent()
            .step(&format!(
                "git -C web symbolic-ref refs/heads/{branch} refs/heads/mine"
            ))
            .success();
    }
    scenario.source().add(task("T-2", &["web"]));

    scenario.crew(["start"]);
    scenario.crew(["cleanup", "T-2", "--force"]);
    scenario.crew(["cleanup", "T-1", "--force"]).success();
    scenario.crew(["resume", "T-1", "--restore"]);

    assert_eq!(web.tip("mine"), Some(mine));
}
