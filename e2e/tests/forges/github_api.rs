//! What the GitHub stand-in keeps, and its answers to the REST API.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use crew_e2e::*;

#[derive(Default)]
pub struct State {
    pub address: String,
    /// It holds `<owner>/<name>.git`.
    pub root: PathBuf,
    pub is_down: bool,
    /// As for a fine-grained token.
    pub refuses_check_runs: bool,
    /// The requests that were not answered with 304.
    pub spent_quota: usize,
    /// Every collection, by its address under `/repos/`.
    pub lists: BTreeMap<String, Vec<Value>>,
    pub last_id: u64,
}

impl State {
    fn list(&mut self, key: String) -> &mut Vec<Value> {
        self.lists.entry(key).or_default()
    }

    fn add(&mut self, key: String, login: &str, mut item: Value) -> Value {
        self.last_id += 1;
        let kind = if login.ends_with("[bot]") {
            "Bot"
        } else {
            "User"
        };
        item["id"] = self.last_id.into();
        item["user"] = json!({"login": login, "type": kind});
        item["html_url"] = format!("{}/{key}#{}", self.address, self.last_id).into();
        self.list(key).push(item.clone());
        item
    }

    /// A job of GitHub Actions has the id of its check run.
    pub fn log_of(&self, job: &str) -> String {
        let id = job.parse::<u64>().unwrap();
        let mut items = self.lists.values().flatten();
        let run = items.find(|it| it["id"] == id).unwrap();
        let stamped = |line| format!("2026-01-01T00:00:00.0000000Z {line}\n");
        run["log"].as_str().unwrap().lines().map(stamped).collect()
    }
}

pub fn git(directory: &Path) -> Command {
    let mut git = Command::new(which::which("git").unwrap());
    git.current_dir(directory)
        .env_clear()
        .env("PATH", "/usr/bin:/bin");
    git.args([
        "-c",
        "user.name=GitHub",
        "-c",
        "user.email=noreply@example.test",
    ]);
    git
}

fn try_git(directory: &Path, arguments: &[&str]) -> Option<String> {
    let output = git(directory).args(arguments).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    output.status.success().then(|| printed.trim().to_owned())
}

fn refusal(status: u16, message: &str) -> (u16, Value) {
    (status, json!({"message": message}))
}

