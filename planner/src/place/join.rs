//! Placing joins: broadcast the smaller input if it measures small enough, or else hash both.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use futures::future::try_join;
use volley_operators::{Plan, ReadMode};

use super::sort::with_sorted_inputs;
use super::{Fragment, Spread};
use crate::cut::{Cutter, Exchange, Stored};
use crate::estimate;

/// An index into a join's two inputs. DataFusion builds its table from the left one.
type Side = usize;
const LEFT: Side = 0;
const RIGHT: Side = 1;

fn other(side: Side) -> Side {
    1 - side
}

const DEFAULT_BROADCAST_BYTES: u64 = 256 << 20;
/// Unless the session says otherwise, a broadcast takes at most one part in this many of an executor.
const BROADCAST_MEMORY_PARTS: u64 = 16;
/// Cheaper to send everywhere than another exchange is, however small the other input.
const TINY_BYTES: u64 = 1 << 20;

type Keys = Vec<Arc<dyn PhysicalExpr>>;

pub(super) struct Join<'a> {
    operator: &'a Plan,
    join_type: JoinType,
    /// Each input's equality keys. Without any, a row may depend on every row of the other input.
    keys: Option<[Keys; 2]>,
    /// Whether one input is held in memory while the other streams past.
    builds: bool,
    swaps: bool,
}

impl<'a> Join<'a> {
    pub fn of(operator: &'a Plan) -> Option<Self> {
        let unzip = |on: &[(_, _)]| {
            Some(<[Keys; 2]>::from(
                on.iter().cloned().unzip::<_, _, Keys, Keys>(),
            ))
        };
        let keyless = |join_type: JoinType| Self {
            operator,
            join_type,
            keys: None,
            builds: true,
            swaps: join_type.supports_swap(),
        };
        if let Some(join) = operator.downcast_ref::<HashJoinExec>() {
            Some(match join.null_aware {
                // `NOT IN` must see every NULL of the subquery. Only its anti join has a mirror image.
                true => Self {
                    swaps: join.join_type == JoinType::LeftAnti,
                    ..keyless(join.join_type)
                },
                false => Self {
                    keys: unzip(join.on()),
                    ..keyless(join.join_type)
                },
            })
        } else if let Some(join) = operator.downcast_ref::<SortMergeJoinExec>() {
            Some(Self {
                keys: unzip(join.on()),
                builds: false,
                swaps: false,
                ..keyless(join.join_type())
            })
        } else if let Some(join) = operator.downcast_ref::<NestedLoopJoinExec>() {
            Some(keyless(*join.join_type()))
        } else {
            operator
                .is::<CrossJoinExec>()
                .then(|| keyless(JoinType::Inner))
        }
    }

    /// A task cannot know whether another has matched a broadcast row, so no output may depend on that.
    fn can_broadcast(&self, side: Side) -> bool {
        use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
        let built_from_side = match side {
            LEFT => self.join_type,
            _ if self.swaps => self.join_type.swap(),
            _ => return false,
        };
        self.builds
            && matches!(
                built_from_side,
                Inner | Right | RightSemi | RightAnti | RightMark
            )
    }

    /// The join of `inputs`, with its table built from `build` if it can be.
    fn assemble(
        &self,
        inputs: [Fragment; 2],
        build: Side,
        mode: PartitionMode,
        spread: Spread,
    ) -> Result<Fragment> {
        let inputs = inputs.map(|input| input.plan).to_vec();
        let swap = build == RIGHT && self.swaps;
        let plan = if let Some(join) = self.operator.downcast_ref::<HashJoinExec>() {
            let join = join
                .builder()
                .with_partition_mode(mode)
                .recompute_properties();
            let join = join.with_new_children(inputs)?.build()?;
            match swap {
                true => join.swap_inputs(mode)?,
                false => Arc::new(join),
            }
        } else {
            let plan = replace_children_if_necessary(Arc::clone(self.operator), inputs)?;
            match (plan.downcast_ref(), plan.downcast_ref()) {
                (Some(join), _) if swap => NestedLoopJoinExec::swap_inputs(join)?,
                (_, Some(join)) if swap => CrossJoinExec::swap_inputs(join)?,
                _ => with_sorted_inputs(plan)?,
            }
        };
        Ok(Fragment::of(plan, spread))
    }

    /// Every task builds from all of `inputs[side]`, and the other input stays where it is.
    fn broadcast(&self, inputs: [Fragment; 2], side: Side) -> Result<Fragment> {
        let spread = match inputs[other(side)].spread {
            Spread::Sorted => Spread::Any,
            same => same,
        };
        self.assemble(inputs, side, PartitionMode::CollectLeft, spread)
    }
}

/// One input of a join.
struct Operand {
    fragment: Fragment,
    /// Estimated, until the input is stored.
    bytes: u64,
    stored: Option<Arc<Stored>>,
}

fn smaller(operands: &[Operand; 2]) -> Side {
    match operands[RIGHT].bytes < operands[LEFT].bytes {
        true => RIGHT,
        false => LEFT,
    }
}

/// How both inputs of a join are hashed: by which of its keys, into how many buckets.
#[derive(PartialEq)]
struct Layout {
    positions: Vec<usize>,
    buckets: usize,
}

