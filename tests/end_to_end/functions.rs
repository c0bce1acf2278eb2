//! A user's own build of the binary, with functions added: the example `functions`.

use std::process::Command;

use crate::harness::{Cluster, example, stdout};

fn own_build() -> Command {
    example("functions")
}

#[tokio::test]
async fn added_functions_run_on_the_executors() {
    let mut cluster = Cluster::of(own_build(), &[]).with_parcels().await;
    for _ in 0..2 {
        cluster
            .add_executor_of(own_build(), &cluster.url.clone(), &["--cores", "1"])
            .await;
    }
    let session = cluster.staged_session().await;
    let sql = "SELECT shout(town), round(geometric_mean(pow(2, id / 500)), 3)
               FROM parcels JOIN depots USING (depot) WHERE id < 1000 GROUP BY 1 ORDER BY 1";
    assert_eq!(
        session.rows(sql).await,
        ["AIX!, 1.419", "BLY!, 1.414", "NULL, 1.414"]
    );
    let runners = "SELECT count(DISTINCT executor_id) FROM system.tasks";
    assert_eq!(session.rows(runners).await, ["2"]);
}

#[test]
fn added_functions_run_embedded() {
    let sql = "SELECT shout('n' || value) loud FROM range(1)";
    let output = own_build()
        .args(["sql", "--format", "csv", "-c", sql])
        .output();
    assert_eq!(stdout(&output.unwrap()), "loud\nN0!\n");
}

#[tokio::test]
async fn a_function_that_executors_lack_fails_the_query_by_name_and_costs_none_of_them() {
    let mut cluster = Cluster::of(own_build(), &[]).with_parcels().await;
    for _ in 0..2 {
        cluster.add_executor(&["--cores", "1"]).await;
    }
    let session = cluster.staged_session().await;
    for (name, sql) in [
        ("shout", "SELECT shout(town) FROM depots"),
        ("geometric_mean", "SELECT geometric_mean(id) FROM parcels"),
    ] {
        let error = session.error(sql).await;
        assert!(
            error.contains(name) && error.contains("same build"),
            "{error}"
        );
    }
    assert_eq!(
        session
            .rows("SELECT executor_id FROM system.executors")
            .await,
        ["1", "2"]
    );
    assert_eq!(
        session.rows("SELECT max(attempt) FROM system.tasks").await,
        ["0"]
    );
    assert_eq!(
        session.rows("SELECT sum(grams) FROM parcels").await,
        ["1001000"]
    );
}
