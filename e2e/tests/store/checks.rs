//! The clone takes from a store only what passes git's checks, or matches its hash.

use std::path::PathBuf;

use sha2::{Digest, Sha256};

use super::*;

#[test]
fn a_malformed_commit_or_one_with_a_missing_parent_is_neither_published_nor_delivered() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let good = run.agent().commit("web", "fix.txt", "Fix it");
    web.wait_for_tip(&run.branch(), &good);
    let missing = "1".repeat(40);

    for (parent, author) in [(&good, "No Address"), (&missing, "A <a@example.invalid>")] {
        let forge = format!(
            r#"commit=$(printf 'tree %s\nparent {parent}\nauthor {author} 1 +0000\ncommitter {author} 1 +0000\n\nBad\n' \
              "$(git rev-parse {good}^{{tree}})" | git hash-object -t commit -w --literally --stdin)
            git update-ref HEAD $commit"#
        );
        in_web(&run, &forge);

        run.agent().crew(["done"]).exits(1);

        assert_eq!(run.state(), "running");
        assert_eq!(web.tip(&run.branch()).as_ref(), Some(&good));
        web.git(["fsck", "--full"]);
    }
    in_web(&run, &format!("git update-ref HEAD {good}"));
    let mended = run.agent().commit("web", "more.txt", "Carry on");
    run.agent().crew(["done"]).success();
    assert_eq!(web.tip(&run.branch()), Some(mended));
}

/// Where LFS keeps this content, below its directory of objects.
fn lfs_name(content: &str) -> PathBuf {
    let digest = Sha256::digest(content);
    let id = String::from_iter(digest.iter().map(|byte| format!("{byte:02x}")));
    [&id[..2], &id[2..4], &id].iter().collect()
}

#[test]
fn lfs_objects_reach_the_clone_only_if_they_are_new_and_match_their_names() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    web.git(["lfs", "install"]);
    web.publish(
        ".gitattributes",
        "*.big filter=lfs diff=lfs merge=lfs -text\n",
    );
    web.publish("old.big", "old\n");
    let in_clone = |content| web.path.join(".git/lfs/objects").join(lfs_name(content));
    let run = scenario.start_task("T-1", &["web"]);

    let commit = run.agent().commit("web", "new.big", "new");
    scenario.crew(["status"]).success();
    assert_eq!(web.tip(&run.branch()), Some(commit));
    assert_eq!(read(in_clone("new\n")), "new\n");

    let objects = in_web(&run, "git lfs env | sed -n 's/^LocalMediaDir=//p'");
    let in_store = |content| word(PathBuf::from(&objects).join(lfs_name(content)));
    let forge = format!(
        r#"echo genuine >../genuine; git lfs pointer --file=../genuine >forged.big
        mkdir -p "$(dirname {0})"; echo another >{0}; git add forged.big; git commit -q -m Forged"#,
        in_store("genuine\n")
    );
    in_web(&run, &forge);
    // Writing in place would also reach the clone's file through a hard link.
    for content in ["old\n", "new\n"] {
        for file in [in_store(content), word(in_clone(content))] {
            run.agent()
                .step(&format!("set +e; chmod u+w {file}; echo bad >{file}"));
        }
    }
    run.agent().commit("web", "fix.txt", "Fix it");
    scenario.crew(["status"]).success();
    scenario.crew(["cleanup", "T-1", "--force"]).success();

    assert!(!in_clone("genuine\n").exists());
    for content in ["old\n", "new\n"] {
        assert_eq!(read(in_clone(content)), content);
    }
}

#[test]
fn work_on_top_of_history_that_the_store_has_only_in_part_is_delivered() {
    for (options, catch_up) in [
        (
            "",
            "git fetch -q --depth 1; git rebase -q --onto origin/main HEAD~",
        ),
        (
            "--filter=tree:0",
            "git fetch -q; git merge -q --no-edit origin/main",
        ),
    ] {
        let scenario = Scenario::sandboxed();
        let web = scenario.repo("web");
        scenario.git(&web.remote, ["config", "uploadpack.allowFilter", "true"]);
        let clone = format!(
            "rm -rf web; git clone -q {options} file://{} web",
            word(&web.remote)
        );
        scenario.shell(scenario.base_directory(), &clone).success();
        let run = scenario.start_task("T-1", &["web"]);
        run.agent().commit("web", "fix.txt", "Fix it");
        for name in ["one", "two", "three"] {
            web.advance_remote(name, name);
        }

        let head = in_web(&run, &format!("{catch_up}; git rev-parse HEAD"));
        run.agent().crew(["done"]).success();

        assert_eq!(web.tip(&run.branch()), Some(head));
        web.git(["fsck"]);
    }
}

#[test]
fn a_delivery_from_another_branch_says_where_its_commits_are() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    in_web(&run, "git switch -qc feature/fix");
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    let head = format!("refs/crew/stores/{}/head", run.slug);

    run.agent()
        .crew(["done"])
        .success()
        .says("feature/fix")
        .says(&head);

    scenario.crew(["status"]).success().says(&head);
    assert_eq!(web.tip(&head), Some(commit));
}

#[test]
fn a_store_that_was_deleted_is_named_and_a_restore_makes_another() {
    let scenario = Scenario::sandboxed();
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    let commit = run.agent().commit("web", "fix.txt", "Fix it");
    in_web(&run, "echo draft >draft.txt");
    scenario.crew(["pause", "T-1"]).success();
    std::fs::remove_dir_all(run.store("web")).unwrap();

    scenario
        .crew(["status", "T-1"])
        .says(text(run.store("web")));
    scenario.crew(["resume", "T-1"]).exits(1).says("--restore");
    scenario.crew(["cleanup", "T-1", "--force"]).success();
    resume(&scenario, &["--restore"], 2);

    assert_eq!(
        in_web(&run, "git rev-parse HEAD; cat draft.txt"),
        format!("{commit}\ndraft")
    );
}
