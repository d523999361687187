//! Git layouts that provisioning, status and cleanup must handle, with the sandbox off and on.

use crew_e2e::*;

/// Makes two tests of each function that takes a scenario, or after `new:`, a maker of scenarios.
macro_rules! with_and_without_sandbox {
    (new: $($name:ident),* $(,)?) => {
        mod unconfined {
            $(#[test] fn $name() { super::$name(crew_e2e::Scenario::new) })*
        }
        mod sandboxed {
            $(#[test] fn $name() { super::$name(crew_e2e::Scenario::sandboxed) })*
        }
    };
    ($($name:ident),* $(,)?) => {
        mod unconfined {
            $(#[test] fn $name() { super::$name(&crew_e2e::Scenario::new()) })*
        }
        mod sandboxed {
            $(#[test] fn $name() { super::$name(&crew_e2e::Scenario::sandboxed()) })*
        }
    };
}
pub(crate) use with_and_without_sandbox;

with_and_without_sandbox!(
    each_repo_starts_from_its_own_default_tip,
    eight_tasks_start_at_once_in_one_repo,
    status_never_gets_in_the_way_of_a_commit,
    included_files_are_there_for_the_hook,
    submodules,
    filters_like_lfs,
    git_lfs,
    an_unlocked_git_crypt_clone,
    sparse_checkout,
    split_index,
    reftable,
    sha_256,
    shallow_clone,
    partial_clone,
    alternates_that_have_alternates,
    work_in_a_submodule_survives_cleanup,
    a_worktree_deleted_by_hand_comes_back_on_its_branch,
);

fn each_repo_starts_from_its_own_default_tip(scenario: &Scenario) {
    let old = scenario.repo_on("old", "master");
    let api = scenario.repo_on("acme/api", "trunk");
    let alone = scenario.local_repo("alone", "main");
    let tips = [
        ("old", old.advance_remote("new.txt", "x")),
        ("acme/api", api.advance_remote("new.txt", "x")),
        ("alone", alone.tip("main").unwrap()),
    ];
    for repo in [&old, &alone] {
        repo.git(["checkout", "-b", "feature"]);
        repo.commit("feature.txt", "x", "Unfinished");
    }
    scenario.source().add(task("T-1", &["old", "api", "alone"]));

    scenario.crew(["start"]).success().says("no remote");

    let run = scenario.run("T-1");
    for (repo, tip) in tips {
        let git = |arguments: [&str; 2]| scenario.git(run.worktree(repo), arguments);
        assert_eq!(git(["rev-parse", "HEAD"]), tip, "{repo}");
        assert_eq!(git(["status", "-sb"]), format!("## {}", run.branch()));
    }
    assert_eq!(old.git(["branch", "--show-current"]), "feature");
}

fn eight_tasks_start_at_once_in_one_repo(scenario: &Scenario) {
    let web = scenario.repo("web");
    let tip = web.advance_remote("new.txt", "x");
    let fetches = scenario.root().join("fetches");
    let count = format!("echo fetch >> {}; git upload-pack", quote(text(&fetches)));
    web.git(["config", "remote.origin.uploadpack", &count]);
    scenario.slots(8);
    let ids = Vec::from_iter((1..=8).map(|number| format!("T-{number}")));
    scenario
        .source()
        .offer(ids.iter().map(|id| task(id, &["web"])));

    scenario.crew(["start"]).success();

    for run in ids.iter().map(|id| scenario.run(id)) {
        assert_eq!(run.state(), "running");
        assert_eq!(web.tip(&run.branch()).as_ref(), Some(&tip));
    }
    web.assert_worktrees_of(&scenario.runs());
    assert_eq!(read(fetches), "fetch\n");
}

fn status_never_gets_in_the_way_of_a_commit(scenario: &Scenario) {
    scenario.repo("web");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().begin(
        "cd web; trap 'echo $? > ../ended' EXIT; number=0
         until [ -e ../stop ]; do
           number=$((number + 1)); echo $number > count; touch README.md
           git add count; git commit -qm Count
         done",
    );
    wait_until("a commit", || run.worktree("web").join("count").exists());
    for _ in 0..8 {
        scenario.crew(["status"]).success();
    }
    write(run.workspace().join("stop"), "");
    assert_eq!(run.agent().step("cat ended").stdout, "0\n");
}

fn included_files_are_there_for_the_hook(scenario: &Scenario) {
    let web = scenario.repo("web");
    web.publish(".gitignore", ".env*\n");
    web.publish(".worktreeinclude", ".env\n");
    let config = json!({"hooks": {"prepareWorktree": "cp .env .env.seen"}});
    web.publish(".groundcrew/config.json", &config.to_string());
    write(web.path.join(".env"), "PORT=1");
    write(web.path.join(".env.production"), "PORT=2");

    let worktree = scenario.start_task("T-1", &["web"]).worktree("web");

    assert_eq!(read(worktree.join(".env.seen")), "PORT=1");
    assert!(!worktree.join(".env.production").exists());
}

/// Takes a task in `web` from its start to its cleanup and back. `is_right` is a script that must
/// succeed in the agent's worktree.
fn assert_whole_life(scenario: &Scenario, web: &Repo, is_right: &str) {
    let run = scenario.start_task("T-1", &["web"]);
    let is_right = format!("cd web; {is_right}; test -z \"$(git status --porcelain)\"");
    run.agent().step(&is_right).success();
    let commit = run.agent().commit("web", "fix.txt", "Fix the thing");
    run.agent().step("touch web/draft.txt").success();
    let status = scenario.crew(["status", "T-1"]).success();
    status.says("Fix the thing").says("draft.txt");
    let diff = scenario.crew(["status", "T-1", "--diff"]).success();
    diff.says("+Fix the thing").says("b/web/draft.txt");
    run.agent().step("rm web/draft.txt").success();
    run.agent().crew(["done"]).success();

    scenario.crew(["cleanup", "T-1"]).success();
    run.assert_absent();
    web.assert_nothing_left_of(&run);
    assert_eq!(web.tip(&run.branch()), None);

    scenario.crew(["resume", "T-1", "--restore"]).success();
    run.agent().wait_for_launch(2);
    run.agent().step(&is_right).success();
    assert_eq!(web.tip(&run.branch()), Some(commit));
    web.git(["fsck"]);
}

pub(crate) fn repo_with_submodule(scenario: &Scenario) -> Repo<'_> {
    let (web, library) = (scenario.repo("web"), scenario.repo("library"));
    let url = format!("file://{}", text(&library.remote));
    web.git(["submodule", "add", &url, "vendor/library"]);
    web.publish("uses.txt", "library");
    web
}

fn submodules(scenario: &Scenario) {
    let web = repo_with_submodule(scenario);
    assert_whole_life(scenario, &web, "test -f vendor/library/README.md");
}

fn work_in_a_submodule_survives_cleanup(scenario: &Scenario) {
    repo_with_submodule(scenario);
    let agent = scenario.start_task("T-1", &["web"]).agent();
    let commit = agent.commit("web/vendor/library", "fix.txt", "Fix it");
    scenario
        .crew(["cleanup", "T-1"])
        .exits(1)
        .says("vendor/library");

    scenario.crew(["cleanup", "T-1", "--force"]).success();
    scenario.crew(["resume", "T-1", "--restore"]).success();

    let head = agent.step("git -C web/vendor/library rev-parse HEAD");
    assert_eq!(head.success().stdout.trim(), commit);
}

fn filters_like_lfs(scenario: &Scenario) {
    let web = scenario.repo("web");
    for key in ["filter.turn.clean", "filter.turn.smudge"] {
        web.git(["config", "--global", key, "tr a-z n-za-m"]);
    }
    web.publish(".gitattributes", "*.big filter=turn\n");
    web.publish("model.big", "plain\n");
    assert_eq!(web.git(["show", "HEAD:model.big"]), "cynva");
    assert_whole_life(scenario, &web, "grep plain model.big");
}

fn git_lfs(scenario: &Scenario) {
    let web = scenario.repo("web");
    web.git(["lfs", "install"]);
    web.publish(
        ".gitattributes",
        "*.big filter=lfs diff=lfs merge=lfs -text\n",
    );
    web.publish("model.big", "weights\n");
    assert!(web.git(["show", "HEAD:model.big"]).contains("oid sha256:"));
    assert_whole_life(scenario, &web, "grep weights model.big");
}

fn an_unlocked_git_crypt_clone(scenario: &Scenario) {
    let web = scenario.repo("web");
    web.git(["crypt", "init"]);
    web.publish(".gitattributes", "*.key filter=git-crypt diff=git-crypt\n");
    web.publish("deploy.key", "plain\n");
    let is_right = "grep plain deploy.key; git cat-file blob HEAD:deploy.key | grep -qa GITCRYPT";
    assert_whole_life(scenario, &web, is_right);
}

fn split_index(scenario: &Scenario) {
    let web = scenario.repo("web");
    web.git(["config", "core.splitIndex", "true"]);
    web.publish("more.txt", "more");
    assert_ne!(web.git(["rev-parse", "--shared-index-path"]), "");
    assert_whole_life(scenario, &web, "test -f more.txt");
}

fn sha_256(scenario: &Scenario) {
    scenario.set("GIT_DEFAULT_HASH", "sha256");
    let web = scenario.repo("web");
    // crew must learn the format from the clone.
    scenario.unset("GIT_DEFAULT_HASH");
    let is_right = "git rev-parse --show-object-format | grep sha256";
    assert_whole_life(scenario, &web, is_right);
}

/// Replaces the clone with one made by a URL, since git ignores some options for a path.
pub(crate) fn clone_again(scenario: &Scenario, repo: &Repo, option: &str) {
    std::fs::remove_dir_all(&repo.path).unwrap();
    let url = format!("file://{}", text(&repo.remote));
    scenario.git(scenario.home(), ["clone", option, &url, &text(&repo.path)]);
}

fn shallow_clone(scenario: &Scenario) {
    let web = scenario.repo("web");
    web.publish("more.txt", "more");
    clone_again(scenario, &web, "--depth=1");
    let is_right = "git rev-parse --is-shallow-repository | grep true; git log --oneline";
    assert_whole_life(scenario, &web, is_right);
}

fn partial_clone(scenario: &Scenario) {
    let web = scenario.repo("web");
    web.publish("README.md", "The clone never gets the first version.\n");
    scenario.git(&web.remote, ["config", "uploadpack.allowFilter", "true"]);
    clone_again(scenario, &web, "--filter=blob:none");
    // The checkout has to fetch this file's content.
    web.advance_remote("new.txt", "fetched late");
    let objects = web.git(["rev-list", "--objects", "--missing=print", "HEAD"]);
    assert!(objects.contains('?'), "the clone lacks nothing");
    assert_whole_life(scenario, &web, "grep late new.txt");
}

fn alternates_that_have_alternates(scenario: &Scenario) {
    let web = scenario.repo("web");
    let [remote, clone] = [&web.remote, &web.path].map(|path| quote(text(path)));
    let chain = format!(
        "mv {clone} first; git clone -q --shared first second; git clone -q --shared second {clone}
        git -C {clone} remote set-url origin {remote}"
    );
    scenario.shell(scenario.home(), &chain).success();
    assert_whole_life(scenario, &web, "git log --oneline | grep Begin");
}

fn sparse_checkout(scenario: &Scenario) {
    let web = scenario.repo("web");
    web.publish("in/a.txt", "a");
    web.publish("out/b.txt", "b");
    web.git(["sparse-checkout", "set", "--sparse-index", "in"]);
    assert_whole_life(scenario, &web, "test -f in/a.txt; test ! -e out");
}

fn reftable(scenario: &Scenario) {
    let web = scenario.repo("web");
    std::fs::remove_dir_all(&web.path).unwrap();
    let clone = ["clone", "--ref-format=reftable", &text(&web.remote), "web"];
    let cloned = scenario.try_git(scenario.base_directory(), clone);
    assert_eq!(
        cloned.code, 0,
        "reftable needs git 2.45 or later first on PATH"
    );
    assert_whole_life(scenario, &web, "test -f README.md");
}

fn a_worktree_deleted_by_hand_comes_back_on_its_branch(scenario: &Scenario) {
    let web = scenario.repo("web");
    for (id, deleted) in [("T-1", "web"), ("T-2", "")] {
        let run = scenario.start_task(id, &["web"]);
        let commit = run.agent().commit("web", "fix.txt", "Fix it");
        run.agent().crew(["done"]).success();
        run.kill_session();
        std::fs::remove_dir_all(run.workspace().join(deleted)).unwrap();
        scenario.source().add(task(id, &["web"]));

        scenario.crew(["start"]).success();

        assert_eq!(run.state(), "running");
        assert_eq!(web.tip(&run.branch()), Some(commit));
        assert_eq!(read(run.worktree("web").join("fix.txt")), "Fix it\n");
    }
}
