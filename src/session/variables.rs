//! Reading one variable. An empty value counts as unset, as it does for the programs crew starts.

use std::ffi::OsStr;
use std::path::PathBuf;

use crew_process::Environment;

pub(crate) fn text<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    let value = environment.get(OsStr::new(name))?.to_str()?;
    (!value.is_empty()).then_some(value)
}

pub(crate) fn path(environment: &Environment, name: &str) -> Option<PathBuf> {
    std::path::absolute(environment.get(OsStr::new(name))?).ok()
}

/// Whether `name` is among `patterns`, each a name with an optional `*` at one end.
pub fn is_among<S: AsRef<str>>(patterns: &[S], name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    patterns.iter().map(AsRef::as_ref).any(|pattern| {
        match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
            (Some(suffix), _) => name.ends_with(suffix),
            (_, Some(prefix)) => name.starts_with(prefix),
            _ => name == pattern,
        }
    })
}
