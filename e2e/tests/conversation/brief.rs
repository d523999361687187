//! The first prompt has the task's address, comments and files.

use super::*;

fn start(scenario: &Scenario, mut fields: Value) -> Run<'_> {
    fields["hasBrief"] = true.into();
    scenario.source().add(task_with("T-1", &["web"], fields));
    scenario.crew(["start"]).success();
    scenario.run("T-1")
}

#[test]
fn the_prompt_has_the_address_the_comments_and_files_that_the_agent_can_read() {
    let scenario = listening(Scenario::sandboxed());
    let data = json!({
        "comments": [message("1", "Use the blue one {{title}}"), message("2", "@crew and round it")],
        "attachments": [{"file": "button shot.png", "link": "https://files.example/abc"}],
        "omissions": [{"name": "demo.mov", "reason": "it is over 10 MB"}],
    });
    brief_with(&scenario, "printf PIXELS >'button shot.png'", data);
    let listed = [message("2", "and round it"), message("3", "and be quick")];

    let run = start(
        &scenario,
        json!({"url": "https://tracker.example/T-1", "messages": listed}),
    );

    let prompt = run.agent().wait_for_launch(1).prompt().to_owned();
    let file = text(
        run.workspace()
            .join(".groundcrew/attachments/button shot.png"),
    );
    for part in [
        "https://tracker.example/T-1",
        "Alice",
        "Use the blue one {{title}}",
        "and round it",
        "and be quick",
        &file,
        "https://files.example/abc",
        "demo.mov: it is over 10 MB",
    ] {
        assert!(prompt.contains(part), "no {part} in {prompt}");
    }
    let agent = run.agent();
    agent.step(&format!("cat {}", quote(file))).says("PIXELS");
    scenario.crew(["status", "T-1"]).says("demo.mov");

    scenario.crew(["start"]).success();
    agent.crew(["done"]).success();
    for once in ["and round it", "and be quick"] {
        assert_eq!(heard(&run).matches(once).count(), 1, "{once}");
    }
    let scratch = scenario.shell(scenario.source().scratch, "ls");
    scratch.never_says("brief");
}

#[test]
fn a_template_places_them_or_else_gets_them_at_its_end() {
    for (template, start, end) in [
        ("{{url}} {{comments}} END", "https://a.example ", "END"),
        ("Only {{title}}", "Only Title of T-1\n", "A comment"),
    ] {
        let scenario = listening(Scenario::new());
        scenario.configure(json!({"prompts": {"initial": template}}));
        brief_with(
            &scenario,
            "",
            json!({"comments": [message("1", "A comment")]}),
        );
        let run = self::start(&scenario, json!({"url": "https://a.example"}));
        let prompt = run.agent().wait_for_launch(1).prompt().to_owned();
        assert!(
            prompt.starts_with(start) && prompt.ends_with(end),
            "{prompt}"
        );
        assert_eq!(prompt.matches("A comment").count(), 1);
    }
}

#[test]
fn a_source_cannot_hand_over_a_link_a_path_or_more_than_the_limits() {
    let scenario = listening(Scenario::sandboxed());
    let secret = scenario.home().join(".ssh/id_made_up");
    write(&secret, "PRIVATE");
    let odd = ["link", "../journal.jsonl", "pipe", "absent", "large"].map(String::from);
    let files = odd.into_iter().chain((1..=21).map(|it| format!("n{it}")));
    let files = Vec::from_iter(files.map(|file| json!({"file": file})));
    let comments = (1..=60).map(|it| message(&it.to_string(), &format!("Comment {it}.")));
    let script = format!(
        "ln -s {} link; mkfifo pipe; head -c 10000001 /dev/zero >large
        for number in $(seq 21); do echo $number >n$number; done",
        quote(text(secret))
    );
    let data = json!({"attachments": files, "comments": Vec::from_iter(comments)});
    brief_with(&scenario, &script, data);

    let run = start(&scenario, json!({}));

    let placed = scenario.shell(run.workspace(), "ls .groundcrew/attachments");
    let expected = Vec::from_iter((1..=20).map(|it| format!("n{it}")));
    let names = Vec::from_iter(placed.stdout.lines());
    assert!(
        names.len() == 20
            && names
                .iter()
                .all(|it| expected.iter().any(|name| name == it))
    );
    let prompt = run.agent().wait_for_launch(1).prompt().to_owned();
    for part in [
        "- link: ",
        "- ../journal.jsonl: ",
        "- pipe: ",
        "- large: it is over 10 MB",
        "- n21: a task has at most 20",
        "- 10 comments: ",
        "Comment 11.",
    ] {
        assert!(prompt.contains(part), "no {part} in {prompt}");
    }
    assert!(!prompt.contains("Comment 10."));
}

#[test]
fn a_task_whose_comments_cannot_be_read_waits_unclaimed() {
    let scenario = listening(Scenario::sandboxed());
    let failure = r#"echo '{"ok": false, "error": {"message": "the tracker is down"}}'; exit"#;
    brief_with(&scenario, failure, json!({}));

    let run = start(&scenario, json!({}));

    let verdict = run.wait_for_verdict("ineligible").to_string();
    assert!(verdict.contains("the tracker is down"), "{verdict}");
    assert!(scenario.source().history("T-1").is_empty());
    run.assert_absent();
    scenario.start_task("T-2", &["web"]);
}

#[test]
fn comments_that_stay_unreadable_are_logged_once() {
    let scenario = Scenario::new();
    let counts = r#"echo >>"$GROUNDCREW_SOURCE_SCRATCH/tries"; exit 1"#;
    brief_with(&scenario, counts, json!({}));
    let source = scenario.source();
    source.offer([task_with("T-1", &[], json!({"hasBrief": true}))]);
    scenario.poll_every(250);

    let _watcher = scenario.watch();

    wait_until("four tries", || {
        std::fs::read(source.scratch.join("tries")).is_ok_and(|it| it.len() >= 4)
    });
    assert_eq!(scenario.logged("task_waits").len(), 1);
}

#[test]
fn a_later_messages_file_arrives_with_it_and_through_no_link_of_the_agents() {
    let scenario = listening(Scenario::sandboxed());
    let attached = |names: &[&str]| {
        let files = Vec::from_iter(names.iter().map(|name| json!({"file": name})));
        let script = format!(
            "for name in {}; do echo $name >$name; done",
            names.join(" ")
        );
        brief_with(&scenario, &script, json!({"attachments": files}));
    };
    attached(&["first.png"]);
    let run = start(&scenario, json!({}));
    let outside = scenario.home().join("outside");
    std::fs::create_dir(&outside).unwrap();
    let swap = format!(
        "rm -r .groundcrew/attachments; ln -s {} .groundcrew/attachments",
        quote(text(&outside))
    );
    run.agent().step(&swap).success();
    scenario.poll_every(100);
    let _watcher = scenario.watch();

    attached(&["first.png", "second.png"]);
    say(&scenario, "T-1", &["See this"]);

    wait_until_heard(&run, "attachments/second.png");
    let cat = run.agent().step("cat .groundcrew/attachments/second.png");
    cat.says("second.png");
    assert_eq!(heard(&run).matches("first.png").count(), 1);
    assert_eq!(outside.read_dir().unwrap().count(), 0);
}
