//! `crew shell`

use std::io::Read;
use std::net::TcpStream;

use crew_e2e::*;

const SERVE: &str = r#"perl -MIO::Socket::INET -e '
    $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ENV{GROUNDCREW_PORT}", Listen => 5, ReuseAddr => 1) or die $!;
    $server->accept->print("served") while 1'"#;

fn inside(scenario: &Scenario, script: &str) -> Output {
    scenario.crew(["shell", "T-1", "--", "sh", "-ec", script])
}

fn wait_for_server(port: &str) {
    wait_until("the server", || {
        let mut answer = String::new();
        let stream = TcpStream::connect(format!("127.0.0.1:{port}"));
        let _ = stream.and_then(|mut stream| stream.read_to_string(&mut answer));
        answer == "served"
    });
}

#[test]
fn it_is_confined_to_the_task_and_has_no_login_whatever_state_the_task_is_in() {
    let scenario = Scenario::sandboxed();
    let web = scenario.repo("web");
    scenario.set("GH_TOKEN", "hunter2");
    scenario.set("ANTHROPIC_API_KEY", "hunter2");
    write(
        scenario.home().join(".config/gh/hosts.yml"),
        "token: hunter2",
    );
    let run = scenario.start_task("T-1", &["web"]);
    let leave = "mkdir -p $XDG_CACHE_HOME; echo cached >$XDG_CACHE_HOME/package";
    run.agent().step(leave).success();
    let port = run.agent().step("echo $GROUNDCREW_PORT").stdout;

    for command in [
        &["status"][..],
        &["pause", "T-1"],
        &["done", "--task", "T-1"],
    ] {
        scenario.crew(command).success();

        let seen = inside(
            &scenario,
            "pwd; cat $XDG_CACHE_HOME/package; echo $GROUNDCREW_PORT",
        );
        let expected = format!("{}\ncached\n{port}", text(run.worktree("web")));
        assert_eq!(seen.success().stdout, expected);
        let look = "env; cat ~/.config/gh/hosts.yml; ls ~/.local/state/groundcrew; touch ~/escaped";
        let looked = scenario.crew(["shell", "T-1", "--", "sh", "-c", look]);
        looked
            .exits(1)
            .never_says("hunter2")
            .never_says("agent-homes");
    }

    inside(&scenario, "exit 42").exits(42);
    let one_word = scenario.crew(["shell", "T-1", "--", "echo a && echo b"]);
    one_word.exits(127).says("sh -c");
    let commit = inside(
        &scenario,
        "git commit -q --allow-empty -m Mend; git rev-parse HEAD",
    );
    assert_eq!(web.tip(&run.branch()).unwrap(), commit.stdout.trim());
    scenario.set("GROUNDCREW_SANDBOX", "off");
    inside(&scenario, "touch ~/escaped").exits(1);
}

#[test]
fn a_server_in_it_is_reached_on_the_tasks_port_from_the_host() {
    let scenario = Scenario::sandboxed();
    let run = scenario.start_task("T-1", &[]);
    let port = run.agent().step("printf $GROUNDCREW_PORT").stdout;

    for command in [&["status"][..], &["pause", "T-1"]] {
        scenario.crew(command).success();
        let arguments = ["shell", "T-1", "--", "sh", "-c", SERVE];
        let shell = scenario.spawn(scenario.crew_command(arguments));

        wait_for_server(&port);

        shell.kill();
        wait_until("the server to end with its crew", || {
            let mut processes = scenario.processes().into_iter();
            !processes.any(|process| process.command.contains("IO::Socket"))
        });
    }
}

#[test]
fn on_a_terminal_it_is_a_shell_with_job_control_that_gives_the_terminal_back() {
    let scenario = Scenario::sandboxed();
    scenario.set("SHELL", "/bin/bash");
    scenario.start_task("T-1", &[]);
    let crew = quote(text(crew_binary()));
    let line = format!(
        "sh -c {}",
        quote(format!("{crew} shell T-1; read a; echo got $a; read b"))
    );
    let tmux = scenario.tmux();
    tmux.open("review", &line);
    let enter = |line: &str| tmux.send_keys("review", [line, "Enter"]);

    enter("sh -c 'echo in $GROUNDCREW_TASK_ID; sleep 600'");
    tmux.wait_for_screen("review", "in fixture:T-1");
    tmux.send_keys("review", ["C-c"]);
    enter("echo alive $?; exit");
    tmux.wait_for_screen("review", "alive 130");
    enter("back");

    let screen = tmux.wait_for_screen("review", "got back");
    assert!(!screen.contains("job control"), "{screen}");
}

#[test]
fn it_says_why_a_task_has_no_sandbox_to_enter() {
    let scenario = Scenario::new();
    scenario.repo("web");
    inside(&scenario, "true").exits(1).says("no run");

    scenario.start_task("T-1", &["web"]);
    inside(&scenario, "true").exits(1).says("sandbox off");

    scenario.crew(["cleanup", "T-1", "--force"]).success();
    inside(&scenario, "true").exits(1).says("--restore");
}

#[test]
fn an_open_one_holds_up_removal_and_a_resumed_agent_gets_its_ports_when_it_closes() {
    let scenario = Scenario::sandboxed();
    let run = scenario.start_task("T-1", &[]);
    let port = run.agent().step("printf $GROUNDCREW_PORT").stdout;
    scenario.crew(["pause", "T-1"]).success();
    let arguments = ["shell", "T-1", "sh", "-c", "echo open; sleep 600"];
    let shell = scenario.spawn(scenario.crew_command(arguments));
    shell.wait_for_text("open");

    scenario
        .crew(["cleanup", "T-1"])
        .exits(1)
        .says("`crew shell` is open");
    scenario
        .crew(["cleanup", "--all"])
        .says("`crew shell` is open");
    scenario.crew(["resume", "T-1"]).success();
    run.agent().wait_for_launch(2);
    run.agent().begin(SERVE);
    shell.kill();

    wait_for_server(&port);
    scenario.crew(["cleanup", "T-1"]).success();
}
