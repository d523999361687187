//! Decides which destinations the proxy serves. Pure: name resolution is passed in.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use url::Host;

use crate::packages::registries::ASK_PACKAGE_MANAGERS;

/// A normalised host and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    pub fn parse(authority: &str) -> Option<Self> {
        let (host, port) = split_port(authority)?;
        Some(Self {
            host: parse_host(host)?,
            port: port?,
        })
    }

    pub fn of(url: &url::Url) -> Option<Self> {
        Some(Self {
            host: parse_host(url.host_str()?)?,
            port: url.port_or_known_default()?,
        })
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.host)
    }

    /// The narrowest sensible entry that would allow it.
    pub fn entry(&self) -> String {
        if self.is_loopback() || ![22, 80, 443].contains(&self.port) {
            self.to_string()
        } else {
            self.host.to_string()
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone, Debug)]
enum Pattern {
    Exact(Host),
    /// Holds `.domain`.
    Subdomains(String),
    Any,
}

#[derive(Clone, Debug)]
struct Entry {
    pattern: Pattern,
    port: Option<u16>,
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = split_port(text.trim())?;
        let pattern = match host.strip_prefix("*.") {
            _ if host == "*" => Pattern::Any,
            Some(domain) => Pattern::Subdomains(format!(".{}", parse_host(domain)?)),
            None => Pattern::Exact(parse_host(host)?),
        };
        Some(Self { pattern, port })
    }

    fn matches(&self, destination: &Destination) -> bool {
        self.port.is_none_or(|port| port == destination.port)
            && match (&self.pattern, &destination.host) {
                (Pattern::Any, _) => true,
                (Pattern::Exact(host), wanted) => {
                    host == wanted || (is_localhost(host) && is_localhost(wanted))
                }
                (Pattern::Subdomains(suffix), Host::Domain(name)) => name.ends_with(suffix),
                (Pattern::Subdomains(_), _) => false,
            }
    }
}

#[derive(Debug)]
pub(crate) enum Decision {
    /// Connect to these addresses and no others, since a second lookup could answer differently.
    Allowed(io::Result<Vec<SocketAddr>>),
    NotListed,
    /// Only a wildcard matched, and the name leads into this computer or its local network.
    Internal,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Allowlist {
    entries: Vec<Entry>,
    pub includes_registries: bool,
}

impl Allowlist {
    pub fn new(entries: &[String]) -> Self {
        let parse = |text: &String| {
            let entry = Entry::parse(text);
            if entry.is_none() {
                tracing::warn!(
                    module = "sandbox",
                    event = "network_entry_ignored",
                    "{text:?} is not a network entry; write host, *.domain or host:port"
                );
            }
            entry
        };
        let (asking, hosts): (Vec<_>, Vec<_>) = entries
            .iter()
            .partition(|text| *text == ASK_PACKAGE_MANAGERS);
        Self {
            entries: hosts.into_iter().filter_map(parse).collect(),
            includes_registries: !asking.is_empty(),
        }
    }

    pub fn lists(&self, destination: &Destination) -> bool {
        self.entries.iter().any(|entry| entry.matches(destination))
    }

    /// A destination that is not listed is never resolved: the lookup alone would carry data out.
    pub fn decide(
        &self,
        destination: &Destination,
        resolve: impl FnOnce(&Destination) -> io::Result<Vec<SocketAddr>>,
    ) -> Decision {
        if !self.lists(destination) {
            return Decision::NotListed;
        }
        let mut matching = self.entries.iter().filter(|it| it.matches(destination));
        let explicit = matching.any(|entry| matches!(entry.pattern, Pattern::Exact(_)));
        match resolve(destination) {
            Ok(addresses)
                if !explicit && addresses.iter().any(|address| is_internal(address.ip())) =>
            {
                Decision::Internal
            }
            addresses => Decision::Allowed(addresses),
        }
    }

    /// The loopback `host:port` entries, which are reachable without the proxy.
    pub fn loopback_destinations(&self) -> Vec<Destination> {
        self.loopback()
            .filter_map(|(host, port)| {
                Some(Destination {
                    host: host.clone(),
                    port: port?,
                })
            })
            .collect()
    }

    /// A loopback entry without a port can only be served by the proxy.
    pub fn has_whole_loopback(&self) -> bool {
        self.loopback().any(|(_, port)| port.is_none())
    }

