//! No credential in a statement comes back in an error, a plan, the history or a log.

use std::fs;

use super::Secure;

#[tokio::test]
async fn credentials_are_masked_wherever_a_statement_is_shown() {
    let cluster = Secure::start(1, &[]);
    fs::write(cluster.path("data/t.csv"), "n,password\n1,a\n").unwrap();
    let admin = cluster.session("admin").await;
    let table = "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'data/t.csv'";
    admin.run(table).await;
    let mut shown = Vec::new();
    for sql in [
        &format!("{table} OPTIONS ('aws.secret_access_key' 'hunter2' 'hunter2')"),
        "CREATE EXTERNAL TABLE u STORED AS CSV LOCATION 's3://id:hunter2@lake/a'",
        "SELECT * FROM 'https://host/a.csv?X-Amz-Signature=hunter2'",
        "SELECT * FROM 'https://ann:hunter2@host:port/a.csv'",
        "SET datafusion.execution.s3_secret = 'hunter2'",
        "SELECT 1 FROM t WHERE password = 'hunter2'::INT",
        "SELECT CAST('https://ann:hunter2@host/' || n AS INT) FROM t",
    ] {
        shown.push(admin.error(sql).await);
        let arguments = [
            "sql",
            "--url",
            &cluster.url,
            "--tls-ca",
            "ca.pem",
            "-c",
            sql,
        ];
        let output = cluster
            .volley(&arguments)
            .env("VOLLEY_TOKEN", cluster.token(&["admin"]))
            .output();
        shown.push(String::from_utf8(output.unwrap().stderr).unwrap());
    }
    let query = "SELECT 'https://ann:hunter2@host/' || n AS link FROM t";
    admin.run(&format!("CREATE VIEW v AS {query}")).await;
    admin
        .run("CREATE VIEW w AS SELECT n FROM t WHERE password = 'hunter2'")
        .await;
    assert_eq!(admin.rows("FROM v").await, ["https://ann:hunter2@host/1"]);
    for sql in [
        "EXPLAIN SELECT n FROM t WHERE password = 'hunter2'",
        "EXPLAIN ANALYZE SELECT * FROM v",
        "EXPLAIN SELECT * FROM w",
        "SHOW CREATE VIEW v",
        "SELECT definition FROM information_schema.views",
        "SELECT sql, error FROM system.queries",
        "SELECT error FROM system.tasks",
    ] {
        let text = admin.text(sql).await;
        assert!(text.contains("***"), "{sql}: {text}");
        shown.push(text);
    }
    shown.push(cluster.log());
    for text in shown {
        assert!(!text.is_empty() && !text.contains("hunter2"), "{text}");
    }
    assert!(admin.text("SHOW CREATE TABLE t").await.ends_with(table));
}
