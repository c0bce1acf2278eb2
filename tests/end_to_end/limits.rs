//! Generated SQL runs while it is within the limits, and past them is refused with the limit named.

use volley_client::Error;

use crate::harness::{Cluster, Session};

/// One row, in which `a` is 1.
const ONE: &str = "FROM range(1, 2) t(a)";

/// `count` copies of `link`, with `#` as the number of each from 1 and `@` as the one before.
fn chain(link: &str, count: usize) -> String {
    let numbered = |number: usize| {
        let link = link.replace('#', &number.to_string());
        link.replace('@', &(number - 1).to_string())
    };
    (1..=count).map(numbered).collect()
}

/// `core` inside `depth` copies of `layer`, each in the place of the `@` of the next.
fn nest(layer: &str, core: &str, depth: usize) -> String {
    let (before, after) = layer.split_once('@').unwrap();
    format!("{}{core}{}", before.repeat(depth), after.repeat(depth))
}

fn value(expr: String) -> String {
    format!("SELECT {expr} AS r {ONE}")
}

fn ctes(body: &str, count: usize, last: &str) -> String {
    let others = chain(&format!(", c# AS ({body})"), count);
    let last = last.replace('#', &count.to_string());
    format!("WITH c0 AS (SELECT a {ONE}){others} {last}")
}

async fn assert_refused(session: &Session, sql: &str, limit: &str) {
    let start = &sql[..sql.len().min(100)];
    let Err(Error::Statement { message: error, .. }) = session.try_batches(sql).await else {
        panic!("{start} is not refused");
    };
    assert!(error.contains(limit), "{start}: {error}");
}

