//! A PostgreSQL server of a test's own, from Debian's package.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tempfile::TempDir;

use crate::Process;

/// A commit that the broker does not ask to be synchronous is lost in a crash.
const SETTINGS: &str = "
synchronous_commit = off
wal_writer_delay = 10s
shared_buffers = 32MB
";

/// It has the user and database `app`. Dropping it stops it and removes its files.
pub struct Postgres {
    directory: TempDir,
    port: u16,
    wrapper: Vec<String>,
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Below those that the system hands out, so that it is still free after a crash.
fn spare_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 20_000 + ((std::process::id() * 50 + TAKEN.fetch_add(1, Relaxed)) % 10_000) as u16;
    std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

fn programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("Debian's postgresql is not installed");
    let directories = versions.map(|version| version.unwrap().path().join("bin"));
    directories.filter(|directory| directory.join("initdb").exists()).max().unwrap()
}

impl Postgres {
    pub const PASSWORD: &str = "pg-secret";

    /// On a free loopback port.
    pub fn start() -> Self {
        Self::start_under(&[], "127.0.0.1")
    }

    /// `wrapper` is a command such as `ip netns exec NAME`.
    pub fn start_under(wrapper: &[&str], addresses: &str) -> Self {
        let port = spare_port();
        let wrapper = wrapper.iter().map(ToString::to_string).collect();
        let server = Self { directory: TempDir::new().unwrap(), port, wrapper };
        server.own(server.directory());
        run(server.command("initdb").args([
            "--no-sync",
            "--auth-local=trust",
            "--username=postgres",
            "data",
        ]));
        let rules = "local all all trust\nlocal replication all trust\nhost all all all scram-sha-256\n";
        fs::write(server.directory().join("data/pg_hba.conf"), rules).unwrap();
        server.configure(&format!("{SETTINGS}listen_addresses = '{addresses}'"));
        server.start_on_own_port();
        server.ask_in("postgres", &format!("CREATE USER app PASSWORD '{}'", Self::PASSWORD));
        server.ask_in("postgres", "CREATE DATABASE app OWNER app");
        server.ask("CHECKPOINT");
        server
    }

    /// A streaming replica of this server.
    pub fn start_replica(&self) -> Self {
        let replica = Self { directory: TempDir::new().unwrap(), port: spare_port(), wrapper: Vec::new() };
        replica.own(replica.directory());
        let options =
            ["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--dbname"];
        run(replica.command("pg_basebackup").args(options).arg(self.superuser_login()));
        replica.start_on_own_port();
        replica
    }

    fn start_on_own_port(&self) {
        self.configure(&format!(
            "port = {}\nunix_socket_directories = '{}'",
            self.port,
            self.directory().display()
        ));
        self.start_again();
    }

