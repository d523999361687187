//! Listens, and keeps any client from taking more than its share.

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use crew_durable::FileLock;
use crew_status::Inspector;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Semaphore;

use crate::guard::{self, Guard};
use crate::routes::{self, Reply};
use crate::site::Site;

/// A browser keeps six. Any beyond these wait their turn.
const MOST_CONNECTIONS: usize = 64;
const LARGEST_HEAD: usize = 64 << 10;
const LARGEST_BODY: usize = 256 << 10;
/// For a request's head, for its body, and for an idle connection's next request.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} is not an address ({1}); write a port, or HOST:PORT. The page has every task, so it takes no task's name"
    )]
    NotAnAddress(String, io::Error),
    #[error("{0} is not a port; the highest port is 65535")]
    NotAPort(String),
    #[error(
        "{0} is not a loopback address, so other machines could reach the page; add --allow-remote if you mean that, or use an SSH tunnel"
    )]
    NotLoopback(SocketAddr),
    #[error("cannot listen on {0}: {1}; name another port, or none to get a free one")]
    CannotListen(SocketAddr, io::Error),
    #[error(transparent)]
    State(#[from] crew_durable::Error),
    #[error("the review page has stopped: {0}")]
    Stopped(#[from] io::Error),
}

pub struct Server {
    listener: TcpListener,
    bound: SocketAddr,
    /// As the person wrote it.
    host: String,
    guard: Guard,
    site: Site,
    /// While it is held, no sandbox's proxy connects to this port.
    _port: FileLock,
}

impl Server {
    /// `address` is a port, a host, or both. Port 0 is any free one.
    pub fn bind(inspector: Inspector, address: &str, allow_remote: bool) -> Result<Self, Error> {
        let (host, port) = split(address)?;
        let resolved = (host.trim_matches(['[', ']']), port).to_socket_addrs();
        let wanted = resolved.and_then(|all| {
            let first = all.min_by_key(SocketAddr::is_ipv6);
            first.ok_or(io::ErrorKind::NotFound.into())
        });
        let wanted = wanted.map_err(|cause| Error::NotAnAddress(address.to_owned(), cause))?;
        if !wanted.ip().is_loopback() && !allow_remote {
            return Err(Error::NotLoopback(wanted));
        }
        let listener =
            TcpListener::bind(wanted).map_err(|cause| Error::CannotListen(wanted, cause))?;
        let (bound, paths) = (listener.local_addr()?, &inspector.context.paths);
        crew_durable::create_private_directory(&paths.review_pages_directory())?;
        let lock = paths
            .review_pages_directory()
            .join(bound.port().to_string());
        let taken = || Error::CannotListen(bound, io::ErrorKind::AddrInUse.into());
        Ok(Self {
            _port: FileLock::try_acquire(&lock)?.ok_or_else(taken)?,
            guard: Guard::new(host, bound),
            site: Site::new(inspector),
            host: host.to_owned(),
            listener,
            bound,
        })
    }

    /// With the token.
    pub fn address(&self) -> String {
        let host = if self.bound.ip().is_unspecified() {
            "localhost"
        } else {
            &self.host
        };
        format!(
            "http://{host}:{}/?token={}",
            self.bound.port(),
            self.guard.token()
        )
    }

    pub fn warning(&self) -> Option<String> {
        (!self.bound.ip().is_loopback()).then(|| format!(
            "the page listens on {}, unencrypted. Whoever can read that network's traffic can act as you, so use only a private network that encrypts, such as WireGuard",
            self.bound
        ))
    }

    /// Serves until the process is ended.
    pub fn run(self) -> Result<Infallible, Error> {
        self.listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (shared, room) = (
            Arc::new((self.guard, self.site)),
            Arc::new(Semaphore::new(MOST_CONNECTIONS)),
        );
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.listener)?;
            loop {
                let place = room.clone().acquire_owned().await;
                // A client may give up before it is accepted, and descriptors may run out for a while.
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let shared = shared.clone();
                let service = service_fn(move |request| respond(shared.clone(), request));
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(PATIENCE)
                    .max_buf_size(LARGEST_HEAD)
                    .serve_connection(TokioIo::new(stream), service);
                tokio::spawn(async move { drop((connection.await, place)) });
            }
        })
    }
}

fn split(address: &str) -> Result<(&str, u16), Error> {
    let (host, port) = address.rsplit_once(':').unwrap_or(("", address));
    if port.is_empty() || !port.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok((address, 0));
    }
    let port = port.parse().map_err(|_| Error::NotAPort(port.to_owned()))?;
    Ok((if host.is_empty() { "127.0.0.1" } else { host }, port))
}

async fn respond(
    shared: Arc<(Guard, Site)>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, hyper::http::Error> {
    let (head, body) = request.into_parts();
    let (reply, is_let_in) = match shared.0.admit(&head) {
        Ok(path) => (answer(shared, path, head, body).await, true),
        Err(reply) => (reply, false),
    };
    let mut response = Response::builder().status(reply.status);
    // Nobody can hold a connection for long without the token.
    let closing = (!is_let_in).then_some(("Connection", "close"));
    for (name, value) in guard::HEADERS.into_iter().chain(closing) {
        response = response.header(name, value);
    }
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    response.body(reply.body.into())
}

async fn answer(
    shared: Arc<(Guard, Site)>,
    path: String,
    head: hyper::http::request::Parts,
    body: Incoming,
) -> Reply {
    let body =
        match tokio::time::timeout(PATIENCE, Limited::new(body, LARGEST_BODY).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(_)) => {
                return Reply::text(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "That is too long to send; shorten it",
                );
            }
            Err(_) => {
                return Reply::text(
                    StatusCode::REQUEST_TIMEOUT,
                    "The request did not arrive in time",
                );
            }
        };
    // An action goes on here even if its page is closed.
    let answered = tokio::task::spawn_blocking(move || {
        routes::answer(
            &shared.1,
            &head.method,
            &path,
            head.uri.query().unwrap_or_default(),
            &body,
        )
    });
    let failure = "crew failed to make this page; its terminal says why";
    (answered.await).unwrap_or_else(|_| Reply::text(StatusCode::INTERNAL_SERVER_ERROR, failure))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_port_a_host_or_both() {
        for (address, expected) in [
            ("8080", ("127.0.0.1", 8080)),
            (":8080", ("127.0.0.1", 8080)),
            ("localhost", ("localhost", 0)),
            ("[::1]:80", ("[::1]", 80)),
            ("[::1]", ("[::1]", 0)),
            ("10.0.0.2:80", ("10.0.0.2", 80)),
        ] {
            assert_eq!(split(address).unwrap(), expected);
        }
    }
}
