//! TLS, the cluster secret, and which addresses may be listened on.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::process::Command;

use futures::stream::{self, BoxStream};
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status, Streaming};
use volley_client::{Client, ConnectOptions, Error, TlsFiles};
use volley_net::membership::{Candidate, Examiner};
use volley_net::{Listener, Secret};
use volley_proto::control_client::ControlClient;
use volley_proto::control_server::{Control, ControlServer};
use volley_proto::executor_message::Kind;
use volley_proto::{ExecutorMessage, Hello, SchedulerMessage};

use super::{CERTIFICATES, SECRET, Secure};
use crate::harness::{ANY_PORTS, Cluster, Server, Session, failure, stdout, volley};

/// Has executors fetch from each other, and the scheduler from them.
async fn shuffles(cluster: &Secure, session: &Session) {
    for file in 0..4 {
        let lines = String::from_iter((0..25_000).map(|n| format!("{}\n", n * 4 + file)));
        fs::write(
            cluster.path(&format!("data/{file}.csv")),
            format!("n\n{lines}"),
        )
        .unwrap();
    }
    session.set("volley.small_query_bytes", 0).await;
    assert_eq!(
        session
            .rows("SELECT DISTINCT n FROM 'data/*.csv'")
            .await
            .len(),
        100_000
    );
}

async fn cannot_connect(options: ConnectOptions) -> String {
    match options.password("ann", "ann-password").connect().await {
        Err(Error::Connect { cause, .. }) => cause,
        other => panic!("{other:?}"),
    }
}

/// The status code and the body.
fn curl(url: &str, flags: &[&str]) -> (String, String) {
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--noproxy",
        "*",
        "--write-out",
        "\n%{http_code}",
    ]);
    let output = curl.args(flags).arg(url).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let (body, code) = text.rsplit_once('\n').unwrap();
    (code.to_owned(), body.to_owned())
}

#[tokio::test]
async fn every_port_speaks_only_tls() {
    let cluster = Secure::start(2, &[]);
    let ann = cluster.session("ann").await;
    shuffles(&cluster, &ann).await;
    let mut urls = ann.rows("SELECT url FROM system.executors").await;
    urls.push(cluster.url.clone());
    for url in urls {
        assert!(url.starts_with("grpc+tls://"));
        let plain = Client::connect(&url.replace("+tls", "")).await;
        assert!(matches!(plain, Err(Error::Connect { .. })));
    }
    let with = |files| ConnectOptions::new(&cluster.url).tls(files);
    let ca = Some(cluster.path("stranger.pem"));
    assert!(
        cannot_connect(with(TlsFiles {
            ca,
            ..cluster.tls()
        }))
        .await
        .contains("UnknownIssuer")
    );
    let server_name = Some("other.example".to_owned());
    let misnamed = with(TlsFiles {
        server_name,
        ..cluster.tls()
    });
    assert!(
        cannot_connect(misnamed)
            .await
            .contains("not valid for name")
    );

    let ca = cluster.path("ca.pem").display().to_string();
    let get = |path: &str, flags: &[&str]| {
        curl(
            &format!("{}{path}", cluster.http),
            &[&["--cacert", &ca], flags].concat(),
        )
    };
    assert_eq!(get("/healthz", &["--http1.1"]).0, "200");
    assert_eq!(get("/readyz", &[]).0, "200");
    assert_eq!([get("/", &[]).0, get("/metrics", &[]).0], ["401", "401"]);
    assert_eq!(get("/metrics", &["--user", "ann:wrong"]).0, "401");
    assert!(
        get("/metrics", &["--user", "ann:ann-password"])
            .1
            .contains("volley_executors 2")
    );
    let plain = cluster.http.replace("https", "http") + "/healthz";
    assert_eq!(curl(&plain, &[]).0, "000");
}

#[tokio::test]
async fn a_web_page_cannot_send_statements_to_an_open_scheduler() {
    let cluster = Cluster::start(0).await;
    let url = cluster.url.replace("grpc", "http") + "/arrow.flight.protocol.FlightService/DoAction";
    assert_eq!(curl(&url, &["--http1.1", "--data", ""]).0, "000");
    assert_eq!(
        curl(&url, &["--http2-prior-knowledge", "--data", ""]).0,
        "200"
    );
}

#[tokio::test]
async fn a_client_certificate_can_be_required() {
    let cluster = Secure::start(2, &["--tls-client-ca", "ca.pem"]);
    let showing = |name: &str| {
        let file = |suffix| cluster.path(&format!("{name}.{suffix}"));
        let identity = Some((file("pem"), file("key")));
        cluster.anonymous().tls(TlsFiles {
            identity,
            ..cluster.tls()
        })
    };
    cannot_connect(cluster.anonymous()).await;
    cannot_connect(showing("stranger")).await;
    assert!(matches!(
        showing("client").connect().await,
        Err(Error::Unauthenticated(_))
    ));
    let ann = showing("client")
        .password("ann", "ann-password")
        .connect()
        .await;
    shuffles(&cluster, &Session(ann.unwrap())).await;
}

