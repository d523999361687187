//! Git finds what the clone's own settings and hooks point to.

use std::os::unix::fs::symlink;

use crew_e2e::*;

use crate::sandbox::refused;

#[test]
fn included_settings_and_the_files_that_they_name_apply() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let work = "[user]\nemail = me@work.invalid\n[core]\nexcludesFile = ~/work/ignored\n";
    write(scenario.home().join("work/settings"), work);
    write(scenario.home().join("work/ignored"), "*.scratch\n");
    write(scenario.home().join("work/diary"), "private");
    web.git(["config", "include.path", "~/work/settings"]);
    let run = scenario.start_task("T-1", &["web"]);

    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    run.agent().step("touch web/notes.scratch").success();

    refused(&run.agent(), ["cat ~/work/diary"]);
    run.agent().crew(["done"]).success();
    let address = web.git(["log", "-1", "--format=%ae", &commit]);
    assert_eq!(address, "me@work.invalid");
}

#[test]
fn a_hook_that_is_a_link_into_the_repo_runs_and_finds_its_neighbours() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    web.publish("scripts/checks.sh", "echo refused by the checks; exit 1\n");
    let hook = "#!/bin/sh\n. \"$(dirname \"$(readlink -f \"$0\")\")/checks.sh\"\n";
    write_executable(web.path.join("scripts/pre-commit"), hook);
    write(web.path.join(".env"), "SECRET=1");
    std::fs::create_dir_all(web.path.join(".git/hooks")).unwrap();
    let link = web.path.join(".git/hooks/pre-commit");
    symlink("../../scripts/pre-commit", link).unwrap();

    let agent = scenario.start_task("T-1", &["web"]).agent();

    let commit = agent.step("git -C web commit --allow-empty -m Try");
    commit.exits(1).says("refused by the checks");
    let clone = quote(text(&web.path));
    refused(
        &agent,
        [
            format!("cat {clone}/.env"),
            format!("echo >>{clone}/scripts/checks.sh"),
        ],
    );
}

/// The hook is laid out as the pre-commit tool writes it.
#[test]
fn a_hook_that_runs_a_program_in_the_clones_virtual_environment_works() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let install = r#"
        python3 -m venv --without-pip .venv
        echo 'print("checked by the tool")' >"$(echo .venv/lib/*/site-packages)/checker.py""#;
    scenario.shell(&web.path, install).success();
    let python = text(web.path.join(".venv/bin/python3"));
    let hook = format!("#!/bin/sh\nINSTALL_PYTHON={python}\nexec \"$INSTALL_PYTHON\" -mchecker\n");
    write_executable(web.path.join(".git/hooks/pre-commit"), &hook);

    let agent = scenario.start_task("T-1", &["web"]).agent();

    let commit = agent.step("git -C web commit --allow-empty -m Try");
    commit.success().says("checked by the tool");
}

#[test]
fn hooks_elsewhere_run_and_a_place_that_stays_hidden_is_named() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let hook = scenario.home().join("team-hooks/commit-msg");
    write_executable(hook, "#!/bin/sh\necho seen by the team\n");
    web.git(["config", "core.hooksPath", "~/team-hooks"]);
    write(scenario.home().join(".ssh/template"), "private");
    web.git(["config", "commit.template", "~/.ssh/template"]);
    scenario.source().add(task("T-1", &["web"]));

    let started = scenario.crew(["start"]).success();

    started
        .says(".ssh/template")
        .says("hidden from every sandbox");
    let agent = scenario.run("T-1").agent();
    let commit = agent.step("git -C web commit --allow-empty -m Try");
    commit.success().says("seen by the team");
    refused(&agent, ["cat ~/.ssh/template"]);
}

/// The user may have an agent's branch checked out, to review it.
#[test]
fn a_script_among_the_clones_checked_out_files_cannot_ask_for_more() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    write_executable(scenario.home().join("other/bin/tool"), "#!/bin/sh\n");
    write(scenario.home().join("diary"), "private");
    let script = web.path.join("scripts/pre-commit");
    write_executable(&script, "#!/bin/sh\n# ~/other/bin/tool\n");
    std::fs::create_dir_all(web.path.join(".git/hooks")).unwrap();
    symlink(script, web.path.join(".git/hooks/pre-commit")).unwrap();
    symlink(scenario.home().join("diary"), web.path.join("template")).unwrap();
    web.git([
        "config",
        "commit.template",
        &text(web.path.join("template")),
    ]);

    let agent = scenario.start_task("T-1", &["web"]).agent();

    refused(&agent, ["cat ~/other/bin/tool", "cat ~/diary"]);
}
