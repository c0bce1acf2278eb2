//! The order of a graph's joins: the cheapest of all for a few relations, a greedy one down to a few.

use std::sync::Arc;

use datafusion::common::{JoinType, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use itertools::Itertools;
use volley_operators::Expr;
use volley_operators::expression::replace_columns;

use super::graph::{Existence, Graph, Set};
use crate::estimate::Estimate;

/// The search visits three to the power of this many pairs of subsets.
const MAX_EXHAUSTIVE: usize = 10;
/// What a row costs to put in a hash table or in the output, where probing with one costs one.
const BUILD_COST: f64 = 3.0;
const OUTPUT_COST: f64 = 2.0;

#[derive(Debug)]
pub struct Tree {
    pub set: Set,
    /// A relation that only decides which rows stay is always a right input by itself.
    pub inputs: Option<[Arc<Tree>; 2]>,
    cost: f64,
    /// Of all the graph's columns, though only its own mean anything.
    estimate: Estimate,
}

/// What joins two sets of relations.
pub struct Connection {
    pub join_type: JoinType,
    pub keys: Vec<(Expr, Expr)>,
    pub conditions: Vec<Expr>,
}

impl Graph {
    /// `estimates` has one for each relation.
    pub fn best_order(&self, estimates: Vec<Estimate>) -> Result<Arc<Tree>> {
        let columns = Vec::from_iter(estimates.iter().flat_map(|it| it.columns.clone()));
        let leaves = estimates
            .iter()
            .enumerate()
            .map(|(relation, estimate)| Tree {
                set: 1 << relation,
                inputs: None,
                cost: 0.0,
                estimate: Estimate {
                    rows: estimate.rows,
                    columns: columns.clone(),
                },
            });
        let mut trees = Vec::from_iter(leaves.map(Arc::new));
        loop {
            if trees.len() <= MAX_EXHAUSTIVE
                && let Some(best) = self.search(&trees)?
            {
                return Ok(best);
            }
            self.join_cheapest_pair(&mut trees)?;
        }
    }

    /// `None` if the trees cannot all be joined without a cross product.
    fn search(&self, trees: &[Arc<Tree>]) -> Result<Option<Arc<Tree>>> {
        let mut best: Vec<Option<Arc<Tree>>> = vec![None; 1 << trees.len()];
        for (index, tree) in trees.iter().enumerate() {
            best[1 << index] = Some(Arc::clone(tree));
        }
        for subset in (1..best.len()).filter(|subset| !subset.is_power_of_two()) {
            let parts =
                std::iter::successors(Some(subset), |part| Some(part.checked_sub(1)? & subset));
            let splits = parts.skip(1).take_while(|&part| part > 0);
            let splits =
                splits.filter_map(|part| best[part].as_ref().zip(best[subset ^ part].as_ref()));
            let cheapest = splits
                .filter(|(left, right)| self.can_join(left.set, right.set))
                .filter(|(left, right)| self.is_connected(left.set, right.set))
                .min_by(|one, other| input_cost(*one).total_cmp(&input_cost(*other)));
            best[subset] = cheapest.map(|(l, r)| self.join(l, r)).transpose()?;
        }
        Ok(best.pop().flatten())
    }

    /// Prefers a pair that has something to join on, and then the one with the fewest rows.
    fn join_cheapest_pair(&self, trees: &mut Vec<Arc<Tree>>) -> Result<()> {
        let pairs = trees.iter().cartesian_product(trees.iter());
        let pairs = pairs.filter(|(l, r)| l.set != r.set && self.can_join(l.set, r.set));
        let pairs = pairs.max_set_by_key(|(l, r)| self.is_connected(l.set, r.set));
        let joined: Vec<_> = pairs.iter().map(|(l, r)| self.join(l, r)).try_collect()?;
        let cheapest = joined
            .into_iter()
            .min_by(|one, other| one.estimate.rows.total_cmp(&other.estimate.rows))
            .ok_or_else(|| internal_datafusion_err!("no two relations can be joined"))?;
        trees.retain(|tree| tree.set & cheapest.set == 0);
        trees.push(cheapest);
        Ok(())
    }

    fn join(&self, left: &Arc<Tree>, right: &Arc<Tree>) -> Result<Arc<Tree>> {
        let Connection {
            join_type,
            keys,
            conditions,
        } = self.connection(left.set, right.set, |_| false);
        // The estimate lists all columns twice, and the right input's count in the second half.
        let place = |column: usize| match right.set >> self.columns[column].0 & 1 {
            1 => column + self.columns.len(),
            _ => column,
        };
        let placed = |it: &Column| Arc::new(Column::new(it.name(), place(it.index()))) as Expr;
        let condition = conjunction_opt(conditions).map(|it| replace_columns(&it, placed));
        let condition = condition.transpose()?;
        let both = (left.estimate).joined(&right.estimate, &keys, condition.as_ref(), join_type);
        let columns = (0..self.columns.len()).map(|column| both.columns[place(column)]);
        Ok(Arc::new(Tree {
            set: left.set | right.set,
            inputs: Some([Arc::clone(left), Arc::clone(right)]),
            cost: input_cost((left, right)) + both.rows * OUTPUT_COST,
            estimate: Estimate {
                rows: both.rows,
                columns: columns.collect(),
            },
        }))
    }

    fn existence(&self, set: Set) -> Option<&Existence> {
        let relation = &self.relations[set.trailing_zeros() as usize];
        relation
            .existence
            .as_ref()
            .filter(|_| set.is_power_of_two())
    }

    fn can_join(&self, left: Set, right: Set) -> bool {
        self.existence(left).is_none()
            && self.existence(right).is_none_or(|it| it.needs & !left == 0)
    }

    fn is_connected(&self, left: Set, right: Set) -> bool {
        let has = |class: &[(Set, Expr)], side: Set| class.iter().any(|(set, _)| set & side != 0);
        self.existence(right).is_some()
            || self
                .classes
                .iter()
                .any(|it| has(it, left) && has(it, right))
            || self.spanning(left, right).next().is_some()
    }

    /// The conditions that can be tested once `left` and `right` are joined, and not before.
    fn spanning(&self, left: Set, right: Set) -> impl Iterator<Item = &Expr> {
        let spans =
            move |set: Set| set & !(left | right) == 0 && set & left != 0 && set & right != 0;
        let conditions = self.conditions.iter().filter(move |(set, _)| spans(*set));
        conditions.map(|(_, condition)| condition)
    }

    /// Of equal keys on one side, it takes one that is `at_hand`.
    pub fn connection(&self, left: Set, right: Set, at_hand: impl Fn(&Expr) -> bool) -> Connection {
        if let Some(existence) = self.existence(right) {
            return Connection {
                join_type: existence.join_type,
                keys: existence.keys.clone(),
                conditions: existence.conditions.clone(),
            };
        }
        let key = |class: &[(Set, Expr)], side: Set| {
            let keys = class.iter().filter(|(set, _)| set & side != 0);
            keys.map(|(_, key)| key)
                .find_or_first(|key| at_hand(key))
                .cloned()
        };
        let keys = self.classes.iter();
        let mut keys = Vec::from_iter(keys.filter_map(|it| key(it, left).zip(key(it, right))));
        let mut conditions = Vec::new();
        for condition in self.spanning(left, right) {
            let is_within = |key: &Expr, side: Set| self.set(key) & !side == 0;
            let equality = condition.downcast_ref::<BinaryExpr>();
            let sides = equality.filter(|it| *it.op() == Operator::Eq);
            let mut sides = sides
                .into_iter()
                .flat_map(|it| [(it.left(), it.right()), (it.right(), it.left())]);
            match sides.find(|(l, r)| is_within(l, left) && is_within(r, right)) {
                Some((l, r)) => keys.push((Arc::clone(l), Arc::clone(r))),
                None => conditions.push(Arc::clone(condition)),
            }
        }
        Connection {
            join_type: JoinType::Inner,
            keys,
            conditions,
        }
    }
}

fn input_cost((left, right): (&Arc<Tree>, &Arc<Tree>)) -> f64 {
    let (one, other) = (left.estimate.rows, right.estimate.rows);
    left.cost + right.cost + one.min(other) * BUILD_COST + one.max(other)
}