/// A statement by its size; a size that runs, with the answer; a size that is refused, with the limit.
type Shape = (
    fn(usize) -> String,
    (usize, &'static str),
    (usize, &'static str),
);

async fn check(shapes: &[Shape]) {
    let cluster = Cluster::start(1).await;
    let session = cluster.session().await;
    for &(sql, (allowed, answer), (excessive, limit)) in shapes {
        assert_refused(&session, &sql(excessive), limit).await;
        let sql = sql(allowed);
        assert_eq!(session.rows(&sql).await, [answer], "{sql}");
    }
    let executors = session.rows("SELECT executor_id FROM system.executors");
    assert_eq!(executors.await, ["1"]);
}

#[tokio::test]
async fn deep_expressions() {
    const NESTING: &str = "limit of 51 levels of nesting";
    const REPEATS: &str = "limit of 100000 terms repeated";
    check(&[
        (|n| value(nest("(@)", "a", n)), (45, "1"), (500, NESTING)),
        (
            |n| value(nest("NOT @", "a = 1", n)),
            (44, "true"),
            (500, NESTING),
        ),
        (
            |n| value(nest("CASE WHEN a = 0 THEN 0 ELSE @ END", "a", n)),
            (45, "1"),
            (100, NESTING),
        ),
        (
            |n| value(nest("@ + a", "a", n)),
            (300, "301"),
            (100_000, "limit of 2000 chained"),
        ),
        (
            |n| value(format!("false{}", chain(" OR a = #", n))),
            (900, "true"),
            (9000, "chained"),
        ),
        (
            |n| value(nest("coalesce(@, 0)", "nullif(a, 0)", n)),
            (10, "1"),
            (45, REPEATS),
        ),
        (
            |n| value(nest("coalesce(nullif(@, 0), a)", "a", n)),
            (5, "1"),
            (10, REPEATS),
        ),
        (
            |n| value(nest("(@ BETWEEN (a > 1) AND true)", "(a > 0)", n)),
            (10, "true"),
            (22, REPEATS),
        ),
        (
            |n| value(nest("(SELECT @)", "1", n)),
            (12, "1"),
            (22, "limit of 12 levels of subqueries"),
        ),
        (
            |n| {
                format!(
                    "SELECT x{n} FROM (SELECT a x0{} {ONE})",
                    chain(", x@ + x@ x#", n)
                )
            },
            (10, "1024"),
            (50, REPEATS),
        ),
        (
            |n| {
                ctes(
                    &format!("SELECT a{} a FROM c@", " + 1".repeat(100)),
                    n,
                    "FROM c#",
                )
            },
            (2, "201"),
            (100, "limit of 2000 chained"),
        ),
        (
            |n| ctes("SELECT a + a a FROM c@", n, "SELECT a FROM c# WHERE a > 0"),
            (10, "1024"),
            (50, REPEATS),
        ),
    ])
    .await;
}

#[tokio::test]
async fn deep_types() {
    const LEVELS: &str = "limit of 20 levels in a type";
    check(&[
        (
            |n| value(nest("[@]", "a", n) + " IS NULL"),
            (20, "false"),
            (45, LEVELS),
        ),
        (
            |n| value(nest("@[]", "NULL::int", n)),
            (20, "NULL"),
            (1900, LEVELS),
        ),
        (
            |n| value(format!("NULL::{}", nest("STRUCT<x @ >", "int", n))),
            (20, "NULL"),
            (45, LEVELS),
        ),
        (
            |n| {
                value(format!(
                    "arrow_cast(NULL, '{}')",
                    nest("List(@)", "Int8", n)
                ))
            },
            (20, "NULL"),
            (500_000, LEVELS),
        ),
        (
            |n| {
                ctes(
                    "SELECT {'x': a, 'y': a} a FROM c@",
                    n,
                    "SELECT count(a) FROM c#",
                )
            },
            (8, "1"),
            (40, "limit of 10000 fields in a type"),
        ),
    ])
    .await;
}

#[tokio::test]
async fn large_plans() {
    const JOINS: &str = "limit of 256 joins";
    const STEPS: &str = "limit of 20000 steps";
    check(&[
        (
            |n| format!("SELECT count(*) {ONE}{}", chain(", range(1) t#", n)),
            (256, "1"),
            (50_000, JOINS),
        ),
        (
            |n| {
                format!(
                    "SELECT a {ONE}{}",
                    chain(" JOIN range(2) t#(b) ON t#.b = a", n)
                )
            },
            (100, "1"),
            (300, JOINS),
        ),
        (
            |n| format!("SELECT 0{}", chain(" EXCEPT SELECT #", n)),
            (256, "0"),
            (300, JOINS),
        ),
        (
            |n| format!("SELECT a {ONE}{}", chain(" |> SELECT a + 1 a", n)),
            (100, "101"),
            (20_000, JOINS),
        ),
        // From 128 on, sorts that each yielded before reading their input would never start.
        (
            |n| value(format!("0{}", chain(" + sum(a) OVER (ORDER BY a + #)", n))),
            (130, "130"),
            (300, JOINS),
        ),
        (
            |n| {
                format!(
                    "SELECT count(*) FROM (SELECT 0{})",
                    chain(" UNION ALL SELECT #", n)
                )
            },
            (500, "501"),
            (50_000, "limit of 2000 chained"),
        ),
        (
            |n| ctes("SELECT a + 1 a FROM c@", n, "FROM c#"),
            (300, "301"),
            (20_000, "limit of 2000 chained"),
        ),
        (
            |n| ctes("FROM c@ UNION ALL FROM c@", n, "SELECT count(*) FROM c#"),
            (8, "256"),
            (40, STEPS),
        ),
        (
            |n| {
                format!(
                    "SELECT c{n} FROM (SELECT a{} {ONE})",
                    chain(", a + # c#", n)
                )
            },
            (1000, "1001"),
            (50_000, "limit of 10000 items"),
        ),
        (
            |n| {
                format!(
                    "SELECT count(*) FROM (SELECT 1 {ONE} GROUP BY CUBE (a{}))",
                    chain(", a + #", n - 1)
                )
            },
            (10, "1024"),
            (40, "limit of 16 columns in a CUBE"),
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_session_can_raise_the_nesting_only_as_far_as_the_stack_allows() {
    let cluster = Cluster::start(1).await;
    let session = cluster.session().await;
    session
        .set("datafusion.sql_parser.recursion_limit", 1_000_000)
        .await;
    let sql = |depth| nest("SELECT a FROM (@)", "SELECT 1 a", depth);
    assert_eq!(session.rows(&sql(95)).await, ["1"]);
    assert_refused(&session, &sql(900), "limit of 200 levels").await;
}

#[tokio::test]
async fn statements_that_are_not_queries_have_the_same_limits() {
    let cluster = Cluster::start(0).await;
    let session = cluster.session().await;
    let cast = format!("arrow_cast(NULL, '{}')", nest("List(@)", "Int8", 500_000));
    let table = |column| format!("CREATE EXTERNAL TABLE t (a {column}) STORED AS CSV LOCATION 'a'");
    for sql in [
        format!("EXPLAIN SELECT {cast}"),
        format!("CREATE VIEW v AS SELECT {cast}"),
        format!("COPY (SELECT {cast}) TO 'a.csv'"),
        table(format!("int DEFAULT {cast}")),
        table(nest("@[]", "int", 100)),
    ] {
        assert_refused(&session, &sql, "levels in a type").await;
    }
    assert_refused(
        &session,
        &nest("EXPLAIN @", "SELECT 1", 1900),
        "Nested EXPLAIN",
    )
    .await;
}

#[tokio::test]
async fn views_that_each_use_the_ones_before_twice_do_not_multiply_the_work() {
    let cluster = Cluster::start(1).await;
    let session = cluster.session().await;
    for name in ["a0", "b0", "c0"] {
        session
            .run(&format!("CREATE VIEW {name} AS SELECT 1 n"))
            .await;
    }
    // The plans stay small, and there are a billion paths to the first views.
    let unused = "AS WITH x AS (FROM a@), y AS (FROM b@) SELECT # n;";
    let views = chain(
        &format!("CREATE VIEW a# {unused} CREATE VIEW b# {unused}"),
        30,
    );
    for view in views.split_terminator(';') {
        session.run(view).await;
    }
    assert_eq!(session.rows("FROM a30").await, ["30"]);
    session.run("DROP VIEW a0").await;
    assert_refused(&session, "FROM a30", "a0").await;

    let views = chain(
        "CREATE VIEW c# AS SELECT n FROM c@ UNION ALL SELECT n FROM c@;",
        12,
    );
    let views = Vec::from_iter(views.split_terminator(';'));
    for view in &views[..11] {
        session.run(view).await;
    }
    assert_refused(&session, views[11], "limit of 20000 steps").await;
}
