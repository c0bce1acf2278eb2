//! `volley bench tpch`, which checks each answer against stock DataFusion's.

use crate::harness::{stdout, volley};

#[test]
fn all_queries_are_right_as_one_task_and_in_stages() {
    let folder = tempfile::tempdir().unwrap();
    for settings in [
        &[][..],
        &["volley.small_query_bytes=0"],
        &["volley.small_query_bytes=0", "volley.broadcast_bytes=0"],
    ] {
        let mut bench = volley();
        bench.args(["bench", "tpch", "--scale", "0.01", "--runs", "1"]);
        bench.args(["--json", "report.json"]);
        bench.args(settings.iter().flat_map(|setting| ["--set", setting]));
        stdout(&bench.current_dir(&folder).output().unwrap());
        let report = std::fs::read_to_string(folder.path().join("report.json")).unwrap();
        assert_eq!(report.matches(r#""correct": true"#).count(), 22, "{report}");
    }
}
