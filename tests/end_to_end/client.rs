//! The Rust client: submitted queries, parallel results, several schedulers, and its examples.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::future::try_join_all;
use volley_client::{Client, Error, Parameters, Partition, Position, Result};

use crate::harness::{Cluster, ENDLESS, HELD, Session, example, rows, stdout, volley};

/// 0 to 199,999, in several partitions.
const NUMBERS: &str = "SELECT DISTINCT value FROM range(200000)";

async fn parallel_session(cluster: &Cluster) -> Session {
    let session = cluster.staged_session().await;
    session.set("volley.parallel_results", true).await;
    session.set("volley.shuffle_partitions", 4).await;
    session
}

/// A table of `NUMBERS` in four files.
fn write_numbers(cluster: &Cluster) -> String {
    for file in 0..4 {
        let lines = (file * 50_000..(file + 1) * 50_000).map(|it| format!("{it}\n"));
        std::fs::write(
            cluster.path(&format!("{file}.csv")),
            format!("value\n{}", String::from_iter(lines)),
        )
        .unwrap();
    }
    NUMBERS.replace(
        "range(200000)",
        &format!("'{}'", cluster.path("*.csv").display()),
    )
}

async fn read_all(partitions: &[Partition]) -> Result<Vec<u32>> {
    let reads = partitions
        .iter()
        .map(async |it| it.rows().await?.collect_batches().await);
    let batches = try_join_all(reads).await?.concat();
    let mut numbers = Vec::from_iter(rows(&batches).iter().map(|it| it.parse().unwrap()));
    numbers.sort_unstable();
    Ok(numbers)
}

#[tokio::test]
async fn a_submitted_query_outlives_its_client_and_is_read_any_number_of_times() {
    let cluster = Cluster::start(2).await;
    let sql = write_numbers(&cluster) + " ORDER BY value DESC";
    let id = parallel_session(&cluster)
        .await
        .0
        .submit(&sql)
        .await
        .unwrap()
        .id();

    let other = cluster.session().await;
    let mut query = other.0.attach(id).await.unwrap();
    let mut seen = vec![0.0];
    while let Some(done) = query.next_progress().await.unwrap() {
        seen.push(done);
    }
    assert!(seen.is_sorted() && seen.last() < Some(&1.0), "{seen:?}");
    assert_eq!(other.0.progress(id).await.unwrap(), 1.0);
    assert_eq!(
        query.partitions().await.unwrap().len(),
        1,
        "a sorted result is not divided"
    );
    let expected = Vec::from_iter((0..200_000).rev().map(|it| it.to_string()));
    for _ in 0..2 {
        let batches = query.rows().await.unwrap().collect_batches().await.unwrap();
        assert!(rows(&batches) == expected);
    }
    let history = format!("SELECT state, output_rows FROM system.queries WHERE query_id = {id}");
    assert_eq!(other.rows(&history).await, ["finished, 200000"]);

    query.cancel().await.unwrap();
    assert!(matches!(other.0.attach(id).await, Err(Error::NotFound(_))));
    other.eventually(HELD, &["0"]).await;
}

#[tokio::test]
async fn progress_is_told_and_a_query_is_cancelled_by_its_id() {
    let cluster = Cluster::start(1).await;
    let session = cluster.staged_session().await;
    // The subquery is a stage that finishes.
    let sql = format!("{ENDLESS} WHERE value > (SELECT max(value) FROM range(9))");
    let stream = session.0.query(&sql).await.unwrap();
    while session.0.progress(stream.id()).await.unwrap() == 0.0 {}
    assert_eq!(session.0.progress(stream.id()).await.unwrap(), 0.5);
    assert!(session.0.cancel(stream.id()).await.unwrap());
    assert!(matches!(
        stream.collect_batches().await,
        Err(Error::Cancelled(_))
    ));

    let mut query = session.0.submit(&sql).await.unwrap();
    while query.next_progress().await.unwrap() != Some(0.5) {}
    assert!(session.0.cancel(query.id()).await.unwrap());
    session
        .eventually("SELECT state FROM system.queries", &["cancelled"; 2])
        .await;
    assert!(!session.0.cancel(query.id()).await.unwrap());
    session.eventually(HELD, &["0"]).await;

    let failing = async {
        session
            .0
            .submit("SELECT 1 / value FROM range(3)")
            .await?
            .rows()
            .await
    };
    assert!(
        failing
            .await
            .unwrap_err()
            .to_string()
            .contains("Divide by zero")
    );
    let mut local = session
        .0
        .submit("SELECT count(*) FROM system.executors")
        .await
        .unwrap();
    assert_eq!(
        rows(&local.rows().await.unwrap().collect_batches().await.unwrap()),
        ["1"]
    );
}

