//! What a reviewer pushes to the task's branch is never overwritten.

use super::*;

on_every_forge!(
    a_reviewers_push_is_taken_in_and_verified_before_it_lands,
    a_push_during_a_follow_up_is_merged_and_a_clash_goes_to_the_agent,
    an_agent_may_rewrite_its_own_commits_but_not_drop_a_reviewers,
);

fn has(web: &Hosted, run: &Run, commit: &String) -> bool {
    web.look(&run.branch(), "rev-list FETCH_HEAD")
        .contains(commit)
}

fn a_reviewers_push_is_taken_in_and_verified_before_it_lands(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    verify_with(&scenario, "! grep -s broken polish.txt");
    let run = deliver(&scenario, "T-1");
    let theirs = web.push_as_reviewer(&run.branch(), "polish.txt", "fine");

    // Nobody has seen this commit in status yet.
    scenario.crew(["land", "T-1"]).exits(1).says("new commits");

    scenario.wait_for_no_host();
    assert_eq!(run.record()["completion"]["commits"]["web"], theirs);
    assert_eq!(run.record()["verification"][0]["commit"], theirs);
    assert_eq!(read(run.worktree("web").join("polish.txt")), "fine");
    assert_eq!(run.agent().launches().len(), 1);

    web.push_as_reviewer(&run.branch(), "polish.txt", "broken");
    assert_has(
        follow_up(&scenario, &run, 2),
        &["verification fails", "broken"],
    );
    finish(&run, "polish.txt");
    scenario.crew(["land", "T-1"]).success();
    assert_eq!(web.files("main"), ["README.md", "T-1.txt", "polish.txt"]);
}

fn a_push_during_a_follow_up_is_merged_and_a_clash_goes_to_the_agent(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    web.comment(&run, REVIEWER, "Please add more");
    follow_up(&scenario, &run, 2);
    let theirs = web.push_as_reviewer(&run.branch(), "polish.txt", "Theirs");
    let ours = finish(&run, "more.txt");
    poll_until(&scenario, "both commits", || has(&web, &run, &ours));
    assert!(has(&web, &run, &theirs));

    web.comment(&run, REVIEWER, "And more");
    follow_up(&scenario, &run, 3);
    let clashing = web.push_as_reviewer(&run.branch(), "clash.txt", "Theirs");
    let ours = finish(&run, "clash.txt");
    let told = follow_up(&scenario, &run, 4);

    assert_eq!(web.tip(&run.branch()), clashing);
    let merge = format!("git merge {clashing:.12}");
    assert_has(told, &[&merge, "clash.txt"]);
    run.agent()
        .step(&format!("cd web; {merge} -X theirs --no-edit"))
        .success();
    end(&run, "Merged");
    poll(&scenario);
    assert!(has(&web, &run, &ours) && has(&web, &run, &clashing));
}

fn an_agent_may_rewrite_its_own_commits_but_not_drop_a_reviewers(forge: &Forge) {
    let scenario = scenario(forge);
    let web = forge.host(&scenario, "web", "");
    let run = deliver(&scenario, "T-1");
    web.comment(&run, REVIEWER, "Reword it");
    follow_up(&scenario, &run, 2);
    run.agent()
        .step("cd web; git commit --amend -m Reworded")
        .success();
    end(&run, "Reworded");
    poll(&scenario);
    assert_eq!(
        web.look(&run.branch(), "log --format=%s FETCH_HEAD"),
        ["Reworded", "Begin"]
    );

    let theirs = web.push_as_reviewer(&run.branch(), "polish.txt", "Theirs");
    poll_until(&scenario, "the commit", || {
        run.record()["completion"]["commits"]["web"] == theirs
    });
    web.comment(&run, REVIEWER, "One more");
    follow_up(&scenario, &run, 3);
    run.agent()
        .step("cd web; git reset --hard HEAD~1")
        .success();
    let ours = finish(&run, "more.txt");

    poll_until(&scenario, "the push", || has(&web, &run, &ours));
    assert!(has(&web, &run, &theirs));
    assert_has(
        web.files(&run.branch()).join(" "),
        &["more.txt", "polish.txt"],
    );
}