pub fn answer(
    state: &mut State,
    login: &str,
    method: &str,
    path: &[&str],
    query: &BTreeMap<String, String>,
    mut body: Value,
) -> (u16, Value) {
    let ["repos", owner, name, rest @ ..] = path else {
        return refusal(404, "Not Found");
    };
    let repository = format!("{owner}/{name}");
    let directory = state.root.join(format!("{repository}.git"));
    if !directory.exists() {
        return refusal(404, "Not Found");
    }
    let key = |rest: &[&str]| format!("{repository}/{}", rest.join("/"));
    let pulls = state.list(key(&["pulls"]));
    pulls.iter_mut().for_each(|it| refresh(it, &directory));
    match (method, rest) {
        ("GET", ["collaborators", login, "permission"]) => {
            let may_write = [super::OWNER, super::REVIEWER].contains(login);
            let permission = if may_write { "write" } else { "read" };
            (200, json!({"permission": permission}))
        }
        ("GET", []) => (200, json!({"owner": {"login": owner}})),
        ("GET", ["pulls"]) => {
            let branch = query.get("head").and_then(|it| it.split_once(':'));
            let mut found = Vec::from_iter(pulls.iter().rev().cloned());
            found.retain(|it| branch.is_none_or(|(_, branch)| it["head"]["ref"] == branch));
            found.retain(|it| query["state"] == "all" || it["state"] == query["state"]);
            // Only a single pull request has this.
            for pull in &mut found {
                pull.as_object_mut().unwrap().remove("mergeable");
            }
            (200, found.into())
        }
        ("POST", ["pulls"]) => {
            if (pulls.iter()).any(|it| it["state"] == "open" && it["head"]["ref"] == body["head"]) {
                let errors = [json!({"message": "A pull request already exists"})];
                return (
                    422,
                    json!({"message": "Validation Failed", "errors": errors}),
                );
            }
            let (number, repo) = (pulls.len() + 1, json!({"full_name": repository}));
            let mut pull = json!({
                "number": number, "state": "open", "merged_at": null,
                "title": body["title"], "body": body["body"],
                "html_url": format!("{}/{repository}/pull/{number}", state.address),
                "head": {"ref": body["head"], "repo": repo},
                "base": {"ref": body["base"], "repo": repo},
            });
            refresh(&mut pull, &directory);
            state.list(key(rest)).push(pull.clone());
            (201, pull)
        }
        (_, ["pulls", number] | ["pulls", number, "merge"]) => {
            let Some(pull) = pulls.get_mut(number.parse::<usize>().unwrap() - 1) else {
                return refusal(404, "Not Found");
            };
            if method == "PUT" {
                return merge(pull, &directory, &body);
            }
            for (field, value) in body.as_object().into_iter().flatten() {
                match field.as_str() {
                    "base" => pull["base"]["ref"] = value.clone(),
                    _ => pull[field] = value.clone(),
                }
                if field == "state" {
                    pull["closed_at"] = json!((value == "closed").then(jiff::Timestamp::now));
                }
            }
            (200, pull.clone())
        }
        ("POST", ["pulls", number, "reviews"]) => {
            let event = match body["event"].as_str() {
                Some("APPROVE") => "APPROVED",
                Some("REQUEST_CHANGES") => "CHANGES_REQUESTED",
                Some("COMMENT") => "COMMENTED",
                _ => "PENDING",
            };
            let review = json!({"state": event, "body": body["body"]});
            let review = state.add(key(rest), login, review);
            for mut comment in body["comments"].as_array().unwrap().clone() {
                comment["pull_request_review_id"] = review["id"].clone();
                comment["diff_hunk"] = "@@ -0,0 +1 @@".into();
                state.add(key(&["pulls", number, "comments"]), login, comment);
            }
            (200, review)
        }
        ("POST", ["check-runs"]) => {
            body["app"] = json!({"slug": "github-actions"});
            let key = key(&["commits", body["head_sha"].as_str().unwrap(), "check-runs"]);
            state
                .list(key.clone())
                .retain(|it| it["name"] != body["name"]);
            (201, state.add(key, login, body))
        }
        ("GET", ["commits", _, "check-runs"]) if state.refuses_check_runs => {
            refusal(403, "Resource not accessible by personal access token")
        }
        ("GET", ["commits", _, "check-runs"]) => {
            (200, json!({"check_runs": state.list(key(rest))}))
        }
        ("GET", ["actions", "runs"]) => {
            let runs = [json!({"id": 1, "workflow_id": 1, "event": "push"})];
            let head = json!(query["head_sha"]);
            *state.list(key(&["head"])) = vec![head];
            (200, json!({"workflow_runs": runs}))
        }
        ("GET", ["actions", "runs", _, "jobs"]) => {
            let head = state.list(key(&["head"]))[0].clone();
            let jobs = state.list(key(&["commits", head.as_str().unwrap(), "check-runs"]));
            (200, json!({"jobs": jobs}))
        }
        // With no statuses at all, GitHub calls the commit pending.
        ("GET", ["commits", commit, "status"]) => {
            let statuses = state.list(key(&["statuses", commit]));
            (200, json!({"state": "pending", "statuses": statuses}))
        }
        ("POST", ["statuses", _]) => {
            state
                .list(key(rest))
                .retain(|it| it["context"] != body["context"]);
            (201, state.add(key(rest), login, body))
        }
        ("POST", ["issues", _, "comments"]) => (201, state.add(key(rest), login, body)),
        ("GET", ["issues" | "pulls", _, "comments" | "reviews"]) => {
            (200, state.list(key(rest)).clone().into())
        }
        _ => refusal(404, "Not Found"),
    }
}

/// An open pull request follows its branch.
fn refresh(pull: &mut Value, directory: &Path) {
    if pull["state"] == "open" {
        let [head, base] = ["head", "base"].map(|it| pull[it]["ref"].as_str().unwrap().to_owned());
        let tree = try_git(directory, &["merge-tree", "--write-tree", &base, &head]);
        pull["head"]["sha"] = try_git(directory, &["rev-parse", &head]).into();
        pull["mergeable"] = tree.is_some().into();
        // Until the merge, this is a trial commit.
        pull["merge_commit_sha"] = "f".repeat(40).into();
        pull["tree"] = tree.into();
    }
}

fn merge(pull: &mut Value, directory: &Path, request: &Value) -> (u16, Value) {
    let Some(tree) = pull["tree"].as_str().filter(|_| pull["state"] == "open") else {
        return refusal(405, "Pull Request is not mergeable");
    };
    if !request["sha"].is_null() && request["sha"] != pull["head"]["sha"] {
        return refusal(
            409,
            "Head branch was modified. Review and try the merge again.",
        );
    }
    let [title, base, head] =
        [&pull["title"], &pull["base"]["ref"], &pull["head"]["sha"]].map(|it| it.as_str().unwrap());
    let mut commit = vec!["commit-tree", tree, "-m", title, "-p", base];
    if request["merge_method"] != "squash" {
        commit.extend(["-p", head]);
    }
    let commit = try_git(directory, &commit).unwrap();
    try_git(directory, &["branch", "--force", base, &commit]).unwrap();
    pull["state"] = "closed".into();
    pull["merged_at"] = "2026-01-01T00:00:00Z".into();
    pull["merge_commit_sha"] = commit.clone().into();
    (200, json!({"sha": commit, "merged": true}))
}
