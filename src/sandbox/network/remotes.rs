//! The allowlist entries for a URL or a git remote.

use url::Url;

use crate::network::allowlist::{is_loopback, parse_host};

/// The allowlist entry for the host of a URL, with its port if it names one or is on loopback.
pub fn url_host(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let host = parse_host(url.host_str()?)?;
    let usual = match url.scheme() {
        "ssh" | "git+ssh" => Some(22),
        "git" => Some(9418),
        _ => url.port_or_known_default(),
    };
    Some(match url.port().or(usual.filter(|_| is_loopback(&host))) {
        Some(port) => format!("{host}:{port}"),
        None => host.to_string(),
    })
}

/// The entries for one git remote: its host and that host's subdomains. A local path has none.
pub fn remote_hosts(remote_url: &str) -> Vec<String> {
    let url = as_url(remote_url);
    let Some(entry) = url_host(&url) else {
        return Vec::new();
    };
    match Url::parse(&url)
        .ok()
        .and_then(|url| parse_host(url.host_str()?))
    {
        // The forge's API answers on another port than its SSH server.
        Some(url::Host::Domain(name)) if name != "localhost" => vec![format!("*.{name}"), name],
        _ => vec![entry],
    }
}

/// Whether git reaches this remote over SSH.
pub fn uses_ssh(remote_url: &str) -> bool {
    Url::parse(&as_url(remote_url)).is_ok_and(|url| url.scheme().contains("ssh"))
}

/// Rewrites git's `user@host:path` form.
fn as_url(remote_url: &str) -> String {
    match remote_url.split_once(':') {
        Some((host, path)) if !host.contains('/') && !path.starts_with("//") => {
            format!("ssh://{host}/")
        }
        _ => remote_url.to_owned(),
    }
}

/// A cloud's metadata service is at such an address, and no registry is.
pub(crate) fn is_link_local(url: &str) -> bool {
    match Url::parse(url)
        .ok()
        .and_then(|url| parse_host(url.host_str()?))
    {
        Some(url::Host::Ipv4(address)) => address.is_link_local(),
        Some(url::Host::Ipv6(address)) => address.is_unicast_link_local(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remotes_give_their_host_and_subdomains() {
        for (remote, hosts, ssh) in [
            (
                "git@forge.example:team/app.git",
                &["*.forge.example", "forge.example"][..],
                true,
            ),
            (
                "ssh://git@Forge.example:2222/app",
                &["*.forge.example", "forge.example"],
                true,
            ),
            (
                "https://me:secret@forge.example/app",
                &["*.forge.example", "forge.example"],
                false,
            ),
            ("git://127.0.0.1/app", &["127.0.0.1:9418"], false),
            ("http://localhost:3000/app", &["localhost:3000"], false),
            ("/srv/git/a:b.git", &[], false),
            ("file:///srv/git/app.git", &[], false),
        ] {
            assert_eq!(remote_hosts(remote), hosts, "{remote}");
            assert_eq!(uses_ssh(remote), ssh, "{remote}");
        }
    }
}
