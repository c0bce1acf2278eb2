//! CSV and JSON files, which executors must read with the options that their table was given.

use datafusion::prelude::SessionContext;

use crate::harness::Cluster;

#[tokio::test]
async fn format_options_reach_the_executors() {
    let cluster = Cluster::start(2).await;
    let copy = format!(
        "COPY (SELECT * FROM (VALUES (1, 40), (2, 60)) tolls(gate, cents)) TO '{}'
         STORED AS CSV OPTIONS ('format.compression' 'gzip')",
        cluster.path("zipped.csv.gz").display()
    );
    let stock = SessionContext::new();
    stock.sql(&copy).await.unwrap().collect().await.unwrap();
    std::fs::write(cluster.path("barred.csv"), "gate,cents|1,40|2,60|").unwrap();
    let array = r#"[{"gate": 1, "cents": 40}, {"gate": 2, "cents": 60}]"#;
    std::fs::write(cluster.path("listed.json"), array).unwrap();

    for (file, format, option) in [
        ("zipped.csv.gz", "CSV", "'format.compression' 'gzip'"),
        ("barred.csv", "CSV", "'format.terminator' '|'"),
        ("listed.json", "JSON", "'format.newline_delimited' 'false'"),
    ] {
        let create = format!(
            "CREATE OR REPLACE EXTERNAL TABLE tolls (gate BIGINT, cents BIGINT)
             STORED AS {format} LOCATION '{}' OPTIONS ({option})",
            cluster.path(file).display()
        );
        cluster.session().await.run(&create).await;
        let totals = format!("SELECT count(*), sum(cents) FROM tolls -- {file}");
        cluster.check(&[(&totals, &["2, 100"])]).await;
    }
}
