//! The 22 queries: `tpchgen`'s templates with the specification's validation parameters.

use anyhow::{Context, Result};
use tpchgen::q_and_a::queries;

use crate::question::Question;

pub fn question(number: i32, scale: f64) -> Result<Question> {
    let template = queries::query(number).with_context(|| format!("no query {number}"))?;
    let statement = match number {
        // The interval's precision is standard SQL that few engines take, and changes nothing.
        1 => template.replace("day (3)", "day"),
        15 => view_as_common_table(template).context("query 15 no longer defines a view")?,
        _ => template.to_owned(),
    };
    let statement = statement.trim().trim_end_matches(';');
    let mut sql = substitute(statement, &parameters(number, scale));
    if let Some(limit) = limit(number) {
        sql += &format!("\nlimit {limit}");
    }
    Question::new(format!("q{number:02}"), sql)
}

fn parameters(number: i32, scale: f64) -> Vec<String> {
    let fraction = format!("{:.10}", 0.0001 / scale);
    let values: &[&str] = match number {
        1 => &["90"],
        2 => &["15", "BRASS", "EUROPE"],
        3 => &["BUILDING", "1995-03-15"],
        4 => &["1993-07-01"],
        5 => &["ASIA", "1994-01-01"],
        6 => &["1994-01-01", "0.06", "24"],
        7 => &["FRANCE", "GERMANY"],
        8 => &["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"],
        9 => &["green"],
        10 => &["1993-10-01"],
        11 => &["GERMANY", &fraction],
        12 => &["MAIL", "SHIP", "1994-01-01"],
        13 => &["special", "requests"],
        14 => &["1995-09-01"],
        15 => &["1996-01-01"],
        16 => &[
            "Brand#45",
            "MEDIUM POLISHED",
            "49",
            "14",
            "23",
            "45",
            "19",
            "3",
            "36",
            "9",
        ],
        17 => &["Brand#23", "MED BOX"],
        18 => &["300"],
        19 => &["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"],
        20 => &["forest", "1994-01-01", "CANADA"],
        21 => &["SAUDI ARABIA"],
        22 => &["13", "31", "23", "29", "30", "18", "17"],
        _ => &[],
    };
    values.iter().map(|&value| value.to_owned()).collect()
}

fn limit(number: i32) -> Option<usize> {
    match number {
        2 | 18 | 21 => Some(100),
        3 => Some(10),
        10 => Some(20),
        _ => None,
    }
}

/// Replaces `:1`, `:2` and so on, the last first because `:10` starts with `:1`.
fn substitute(template: &str, parameters: &[String]) -> String {
    let mut sql = template.to_owned();
    for (index, value) in parameters.iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    sql
}

/// Turns `create view v as BODY; SELECT; drop view v` into one statement.
fn view_as_common_table(template: &str) -> Option<String> {
    // `:s` is the query stream's number, which keeps the views of concurrent streams apart.
    let script = template.replace(":s", "0");
    let mut statements = script.split(';');
    let view = statements.next()?.trim().strip_prefix("create view ")?;
    let (heading, body) = view.split_once(" as\n")?;
    let select = statements.next()?.trim();
    Some(format!("with {heading} as (\n{body}\n)\n{select}"))
}

#[cfg(test)]
mod tests {
    use datafusion::sql::parser::DFParser;

    use super::*;
    use crate::tpch::QUERY_COUNT;

    fn sql(number: i32, scale: f64) -> String {
        question(number, scale).unwrap().sql
    }

    #[test]
    fn every_query_is_one_statement_with_no_parameter_left() {
        for number in 1..=QUERY_COUNT {
            let sql = sql(number, 1.0);
            assert!(!sql.contains([':', ';']), "{sql}");
            assert_eq!(DFParser::parse_sql(&sql).unwrap().len(), 1, "{sql}");
        }
    }

    #[test]
    fn the_tenth_parameter_is_not_taken_for_the_first() {
        assert!(sql(16, 1.0).contains("p_size in (49, 14, 23, 45, 19, 3, 36, 9)"));
    }

    #[test]
    fn the_stock_fraction_follows_the_scale() {
        assert!(sql(11, 1.0).contains("* 0.0001000000\n"));
        assert!(sql(11, 10.0).contains("* 0.0000100000\n"));
    }

    #[test]
    fn the_order_and_the_limit_reach_the_checker() {
        let shipping = question(3, 1.0).unwrap();
        assert_eq!(shipping.order.keys, 2);
        assert!(shipping.sql.ends_with("o_orderdate\nlimit 10"));
        assert_eq!(question(6, 1.0).unwrap().order.keys, 0);
    }
}
