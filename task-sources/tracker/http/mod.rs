//! One tracker's API over HTTP. The token goes to that origin alone and into no message, and once
//! the tracker asks for a pause, every later call of this source keeps it, read or write.

mod conditional;
mod download;
mod rest;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crew_bundle::{Error, Result, scratch, setting, variable};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{HeaderMap, Request};
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

pub const TIMEOUT: Duration = Duration::from_secs(25);
const MOST_REDIRECTS: usize = 5;
const REPLY_LIMIT: u64 = 64 << 20;
const DEFAULT_PAUSE_MILLISECONDS: i64 = 60_000;
/// Quotas are hourly, so a longer pause comes from a wrong clock.
const LONGEST_PAUSE_MILLISECONDS: i64 = 3_600_000;

pub struct Token {
    /// The variable that it came from.
    pub name: &'static str,
    pub value: String,
}

impl Token {
    /// The first of these variables that is set.
    pub fn find(names: &[&'static str]) -> Result<Self> {
        let found = names.iter().find_map(|&name| Some((name, variable(name)?)));
        match found.map(|(name, value)| Self { name, value }) {
            Some(token) if token.value.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token),
            Some(Self { name, .. }) => Err(Error::new(format!(
                "{name} holds a space or an unusual character; set it to the token alone"
            ))),
            None => Err(Error::new(format!(
                "there is no token; set {} in the environment, or in secrets.env in crew's config directory",
                names.join(" or ")
            ))),
        }
    }
}

pub struct Client {
    tracker: &'static str,
    address_variable: &'static str,
    base: Url,
    token: Token,
    authorization: String,
    headers: &'static [(&'static str, &'static str)],
    agent: ureq::Agent,
    pause_file: PathBuf,
    is_conditional: bool,
}

