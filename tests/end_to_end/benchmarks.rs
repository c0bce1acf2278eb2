//! `volley bench`, which checks each answer against stock DataFusion's.

use std::fs;
use std::path::Path;

use crate::harness::{stdout, volley};

const IN_STAGES: &str = "--set volley.small_query_bytes=0";

/// Runs a benchmark that has to succeed, and counts its right answers.
fn right_answers(folder: &Path, arguments: &str) -> usize {
    let mut bench = volley();
    bench.arg("bench").args(arguments.split_whitespace());
    bench.args(["--runs", "1", "--json", "report.json"]);
    stdout(&bench.current_dir(folder).output().unwrap());
    let report = fs::read_to_string(folder.join("report.json")).unwrap();
    report.matches(r#""correct": true"#).count()
}

#[test]
fn tpch_is_right_as_one_task_and_in_stages() {
    let folder = tempfile::tempdir().unwrap();
    let no_broadcast = format!("{IN_STAGES} --set volley.broadcast_bytes=0");
    for settings in ["", IN_STAGES, &no_broadcast] {
        let arguments = format!("tpch --scale 0.01 {settings}");
        assert_eq!(right_answers(folder.path(), &arguments), 22, "{settings}");
    }
}

#[test]
fn shuffled_tpch_is_right_and_has_its_own_folder() {
    let folder = tempfile::tempdir().unwrap();
    let arguments = format!("tpch --shuffled --scale 0.01 --queries 1,3,18 {IN_STAGES}");
    assert_eq!(right_answers(folder.path(), &arguments), 3);
    let data = folder.path().join("volley-data");
    assert!(data.join("tpch-shuffled-sf0.01/lineitem").exists());
    assert!(!data.join("tpch-sf0.01").exists());
}

#[test]
fn ops_is_right_in_stages() {
    let folder = tempfile::tempdir().unwrap();
    let arguments = format!("ops --scale 0.001 {IN_STAGES}");
    assert_eq!(right_answers(folder.path(), &arguments), 18);
}

#[test]
fn tpcds_runs_the_queries_of_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let by_hidden_key = "select i_category, count(*) as `sales count`
        from store_sales join item on ss_item_sk = i_item_sk
        group by i_category order by sum(ss_net_paid) desc limit 3;";
    let tied_at_limit = "select sr_ticket_number from store_returns order by sr_store_sk limit 5;
        select min(i_rec_start_date), count(i_rec_end_date) from item;";
    fs::write(folder.path().join("q1.sql"), by_hidden_key).unwrap();
    fs::write(folder.path().join("q2.sql"), tied_at_limit).unwrap();
    let arguments = format!("tpcds --scale 0.01 --query-dir . {IN_STAGES}");
    assert_eq!(right_answers(folder.path(), &arguments), 3);
}
