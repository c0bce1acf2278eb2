//! Reads queries from a folder of .sql files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use datafusion::sql::sqlparser::ast::{OrderByKind, OrderBySort, Query};

use crate::question::{Question, parse_queries};

/// Reads the `wanted` queries, or all if none is named, in the order of their numbers.
pub fn read(folder: &Path, wanted: &[String]) -> Result<Vec<Question>> {
    let files = sql_files(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    ensure!(!files.is_empty(), "{} has no .sql file", folder.display());
    let mut questions = Vec::new();
    for (stem, path) in files {
        // A file that was not asked for need not parse.
        if wanted.is_empty() || wanted.iter().any(|word| number(word) == number(&stem)) {
            let found = read_file(&stem, &path);
            questions.extend(found.with_context(|| format!("cannot use {}", path.display()))?);
        }
    }
    for word in wanted {
        let known = questions.iter().any(|question| selects(word, question));
        ensure!(known, "{} has no query {word}", folder.display());
    }
    questions.retain(|q| wanted.is_empty() || wanted.iter().any(|word| selects(word, q)));
    Ok(questions)
}

fn sql_files(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(stem) = entry.file_name().to_string_lossy().strip_suffix(".sql") {
            files.push((stem.to_owned(), entry.path()));
        }
    }
    files.sort_by_key(|(stem, _)| (number(stem), stem.clone()));
    Ok(files)
}

/// The first run of digits.
fn number(name: &str) -> Option<u32> {
    let mut runs = name.split(|c: char| !c.is_ascii_digit());
    runs.find(|run| !run.is_empty())?.parse().ok()
}

fn selects(word: &str, question: &Question) -> bool {
    word == question.name
        || word
            .parse()
            .is_ok_and(|n| number(&question.name) == Some(n))
}

fn read_file(stem: &str, path: &Path) -> Result<Vec<Question>> {
    let queries = parse_queries(&fs::read_to_string(path)?)?;
    let count = queries.len();
    ensure!((1..=26).contains(&count), "expected 1 to 26 queries");
    let named = queries.into_iter().zip('a'..='z').map(|(query, letter)| {
        let name = match count {
            1 => stem.to_owned(),
            _ => format!("{stem}{letter}"),
        };
        Question::new(name, format!("{:#}", with_explicit_null_order(query)))
    });
    named.collect()
}

/// Engines differ on where NULLs sort, and under a LIMIT that decides which rows they return.
/// This spells out DataFusion's rule, that NULL is the largest value.
fn with_explicit_null_order(mut query: Query) -> Query {
    if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|by| &mut by.kind) {
        for key in keys {
            let descending = matches!(key.options.sort, Some(OrderBySort::Desc));
            key.options.nulls_first.get_or_insert(descending);
        }
    }
    query
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_sample(wanted: &[&str]) -> Result<Vec<Question>> {
        let folder = tempfile::tempdir()?;
        let sorted = "select 1 order by a, b desc, c nulls first";
        fs::write(folder.path().join("q10.sql"), sorted)?;
        fs::write(folder.path().join("q2.sql"), "select ';'; select 2; -- end")?;
        fs::write(folder.path().join("notes.txt"), "not SQL")?;
        let wanted: Vec<_> = wanted.iter().map(|&word| word.to_owned()).collect();
        read(folder.path(), &wanted)
    }

    #[test]
    fn queries_are_chosen_by_number_or_name() {
        let names = |wanted| -> Vec<_> {
            let questions = read_sample(wanted).unwrap();
            questions.into_iter().map(|q| q.name).collect()
        };
        assert_eq!(names(&[]), ["q2a", "q2b", "q10"]);
        assert_eq!(names(&["2"]), ["q2a", "q2b"]);
        assert_eq!(names(&["10", "q2b"]), ["q2b", "q10"]);
        assert!(read_sample(&["1"]).is_err());
    }

    #[test]
    fn the_place_of_nulls_is_spelled_out() {
        let sql = &read_sample(&["10"]).unwrap()[0].sql;
        let keys = "a NULLS LAST, b DESC NULLS FIRST, c NULLS FIRST";
        assert!(sql.ends_with(keys), "{sql}");
    }
}
