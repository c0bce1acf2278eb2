//! Real scheduler and executor processes on loopback, and sessions with them.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tempfile::TempDir;
use volley_client::Client;

/// Turns a hang into a failure. No test depends on how long anything takes below it.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub const ANY_PORTS: [&str; 4] = ["--bind", "127.0.0.1:0", "--http", "127.0.0.1:0"];

pub const ENDLESS: &str = "SELECT sum(value % 7) FROM generate_series(1, 1000000000000000)";
pub const HELD: &str = "SELECT sum(operator_bytes + shuffle_bytes + spilled_bytes + running_tasks)
                        FROM system.executors";

/// `VOLLEY_BINARY` names another build to test, such as a release one.
pub fn volley() -> Command {
    program(std::env::var_os("VOLLEY_BINARY").unwrap_or(env!("CARGO_BIN_EXE_volley").into()))
}

/// `cargo test` builds the examples too.
pub fn example(name: &str) -> Command {
    program(
        Path::new(env!("CARGO_BIN_EXE_volley"))
            .with_file_name("examples")
            .join(name),
    )
}

pub fn program(path: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(path);
    command.env_clear().env("RUST_LOG", "error");
    command
}

/// Waits until `holds`.
pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "still waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn stdout(output: &Output) -> String {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {errors}", output.status);
    String::from_utf8(output.stdout.clone()).unwrap()
}

pub fn failure(output: &Output) -> String {
    let errors = String::from_utf8(output.stderr.clone()).unwrap();
    assert_eq!(output.status.code(), Some(1), "{errors}");
    assert!(!errors.contains("panicked"), "{errors}");
    errors
}

/// A server that is killed when dropped, and exits by itself if the tests are killed.
pub struct Server(pub Child);

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let command = command.arg("--exit-with-stdin");
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(piped.spawn().unwrap())
    }

    /// The Flight SQL and HTTP addresses that a scheduler or cluster announces.
    pub fn addresses(&mut self) -> (String, String) {
        let mut line = String::new();
        let mut output = BufReader::new(self.0.stdout.as_mut().unwrap());
        output.read_line(&mut line).unwrap();
        let mut urls = line.split_whitespace().filter(|word| word.contains("://"));
        let mut next = || urls.next().expect("the server did not start").to_owned();
        (next(), next())
    }

    pub fn url(&mut self) -> String {
        self.addresses().0
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub struct Cluster {
    pub url: String,
    pub executors: Vec<Server>,
    scheduler: Server,
    folder: TempDir,
}

impl Cluster {
    /// With `executors` of one core each.
    pub async fn start(executors: usize) -> Self {
        let mut cluster = Self::of(volley(), &[]);
        for _ in 0..executors {
            cluster.add_executor(&["--cores", "1"]).await;
        }
        cluster
    }

    /// With a scheduler that `command` runs, and no executor yet.
    pub fn of(command: Command, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut scheduler = start_scheduler(command, flags, folder.path(), "127.0.0.1:0");
        Self {
            url: scheduler.url(),
            executors: Vec::new(),
            scheduler,
            folder,
        }
    }

    /// Returns once it has joined.
    pub async fn add_executor(&mut self, flags: &[&str]) {
        self.add_executor_of(volley(), &self.url.clone(), flags)
            .await;
    }

    pub async fn add_executor_of(&mut self, mut command: Command, scheduler: &str, flags: &[&str]) {
        command.args(["executor", "--scheduler", scheduler]);
        command.args(flags).arg("--work-dir").arg(self.path("work"));
        self.executors.push(Server::start(&mut command));
        self.await_executors().await;
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.executors.iter().chain([&self.scheduler])
    }

    pub async fn await_executors(&self) {
        let count = self.executors.len().to_string();
        let session = self.session().await;
        let sql = "SELECT count(*) FROM system.executors";
        session.eventually(sql, &[&count]).await;
    }

    /// Kills the scheduler, and starts another on the same address and state.
    pub async fn restart_scheduler(&mut self) {
        self.scheduler.0.kill().unwrap();
        self.scheduler.0.wait().unwrap();
        self.scheduler = start_scheduler(
            volley(),
            &[],
            self.folder.path(),
            &self.url["grpc://".len()..],
        );
        assert_eq!(self.scheduler.url(), self.url);
        self.await_executors().await;
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub async fn session(&self) -> Session {
        Session::connect(&self.url).await
    }

    /// A session whose queries are always cut into stages, with more tasks than slots.
    pub async fn staged_session(&self) -> Session {
        let session = self.session().await;
        session.set("volley.small_query_bytes", 0).await;
        session.set("volley.task_bytes", 1).await;
        session
    }
}

fn start_scheduler(mut command: Command, flags: &[&str], folder: &Path, address: &str) -> Server {
    command.args(["scheduler", "--bind", address, "--http", "127.0.0.1:0"]);
    Server::start(command.args(flags).arg("--state").arg(folder.join("state")))
}

pub struct Session(pub Client);

impl Session {
    pub async fn connect(url: &str) -> Self {
        Self(Client::connect(url).await.unwrap())
    }

    pub async fn try_batches(&self, sql: &str) -> volley_client::Result<Vec<RecordBatch>> {
        let run = async {
            let stream = self.0.query(sql).await?;
            let promised = stream.schema();
            let batches = stream.collect_batches().await?;
            for batch in &batches {
                assert_eq!(batch.schema().fields(), promised.fields(), "{sql}");
            }
            Ok(batches)
        };
        let outcome = tokio::time::timeout(PATIENCE, run).await;
        outcome.unwrap_or_else(|_| panic!("no answer to {sql}"))
    }

    pub async fn batches(&self, sql: &str) -> Vec<RecordBatch> {
        let batches = self.try_batches(sql).await;
        batches.unwrap_or_else(|error| panic!("{sql}\n{error}"))
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        rows(&self.batches(sql).await)
    }

    /// The rows as one text, which suits plans.
    pub async fn text(&self, sql: &str) -> String {
        self.rows(sql).await.join("\n")
    }

    pub async fn error(&self, sql: &str) -> String {
        self.try_batches(sql).await.expect_err(sql).to_string()
    }

    pub async fn run(&self, sql: &str) {
        assert_eq!(self.rows(sql).await, [""; 0], "{sql}");
    }

    pub async fn set(&self, name: &str, value: impl std::fmt::Display) {
        self.run(&format!("SET {name} = '{value}'")).await;
    }

    /// Asks until the answer is `expected`.
    pub async fn eventually(&self, sql: &str, expected: &[&str]) {
        let started = Instant::now();
        loop {
            let rows = self.rows(sql).await;
            if rows == expected {
                return;
            }
            assert!(started.elapsed() < PATIENCE, "{sql} stays at {rows:?}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

/// Each row as its values with commas between them.
pub fn rows(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter();
        let columns = columns.map(|column| ArrayFormatter::try_new(column, &options).unwrap());
        let columns = Vec::from_iter(columns);
        rows.extend((0..batch.num_rows()).map(|row| {
            Vec::from_iter(columns.iter().map(|column| column.value(row).to_string())).join(", ")
        }));
    }
    rows
}