pub struct Reply {
    pub status: u16,
    headers: HeaderMap,
    /// Null unless the reply is JSON.
    pub body: Value,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.header(name)?.trim().parse().ok()
    }

    /// Atlassian's gateway says 401 to a good token that may not do this.
    pub fn lacks_scope(&self) -> bool {
        self.status == 401
            && self.body["message"]
                .as_str()
                .is_some_and(|it| it.contains("scope does not match"))
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

impl Client {
    pub fn new(
        tracker: &'static str,
        address_variable: &'static str,
        token: Token,
        authorization: String,
        headers: &'static [(&'static str, &'static str)],
    ) -> Result<Self> {
        let address = setting(address_variable, &format!("the address of your {tracker}"))?;
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && url.username().is_empty()
                && url.password().is_none()
        };
        let base = Url::parse(&address).ok().filter(is_plain).ok_or_else(|| {
            Error::new(format!(
                "{address_variable} must be an address that starts with https:// and holds no login"
            ))
        })?;
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(Some(TIMEOUT))
            .user_agent(concat!("groundcrew/", env!("CARGO_PKG_VERSION")));
        Ok(Self {
            tracker,
            address_variable,
            base,
            token,
            authorization,
            headers,
            agent: config.build().new_agent(),
            pause_file: scratch()?.join("paused-until"),
            is_conditional: false,
        })
    }

    /// For a site whose API is under this path.
    pub fn under(mut self, segments: &[&str]) -> Self {
        self.base = self.url(segments, &[]);
        self
    }

    /// The address with these path segments added, each escaped.
    pub fn url(&self, segments: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    /// Any status but a redirect, 429 and a 401 for a bad token is the caller's to judge.
    pub fn send(&self, method: &str, url: &Url, body: Option<&Value>) -> Result<Reply> {
        let paused_until = fs::read_to_string(&self.pause_file).ok();
        let pause = paused_until
            .and_then(|until| until.parse::<i64>().ok())
            .map(|until| until - now());
        if let Some(pause @ 1..=LONGEST_PAUSE_MILLISECONDS) = pause {
            return Err(self.paused(pause));
        }
        if url.origin() != self.base.origin() {
            return Err(self.error(format!(
                "{} pointed to another host, {}; if that is its real address, put it in {}",
                self.tracker,
                url.origin().ascii_serialization(),
                self.address_variable
            )));
        }
        let reply = self.follow(method, url, body).map_err(|cause| {
            self.error(format!(
                "cannot reach {} at {}: {cause}. Check {}, the network, and any proxy or certificate settings",
                self.tracker, self.base, self.address_variable
            ))
        })?;
        match reply.status {
            300..=399 => Err(self.error(format!(
                "{} redirects to {}; put its real address in {}, and check for a login page in front of it",
                self.base,
                (reply.header("location").and_then(|to| to.split('?').next())).unwrap_or("nowhere"),
                self.address_variable
            ))),
            401 if !reply.lacks_scope() => Err(self.unauthorized()),
            // Linear's API names the quota that ran out, which only its own code can read.
            429 if reply.body["errors"][0]["extensions"]["code"] == "RATELIMITED" => Ok(reply),
            429 => Err(self.throttled(&reply, None)),
            503 if reply.number("retry-after").is_some() => Err(self.throttled(&reply, None)),
            _ => Ok(reply),
        }
    }

    /// Follows only a GET, and only within the tracker's own address, as for a renamed repository.
    /// A redirected POST would arrive as a bare GET, which succeeds although its write is lost.
    fn follow(
        &self,
        method: &str,
        url: &Url,
        body: Option<&Value>,
    ) -> std::result::Result<Reply, ureq::Error> {
        let mut reply = self.exchange(method, url, body)?;
        for _ in 0..MOST_REDIRECTS {
            let is_redirected = method == "GET" && (300..400).contains(&reply.status);
            let next = reply.header("location").and_then(|to| url.join(to).ok());
            match next.filter(|next| is_redirected && self.is_own(next)) {
                Some(next) => reply = self.exchange(method, &next, None)?,
                None => break,
            }
        }
        Ok(reply)
    }

    fn exchange(
        &self,
        method: &str,
        url: &Url,
        body: Option<&Value>,
    ) -> std::result::Result<Reply, ureq::Error> {
        let mut request = Request::builder().method(method).uri(url.as_str());
        for (name, value) in self.headers {
            request = request.header(*name, *value);
        }
        request = request.header("Authorization", &self.authorization);
        let saved = self.saved_reply(method, url);
        if let Some(saved) = &saved {
            request = request.header("If-None-Match", &saved.etag);
        }
        let response = match body {
            Some(body) => {
                let request = request.header("Content-Type", "application/json");
                self.agent.run(request.body(body.to_string())?)?
            }
            None => self.agent.run(request.body(())?)?,
        };
        let (parts, body) = response.into_parts();
        let bytes = body.into_with_config().limit(REPLY_LIMIT).read_to_vec()?;
        let reply = Reply {
            status: parts.status.as_u16(),
            headers: parts.headers,
            body: serde_json::from_slice(&bytes).unwrap_or_default(),
        };
        Ok(match method {
            "GET" => self.settle(url, saved, reply),
            _ => reply,
        })
    }

    /// Reads a successful reply. A login page or a missing field is an error, never an empty list.
    pub fn parse<T: DeserializeOwned>(&self, value: Value) -> Result<T> {
        serde_json::from_value(value).map_err(|cause| {
            self.error(format!(
                "the reply from {} is not what {}'s API sends ({cause}); check {} and any login page in front of it",
                self.base, self.tracker, self.address_variable
            ))
        })
    }

    pub fn unauthorized(&self) -> Error {
        let other_cause = match self.tracker {
            "Jira" => {
                ". A token with scopes works only if JIRA_BASE_URL is https://api.atlassian.com/ex/jira/<cloud id>"
            }
            _ => "",
        };
        Error::general(format!(
            "{} did not accept the token, which may have expired; make a new one and put it in {}{other_cause}",
            self.tracker, self.token.name
        ))
    }

    /// An unsuccessful reply, with the tracker's own explanation.
    pub fn refused(&self, reply: &Reply, action: &str, explanation: &str) -> Error {
        // A proxy or a firewall also says 403, but not in JSON, and may stop saying so.
        let is_permanent = [400, 403, 404, 405, 410, 422, 423, 451].contains(&reply.status)
            && reply.body.is_object();
        // Whoever says that a request is too large will say so again.
        self.failed(
            reply,
            action,
            explanation,
            is_permanent || reply.status == 413,
        )
    }

    /// As `refused`, for a tracker whose status does not tell whether a failure will last.
    pub fn failed(
        &self,
        reply: &Reply,
        action: &str,
        explanation: &str,
        is_permanent: bool,
    ) -> Error {
        let cure = match reply.status {
            401 => format!(
                "The token in {} lacks a scope; make one with read:jira-work, write:jira-work and read:jira-user",
                self.token.name
            ),
            413 => "The issue may have as many comments as it can take; delete some".to_owned(),
            403 => format!(
                "Check that the token in {} has permission for this",
                self.token.name
            ),
            500.. => "crew will try again".to_owned(),
            _ => format!(
                "Check what {} requires, and this source's \"environment\" in crew.config.jsonc",
                self.tracker
            ),
        };
        let colon = if explanation.is_empty() { "" } else { ": " };
        let mut error = self.error(format!(
            "{} could not {action} (HTTP {}){colon}{}. {cure}",
            self.tracker,
            reply.status,
            explanation.trim_end_matches('.')
        ));
        error.is_permanent = is_permanent;
        error
    }

    /// Starts a pause: as long as `Retry-After` says, else until `reset` (epoch milliseconds).
    pub fn throttled(&self, reply: &Reply, reset: Option<i64>) -> Error {
        let asked = reply
            .number("retry-after")
            .map(|seconds| seconds.saturating_mul(1000));
        let reset = reset
            .or_else(|| reset_header(reply))
            .map(|reset| reset.saturating_sub(now()));
        let pause = asked.or(reset).unwrap_or(DEFAULT_PAUSE_MILLISECONDS);
        let pause = pause.clamp(1000, LONGEST_PAUSE_MILLISECONDS);
        // Without the file, the next call merely learns of the pause from the tracker.
        let _ = fs::write(&self.pause_file, (now() + pause).to_string());
        self.paused(pause)
    }

    fn paused(&self, milliseconds: i64) -> Error {
        let milliseconds = milliseconds.unsigned_abs();
        Error::general(format!(
            "{} is limiting requests; crew will try again in {} s",
            self.tracker,
            milliseconds.div_ceil(1000)
        ))
        .retry_after(milliseconds)
    }

    /// Servers and proxies sometimes quote the request back.
    fn error(&self, message: String) -> Error {
        let credentials = self.authorization.rsplit(' ').next();
        let message = message.replace(credentials.unwrap_or(&self.token.value), "[token]");
        Error::new(message.replace(&self.token.value, "[token]"))
    }
}

/// `X-RateLimit-Reset` is a time at Jira, and epoch seconds at GitHub, which sends it with every
/// reply: there it only counts once the quota is used up.
fn reset_header(reply: &Reply) -> Option<i64> {
    if let Some(seconds) = reply.number("x-ratelimit-reset") {
        let is_used_up = reply.number("x-ratelimit-remaining") == Some(0);
        return is_used_up.then(|| seconds.saturating_mul(1000));
    }
    let time: Timestamp = reply.header("x-ratelimit-reset")?.parse().ok()?;
    Some(time.as_millisecond())
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// The host of an address that is encrypted and has the usual port.
pub fn secure_host(url: &Url) -> Option<&str> {
    (url.host_str()).filter(|_| url.scheme() == "https" && url.port().is_none())
}
