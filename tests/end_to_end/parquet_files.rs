//! Tables whose files differ from each other, and statistics that do not tell the whole truth.

use crate::fixture::{create_table, write_parquet};
use crate::harness::Cluster;
use crate::layouts::{layout, matrix};

#[tokio::test]
async fn files_may_order_narrow_or_lack_columns() {
    let cluster = Cluster::start(2).await;
    let folder = cluster.path("stock");
    for (name, rows) in [
        ("a", "SELECT 1 sku, 'nut' label, 10 amount"),
        ("b", "SELECT 20::int amount, 2::smallint sku"),
    ] {
        write_parquet(&folder.join(format!("{name}.parquet")), rows, 10).await;
    }
    let session = cluster.staged_session().await;
    let columns = "stock (sku BIGINT, label TEXT, amount BIGINT)";
    session.run(&create_table(columns, &folder)).await;
    let all = session.rows("SELECT * FROM stock ORDER BY sku").await;
    assert_eq!(all, ["1, nut, 10", "2, NULL, 20"]);
    for condition in ["label IS NULL", "amount > 15", "sku = 2"] {
        let sql = format!("SELECT amount FROM stock WHERE {condition}");
        assert_eq!(session.rows(&sql).await, ["20"], "{condition}");
    }
}

#[tokio::test]
async fn folder_names_are_columns_that_conditions_and_joins_can_use() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let folder = cluster.path("visits");
    for (town, people) in [("Aix", 5), ("Bly", 7), ("Dax", 9)] {
        let file = folder.join(format!("town={town}/0.parquet"));
        write_parquet(&file, &format!("SELECT {people} people"), 10).await;
    }
    let session = cluster.staged_session().await;
    session.run(&create_table("visits", &folder)).await;
    let either = "SELECT sum(people) FROM visits WHERE town = 'Aix' OR people > 8";
    assert_eq!(session.rows(either).await, ["14"]);
    let joined = "SELECT town, people FROM visits JOIN depots USING (town) WHERE depot = 1";
    assert_eq!(session.rows(joined).await, ["Bly, 7"]);
}

#[tokio::test]
async fn nan_is_not_lost_to_statistics() {
    let cluster = Cluster::start(2).await;
    let levels = "SELECT *, [1] tags FROM (VALUES (3.5), ('NaN'::double), (3.5)) gauges(level)";
    cluster.add_table("gauges", [levels.to_owned()]).await;
    let cases = [
        ("SELECT count(*) FROM gauges WHERE level > 9", "1"),
        ("SELECT count(*) FROM gauges WHERE level = 3.5", "2"),
        (
            "SELECT level FROM gauges ORDER BY level DESC LIMIT 1",
            "NaN",
        ),
        ("SELECT max(level) FROM gauges", "NaN"),
        ("SELECT level, tags FROM gauges WHERE level > 9", "NaN, [1]"),
        (
            "SELECT level, tags FROM gauges ORDER BY level DESC LIMIT 1",
            "NaN, [1]",
        ),
    ];
    let mut layouts = matrix();
    layouts.extend([
        layout("volley.disabled_rewrites='parquet_scan'"),
        layout(
            "volley.disabled_rewrites='parquet_scan' datafusion.execution.parquet.pruning=false",
        ),
    ]);
    for layout in layouts {
        let session = cluster.session_with(&layout).await;
        for (sql, expected) in cases {
            assert_eq!(session.rows(sql).await, [expected], "{sql} with {layout:?}");
        }
    }
}

#[tokio::test]
async fn nested_columns_are_read_and_joined() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let rows =
        "SELECT value depot, named_struct('n', value * 2) size, [value, 1] tags FROM range(9)";
    cluster.add_table("shelves", [rows.to_owned()]).await;
    let session = cluster.staged_session().await;
    let sql = "SELECT size.n, tags FROM shelves JOIN depots USING (depot) WHERE town = 'Bly'";
    assert_eq!(session.rows(sql).await, ["2, [1, 1]"]);
}

#[tokio::test]
async fn a_row_tells_its_file_and_its_place_in_it() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let place = "SELECT right(input_file_name(), 9), file_row_index() FROM parcels WHERE id = 130";
    let joined = "SELECT town, n FROM (SELECT id, file_row_index() n FROM parcels)
                  JOIN depots ON id = depot + 125 ORDER BY id";
    let rows = ["Aix, 124", "Bly, 0", "NULL, 1", "Cor, 76"];
    cluster
        .check(&[(place, &["1.parquet, 4"]), (joined, &rows)])
        .await;
}
