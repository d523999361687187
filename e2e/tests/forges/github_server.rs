//! A stand-in for GitHub's pull requests, built from its documented replies, over real repositories.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};

use crew_e2e::*;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use url::Url;

use super::github_api::{self, State};

/// Each account's token is this and its login.
pub const TOKEN_START: &str = "made-up-token-of-";

pub struct GitHub {
    pub address: String,
    state: Arc<Mutex<State>>,
    server: Arc<tiny_http::Server>,
    _directory: TempDir,
}

/// A status, headers and a body.
type Answer = (u16, Vec<(String, String)>, Vec<u8>);

impl GitHub {
    pub fn start() -> Self {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let directory = tempfile::tempdir_in("/var/tmp").unwrap();
        let address = format!("http://{}", server.server_addr());
        let state = Arc::new(Mutex::new(State {
            address: address.clone(),
            root: directory.path().to_owned(),
            ..State::default()
        }));
        let (shared, listening) = (state.clone(), server.clone());
        std::thread::spawn(move || {
            for mut request in listening.incoming_requests() {
                let (status, headers, body) = answer(&mut shared.lock().unwrap(), &mut request);
                let mut response = tiny_http::Response::from_data(body).with_status_code(status);
                for (name, value) in headers {
                    response.add_header(tiny_http::Header::from_bytes(name, value).unwrap());
                }
                let _ = request.respond(response);
            }
        });
        Self {
            address,
            state,
            server,
            _directory: directory,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn answer(state: &mut State, request: &mut tiny_http::Request) -> Answer {
    let mut body = Vec::new();
    let _ = request.as_reader().read_to_end(&mut body);
    let header = |name: &'static str| {
        let found = request.headers().iter().find(|it| it.field.equiv(name));
        found.map_or("", |it| it.value.as_str())
    };
    let url = Url::parse(&format!("{}{}", state.address, request.url())).unwrap();
    let (method, authorization) = (request.method().as_str(), header("Authorization"));
    if state.is_down {
        return (502, Vec::new(), b"Bad gateway".into());
    }
    if url.path().contains(".git/") {
        if request.url().contains("receive-pack") && authorization.is_empty() {
            let challenge = ("WWW-Authenticate".into(), "Basic realm=\"GitHub\"".into());
            return (401, vec![challenge], Vec::new());
        }
        let variables = [
            ("REQUEST_METHOD", method),
            ("CONTENT_TYPE", header("Content-Type")),
            ("HTTP_CONTENT_ENCODING", header("Content-Encoding")),
        ];
        return serve_git(state, &url, variables, &body);
    }
    if let Some(job) = url.path().strip_prefix("/storage/") {
        assert_eq!(authorization, "", "the token followed a redirect");
        return (200, Vec::new(), state.log_of(job).into());
    }
    // The stand-in for issues knows the owner by a token of its own.
    let owner = (authorization.ends_with(crate::trackers::server::TOKEN)).then_some(super::OWNER);
    let Some(login) = owner.or(authorization.split(TOKEN_START).nth(1)) else {
        return (401, Vec::new(), br#"{"message":"Bad credentials"}"#.into());
    };
    let path = Vec::from_iter(url.path_segments().unwrap());
    if let [.., "actions", "jobs", job, "logs"] = path[..] {
        state.spent_quota += 1;
        let location = format!("{}/storage/{job}", state.address);
        return (302, vec![("Location".into(), location)], Vec::new());
    }
    let query = BTreeMap::from_iter(url.query_pairs().into_owned());
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let (status, reply) = github_api::answer(state, login, method, &path, &query, body);
    let etag = format!("W/\"{:x}\"", Sha256::digest(reply.to_string()));
    let headers = vec![("ETag".to_owned(), etag.clone())];
    if method == "GET" && status == 200 && header("If-None-Match") == etag {
        return (304, headers, Vec::new());
    }
    state.spent_quota += 1;
    (status, headers, reply.to_string().into())
}

fn serve_git(state: &State, url: &Url, variables: [(&str, &str); 3], body: &[u8]) -> Answer {
    let mut backend = github_api::git(&state.root);
    backend.arg("http-backend").envs(variables).envs([
        ("GIT_PROJECT_ROOT", &*text(&state.root)),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "somebody"),
        ("PATH_INFO", url.path()),
        ("QUERY_STRING", url.query().unwrap_or_default()),
    ]);
    let printed = run(backend, body);
    let end = printed.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&printed[..end]);
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    let mut headers = BTreeMap::from_iter(headers.map(|(name, it)| (name.into(), it.to_owned())));
    let status = headers.remove("Status");
    (
        status.map_or(200, |it: String| it[..3].parse().unwrap()),
        headers.into_iter().collect(),
        printed[end + 4..].into(),
    )
}

fn run(mut command: Command, input: &[u8]) -> Vec<u8> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap().stdout
}
