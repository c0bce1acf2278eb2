//! A cluster with TLS, logins and one allowed folder, and all that it turns away.

mod credentials;
mod locations;
mod logins;
mod ownership;
mod transport;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use arrow_flight::flight_service_client::FlightServiceClient;
use tempfile::TempDir;
use tonic::Request;
use tonic::transport::Channel;
use volley_client::{ConnectOptions, TlsFiles};

use crate::harness::{ANY_PORTS, Server, Session, stdout, volley};

const CERTIFICATES: [&str; 6] = [
    "--tls-cert",
    "server.pem",
    "--tls-key",
    "server.key",
    "--tls-ca",
    "ca.pem",
];
const SECRET: [&str; 2] = ["--secret-file", "volley-state/secret"];

/// Its processes work in one folder, and may read only `data` in it. The users are `ann` and `bob`,
/// who read, `writer` and `admin`; each one's password is the name and `-password`.
struct Secure {
    url: String,
    http: String,
    _server: Server,
    folder: TempDir,
}

impl Secure {
    fn start(executors: usize, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/certificates");
        assert!(
            Command::new(script)
                .arg(folder.path())
                .status()
                .unwrap()
                .success()
        );
        fs::create_dir(folder.path().join("data")).unwrap();
        let command = || {
            let mut command = volley();
            command.current_dir(folder.path());
            command
        };
        for (name, role) in [
            ("ann", "read"),
            ("bob", "read"),
            ("writer", "write"),
            ("admin", "admin"),
        ] {
            let password = format!("{name}-password\n");
            stdout(&fed(
                command().args(["user", "add", name, "--role", role]),
                &password,
            ));
        }
        let mut cluster = command();
        cluster.args([
            "cluster",
            "--cores",
            "1",
            "--executors",
            &executors.to_string(),
        ]);
        cluster.args(["--users", "users.toml", "--allow", "data"]);
        cluster.args(ANY_PORTS).args(CERTIFICATES).args(flags);
        let log = File::create(folder.path().join("log")).unwrap();
        let mut server = Server::start(cluster.env("RUST_LOG", "debug").stderr(log));
        let (url, http) = server.addresses();
        Self {
            url,
            http,
            _server: server,
            folder,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn volley(&self, arguments: &[&str]) -> Command {
        let mut command = volley();
        command.current_dir(self.folder.path()).args(arguments);
        command
    }

    fn tls(&self) -> TlsFiles {
        TlsFiles {
            ca: Some(self.path("ca.pem")),
            ..TlsFiles::default()
        }
    }

    fn anonymous(&self) -> ConnectOptions {
        ConnectOptions::new(&self.url).tls(self.tls())
    }

    async fn session(&self, user: &str) -> Session {
        let options = self.anonymous().password(user, &format!("{user}-password"));
        Session(options.connect().await.unwrap())
    }

    fn token(&self, arguments: &[&str]) -> String {
        let output = self.volley(&["user", "token"]).args(arguments).output();
        stdout(&output.unwrap()).trim().to_owned()
    }

    fn channel(&self, url: &str) -> Channel {
        let tls = self.tls().for_dialling().unwrap();
        volley_net::endpoint(url, &tls).unwrap().connect_lazy()
    }

    fn flight(&self, url: &str) -> FlightServiceClient<Channel> {
        FlightServiceClient::new(self.channel(url))
    }

    fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }
}

fn fed(command: &mut Command, input: &str) -> Output {
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    child.wait_with_output().unwrap()
}

fn with_token<T>(token: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    let header = format!("Bearer {token}").parse().unwrap();
    request.metadata_mut().insert("authorization", header);
    request
}
