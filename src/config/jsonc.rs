//! JSON with comments, read strictly: every refusal names the file, the line and the key.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::outline::Outline;
use crate::text::SIZE_LIMIT;
use crate::{Error, read_text};

/// A parsed JSONC object of at most 1 MiB and 64 levels, with no key repeated.
#[derive(Debug)]
pub struct Document {
    file: PathBuf,
    value: Value,
    outline: Outline,
}

impl Document {
    pub fn read(file: &Path) -> Result<Self, Error> {
        Self::parse(&read_text(file)?, file)
    }

    /// `file` only names the text in errors.
    pub fn parse(text: &str, file: &Path) -> Result<Self, Error> {
        let file = file.to_owned();
        if text.len() > SIZE_LIMIT {
            return Err(Error::TooLarge { file });
        }
        let invalid = |line, key, problem| Error::Invalid {
            file: file.clone(),
            line,
            key,
            problem,
        };
        let outline = Outline::of(text)
            .map_err(|fault| invalid(fault.line, dotted(&fault.key), fault.problem))?;
        let mut value: Value = json5::from_str(text).map_err(|error| {
            let last_line = text.lines().count().max(1);
            let line = error.position().map_or(last_line, |at| at.line + 1);
            invalid(line, String::new(), explain_syntax(text, line, &error))
        })?;
        if !value.is_object() {
            let problem = "expected an object, as in { \"key\": \"value\" }".to_owned();
            return Err(invalid(1, String::new(), problem));
        }
        make_whole_numbers_integers(&mut value);
        Ok(Self {
            file,
            value,
            outline,
        })
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    /// Unknown keys are refused, with the nearest valid one, if `T` has `deny_unknown_fields`.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| {
            let key: Vec<String> = error
                .path()
                .iter()
                .filter_map(|segment| match segment {
                    Segment::Seq { index } => Some(format!("[{index}]")),
                    Segment::Map { key } => Some(key.clone()),
                    Segment::Enum { .. } | Segment::Unknown => None,
                })
                .collect();
            let key: Vec<&str> = key.iter().map(String::as_str).collect();
            self.invalid(&key, explain_shape(&error.inner().to_string()))
        })
    }

    /// An error at `key`, in which a list element is written `"[0]"`.
    pub fn invalid(&self, key: &[&str], problem: impl Into<String>) -> Error {
        Error::Invalid {
            file: self.file.clone(),
            line: self.outline.line(key),
            key: dotted(key),
            problem: problem.into(),
        }
    }
}

/// The candidate that `name` most resembles.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&name, &candidate.to_lowercase());
    candidates
        .into_iter()
        .min_by(|left, right| likeness(right).total_cmp(&likeness(left)))
}

/// "did you mean …", followed by every valid name.
pub(crate) fn suggest(name: &str, valid: &[&str]) -> String {
    match nearest(name, valid.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`? Valid here: {}", valid.join(", ")),
        None => "there is none to choose from".to_owned(),
    }
}

fn dotted(key: &[impl AsRef<str>]) -> String {
    let names: Vec<String> = key
        .iter()
        .map(|name| name.as_ref().escape_debug().to_string())
        .collect();
    names.join(".").replace(".[", "[")
}

/// `6e4` and `60000.0` are the integer that they look like.
fn make_whole_numbers_integers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let exact = |float: &f64| float.fract() == 0.0 && float.abs() < 2f64.powi(53);
            if let Some(whole) = number.as_f64().filter(exact) {
                *value = Value::from(whole as i64);
            }
        }
        Value::Array(elements) => elements.iter_mut().for_each(make_whole_numbers_integers),
        Value::Object(members) => members.values_mut().for_each(make_whole_numbers_integers),
        _ => {}
    }
}

fn explain_syntax(text: &str, line: usize, error: &json5::Error) -> String {
    let faulty = text.lines().nth(line - 1).unwrap_or_default();
    let hint = if text.trim().is_empty() {
        "; the file is empty"
    } else if faulty.contains(['“', '”', '‘', '’']) {
        "; replace the curly quotes with straight ones"
    } else if faulty.trim_start().starts_with('#') {
        "; a comment starts with //"
    } else {
        ""
    };
    format!("not valid JSON: {error}{hint}")
}

/// Restates serde's message, which speaks of Rust types, in the words of JSON.
fn explain_shape(message: &str) -> String {
    for (prefix, noun) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        if let Some((name, valid)) = message
            .strip_prefix(prefix)
            .and_then(|rest| rest.rsplit_once("`, expected "))
        {
            let valid: Vec<&str> = valid.split('`').skip(1).step_by(2).collect();
            let advice = suggest(name, &valid);
            return format!("unknown {noun} `{}`; {advice}", name.escape_debug());
        }
    }
    if let Some(name) = message.strip_prefix("missing field ") {
        return format!("the key {name} is required; add it");
    }
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.to_owned();
    };
    let expected = match expected {
        "u32" | "u64" | "usize" | "a nonzero u32" | "a nonzero u64" => "a positive whole number",
        "i32" | "i64" => "a whole number",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "path string" => "a path in quotes",
        "a map" => "an object",
        other if other.starts_with("struct ") => "an object",
        other => other,
    };
    let found = match found.split_once(": ").map_or(found, |(_, found)| found) {
        "map" => "an object",
        "sequence" => "a list",
        // The string may be a credential, and errors are logged.
        other if other.starts_with("string ") => "a string",
        other => other,
    };
    format!("expected {expected}, found {found}")
}
