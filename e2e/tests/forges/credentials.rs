//! An agent whose work crew pushes has no way to sign in to the forge.

use std::os::unix::net::UnixListener;

use super::*;

on_every_forge!(an_agent_gets_no_token_and_no_ssh_agent_unless_the_config_names_them);

fn an_agent_gets_no_token_and_no_ssh_agent_unless_the_config_names_them(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    scenario.repo("other");
    let (token, socket) = (forge.token(OWNER), scenario.root().join("ssh-agent"));
    let _ssh_agent = UnixListener::bind(&socket).unwrap();
    scenario.set("SSH_AUTH_SOCK", text(&socket));
    scenario.set("GITHUB_TOKEN", "for-other-repos");
    let signed_in = format!("{}/{}.git", forge.address_with_login(OWNER), web.name);
    web.clone.git(["remote", "set-url", "origin", &signed_in]);
    web.clone
        .git(["remote", "add", "mirror", "git@mirror.invalid:acme/web.git"]);
    let header = format!("X-Token: {token}");
    scenario.git(
        scenario.home(),
        ["config", "--global", "http.extraHeader", &header],
    );
    write(
        scenario.home().join(".config/gh/hosts.yml"),
        format!("oauth_token: {token}"),
    );
    let search = "cd web; env; git config --list; cat ~/.gitconfig ~/.config/gh/hosts.yml ~/.git-credentials ~/dev/web/.git/config || :";
    let has_ssh_agent = |run: &Run| run.agent().step("test -S \"$SSH_AUTH_SOCK\"").code == 0;

    let run = scenario.start_task("T-1", &["web"]);

    assert_has(
        run.agent().launches()[0].prompt(),
        &["crew pushes", "Do not push"],
    );
    run.agent().step(search).success().never_says(&token);
    assert!(!has_ssh_agent(&run));
    run.agent().commit("web", "one.txt", "Add one");
    assert_ne!(
        run.agent()
            .step("cd web; GIT_TERMINAL_PROMPT=0 git push origin HEAD")
            .code,
        0
    );
    end(&run, "Done");
    assert_eq!(web.pull_requests().len(), 1);
    let anywhere = format!("! grep -rqs -D skip {token} runs groundcrew.jsonl");
    scenario
        .shell(scenario.state_directory(), &anywhere)
        .success();

    let elsewhere = scenario
        .start_task("T-2", &["other"])
        .agent()
        .wait_for_launch(1);
    assert_eq!(elsewhere.environment["GITHUB_TOKEN"], "for-other-repos");
    assert!(!elsewhere.prompt().contains("crew pushes"));
    // It may add a repo of the forge's at any time.
    let undecided = scenario.start_task("T-3", &[]).agent().wait_for_launch(1);
    assert!(!undecided.environment.values().any(|it| *it == token));

    let named = json!({"passEnvironment": [forge.token_variable()], "sshAgent": true});
    scenario.configure(json!({"sandbox": named}));
    let trusted = scenario.start_task("T-4", &["web"]);
    assert_eq!(
        trusted.agent().launches()[0].environment[forge.token_variable()],
        token
    );
    assert!(has_ssh_agent(&trusted));
}

#[test]
fn an_unconfined_agent_is_not_given_them_either() {
    let (forge, scenario) = (Forge::start(forge::Kind::GitHub), Scenario::new());
    prepare(&scenario, &forge);
    forge.host(&scenario, "web", "");
    scenario.set("SSH_AUTH_SOCK", "/nowhere");

    let launch = scenario
        .start_task("T-1", &["web"])
        .agent()
        .wait_for_launch(1);

    assert!(
        ["GH_TOKEN", "SSH_AUTH_SOCK"]
            .iter()
            .all(|it| !launch.environment.contains_key(*it))
    );
}