    fn loopback(&self) -> impl Iterator<Item = (&Host, Option<u16>)> {
        self.entries
            .iter()
            .filter_map(|entry| match &entry.pattern {
                Pattern::Exact(host) if is_loopback(host) => Some((host, entry.port)),
                _ => None,
            })
    }
}

/// Whether `network` now names a host that was refused earlier.
pub fn allows(network: &[String], refused_host: &str) -> bool {
    let destination = Destination::parse(refused_host)
        .or_else(|| Destination::parse(&format!("{refused_host}:443")));
    destination.is_some_and(|destination| {
        network
            .iter()
            .filter_map(|text| Entry::parse(text))
            .any(|entry| entry.matches(&destination))
    })
}

/// The line of `crew.config.jsonc` that would allow a refused host.
pub fn allowing_line(refused_host: &str) -> String {
    allowing_all(&[refused_host.to_owned()])
}

fn allowing_all(refused_hosts: &[String]) -> String {
    let hosts = serde_json::Value::from(refused_hosts);
    format!(r#""sandbox": {{ "additionalNetwork": {hosts} }}"#)
}

/// For a command that failed: a sentence about the hosts that it was refused, if there are any.
pub fn explain_refusals(refused_hosts: &[String]) -> Option<String> {
    let (hosts, line) = (refused_hosts.join(", "), allowing_all(refused_hosts));
    (!refused_hosts.is_empty())
        .then(|| format!("The sandbox refused {hosts}. To allow that, add {line} to the config"))
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => {
            Some((host, Some(port.parse().ok().filter(|port| *port != 0)?)))
        }
        _ => Some((text, None)),
    }
}

/// Folds case and the many spellings of one address, and admits only characters that are safe to show.
pub(crate) fn parse_host(text: &str) -> Option<Host> {
    let host = Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()?;
    let is_plain = |name: &str| {
        name.len() <= 253
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    match &host {
        Host::Domain(name) if !is_plain(name) => None,
        _ => Some(host),
    }
}

fn is_localhost(host: &Host) -> bool {
    match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => *address == Ipv4Addr::LOCALHOST,
        Host::Ipv6(address) => address.is_loopback(),
    }
}

pub(crate) fn is_loopback(host: &Host) -> bool {
    is_localhost(host) || matches!(host, Host::Ipv4(address) if address.is_loopback())
}

pub(crate) fn is_internal(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let [first, second, ..] = address.octets();
            let carrier_grade = first == 100 && (64..128).contains(&second);
            first == 0
                || first >= 224
                || carrier_grade
                || address.is_loopback()
                || address.is_private()
                || address.is_link_local()
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and the old compatible form carry an IPv4 address; `::` and `::1` land in 0.0.0.0/8.
            [0x64, 0xff9b, ..] | [0, 0, 0, 0, 0, 0, ..] => {
                is_internal(Ipv4Addr::from_bits(address.to_bits() as u32).into())
            }
            _ => {
                address.is_unique_local()
                    || address.is_unicast_link_local()
                    || address.is_multicast()
            }
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUBLIC: &str = "203.0.113.7";

    fn decide(entry: &str, destination: &str, resolves_to: &str) -> Decision {
        let address = SocketAddr::new(resolves_to.parse().unwrap(), 1);
        Allowlist::new(&[entry.to_owned()])
            .decide(&Destination::parse(destination).unwrap(), |_| {
                Ok(vec![address])
            })
    }

    #[test]
    fn entries_match_hosts_subdomains_and_ports() {
        for (entry, destination, allowed) in [
            ("git.example", "GIT.example.:22", true),
            ("git.example", "api.git.example:443", false),
            ("*.git.example", "a.b.git.example:443", true),
            ("*.git.example", "git.example:443", false),
            ("*.git.example", "evilgit.example:443", false),
            ("git.example:8443", "git.example:8443", true),
            ("git.example:8443", "git.example:443", false),
            ("localhost:81", "[::1]:81", true),
            ("127.0.0.1:81", "0x7f.1:81", true),
            ("127.0.0.1:81", "127.0.0.1:82", false),
            ("*", "anything.example:443", true),
        ] {
            assert_eq!(
                matches!(decide(entry, destination, PUBLIC), Decision::Allowed(_)),
                allowed,
                "{entry} for {destination}"
            );
        }
    }

    #[test]
    fn internal_addresses_need_an_explicit_entry() {
        for address in [
            "127.0.0.1",
            "0.0.0.0",
            "10.1.2.3",
            "172.16.0.1",
            "192.168.1.1",
            "169.254.1.1",
            "100.64.0.1",
            "::1",
            "::",
            "fe80::1",
            "fd00::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
        ] {
            assert!(
                matches!(
                    decide("*.site.example", "a.site.example:443", address),
                    Decision::Internal
                ),
                "{address}"
            );
            assert!(
                matches!(
                    decide("*", "a.site.example:443", address),
                    Decision::Internal
                ),
                "{address}"
            );
            assert!(
                matches!(
                    decide("a.site.example", "a.site.example:443", address),
                    Decision::Allowed(_)
                ),
                "{address}"
            );
        }
    }

    #[test]
    fn a_name_that_is_not_listed_is_never_resolved() {
        let decision = Allowlist::default()
            .decide(&Destination::parse("data.example:443").unwrap(), |_| {
                panic!("resolved")
            });
        assert!(matches!(decision, Decision::NotListed));
    }

    #[test]
    fn malformed_entries_are_named() {
        for text in [
            "",
            "https://a.example",
            "a.example/path",
            "a.example:0",
            "a.example:x",
            "a*.example",
            "a\u{1b}b",
            "a\"b",
        ] {
            assert!(Entry::parse(text).is_none(), "{text:?}");
        }
    }

    #[test]
    fn the_suggested_entry_allows_what_was_refused() {
        for (destination, entry) in [
            ("a.example:443", "a.example"),
            ("a.example:81", "a.example:81"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(Destination::parse(destination).unwrap().entry(), entry);
            assert!(matches!(
                decide(entry, destination, PUBLIC),
                Decision::Allowed(_)
            ));
            assert!(allows(&[entry.to_owned()], entry));
        }
        assert_eq!(
            allowing_line("a.example"),
            r#""sandbox": { "additionalNetwork": ["a.example"] }"#
        );
    }
}
