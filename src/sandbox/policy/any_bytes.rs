//! A JSON form for paths and variables, which need not be UTF-8. Use it with `#[serde(with = "any_bytes")]`.
//!
//! UTF-8 is written as it is. Anything else is written percent-encoded after a NUL, which no path or variable holds.
//! Both forms are strings, so a session host of an earlier version still reads the policy, and finds no such path.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MARK: char = '\0';
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub(crate) fn serialize<T: AsText, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
    value.to_text().serialize(to)
}

pub(crate) fn deserialize<'de, T: AsText, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::Text::deserialize(from).map(T::from_text)
}

pub(crate) trait AsText {
    /// The same shape, with strings in place of the paths or variables.
    type Text: Serialize + DeserializeOwned;
    fn to_text(&self) -> Self::Text;
    fn from_text(text: Self::Text) -> Self;
}

fn encode(value: &OsStr) -> String {
    match value.to_str() {
        Some(text) if !text.starts_with(MARK) => text.to_owned(),
        _ => format!(
            "{MARK}{}",
            percent_encode(value.as_encoded_bytes(), ESCAPED)
        ),
    }
}

impl AsText for OsString {
    type Text = String;

    fn to_text(&self) -> String {
        encode(self)
    }

    fn from_text(text: String) -> Self {
        match text.strip_prefix(MARK) {
            Some(encoded) => Self::from_vec(percent_decode_str(encoded).collect()),
            None => text.into(),
        }
    }
}

impl AsText for PathBuf {
    type Text = String;

    fn to_text(&self) -> String {
        encode(self.as_os_str())
    }

    fn from_text(text: String) -> Self {
        OsString::from_text(text).into()
    }
}

impl<T: AsText> AsText for Option<T> {
    type Text = Option<T::Text>;

    fn to_text(&self) -> Self::Text {
        self.as_ref().map(T::to_text)
    }

    fn from_text(text: Self::Text) -> Self {
        text.map(T::from_text)
    }
}

impl<T: AsText> AsText for Vec<T> {
    type Text = Vec<T::Text>;

    fn to_text(&self) -> Self::Text {
        self.iter().map(T::to_text).collect()
    }

    fn from_text(text: Self::Text) -> Self {
        text.into_iter().map(T::from_text).collect()
    }
}

impl<T: AsText> AsText for BTreeMap<String, T> {
    type Text = BTreeMap<String, T::Text>;

    fn to_text(&self) -> Self::Text {
        let encode = |(name, value): (&String, &T)| (name.clone(), value.to_text());
        self.iter().map(encode).collect()
    }

    fn from_text(text: Self::Text) -> Self {
        let decode = |(name, value)| (name, T::from_text(value));
        text.into_iter().map(decode).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::Policy;

    /// A policy in a form that version 5.0.0 also reads, with `path` in every place that holds one.
    fn written(path: &str) -> Value {
        json!({
            "readable": [path], "writable": [path],
            "mounts": [{"source": path, "target": path, "writable": true}],
            "hidden": [path],
            "git": [{
                "commonDirectory": path, "administrativeDirectory": path, "worktree": path,
                "store": path, "branch": null, "writable": true,
            }],
            "onlyInspects": false,
            "futureClones": {"baseDirectory": path, "storePrefix": path, "branch": "crew/one"},
            "network": [],
            "registries": {"searchPath": path, "file": path, "configured": [], "ofProjects": [], "samples": {}},
            "ports": null,
            "sshAgent": path, "knownHosts": path, "redacted": [path],
            "variables": {"GOPATH": path},
            "home": path, "runner": path,
        })
    }

    #[test]
    fn every_path_of_a_policy_keeps_its_bytes_and_utf8_is_written_plainly() {
        for (text, bytes) in [
            ("/café/%E9", "/café/%E9".as_bytes()),
            ("\0/caf%E9/%25E9", b"/caf\xe9/%E9"),
        ] {
            let policy: Policy = serde_json::from_value(written(text)).unwrap();
            assert_eq!(policy.readable[0].as_os_str().as_encoded_bytes(), bytes);
            // A field that was not decoded would still hold the mark.
            assert!(!format!("{policy:?}").contains(r"\0"), "{policy:?}");
            assert_eq!(serde_json::to_value(&policy).unwrap(), written(text));
        }
    }
}
