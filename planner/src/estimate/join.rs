//! The rows that a join gives.

use datafusion::common::JoinType;
use volley_operators::Expr;
use volley_operators::expression::as_column;

use super::{Estimate, Values};

/// Columns whose rows per value differ by less are taken to be equally unique.
const ALIKE: f64 = 1.2;

impl Estimate {
    /// The columns of `self` and then of `right`, whatever the join type leaves out. Each key is a
    /// pair of expressions, over either input; `condition` is over both.
    pub fn joined(
        &self,
        right: &Self,
        keys: &[(Expr, Expr)],
        condition: Option<&Expr>,
        join_type: JoinType,
    ) -> Self {
        let pairs = keys.iter().map(|(l, r)| (self.values(l), right.values(r)));
        let pairs = Vec::from_iter(pairs);
        let matched =
            |share: fn(&(Values, Values)) -> f64| pairs.iter().map(share).fold(1.0, f64::min);
        let left_matched = self.rows * matched(|(l, r)| l.share_among(r));
        let right_matched = right.rows * matched(|(l, r)| r.share_among(l));
        let inner_rows = self.rows * right.rows * self.pair_share(right, &pairs);

        use JoinType::*;
        let residual = |rows: f64| match condition {
            Some(condition) => {
                let columns = [self.columns.as_slice(), &right.columns].concat();
                Self { rows, columns }.filtered(condition).rows
            }
            None => rows,
        };
        // Matching is never taken to be certain, or an anti join would be thought empty.
        let unmatched = |all: f64, matched: f64| (all - residual(matched)).max(all / 8.0);
        let rows = match join_type {
            Inner => residual(inner_rows),
            Left => residual(inner_rows).max(self.rows),
            Right => residual(inner_rows).max(right.rows),
            Full => residual(inner_rows).max(self.rows).max(right.rows),
            LeftSemi => residual(left_matched),
            RightSemi => residual(right_matched),
            LeftAnti => unmatched(self.rows, left_matched),
            RightAnti => unmatched(right.rows, right_matched),
            LeftMark => self.rows,
            RightMark => right.rows,
        };
        let mut columns = self.clone().resized(rows).columns;
        columns.extend(right.clone().resized(rows).columns);
        if matches!(join_type, Inner | LeftSemi | RightSemi) {
            for ((left_key, right_key), (l, r)) in std::iter::zip(keys, &pairs) {
                let right_key = as_column(right_key).map(|it| it + self.columns.len());
                for (column, values) in [(as_column(left_key), l.among(r)), (right_key, r.among(l))]
                {
                    if let Some(column) = column {
                        let distinct = values.distinct.min(rows).max(1.0);
                        columns[column] = Values { distinct, ..values };
                    }
                }
            }
        }
        Self { rows, columns }
    }

    /// The share of all pairs of rows whose keys are equal.
    fn pair_share(&self, right: &Self, keys: &[(Values, Values)]) -> f64 {
        let shares = keys.iter().map(|(l, r)| {
            let (left_repeats, right_repeats) = (self.rows / l.distinct, right.rows / r.distinct);
            // The more unique side is the one whose values the other refers to.
            let left_is_referred_to = left_repeats * ALIKE < right_repeats
                || left_repeats < right_repeats * ALIKE && l.domain <= r.domain;
            match left_is_referred_to {
                true => r.share_among(l) / l.distinct,
                false => l.share_among(r) / r.distinct,
            }
        });
        let (independent, strictest) = shares.fold((1.0, 1.0), |(product, least), share: f64| {
            (product * share, share.min(least))
        });
        // The parts of a composite key go together: there are no more keys than a side has rows.
        let left_keys = self.combinations(keys.iter().map(|(l, _)| *l));
        let right_keys = right.combinations(keys.iter().map(|(_, r)| *r));
        strictest
            .min(1.0 / left_keys.min(right_keys))
            .max(independent)
    }
}
