//! The person's own checkout is only ever fast-forwarded, when that disturbs nothing.

use super::*;

#[test]
fn a_clean_checkout_follows_and_a_busy_one_is_left_alone() {
    let scenario = scenario();
    let web = scenario.repo("web");
    for id in ["T-1", "T-2", "T-3", "T-4"] {
        deliver(&scenario, id, &["web"], id);
    }
    scenario.crew(["land", "T-1"]).success();
    assert_eq!(read(web.path.join("T-1")), "T-1\n");

    let before = web.tip("main");
    write(web.path.join("README.md"), "my edit");
    scenario
        .crew(["land", "T-2"])
        .success()
        .says("uncommitted changes");
    assert_eq!(web.tip("main"), before);
    assert_eq!(web.git(["status", "--porcelain"]), " M README.md");

    web.git(["switch", "-q", "-c", "mine"]);
    scenario.crew(["land", "T-3"]).success();
    assert_eq!(web.tip("main"), web.tip("origin/main"));
    assert_eq!(web.tip("HEAD"), before);

    web.git(["switch", "-q", "main"]);
    let mine = web.commit("README.md", "unpushed", "Mine");
    scenario
        .crew(["land", "T-4"])
        .success()
        .says("commits of your own");
    assert_eq!(web.tip("main"), Some(mine));
    assert_eq!(subjects(&scenario, &web), ["T-1", "T-2", "T-3", "T-4"]);
}

#[test]
fn with_no_remote_the_local_branch_moves_unless_a_file_is_in_the_way() {
    let scenario = scenario();
    let web = scenario.local_repo("web", "main");
    let run = deliver(&scenario, "T-1", &["web"], "a.txt");
    write(web.path.join(".git/info/exclude"), "a.txt");
    write(web.path.join("a.txt"), "mine, and ignored");

    scenario.crew(["land", "T-1"]).exits(1).says("a.txt");
    assert_eq!(read(web.path.join("a.txt")), "mine, and ignored");

    std::fs::remove_file(web.path.join("a.txt")).unwrap();
    scenario.crew(["land", "T-1"]).success();
    assert_eq!(web.git(["log", "-1", "--format=%s", "main"]), "T-1");
    assert_eq!(read(web.path.join("a.txt")), "T-1\n");
    assert_eq!(run.status()["merged"], true);
}

#[test]
fn the_persons_unpushed_commits_are_not_landed_with_a_task_that_began_on_them() {
    let scenario = scenario();
    let web = scenario.repo("web");
    configure_repo(&scenario, "web", json!({"landing": {"method": "merge"}}));
    web.commit("private.txt", "private", "Not for pushing");
    let away = web.remote.with_extension("away");
    std::fs::rename(&web.remote, &away).unwrap();
    deliver(&scenario, "T-1", &["web"], "a.txt");
    std::fs::rename(&away, &web.remote).unwrap();

    scenario.crew(["land", "T-1"]).success();

    assert_eq!(landed_files(&scenario, &web), ["a.txt"]);
    assert!(!subjects(&scenario, &web).contains(&"Not for pushing".into()));
}

#[test]
fn a_bare_clone_follows_with_or_without_a_checkout_of_its_branch() {
    let scenario = scenario();
    let web = scenario.repo("web");
    std::fs::remove_dir_all(&web.path).unwrap();
    let bare = scenario.base_directory().join("web.git");
    scenario.git(
        scenario.home(),
        ["clone", "-q", "--bare", &text(&web.remote), &text(&bare)],
    );
    deliver(&scenario, "T-1", &["web"], "a.txt");
    deliver(&scenario, "T-2", &["web"], "b.txt");

    scenario
        .crew(["land", "T-1"])
        .success()
        .never_says("cannot");
    let checkout = scenario.root().join("checkout");
    scenario.git(&bare, ["worktree", "add", "-q", &text(&checkout), "main"]);
    assert!(checkout.join("a.txt").exists());

    scenario
        .crew(["land", "T-2"])
        .success()
        .never_says("cannot");
    assert!(checkout.join("b.txt").exists());
}
