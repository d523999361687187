//! Answers the requests of somebody who has been let in. Each blocks.

use hyper::{Method, StatusCode};
use maud::Markup;

use crate::site::Site;
use crate::views::{self, Tab};
use crate::{actions, views::diff};

const ASSETS: [(&str, &str, &str); 8] = [
    ("page.css", "text/css", include_str!("assets/page.css")),
    ("night.css", "text/css", include_str!("assets/night.css")),
    ("diff.css", "text/css", include_str!("assets/diff.css")),
    ("page.js", "text/javascript", include_str!("assets/page.js")),
    ("live.js", "text/javascript", include_str!("assets/live.js")),
    (
        "drafts.js",
        "text/javascript",
        include_str!("assets/drafts.js"),
    ),
    ("diff.js", "text/javascript", include_str!("assets/diff.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub struct Reply {
    pub status: StatusCode,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Reply {
    pub fn text(status: StatusCode, text: &str) -> Self {
        Self::of(status, "text/plain", text.to_owned())
    }

    pub fn page(status: StatusCode, page: Markup) -> Self {
        Self::of(status, "text/html", page.into_string())
    }

    fn of(status: StatusCode, kind: &str, body: String) -> Self {
        let headers = vec![("Content-Type", format!("{kind}; charset=utf-8"))];
        Self {
            status,
            headers,
            body,
        }
    }
}

pub fn parameter(query: &str, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(query.as_bytes());
    pairs
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into())
}

pub fn answer(site: &Site, method: &Method, path: &str, query: &str, body: &[u8]) -> Reply {
    let get = |name| parameter(query, name).unwrap_or_default();
    let number = |name| get(name).parse::<usize>().ok();
    let page = match (method, path) {
        (&Method::POST, "act") => return act(site, body),
        (&Method::GET, "") => views::inbox(site),
        (&Method::GET, "fleet") => views::fleet(site),
        (&Method::GET, "night") => views::night(site, number("hours")),
        (&Method::GET, "task") => {
            let tab = match get("tab").as_str() {
                "diff" => Tab::Diff {
                    is_recent: get("show") == "recent",
                },
                "transcript" => Tab::Transcript {
                    is_whole: get("show") == "all",
                },
                "screen" => Tab::Screen,
                _ => Tab::Summary,
            };
            views::task(site, &get("id"), tab, parameter(query, "live").is_some())
        }
        (&Method::GET, "lines") => {
            let patch = site.kept_patch(&get("patch"));
            return match patch.and_then(|it| diff::part(&it, number("file")?, number("part")?)) {
                Some(lines) => Reply::page(StatusCode::OK, lines),
                None => Reply::text(
                    StatusCode::GONE,
                    "This diff is out of date. Reload the page.",
                ),
            };
        }
        _ => match ASSETS.iter().find(|asset| asset.0 == path) {
            Some((_, kind, text)) => return Reply::of(StatusCode::OK, kind, (*text).to_owned()),
            None => {
                return Reply::page(
                    StatusCode::NOT_FOUND,
                    views::failure(site, "There is no such page."),
                );
            }
        },
    };
    match page {
        Ok(page) => Reply::page(StatusCode::OK, page),
        Err(error) => {
            let status = match error {
                crew_status::Error::UnknownTask { .. } => StatusCode::NOT_FOUND,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            Reply::page(status, views::failure(site, &error.to_string()))
        }
    }
}

/// The result itself reaches every open page with its next update, so that none misses a long landing's.
fn act(site: &Site, body: &[u8]) -> Reply {
    let pressed = serde_json::from_slice::<actions::Pressed>(body).map_err(|it| it.to_string());
    match pressed.and_then(|it| site.carry_out(it)) {
        Ok(answer) if answer.is_success() => Reply::text(StatusCode::OK, &answer.text()),
        Ok(answer) => Reply::text(StatusCode::CONFLICT, &answer.text()),
        Err(why) => Reply::text(StatusCode::BAD_REQUEST, &why),
    }
}