    /// Starts PgBouncer in front of it, with a `pool_mode`. Returns that, and the URL that leads through it.
    pub fn start_pooler(&self, mode: &str) -> (Process, String) {
        let (port, own_port) = (spare_port(), self.port);
        let settings = format!(
            "[databases]\napp = host=127.0.0.1 port={own_port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n\
             pool_mode = {mode}\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        );
        fs::write(self.directory().join("pgbouncer.ini"), settings).unwrap();
        fs::write(self.directory().join("users"), format!("\"app\" \"{}\"\n", Self::PASSWORD)).unwrap();
        let pooler = Process::spawn(self.command("/usr/sbin/pgbouncer").arg("pgbouncer.ini"));
        crate::poll("Debian's pgbouncer to start", || pooler.log().contains("process up").then_some(()));
        (pooler, self.url().replace(&format!(":{own_port}/"), &format!(":{port}/")))
    }

    /// A connection string with which another server or a tool reaches the database `app`.
    pub fn superuser_login(&self) -> String {
        format!("host={} port={} user=postgres dbname=app", self.directory().display(), self.port)
    }

    /// `psql`, which runs a statement at a URL as any other application would.
    pub fn client(&self, url: &str, statement: &str) -> Command {
        let mut psql = Command::new(programs().join("psql"));
        psql.args(["--no-psqlrc", "--no-password", "--quiet", "--tuples-only", "--no-align"]);
        psql.args(["--command", statement, url]).env_clear().env("HOME", self.directory());
        psql
    }

    pub fn url(&self) -> String {
        self.url_at("127.0.0.1")
    }

    pub fn url_at(&self, host: &str) -> String {
        format!("postgres://app:{}@{host}:{}/app", Self::PASSWORD, self.port)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Gives a file to the user that the server runs as.
    pub fn own(&self, path: &Path) {
        if rustix::process::geteuid().is_root() {
            run(Command::new("chown").arg("postgres").arg(path));
        }
    }

    /// It takes effect at the next start.
    pub fn configure(&self, lines: &str) {
        let file = File::options().append(true).open(self.directory().join("data/postgresql.conf"));
        writeln!(file.unwrap(), "{lines}").unwrap();
    }

    /// As the superuser. Returns the rows, a line each.
    #[track_caller]
    pub fn ask(&self, statement: &str) -> String {
        self.ask_in("app", statement)
    }

    /// While this is on, a synchronous commit takes place, and then waits for a replica that is not there.
    pub fn hold_commits(&self, is_on: bool) {
        let names = if is_on { "absent" } else { "" };
        self.ask(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'"));
        self.ask("SELECT pg_reload_conf()");
        let is_waited_for = || {
            let probe = "SET synchronous_commit = on; CREATE SCHEMA probe; DROP SCHEMA probe";
            let mut psql = self.psql("postgres", probe).stderr(Stdio::null()).spawn().unwrap();
            let waits = || {
                self.ask(
                    "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND datname = 'postgres'",
                )
            };
            let has_waited = crate::poll("the probe", || {
                (!waits().is_empty()).then_some(true).or(psql.try_wait().unwrap().map(|_| false))
            });
            self.ask("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND datname = 'postgres'");
            psql.wait().unwrap();
            has_waited
        };
        crate::poll("the setting to take effect", || (is_waited_for() == is_on).then_some(()));
    }

    /// Waits until a commit of the store is held, and returns its process's id.
    pub fn held_commit(&self) -> String {
        let held = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%INSERT INTO stompede_data%'";
        crate::poll("a commit to be held", || Some(self.ask(held)).filter(|pid| !pid.is_empty()))
    }

    /// With no checkpoint, and without writing what it has in memory.
    pub fn crash(&self) {
        run(&mut self.stop());
    }

    pub fn start_again(&self) {
        run(self.command("pg_ctl").args(["start", "--wait", "--pgdata=data", "--log=log"]));
    }

    fn stop(&self) -> Command {
        let mut command = self.command("pg_ctl");
        command.args(["stop", "--pgdata=data", "--mode=immediate"]);
        command
    }

    #[track_caller]
    fn ask_in(&self, database: &str, statement: &str) -> String {
        run(&mut self.psql(database, statement))
    }

    fn psql(&self, database: &str, statement: &str) -> Command {
        let mut psql = self.command("psql");
        psql.arg("--host").arg(self.directory()).args([
            "--port",
            &self.port.to_string(),
            "--username=postgres",
        ]);
        psql.args([
            "--no-psqlrc",
            "--quiet",
            "--tuples-only",
            "--no-align",
            "--command",
            statement,
            database,
        ]);
        psql
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("env");
        command.arg("--ignore-environment").arg(format!("PATH={}", std::env::var("PATH").unwrap()));
        command.args(&self.wrapper).current_dir(self.directory());
        // PostgreSQL refuses to run as root.
        if rustix::process::geteuid().is_root() {
            command.args(["setpriv", "--reuid=postgres", "--regid=postgres", "--init-groups"]);
        }
        command.arg(programs().join(program));
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.stop().output();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.directory().join("log")).unwrap_or_default();
            eprintln!(
                "--- PostgreSQL's log ---\n{}",
                &log[log.ceil_char_boundary(log.len().saturating_sub(4000))..]
            );
        }
    }
}
