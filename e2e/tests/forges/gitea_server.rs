//! A real Gitea on loopback, with its data in a directory of its own.

use std::collections::BTreeMap;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, OnceLock};

use crew_e2e::*;
use tempfile::TempDir;

/// Gitea refuses to run as root.
const NOBODY: u32 = 65534;

const LOGINS: [&str; 4] = [super::OWNER, super::REVIEWER, super::STRANGER, "helper"];

/// By login.
type Tokens = BTreeMap<&'static str, String>;

pub struct Gitea {
    pub address: String,
    pub tokens: Tokens,
    directory: TempDir,
    server: Mutex<Option<Child>>,
}

impl Gitea {
    pub fn start() -> Self {
        let directory = tempfile::tempdir_in("/var/tmp").unwrap();
        let (root, port) = (text(&directory), free_port());
        write(
            directory.path().join("app.ini"),
            format!(
                "WORK_PATH={root}\n[server]\nHTTP_ADDR=127.0.0.1\nHTTP_PORT={port}\n\
                 ROOT_URL=http://127.0.0.1:{port}/\nDISABLE_SSH=true\nOFFLINE_MODE=true\n\
                 [database]\nDB_TYPE=sqlite3\nPATH={root}/gitea.db\nSQLITE_TIMEOUT=20000\n\
                 [security]\nINSTALL_LOCK=true\nPASSWORD_HASH_ALGO=pbkdf2_v1\n\
                 [cron]\nENABLED=false\n[cron.update_checker]\nENABLED=false\n[log]\nLEVEL=Warn\n\
                 [i18n]\nLANGS=en-US\nNAMES=English\n[indexer]\nISSUE_INDEXER_TYPE=db\n"
            ),
        );
        // Another user cannot reach root's own cache.
        let (installed, program) = (installed(), directory.path().join("gitea"));
        if std::fs::hard_link(&installed, &program).is_err() {
            let mut copy = Command::new("cp");
            copy.arg(&installed).arg(&program);
            Output::of(copy).success();
        }
        if is_root() {
            for path in [directory.path(), &directory.path().join("app.ini")] {
                chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        let mut gitea = Self {
            address: format!("http://127.0.0.1:{port}"),
            tokens: BTreeMap::new(),
            directory,
            server: Mutex::new(None),
        };
        // Making a database and its users takes longer than most scenarios, so each gets a copy of the first.
        static FIRST: OnceLock<(Vec<u8>, Tokens)> = OnceLock::new();
        let (database, tokens) = FIRST.get_or_init(|| gitea.make_database());
        let copy = gitea.directory.path().join("gitea.db");
        std::fs::write(&copy, database).unwrap();
        if is_root() {
            chown(&copy, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        gitea.tokens = tokens.clone();
        gitea.serve();
        gitea
    }

    fn make_database(&self) -> (Vec<u8>, Tokens) {
        Output::of(self.command("migrate")).success();
        let tokens = LOGINS.map(|login| {
            let create = format!(
                "admin user create --username {login} --password test-password-1 \
                 --email {login}@example.test --must-change-password=false --access-token"
            );
            let created = Output::of(self.command(&create)).success().stdout;
            let token = created.split_whitespace().find(|word| word.len() == 40);
            (login, token.expect("a token").to_owned())
        });
        let database = std::fs::read(self.directory.path().join("gitea.db"));
        (database.unwrap(), tokens.into())
    }

    pub fn serve(&self) {
        let mut web = self.command("web");
        web.stdout(Stdio::null()).stderr(Stdio::null());
        *self.server.lock().unwrap() = Some(web.spawn().unwrap());
        wait_until("Gitea to answer", || {
            let health = ureq::get(format!("{}/api/healthz", self.address));
            health.config().proxy(None).build().call().is_ok()
        });
    }

    pub fn stop(&self) {
        if let Some(mut server) = self.server.lock().unwrap().take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    fn command(&self, line: &str) -> Command {
        let root = self.directory.path();
        let mut command = Command::new(root.join("gitea"));
        command.arg("-c").arg(root.join("app.ini"));
        command.args(line.split(' ')).current_dir(root).env_clear();
        command.envs([("HOME", &*text(root)), ("USER", "gitea")]);
        command.env("PATH", "/usr/bin:/bin:/usr/local/bin");
        // Each push starts Gitea three times as a hook, and much of a start is collecting garbage.
        command.env("GOGC", "800");
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        self.stop();
    }
}

fn installed() -> PathBuf {
    model_server::test_tool("gitea").join("gitea")
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