#[tokio::test]
async fn asking_for_progress_leaves_the_answer_alone() {
    let cluster = Cluster::start(2).await;
    let Session(client) = cluster.staged_session().await;
    let numbers = write_numbers(&cluster);
    let sql = format!("SELECT count(*) + (SELECT max(value) FROM range(9)) FROM ({numbers})");
    let stream = client.query(&sql).await.unwrap();
    while client.progress(stream.id()).await.unwrap() < 1.0 {}
    assert_eq!(rows(&stream.collect_batches().await.unwrap()), ["200008"]);
}

#[tokio::test]
async fn partitions_come_from_the_executors_and_survive_the_loss_of_one() {
    let mut cluster = Cluster::start(2).await;
    let session = parallel_session(&cluster).await;
    let sql = write_numbers(&cluster);
    let partitions = session
        .0
        .submit(&sql)
        .await
        .unwrap()
        .partitions()
        .await
        .unwrap();
    assert_eq!(partitions.len(), 4);
    let expected = Vec::from_iter(0..200_000);

    let scheduler = cluster.servers().last().unwrap();
    scheduler.signal(nix::sys::signal::SIGSTOP);
    let without_scheduler = read_all(&partitions).await;
    scheduler.signal(nix::sys::signal::SIGCONT);
    assert!(without_scheduler.unwrap() == expected);

    cluster.executors.pop();
    assert!(read_all(&partitions).await.unwrap() == expected);
    assert_eq!(session.rows(&sql).await.len(), 200_000);
    assert_eq!(
        session.rows(&format!("{sql} WHERE value < 0")).await,
        [""; 0]
    );
}

