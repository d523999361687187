//! Takes the credentials out of a settings file. Pure.

use std::ffi::OsStr;

use crew_process::Environment;

/// In Maven's settings, besides the usual words. The user's proxies are out of reach inside.
const XML_WORDS: [&str; 5] = ["passphrase", "key", "login", "httpheaders", "proxies"];

/// Drops the settings whose key names a credential, and the user information of HTTP URLs. A value
/// that only names a variable of `environment`, as `${NPM_TOKEN}` does, stays.
pub(crate) fn redact(text: &str, environment: &Environment) -> String {
    if text
        .trim_start_matches(|it: char| !it.is_ascii_graphic())
        .starts_with('<')
    {
        return without_user_information(&redact_xml(text, environment));
    }
    let is_credential = |line: &str| {
        let setting = line.split_once('=').or_else(|| line.split_once(": "));
        let holds_one = |(key, value): (&str, &str)| {
            crew_types::names_credential(key) && !names_variable(value, environment)
        };
        setting.is_some_and(holds_one) || is_bundler_login(line)
    };
    text.lines()
        .filter(|line| !is_credential(line))
        .map(|line| without_user_information(line) + "\n")
        .collect()
}

/// [`redact`] for a file that need not be UTF-8. Each byte passes through as the character of the same number.
#[cfg(target_os = "linux")]
pub(crate) fn redact_bytes(contents: &[u8], environment: &Environment) -> Vec<u8> {
    let text: String = contents.iter().copied().map(char::from).collect();
    let redacted = redact(&text, environment);
    redacted.chars().map(|character| character as u8).collect()
}

fn names_variable(value: &str, environment: &Environment) -> bool {
    let value = value.trim().trim_matches(['"', '\'']);
    let name = value.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
    name.is_some_and(|name| environment.contains_key(OsStr::new(name.trim_start_matches("env."))))
}

/// Bundler keeps a host's login under the host's name, with `__` for each dot.
fn is_bundler_login(line: &str) -> bool {
    let key = line
        .strip_prefix("BUNDLE_")
        .and_then(|it| it.split(' ').next());
    let group = key.and_then(|key| key.split_once("__"));
    group.is_some_and(|(group, _)| !["MIRROR", "BUILD"].contains(&group))
}

fn redact_xml(text: &str, environment: &Environment) -> String {
    let text = without_xml_comments(text);
    let (mut kept, mut rest) = (String::new(), text.as_str());
    while let Some(end) = rest.find('>') {
        let (through_tag, after) = rest.split_at(end + 1);
        let (before, tag) = through_tag.rsplit_once('<').unwrap_or((through_tag, ""));
        let name = tag.split([' ', '\t', '\n', '>']).next().unwrap_or_default();
        let is_secret = crew_types::names_credential(name)
            || XML_WORDS.iter().any(|it| name.to_lowercase().contains(it));
        match is_secret.then(|| after.split_once(&format!("</{name}>"))) {
            Some(Some((value, following))) if !names_variable(value, environment) => {
                kept += before;
                rest = following;
            }
            _ => {
                kept += through_tag;
                rest = after;
            }
        }
    }
    kept + rest
}

pub(crate) fn without_xml_comments(text: &str) -> String {
    let mut parts = text.split("<!--");
    let first = parts.next();
    let later = parts.filter_map(|part| Some(part.split_once("-->")?.1));
    first.into_iter().chain(later).collect()
}

fn without_user_information(line: &str) -> String {
    let mut parts = line.split("://");
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '"', '<']).next().unwrap_or_default();
        let is_http = result.ends_with("http") || result.ends_with("https");
        let start = authority
            .rfind('@')
            .filter(|_| is_http)
            .map_or(0, |at| at + 1);
        result.push_str("://");
        result.push_str(&part[start..]);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_registry_stays_and_its_credentials_go() {
        let environment = Environment::from([("GIVEN".into(), "hunter2".into())]);
        for (settings, redacted) in [
            (
                "registry=https://me:hunter2@packages.example/npm/\n//packages.example/:_authToken=hunter2\n\
                 npmAuthToken: hunter2\n[url \"https://hunter2@git.example/\"]\n\tinsteadOf = ssh://git@git.example/\n",
                "registry=https://packages.example/npm/\n[url \"https://git.example/\"]\n\tinsteadOf = ssh://git@git.example/\n",
            ),
            (
                "_authToken=${GIVEN}\n_authToken=${ABSENT}\nnpmAuthToken: \"${GIVEN}\"\n",
                "_authToken=${GIVEN}\nnpmAuthToken: \"${GIVEN}\"\n",
            ),
            (
                "BUNDLE_JOBS: \"4\"\nBUNDLE_GEMS__EXAMPLE: \"me:hunter2\"\nBUNDLE_MIRROR__ALL: \"https://a\"\n",
                "BUNDLE_JOBS: \"4\"\nBUNDLE_MIRROR__ALL: \"https://a\"\n",
            ),
            (
                "<a><!-- hunter2 --><password>\nhunter2</password><url>https://hunter2@a</url><proxies><b/></proxies>\
                 <gpg.passphrase>hunter2</gpg.passphrase><password>${env.GIVEN}</password></a>\n",
                "<a><url>https://a</url><password>${env.GIVEN}</password></a>\n",
            ),
        ] {
            assert_eq!(redact(settings, &environment), redacted);
        }
    }
}
