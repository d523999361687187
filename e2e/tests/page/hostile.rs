//! What a ticket, a diff or an agent says stays text.

use super::*;

const MARKUP: &str =
    r#""'></title></textarea><img src=x onerror=alert(1)><script>alert(2)</script><b id=planted>"#;

at_both_widths!(markup_stays_text_in_every_view);

fn markup_stays_text_in_every_view(setting: Setting) {
    let scenario = scenario();
    let title = format!("{MARKUP} \u{202e}\u{1b}[2J {}", "W".repeat(200));
    let fields = json!({"title": title, "description": MARKUP, "url": "javascript:alert(3)"});
    scenario.slots(1);
    let id = "<i>&id=#?%20\"";
    scenario
        .source()
        .offer([id, "later"].map(|id| task_with(id, &["web"], fields.clone())));
    scenario.crew(["start", id]).success();
    let (run, markup) = (scenario.run(id), quote(MARKUP));
    let link = ["artifact", "add", "javascript:alert(4)", "--title", MARKUP];
    run.agent().crew(link).success();
    let files = format!(
        r#"cd web; echo {markup} >'<b id=planted>"&.html'; printf 'a\342\200\256b\377\n' >bidi.js; printf '\0\1' >binary
        printf '%020000d\n' 0 >long.txt; ln -s /etc/passwd link; git add -A; git commit -qm {markup}; echo {markup} >/dev/tty"#
    );
    run.agent().step(&files).success();
    run.agent().crew(["done", "--message", MARKUP]).success();
    let (browser, _processes) = setting.open(&scenario);
    let is_text = |view: &str, place: &str| {
        browser.wait_for_text(place, "<script>alert(2)</script>");
        let planted = "document.querySelectorAll('#planted, main img, main script, main i, [href^=javascript]').length";
        assert_eq!(browser.evaluate(planted), 0, "{view}");
        assert!(
            !browser.text("main").contains(['\u{202e}', '\u{1b}']),
            "{view}"
        );
        assert_sound(&browser, view);
    };

    is_text("the inbox", "#to-review");
    browser.click("#to-review a.row");
    is_text("the diff", "#diff");
    assert!(!browser.text("#diff").contains("root:"));
    browser.click("#file-0 .line");
    browser.press(&format!("{MARKUP}\x1bm"));
    is_text("the dialog", "#confirm-comments");
    browser.press("\x1b1");
    is_text("the summary", "#card-ticket");
    is_text("the summary", "#card-reported");
    browser.press("4");
    browser.wait_for_text("#screen", "<img");
    is_text("the screen", "h1");
    browser.press("n");
    is_text("the night", "#night");
}
