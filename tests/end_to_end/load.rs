//! Many clients, a full queue, cancels, slow readers, and what is left afterwards.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use volley_client::Error;

use crate::harness::{Cluster, ENDLESS, HELD, PATIENCE, Server, Session, eventually, volley};

const STATES: &str = "SELECT state FROM system.queries ORDER BY query_id";

async fn cluster_with(scheduler_flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::of(volley(), scheduler_flags).with_parcels().await;
    for _ in 0..2 {
        cluster.add_executor(&["--cores", "1"]).await;
    }
    cluster
}

async fn kill_running_queries(session: &Session) {
    for id in session
        .rows("SELECT query_id FROM system.queries WHERE state = 'running'")
        .await
    {
        session.run(&format!("KILL QUERY {id}")).await;
    }
}

#[tokio::test]
async fn sixty_four_clients_at_once_each_get_their_own_answer() {
    let cluster = cluster_with(&["--max-running-queries=24"]).await;
    let clients = (1..=64).map(async |client: u64| {
        let session = cluster.staged_session().await;
        session.set("volley.broadcast_bytes", client % 2 * 1_000_000).await;
        let sql = format!(
            "SELECT count(*), sum(a.grams) FROM parcels a JOIN parcels b USING (id) WHERE b.id <= {client}"
        );
        assert_eq!(session.rows(&sql).await, [format!("{client}, {}", client * (client + 1))]);
    });
    futures::future::join_all(clients).await;
}

#[tokio::test]
async fn a_query_waits_its_turn_and_a_full_queue_refuses() {
    let cluster = cluster_with(&["--max-running-queries=1", "--max-queued-queries=1"]).await;
    let session = cluster.session().await;
    let running = session.0.query(ENDLESS).await.unwrap();
    session.eventually(STATES, &["running"]).await;
    let queued = session.0.query("SELECT 6 * 7").await.unwrap();
    session.eventually(STATES, &["running", "queued"]).await;
    let refused = session.try_batches("SELECT 1").await.unwrap_err();
    assert!(
        matches!(&refused, Error::Unavailable(it) if it.contains("queue is full")),
        "{refused}"
    );

    kill_running_queries(&session).await;
    let killed = running.collect_batches().await.unwrap_err();
    assert!(
        matches!(&killed, Error::Cancelled(it) if it.contains("KILL QUERY")),
        "{killed}"
    );
    assert_eq!(
        crate::harness::rows(&queued.collect_batches().await.unwrap()),
        ["42"]
    );
    assert_eq!(session.rows(STATES).await, ["cancelled", "finished"]);
    assert!(session.error("KILL QUERY 7").await.contains("no query 7"));
}

/// Each would run for hours inside one operator, on little input.
const BUSY: [&str; 7] = [
    ENDLESS,
    "SELECT sum(a.value * b.value % 7) FROM range(3000000) a, range(3000000) b",
    "SELECT count(*) FROM range(3000000) a JOIN range(3000000) b ON a.value + b.value < 0",
    "SELECT sum(a.value * b.value % 7) FROM range(3000000) a JOIN range(3000000) b ON a.value / 9000000 = b.value / 9000000",
    "SELECT count(*) FROM range(3000000) a JOIN range(3000000) b ON a.value / 9000000 = b.value / 9000000 AND a.value + b.value < 0",
    "WITH RECURSIVE r AS (SELECT 1 n UNION ALL SELECT n + 1 FROM r) SELECT max(n) FROM r",
    "SELECT sum(m) FROM (SELECT median(value) OVER (ORDER BY value ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) m FROM range(1000000))",
];

#[tokio::test]
async fn every_way_to_cancel_frees_the_core_whatever_it_was_doing() {
    let cluster = Cluster::start(1).await;
    let (session, executor) = (cluster.session().await, &cluster.executors[0]);
    for (index, sql) in BUSY.into_iter().enumerate() {
        let query = session.0.query(sql).await.unwrap();
        eventually(sql, || executor.is_computing()).await;
        // By now it is past reading its inputs.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        match index % 2 {
            0 => drop(query),
            _ => kill_running_queries(&session).await,
        }
        eventually(sql, || !executor.is_computing()).await;
    }

    session.set("volley.statement_timeout", "300ms").await;
    let late = session.try_batches(ENDLESS).await.unwrap_err();
    assert!(
        matches!(&late, Error::Cancelled(it) if it.contains("statement_timeout")),
        "{late}"
    );
    session.set("volley.statement_timeout", 0).await;
    eventually("a timeout", || !executor.is_computing()).await;

    let mut shell = volley();
    let shell = Server(
        shell
            .args(["sql", "--url", &cluster.url, "-c", ENDLESS])
            .spawn()
            .unwrap(),
    );
    eventually("the shell's query", || executor.is_computing()).await;
    shell.signal(nix::sys::signal::Signal::SIGINT);
    eventually("Ctrl-C", || !executor.is_computing()).await;
    session.eventually(HELD, &["0"]).await;
}

