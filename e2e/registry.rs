//! A package registry on loopback, whose downloads are on a second host.

use crate::{Output, Scenario, json, quote, text, write};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// Serves a directory, and keeps the path of each file that it sent.
///
/// tiny_http can leave one of several new connections waiting until another closes, and package
/// managers keep theirs open.
pub struct FileServer {
    /// Such as `127.0.0.2:4000`.
    pub address: String,
    pub directory: PathBuf,
    sent: Arc<Mutex<Vec<String>>>,
}

impl FileServer {
    /// A file that it lacks is looked for `elsewhere`, by a redirect.
    pub fn start(host: &str, directory: &Path, elsewhere: Option<String>) -> Self {
        let listener = TcpListener::bind((host, 0)).expect("a loopback port");
        let server = Self {
            address: listener.local_addr().expect("an address").to_string(),
            directory: directory.to_owned(),
            sent: Arc::default(),
        };
        let (root, sent) = (text(directory), server.sent.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (root, elsewhere, sent) = (root.clone(), elsewhere.clone(), sent.clone());
                std::thread::spawn(move || answer(&stream, &root, elsewhere, &sent));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn sent(&self) -> Vec<String> {
        self.sent.lock().expect("no panic").clone()
    }
}

fn answer(
    mut stream: &TcpStream,
    root: &str,
    elsewhere: Option<String>,
    sent: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let request = lines.next().unwrap_or_default();
    lines.find(String::is_empty);
    let path = request.split(' ').nth(1).unwrap_or_default();
    let (index, kind) = match path.ends_with('/') {
        true => ("index.html", "text/html"),
        false => ("", "application/json"),
    };
    let (status, body) = match (std::fs::read(format!("{root}{path}{index}")), elsewhere) {
        (Ok(body), _) => ("200 OK\r\nCache-Control: max-age=3600".to_owned(), body),
        (Err(_), Some(other)) => (format!("302 Found\r\nLocation: {other}{path}"), Vec::new()),
        (Err(_), None) => ("404 Not Found".to_owned(), Vec::new()),
    };
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(head.as_bytes())?;
    if request.starts_with("GET") && status.starts_with("200") {
        sent.lock().expect("no panic").push(path.to_owned());
        stream.write_all(&body)?;
    }
    Ok(())
}

pub struct Registry<'a> {
    scenario: &'a Scenario,
    pub index: FileServer,
    pub downloads: FileServer,
}

impl Scenario {
    pub fn registry(&self) -> Registry<'_> {
        let serve = |host: &str| FileServer::start(host, &self.root().join(host), None);
        Registry {
            scenario: self,
            index: serve("127.0.0.1"),
            downloads: serve("127.0.0.2"),
        }
    }
}

impl Registry<'_> {
    /// Writes `files`, and has `pack` make the download `name` of them, which it gets as `$out`.
    /// Returns its URL and its path.
    fn offer(&self, name: &str, files: &[(String, String)], pack: &str) -> (String, PathBuf) {
        let source = tempfile::tempdir_in(self.scenario.root()).expect("a directory");
        for (path, contents) in files {
            write(source.path().join(path), contents);
        }
        let file = self.downloads.directory.join(name);
        std::fs::create_dir_all(file.parent().expect("a directory")).expect("a directory");
        let script = format!("out={}\n{pack}", quote(text(&file)));
        self.scenario.shell(&source, &script).success();
        (format!("{}/{name}", self.downloads.url()), file)
    }

    fn digest(&self, script: &str, file: &Path) -> String {
        let mut command = self.scenario.command("/bin/sh");
        command.args(["-ec", script, "sh"]).arg(file);
        Output::of(command).success().stdout.trim().to_owned()
    }

    /// Version 1.0.0 of a package that exports "hello", with this many more files.
    pub fn add_node_package(&self, name: &str, more_files: usize) {
        let mut manifest = json!({"name": name, "version": "1.0.0"});
        let mut files = vec![
            ("package/package.json".to_owned(), manifest.to_string()),
            ("package/index.js".into(), "module.exports = 'hello'".into()),
        ];
        files.extend((0..more_files).map(|number| {
            let line = format!("exports.{name}_{number} = {}\n", fastrand::u64(..));
            (format!("package/lib/{number}.js"), line.repeat(100))
        }));
        let (url, file) = self.offer(&format!("{name}.tgz"), &files, r#"tar czf "$out" package"#);
        let hash = self.digest(r#"openssl sha512 -binary "$1" | openssl base64 -A"#, &file);
        manifest["dist"] = json!({"tarball": url, "integrity": format!("sha512-{hash}")});
        let described = json!({
            "name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest},
        });
        write(self.index.directory.join(name), described.to_string());
    }

    /// Version 1.0 of a module whose `WORD` is "hello".
    pub fn add_python_package(&self, name: &str) {
        let about = |file: &str| format!("{name}-1.0.dist-info/{file}");
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n");
        let format = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n";
        let files = [
            (format!("{name}.py"), "WORD = 'hello'\n".into()),
            (about("METADATA"), metadata),
            (about("WHEEL"), format.into()),
            (about("RECORD"), format!("{name}.py,,\n")),
        ];
        let wheel = format!("{name}-1.0-py3-none-any.whl");
        let (url, _) = self.offer(&wheel, &files, r#"python3 -m zipfile -c "$out" *"#);
        let page = (self.index.directory).join(format!("simple/{name}/index.html"));
        write(page, format!(r#"<a href="{url}">{wheel}</a>"#));
    }

    /// Version 1.0.0 of a crate whose `WORD` is "hello". Its name has four letters or more.
    pub fn add_crate(&self, name: &str) {
        let manifest = format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
        let source = r#"pub const WORD: &str = "hello";"#;
        let files = [
            (format!("{name}-1.0.0/Cargo.toml"), manifest),
            (format!("{name}-1.0.0/src/lib.rs"), source.into()),
        ];
        let download = format!("{name}/1.0.0/download");
        let (_, file) = self.offer(&download, &files, r#"tar czf "$out" *"#);
        let checksum = self.digest(r#"sha256sum "$1" | cut -d' ' -f1"#, &file);
        let entry =
            json!({"name": name, "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}});
        let index = &self.index.directory;
        let place = format!("{}/{}/{name}", &name[..2], &name[2..4]);
        write(index.join(place), entry.to_string());
        let settings = json!({"dl": self.downloads.url()});
        write(index.join("config.json"), settings.to_string());
    }
}
