//! The `Key: value` lines of a Markdown description, however a tracker's editor has dressed them up.

use std::sync::LazyLock;

use crew_bundle::pattern;
use regex_lite::Regex;

/// What follows the colon on each line that starts with one of `keys`, with links as their text.
pub fn fields(description: &str, keys: &[&str]) -> Vec<String> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(?:[-+*#]+\s+|\d+[.)]\s+)?[*_`]*([A-Za-z]+)[*_`]*\s*:(?:[*_`]+\s)?(.*)$")
    });
    static LINK: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[([^\]]*)\]\([^)]*\)"));
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"<!--.*?-->"));
    let mut values = Vec::new();
    let (mut fence, mut is_comment) = (None, false);
    for line in description.lines().map(str::trim) {
        // Pasted logs and configuration files have `repository:` lines of their own.
        if let Some(opening) = fence {
            fence = fence.filter(|_| !(line.starts_with(opening) && fence_of(line) == Some(line)));
            continue;
        }
        // So do the instructions that an issue template hides.
        if is_comment || line.starts_with("<!--") {
            is_comment = !line.contains("-->");
            continue;
        }
        fence = fence_of(line);
        let line = line.replace('\\', "").replace('\u{a0}', " ");
        if let Some((_, [key, value])) = FIELD.captures(&line).map(|found| found.extract())
            && keys.contains(&key.to_lowercase().as_str())
        {
            let value = LINK.replace_all(value, "$1");
            values.push(COMMENT.replace_all(&value, " ").into_owned());
        }
    }
    values
}

/// The backticks or tildes with which this line would open a code block.
fn fence_of(line: &str) -> Option<&str> {
    let mark = line.chars().next().filter(|mark| "`~".contains(*mark))?;
    let (fence, rest) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    // Carets make it a compiler's or a traceback's underline.
    (fence.len() >= 3 && !rest.contains(['`', '^'])).then_some(fence)
}

/// The word without its emphasis, its quotes and a sentence's full stop.
pub fn undressed(word: &str) -> &str {
    const DRESSING: [char; 10] = ['*', '`', '<', '>', '"', '\'', '“', '”', '‘', '’'];
    let mut name = (word.trim_start_matches(DRESSING))
        .trim_end_matches(|character| DRESSING.contains(&character) || character == '.');
    // Underscores are emphasis only in pairs: `_site` is a name.
    while let Some(inner) = name
        .strip_prefix('_')
        .and_then(|rest| rest.strip_suffix('_'))
    {
        name = inner;
    }
    name
}
