//! Real Chromium, driven over WebDriver, and the review page for it to look at.

use std::path::Path;

use base64::Engine;

use crate::{Background, Scenario, Value, json, wait_for, wait_until};

pub const PHONE: (u32, u32) = (390, 844);
pub const DESKTOP: (u32, u32) = (1280, 800);

/// A running `crew status --web`.
pub struct ReviewPage {
    pub process: Background,
    /// As printed, with the token.
    pub address: String,
}

pub struct Browser {
    /// The address of the WebDriver session.
    session: String,
    _driver: Background,
}

/// It follows no redirect, uses no proxy, and takes no status for an error.
pub fn http() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
    config.http_status_as_error(false).build().into()
}

fn printed(process: &Background, pattern: &str) -> String {
    let pattern = regex_lite::Regex::new(pattern).expect("a pattern");
    wait_for(&format!("{pattern} to be printed"), || {
        Some(pattern.captures(&process.text())?[1].to_owned())
    })
}

impl Scenario {
    /// `arguments` follow `--web`.
    pub fn serve_page(&self, arguments: &[&str]) -> ReviewPage {
        let process = self.spawn(self.crew_command([&["status", "--web"], arguments].concat()));
        let address = printed(&process, r"(http://\S+token=\w+)\s");
        ReviewPage { process, address }
    }

    /// A browser that has opened the page. It can resolve no name but `localhost`.
    pub fn browse(&self, page: &ReviewPage, size: (u32, u32)) -> Browser {
        let mut command =
            self.command(which::which("chromedriver").expect("chromedriver is installed"));
        command.arg("--port=0");
        let driver = self.spawn(command);
        let port = printed(&driver, r"successfully on port (\d+)\.");
        let mut browser = Browser {
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
        };
        let arguments = [
            "--headless=new",
            // Chromium's own sandbox does not start as root.
            "--no-sandbox",
            "--no-proxy-server",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-component-update",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
            &format!("--user-data-dir={}/chromium-{port}", self.root().display()),
        ];
        let wanted = json!({"timeouts": {"script": 300_000}, "goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().expect("an id"));
        browser.resize(size);
        browser.open(&page.address);
        crate::wait_until("the inbox", || {
            browser.text("#places").contains("Inbox")
                && browser.evaluate("document.readyState") == "complete"
        });
        browser
    }
}

impl ReviewPage {
    /// As `http://host:port`.
    pub fn origin(&self) -> &str {
        self.address.split("/?").next().expect("an origin")
    }

    /// The inbox's address, and the cookie that opens it.
    pub fn enter(&self) -> (String, String) {
        let reply = http().get(&self.address).call().expect("an answer");
        let header = |name| reply.headers()[name].to_str().expect("text");
        let cookie = header("set-cookie").split(';').next().expect("a cookie");
        (
            format!(
                "{}{}",
                self.origin(),
                header("refresh").trim_start_matches("0; url=")
            ),
            cookie.to_owned(),
        )
    }
}

impl Browser {
    fn try_call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let request = http().post(format!("{}{path}", self.session));
        let mut reply = request
            .send(body.to_string())
            .expect("chromedriver answers");
        let read = reply.body_mut().with_config().limit(u64::MAX).read_to_vec();
        let mut answer: Value = serde_json::from_slice(&read.expect("a body")).expect("JSON");
        match reply.status().is_success() {
            true => Ok(answer["value"].take()),
            false => Err(answer["value"]["message"].take()),
        }
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        self.try_call(path, body).expect("WebDriver agrees")
    }

    fn developer_tools(&self, command: &str, parameters: Value) -> Value {
        self.call(
            "/goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
    }

    pub fn resize(&self, (width, height): (u32, u32)) {
        let metrics =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.developer_tools("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.developer_tools("Emulation.setEmulatedMedia", features);
    }

    /// The address may be relative to the page that is open.
    pub fn open(&self, address: &str) {
        let url = self.evaluate(&format!("new URL({}, location).href", json!(address)));
        self.call("/url", json!({"url": url}));
    }

    pub fn reload(&self) {
        self.call("/refresh", json!({}));
    }

    /// A promise is awaited.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call(
            "/execute/sync",
            json!({"script": format!("return ({expression})"), "args": []}),
        )
    }

    /// The text of all that matches and is not hidden.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let shown = ".filter((it) => it.checkVisibility()).map((it) => it.value || it.textContent).join('\\n')";
        self.evaluate(&(all + shown))
            .as_str()
            .expect("text")
            .to_owned()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, words: &str) {
        wait_until(&format!("{selector} to show {words}"), || {
            self.text(selector).contains(words)
        });
    }

    /// Clicks as a mouse does, once the element is there and nothing covers it.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        wait_until(&format!("a click on {selector}"), || {
            let found = self.try_call(
                "/element",
                json!({"using": "css selector", "value": selector}),
            );
            let id = found
                .ok()
                .and_then(|it| it.as_object()?.values().next()?.as_str().map(String::from));
            let centre = format!(
                "document.querySelector({})?.scrollIntoView({{block: 'center'}})",
                json!(selector)
            );
            self.evaluate(&centre);
            id.is_some_and(|id| {
                self.try_call(&format!("/element/{id}/click"), json!({}))
                    .is_ok()
            })
        });
    }

    /// Presses each key in turn. A line break is Enter, and `\x1b` is Escape.
    pub fn press(&self, keys: &str) {
        let keys = keys
            .replace('\n', "\u{e007}")
            .replace('\x1b', "\u{e00c}")
            .replace('\t', "\u{e004}");
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.call("/actions", json!({"actions": [keyboard]}));
    }

    /// Errors of scripts, breaches of the content security policy and failed loads, since the last call.
    pub fn complaints(&self) -> Vec<Value> {
        let log = self.call("/se/log", json!({"type": "browser"}));
        Vec::from_iter(
            log.as_array()
                .expect("a list")
                .iter()
                .map(|it| it["message"].clone()),
        )
    }

    /// Saves a picture in the directory `CREW_E2E_SCREENSHOTS`, if that is set.
    pub fn keep_screenshot(&self, name: &str) {
        let Some(directory) = std::env::var_os("CREW_E2E_SCREENSHOTS") else {
            return;
        };
        let file = Path::new(&directory).join(format!("{name}.png"));
        let shot = self.developer_tools("Page.captureScreenshot", json!({}));
        let picture = base64::prelude::BASE64_STANDARD.decode(shot["data"].as_str().expect("text"));
        crate::write(file, picture.expect("base64"));
    }
}

/// Chromium's helpers overwrite their environment, so the scenario could not find them to end them.
impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script =
                json!({"script": "return document.body.innerText.slice(0, 3000)", "args": []});
            eprintln!("=== the page\n{:?}", self.try_call("/execute/sync", script));
        }
        let _ = http().delete(&self.session).call();
    }
}
