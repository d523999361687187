//! Jira's descriptions reach the agent as Markdown.

use crew_e2e::*;

use super::server::{Kind, Tracker};

fn description(kind: Kind, rich_text: Value) -> String {
    let (scenario, tracker) = (Scenario::new(), Tracker::start(kind, 1));
    tracker.backlog().issue(1).description = rich_text;
    tracker.bundle(&scenario).tasks()[0]["description"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn a_cloud_document_keeps_its_structure() {
    let node = |kind: &str, content: Value| json!({"type": kind, "content": content});
    let text = |text: &str| json!({"type": "text", "text": text});
    let marked = |text: &str, mark: Value| json!({"type": "text", "text": text, "marks": [mark]});
    let paragraph = |words| node("paragraph", json!([text(words)]));
    let code = json!({"type": "codeBlock", "attrs": {"language": "sh"}, "content": [text("make\n  test")]});
    let row = |kind, cells: [&'static str; 2]| {
        node(
            "tableRow",
            json!(cells.map(|words| node(kind, json!([paragraph(words)])))),
        )
    };
    let document = json!({"type": "doc", "version": 1, "content": [
        {"type": "heading", "attrs": {"level": 2}, "content": [text("Steps")]},
        node("paragraph", json!([
            {"type": "mention", "attrs": {"id": "1", "text": "@Sam"}},
            marked(" saw ", json!({"type": "strong"})),
            marked("a`b", json!({"type": "code"})),
            {"type": "hardBreak"},
            marked("the log", json!({"type": "link", "attrs": {"href": "https://logs.example/1"}})),
            text(" and "),
            {"type": "inlineCard", "attrs": {"url": "https://wiki.example/a_b"}},
        ])),
        {"type": "orderedList", "attrs": {"order": 3}, "content": [
            node("listItem", json!([paragraph("Run"), code])),
            node("listItem", json!([paragraph("Check"), node("bulletList", json!([node("listItem", json!([paragraph("twice")]))]))])),
        ]},
        {"type": "taskList", "attrs": {"localId": "1"}, "content": [
            {"type": "taskItem", "attrs": {"localId": "2", "state": "DONE"}, "content": [text("Reproduce")]},
        ]},
        node("blockquote", json!([paragraph("It hangs")])),
        node("table", json!([row("tableHeader", ["In", "Out"]), row("tableCell", ["a|b", "c"])])),
    ]});
    super::jira::assert_valid(&document);
    let expected = "## Steps

@Sam **saw** `` a`b ``
[the log](https://logs.example/1) and https://wiki.example/a_b

3. Run
   ```sh
   make
     test
   ```
4. Check
   - twice

- [x] Reproduce

> It hangs

| In | Out |
| --- | --- |
| a\\|b | c |";
    assert_eq!(description(Kind::JiraCloud, document), expected);
}

#[test]
fn data_center_markup_keeps_its_structure() {
    let wiki = "h2. Steps\r\n# Open [the log|https://logs.example/a_b]\r\n#* *then* run {{a*b*c}}, 2 * 3 * 4\r\n\
        {code:language=sh|title=x}\r\n# comment\r\n  *glob*\r\n{code}\r\n{noformat}raw{noformat}\
        {quote}It hangs{quote}\r\n||In||Out||\r\n|a|b|";
    let expected = "## Steps
1. Open [the log](https://logs.example/a_b)
   - **then** run `a*b*c`, 2 * 3 * 4

```sh
# comment
  *glob*
```

```
raw
```

> It hangs

|In|Out|
|---|---|
|a|b|";
    assert_eq!(description(Kind::JiraDataCenter, json!(wiki)), expected);
}
