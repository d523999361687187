//! An archive that does not fit leaves the workspace in place and the state directory's disk free.

use crate::git::with_and_without_sandbox;
use crew_e2e::*;

with_and_without_sandbox!(
    loose_files_stay_in_place_until_they_fit,
    a_nested_repository_stays_in_place_until_it_fits,
    a_copy_that_fails_is_not_tried_again_until_a_person_asks,
);

/// Runs a script while the state directory is on a disk of 1 MiB, with a finished task that needs
/// 3 MiB of it and another in the queue.
fn on_a_small_disk(scenario: &Scenario, big_file: &str, script: &str) -> Output {
    let web = scenario.repo("web");
    web.publish(".gitignore", "build/\n");
    let run = scenario.start_task("T-1", &["web"]);
    run.agent().commit("web", "fix.txt", "Fix it");
    let work = format!(
        "git init -q web/build/inner; git -C web/build/inner commit -q --allow-empty -m Inner
        echo plan > notes.md; head -c 3145728 /dev/zero > {big_file}"
    );
    run.agent().step(&work).success();
    run.agent().crew(["done"]).success();
    run.kill_session();
    scenario.source().change("T-1", json!({"terminal": true}));
    scenario.wait_for_no_host();

    scenario.source().add(task("T-2", &[]));

    let (state, saved) = (scenario.state_directory(), scenario.root().join("saved"));
    // The kept executable alone is larger than the disk.
    let script = format!(r#"rm -rf "$SAVED/bin"; cp -a "$SAVED/." "$STATE"; {script}"#);
    let mut command = scenario.command("bwrap");
    command
        .args(["--dev-bind", "/", "/", "--bind"])
        .args([&state, &saved])
        .args(["--size", "1048576", "--tmpfs"])
        .arg(&state)
        .args(["sh", "-ec", &script])
        .env("SAVED", saved)
        .env("STATE", &state)
        .env("CREW", crew_binary())
        .env("ARCHIVE", state.join("archive"))
        .env("WORKSPACE", run.workspace())
        .env("CLONE", &web.path)
        .env("BIG", run.workspace().join(big_file));
    Output::of(command)
}

const NOTHING_HAS_CHANGED: &str = r#"
    test -s "$BIG" || { echo "the work has moved"; exit 1; }
    test "$(git -C "$WORKSPACE/web" log -1 --format=%s)" = "Fix it"
    test -z "$(find "$WORKSPACE/.." -maxdepth 1 -name '*removing*')"
    test -z "$(ls -A "$ARCHIVE")"
    test -z "$(git -C "$CLONE" for-each-ref refs/crew/archive)"
"#;

const THE_REAP_ARCHIVES_IT: &str = r#"
    "$CREW" start
    test ! -e "$WORKSPACE"
    test ! -e "$STATE/runs/fixture-t-1.json"
    test -z "$(find "$ARCHIVE" -name '*.partial' -o -name '.git' -type f)"
    test "$(cat "$ARCHIVE"/*/*/files/notes.md)" = plan
    test ! -e "$ARCHIVE"/*/*/files/web
    git -C "$ARCHIVE"/*/*/repositories/web/build/inner log | grep Inner
"#;

fn loose_files_stay_in_place_until_they_fit(scenario: &Scenario) {
    assert_stays_until_it_fits(scenario, "big.bin");
}

fn a_nested_repository_stays_in_place_until_it_fits(scenario: &Scenario) {
    assert_stays_until_it_fits(scenario, "web/build/inner/big.bin");
}

fn assert_stays_until_it_fits(scenario: &Scenario, big_file: &str) {
    let script = format!(
        r#"if "$CREW" cleanup T-1; then exit 1; fi
        {NOTHING_HAS_CHANGED}
        "$CREW" start; "$CREW" start; "$CREW" status
        {NOTHING_HAS_CHANGED}
        grep '"state": "running"' "$STATE/runs/fixture-t-2.json"
        test "$(grep -c reap_failed "$STATE/groundcrew.jsonl")" = 1
        rm "$BIG"
        {THE_REAP_ARCHIVES_IT}"#
    );

    let output = on_a_small_disk(scenario, big_file, &script).success();

    output.matches("was not reaped: [^\n]*no room for 3.\\d MiB");
}

fn a_copy_that_fails_is_not_tried_again_until_a_person_asks(scenario: &Scenario) {
    // A limit on the size of a file, like a quota, does not show in the disk's free space.
    let script = format!(
        r#"head -c 250000 /dev/zero > "$BIG"
        (trap '' XFSZ; ulimit -f 200; "$CREW" start)
        {NOTHING_HAS_CHANGED}
        flock "$STATE/tree.lock" true
        "$CREW" start; "$CREW" status
        {NOTHING_HAS_CHANGED}
        "$CREW" cleanup T-1
        test -s "$ARCHIVE"/*/*/files/big.bin"#
    );

    let output = on_a_small_disk(scenario, "big.bin", &script).success();

    output.says("was not reaped: copying it to the archive failed");
}
