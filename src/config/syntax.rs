//! What makes a well-formed name, host or path, whichever key holds it.

use std::net::IpAddr;
use std::path::{Component, Path};

/// Whether a shell would accept `name` as a variable.
pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub(crate) fn stays_inside(path: &Path) -> bool {
    !path.starts_with("~")
        && path
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

pub(crate) fn is_repository_name(name: &str) -> bool {
    name.split('/').count() <= 2
        && !name.contains(char::is_control)
        && name
            .split('/')
            .all(|part| !matches!(part, "" | "." | ".." | "~"))
}

pub(crate) fn is_source_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(char::is_alphanumeric)
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// The rules of `git check-ref-format`, and no leading `-`, which git would take for an option.
pub(crate) fn is_reference_name(name: &str) -> bool {
    !name.starts_with('-')
        && !name.ends_with('.')
        && !name.contains("..")
        && !name.contains("@{")
        && !name.contains(|c: char| c.is_control() || c.is_whitespace() || "~^:?*[\\".contains(c))
        && name
            .split('/')
            .all(|part| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock"))
}

pub(crate) fn is_network_entry(entry: &str) -> bool {
    let is_host = |host: &str| {
        let bracketed = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        bracketed.is_some_and(|address| address.parse::<IpAddr>().is_ok())
            || host
                .strip_prefix("*.")
                .unwrap_or(host)
                .split('.')
                .all(|label| {
                    !label.is_empty()
                        && label
                            .chars()
                            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
                })
    };
    is_host(entry)
        || entry.rsplit_once(':').is_some_and(|(host, port)| {
            is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0)
        })
}
