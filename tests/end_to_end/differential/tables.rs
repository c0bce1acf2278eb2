//! The tables that random queries read.

use crate::fixture::{create_table, write_parquet};
use crate::harness::Cluster;

/// Name, rows, files, and the expression of the key `k` over the row number `i`.
pub const TABLES: [(&str, u32, u32, &str); 6] = [
    // Two that are stored in key order, with file edges that differ and keys that straddle them.
    ("lines", 1500, 4, "i / 4"),
    ("heads", 330, 3, "nullif(i + 20, 99)"),
    (
        "skewed",
        500,
        3,
        "CASE WHEN i % 3 = 0 THEN 7 ELSE nullif(i * 37 % 401, 5) END",
    ),
    (
        "sparse",
        60,
        2,
        "(i * 53 % 61 - 9) * CASE WHEN i % 9 = 0 THEN 900000007 ELSE 5 END",
    ),
    ("few", 7, 1, "nullif(i * 3 % 11, 4)"),
    ("coded", 120, 3, "nullif(i * 7 % 45, 14)"),
];

/// A list `l`, a struct `r` and a list of structs `p`, with NULLs inside and out.
const NESTED: &str = ", CASE WHEN i % 7 <> 0 THEN [nullif(i % 4, 2), i % 3, 5][1:i % 4] END l,
                        CASE WHEN i % 5 <> 1 THEN {a: nullif(i % 3, 1), b: 'r' || (i % 2)} END r,
                        [{a: i % 6}, {a: nullif(i % 2, 0)}][1:i % 3] p";

/// Writes the files, and returns the statements that make tables of them.
///
/// Every table has the same columns, of which `id` alone is unique and never NULL. Besides
/// [`TABLES`] there are `blank`, which has no rows, and `packed`, which also has nested columns.
pub async fn write(cluster: &Cluster) -> Vec<String> {
    let others = [("blank", 0, 2, "i"), ("packed", 150, 3, "i * 3 % 50")];
    let mut statements = Vec::new();
    for (name, count, files, key) in TABLES.into_iter().chain(others) {
        let folder = cluster.path(name);
        let nested = if name == "packed" { NESTED } else { "" };
        let text = match name {
            "coded" => "Dictionary(Int32, Utf8)",
            _ => "Utf8",
        };
        for file in 0..files {
            let (start, end) = (count * file / files, count * (file + 1) / files);
            let query = format!(
                "SELECT i id, {key} k, nullif(i * 7 % 23, 3) j, nullif(i % 5, 4)::int g,
                        (nullif(i * 31 % 997, 31) / 4.0 - 40)::decimal(12, 2) v,
                        arrow_cast(nullif(repeat('ab', i % 9) || (i % 2), 'ab1'), '{text}') s,
                        date '2020-01-01' + (i * 11 % 90)::int d {nested}
                 FROM range({start}, {end}) numbers(i)"
            );
            write_parquet(&folder.join(format!("{file}.parquet")), &query, 40).await;
        }
        statements.push(create_table(name, &folder));
    }
    statements
}
