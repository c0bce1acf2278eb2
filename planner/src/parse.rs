//! From text to one statement, within limits that keep any text from overflowing a stack.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::sql::parser::{DFParserBuilder, ParserInput, Statement};
use datafusion::sql::sqlparser::ast::{ObjectName, visit_relations};
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

const MAX_SQL_BYTES: usize = 4 << 20;
/// The parser limits brackets, but `a + b + c + ...` nests as deep as it is long.
const MAX_CHAINED_OPERATORS: usize = 2000;

/// The statement, and those of its table names that are written as paths.
pub fn parse(sql: &str, options: &ConfigOptions) -> Result<(Statement, BTreeSet<String>)> {
    if sql.len() > MAX_SQL_BYTES {
        return plan_err!("a statement may be at most {} MiB", MAX_SQL_BYTES >> 20);
    }
    let options = &options.sql_parser;
    let dialect = dialect_from_str(options.dialect)
        .ok_or_else(|| plan_datafusion_err!("there is no SQL dialect {}", options.dialect))?;
    let tokens = Tokenizer::new(dialect.as_ref(), sql).tokenize_with_location();
    let mut tokens = tokens.map_err(ParserError::from)?;
    if longest_chain(&tokens) > MAX_CHAINED_OPERATORS {
        return plan_err!(
            "more than {MAX_CHAINED_OPERATORS} operators, joins or unions are chained; \
             an IN list or VALUES has no such limit"
        );
    }
    number_question_marks(&mut tokens);
    let mut statements = DFParserBuilder::new(ParserInput::Tokens(tokens))
        .with_dialect(dialect.as_ref())
        .with_recursion_limit(options.recursion_limit.get())
        .build()?
        .parse_statements()?;
    match (statements.pop_front(), statements.is_empty()) {
        (Some(statement), true) => {
            let paths = paths(&statement);
            Ok((statement, paths))
        }
        (Some(_), false) => plan_err!("a call takes one statement, and this has several"),
        (None, _) => plan_err!("the statement is empty"),
    }
}

/// A bound on how deep the syntax tree nests.
fn longest_chain(tokens: &[TokenWithSpan]) -> usize {
    /// What one pair of brackets holds so far.
    #[derive(Default)]
    struct Level {
        /// Joins and set operations, which chain across commas.
        relations: usize,
        /// In the current item of a list.
        operators: usize,
        /// The longest chain in brackets within the current item.
        inner: usize,
        longest_item: usize,
    }
    let item = |level: &Level| level.longest_item.max(level.operators + level.inner);
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let mut tokens = tokens.iter().map(|token| &token.token).peekable();
    // Brackets left open are closed at the end: the parser builds their content before it fails.
    while tokens.peek().is_some() || !outer.is_empty() {
        use Keyword::*;
        let token = tokens.next().unwrap_or(&Token::RParen);
        let keyword = match token {
            Token::Word(word) => Some(word.keyword),
            _ => None,
        };
        match (token, keyword) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                level.operators += 1;
                outer.push(std::mem::take(&mut level));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                if let Some(around) = outer.pop() {
                    let inside = level.relations + item(&level);
                    level = around;
                    level.inner = level.inner.max(inside);
                }
            }
            (_, Some(UNION | EXCEPT | INTERSECT | MINUS | JOIN)) => level.relations += 1,
            (Token::Comma, _) | (_, Some(SELECT)) => {
                level.longest_item = item(&level);
                (level.operators, level.inner) = (0, 0);
            }
            (Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_), _)
            | (Token::Period | Token::Placeholder(_), _)
            | (_, Some(NoKeyword | WHEN | THEN)) => {}
            _ => level.operators += 1,
        }
    }
    level.relations + item(&level)
}

/// JDBC and Python write parameters as `?`, and DataFusion as `$1`.
fn number_question_marks(tokens: &mut [TokenWithSpan]) {
    let marks = tokens
        .iter_mut()
        .filter_map(|token| match &mut token.token {
            Token::Placeholder(name) if name == "?" => Some(name),
            _ => None,
        });
    for (number, name) in (1..).zip(marks) {
        *name = format!("${number}");
    }
}

fn paths(statement: &Statement) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    let note = |name: &ObjectName| {
        if let [part] = name.0.as_slice()
            && let Some(name) = part.as_ident()
            && (name.quote_style == Some('\'') || name.value.contains(['.', '/']))
        {
            paths.insert(name.value.clone());
        }
        ControlFlow::<()>::Continue(())
    };
    match statement {
        Statement::Statement(statement) => drop(visit_relations(statement, note)),
        Statement::Explain(explain) => return self::paths(&explain.statement),
        _ => {}
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(sql: &str) -> Result<(Statement, BTreeSet<String>)> {
        parse(sql, &ConfigOptions::new())
    }

    #[test]
    fn quoted_names_are_paths_and_question_marks_are_numbered() {
        let sql = r#"EXPLAIN SELECT ?, '?' FROM 'data', "a.csv", "Plain", s.t WHERE x = ?"#;
        let (statement, paths) = parsed(sql).unwrap();
        assert_eq!(Vec::from_iter(paths), ["a.csv", "data"]);
        let text = statement.to_string();
        assert!(
            text.contains("$1, '?'") && text.ends_with("x = $2"),
            "{text}"
        );
    }

    #[test]
    fn long_chains_are_refused_and_long_lists_are_not() {
        let long = |start: &str, link: &str| format!("SELECT {start}{}", link.repeat(100_000));
        for sql in [
            long("1", "+1"),
            long("(1", "+1"),
            long("1", "+f(1,2)"),
            long("1", "+[1,2]"),
            long("1", "+(SELECT 1)"),
            long("a", " IS NULL"),
            long("1,2", " UNION SELECT 1,2"),
        ] {
            let error = parsed(&sql).unwrap_err().to_string();
            assert!(error.contains("chained"), "{}: {error}", &sql[..30]);
        }
        assert!(parsed(&(long("1 IN (0", ",-1") + ")")).is_ok());
    }
}
