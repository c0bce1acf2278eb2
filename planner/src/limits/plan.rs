//! The limits on a logical plan, which foresee how much the optimiser will make of it.

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::{CHAIN, JOINS, REPEATS, STEP_DEPTH, STEPS, SUBQUERY_DEPTH, TYPE_DEPTH, TYPE_FIELDS};
use crate::using::is_stand_in;

/// Returns how many steps and terms the plan has. The walk ends at the first limit that is passed.
pub fn check_plan(plan: &LogicalPlan) -> Result<usize> {
    let mut walk = Walk::default();
    walk.step(plan, Place::default())?;
    Ok(walk.steps + walk.terms)
}

/// The same for one expression.
pub fn terms(expr: &Expr) -> Result<usize> {
    let mut walk = Walk::default();
    walk.expr(expr, &Columns::new(), Place::default())?;
    Ok(walk.steps + walk.terms)
}

pub fn subquery_of(expr: &Expr) -> Option<&LogicalPlan> {
    match expr {
        Expr::ScalarSubquery(it) => Some(&it.subquery),
        Expr::Exists(it) => Some(&it.subquery.subquery),
        Expr::InSubquery(it) => Some(&it.subquery.subquery),
        Expr::SetComparison(it) => Some(&it.subquery.subquery),
        _ => None,
    }
}

#[derive(Default)]
struct Walk {
    steps: usize,
    terms: usize,
    repeats: usize,
}

/// What lies above a step.
#[derive(Default, Clone, Copy)]
struct Place {
    steps: usize,
    joins: usize,
    subqueries: usize,
    operators: usize,
    /// Calls that build a list or a struct.
    containers: usize,
}

/// An expression as the optimiser may rewrite it.
#[derive(Default, Clone, Copy)]
struct Size {
    /// With its columns as they are.
    terms: usize,
    /// With each computed column replaced by its definition, as when a filter moves towards the scan.
    inlined_terms: usize,
    inlined_depth: usize,
}

/// The computed columns of a step, by name.
type Columns<'a> = HashMap<&'a str, Size>;

fn note<'a>(columns: &mut Columns<'a>, name: &'a str, size: Size) {
    if size.inlined_terms > columns.get(name).map_or(1, |known| known.inlined_terms) {
        columns.insert(name, size);
    }
}