#[tokio::test]
async fn only_an_executor_with_the_secret_and_tls_joins() {
    let cluster = Secure::start(0, &[]);
    let executor = |flags: &[&[&str]]| {
        let mut command = cluster.volley(&["executor", "--scheduler", &cluster.url]);
        command.args(flags.concat());
        command
    };
    let refusal = |flags| failure(&executor(flags).output().unwrap());
    fs::write(cluster.path("other"), "another secret of thirty-two bytes").unwrap();
    fs::write(cluster.path("short"), "short").unwrap();
    assert!(refusal(&[&CERTIFICATES]).contains("secrets differ"));
    assert!(refusal(&[&CERTIFICATES, &["--secret-file", "other"]]).contains("secrets differ"));
    assert!(refusal(&[&CERTIFICATES, &["--secret-file", "short"]]).contains("at least 32 bytes"));
    assert!(refusal(&[&SECRET, &["--tls-ca", "ca.pem"]]).contains("needs --tls-cert"));

    // Whoever joins names an address that the cluster will dial.
    let trap = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("grpc+tls://{}", trap.local_addr().unwrap());
    let kind = Some(Kind::Hello(Hello {
        url,
        cores: 64,
        ..Hello::default()
    }));
    let hello = || Request::new(stream::iter([ExecutorMessage { kind: kind.clone() }]));
    let mut control = ControlClient::new(cluster.channel(&cluster.url));
    let challenge = control.join(hello()).await.unwrap_err();
    assert_eq!(challenge.code(), Code::Unauthenticated);
    let (mut guess, no_secret) = (hello(), Secret::default());
    *guess.metadata_mut() = Candidate::challenged(&no_secret, &challenge)
        .unwrap()
        .proof();
    assert_eq!(
        control.join(guess).await.unwrap_err().code(),
        Code::PermissionDenied
    );

    let _member = Server::start(&mut executor(&[&CERTIFICATES, &SECRET]));
    let ann = cluster.session("ann").await;
    ann.eventually("SELECT count(*) FROM system.executors", &["1"])
        .await;
    shuffles(&cluster, &ann).await;
    trap.set_nonblocking(true).unwrap();
    assert_eq!(trap.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

/// Poses a challenge and takes any answer, which it hands back as its own.
struct Impostor(Examiner);

#[tonic::async_trait]
impl Control for Impostor {
    type JoinStream = BoxStream<'static, Result<SchedulerMessage, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<ExecutorMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let headers = request.metadata().clone();
        match self.0.admit(&headers) {
            Err(challenge) if challenge.code() == Code::Unauthenticated => Err(challenge),
            _ => {
                let mut response = Response::new(Box::pin(stream::pending()) as _);
                let proof = headers.get_bin("volley-proof-bin").unwrap().clone();
                response
                    .metadata_mut()
                    .insert_bin("volley-proof-bin", proof);
                Ok(response)
            }
        }
    }
}

#[tokio::test]
async fn an_executor_works_for_no_scheduler_that_lacks_the_secret() {
    let listener = Listener::tcp("127.0.0.1:0", None).await.unwrap();
    let secret = tempfile::NamedTempFile::new().unwrap();
    fs::write(&secret, Secret::generate()).unwrap();
    let mut executor = volley();
    executor
        .args(["executor", "--scheduler", listener.url(), "--secret-file"])
        .arg(secret.path());
    let impostor = Impostor(Examiner::new(Secret::default()));
    tokio::spawn(listener.serve(Routes::new(ControlServer::new(impostor))));
    let output = tokio::process::Command::from(executor)
        .output()
        .await
        .unwrap();
    assert!(failure(&output).contains("did not prove"));
}

/// In a network of its own, where the address for all interfaces reaches nobody.
fn isolated(cluster: &Secure, arguments: &[&[&str]]) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["--user", "--map-root-user", "--net"])
        .arg(volley().get_program());
    command
        .args(arguments.concat())
        .current_dir(cluster.folder.path());
    command
}

#[tokio::test]
async fn listening_beyond_loopback_needs_authentication_and_tls_or_a_waiver() {
    let cluster = Secure::start(0, &[]);
    let scheduler: &[&str] = &[
        "scheduler",
        "--state",
        "open",
        "--bind",
        "0.0.0.0:0",
        "--http",
        "0.0.0.0:0",
    ];
    let users: &[&str] = &["--users", "users.toml"];
    let executor: &[&str] = &["executor", "--bind", "0.0.0.0:0"];
    for (arguments, needs) in [
        (&[scheduler][..], "needs --users and --tls-cert;"),
        (&[scheduler, &CERTIFICATES], "needs --users;"),
        (&[scheduler, users], "needs --tls-cert;"),
        (
            &[&["cluster"], &ANY_PORTS[..2], &["--http", "0.0.0.0:0"]],
            "needs --users",
        ),
        (&[executor], "needs --secret-file and --tls-cert;"),
        (&[executor, &SECRET], "needs --tls-cert;"),
    ] {
        let refusal = failure(&isolated(&cluster, arguments).output().unwrap());
        assert!(refusal.contains(needs), "{arguments:?}: {refusal}");
    }
    for arguments in [
        &[scheduler, users, &CERTIFICATES][..],
        &[scheduler, &["--insecure"]],
    ] {
        let output = isolated(&cluster, arguments)
            .arg("--exit-with-stdin")
            .output();
        assert!(stdout(&output.unwrap()).contains("://0.0.0.0:"));
    }

    let sql: &[&str] = &["sql", "--url", "grpc://192.0.2.1:7450", "-c", "SELECT 1"];
    let output = isolated(&cluster, &[sql]).env("VOLLEY_TOKEN", "t").output();
    assert!(failure(&output.unwrap()).contains("in plain text"));
}
