//! The examples in `docs/semantics.md` give the results that are printed under them.

use crate::harness::Cluster;

const PAGE: &str = include_str!("../../docs/semantics.md");

/// Each statement, with the comments that follow it.
fn examples() -> Vec<(String, Vec<&'static str>)> {
    let blocks = PAGE.split("```sql\n").skip(1);
    let lines = blocks.flat_map(|block| block.lines().take_while(|&line| line != "```"));
    let mut examples: Vec<(String, Vec<&str>)> = Vec::new();
    for line in lines {
        match (line.strip_prefix("-- "), examples.last_mut()) {
            (Some(row), Some((_, rows))) => rows.push(row),
            (None, Some((sql, _))) if !sql.ends_with(';') => *sql += &format!("\n{line}"),
            _ => examples.push((line.to_owned(), Vec::new())),
        }
    }
    examples
}

#[tokio::test]
async fn every_example_is_true() {
    let examples = examples();
    assert_eq!(examples.len(), PAGE.matches(";\n").count());
    let cluster = Cluster::start(2).await;
    for session in [cluster.session().await, cluster.staged_session().await] {
        for (sql, rows) in &examples {
            match rows.first().and_then(|row| row.strip_prefix("error: ")) {
                Some(cause) => {
                    let error = session.error(sql).await;
                    assert!(error.contains(cause), "{sql}: {error}");
                }
                None => assert_eq!(session.rows(sql).await, *rows, "{sql}"),
            }
        }
    }
}
