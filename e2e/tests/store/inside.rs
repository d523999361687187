//! All of everyday git works in a store, for the agent inside and for the person on the host.

use super::*;
use crate::sandbox::servers::serve_remote;

#[test]
fn everyday_git_works_and_changes_nothing_in_the_clone() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    web.publish("more.txt", "more");
    web.git(["branch", "old"]);
    web.git(["tag", "-a", "-m", "First", "v1"]);
    web.git(["pack-refs", "--all"]);
    serve_remote(&scenario, &web);
    let run = scenario.start_task("T-1", &["web"]);
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    web.wait_for_tip(&run.branch(), &commit);
    let before = describe_clone(&scenario, &web);

    for script in [
        "git push -q -u origin HEAD; git rev-parse @{upstream}",
        "git describe | grep v1; git tag -d v1; git tag light; git tag -a -m Second v2",
        "git branch -D old; git branch new",
        "echo later >README.md; git stash -q",
        "git gc -q; git pack-refs --all; git prune; git branch -D new",
        "git fetch -q --depth=1 origin main; git rev-parse --is-shallow-repository | grep true",
        "git fetch -q --unshallow; git rev-parse --is-shallow-repository | grep false",
        "git worktree add -q ../second -b side; git -C ../second commit -q --allow-empty -m Side",
        "git worktree remove ../second; git worktree prune",
        "git remote set-url origin /nowhere; git remote get-url origin | grep nowhere",
        "git fsck; git stash list | grep .",
    ] {
        in_web(&run, script);
    }

    run.agent().crew(["done"]).success();
    assert_eq!(describe_clone(&scenario, &web), before);
    assert!(!web.path.join(".git/shallow").exists());
    web.git(["fsck"]);
}

#[test]
fn a_hook_installer_like_lefthook_works_beside_the_clones_own_hooks() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let own = "#!/bin/sh\necho 'From: the clone' >>\"$1\"\n";
    write_executable(web.path.join(".git/hooks/commit-msg"), own);
    write(web.path.join(".git/info/exclude"), "*.log\n");
    let before = describe_clone(&scenario, &web);
    let install = r#"set -e; hook=$(git rev-parse --git-path hooks)/pre-commit
        printf '#!/bin/sh\necho linted >lint.log\n' >"$hook"; chmod +x "$hook"
        echo sum >"$(git rev-parse --git-path info)/lefthook.checksum""#;
    scenario.configure(json!({"workspace": {"prepareWorktree": install}}));

    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "fix.txt", "Fix it");

    assert_eq!(
        in_web(&run, "cat lint.log; git status --porcelain"),
        "linted"
    );
    assert!(in_web(&run, "git log -1").contains("From: the clone"));
    run.agent().crew(["done"]).success();
    scenario.crew(["cleanup", "T-1"]).success();
    assert_eq!(describe_clone(&scenario, &web), before);
    assert!(!web.path.join(".git/info/lefthook.checksum").exists());
}

#[test]
fn an_identity_that_depends_on_the_clones_path_applies() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let work = scenario.home().join(".gitconfig-work");
    write(&work, "[user]\n\temail = work@example.invalid\n");
    let key = format!("includeIf.gitdir:{}/.path", text(&web.path));
    web.git(["config", "--global", &key, &text(&work)]);
    let run = scenario.start_task("T-1", &["web"]);

    run.agent().commit("web", "fix.txt", "The agent's");
    scenario.commit(run.worktree("web"), "mine.txt", "mine", "The person's");

    let authors = in_web(&run, "git log -2 --format=%ae");
    assert_eq!(authors, "work@example.invalid\nwork@example.invalid");
}

#[test]
fn only_the_agent_sees_the_credentials_in_the_clones_config() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    web.git([
        "config",
        "http.extraHeader",
        "Authorization: Bearer hunter2",
    ]);
    let url = "https://me:hunter3@forge.invalid/web.git";
    web.git(["remote", "add", "fork", url]);
    let places = [web.path.clone(), scenario.run("T-1").store("web")].map(word);
    let sees_none = format!(
        r#"git config remote.origin.url && ! git config --list | grep 'hunter[23]' &&
        ! grep -rqs 'hunter[23]' "$(git rev-parse --git-common-dir)" {}"#,
        places.join(" ")
    );
    let settings = json!({"prepareWorktree": sees_none, "verifyCommands": [sees_none]});
    scenario.configure(json!({"workspace": {"repositories": {"web": settings}}}));

    let run = scenario.start_task("T-1", &["web"]);

    // Writing a setting must not copy the others to where verification reads them.
    let seen = "git config task.own set; git config http.extraHeader; git remote get-url fork";
    assert_eq!(
        in_web(&run, seen),
        format!("Authorization: Bearer hunter2\n{url}")
    );
    run.agent().commit("web", "fix.txt", "Fix it");
    run.agent().crew(["done"]).success().says("verified");
}

#[test]
fn the_persons_git_works_in_the_worktree_and_runs_nothing_of_the_agents() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "fix.txt", "Fix it");
    let mark = scenario.root().join("tripped");
    let program =
        word(scenario.install("tripwire", &format!("#!/bin/sh\necho >{}\n", word(&mark))));
    let plant = format!(
        r#"echo later >README.md; git stash push -q -m Later; git gc -q; echo draft >draft.txt
        for hook in pre-commit post-commit post-index-change reference-transaction; do
          cp {program} "$(git rev-parse --git-path hooks)/$hook"
        done
        git config core.fsmonitor {program}"#
    );
    in_web(&run, &plant);

    let git = |line: &str| scenario.git(run.worktree("web"), line.split(' '));
    assert_eq!(git("status --porcelain"), "?? draft.txt");
    assert_eq!(git("log --format=%s"), "Fix it\nBegin");
    assert!(git("stash list").ends_with("Later"));
    let persons = scenario.commit(run.worktree("web"), "mine.txt", "mine", "The person's");
    git("pack-refs --all");

    web.wait_for_tip(&run.branch(), &persons);
    assert_eq!(in_web(&run, "git rev-parse HEAD"), persons);
    assert!(!mark.exists(), "the agent's command ran on the host");
}
