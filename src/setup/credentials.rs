//! Spots credentials in a config, which people commit and paste into bug reports.

use serde_json::Value;

const TOKEN_PREFIXES: [&str; 14] = [
    "sk-",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "lin_api_",
    "lin_oauth_",
    "ATATT",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "npm_",
];
const NAME_ENDINGS: [&str; 6] = [
    "TOKEN",
    "SECRET",
    "API_KEY",
    "ACCESS_KEY",
    "PRIVATE_KEY",
    "PASSWORD",
];

/// Whether the value of the key or variable `name` is probably a credential.
pub(crate) fn looks_like_credential(name: &str, value: &str) -> bool {
    let named_like_one = NAME_ENDINGS
        .iter()
        .any(|ending| name.to_uppercase().ends_with(ending));
    let is_reference = value.starts_with("op://") || value.starts_with('$');
    let is_token = |word: &str| {
        word.len() >= 20
            && word.contains(|c: char| c.is_ascii_digit())
            && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
    };
    let has_password = |rest: &str| {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        authority
            .split_once('@')
            .is_some_and(|(user, _)| user.contains(':') && !user.contains('$'))
    };
    (named_like_one && value.len() >= 8 && !is_reference)
        || value
            .split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
            .any(is_token)
        || value.split("://").skip(1).any(has_password)
}

/// The dotted keys under `value` whose strings look like credentials.
pub(crate) fn keys_with_credentials(value: &Value, key: &str) -> Vec<String> {
    match value {
        Value::String(text) if looks_like_credential(key, text) => {
            vec![key.trim_start_matches('.').to_owned()]
        }
        Value::Array(elements) => (elements.iter().enumerate())
            .flat_map(|(index, element)| keys_with_credentials(element, &format!("{key}[{index}]")))
            .collect(),
        Value::Object(members) => members
            .iter()
            .flat_map(|(name, member)| keys_with_credentials(member, &format!("{key}.{name}")))
            .collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn credentials_are_found_by_name_by_shape_and_in_urls() {
        let config = json!({
            "environment": {
                "JIRA_API_TOKEN": "made-up-value",
                "OTHER_TOKEN": "op://vault/item/field",
                "DATABASE": "postgres://ada:made-up@db.test/app",
                "SITE": "https://db.test:8443/a@b",
            },
            "commands": ["run --key=sk-made-up-0123456789abcdef", "task-runner-for-2024-release"],
            "passEnvironment": ["GH_TOKEN"],
        });
        assert_eq!(
            super::keys_with_credentials(&config, ""),
            [
                "environment.JIRA_API_TOKEN",
                "environment.DATABASE",
                "commands[0]"
            ]
        );
    }
}
