use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use crate::fixture::Fixture;

const CURL: &str = "curl --silent --show-error --max-time 30";

/// A loopback server that answers `hello` and reports each request. It also accepts CONNECT, to play a proxy.
fn serve() -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, requests)) =
        (listener.local_addr().unwrap().to_string(), mpsc::channel());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            loop {
                let mut request = String::new();
                while reader.read_line(&mut request).is_ok_and(|count| count > 2) {}
                let length = if request.contains("chunked") {
                    "4\r\nbody\r\n0\r\n\r\n".len()
                } else {
                    4 * usize::from(request.starts_with("POST"))
                };
                reader
                    .by_ref()
                    .take(length as u64)
                    .read_to_string(&mut request)
                    .unwrap();
                let is_tunnel = request.starts_with("CONNECT");
                let _ = sender.send(request);
                let rest = if is_tunnel {
                    "\r\n"
                } else {
                    "Content-Length: 5\r\n\r\nhello"
                };
                let _ = write!(&stream, "HTTP/1.1 200 OK\r\n{rest}");
                if !is_tunnel {
                    break;
                }
            }
        }
    });
    (address, requests)
}

#[test]
fn only_an_allowed_destination_answers() {
    let fixture = Fixture::new();
    let ((allowed, _), (other, other_requests)) = (serve(), serve());
    let mut policy = fixture.agent();
    fixture.refused(&policy, &[&format!("{CURL} {allowed}")]);
    policy.network.push(allowed.clone());
    for route in ["", "--noproxy ''", "--noproxy '' --proxytunnel"] {
        assert_eq!(
            fixture.inside(&policy, &format!("{CURL} {route} {allowed}")),
            "hello"
        );
        fixture.refused(&policy, &[&format!("{CURL} --fail {route} {other}")]);
    }
    let confined = fixture
        .confine(&policy, &format!("{CURL} --noproxy '' {other} {other}"))
        .unwrap();
    assert_eq!(confined.refused_hosts, std::slice::from_ref(&other));
    assert!(
        String::from_utf8_lossy(&confined.output.stdout)
            .contains(&crew_sandbox::allowing_line(&other))
    );
    assert!(other_requests.try_recv().is_err());
}

#[test]
fn a_wildcard_does_not_cover_loopback() {
    let fixture = Fixture::new();
    let (address, requests) = serve();
    let mut policy = fixture.agent();
    policy.network.push("*".to_owned());
    fixture.refused(&policy, &[&format!("{CURL} --fail --noproxy '' {address}")]);
    assert!(requests.try_recv().is_err());
    policy.network.push("localhost".to_owned());
    assert_eq!(
        fixture.inside(&policy, &format!("{CURL} {address}")),
        "hello"
    );
}

#[test]
fn plain_requests_arrive_whole_and_for_the_host_that_was_checked() {
    let fixture = Fixture::new();
    let (address, requests) = serve();
    let mut policy = fixture.agent();
    policy.network.push(address.clone());
    for (header, ending) in [
        ("Host: other.example", "\r\n\r\nbody"),
        ("Transfer-Encoding: chunked", "4\r\nbody\r\n0\r\n\r\n"),
    ] {
        fixture.inside(
            &policy,
            &format!("{CURL} --noproxy '' --header '{header}' --data body '{address}/path?query'"),
        );
        let request = requests.recv().unwrap();
        assert!(
            request.starts_with(&format!("POST /path?query HTTP/1.1\r\nHost: {address}\r\n")),
            "{request}"
        );
        assert!(
            request.ends_with(ending) && !request.contains("other.example"),
            "{request}"
        );
    }
}

#[test]
fn the_users_proxy_is_used_and_its_password_stays_outside() {
    let mut fixture = Fixture::new();
    let ((upstream, requests), (destination, direct_requests)) = (serve(), serve());
    fixture.environment.insert(
        "ALL_PROXY".into(),
        format!("http://me:hunter2@{upstream}").into(),
    );
    // Loopback under a spelling that the proxy does not send directly.
    let destination = destination.replace("127.0.0.1", "[::ffff:7f00:1]");
    let mut policy = fixture.agent();
    policy.network.push(destination.clone());
    for (route, method) in [("", "GET http://"), ("--proxytunnel", "CONNECT ")] {
        assert_eq!(
            fixture.inside(
                &policy,
                &format!("{CURL} --globoff --noproxy '' {route} '{destination}'")
            ),
            "hello"
        );
        let request = requests.recv().unwrap();
        assert!(
            request.starts_with(&format!("{method}{destination}"))
                && request.contains("Basic bWU6aHVudGVyMg=="),
            "{request}"
        );
    }
    assert!(
        !fixture
            .inside(&policy, "env; cat /proc/1/environ || :")
            .contains("hunter2")
    );
    assert!(direct_requests.try_recv().is_err());
}
