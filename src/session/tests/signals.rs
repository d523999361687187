//! The agent home, which the agent can write: what crew reads from it and writes into it.

use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use crew_e2e::wait_until;
use crew_session::{Activity, Observation, observe};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Machine, resume, start};

fn json_in(machine: &Machine, name: &str) -> Value {
    serde_json::from_str(&machine.read(name)).unwrap_or_default()
}

/// The clock that dates files is coarse, so the order of two writes is stated.
fn write_later(machine: &Machine, name: &str, content: &Value, seconds: u64) {
    let staged = machine.write("staged", content);
    let date = SystemTime::now() + Duration::from_secs(seconds);
    std::fs::File::open(&staged)
        .unwrap()
        .set_modified(date)
        .unwrap();
    std::fs::rename(staged, machine.path(name)).unwrap();
}

#[test]
fn a_token_refreshed_on_either_side_reaches_the_other() {
    let machine = Machine::new();
    let (user, run) = (".claude/.credentials.json", "run/claude/.credentials.json");
    let login = |token| json!({ "claudeAiOauth": { "refreshToken": token, "scopes": ["all"] } });
    machine.write(user, login("first"));
    let launch = machine
        .launch(&machine.preset("claude"), start("Go on"))
        .unwrap();
    assert_eq!(json_in(&machine, run), login("first"));
    let sharing = launch.share_login();
    write_later(&machine, user, &login("second"), 1);
    wait_until("the run has it", || {
        json_in(&machine, run) == login("second")
    });
    write_later(&machine, run, &login("third"), 2);
    drop(sharing);
    assert_eq!(json_in(&machine, user), login("third"));
}

const USER_LOGIN: &str = ".claude/.credentials.json";
const RUN_LOGIN: &str = "run/claude/.credentials.json";

fn login(token: &str) -> Value {
    let expiry = token.len();
    json!({ "claudeAiOauth": { "refreshToken": token, "expiresAt": expiry } })
}

/// From `r3` on both sides, makes the writes in order and expects `token` on both, whether the
/// session is still live or is resumed.
fn assert_login_settles(writes: &[(&str, Value)], token: &str) {
    for resumed in [false, true] {
        let machine = Machine::new();
        let profile = machine.preset("claude");
        machine.write(USER_LOGIN, login("r3"));
        let launch = machine.launch(&profile, start("Go on")).unwrap();
        for (seconds, (name, content)) in (1..).zip(writes) {
            write_later(&machine, name, content, seconds);
        }
        match resumed {
            true => drop(machine.launch(&profile, resume(None)).unwrap()),
            false => drop(launch.share_login()),
        }
        for name in [USER_LOGIN, RUN_LOGIN] {
            assert_eq!(json_in(&machine, name), login(token), "{name} {writes:?}");
        }
        let record = machine.read("run/claude-login.json");
        assert!(!record.is_empty() && !record.contains(token), "{record}");
    }
}

#[test]
fn a_login_rewritten_with_its_old_token_undoes_no_refresh() {
    let mut rewritten = login("r3");
    rewritten["mcpOAuth"] = json!({});
    assert_login_settles(&[(USER_LOGIN, login("r4")), (RUN_LOGIN, rewritten)], "r4");
    assert_login_settles(&[(RUN_LOGIN, login("r4")), (USER_LOGIN, login("r3"))], "r4");
}

#[test]
fn of_two_refreshed_logins_the_later_stays() {
    assert_login_settles(&[(USER_LOGIN, login("r4")), (RUN_LOGIN, login("r5"))], "r5");
    assert_login_settles(&[(RUN_LOGIN, login("r4")), (USER_LOGIN, login("r5"))], "r5");
}

#[test]
fn a_blanked_login_gets_the_valid_one_back() {
    let nulled = json!({ "claudeAiOauth": { "refreshToken": null, "expiresAt": 0 } });
    for blank in [login(""), nulled, json!({})] {
        assert_login_settles(&[(RUN_LOGIN, blank.clone())], "r3");
        assert_login_settles(&[(USER_LOGIN, login("r4")), (RUN_LOGIN, blank)], "r4");
    }
    assert_login_settles(&[(RUN_LOGIN, login("r44")), (USER_LOGIN, login(""))], "r44");
}

#[test]
fn a_blanked_login_never_replaces_a_runs_valid_one() {
    let nulled = json!({ "claudeAiOauth": { "refreshToken": null, "expiresAt": 0 } });
    for blank in [login(""), nulled] {
        let machine = Machine::new();
        let profile = machine.preset("claude");
        machine.write(USER_LOGIN, login("r3"));
        let launch = machine.launch(&profile, start("Go on")).unwrap();
        let both = || [USER_LOGIN, RUN_LOGIN].map(|name| json_in(&machine, name));

        write_later(&machine, USER_LOGIN, &blank, 1);
        drop(launch.share_login());
        assert_eq!(both(), [blank.clone(), login("r3")]);
        let launch = machine.launch(&profile, resume(None)).unwrap();
        assert_eq!(both(), [blank, login("r3")]);

        // Both tokens have the same expiry, which must come back although it has not changed.
        write_later(&machine, RUN_LOGIN, &login("r4"), 2);
        drop(launch.share_login());
        assert_eq!(both(), [login("r4"), login("r4")]);
    }
}

