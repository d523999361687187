//! Loopback servers that stand in for the network.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use crew_e2e::*;

pub const CURL: &str = "curl --silent --show-error --fail --max-time 30";
/// Loopback is normally exempt from the proxy.
pub const THROUGH_PROXY: &str = "--noproxy ''";

/// Answers `hello` and keeps the first line of each connection.
pub struct Server {
    pub address: String,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub fn start() -> Self {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let journal = Arc::clone(&heard);
        let address = listen(move |stream| {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let first = lines.next().unwrap_or_default();
            if first.contains("HTTP/") {
                lines.find(String::is_empty);
            }
            journal.lock().unwrap().push(first);
            let _ = write!(
                &stream,
                "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: close\r\n\r\nhello"
            );
        });
        Self { address, heard }
    }

    pub fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}

/// Moves a repo's `origin` to a git daemon that accepts pushes.
pub fn serve_remote(scenario: &Scenario, repo: &Repo) {
    let mut daemon = scenario.command("git");
    daemon.args([
        "daemon",
        "--inetd",
        "--export-all",
        "--enable=receive-pack",
        "--log-destination=none",
    ]);
    let address = listen(move |stream| {
        let socket = OwnedFd::from(stream);
        let _ = daemon
            .stdin(socket.try_clone().unwrap())
            .stdout(socket)
            .status();
        // The command holds on to the socket, and the client waits for it to close.
        daemon
            .stdin(std::process::Stdio::null())
            .stdout(std::process::Stdio::null());
    });
    repo.git([
        "remote",
        "set-url",
        "origin",
        &format!("git://{address}{}", text(&repo.remote)),
    ]);
}

fn listen(serve: impl FnMut(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
    address
}
