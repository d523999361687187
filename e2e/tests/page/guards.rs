//! Who gets in, and how much they may take.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

#[test]
fn only_the_holder_of_the_token_acts_and_only_from_the_page() {
    let scenario = scenario();
    let run = scenario.start_task("T-1", &["web"]);
    let page = scenario.serve_page(&[]);
    let entrance = http().get(&page.address).call().unwrap();
    let header = |name| entrance.headers()[name].to_str().unwrap();
    assert!(header("set-cookie").ends_with("HttpOnly; SameSite=Strict"));
    assert!(
        header("content-security-policy").starts_with("default-src 'none'; script-src 'self';")
    );
    let (inbox, cookie) = page.enter();
    let pause = json!({"verb": "pause", "task": "T-1"}).to_string();
    let post = |headers: &[(&str, &str)], body: &str| {
        let request = http().post(format!("{inbox}act"));
        let request = (headers.iter()).fold(request, |it, (name, value)| it.header(*name, *value));
        request.send(body).unwrap().status()
    };
    let (cookie, origin) = (("Cookie", cookie.as_str()), ("Origin", page.origin()));

    assert_eq!(http().get(page.origin()).call().unwrap().status(), 401);
    assert_eq!(post(&[origin], &pause), 401);
    assert_eq!(post(&[cookie], &pause), 403);
    assert_eq!(
        post(&[cookie, ("Origin", "http://127.0.0.1:1")], &pause),
        403
    );
    let rebound = [
        cookie,
        ("Host", "other.example"),
        ("Origin", "http://other.example"),
    ];
    assert_eq!(post(&rebound, &pause), 403);
    assert_eq!(post(&[cookie, origin], "{"), 400);
    assert_eq!(post(&[cookie, origin], &" ".repeat((256 << 10) + 1)), 413);
    assert_eq!(run.state(), "running");
    assert_eq!(post(&[cookie, origin], &pause), 200);
    assert_eq!(run.state(), "paused");
    let token = page.address.rsplit('=').next().unwrap();
    assert!(!read(scenario.log_file()).contains(token));
}

#[test]
fn silent_connections_and_endless_heads_are_dropped_and_the_page_goes_on() {
    let scenario = Scenario::sandboxed();
    let page = scenario.serve_page(&[]);
    let connect = || TcpStream::connect(&page.origin()["http://".len()..]).unwrap();
    let mut endless = connect();
    let _ = write!(endless, "GET / HTTP/1.1\r\nCookie: {}", "x".repeat(70_000));
    let mut status = [0; 12];
    endless.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");

    let mut silent = Vec::from_iter((0..70).map(|_| connect()));

    // It is served only once the page has dropped some of those before it.
    page.enter();
    silent[0].set_nonblocking(true).unwrap();
    assert_eq!(silent[0].read(&mut status).unwrap(), 0);
}

#[test]
fn another_address_than_loopback_needs_the_flag_and_warns() {
    let scenario = Scenario::sandboxed();
    let refused = scenario.crew(["status", "--web", "0.0.0.0:0"]).exits(1);
    refused.says("--allow-remote").says("SSH tunnel");
    let page = scenario.serve_page(&[]);
    let port = page.origin().rsplit(':').next().unwrap();
    scenario
        .crew(["status", "--web", port])
        .exits(1)
        .says("another port");
    for address in ["99999", ":99999", "localhost:99999"] {
        let refused = scenario.crew(["status", "--web", address]).exits(1);
        refused.says("the highest port is 65535");
    }

    // In a network of its own, every address is only this test's.
    let mut alone = scenario.command("bwrap");
    alone
        .args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"])
        .arg(crew_binary());
    alone.args(["status", "--web", "0.0.0.0:0", "--allow-remote"]);
    scenario.spawn(alone).wait_for_text("unencrypted");
}

#[test]
fn no_sandbox_reaches_it_even_if_loopback_is_allowed_and_the_token_is_known() {
    let scenario = scenario();
    scenario.configure(json!({"sandbox": {"network": ["localhost", "127.0.0.1"]}}));
    let run = scenario.start_task("T-1", &["web"]);
    let page = scenario.serve_page(&[]);
    let other = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let allowed = format!("http://{}/", other.server_addr());
    std::thread::spawn(move || {
        other
            .recv()
            .unwrap()
            .respond(tiny_http::Response::from_string("REACHED"))
    });
    let fetch = |options: &str, address: &str| {
        run.agent()
            .step(&format!("curl -sS {options} {}", quote(address)))
    };

    fetch("--noproxy ''", &allowed).success().says("REACHED");

    for address in [
        page.address.clone(),
        page.address.replace("127.0.0.1", "localhost"),
    ] {
        fetch("--noproxy ''", &address).says("no sandbox may reach");
        fetch("--noproxy '' --proxytunnel", &address).says("403");
        fetch("--noproxy '*'", &address).exits(7);
    }
}

#[test]
fn an_entry_with_its_port_does_not_open_it_to_a_sandbox() {
    let (scenario, port) = (scenario(), free_port().to_string());
    scenario.configure(json!({"sandbox": {"additionalNetwork": [format!("localhost:{port}")]}}));
    let run = scenario.start_task("T-1", &["web"]);
    let page = scenario.serve_page(&[&port]);

    let fetched = run
        .agent()
        .step(&format!("curl -sSi --noproxy '*' {}", quote(&page.address)));

    assert_ne!(fetched.code, 0, "{fetched}");
}

#[test]
fn its_address_also_works_as_a_link_on_another_site() {
    let scenario = scenario();
    let page = scenario.serve_page(&[]);
    let browser = scenario.browse(&page, PHONE);

    browser.open(&format!(
        "data:text/html,<a href='{}'>Open</a>",
        page.address
    ));
    browser.click("a");

    browser.wait_for_text("#inbox", "No tasks yet");
}