#[test]
fn signing_out_reaches_a_run() {
    let machine = Machine::new();
    machine.write(USER_LOGIN, login("r3"));
    let launch = machine.launch(&machine.preset("claude"), start("Go on"));
    write_later(&machine, USER_LOGIN, &json!({}), 1);
    drop(launch.unwrap().share_login());
    assert_eq!(json_in(&machine, RUN_LOGIN), json!({}));
}

#[test]
fn a_token_may_start_with_punctuation() {
    for token in ["-r4", "_r4", "/r4", "+r4", "r!4$$"] {
        assert_login_settles(&[(RUN_LOGIN, login(token))], token);
        assert_login_settles(
            &[(RUN_LOGIN, login("r5")), (USER_LOGIN, login(token))],
            token,
        );
    }
}

#[test]
fn a_command_or_a_variable_is_never_taken_for_a_token() {
    for planted in ["!id", " !id", "$HOME", "r$HOME", "r${HOME}", "-$_"] {
        assert_login_settles(&[(RUN_LOGIN, login(planted))], "r3");
    }
}

#[test]
fn a_resume_keeps_a_refreshed_login_while_the_users_is_half_written() {
    let machine = Machine::new();
    let profile = machine.preset("claude");
    machine.write(USER_LOGIN, login("r3"));
    machine.launch(&profile, start("Go on")).unwrap();
    write_later(&machine, RUN_LOGIN, &login("r4"), 1);
    machine.write(USER_LOGIN, "{");
    machine.launch(&profile, resume(None)).unwrap();
    assert_eq!(json_in(&machine, RUN_LOGIN), login("r4"));
}

#[test]
fn a_half_written_login_is_left_to_its_writer() {
    let machine = Machine::new();
    machine.write(USER_LOGIN, login("r3"));
    let launch = machine
        .launch(&machine.preset("claude"), start("Go on"))
        .unwrap();
    let file = machine.write(RUN_LOGIN, "{");
    drop(launch.share_login());
    assert_eq!(machine.read(RUN_LOGIN), "{");
    let file = std::fs::File::open(file).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    drop(launch.share_login());
    assert_eq!(json_in(&machine, RUN_LOGIN), login("r3"));
}

#[test]
fn claude_gets_its_scripts_and_imports_and_nothing_else() {
    let machine = Machine::new();
    machine.install("key", "");
    let settings = json!({
        "apiKeyHelper": "~/bin/key ~/.secret ~/.claude/../.secret ~/.claude ~/.claude/.credentials.json",
        "statusLine": { "command": "sh \"$HOME/.claude/status line.sh\"; true" },
    });
    machine.write(".claude/settings.json", settings);
    for name in [
        ".secret",
        USER_LOGIN,
        "dotfiles/status.sh",
        "run/claude/OLD.md",
    ] {
        machine.write(name, "{}");
    }
    let script = ".claude/status line.sh";
    symlink(machine.path("dotfiles/status.sh"), machine.path(script)).unwrap();
    machine.write(".claude/STYLE.md", "Be brief");
    let mut launch = machine
        .launch(&machine.preset("claude"), start("Go on"))
        .unwrap();

    assert_eq!(machine.read("run/claude/STYLE.md"), "Be brief");
    assert!(!machine.path("run/claude/OLD.md").exists());
    launch
        .readable
        .retain(|path| !path.ends_with("bin/claude") && !path.ends_with("bin/crew"));
    let granted = [".claude/STYLE.md", "bin/key", "dotfiles/status.sh", script];
    assert_eq!(launch.readable, granted.map(|name| machine.path(name)));
}

#[test]
fn only_tokens_come_back_from_a_run() {
    let machine = Machine::new();
    let (user, run) = (".pi/agent/auth.json", "run/pi/auth.json");
    let login = json!({ "a": { "key": "made-up" }, "b": { "refresh": "first", "expires": 9 } });
    machine.write(user, &login);
    let profile = machine.preset("pi");
    for left in [
        json!({ "a": { "key": "!echo" }, "b": { "refresh": "!echo" }, "c": { "key": "new" } }),
        json!({ "b": { "refresh": "", "expires": 0 } }),
        json!([]),
    ] {
        let launch = machine.launch(&profile, start("Go on")).unwrap();
        assert_eq!(json_in(&machine, run), login);
        write_later(&machine, run, &left, 1);
        drop(launch.share_login());
        assert_eq!(json_in(&machine, user), login);
    }
}

