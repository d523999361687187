//! The egress proxy: CONNECT and plain HTTP, to allowed destinations only.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::time::Duration;

use crew_durable::FileLock;
use crew_process::Environment;
use parking_lot::Mutex;
use url::Url;

use crate::Policy;
use crate::network::allowlist::{Allowlist, Decision, Destination, allowing_line};
use crate::network::relay::{exchange, relay};
use crate::network::upstream::{Upstream, Upstreams};
use crate::packages::registries::Inquiry;

const HEAD_LIMIT: u64 = 64 * 1024;
const PATIENCE: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A process that tries endless names must not fill the log or the run's record.
const MAXIMUM_REFUSALS: usize = 100;
const MAXIMUM_CONTACTS: usize = 1000;
const NOT_FORWARDED: &[&str] = &[
    "host",
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
];

pub(crate) type OnRefusedHost = Box<dyn Fn(&str) + Send + Sync>;

pub(crate) struct Proxy {
    allowlist: Mutex<Allowlist>,
    refused: Mutex<Vec<String>>,
    on_refused_host: OnRefusedHost,
    upstreams: Upstreams,
    review_pages: Option<PathBuf>,
    inquiry: Option<Mutex<Inquiry>>,
    /// The first destinations that it allowed.
    contacted: Mutex<Vec<Destination>>,
}

struct Request {
    destination: Destination,
    /// Absent for CONNECT.
    plain: Option<PlainRequest>,
}

struct PlainRequest {
    method: String,
    url: Url,
    headers: Vec<u8>,
    /// Absent when the body is chunked.
    length: Option<u64>,
}

impl Proxy {
    pub fn new(policy: &Policy, environment: &Environment, on_refused_host: OnRefusedHost) -> Self {
        let inquire = |registries| Mutex::new(Inquiry::new(registries, environment));
        Self {
            allowlist: Mutex::new(Allowlist::new(&policy.network)),
            inquiry: policy.registries.as_ref().map(inquire),
            contacted: Mutex::default(),
            refused: Mutex::default(),
            on_refused_host,
            upstreams: Upstreams::new(environment),
            review_pages: policy.review_pages.clone(),
        }
    }

    pub fn allowlist(&self) -> Allowlist {
        self.allowlist.lock().clone()
    }

    pub fn set_allowlist(&self, allowlist: Allowlist) {
        *self.allowlist.lock() = allowlist;
        self.refused.lock().clear();
    }

