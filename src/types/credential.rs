//! Telling a setting that holds a credential by its key.

const WORDS: [&str; 7] = [
    "token",
    "password",
    "secret",
    "_auth",
    "authident",
    "extraheader",
    "smtppass",
];

pub fn names_credential(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    WORDS.iter().any(|word| key.contains(word))
}