#[tokio::test]
async fn a_slow_reader_of_a_huge_result_makes_nothing_grow_and_holds_nobody_up() {
    let cluster = cluster_with(&["--max-running-queries=1"]).await;
    let session = cluster.session().await;
    let mut rows = session
        .0
        .query("SELECT * FROM range(10000000000)")
        .await
        .unwrap();
    let mut read_a_gigabyte_of = async |share: usize| {
        let mut left = (1 << 27) / share as isize;
        while left > 0 {
            left -= rows.try_next().await.unwrap().unwrap().num_rows() as isize;
        }
        eventually("a pause", || {
            !cluster.executors.iter().any(Server::is_computing)
        })
        .await;
        cluster
            .servers()
            .map(|server| server.mebibytes("RssAnon"))
            .sum::<u64>()
    };
    let (early, late) = (read_a_gigabyte_of(8).await, read_a_gigabyte_of(1).await);
    assert!(
        late < early + 64 && late < 400,
        "{early} MiB, then {late} MiB"
    );
    assert_eq!(
        session
            .rows("SELECT sum(spilled_bytes) FROM system.executors")
            .await,
        ["0"]
    );
    assert_eq!(
        session.rows("SELECT sum(grams) FROM parcels").await,
        ["1001000"]
    );
    drop(rows);
    session.eventually(HELD, &["0"]).await;
}

#[tokio::test]
async fn an_error_that_comes_after_many_rows_is_the_querys_own() {
    let cluster = Cluster::start(1).await;
    let sql = "SELECT 1 / (9000000 - value) FROM range(10000000)";
    let error = cluster.session().await.try_batches(sql).await.unwrap_err();
    assert!(
        matches!(&error, Error::Statement { message: it, .. } if it.contains("Divide by zero")),
        "{error}"
    );
}

#[tokio::test]
async fn two_thousand_queries_some_cancelled_and_some_abandoned_leave_nothing_behind() {
    let cluster = cluster_with(&["--reader-timeout=2s"]).await;
    let sql = "SELECT depot, count(*) FROM parcels GROUP BY depot";
    // More than a connection buffers, so that the scheduler is left waiting.
    let unread = "SELECT value FROM range(1000000)";
    let run = async |queries: usize| {
        let each = stream::iter(0..queries).map(async |query| {
            let session = cluster.session().await;
            session.set("volley.small_query_bytes", 0).await;
            match query % 20 {
                0 | 10 => drop(session.0.query(sql).await.unwrap()),
                1 => return Some(session.0.query(unread).await.unwrap()),
                11 => return Some(session.0.query(sql).await.unwrap()),
                _ => assert_eq!(session.rows(sql).await.len(), 10),
            }
            None
        });
        let abandoned: Vec<_> = each.buffer_unordered(8).collect().await;
        let session = cluster.session().await;
        let live = "SELECT count(*) FROM system.queries WHERE state IN ('running', 'queued')";
        session.eventually(live, &["0"]).await;
        session.eventually(HELD, &["0"]).await;
        drop(abandoned);
    };
    let descriptors = || {
        cluster
            .servers()
            .map(|it| it.descriptors().len())
            .sum::<usize>()
    };
    let memory = || {
        cluster
            .servers()
            .map(|it| it.mebibytes("RssAnon"))
            .sum::<u64>()
    };

    // Executors and the scheduler keep one connection to each executor, which has two ends.
    let descriptors_when_warm = descriptors() + 2 * 4;
    run(100).await;
    let memory_when_warm = memory();
    tokio::time::timeout(PATIENCE * 5, run(2000)).await.unwrap();
    eventually("sockets and files", || {
        descriptors() <= descriptors_when_warm
    })
    .await;
    eventually("memory", || memory() < memory_when_warm + 32).await;
}
