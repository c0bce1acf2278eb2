//! What Tab offers: tables where one is due, files inside quotes, and otherwise columns and keywords.
//! The cluster is asked each time, so a new table is known at once.

use std::collections::BTreeSet;
use std::time::Duration;

use arrow::array::AsArray;
use datafusion::common::utils::quote_identifier;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use rustyline::completion::{FilenameCompleter, Pair};
use tokio::runtime::Handle;
use volley_client::Client;

use super::commands;
use crate::sql::statements::tokenize;

/// The keyboard is dead meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);

const KEYWORDS: &str = "ALL ANALYZE AND AS ASC BETWEEN BY CASE CAST CREATE CROSS DESC DESCRIBE \
    DISTINCT DROP ELSE END EXCEPT EXISTS EXPLAIN EXTERNAL FROM FULL GROUP HAVING ILIKE IN INNER \
    INTERSECT INTERVAL IS JOIN LEFT LIKE LIMIT LOCATION NOT NULL OFFSET ON OR ORDER OVER PARTITION \
    QUALIFY RESET RIGHT SCHEMA SELECT SET SHOW STORED TABLE THEN UNION USING VALUES VIEW WHEN WHERE WITH";

const TABLES: &str = "SELECT table_schema, table_name FROM information_schema.tables";
const SETTINGS: &str = "SELECT name, coalesce(value, '') FROM information_schema.df_settings";

/// Where the word under the cursor starts, and what may replace it.
pub fn complete(
    client: &Client,
    entry: &str,
    cursor: usize,
) -> rustyline::Result<(usize, Vec<Pair>)> {
    let before = &entry[..cursor];
    let in_quotes = before.matches('\'').count() % 2 == 1;
    if in_quotes || before.starts_with(r"\i ") {
        let (start, mut paths) = FilenameCompleter::new().complete_path(entry, cursor)?;
        let closes = in_quotes && !entry[cursor..].starts_with('\'');
        for file in paths
            .iter_mut()
            .filter(|it| closes && !it.replacement.ends_with('/'))
        {
            file.replacement.push('\'');
        }
        return Ok((start, paths));
    }
    let is_in_name = |it: char| it.is_alphanumeric() || matches!(it, '_' | '.' | '"' | '\\');
    let mut start = before.trim_end_matches(is_in_name).len();
    let lead = tokenize(&before[..start]).0.pop().map(|it| it.token);
    let names = async {
        match lead.as_ref().map(keyword) {
            _ if before[start..].starts_with('\\') => commands::NAMES.map(str::to_owned).into(),
            _ if before[..start].trim() == r"\d" => tables(client).await,
            Some(word) if names_a_table(word) => tables(client).await,
            Some(Keyword::SET | Keyword::RESET | Keyword::SHOW) => pairs(client, SETTINGS)
                .await
                .into_iter()
                .map(|(name, _)| name)
                .collect(),
            _ => {
                let dot = before[start..].rfind('.');
                start += dot.map_or(0, |dot| dot + 1);
                let keywords = KEYWORDS
                    .split(' ')
                    .filter(|_| dot.is_none() && start < cursor);
                // They follow the case that they are typed in.
                let is_lower = before[start..].starts_with(char::is_lowercase);
                let keywords = keywords.map(|it| {
                    if is_lower {
                        it.to_lowercase()
                    } else {
                        it.to_owned()
                    }
                });
                columns(client, entry)
                    .await
                    .into_iter()
                    .chain(keywords)
                    .collect()
            }
        }
    };
    let names = async { tokio::time::timeout(PATIENCE, names).await };
    let names: BTreeSet<String> =
        tokio::task::block_in_place(|| Handle::current().block_on(names)).unwrap_or_default();
    let plain = |name: &str| name.replace('"', "").to_lowercase();
    let typed = plain(&before[start..]);
    // Other users choose these names, and a control character would reach the terminal.
    let fitting = names
        .into_iter()
        .filter(|it| plain(it).starts_with(&typed) && !it.contains(char::is_control));
    let pairs = fitting.map(|name| Pair {
        display: name.clone(),
        replacement: name,
    });
    Ok((start, pairs.collect()))
}

fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

fn names_a_table(keyword: Keyword) -> bool {
    use Keyword::*;
    matches!(keyword, FROM | JOIN | TABLE | VIEW | DESCRIBE | INTO)
}

/// The rows of a query of two text columns; none if it fails.
async fn pairs(client: &Client, sql: &str) -> Vec<(String, String)> {
    let batches = async { client.query(sql).await?.collect_batches().await };
    let mut pairs = Vec::new();
    for batch in batches.await.unwrap_or_default() {
        let texts = |index| {
            batch
                .column(index)
                .as_string_opt::<i32>()
                .into_iter()
                .flatten()
                .flatten()
        };
        pairs.extend(texts(0).map(str::to_owned).zip(texts(1).map(str::to_owned)));
    }
    pairs
}

/// Each with its schema, and those that need none without it too.
async fn tables(client: &Client) -> BTreeSet<String> {
    let setting = pairs(client, "SHOW datafusion.catalog.default_schema")
        .await
        .pop();
    let mut names = BTreeSet::new();
    for (schema, table) in pairs(client, TABLES).await {
        let table = quote_identifier(&table);
        names.insert(format!("{}.{table}", quote_identifier(&schema)));
        if setting
            .as_ref()
            .is_some_and(|(_, default)| *default == schema)
        {
            names.insert(table.into_owned());
        }
    }
    names
}

async fn columns(client: &Client, entry: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for table in tables_in(entry) {
        if let Ok(all) = client.prepare(&format!("SELECT * FROM {table}")).await {
            names.extend(
                all.schema()
                    .fields()
                    .iter()
                    .map(|it| quote_identifier(it.name()).into_owned()),
            );
        }
    }
    names
}

/// What follows `FROM`, `JOIN`, and the commas between them, as SQL.
fn tables_in(entry: &str) -> BTreeSet<String> {
    let mut tokens = tokenize(entry).0.into_iter().map(|it| it.token).peekable();
    let (mut tables, mut in_from) = (BTreeSet::new(), false);
    while let Some(token) = tokens.next() {
        use Keyword::*;
        let opens = matches!(keyword(&token), FROM | JOIN);
        in_from = opens || in_from && !matches!(keyword(&token), SELECT | WHERE | GROUP | ORDER);
        if opens || in_from && token == Token::Comma {
            let is_part = |it: &Token| matches!(it, Token::Word(_) | Token::SingleQuotedString(_));
            let mut parts = Vec::from_iter(tokens.next_if(is_part));
            while tokens.next_if_eq(&Token::Period).is_some() {
                parts.extend(tokens.next_if(is_part));
            }
            tables.insert(Vec::from_iter(parts.iter().map(Token::to_string)).join("."));
        }
    }
    tables.remove("");
    tables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_of_an_unfinished_statement_are_found() {
        let entry = r#"SELECT a, FROM s."T" t, u JOIN 'it''s.csv' ON x JOIN (SELECT b, c FROM v) GROUP BY d, e"#;
        assert_eq!(
            Vec::from_iter(tables_in(entry)),
            ["'it''s.csv'", r#"s."T""#, "u", "v"]
        );
    }
}
