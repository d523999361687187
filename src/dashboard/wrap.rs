//! Breaks long lines. Ratatui can too, but cannot say into how many, which scrolling must know.

use crew_status::{Line, Span, Tone};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Breaks at spaces where it can. A continuation is indented a little more than its line.
pub(crate) fn wrap(line: &[Span], width: usize) -> Vec<Line> {
    if line.iter().map(Span::width).sum::<usize>() <= width {
        return vec![line.to_vec()];
    }
    let leading = line.iter().take_while(|span| span.text().trim().is_empty());
    let indent = (leading.map(Span::width).sum::<usize>() + 2).min(width / 2);
    let (mut lines, mut current, mut used) = (Vec::new(), Line::new(), 0);
    for span in line {
        let mut text = String::new();
        for word in span.text().split_inclusive(' ') {
            let length = word.trim_end().width();
            // A word that is too long for any line fills this one first.
            let mut must_break = used + length > width && indent + length <= width;
            for character in word.chars() {
                let size = character.width().unwrap_or(0);
                if character != ' ' && (must_break || used + size > width) {
                    current.push(span.tone.of(std::mem::take(&mut text)));
                    let margin = vec![Tone::Plain.of(" ".repeat(indent))];
                    lines.push(std::mem::replace(&mut current, margin));
                    (used, must_break) = (indent, false);
                }
                text.push(character);
                used += size;
            }
        }
        current.push(span.tone.of(text));
    }
    lines.push(current);
    lines
}

#[cfg(test)]
mod tests {
    use crew_status::Page;

    use super::*;

    #[test]
    fn words_stay_whole_and_a_long_locator_loses_nothing() {
        let lines = wrap(&[Tone::Plain.of("one two three https://a.test/1")], 10);
        assert_eq!(
            Page { lines }.render(false),
            "one two\n  three ht\n  tps://a.\n  test/1\n"
        );
    }
}
