//! Text on its way into or out of a terminal, where a control character is a command.

/// Keeps only newlines and tabs among the control characters, so that the text can neither end a
/// bracketed paste early nor press a key.
pub(crate) fn printable(text: &str) -> String {
    text.replace("\r\n", "\n")
        .chars()
        .filter(|character| !character.is_control() || matches!(character, '\n' | '\t'))
        .collect()
}

pub(crate) fn screen(bytes: &[u8]) -> String {
    printable(&String::from_utf8_lossy(bytes))
        .trim_end()
        .to_owned()
}

/// One word of a shell command line.
pub(crate) fn quoted(word: &str) -> String {
    let word = word.replace('\0', "");
    shlex::try_quote(&word).map_or_else(|_| word.clone(), Into::into)
}
