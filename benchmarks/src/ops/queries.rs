//! The queries. Each has one small right answer, which cannot be had without doing the work.

use anyhow::Result;

use super::data::Sizes;
use crate::question::Question;

pub fn questions(sizes: Sizes) -> Result<Vec<Question>> {
    let Sizes { events, notes } = sizes;
    let last_first = "over (partition by a, b order by c desc, d desc)";
    let queries = [
        ("sort_numbers", sort("id, d", "events", "d, id", events)),
        (
            "sort_mixed",
            sort("*", "events", "c, event_date desc, a, b, id", events),
        ),
        ("row_number", window("row_number() over (order by d, id)")),
        (
            "running_sum",
            window("sum(b) over (order by d, id rows between unbounded preceding and current row)"),
        ),
        ("lag", window("lag(id) over (order by d, id)")),
        (
            "lag_per_group",
            window("lag(id) over (partition by a, b order by d, id)"),
        ),
        (
            "top_n",
            "select * from events order by d desc, event_date, id limit 100".to_owned(),
        ),
        (
            "max_per_group",
            "select a, b, max(c) as max_c, max(d) as max_d from events group by a, b".to_owned(),
        ),
        (
            "distinct",
            "select count(*) as n, sum(b * d) as checksum\n\
             from (select distinct a, b, c, d from events) t"
                .to_owned(),
        ),
        (
            "count_distinct",
            "select a, count(distinct b * 10000 + d) as n from events group by a".to_owned(),
        ),
        // Four events in five match the same note.
        (
            "skewed_join",
            format!(
                "select a, count(*) as n, sum(b * size) as checksum\n\
                 from (select a, b, case when d < 8000 then 0 else id % {notes} end as note_id\n\
                 from events) e\n\
                 join (select id, length(body) as size from notes) s on note_id = s.id\n\
                 group by a"
            ),
        ),
        ("wide_sort", sort("*", "notes", "body, id", notes)),
        (
            "wide_group",
            "select count(*) as n, sum(first_id % 1009 * length(body)) as checksum\n\
             from (select body, min(id) as first_id from notes group by body) t"
                .to_owned(),
        ),
        // Rows tie on (c, d), so a spelling that picks any one of them may show no other column.
        (
            "last_row_number",
            first_ranked("a, b, c, d", &format!("row_number() {last_first}")),
        ),
        (
            "last_qualify",
            format!("select a, b, c, d from events\nqualify row_number() {last_first} = 1"),
        ),
        (
            "last_distinct_on",
            "select * from (select distinct on (a, b) a, b, c, d from events\n\
             order by a, b, c desc, d desc) t"
                .to_owned(),
        ),
        (
            "last_rank",
            first_ranked("a, b, c, d", &format!("rank() {last_first}")),
        ),
        (
            "last_whole_row",
            first_ranked(
                "id, a, b, c, d, event_date",
                "row_number() over (partition by a, b order by c desc, d desc, id desc)",
            ),
        ),
    ];
    let question = |(name, sql): (&str, String)| Question::new(name.to_owned(), sql);
    queries.into_iter().map(question).collect()
}

/// An OFFSET without a LIMIT keeps the result small, and is no top-n that a heap could answer.
fn sort(columns: &str, table: &str, keys: &str, row_count: i64) -> String {
    let offset = row_count - 100;
    format!("select * from (select {columns} from {table}\norder by {keys} offset {offset}) t")
}

/// The checksum ties each value to its row, so the right values in the wrong places fail.
fn window(function: &str) -> String {
    format!(
        "select count(w) as n, sum((cast(w as bigint) % 1009) * (id % 1013)) as checksum\n\
         from (select id, {function} as w from events) t"
    )
}

fn first_ranked(columns: &str, function: &str) -> String {
    format!("select {columns}\nfrom (select {columns}, {function} as n from events) t\nwhere n = 1")
}
