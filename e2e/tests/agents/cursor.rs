//! cursor-agent needs an account, so a stand-in takes its documented flags and keeps chats as it does.

use crew_e2e::*;

const CHAT: &str = "0c0c0c0c-0000-4000-8000-000000000001";

#[test]
fn cursor_starts_trusted_and_resumes_its_own_chat() {
    let scenario = Scenario::sandboxed();
    let stand_in = format!(
        "#!/bin/sh\nmkdir -p \"$CURSOR_CONFIG_DIR/chats/project/{CHAT}\"\n\
         echo \"$CURSOR_API_KEY $*\" >>calls\nexec sleep 600\n"
    );
    scenario.install("cursor-agent", &stand_in);
    scenario.set("CURSOR_API_KEY", "made-up");
    scenario.configure(
        json!({"agents": {"default": "cursor", "profiles": {"cursor": {"model": "auto"}}}}),
    );
    scenario.source().add(task("T-1", &[]));
    scenario.crew(["start"]).success();
    let run = scenario.run("T-1");
    let called = |words: String| {
        wait_until(&words, || {
            std::fs::read_to_string(run.workspace().join("calls"))
                .is_ok_and(|calls| calls.contains(&words))
        });
    };
    let flags = "--model auto --trust --force --sandbox disabled --approve-mcps";
    called(format!(
        "made-up {flags} -- You are working on task fixture:T-1"
    ));

    scenario.crew(["pause", "T-1"]).success();
    scenario
        .crew(["resume", "T-1", "--message", "Go on"])
        .success();
    called(format!("--resume {CHAT} {flags} -- Go on"));
    assert_eq!(run.record()["sessionId"], CHAT);
}
