//! Which blockers a line names, so that crew can start it once they are delivered.

use crew_e2e::*;

use super::todo;

#[test]
fn open_and_closed_blockers_are_named_as_their_own_lines_spell_them() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(
        &scenario,
        "Go id:go dep:ready,REVIEW dep:Ready dep:done,moved t:2020-01-01\nNext id:next dep:moved\n\
         A id:Ready\nB id:review status:in-review\nx C id:Done\n",
    );
    write(path.with_file_name("done.txt"), "x D id:Moved\n");
    let fields = |id| {
        let task = bundle.listed(id);
        json!([task["blocked"], task["blockedBy"], task["closedBlockers"]])
    };
    assert_eq!(
        fields("go"),
        json!([true, ["Ready", "review"], ["Done", "Moved"]])
    );
    assert_eq!(fields("next"), json!([null, null, ["Moved"]]));
}

#[test]
fn a_line_that_waits_for_anything_else_names_no_open_blocker() {
    let scenario = Scenario::new();
    for rest in [
        "t:2999-01-01",
        "blocked:legal",
        "status:someday",
        "h:1",
        "dep:nothing",
        "dep:go",
        "rep:web",
        "prompt:lost.md",
        "branch:one branch:two",
        "dep:twin\nB id:twin status:in-review\nC id:twin",
        "dep:back\nB id:back dep:go",
        "dep:unfinished",
        "\nSubtask p:go",
    ] {
        let lines = format!("A id:a status:in-review\nx Old id:old\nGo id:go dep:a,old {rest}\n");
        let (bundle, path) = todo(&scenario, lines);
        write(path.with_file_name("done.txt"), "No x id:unfinished\n");
        let task = bundle.get("go");
        let fields = json!([task["blocked"], task["blockedBy"], task["closedBlockers"]]);
        assert_eq!(fields, json!([true, null, ["old"]]), "{rest}");
    }
}

#[test]
fn a_line_can_run_while_its_blocker_is_in_review() {
    let scenario = Scenario::new();
    let (bundle, path) = todo(&scenario, "First\n");
    let first = bundle.ready().remove(0);
    write(&path, format!("First\nGo id:go dep:{first}\n"));
    bundle.delivers(&first, "r_1");
    assert_eq!(bundle.listed("go")["blockedBy"], json!([first]));
    bundle.delivers("go", "r_2");
    assert_eq!(read(&path).matches("status:in-review").count(), 2);
    assert_eq!(bundle.get("go")["blockedBy"], json!([first]));
}
