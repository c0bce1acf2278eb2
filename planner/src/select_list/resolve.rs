//! Plans the marks: remembers each item, and puts a copy of it where its alias is used.

use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use parking_lot::Mutex;

use super::{Mark, Name, OPERATOR};
use crate::limits::{REPEATS, subquery_of, terms};

#[derive(Debug)]
pub struct Resolver {
    marks: Vec<Mark>,
    progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    lists: HashMap<usize, List>,
    copied_terms: usize,
}

/// The items of one list that have been planned.
#[derive(Debug, Default)]
struct List {
    aliases: HashMap<String, Vec<Expr>>,
    /// How many items have asked for each column name.
    names: HashMap<String, usize>,
    /// Whether the item that is being planned has used an alias.
    uses_alias: bool,
}

impl Resolver {
    pub(super) fn new(marks: Vec<Mark>) -> Self {
        let progress = Mutex::default();
        Self { marks, progress }
    }

    fn mark(&self, operation: &RawBinaryExpr) -> Option<&Mark> {
        match (&operation.op, &operation.right) {
            (BinaryOperator::Custom(name), Expr::Literal(ScalarValue::Int64(index), _))
                if name == OPERATOR =>
            {
                self.marks.get(usize::try_from((*index)?).ok()?)
            }
            _ => None,
        }
    }
}

impl ExprPlanner for Resolver {
    fn plan_binary_op(
        &self,
        operation: RawBinaryExpr,
        input: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let Some(mark) = self.mark(&operation) else {
            return Ok(PlannerResult::Original(operation));
        };
        let (written, mut progress) = (operation.left, self.progress.lock());
        Ok(PlannerResult::Planned(match mark {
            Mark::Item {
                list,
                position,
                name,
            } => {
                let list = progress.lists.entry(*list).or_default();
                // A subquery in a named window is planned once for each use.
                if *position == 0 {
                    *list = List::default();
                }
                list.add(written, name)
            }
            Mark::Reference {
                list,
                alias,
                fields,
            } if yields_to_alias(&written, fields, input) => match progress.copy(*list, alias)? {
                Some(copy) => fields
                    .iter()
                    .fold(copy, |it, field| get_field(it, field.as_str())),
                None => written,
            },
            Mark::Reference { .. } => written,
        }))
    }
}

/// An input column comes before an alias, and an alias before a bare column of an outer query.
fn yields_to_alias(written: &Expr, fields: &[String], input: &DFSchema) -> bool {
    match written {
        Expr::Column(column) if fields.is_empty() => {
            !input.has_column_with_unqualified_name(&column.name)
        }
        Expr::Column(column) => !input.has_column(column),
        Expr::OuterReferenceColumn(..) => fields.is_empty(),
        _ => false,
    }
}

impl Progress {
    fn copy(&mut self, list: usize, alias: &str) -> Result<Option<Expr>> {
        let list = self.lists.entry(list).or_default();
        let item = match list.aliases.get(alias).map(Vec::as_slice) {
            None => return Ok(None),
            Some([item]) => item,
            Some(_) => {
                return plan_err!("alias {alias} is ambiguous: several earlier items have it");
            }
        };
        self.copied_terms += terms(item)?;
        REPEATS.check(self.copied_terms)?;
        if is_volatile(item)? {
            return plan_err!(
                "alias {alias} cannot be used in its own select list, because its value differs \
                 each time that it is computed; define it in a subquery"
            );
        }
        list.uses_alias = true;
        Ok(Some(item.clone()))
    }
}

impl List {
    /// `item`, under another name if it has no alias and DataFusion's name would not do.
    fn add(&mut self, item: Expr, name: &Name) -> Expr {
        let uses_alias = std::mem::take(&mut self.uses_alias);
        let wanted = match name {
            Name::Alias(alias) => alias.clone(),
            Name::Unnamed(Some(text)) if uses_alias => text.clone(),
            Name::Unnamed(_) => item.schema_name().to_string(),
        };
        let count = self.names.entry(wanted.clone()).or_default();
        let earlier = std::mem::replace(count, *count + 1);
        match name {
            Name::Alias(_) => {
                self.aliases.entry(wanted).or_default().push(item.clone());
                item
            }
            Name::Unnamed(_) if earlier > 0 => item.alias(format!("{wanted}:{earlier}")),
            Name::Unnamed(_) if uses_alias => item.alias(wanted),
            Name::Unnamed(_) => item,
        }
    }
}

/// Unlike DataFusion's test, this looks into subqueries.
fn is_volatile(expr: &Expr) -> Result<bool> {
    expr.exists(|part| {
        let mut found = part.is_volatile_node();
        if let Some(subquery) = subquery_of(part) {
            subquery.apply_with_subqueries(|node| {
                found |= node.expressions().iter().any(Expr::is_volatile);
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(found)
    })
}
