//! Passwords, tokens and roles.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use arrow_flight::{
    Action, Criteria, Empty, FlightData, FlightDescriptor, HandshakeRequest, Ticket,
};
use futures::future::join_all;
use futures::stream;
use tonic::Code;
use volley_client::{ConnectOptions, Error};

use super::{CERTIFICATES, SECRET, Secure, fed};
use crate::harness::{ANY_PORTS, PATIENCE, Server, Session, failure, stdout};

const ASK: &str = "SELECT count(*) FROM system.executors";

async fn refusal(options: ConnectOptions) -> String {
    match options.connect().await {
        Err(Error::Unauthenticated(message)) => message,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn every_call_needs_a_login() {
    let cluster = Secure::start(0, &[]);
    assert!(refusal(cluster.anonymous()).await.contains("needs a user"));
    let mut flight = cluster.flight(&cluster.url);
    let descriptor = FlightDescriptor::default;
    let data = || stream::iter([FlightData::new()]);
    let refusals = [
        flight
            .handshake(stream::iter([HandshakeRequest::default()]))
            .await
            .err(),
        flight.get_flight_info(descriptor()).await.err(),
        flight.poll_flight_info(descriptor()).await.err(),
        flight.get_schema(descriptor()).await.err(),
        flight.do_get(Ticket::default()).await.err(),
        flight.do_put(data()).await.err(),
        flight.do_exchange(data()).await.err(),
        flight
            .do_action(Action::new("CloseSession", ""))
            .await
            .err(),
        flight.list_actions(Empty {}).await.err(),
        flight.list_flights(Criteria::default()).await.err(),
    ];
    assert_eq!(
        refusals.map(|it| it.unwrap().code()),
        [Code::Unauthenticated; 10]
    );
}

#[tokio::test]
async fn guessing_is_stopped_and_others_can_still_log_in() {
    let cluster = Secure::start(0, &[]);
    let login = |user, password| cluster.anonymous().password(user, password);
    let pool = join_all((0..12).map(|_| login("ann", "ann-password").connect())).await;
    assert!(pool.iter().all(Result::is_ok));
    assert_eq!(
        refusal(login("nobody", "x")).await,
        "wrong user or password"
    );

    let guesses = join_all((0..40).map(|_| refusal(login("ann", "bob-password")))).await;
    let checked = guesses
        .iter()
        .filter(|it| *it == "wrong user or password")
        .count();
    assert!((5..10).contains(&checked), "{guesses:?}");
    assert!(
        refusal(login("ann", "ann-password"))
            .await
            .contains("too many logins")
    );
    assert_eq!(cluster.session("bob").await.rows(ASK).await, ["0"]);

    let log = cluster.log();
    assert!(log.contains("a login of ann from 127.0.0.1 failed"));
    assert!(!log.contains("-password") && !log.contains("nobody"));
}

#[tokio::test]
async fn a_token_works_on_any_scheduler_with_the_secret_and_no_other() {
    let cluster = Secure::start(0, &[]);
    let scheduler = |state: &str, flags: &[&str]| {
        let mut command = cluster.volley(&["scheduler", "--users", "users.toml", "--state", state]);
        let mut server = Server::start(command.args(ANY_PORTS).args(CERTIFICATES).args(flags));
        (
            ConnectOptions::new(&server.url()).tls(cluster.tls()),
            server,
        )
    };
    let ((sibling, _one), (stranger, _other)) = (scheduler("a", &SECRET), scheduler("b", &[]));
    let token = cluster.token(&["ann"]);
    let session = Session(sibling.token(&token).connect().await.unwrap());
    assert_eq!(session.rows(ASK).await, ["0"]);
    assert!(
        refusal(stranger.token(&token))
            .await
            .contains("not issued by this cluster")
    );

    let forged = token.replacen("CgNhbm4", "CgNib2I", 1);
    assert_ne!(forged, token);
    assert!(
        refusal(cluster.anonymous().token(&forged))
            .await
            .contains("not issued")
    );
    let expired = cluster.token(&["ann", "--lifetime", "0s"]);
    assert!(
        refusal(cluster.anonymous().token(&expired))
            .await
            .contains("expired")
    );
}

async fn until_refused(session: &Session, sql: &str) -> Error {
    let refused = async {
        loop {
            if let Err(error) = session.try_batches(sql).await {
                return error;
            }
        }
    };
    tokio::time::timeout(PATIENCE, refused).await.unwrap()
}

#[tokio::test]
async fn a_change_to_a_user_reaches_sessions_that_are_open() {
    let cluster = Secure::start(0, &[]);
    let [ann, bob, writer] = join_all(["ann", "bob", "writer"].map(|it| cluster.session(it)))
        .await
        .try_into()
        .ok()
        .unwrap();
    let create = "CREATE OR REPLACE VIEW v AS SELECT 1";
    writer.run(create).await;
    let user = |arguments: &[&str], input| fed(cluster.volley(&["user"]).args(arguments), input);
    stdout(&user(&["password", "ann"], "another password\r\n"));
    stdout(&user(&["remove", "bob"], ""));
    stdout(&user(&["role", "writer", "read"], ""));
    assert_eq!(
        stdout(&user(&["list"], "")),
        "admin\tadmin\nann\tread\nwriter\tread\n"
    );
    for session in [ann, bob] {
        assert!(matches!(
            until_refused(&session, ASK).await,
            Error::Unauthenticated(_)
        ));
    }
    assert!(matches!(
        until_refused(&writer, create).await,
        Error::Denied(_)
    ));
    let again = cluster.anonymous().password("ann", "another password");
    assert!(again.connect().await.is_ok());

    assert!(failure(&user(&["add", "eve"], "short\n")).contains("at least 8"));
    assert!(failure(&user(&["add", "ann"], "long enough\n")).contains("already"));
    assert!(failure(&user(&["add", "a:b"], "long enough\n")).contains("cannot name a user"));
    let file = fs::read_to_string(cluster.path("users.toml")).unwrap();
    assert!(file.contains("$argon2id$") && !file.contains("another"));
    for private in ["users.toml", "volley-state/secret"] {
        assert_eq!(
            fs::metadata(cluster.path(private))
                .unwrap()
                .permissions()
                .mode()
                & 0o077,
            0
        );
    }
}

#[tokio::test]
async fn a_reader_changes_nothing() {
    let cluster = Secure::start(1, &[]);
    fs::write(cluster.path("data/t.csv"), "n\n1\n").unwrap();
    let (ann, writer) = (
        cluster.session("ann").await,
        cluster.session("writer").await,
    );
    writer
        .run("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'data/t.csv'")
        .await;
    writer.run("CREATE VIEW v AS SELECT n FROM t").await;
    for sql in [
        "CREATE VIEW w AS SELECT 1",
        "CREATE SCHEMA s",
        "CREATE EXTERNAL TABLE u STORED AS CSV LOCATION 'data/t.csv'",
        "DROP VIEW v",
        "DROP TABLE t",
        "INSERT INTO t VALUES (2)",
        "EXPLAIN ANALYZE INSERT INTO t VALUES (2)",
        "COPY t TO 'data/u.csv'",
        "SELECT 1 INTO u",
    ] {
        for outcome in [
            ann.0.execute(sql).await.err(),
            ann.try_batches(sql).await.err(),
        ] {
            let Some(Error::Denied(message)) = outcome else {
                panic!("{sql}: {outcome:?}");
            };
            assert_eq!(
                message,
                "this needs the role write, and ann has the role read"
            );
        }
    }
    assert_eq!(ann.rows("SELECT * FROM v").await, ["1"]);
}

#[tokio::test]
async fn the_command_line_logs_in() {
    let cluster = Secure::start(0, &[]);
    let sql = || {
        cluster.volley(&[
            "sql",
            "--url",
            &cluster.url,
            "--tls-ca",
            "ca.pem",
            "--format",
            "csv",
            "-c",
            ASK,
        ])
    };
    fs::write(cluster.path("password"), "ann-password\r\n").unwrap();
    for output in [
        sql()
            .args(["--user", "ann", "--password-file", "password"])
            .output(),
        sql()
            .args(["--user", "ann"])
            .env("VOLLEY_PASSWORD", "ann-password")
            .output(),
        sql().env("VOLLEY_TOKEN", cluster.token(&["ann"])).output(),
    ] {
        assert_eq!(stdout(&output.unwrap()), "count(*)\n0\n");
    }
    assert!(failure(&sql().output().unwrap()).contains("needs a user"));
}
