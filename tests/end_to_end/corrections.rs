//! Answers about floats, times and join keys that stock DataFusion gets wrong.

use arrow::array::AsArray;
use arrow::compute::concat_batches;
use arrow::datatypes::Float64Type;

use crate::harness::Cluster;

#[tokio::test]
async fn all_nans_are_one_value_however_they_arise() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let stored = "SELECT *, [x] list FROM (VALUES (1.0), ('NaN'::double), (-'NaN'::double)) t(x)";
    cluster.add_table("stored", [stored.to_owned()]).await;
    let session = cluster.staged_session().await;
    for nans in [
        "SELECT x FROM stored WHERE isnan(x)",
        "SELECT unnest(list) x FROM stored WHERE x > 1",
        "SELECT 0.0 / 0.0 x",
        "SELECT (id - id)::double / (depot - depot) x FROM parcels",
        "SELECT ((id - id)::float / 0::float)::double x FROM parcels",
        "SELECT -x x FROM stored WHERE isnan(x)",
        "SELECT ln(-id) x FROM parcels",
        "SELECT ('-Na' || chr(78 + (id - id)::int))::double x FROM parcels",
        "SELECT sum((id % 2 - 0.5) / 0) x FROM parcels GROUP BY id % 5",
        "SELECT avg((id % 2 - 0.5) / 0) OVER (PARTITION BY id % 5) x FROM parcels",
    ] {
        let all =
            format!("WITH n AS ({nans}), t AS (FROM n UNION ALL VALUES (1), ('NaN'::double))");
        for (question, expected) in [
            (
                "SELECT DISTINCT x = 'NaN'::double, x > 1e300 FROM n",
                "true, true",
            ),
            (
                "SELECT x FROM t GROUP BY ROLLUP (x) ORDER BY x",
                "1.0; NaN; NULL",
            ),
            ("SELECT x FROM t ORDER BY x LIMIT 1", "1.0"),
            (
                "SELECT min(x), max(x), count(DISTINCT x) FROM t",
                "1.0, NaN, 2",
            ),
            (
                "SELECT count(*) FROM n LEFT ANTI JOIN (VALUES (2), ('NaN'::double)) u(x) USING (x)",
                "0",
            ),
        ] {
            let sql = format!("{all} {question}");
            assert_eq!(session.rows(&sql).await.join("; "), expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_sliding_frame_forgets_the_rows_that_left_it() {
    let cluster = Cluster::start(2).await;
    let points = "SELECT value id, nullif(value % 13, 5) / 7.0 x,
                    CASE WHEN value = 3 THEN 1e18 WHEN value = 9 THEN 'NaN'::double
                         WHEN value = 15 THEN 'inf'::double WHEN value BETWEEN 30 AND 40 THEN 0.1
                         WHEN value NOT BETWEEN 50 AND 60 THEN value * value % 11 / 3.0 END y
                  FROM range(100)";
    cluster.add_table("points", [points.to_owned()]).await;
    let session = cluster.staged_session().await;
    let of_one = "sum avg var var_pop stddev stddev_pop".split(' ');
    let of_two = "corr covar_samp covar_pop regr_slope regr_intercept regr_r2 regr_avgx regr_avgy \
                  regr_sxx regr_syy regr_sxy";
    let of_two = of_two.split(' ').map(|name| format!("{name}(p.y, p.x)"));
    let calls = Vec::from_iter(of_one.map(|name| format!("{name}(p.y)")).chain(of_two));
    let sliding = format!(
        "SELECT {} OVER w FROM points p WINDOW w AS (ORDER BY id ROWS 3 PRECEDING)
         ORDER BY id OFFSET 20",
        calls.join(" OVER w, ")
    );
    let afresh = format!(
        "SELECT {} FROM points e JOIN points p ON p.id BETWEEN e.id - 3 AND e.id
         GROUP BY e.id ORDER BY e.id OFFSET 20",
        calls.join(", ")
    );
    let table = async |sql| {
        let batches = session.batches(sql).await;
        concat_batches(batches[0].schema_ref(), &batches).unwrap()
    };
    let (sliding, afresh) = (table(&sliding).await, table(&afresh).await);
    assert_eq!([sliding.num_rows(), afresh.num_rows()], [80, 80]);
    for (index, call) in calls.iter().enumerate() {
        let [got, wanted] =
            [&sliding, &afresh].map(|it| it.column(index).as_primitive::<Float64Type>());
        for (row, pair) in got.iter().zip(wanted).enumerate() {
            let is_close = match pair {
                (Some(got), Some(wanted)) => (got - wanted).abs() < 1e-9,
                (got, wanted) => got == wanted,
            };
            assert!(is_close, "{call} in row {row}: {pair:?}");
        }
    }
}

#[tokio::test]
async fn seconds_since_1970_are_one_instant_in_every_zone() {
    let cluster = Cluster::start(1).await.with_parcels().await;
    let session = cluster.staged_session().await;
    let query = "SELECT to_timestamp(id), to_timestamp(1) FROM parcels WHERE id = 1";
    session.run(&format!("CREATE VIEW v AS {query}")).await;
    session
        .set("datafusion.execution.time_zone", "Asia/Tokyo")
        .await;
    for sql in [query, "SELECT * FROM v"] {
        let expected = "1970-01-01T09:00:01+09:00, 1970-01-01T09:00:01+09:00";
        assert_eq!(session.rows(sql).await, [expected], "{sql}");
    }
}

#[tokio::test]
async fn a_series_can_be_read_for_its_rows_alone() {
    let cluster = Cluster::start(1).await;
    let sql = "SELECT count(*) FROM range(10), generate_series(1, 3)";
    assert_eq!(cluster.session().await.rows(sql).await, ["30"]);
}

#[tokio::test]
async fn the_key_of_an_outer_join_comes_from_the_side_that_has_the_row() {
    let cluster = Cluster::start(2).await;
    let session = cluster.staged_session().await;
    for (name, keys) in [("z", "(1), (2)"), ("b", "(2), (3)"), ("c", "(3), (4)")] {
        session
            .run(&format!("CREATE VIEW {name}(k) AS VALUES {keys}"))
            .await;
    }
    for (sql, expected) in [
        ("SELECT * FROM z LEFT JOIN b USING (k)", "1; 2"),
        ("SELECT * FROM z NATURAL RIGHT JOIN b", "2; 3"),
        (
            "SELECT k, z.k + 0, b.k + 0 FROM z FULL JOIN b USING (k)",
            "1, 1, NULL; 2, 2, 2; 3, NULL, 3",
        ),
        (
            "SELECT k, count(*) FROM z FULL JOIN b USING (k) GROUP BY k HAVING k > 2",
            "3, 1",
        ),
        (
            "SELECT * FROM z FULL JOIN b USING (k) FULL JOIN c USING (k)",
            "1; 2; 3; 4",
        ),
        (
            "SELECT * FROM c JOIN (z FULL JOIN b USING (k)) USING (k)",
            "3",
        ),
        (
            "SELECT k FROM z JOIN b USING (k) JOIN z y USING (k) LEFT JOIN c USING (k)",
            "2",
        ),
    ] {
        let sql = format!("{sql} ORDER BY 1");
        assert_eq!(session.rows(&sql).await.join("; "), expected, "{sql}");
    }
    for join in [
        "JOIN b USING (k)",
        "NATURAL JOIN b",
        "JOIN b USING (K) JOIN c ON true",
    ] {
        let sql = format!("SELECT * FROM z q WHERE EXISTS (SELECT 1 FROM z {join} WHERE k = q.k)");
        assert!(
            session
                .error(&sql)
                .await
                .contains("join key k with its table"),
            "{sql}"
        );
    }
    let own_key = "SELECT k FROM z JOIN b USING (k) WHERE b.k < (SELECT min(k) FROM c)";
    assert_eq!(session.rows(own_key).await, ["2"]);
}

#[tokio::test]
async fn half_floats_are_ranked_and_extremes_that_cannot_be_compared_are_refused() {
    let cluster = Cluster::start(2).await.with_parcels().await;
    let session = cluster.staged_session().await;
    session.set("volley.shuffle_partitions", 3).await;
    let last = |call| format!("SELECT {call} FROM parcels ORDER BY id DESC LIMIT 1");
    for (call, value) in [
        ("rank() OVER (ORDER BY arrow_cast(id, 'Float16'))", "1000"),
        ("max([id]) OVER (ORDER BY id)", "[1000]"),
        ("max({a: {b: id}}) OVER (ORDER BY id)", "{a: {b: 1000}}"),
    ] {
        assert_eq!(session.rows(&last(call)).await, [value], "{call}");
    }
    for call in ["max([[id]]) OVER (ORDER BY id)", "max({a: [id]}) OVER ()"] {
        assert!(
            session.error(&last(call)).await.contains("max of"),
            "{call}"
        );
    }
}
