//! Grouping sets. DataFusion groups every row once for each set. Here rows are grouped once, by all
//! the keys, and each set is made from the fewest groups that have its keys.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateMode, PhysicalGroupBy, evaluate_group_by,
};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use itertools::Itertools;
use volley_operators::{Expr, Plan, ReadMode};

use super::{Fragment, Spread};
use crate::cut::{Cutter, Exchange};
use crate::settings::Rewrite;

/// Each set is a branch of the plan.
const MAX_SETS: usize = 64;
/// Fewer groups are read again for each later set, rather than reduced in a stage of their own.
const MIN_STAGE_ROWS: f64 = 20_000.0;

/// Groups with partial states, and for each key whether they leave it out.
struct Level {
    plan: Plan,
    lacks: Vec<bool>,
}

impl Cutter<'_> {
    pub(super) fn rolls_up(&self, partial: &AggregateExec, input: &Fragment) -> bool {
        (2..=MAX_SETS).contains(&partial.group_expr().groups().len())
            && input.spread != Spread::One
            && self.settings.allows(Rewrite::Rollup)
    }

    /// Gives what `partial` would, over `input`.
    pub(super) async fn place_rollup(
        &self,
        partial: &AggregateExec,
        input: Plan,
    ) -> Result<Fragment> {
        let sets = partial.group_expr();
        // The set without keys has a row even if there are no groups to make it from.
        let nothing = Arc::new(EmptyExec::new(input.schema()));
        let mut branches = vec![aggregate(
            partial,
            AggregateMode::Partial,
            sets.clone(),
            nothing,
        )?];

        let all_keys = PhysicalGroupBy::new_single(sets.expr().to_vec());
        let finest = aggregate(partial, AggregateMode::Partial, all_keys, input)?;
        let mut levels = vec![Level {
            plan: self.kept_in_place(finest).await?,
            lacks: vec![false; sets.expr().len()],
        }];
        let rows = |level: &Level| self.estimator.of(&level.plan).rows;
        let finest_first = std::iter::zip(sets.groups(), set_ids(sets)?)
            .sorted_by_key(|(lacks, _)| lacks.iter().filter(|&&lacked| lacked).count());
        for (lacks, id) in finest_first {
            let has_keys =
                |level: &&Level| std::iter::zip(&level.lacks, lacks).all(|(its, own)| its <= own);
            let usable = levels.iter().filter(has_keys);
            let source = usable.min_by(|one, other| rows(one).total_cmp(&rows(other)));
            let source = source.unwrap_or(&levels[0]);
            let mut plan = relabelled(&source.plan, partial, lacks, id)?;
            if source.lacks != *lacks {
                plan = aggregate(partial, AggregateMode::PartialReduce, sets.as_final(), plan)?;
                if rows(source) >= MIN_STAGE_ROWS {
                    plan = self.kept_in_place(plan).await?;
                    let (plan, lacks) = (Arc::clone(&plan), lacks.clone());
                    levels.push(Level { plan, lacks });
                }
            }
            branches.push(plan);
        }
        Ok(Fragment::of(UnionExec::try_new(branches)?, Spread::Any))
    }

    async fn kept_in_place(&self, plan: Plan) -> Result<Plan> {
        let stored = self.store(Fragment::of(plan, Spread::Any), Exchange::Share);
        Ok(stored.await?.read(ReadMode::Tasks).plan)
    }
}

/// The functions of `partial`, in another mode or by other keys.
fn aggregate(
    partial: &AggregateExec,
    mode: AggregateMode,
    keys: PhysicalGroupBy,
    input: Plan,
) -> Result<Plan> {
    let (calls, mut filters) = (partial.aggr_expr().to_vec(), partial.filter_expr().to_vec());
    if mode == AggregateMode::PartialReduce {
        filters.fill(None);
    }
    let schema = partial.input_schema();
    Ok(Arc::new(AggregateExec::try_new(
        mode, keys, calls, filters, input, schema,
    )?))
}

/// `groups` in the columns of `partial`: the keys, with NULL for those that the set lacks, then the
/// set's id, then the states.
fn relabelled(
    groups: &Plan,
    partial: &AggregateExec,
    lacks: &[bool],
    id: ScalarValue,
) -> Result<Plan> {
    let (from, to) = (groups.schema(), partial.schema());
    let column = |index: usize| Arc::new(Column::new(from.field(index).name(), index)) as Expr;
    let nulls = partial.group_expr().null_expr();
    let keys = (0..lacks.len()).map(|key| match lacks[key] {
        true => Arc::clone(&nulls[key].0),
        false => column(key),
    });
    let state_count = to.fields().len() - lacks.len() - 1;
    let states = (from.fields().len() - state_count..from.fields().len()).map(column);
    let names = to.fields().iter().map(|field| field.name().clone());
    let outputs = keys.chain([lit(id)]).chain(states).zip(names);
    Ok(Arc::new(ProjectionExec::try_new(
        outputs,
        Arc::clone(groups),
    )?))
}

/// The id that DataFusion gives each set, which it puts after the keys.
fn set_ids(sets: &PhysicalGroupBy) -> Result<Vec<ScalarValue>> {
    let keys = vec![(lit(true), "key".to_owned()); sets.expr().len()];
    let sets = PhysicalGroupBy::new(keys.clone(), keys, sets.groups().to_vec(), true);
    let one_row = RecordBatch::try_from_iter([("any", new_null_array(&DataType::Null, 1))])?;
    let rows = evaluate_group_by(&sets, &one_row)?;
    let ids = rows.iter().filter_map(|row| row.last());
    ids.map(|id| ScalarValue::try_from_array(id, 0)).collect()
}
