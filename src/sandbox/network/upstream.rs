//! The user's own proxy, which crew's proxy goes through in turn.

use std::ffi::OsStr;
use std::io;

use base64::Engine;
use crew_process::Environment;
use url::Url;

use crate::network::allowlist::Destination;

#[derive(Default)]
pub(crate) struct Upstreams {
    tunnel: Option<String>,
    plain: Option<String>,
    exceptions: Vec<String>,
}

pub(crate) struct Upstream {
    pub address: Destination,
    /// A whole header line, or empty.
    pub authorization: String,
}

impl Upstreams {
    pub fn new(environment: &Environment) -> Self {
        let variable = |name: &str| {
            let spellings = [name.to_owned(), name.to_ascii_uppercase()];
            spellings
                .iter()
                .filter_map(|name| environment.get(OsStr::new(name))?.to_str())
                .find(|value| !value.is_empty())
                .map(str::to_owned)
        };
        let exceptions = variable("no_proxy")
            .unwrap_or_default()
            .to_ascii_lowercase();
        Self {
            tunnel: variable("https_proxy").or_else(|| variable("all_proxy")),
            plain: variable("http_proxy").or_else(|| variable("all_proxy")),
            exceptions: exceptions
                .split([',', ' '])
                .filter(|entry| !entry.is_empty())
                .map(str::to_owned)
                .collect(),
        }
    }

    /// The user's proxy for `destination` as they wrote it, unless it is reached directly.
    pub fn setting(&self, destination: &Destination, tunnel: bool) -> Option<&str> {
        let setting = if tunnel { &self.tunnel } else { &self.plain };
        let direct = destination.is_loopback()
            || (self.exceptions.iter()).any(|entry| excepts(entry, destination));
        setting.as_deref().filter(|_| !direct)
    }

    pub fn choose(&self, destination: &Destination, tunnel: bool) -> io::Result<Option<Upstream>> {
        // The setting is left out of the message because it may hold a password.
        let unusable = || {
            io::Error::other(
                "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must be an http:// address",
            )
        };
        self.setting(destination, tunnel)
            .map(|setting| parse(setting).ok_or_else(unusable))
            .transpose()
    }
}

fn excepts(entry: &str, destination: &Destination) -> bool {
    let domain = entry.trim_start_matches(['*', '.']);
    let is_within = |name: String| {
        name.strip_suffix(domain)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    entry == "*" || is_within(destination.host.to_string()) || is_within(destination.to_string())
}

fn parse(setting: &str) -> Option<Upstream> {
    let url = if setting.contains("://") {
        Url::parse(setting)
    } else {
        Url::parse(&format!("http://{setting}"))
    };
    let url = url.ok().filter(|url| url.scheme() == "http")?;
    let authorization = if url.username().is_empty() {
        String::new()
    } else {
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let pair: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
        format!(
            "Proxy-Authorization: Basic {}\r\n",
            base64::engine::general_purpose::STANDARD.encode(pair)
        )
    };
    Some(Upstream {
        address: Destination::of(&url)?,
        authorization,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_and_loopback_go_direct() {
        let environment = [
            ("HTTPS_PROXY", "me:p%40ss@proxy.example:3128"),
            ("no_proxy", ".corp.example, other.example:444"),
        ];
        let upstreams = Upstreams::new(
            &environment
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
        );
        let choose = |destination| {
            upstreams
                .choose(&Destination::parse(destination).unwrap(), true)
                .unwrap()
        };
        for direct in [
            "corp.example:443",
            "git.corp.example:443",
            "other.example:444",
            "localhost:80",
        ] {
            assert!(choose(direct).is_none(), "{direct}");
        }
        assert!(choose("other.example:443").is_some());
        let upstream = choose("notcorp.example:443").unwrap();
        assert_eq!(upstream.address.to_string(), "proxy.example:3128");
        assert_eq!(
            upstream.authorization,
            "Proxy-Authorization: Basic bWU6cEBzcw==\r\n"
        );
    }
}
