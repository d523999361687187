//! A real PostgreSQL on loopback, with its data in a directory of its own.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::model_server::test_tool;
use crate::{Output, text, wait_until, write};

pub struct Postgres {
    pub port: u16,
    directory: TempDir,
    server: Mutex<Option<Child>>,
}

impl Postgres {
    pub const PASSWORD: &str = "made-up-fleet-password";

    pub fn start() -> Self {
        Self::start_with(|_| Vec::new())
    }

    /// `prepare` gets the data directory, and returns more lines for the server's settings.
    pub fn start_with(prepare: impl FnOnce(&std::path::Path) -> Vec<String>) -> Self {
        let postgres = Self {
            port: free_port(),
            directory: tempfile::tempdir_in("/var/tmp").expect("a directory"),
            server: Mutex::new(None),
        };
        let password = postgres.directory.path().join("password");
        write(&password, Self::PASSWORD);
        let mut initdb = postgres.command("initdb");
        initdb.args([
            "--no-sync",
            "--no-locale",
            "--encoding=UTF8",
            "--username=crew",
        ]);
        initdb.args(["--auth=scram-sha-256", "--pwfile", &text(password)]);
        Output::of(initdb).success();
        let mut settings = vec![
            format!("port = {}", postgres.port),
            "listen_addresses = '127.0.0.1'".into(),
            "unix_socket_directories = ''".into(),
            // A start after a crash would otherwise flush each of a thousand files.
            "recovery_init_sync_method = syncfs".into(),
        ];
        settings.extend(prepare(&postgres.data()));
        write(postgres.data().join("postgresql.conf"), settings.join("\n"));
        postgres.serve();
        postgres
    }

    pub fn url(&self) -> String {
        format!(
            "postgres://crew:{}@127.0.0.1:{}/postgres",
            Self::PASSWORD,
            self.port
        )
    }

    pub fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// A line for each row, with `|` between its columns.
    #[track_caller]
    pub fn query(&self, statement: &str) -> String {
        self.try_query(statement).success().stdout.trim().to_owned()
    }

    fn try_query(&self, statement: &str) -> Output {
        let mut psql = self.command("psql");
        psql.args(["-XAtq", &self.url(), "--command", statement]);
        Output::of(psql)
    }

    pub fn serve(&self) {
        let mut server = self.command("postgres");
        server.stdout(Stdio::null()).stderr(Stdio::null());
        *self.server() = Some(server.spawn().expect("PostgreSQL"));
        wait_until("PostgreSQL to answer", || {
            self.try_query("SELECT 1").code == 0
        });
    }

    /// Stops it as a crash would, so that its next start has to recover.
    pub fn crash(&self) {
        if let Some(mut server) = self.server().take() {
            let _ = kill(Pid::from_raw(server.id() as i32), Signal::SIGQUIT);
            let _ = server.wait();
        }
    }

    fn server(&self) -> std::sync::MutexGuard<'_, Option<Child>> {
        self.server.lock().unwrap_or_else(|it| it.into_inner())
    }

    /// PostgreSQL refuses to run as root. In a user namespace root has another name, and can still
    /// reach the programs in its own cache.
    fn command(&self, program: &str) -> Command {
        let program = test_tool("postgresql").join(program);
        let mut command = Command::new(&program);
        if nix::unistd::geteuid().is_root() {
            command = Command::new("unshare");
            command
                .args(["--map-user=65534", "--map-group=65534"])
                .arg(program);
        }
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("PGDATA", self.data());
        command.current_dir(self.directory.path());
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

/// It is below the range that the system hands out, so no other test gets it while its server is stopped.
pub fn free_port() -> u16 {
    let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..19_000));
    ports.find(is_free).expect("an endless supply")
}
