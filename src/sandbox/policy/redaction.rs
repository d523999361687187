//! Takes the credentials out of a settings file. Pure.

use std::ffi::OsStr;

use crew_process::Environment;

/// In Maven's settings, besides the usual words. A server's `configuration` holds its headers, and
/// the user's proxies are out of reach inside.
const XML_WORDS: [&str; 4] = ["passphrase", "key", "configuration", "proxies"];
/// Bundler keeps a host's login under the host's name, so only its settings that are known stay.
const BUNDLER_SETTINGS: [&str; 9] = [
    "MIRROR__",
    "BUILD__",
    "SSL_",
    "JOBS:",
    "RETRY:",
    "TIMEOUT:",
    "WITH:",
    "WITHOUT:",
    "FORCE_RUBY_PLATFORM:",
];

/// Drops the settings whose key names a credential, and the user information of HTTP URLs. A value
/// that only names a variable of `environment`, as `${NPM_TOKEN}` does, stays.
pub(crate) fn redact(text: &str, environment: &Environment) -> String {
    let is_variable = |value: &str| names_variable(value, environment);
    if text
        .trim_start_matches(|it: char| !it.is_ascii_graphic())
        .starts_with('<')
    {
        return without_user_information(&redact_xml(text, is_variable), is_variable);
    }
    let is_credential = |line: &str| {
        let setting = line.split_once('=').or_else(|| line.split_once(": "));
        let is_known = |rest: &str| BUNDLER_SETTINGS.iter().any(|it| rest.starts_with(it));
        setting.is_some_and(|(key, value)| crew_types::names_credential(key) && !is_variable(value))
            || line.strip_prefix("BUNDLE_").is_some_and(|it| !is_known(it))
    };
    text.lines()
        .filter(|line| !is_credential(line))
        .map(|line| without_user_information(line, is_variable) + "\n")
        .collect()
}

/// [`redact`] for a file that need not be UTF-8. Each byte passes through as the character of the same number.
#[cfg(target_os = "linux")]
pub(crate) fn redact_bytes(contents: &[u8], environment: &Environment) -> Vec<u8> {
    let text: String = contents.iter().copied().map(char::from).collect();
    let redacted = redact(&text, environment);
    redacted.chars().map(|character| character as u8).collect()
}

/// npm, Yarn and Maven each have their own spellings, such as `${NAME?}`, `${NAME:-}` and `${env.NAME}`.
fn names_variable(value: &str, environment: &Environment) -> bool {
    let value = value.trim().trim_matches(['"', '\'']);
    let name = value.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
    let name = name.map(|it| {
        it.trim_start_matches("env.")
            .trim_end_matches([':', '-', '?'])
    });
    name.is_some_and(|name| environment.contains_key(OsStr::new(name)))
}

fn redact_xml(text: &str, is_variable: impl Fn(&str) -> bool) -> String {
    let text = without_xml_comments(text);
    let (mut kept, mut rest, mut is_property) = (String::new(), text.as_str(), false);
    while let Some(end) = rest.find('>') {
        let (through_tag, after) = rest.split_at(end + 1);
        let (before, tag) = through_tag.rsplit_once('<').unwrap_or((through_tag, ""));
        let name = tag.split([' ', '\t', '\n', '>']).next().unwrap_or_default();
        let has_secret_name = crew_types::names_credential(name)
            || XML_WORDS.iter().any(|it| name.to_lowercase().contains(it));
        // A property's name is the user's own choice, and says nothing.
        let is_secret = |(value, _): &(&str, &str)| {
            !is_variable(value) && (has_secret_name || is_property && !is_plain(value))
        };
        match after.split_once(&format!("</{name}>")).filter(is_secret) {
            Some((_, following)) => (kept, rest) = (kept + before, following),
            None => (kept, rest) = (kept + through_tag, after),
        }
        is_property = name == "properties" || is_property && name != "/properties";
    }
    kept + rest
}

fn is_plain(value: &str) -> bool {
    matches!(value, "true" | "false") || value.starts_with("http") && !value.contains('?')
}

pub(crate) fn without_xml_comments(text: &str) -> String {
    let mut parts = text.split("<!--");
    let first = parts.next();
    let later = parts.filter_map(|part| Some(part.split_once("-->")?.1));
    first.into_iter().chain(later).collect()
}

/// Takes the logins out of HTTP URLs, except those whose password `may_stay`.
pub(crate) fn without_user_information(line: &str, may_stay: impl Fn(&str) -> bool) -> String {
    let mut parts = line.split("://");
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '"', '<']).next().unwrap_or_default();
        let is_http = result.ends_with("http") || result.ends_with("https");
        let login = authority.rsplit_once('@').map(|(login, _)| login);
        let is_secret = |login: &&str| !may_stay(login.split_once(':').map_or(login, |it| it.1));
        let start = login
            .filter(|_| is_http)
            .filter(is_secret)
            .map_or(0, |it| it.len() + 1);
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
            (
                "a: \"${GIVEN:-}\"\ntoken: \"${GIVEN:-}\"\ntoken: \"${GIVEN:-hunter2}\"\nb=https://me:${GIVEN}@a\nBUNDLE_NEXUS: \"hunter2\"\n",
                "a: \"${GIVEN:-}\"\ntoken: \"${GIVEN:-}\"\nb=https://me:${GIVEN}@a\n",
            ),
            (
                "<properties><db.pass>hunter2</db.pass><db>mongodb://me:hunter2@a</db><a>https://a?hunter2</a>\
                 <nexus>https://a/b</nexus><skip>true</skip></properties><id>a</id><configuration><b/></configuration>",
                "<properties><nexus>https://a/b</nexus><skip>true</skip></properties><id>a</id>",
            ),
        ] {
            assert_eq!(redact(settings, &environment), redacted);
        }
    }
}