#[test]
fn the_users_settings_are_visible_and_never_written() {
    let mut machine = Machine::new();
    machine.set("ANTHROPIC_API_KEY", "made-up");
    let state = json!({ "theme": "light", "oauthAccount": {}, "projects": { "/private": {} } });
    machine.write(".claude.json", &state);
    machine.write(".claude/CLAUDE.md", "Be brief");
    machine.write(".claude/skills/one/SKILL.md", "A skill");
    let profile = machine.preset("claude");
    machine.launch(&profile, start("Go on")).unwrap();
    // What a session might leave behind for the next launch to trip over.
    for (name, target) in [
        ("run/claude/.claude.json", ".claude.json"),
        ("run/crew", ".claude"),
    ] {
        std::fs::rename(machine.path(name), machine.path(&format!("{name}.old"))).unwrap();
        symlink(machine.path(target), machine.path(name)).unwrap();
    }
    machine.write("run/claude/settings.json", "left by the agent");
    let launch = machine.launch(&profile, start("Go on")).unwrap();

    assert_eq!(json_in(&machine, ".claude.json"), state);
    assert_eq!(
        std::fs::read_dir(machine.path(".claude")).unwrap().count(),
        2
    );
    assert_eq!(machine.read("run/claude/settings.json"), "");
    assert_eq!(machine.read("run/claude/CLAUDE.md"), "Be brief");
    assert_eq!(machine.read("run/claude/skills/one/SKILL.md"), "A skill");
    assert!(launch.readable.contains(&machine.path(".claude/skills")));
    assert_eq!(
        launch.writable,
        ["run/claude", "run/crew"].map(|name| machine.path(name))
    );
    let own = json_in(&machine, "run/claude/.claude.json");
    assert_eq!(
        (&own["theme"], &own["projects"]["/private"]),
        (&json!("light"), &Value::Null)
    );
    assert_eq!(
        own["customApiKeyResponses"],
        json!({ "rejected": ["made-up"] })
    );
}

#[test]
fn a_dialog_is_open_until_claude_is_idle_after_it() {
    let machine = Machine::new();
    let profile = machine.preset("claude");
    machine.launch(&profile, start("Go on")).unwrap();
    let now = Timestamp::now().as_millisecond();
    for signal in ["question", "permission"] {
        machine.write("run/crew/activity", signal);
        for (status, offset, open) in [
            ("waiting", 60_000, true),
            ("idle", -60_000, true),
            ("idle", 60_000, false),
        ] {
            let process = json!({ "status": status, "statusUpdatedAt": now + offset });
            machine.write("run/claude/sessions/2.json", &process);
            let activity = observe(&profile, &machine.path("run")).activity;
            assert_eq!(activity.has_dialog(), open, "{signal} {process}");
        }
    }
}

#[test]
fn usage_is_the_fullest_window_that_has_not_reset() {
    let machine = Machine::new();
    let profile = machine.preset("claude");
    machine.launch(&profile, start("Go on")).unwrap();
    let now = Timestamp::now().as_second();
    for (reset, expected) in [(now + 600, 95.0), (now - 1, 40.0), (now + 90_000_000, 40.0)] {
        let limits = json!({
            "five_hour": { "used_percentage": 95, "resets_at": reset },
            "seven_day": { "used_percentage": 40, "resets_at": now + 9_000 },
        });
        machine.write("run/crew/usage.json", json!({ "rate_limits": limits }));
        let usage = observe(&profile, &machine.path("run")).fullest_window(Timestamp::now());
        assert_eq!(usage.unwrap().percentage, expected);
    }
}

#[test]
fn odd_files_are_an_unknown_observation() {
    let machine = Machine::new();
    let profile = machine.preset("claude");
    let observed = || observe(&profile, &machine.path("run"));
    assert_eq!(observed(), Observation::default());
    machine.launch(&profile, start("Go on")).unwrap();
    let activity = machine.write("run/crew/activity", "finished\n");
    assert!(matches!(observed().activity, Activity::Waiting { .. }));
    machine.write("run/crew/activity", "\x1b[2Jfinished");
    assert_eq!(observed(), Observation::default());

    std::fs::remove_file(&activity).unwrap();
    symlink(machine.write("elsewhere", "working"), &activity).unwrap();
    let usage = machine.path("run/crew/usage.json");
    nix::unistd::mkfifo(&usage, nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(observed(), Observation::default());
    std::fs::remove_file(&usage).unwrap();
    std::fs::File::create(&usage)
        .unwrap()
        .set_len(1 << 36)
        .unwrap();
    assert_eq!(observed(), Observation::default());
}
