//! Either forge as its people use it: they review, comment, push and merge through its API.

use crew_e2e::*;

use super::gitea_server::Gitea;
use super::github_server::{GitHub, TOKEN_START};
use super::{OWNER, REVIEWER, github_api};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Gitea,
    GitHub,
}

pub enum Forge {
    Gitea(Gitea),
    GitHub(GitHub),
}

/// One repository on the forge, and the user's clone of it.
pub struct Hosted<'a> {
    forge: &'a Forge,
    scenario: &'a Scenario,
    /// As `owner/name`.
    pub name: String,
    pub clone: Repo<'a>,
}

impl Forge {
    pub fn start(kind: Kind) -> Self {
        match kind {
            Kind::Gitea => Self::Gitea(Gitea::start()),
            Kind::GitHub => Self::GitHub(GitHub::start()),
        }
    }

    pub fn address(&self) -> &str {
        match self {
            Self::Gitea(it) => &it.address,
            Self::GitHub(it) => &it.address,
        }
    }

    fn either<T>(&self, gitea: T, github: T) -> T {
        if matches!(self, Self::Gitea(_)) {
            gitea
        } else {
            github
        }
    }

    /// The bot that the config lists.
    pub fn bot(&self) -> &'static str {
        self.either("helper", "helper[bot]")
    }

    pub fn token(&self, login: &str) -> String {
        match self {
            Self::Gitea(it) => it.tokens[login].clone(),
            Self::GitHub(_) => format!("{TOKEN_START}{login}"),
        }
    }

    pub fn token_variable(&self) -> &'static str {
        self.either("GITEA_TOKEN", "GH_TOKEN")
    }

    pub fn set_down(&self, is_down: bool) {
        match self {
            Self::Gitea(it) if is_down => it.stop(),
            Self::Gitea(it) => it.serve(),
            Self::GitHub(it) => it.state().is_down = is_down,
        }
    }

    /// Turns the forge on, and gives the user a token and git credentials.
    pub fn turn_on(&self, scenario: &Scenario) {
        let forge = self.either(
            json!({"kind": "gitea", "environment": {
                "GITEA_URL": self.address(), "GITEA_REVIEW_BOTS": self.bot(),
            }}),
            json!({"kind": "github", "environment": {
                "GITHUB_API_URL": self.address(), "GITHUB_REVIEW_BOTS": self.bot(),
            }}),
        );
        scenario.configure(json!({"forges": [forge]}));
        scenario.set(self.token_variable(), self.token(OWNER));
        let login = format!("{}\n", self.address_with_login(OWNER));
        write(scenario.home().join(".git-credentials"), login);
        scenario.git(
            scenario.home(),
            ["config", "--global", "credential.helper", "store"],
        );
    }

    pub fn address_with_login(&self, login: &str) -> String {
        (self.address()).replace("://", &format!("://{login}:{}@", self.token(login)))
    }

    #[track_caller]
    pub fn call(&self, login: &str, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.try_call(login, method, path, body);
        assert!(status < 300, "{method} {path}: {status} {reply}");
        reply
    }

    pub fn try_call(&self, login: &str, method: &str, path: &str, body: Value) -> (u16, Value) {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!(
                "{}{}/{path}",
                self.address(),
                self.either("/api/v1", "")
            ))
            .header("Authorization", format!("Bearer {}", self.token(login)))
            .header("Content-Type", "application/json");
        let config = ureq::Agent::config_builder().http_status_as_error(false);
        let agent = config.proxy(None).build().new_agent();
        let mut response = match body {
            Value::Null => agent.run(request.body(()).unwrap()),
            body => agent.run(request.body(body.to_string()).unwrap()),
        }
        .unwrap();
        let reply = serde_json::from_str(&response.body_mut().read_to_string().unwrap());
        (response.status().as_u16(), reply.unwrap_or_default())
    }

    /// The clone is called `name`. A sweep makes many of one name, so the forge's may have a suffix.
    pub fn host<'a>(&'a self, scenario: &'a Scenario, name: &str, suffix: &str) -> Hosted<'a> {
        let (clone, full_name) = (
            scenario.local_repo(name, "main"),
            format!("{OWNER}/{name}{suffix}"),
        );
        match self {
            Self::Gitea(_) => {
                let repository = json!({"name": format!("{name}{suffix}")});
                self.call(OWNER, "POST", "user/repos", repository);
                let access = format!("repos/{full_name}/collaborators/{REVIEWER}");
                self.call(OWNER, "PUT", &access, json!({"permission": "write"}));
            }
            Self::GitHub(it) => {
                let mut init = github_api::git(&it.state().root);
                init.args(["init", "--bare", "-b", "main", &format!("{full_name}.git")]);
                Output::of(init).success();
            }
        }
        clone.git([
            "remote",
            "add",
            "origin",
            &format!("{}/{full_name}.git", self.address()),
        ]);
        clone.git(["push", "origin", "main"]);
        clone.git(["remote", "set-head", "origin", "main"]);
        let hosted = Hosted {
            forge: self,
            scenario,
            name: full_name,
            clone,
        };
        // Gitea takes a moment to notice a repository's first commit.
        wait_until("the repository to take pull requests", || {
            let pulls = format!("repos/{}/pulls?state=all", hosted.name);
            self.try_call(OWNER, "GET", &pulls, Value::Null).0 == 200
        });
        hosted
    }
}

