//! Who is let in. Any web page that the person visits can send requests to loopback, so being local
//! proves nothing.

use std::net::{IpAddr, SocketAddr};

use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode};
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::routes::{Reply, parameter};

/// Every response has these.
pub const HEADERS: [(&str, &str); 7] = [
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
    ("Referrer-Policy", "same-origin"),
    ("Cross-Origin-Opener-Policy", "same-origin"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Cache-Control", "no-store"),
];

const COOKIE: &str = "crew";

pub struct Guard {
    token: String,
    session: String,
    /// Every page is under this random path. A browser sends a host's cookies to all its ports, so
    /// otherwise an agent's development server would get the cookie when the person opened it.
    directory: String,
    host: String,
    is_loopback: bool,
}

impl Guard {
    pub fn new(host: &str, bound: SocketAddr) -> Self {
        let secret = || Uuid::new_v4().simple().to_string();
        Self {
            token: secret(),
            session: secret(),
            directory: format!("/{:.12}/", secret()),
            host: host.to_owned(),
            is_loopback: bound.ip().is_loopback(),
        }
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// The path that is asked for, or else the whole reply.
    pub fn admit(&self, request: &Parts) -> Result<String, Reply> {
        let header = |name| request.headers.get(name).and_then(|it| it.to_str().ok());
        let refuse = |why| Err(Reply::text(StatusCode::FORBIDDEN, why));
        let Some(host) = header("host").filter(|it| self.is_own(it)) else {
            return refuse(
                "crew does not answer under this name. Use the address that `crew status --web` printed.",
            );
        };
        let is_foreign = match header("origin") {
            Some(origin) => origin != format!("http://{host}"),
            None => request.method != Method::GET,
        };
        if is_foreign {
            return refuse("crew takes requests only from its own page.");
        }
        let token = parameter(request.uri.query().unwrap_or_default(), "token");
        if token.is_some_and(|it| is_same(&it, &self.token)) {
            let Self {
                session, directory, ..
            } = self;
            let cookie = format!("{COOKIE}={session}; Path={directory}; HttpOnly; SameSite=Strict");
            // After a link on another site, a redirect would still count as that site's, and get no cookie.
            let page = maud::html! { link rel="icon" href={ (directory) "icon.svg" }; a href=(directory) { "Open the inbox" } };
            let mut reply = Reply::page(StatusCode::OK, page);
            (reply.headers).extend([
                ("Set-Cookie", cookie),
                ("Refresh", format!("0; url={directory}")),
            ]);
            return Err(reply);
        }
        let cookies = request.headers.get_all("cookie").into_iter();
        let mut cookies = cookies.flat_map(|it| it.as_bytes().split(|byte| *byte == b';'));
        let expected = format!("{COOKIE}={}", self.session);
        let has_session = cookies.any(|it| it.trim_ascii().ct_eq(expected.as_bytes()).into());
        match request.uri.path().strip_prefix(&self.directory) {
            Some(path) if has_session => Ok(path.to_owned()),
            _ => Err(Reply::text(
                StatusCode::UNAUTHORIZED,
                "Open the whole address that `crew status --web` printed, with its token. Each start prints a new one.",
            )),
        }
    }

    /// Another site can point a name of its own at this computer, but not a number. The port is not
    /// compared, because a tunnel may have another.
    fn is_own(&self, authority: &str) -> bool {
        let Ok(authority) = authority.parse::<Authority>() else {
            return false;
        };
        let name = authority.host();
        match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || !self.is_loopback,
            Err(_) => ["localhost", &self.host]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(name)),
        }
    }
}

fn is_same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(guard: &Guard, method: &str, path: &str, headers: &[(&str, &str)]) -> u16 {
        let mut request = hyper::Request::builder().method(method).uri(path);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let (head, ()) = request.body(()).unwrap().into_parts();
        guard
            .admit(&head)
            .map_or_else(|reply| reply.status.as_u16(), |_| 200)
    }

    #[test]
    fn only_the_pages_own_requests_with_its_cookie_get_in() {
        let guard = Guard::new("127.0.0.1", "127.0.0.1:7000".parse().unwrap());
        let (page, cookie) = (&guard.directory, format!("other=1; crew={}", guard.session));
        let (host, cookie) = (("Host", "localhost:9000"), ("Cookie", cookie.as_str()));
        let own = ("Origin", "http://localhost:9000");
        let entrance = format!("/?token={}", guard.token);
        let token_as_cookie = format!("crew={}", guard.token);
        for (case, method, path, headers, expected) in [
            ("the token", "GET", entrance.as_str(), &[host][..], 200),
            ("a wrong token", "GET", "/?token=", &[host], 401),
            ("the cookie", "GET", page, &[host, cookie], 200),
            ("no cookie", "GET", page, &[host], 401),
            (
                "a wrong cookie",
                "GET",
                page,
                &[host, ("Cookie", &token_as_cookie)],
                401,
            ),
            ("another directory", "GET", "/", &[host, cookie], 401),
            ("an action", "POST", page, &[host, cookie, own], 200),
            ("no origin", "POST", page, &[host, cookie], 403),
            (
                "another port",
                "POST",
                page,
                &[host, cookie, ("Origin", "http://localhost:20000")],
                403,
            ),
            (
                "a hidden origin",
                "GET",
                page,
                &[host, cookie, ("Origin", "null")],
                403,
            ),
            (
                "a rebound name",
                "GET",
                &entrance,
                &[("Host", "localhost.example:7000")],
                403,
            ),
            (
                "another address",
                "GET",
                page,
                &[("Host", "10.0.0.2:7000"), cookie],
                403,
            ),
            ("no host", "GET", page, &[cookie], 403),
        ] {
            assert_eq!(status(&guard, method, path, headers), expected, "{case}");
        }
    }

    #[test]
    fn a_remote_page_answers_to_numbers_and_to_the_name_that_it_was_given() {
        let guard = Guard::new("desk.example", "10.0.0.2:7000".parse().unwrap());
        let is_own =
            ["10.0.0.2:7000", "DESK.example:7000", "other.example:7000"].map(|it| guard.is_own(it));
        assert_eq!(is_own, [true, true, false]);
    }
}