    pub fn serve(&self, client: &TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(PATIENCE))?;
        let mut reader = BufReader::new(client);
        let Some(Request { destination, plain }) = parse(&read_head(&mut reader)?) else {
            return answer(
                client,
                "400 Bad Request",
                "crew's sandbox proxy takes CONNECT, or a request for an http:// URL",
            );
        };
        client.set_read_timeout(None)?;
        let addresses = match self.decide(&destination) {
            Decision::Allowed(Ok(addresses))
                if addresses.iter().any(|it| self.is_review_page(it)) =>
            {
                return answer(
                    client,
                    "403 Forbidden",
                    "no sandbox may reach crew's review page",
                );
            }
            Decision::Allowed(addresses) => addresses,
            Decision::NotListed => {
                return self.refuse(client, &destination, "is not on the allowlist");
            }
            Decision::Internal => {
                return self.refuse(
                    client,
                    &destination,
                    "is a local or private address, which no wildcard covers",
                );
            }
        };
        let (mut server, upstream) = match self.open(&destination, addresses, plain.is_none()) {
            Ok(opened) => opened,
            Err(error) => {
                return answer(
                    client,
                    "502 Bad Gateway",
                    &format!("crew's sandbox proxy could not reach {destination}: {error}"),
                );
            }
        };
        match plain {
            None => {
                { client }.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
                server.write_all(reader.buffer())?;
                relay(client, &server);
            }
            Some(request) => {
                server.write_all(&request.head(upstream.as_ref()))?;
                exchange(client, &server, || {
                    send_body(&mut reader, &server, request.length)?;
                    // Nothing more is passed on: an upstream proxy would serve a second request unchecked.
                    io::copy(&mut reader, &mut io::sink())?;
                    server.shutdown(std::net::Shutdown::Write)
                });
            }
        }
        Ok(())
    }

    /// Only an address of this computer's own can be bound.
    pub(crate) fn is_review_page(&self, address: &SocketAddr) -> bool {
        let lock = self
            .review_pages
            .as_ref()
            .map(|it| it.join(address.port().to_string()));
        lock.is_some_and(|it| FileLock::is_held(&it))
            && UdpSocket::bind((address.ip().to_canonical(), 0)).is_ok()
    }

    fn decide(&self, destination: &Destination) -> Decision {
        let mut allowlist = self.allowlist();
        if let Some(inquiry) = &self.inquiry
            && allowlist.includes_registries
            && !allowlist.lists(destination)
        {
            let contacted = self.contacted.lock().clone();
            allowlist = inquiry.lock().explain(destination, &contacted);
        }
        if allowlist.lists(destination) {
            let mut contacted = self.contacted.lock();
            if contacted.len() < MAXIMUM_CONTACTS && !contacted.contains(destination) {
                contacted.push(destination.clone());
            }
        }
        allowlist.decide(destination, resolve)
    }

    fn open(
        &self,
        destination: &Destination,
        addresses: io::Result<Vec<SocketAddr>>,
        tunnel: bool,
    ) -> io::Result<(TcpStream, Option<Upstream>)> {
        let Some(upstream) = self.upstreams.choose(destination, tunnel)? else {
            return Ok((connect(&addresses?)?, None));
        };
        let server = connect(&resolve(&upstream.address)?)?;
        if tunnel {
            open_tunnel(&server, &destination.to_string(), &upstream.authorization)?;
        }
        Ok((server, Some(upstream)))
    }

    fn refuse(
        &self,
        client: &TcpStream,
        destination: &Destination,
        reason: &str,
    ) -> io::Result<()> {
        let entry = destination.entry();
        let is_new = {
            let mut refused = self.refused.lock();
            let is_new = refused.len() < MAXIMUM_REFUSALS && !refused.contains(&entry);
            refused.extend(is_new.then(|| entry.clone()));
            is_new
        };
        if is_new {
            (self.on_refused_host)(&entry);
        }
        let line = allowing_line(&entry);
        answer(
            client,
            "403 Forbidden",
            &format!(
                "crew's sandbox refused {destination}: it {reason}. The user can allow it in crew.config.jsonc with {line}"
            ),
        )
    }
}

impl PlainRequest {
    fn head(&self, upstream: Option<&Upstream>) -> Vec<u8> {
        use url::Position::{AfterPort, AfterQuery, BeforeHost, BeforePath};
        let (authority, path) = (
            &self.url[BeforeHost..AfterPort],
            &self.url[BeforePath..AfterQuery],
        );
        let origin = upstream
            .map(|_| format!("http://{authority}"))
            .unwrap_or_default();
        let authorization = upstream.map_or("", |upstream| &upstream.authorization);
        let start = format!(
            "{} {origin}{path} HTTP/1.1\r\nHost: {authority}\r\nConnection: close\r\n{authorization}",
            self.method
        );
        [start.as_bytes(), &self.headers, b"\r\n"].concat()
    }
}

/// Asks the proxy at the other end of `stream` for a tunnel.
pub(crate) fn open_tunnel(
    mut stream: &TcpStream,
    authority: &str,
    extra_headers: &str,
) -> io::Result<()> {
    stream.write_all(
        format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{extra_headers}\r\n")
            .as_bytes(),
    )?;
    stream.set_read_timeout(Some(PATIENCE * 2))?;
    // One byte at a time, because an SSH server speaks first and its greeting belongs to the tunnel.
    let head = read_head(&mut BufReader::with_capacity(1, stream))?;
    stream.set_read_timeout(None)?;
    let head = String::from_utf8_lossy(&head);
    let status = head.lines().next().unwrap_or_default();
    match status.split(' ').nth(1) {
        Some("200") => Ok(()),
        _ => Err(io::Error::other(format!("the proxy answered {status:?}"))),
    }
}