#[tokio::test]
async fn a_result_lasts_while_it_is_read_and_is_then_freed() {
    let mut cluster = Cluster::of(volley(), &["--result-lifetime", "4s"]);
    cluster.add_executor(&["--cores", "1"]).await;
    let session = parallel_session(&cluster).await;
    let query = session.0.submit("SELECT * FROM range(9)").await;
    let partitions = query.unwrap().partitions().await.unwrap();
    for _ in 0..60 {
        assert_eq!(read_all(&partitions).await.unwrap().len(), 9);
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    session.eventually(HELD, &["0"]).await;
    assert!(matches!(
        partitions[0].rows().await,
        Err(Error::NotFound(_))
    ));
}

#[tokio::test]
async fn a_partition_that_cannot_be_made_again_fails_alone() {
    let mut cluster = Cluster::start(2).await;
    let sql = write_numbers(&cluster) + " WHERE random() < 2";
    let query = parallel_session(&cluster).await.0.submit(&sql).await;
    let partitions = query.unwrap().partitions().await.unwrap();
    cluster.executors.pop();
    cluster.await_executors().await;
    let mut readable = Vec::new();
    for partition in partitions.chunks(1) {
        match read_all(partition).await {
            Ok(numbers) => readable.push((partition, numbers)),
            Err(error) => assert!(error.to_string().contains("run the query again"), "{error}"),
        }
    }
    assert!((1..partitions.len()).contains(&readable.len()));
    for (partition, numbers) in readable {
        assert!(read_all(partition).await.unwrap() == numbers);
    }
}

#[tokio::test]
async fn a_session_moves_to_the_next_scheduler_with_its_settings_and_statements() {
    let (first, mut second) = (Cluster::start(1).await, Cluster::start(1).await);
    let session = Session::connect(&format!("{},{}", first.url, second.url)).await;
    session
        .set("datafusion.execution.time_zone", "+05:00")
        .await;
    let sql = "SELECT TIMESTAMPTZ '2020-01-01 00:00:00Z'";
    let prepared = session.0.prepare(sql).await.unwrap();
    let run = async || loop {
        // A call on a connection that has just broken may have arrived, and is not repeated.
        match async { prepared.query(()).await?.collect_batches().await }.await {
            Err(Error::Unavailable(_)) => {}
            outcome => return rows(&outcome.unwrap()),
        }
    };
    assert_eq!(run().await, ["2020-01-01T05:00:00+05:00"]);
    let urls = format!("{},{}", first.url, second.url);
    drop(first);
    assert_eq!(run().await, ["2020-01-01T05:00:00+05:00"]);
    assert!(Client::connect(&urls).await.is_ok());
    second.restart_scheduler().await;
    assert_eq!(run().await, ["2020-01-01T05:00:00+05:00"]);
}

#[tokio::test]
async fn parameters_bind_by_position_or_name_and_updates_count() {
    let cluster = Cluster::start(1).await;
    let Session(client) = cluster.session().await;
    let run = async |sql, parameters: Parameters| {
        let stream = client
            .prepare(sql)
            .await
            .unwrap()
            .query(parameters)
            .await
            .unwrap();
        rows(&stream.collect_batches().await.unwrap())
    };
    let values = Parameters::new()
        .with(1)
        .with("it's; --")
        .with(None::<f64>)
        .with(true);
    assert_eq!(
        run("SELECT ? a, ? b, ? c, ? d", values).await,
        ["1, it's; --, NULL, true"]
    );
    assert_eq!(
        run(
            "SELECT $b - $a",
            Parameters::new().named("b", 5).named("a", 2)
        )
        .await,
        ["3"]
    );
    assert_eq!(
        run(
            "FROM range(9) LIMIT ? OFFSET ?",
            Parameters::new().with(2).with(3)
        )
        .await,
        ["3", "4"]
    );

    let below = client
        .prepare("SELECT * FROM range(9) WHERE value < ?")
        .await
        .unwrap();
    let limits = Arc::new(Int64Array::from(vec![2, 5])) as ArrayRef;
    let limits = RecordBatch::try_from_iter([("$1", limits)]).unwrap();
    assert_eq!(below.execute(limits.clone()).await.unwrap(), 7);
    assert_eq!(below.execute(limits.slice(0, 0)).await.unwrap(), 0);
    assert_eq!(client.execute("CREATE SCHEMA s").await.unwrap(), 0);
}

#[tokio::test]
async fn an_error_tells_its_place() {
    let cluster = Cluster::start(0).await;
    let session = cluster.session().await;
    session.run("CREATE VIEW v AS SELECT 1 AS n").await;
    for (sql, line, column) in [
        ("SELECT 'é',\n  nn FROM v", 2, 3),
        ("SELECT n FROM v JOIN w USING (n)", 1, 22),
        ("SELECT n,\n sqr(n) FROM v", 2, 2),
        ("SELECT n FROM v ORDER n", 1, 17),
        ("SELECT 'open", 1, 8),
    ] {
        let error = session.try_batches(sql).await.unwrap_err();
        let Error::Statement {
            place: Some(place), ..
        } = &error
        else {
            panic!("{sql}: {error:?}");
        };
        assert_eq!(place.start, Position { line, column }, "{sql}: {error}");
    }
}

#[tokio::test]
async fn the_examples_run() {
    let cluster = Cluster::start(1).await;
    for (name, expected) in [
        ("query", "| above six | 24    |"),
        ("submit", "| 1000  |"),
        ("dataframe", "| 0   | 470   |\n| 1   | 475   |"),
    ] {
        let output = stdout(&example(name).arg(&cluster.url).output().unwrap());
        assert!(output.contains(expected), "{output}");
    }
}
