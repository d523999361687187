//! Text from trackers and agents must not be able to drive the terminal that shows it.

/// One line: breaks and tabs become spaces, and any other control character `�`.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n")
        .chars()
        .map(|character| match character {
            '\n' | '\r' | '\t' | '\u{2028}' | '\u{2029}' => ' ',
            // These reorder the text around them, so an id could be made to read as another.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
            control if control.is_control() => char::REPLACEMENT_CHARACTER,
            plain => plain,
        })
        .collect()
}

/// As [`printable`], but line breaks stay and a tab is four spaces.
pub fn printable_lines(text: &str) -> String {
    let lines: Vec<String> = text
        .replace("\r\n", "\n")
        .replace('\t', "    ")
        .split('\n')
        .map(printable)
        .collect();
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_characters_change() {
        assert_eq!(printable("café 修复 👩‍💻"), "café 修复 👩‍💻");
        assert_eq!(
            printable("a\r\nb\tc\u{1b}\u{9b}\u{7f}\u{202e}"),
            "a b c����"
        );
        assert_eq!(printable_lines("a\r\n\tb\rc\u{7}\n"), "a\n    b c�\n");
    }
}
