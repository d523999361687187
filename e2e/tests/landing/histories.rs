//! Which change counts as a task's own, after its agent has rewritten or merged its history.

use super::chains::{stacking, start_dependent};
use super::*;

#[test]
fn a_dependent_that_undoes_a_line_of_its_blocker_is_not_taken_for_merged() {
    let scenario = scenario();
    let web = stacking(&scenario);
    web.publish("list", "1\n2\n3\n4\n5\n6\n7\n8\n");
    let edit = |run: &Run, edit: &str| {
        let script = format!("cd web; sed -i '{edit}' list; git commit -qam Edit; crew done");
        run.agent().step(&script).success();
    };
    edit(&scenario.start_task("A", &["web"]), "1a shim");
    let dependent = start_dependent(&scenario, "B", &["A"]);
    edit(&dependent, "/shim/d");
    web.publish("list", "1\n2\n3\n4\n5\n6\n7\neight\n");
    assert_eq!(dependent.status()["merged"], false);

    scenario
        .crew(["land", "--all"])
        .success()
        .says("Landed fixture:B");

    assert!(!on_remote(&scenario, &web, ["show", "main:list"]).contains("shim"));
}

#[test]
fn a_follow_up_that_amends_landed_work_lands_the_difference() {
    let scenario = scenario();
    let web = scenario.repo("web");
    let run = scenario.start_task("A", &["web"]);
    let both = "cd web; echo 1 >keep; echo 2 >secret; git add .; git commit -qm Both; crew done";
    run.agent().step(both).success();
    scenario.crew(["land", "A"]).success();
    let amend = "cd web; git rm -q secret; git commit -q --amend -m One; crew done";
    run.agent().step(amend).success();
    assert_eq!(run.status()["merged"], false);

    scenario.crew(["land", "A"]).success();

    assert_eq!(landed_files(&scenario, &web), ["keep"]);
}

#[test]
fn copies_of_a_rejected_blockers_commits_do_not_land_with_its_dependent() {
    let scenario = scenario();
    let web = stacking(&scenario);
    deliver(&scenario, "A", &["web"], "a.txt");
    let dependent = start_dependent(&scenario, "B", &["A"]);
    dependent.agent().commit("web", "b.txt", "B");
    let tip = web.publish("news.txt", "news");
    let rebase = |arguments: String| {
        let script = format!("cd web; git rebase -q {arguments}; crew done");
        dependent.agent().step(&script).success();
    };
    rebase(tip.clone());
    scenario.crew(["cleanup", "A"]).success();

    scenario
        .crew(["land", "B"])
        .exits(1)
        .says("builds on fixture:A");

    rebase(format!("--onto {tip} HEAD~"));
    scenario.crew(["land", "B"]).success();
    assert_eq!(landed_files(&scenario, &web), ["b.txt", "news.txt"]);
}

#[test]
fn a_dependent_that_has_merged_the_default_branch_lands_after_its_blocker() {
    let scenario = scenario();
    let web = stacking(&scenario);
    deliver(&scenario, "A", &["web"], "a.txt");
    let dependent = start_dependent(&scenario, "B", &["A"]);
    dependent.agent().commit("web", "a.txt", "B");
    write(web.path.join("news.txt"), "news");
    // Of two merge bases, git names the newer.
    let later = "git add .; GIT_COMMITTER_DATE='2090-01-01 00:00' git commit -qm News; git push -q origin main";
    scenario.shell(&web.path, later).success();
    let merge = format!(
        "cd web; git merge -q --no-edit {}; crew done",
        web.tip("main").unwrap()
    );
    dependent.agent().step(&merge).success();

    scenario.crew(["land", "--all"]).success();

    assert_eq!(subjects(&scenario, &web), ["News", "A", "B"]);
    assert_eq!(on_remote(&scenario, &web, ["show", "main:a.txt"]), "B");
}
