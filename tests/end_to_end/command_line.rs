//! `volley sql` and `volley cluster`.

use std::net::TcpStream;

use crate::harness::{ANY_PORTS, Cluster, Server, Session, eventually, failure, stdout, volley};

#[test]
fn the_embedded_engine_reads_a_path_and_keeps_its_catalog_where_asked() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tolls.csv"), "gate,cents\n1,40\n2,60\n").unwrap();
    let sql = |text| {
        let mut command = volley();
        command.args(["sql", "--state", "state", "--format", "csv", "-c", text]);
        command.current_dir(&folder).output().unwrap()
    };
    let define = "CREATE VIEW paid AS SELECT sum(cents) total FROM 'tolls.csv'; SELECT 1 done";
    assert_eq!(stdout(&sql(define)), "done\n1\n");
    assert_eq!(stdout(&sql("SELECT * FROM paid")), "total\n100\n");
    assert!(failure(&sql("SELECT * FROM 'absent.csv'")).contains("absent.csv"));
}

#[tokio::test]
async fn a_script_runs_on_a_cluster_and_stops_at_its_first_failure() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let script = "SELECT town FROM depots WHERE depot = 1; SELECT 1 / 0; DROP TABLE depots";
    let flags = [
        "sql",
        "--url",
        &cluster.url,
        "--format",
        "json",
        "-c",
        script,
    ];
    let output = volley().args(flags).output().unwrap();
    assert!(failure(&output).contains("Divide by zero"));
    assert_eq!(output.stdout, b"[{\"town\":\"Bly\"}]\n");
    let session = cluster.session().await;
    assert_eq!(session.rows("SELECT count(*) FROM depots").await, ["4"]);
}

#[tokio::test]
async fn a_killed_cluster_takes_its_executors_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = volley();
    command
        .args(["cluster", "--executors", "3"])
        .args(ANY_PORTS);
    let mut cluster = Server::start(command.current_dir(&folder));
    let session = Session::connect(&cluster.url()).await;
    let urls = session.rows("SELECT url FROM system.executors").await;
    let on_loopback = urls
        .iter()
        .filter(|url| url.starts_with("grpc://127.0.0.1:"));
    assert_eq!(on_loopback.count(), 3);

    drop(cluster);
    for url in urls {
        eventually("the executor to exit", || {
            TcpStream::connect(&url["grpc://".len()..]).is_err()
        })
        .await;
    }
}

#[test]
fn a_csv_file_may_have_another_separator() {
    let folder = tempfile::tempdir().unwrap();
    for separator in [";", "\t", "|"] {
        let text = "gate,cents\r\n1,40\r\n2,60\r\n".replace(',', separator);
        std::fs::write(folder.path().join("tolls.csv"), text).unwrap();
        let mut sql = volley();
        sql.args([
            "sql",
            "--format",
            "csv",
            "-c",
            "SELECT sum(cents) total FROM 'tolls.csv'",
        ]);
        assert_eq!(
            stdout(&sql.current_dir(&folder).output().unwrap()),
            "total\n100\n"
        );
    }
}