pub(crate) fn resolve(destination: &Destination) -> io::Result<Vec<SocketAddr>> {
    destination
        .to_string()
        .to_socket_addrs()
        .map(Iterator::collect)
}

pub(crate) fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let none = Err(io::Error::other("the name has no address"));
    addresses.iter().fold(none, |earlier, address| {
        earlier.or_else(|_| TcpStream::connect_timeout(address, CONNECT_TIMEOUT))
    })
}

/// Reads up to and including the first empty line.
fn read_head(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut head, mut limited) = (Vec::new(), reader.take(HEAD_LIMIT));
    while limited.read_until(b'\n', &mut head)? > 2 {}
    Ok(head)
}

fn parse(head: &[u8]) -> Option<Request> {
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut request = httparse::Request::new(&mut headers);
    request
        .parse(head)
        .ok()
        .filter(httparse::Status::is_complete)?;
    let (method, target) = (request.method?, request.path?);
    if method == "CONNECT" {
        return Some(Request {
            destination: Destination::parse(target)?,
            plain: None,
        });
    }
    let url = Url::parse(target)
        .ok()
        .filter(|url| url.scheme() == "http")?;
    let destination = Destination::of(&url)?;
    let values = |name: &str| -> Vec<&[u8]> {
        request
            .headers
            .iter()
            .filter(|header| header.name.eq_ignore_ascii_case(name))
            .map(|header| header.value)
            .collect()
    };
    // A body that two parties could measure differently would let a second request through.
    let length = match (
        &values("content-length")[..],
        &values("transfer-encoding")[..],
    ) {
        ([], []) => Some(0),
        ([length], []) => Some(str::from_utf8(length).ok()?.parse().ok()?),
        ([], [encoding]) if encoding.eq_ignore_ascii_case(b"chunked") => None,
        _ => return None,
    };
    let forwarded = request.headers.iter().filter(|header| {
        !NOT_FORWARDED
            .iter()
            .any(|name| header.name.eq_ignore_ascii_case(name))
    });
    let headers = forwarded
        .flat_map(|header| [header.name.as_bytes(), b": ", header.value, b"\r\n"].concat())
        .collect();
    Some(Request {
        destination,
        plain: Some(PlainRequest {
            method: method.to_owned(),
            url,
            headers,
            length,
        }),
    })
}

fn send_body(
    reader: &mut impl BufRead,
    mut server: &TcpStream,
    length: Option<u64>,
) -> io::Result<()> {
    if let Some(length) = length {
        return io::copy(&mut reader.take(length), &mut server).map(drop);
    }
    loop {
        let mut line = Vec::new();
        reader.take(HEAD_LIMIT).read_until(b'\n', &mut line)?;
        let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(&line) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        server.write_all(format!("{size:x}\r\n").as_bytes())?;
        io::copy(&mut reader.take(size), &mut server)?;
        read_head(reader)?;
        server.write_all(b"\r\n")?;
        if size == 0 {
            return Ok(());
        }
    }
}

fn answer(mut client: &TcpStream, status: &str, text: &str) -> io::Result<()> {
    let length = text.len() + 1;
    client.write_all(format!("HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{text}\n").as_bytes())?;
    // Closing with unread input would reset the connection and lose the explanation.
    client.shutdown(std::net::Shutdown::Write)?;
    client.set_read_timeout(Some(Duration::from_secs(1)))?;
    io::copy(&mut client.take(16 * HEAD_LIMIT), &mut io::sink()).map(drop)
}
