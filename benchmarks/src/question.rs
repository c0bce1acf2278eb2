//! A query whose answer may not be known yet, and what its text says about the order of rows.

use anyhow::{Context, Result, bail, ensure};
use datafusion::sql::sqlparser::ast::{LimitClause, OrderByKind, Query, SetExpr, Statement};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::check::RowOrder;

#[derive(Debug, Hash)]
pub struct Question {
    pub name: String,
    pub sql: String,
    pub order: RowOrder,
}

impl Question {
    pub fn new(name: String, sql: String) -> Result<Self> {
        let order = match parse_queries(&sql).as_deref() {
            Ok([query]) => row_order(query),
            Ok(_) => bail!("{name} is not one query"),
            Err(error) => bail!("cannot parse {name}: {error}"),
        };
        let order = order.with_context(|| format!("cannot check the answer to {name}"))?;
        Ok(Self { name, sql, order })
    }
}

pub fn parse_queries(script: &str) -> Result<Vec<Query>> {
    let statements = Parser::parse_sql(&GenericDialect, script)?.into_iter();
    statements
        .map(|statement| match statement {
            Statement::Query(query) => Ok(*query),
            other => bail!("`{other}` is not a query"),
        })
        .collect()
}

fn row_order(query: &Query) -> Result<RowOrder> {
    ensure!(query.fetch.is_none(), "write FETCH as LIMIT");
    let keys = match query.order_by.as_ref().map(|order_by| &order_by.kind) {
        None => 0,
        Some(OrderByKind::Expressions(keys)) => keys.len(),
        Some(OrderByKind::All(_)) => bail!("write out the keys of ORDER BY ALL"),
    };
    let limit = match &query.limit_clause {
        None => None,
        Some(LimitClause::LimitOffset {
            limit: Some(limit),
            offset: None,
            ..
        }) => Some(limit.to_string().parse().context("LIMIT needs a number")?),
        Some(_) => bail!("the outermost query may have a LIMIT but no OFFSET"),
    };
    match (&*query.body, keys, limit) {
        (SetExpr::Query(in_brackets), 0, None) => row_order(in_brackets),
        _ => Ok(RowOrder { keys, limit }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(sql: &str) -> Result<(usize, Option<usize>)> {
        let order = Question::new("q".into(), sql.into())?.order;
        Ok((order.keys, order.limit))
    }

    #[test]
    fn only_the_outermost_clauses_count() {
        let inner = "select a from t order by a, f(b, c) desc limit 3";
        assert_eq!(order(inner).unwrap(), (2, Some(3)));
        assert_eq!(order(&format!("({inner})")).unwrap(), (2, Some(3)));
        let outer = format!("select * from ({inner}) s");
        assert_eq!(order(&outer).unwrap(), (0, None));
    }

    #[test]
    fn what_cannot_be_checked_is_refused() {
        for sql in [
            "select a from t order by a limit 3 offset 1",
            "select a from t order by a fetch first 3 rows only",
            "select 1; select 2",
            "drop table t",
        ] {
            assert!(order(sql).is_err(), "{sql}");
        }
    }
}