impl Layout {
    /// The layout that `fragment` is in already, if it is hashed by some of `keys`.
    fn of(fragment: &Fragment, keys: &Keys) -> Option<Self> {
        let plan = &fragment.plan;
        let (Spread::Hashed(buckets), Partitioning::Hash(hashed, _)) =
            (fragment.spread, plan.output_partitioning())
        else {
            return None;
        };
        let equal = plan.equivalence_properties().eq_group();
        let position = |hashed| keys.iter().position(|key| equal.exprs_equal(hashed, key));
        let positions = hashed.iter().map(position).collect::<Option<_>>()?;
        Some(Self { positions, buckets })
    }

    fn exchange(&self, keys: &Keys) -> Exchange {
        let keys = self.positions.iter().map(|&key| Arc::clone(&keys[key]));
        Exchange::Hash(keys.collect(), self.buckets)
    }
}

impl Cutter<'_> {
    pub(super) async fn place_join(
        &self,
        join: Join<'_>,
        inputs: [Fragment; 2],
    ) -> Result<Fragment> {
        let all_in_one = inputs.iter().all(|input| input.spread == Spread::One);
        let must_stay = all_in_one || inputs.iter().any(Fragment::is_inside_recursion);
        let mut operands = inputs.map(|fragment| Operand {
            bytes: estimate::bytes(&fragment.plan),
            fragment,
            stored: None,
        });
        let small = smaller(&operands);
        if !must_stay {
            if let Some(keys) = &join.keys {
                return self.place_equijoin(&join, keys, operands).await;
            }
            let mut sides = [small, other(small)].into_iter();
            if let Some(side) = sides.find(|&side| join.can_broadcast(side)) {
                let stored = self.store(operands[side].fragment.clone(), Exchange::Broadcast);
                operands[side].fragment = stored.await?.read(ReadMode::All);
                return join.broadcast(operands.map(|operand| operand.fragment), side);
            }
        }
        let [left, right] = operands.map(|operand| self.gather(operand.fragment));
        let inputs = try_join(left, right).await?.into();
        join.assemble(inputs, small, PartitionMode::CollectLeft, Spread::One)
    }

    async fn place_equijoin(
        &self,
        join: &Join<'_>,
        keys: &[Keys; 2],
        mut operands: [Operand; 2],
    ) -> Result<Fragment> {
        let small = smaller(&operands);
        let existing = |side: Side| Layout::of(&operands[side].fragment, &keys[side]);
        let in_place = existing(LEFT).is_some() && existing(LEFT) == existing(RIGHT);
        let layout = existing(other(small)).or_else(|| existing(small));
        let layout = layout.unwrap_or_else(|| Layout {
            positions: (0..keys[LEFT].len()).collect(),
            buckets: self.bucket_count(operands[other(small)].bytes),
        });

        // Measure whichever input looks smaller, until the smaller one is a measured one.
        while !in_place && self.broadcast_limit() > 0 && join.can_broadcast(smaller(&operands)) {
            let side = smaller(&operands);
            let pays = self.broadcast_pays(operands[side].bytes, operands[other(side)].bytes);
            match &operands[side].stored {
                Some(stored) if pays => {
                    let whole = stored.read(ReadMode::All);
                    let mut inputs = operands.map(|operand| match operand.stored {
                        Some(stored) => stored.read(ReadMode::Tasks),
                        None => operand.fragment,
                    });
                    inputs[side] = whole;
                    return join.broadcast(inputs, side);
                }
                Some(_) => break,
                // Either exchange can be read both ways; the likelier one saves work.
                None if pays => {
                    self.measure(&mut operands[side], Exchange::Broadcast)
                        .await?
                }
                None => {
                    self.measure(&mut operands[side], layout.exchange(&keys[side]))
                        .await?
                }
            }
        }

        let [left, right] = &mut operands;
        try_join(
            self.lay_out(left, &keys[LEFT], &layout),
            self.lay_out(right, &keys[RIGHT], &layout),
        )
        .await?;
        let build = smaller(&operands);
        let inputs = operands.map(|operand| operand.fragment);
        let spread = Spread::Hashed(layout.buckets);
        join.assemble(inputs, build, PartitionMode::Partitioned, spread)
    }

    async fn lay_out(&self, operand: &mut Operand, keys: &Keys, layout: &Layout) -> Result<()> {
        let already_stored = matches!(
            operand.stored.as_ref().map(|stored| &stored.exchange),
            Some(Exchange::Hash(..))
        );
        if already_stored || Layout::of(&operand.fragment, keys).as_ref() == Some(layout) {
            return Ok(());
        }
        self.measure(operand, layout.exchange(keys)).await
    }

    async fn measure(&self, operand: &mut Operand, exchange: Exchange) -> Result<()> {
        let mode = match exchange {
            Exchange::Hash(..) => ReadMode::Buckets,
            _ => ReadMode::Tasks,
        };
        let stored = self.store(operand.fragment.clone(), exchange).await?;
        *operand = Operand {
            fragment: stored.read(mode),
            bytes: stored.bytes,
            stored: Some(stored),
        };
        Ok(())
    }

    fn broadcast_limit(&self) -> u64 {
        self.settings.broadcast_bytes.unwrap_or_else(|| {
            DEFAULT_BROADCAST_BYTES.min(self.capacity().memory_bytes / BROADCAST_MEMORY_PARTS)
        })
    }

    /// A broadcast moves the small input to every executor; hashing moves each input once.
    fn broadcast_pays(&self, small: u64, large: u64) -> bool {
        let extra_copies = self.capacity().executors as u64 - 1;
        small <= self.broadcast_limit()
            && (small <= TINY_BYTES || small.saturating_mul(extra_copies) <= large)
    }
}