impl Walk {
    fn step<'a>(&mut self, node: &'a LogicalPlan, mut place: Place) -> Result<Columns<'a>> {
        self.steps += 1;
        STEPS.check(self.steps)?;
        place.steps += 1;
        STEP_DEPTH.check(place.steps)?;
        place.joins += joins(node)?;
        JOINS.check(place.joins)?;

        let fields = node.schema().fields();
        let mut columns = Columns::new();
        for input in node.inputs() {
            let computed = self.step(input, place)?;
            if let LogicalPlan::Union(_) = node {
                for (field, theirs) in fields.iter().zip(input.schema().fields()) {
                    let size = computed.get(theirs.name().as_str()).copied();
                    note(&mut columns, field.name(), size.unwrap_or_default());
                }
            } else if columns.is_empty() {
                columns = computed;
            } else {
                for (name, size) in computed {
                    note(&mut columns, name, size);
                }
            }
        }
        let mut sizes = Vec::new();
        node.apply_expressions(|expr| {
            let before = self.terms;
            let size = self.expr(expr, &columns, place)?;
            // Select lists are merged too, but only where that repeats nothing.
            CHAIN.check(size.inlined_depth)?;
            let optimised = match node {
                LogicalPlan::Filter(_) | LogicalPlan::Join(_) => size.inlined_terms,
                _ => size.terms,
            };
            // Twice the text is not yet a danger, however long that is.
            let written = self.terms - before;
            self.repeats = self
                .repeats
                .saturating_add(optimised.saturating_sub(2 * written));
            REPEATS.check(self.repeats)?;
            sizes.push(size);
            Ok(TreeNodeRecursion::Continue)
        })?;
        if let LogicalPlan::Projection(_) | LogicalPlan::Values(_) | LogicalPlan::Ddl(_) = node {
            for field in fields {
                check_type(field.data_type(), 0, &mut 0)?;
            }
        }
        let outputs = match node {
            LogicalPlan::Projection(_) => fields.len(),
            LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.len(),
            // No filter moves below a limit.
            LogicalPlan::Limit(_) => 0,
            _ => return Ok(columns),
        };
        columns.clear();
        for (field, size) in fields.iter().zip(sizes).take(outputs) {
            note(&mut columns, field.name(), size);
        }
        Ok(columns)
    }

    fn expr(&mut self, expr: &Expr, columns: &Columns, mut place: Place) -> Result<Size> {
        if let Expr::Alias(alias) = expr {
            return self.expr(&alias.expr, columns, place);
        }
        CHAIN.check(place.operators)?;
        place.operators += 1;
        self.terms += 1;
        let mut size = Size {
            terms: 1,
            inlined_terms: 1,
            inlined_depth: 0,
        };
        match expr {
            Expr::Column(column) => {
                let computed = columns.get(column.name.as_str());
                return Ok(computed.map_or(size, |&it| Size { terms: 1, ..it }));
            }
            Expr::ScalarFunction(call)
                if matches!(call.name(), "make_array" | "named_struct" | "struct") =>
            {
                place.containers += 1;
                TYPE_DEPTH.check(place.containers)?;
            }
            Expr::Cast(cast) => check_type(cast.field.data_type(), 0, &mut 0)?,
            Expr::TryCast(cast) => check_type(cast.field.data_type(), 0, &mut 0)?,
            _ => {}
        }
        if let Some(subquery) = subquery_of(expr) {
            let subqueries = place.subqueries + 1;
            SUBQUERY_DEPTH.check(subqueries)?;
            self.step(
                subquery,
                Place {
                    subqueries,
                    operators: 0,
                    ..place
                },
            )?;
        }
        let mut position = 0;
        expr.apply_children(|operand| {
            let copies = copies(expr, position, operand);
            position += 1;
            let operand = self.expr(operand, columns, place)?;
            let plus = |sum: usize, terms: usize| sum.saturating_add(terms.saturating_mul(copies));
            size.terms = plus(size.terms, operand.terms);
            size.inlined_terms = plus(size.inlined_terms, operand.inlined_terms);
            size.inlined_depth = size.inlined_depth.max(operand.inlined_depth + 1);
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(size)
    }
}

/// How many times the optimiser goes over the operand of `expr` at `position`.
fn copies(expr: &Expr, position: usize, operand: &Expr) -> usize {
    match expr {
        Expr::Between(_) if position == 0 => 2,
        // It becomes a `CASE` that has the operand twice, and asks of a function twice if it is NULL.
        Expr::ScalarFunction(call) if is_coalesce(call) && position + 1 < call.args.len() => {
            match operand {
                Expr::ScalarFunction(inner) if !is_coalesce(inner) => 4,
                _ => 2,
            }
        }
        _ => 1,
    }
}

fn is_coalesce(call: &ScalarFunction) -> bool {
    matches!(call.name(), "coalesce" | "nvl")
}

/// How many joins or windows the step becomes.
fn joins(node: &LogicalPlan) -> Result<usize> {
    let mut joins = usize::from(match node {
        LogicalPlan::Join(join) => !is_stand_in(join),
        _ => matches!(node, LogicalPlan::Window(_)),
    });
    node.apply_expressions(|expr| {
        expr.apply(|part| {
            joins += usize::from(match part {
                Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
                _ => subquery_of(part).is_some(),
            });
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(joins)
}

fn check_type(data_type: &DataType, depth: usize, fields: &mut usize) -> Result<()> {
    use DataType::*;
    TYPE_DEPTH.check(depth)?;
    let parts = match data_type {
        Struct(parts) => parts,
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => std::slice::from_ref(item),
        _ => &[],
    };
    *fields += parts.len();
    TYPE_FIELDS.check(*fields)?;
    parts
        .iter()
        .try_for_each(|part| check_type(part.data_type(), depth + 1, fields))
}
