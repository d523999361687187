//! `crew status <task> --transcript`, and the alarms that are not raised.

use super::*;

#[test]
fn the_conversation_can_be_read_after_a_reboot_and_after_cleanup() {
    let scenario = night();
    let turn = r"say 'Half \u001b[2J way'; fail 500";
    let run = offer(&scenario, "T-1", &[turn]);
    scenario.crew(["start"]).success();
    wait_until("its error", || {
        run.status()["reported"]["error"].is_string()
    });
    let is_readable = || {
        let transcript = scenario.crew(["status", "T-1", "--transcript"]).success();
        let transcript = transcript.matches("(?s)A message.*Half .* way.*API Error: 500");
        transcript.never_says("\u{1b}");
    };
    is_readable();
    scenario.kill_everything();
    is_readable();
    scenario.crew(["cleanup", "T-1"]).success();
    is_readable();
}

#[test]
fn a_task_without_a_transcript_says_why() {
    let scenario = Scenario::new();
    scenario.start_task("T-1", &[]);
    let none = scenario.crew(["status", "T-1", "--transcript"]).exits(1);
    none.says("no transcript").says("claude, codex and pi");
    scenario.crew(["status", "T-9", "--transcript"]).exits(1);
}

#[test]
fn a_refusal_that_the_preset_shrugs_off_raises_no_alarm() {
    let scenario = night();
    let told = notifications(&scenario);
    let turn = "curl -s https://downloads.claude.ai/; curl -s https://needed.invalid/; hang";
    let run = offer(&scenario, "T-1", &[turn]);
    scenario.crew(["start"]).success();
    wait_until("the second refusal", || !told(&run).is_empty());

    let status = run.status();
    assert_eq!(status["refusedHosts"].as_array().unwrap().len(), 2);
    assert_eq!(need_kinds(&run), ["host-refused"]);
    assert!(status["needs"][0].to_string().contains("needed.invalid"));
    assert_eq!(told(&run), ["host-refused"]);
}
