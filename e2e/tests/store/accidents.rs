//! Nothing that goes wrong on one side of a store reaches the other.

use super::*;

fn remove_everything(scenario: &Scenario, web: &Repo) {
    let mine = web.commit("mine.txt", "mine", "Not pushed");
    let run = scenario.start_task("T-1", &["web"]);
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    web.wait_for_tip(&run.branch(), &commit);
    let before = describe_clone(scenario, web);

    let paths = [web.path.clone(), run.store("web"), run.worktree("web")];
    run.agent()
        .step(&format!("rm -rf {}", paths.map(word).join(" ")));

    assert!(!run.worktree("web").join("fix.txt").exists());
    web.git(["fsck", "--full"]);
    scenario.crew(["status"]).success();
    assert_eq!(describe_clone(scenario, web), before);
    assert_eq!(web.git(["show", &format!("{mine}:mine.txt")]), "mine");
    scenario.crew(["cleanup", "T-1", "--force"]).success();
    run.assert_absent();
    web.assert_nothing_left_of(&run);
    web.prune();
    assert!(!web.refs_holding(&commit).is_empty());
    web.git(["fsck", "--full"]);
}

#[test]
fn removing_the_clone_the_store_and_the_worktree_from_inside_leaves_the_clone_whole() {
    let scenario = Scenario::sandboxed();
    remove_everything(&scenario, &scenario.repo("web"));
}

#[test]
fn removing_them_leaves_a_reftable_clone_whole_too() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    crate::git::clone_again(&scenario, &web, "--ref-format=reftable");
    remove_everything(&scenario, &web);
}

#[test]
fn another_tasks_branch_and_store_cannot_be_changed() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let other = scenario.start_task("T-2", &["web"]);
    let (branch, theirs) = (
        other.branch(),
        other.agent().commit("web", "a.txt", "Theirs"),
    );
    web.wait_for_tip(&branch, &theirs);
    let run = scenario.start_task("T-1", &["web"]);
    let ours = run.agent().commit("web", "b.txt", "Ours");

    in_web(&run, &format!("git update-ref refs/heads/{branch} HEAD"));
    let store = word(other.store("web"));
    let loose = word(web.path.join(".git/refs/heads").join(&branch));
    refused(
        &run.agent(),
        [
            format!("ls {store}/inner/refs"),
            format!("echo {ours} >{store}/inner/refs/heads/{branch}"),
            format!("echo {ours} >{loose}"),
        ],
    );
    run.agent().step(&format!("rm -rf {store}"));

    run.agent().crew(["done"]).success();
    assert_eq!(web.tip(&branch).as_ref(), Some(&theirs));
    scenario.crew(["cleanup", "T-1"]).success();
    assert_eq!(web.tip(&branch).as_ref(), Some(&theirs));
    assert_eq!(in_web(&other, "git fsck >&2; git rev-parse HEAD"), theirs);
    web.assert_worktrees_of([&other]);
}

#[test]
fn no_commit_is_dropped_while_the_user_packs_refs() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let packing = repeat(&scenario, &web, "git pack-refs --all");

    let commits = "for number in $(seq 60); do git commit -q --allow-empty -m $number; done";
    let tip = in_web(&run, &format!("{commits}; git rev-parse HEAD"));

    web.wait_for_tip(&run.branch(), &tip);
    drop(packing);
    let range = format!("main..{}", run.branch());
    assert_eq!(web.git(["rev-list", "--count", &range]), "60");
}

#[test]
fn the_agents_git_outlasts_a_state_disk_that_is_full_during_the_users_gc() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    scenario.source().add(task("T-1", &["web"]));
    let (state, desk) = (scenario.state_directory(), scenario.root().join("desk"));
    // The kept executable alone is larger than the disk, so it lives elsewhere.
    std::fs::create_dir_all(desk.join("bin")).unwrap();
    std::fs::create_dir_all(&state).unwrap();
    let mut command = scenario.command("bwrap");
    command
        .args(["--dev-bind", "/", "/", "--size", "4194304", "--tmpfs"])
        .arg(&state)
        .arg("--bind")
        .args([desk.join("bin"), state.join("bin")])
        .arg(scenario.bin().join("scripted-agent"))
        .env("GROUNDCREW_WORKSPACE", &desk);
    // A scripted agent serves as the person's shell, on the machine that has the small disk.
    let _shell = scenario.spawn(command);
    let person = |script: &str| {
        let script = format!("unset GROUNDCREW_WORKSPACE; {script}");
        Agent::in_workspace(&desk).step(&script)
    };
    person(&format!("{} start", word(crew_binary()))).success();
    let run = scenario.run("T-1");
    let first = run.agent().commit("web", "one.txt", "One");
    web.wait_for_tip(&run.branch(), &first);
    let tags = "seq 500 | sed 's|.*|create refs/tags/v& HEAD|' | git update-ref --stdin";
    scenario.shell(&web.path, tags).success();
    let filler = word(state.join("filler"));

    person(&format!("cat /dev/zero >{filler}")).says("no space");
    web.git(["gc", "--quiet"]);
    run.agent().step("git -C web status");
    person(&format!("rm {filler}")).success();

    let second = run.agent().commit("web", "two.txt", "Two");
    assert_eq!(in_web(&run, "git rev-parse HEAD^"), first);
    web.wait_for_tip(&run.branch(), &second);
}