impl Hosted<'_> {
    #[track_caller]
    pub fn call(&self, login: &str, method: &str, path: &str, body: Value) -> Value {
        (self.forge).call(login, method, &format!("repos/{}/{path}", self.name), body)
    }

    /// Oldest first, whatever their state.
    #[track_caller]
    pub fn pull_requests(&self) -> Vec<Value> {
        let listed = self.call(OWNER, "GET", "pulls?state=all", Value::Null);
        let mut all = listed.as_array().unwrap().clone();
        all.sort_by_key(|it| it["number"].as_u64());
        all
    }

    /// The run's latest.
    #[track_caller]
    pub fn pull_request(&self, run: &Run) -> Value {
        let mut all = self.pull_requests().into_iter();
        all.rfind(|it| it["head"]["ref"] == run.branch())
            .expect("a pull request")
    }

    #[track_caller]
    pub fn change(&self, run: &Run, fields: Value) {
        self.call(OWNER, "PATCH", &self.under(run, "pulls", ""), fields);
    }

    fn under(&self, run: &Run, collection: &str, rest: &str) -> String {
        format!("{collection}/{}{rest}", self.pull_request(run)["number"])
    }

    #[track_caller]
    pub fn comment(&self, run: &Run, login: &str, text: &str) {
        let path = self.under(run, "issues", "/comments");
        self.call(login, "POST", &path, json!({"body": text}));
    }

    /// `event` is as GitHub spells it. Each of `inline` is a file and a comment on its first line.
    #[track_caller]
    pub fn review(&self, run: &Run, login: &str, event: &str, text: &str, inline: &[(&str, &str)]) {
        let event = self
            .forge
            .either(event.replace("APPROVE", "APPROVED"), event.into());
        let line = self.forge.either("new_position", "line");
        let comment = |(path, text): &(&str, &str)| json!({"path": path, line: 1, "body": text});
        let comments = Vec::from_iter(inline.iter().map(comment));
        let review = json!({"event": event, "body": text, "comments": comments});
        self.call(login, "POST", &self.under(run, "pulls", "/reviews"), review);
    }

    #[track_caller]
    pub fn set_status(&self, commit: &str, state: &str, description: &str) {
        let status = json!({"state": state, "context": "ci/tests", "description": description});
        self.call(OWNER, "POST", &format!("statuses/{commit}"), status);
    }

    /// A person presses the button.
    #[track_caller]
    pub fn merge(&self, run: &Run) {
        let path = format!("repos/{}/{}", self.name, self.under(run, "pulls", "/merge"));
        let (method, body) = self.forge.either(
            ("POST", json!({"Do": "squash"})),
            ("PUT", json!({"merge_method": "squash"})),
        );
        wait_until("the forge to merge", || {
            self.forge.try_call(REVIEWER, method, &path, body.clone()).0 == 200
        });
    }

    /// The reviewer commits a file to a branch, from a clone of their own. Gives the commit.
    #[track_caller]
    pub fn push_as_reviewer(&self, branch: &str, file: &str, content: &str) -> String {
        let other = tempfile::tempdir_in(self.scenario.root()).unwrap();
        let remote = format!(
            "{}/{}.git",
            self.forge.address_with_login(REVIEWER),
            self.name
        );
        let git = |arguments: &[&str]| {
            let settings = [
                "-c",
                "credential.helper=",
                "-c",
                "user.email=bob@example.test",
            ];
            self.scenario
                .git(&other, settings.iter().chain(arguments).copied())
        };
        git(&["clone", "--branch", branch, &remote, "."]);
        write(other.path().join(file), content);
        git(&["add", file]);
        git(&["commit", "-m", &format!("Polish {file}")]);
        git(&["push"]);
        git(&["rev-parse", "HEAD"])
    }

    #[track_caller]
    pub fn tip(&self, branch: &str) -> String {
        let listed = self
            .clone
            .git(["ls-remote", "origin", &format!("refs/heads/{branch}")]);
        listed.split('\t').next().unwrap().to_owned()
    }

    /// Runs git on the remote's branch, which is `FETCH_HEAD`.
    #[track_caller]
    pub fn look(&self, branch: &str, line: &str) -> Vec<String> {
        let other = tempfile::tempdir_in(self.scenario.root()).unwrap();
        let remote = format!("{}/{}.git", self.forge.address(), self.name);
        self.scenario.git(&other, ["init"]);
        self.scenario.git(&other, ["fetch", &remote, branch]);
        let printed = self.scenario.git(&other, line.split(' '));
        printed.lines().map(String::from).collect()
    }

    #[track_caller]
    pub fn files(&self, branch: &str) -> Vec<String> {
        self.look(branch, "ls-tree -r --name-only FETCH_HEAD")
    }
}
