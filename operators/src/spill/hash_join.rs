//! One partition of a hash join whose table may not fit in memory.
//!
//! If it does not, both inputs are divided on disk by key and joined part by part, and a part that
//! is still too large is divided again. What no key divides, the rows of one hot key or the inputs
//! of `NOT IN`, is joined one block of rows at a time against all of the other input.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{JoinType, NullEquality, resources_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use parking_lot::Mutex;

use super::duplicates::{distinct, side_to_reduce};
use super::rows::{Disk, Spilled, hold};
use crate::Plan;
use crate::route::Router;
use crate::stream::{Batches, given, given_rows};

/// A table is built from a copy of the rows, and takes up to this much more for each.
const TABLE_BYTES_PER_ROW: usize = 40;
pub const BUILD: usize = 0;
pub const PROBE: usize = 1;

/// The build side.
pub struct Table {
    rows: Rows,
    wants_distinct_probes: bool,
}

enum Rows {
    InMemory(Plan, Grant),
    OnDisk(Vec<Spilled>),
}

/// Memory set aside for a table, so that DataFusion's join, which cannot spill, need ask for none.
struct Grant {
    /// Several partitions may probe one table.
    memory: Mutex<MemoryReservation>,

    context: Arc<TaskContext>,
}

#[derive(Clone)]
pub struct Joiner {
    pub join: Arc<HashJoinExec>,
    pub partition: usize,
    pub disk: Disk,
    /// How often the rows have been divided.
    pub depth: u64,
}

impl Joiner {
    pub async fn build(&self, rows: Batches) -> Result<Table> {
        let mut rows = rows.fuse().boxed();
        let (mut held, mut is_all, mut grant) = self.hold(&mut rows).await?;
        let reduced = side_to_reduce(&self.join, &held)?.filter(|_| self.depth == 0);
        if reduced == Some(BUILD) {
            drop(grant);
            let all = stream::iter(held).map(Ok).chain(rows).boxed();
            rows = distinct(self.join.left(), all, &self.disk.context)?;
            (held, is_all, grant) = self.hold(&mut rows).await?;
        }
        let held = stream::iter(held).map(Ok);
        let rows = if is_all {
            Rows::InMemory(given(self.join.left(), held.boxed()), grant)
        } else {
            drop(grant);
            Rows::OnDisk(self.divide(BUILD, held.chain(rows).boxed()).await?)
        };
        Ok(Table {
            rows,
            wants_distinct_probes: reduced == Some(PROBE),
        })
    }

    pub fn probe(
        self,
        table: Arc<Table>,
        mut rows: Batches,
    ) -> BoxFuture<'static, Result<Batches>> {
        async move {
            if table.wants_distinct_probes {
                rows = distinct(self.join.right(), rows, &self.disk.context)?;
            }
            let builds = match &table.rows {
                Rows::InMemory(build, grant) => {
                    let inputs = vec![Arc::clone(build), given(self.join.right(), rows)];
                    let join = self.join.builder().with_new_children(inputs)?.build()?;
                    let joined = join.execute(self.partition, Arc::clone(&grant.context))?;
                    return Ok(joined.inspect(move |_| table.settle()).boxed());
                }
                Rows::OnDisk(parts) => parts.clone(),
            };
            let probes = self.divide(PROBE, rows).await?;
            let all_rows: usize = builds.iter().map(|part| part.rows).sum();
            let pairs = stream::iter(builds.into_iter().zip(probes));
            let joined =
                pairs.then(move |(build, probe)| self.clone().join_parts(build, probe, all_rows));
            Ok(joined.try_flatten().boxed())
        }
        .boxed()
    }

    /// `build` is a part of `whole_rows`.
    async fn join_parts(
        self,
        build: Spilled,
        probe: Spilled,
        whole_rows: usize,
    ) -> Result<Batches> {
        let part = self.for_a_part()?;
        if build.rows > whole_rows / 10 * 9 {
            return Ok(part.in_blocks([build, probe]));
        }
        let table = part.build(build.read()).await?;
        part.probe(Arc::new(table), probe.read()).await
    }

    /// The same join for inputs of one partition, in no order, and with no table yet.
    fn for_a_part(&self) -> Result<Self> {
        let inputs = self.join.children().into_iter();
        let inputs = inputs.map(|input| given_rows(input.schema(), stream::empty().boxed()));
        let join = self.join.builder().with_fetch(None).recompute_properties();
        let join = match self.join.null_aware {
            true => join.reset_state(),
            // This mode keeps no table between runs, and so the copy can share the metrics.
            false => join.with_partition_mode(PartitionMode::Partitioned),
        };
        Ok(Self {
            join: Arc::new(join.with_new_children(inputs.collect())?.build()?),
            partition: 0,
            disk: self.disk.clone(),
            depth: self.depth + 1,
        })
    }

    /// Blocks are cut from the side whose unmatched rows count, so each is settled in one pass.
    fn in_blocks(self, inputs: [Spilled; 2]) -> Batches {
        use JoinType::{Full, Inner, Right, RightAnti, RightMark, RightSemi};
        let swaps = match self.join.join_type {
            Right | RightSemi | RightAnti | RightMark => true,
            Inner | Full => inputs[PROBE].bytes() < inputs[BUILD].bytes(),
            _ => false,
        };
        let (cut, replayed) = if swaps {
            (PROBE, BUILD)
        } else {
            (BUILD, PROBE)
        };
        let start = Some(inputs[cut].read());
        let blocks = stream::try_unfold(start, move |rest| {
            let (this, replayed) = (self.clone(), inputs[replayed].read());
            async move {
                let Some(mut rest) = rest else {
                    return Ok(None);
                };
                let (block, is_last, grant) = this.hold(&mut rest).await?;
                if !is_last && this.join.join_type == Full {
                    return resources_err!(
                        "the rows of one key of a FULL JOIN fit in memory on neither side; \
                         give executors more --memory"
                    );
                }
                let mut rows = [stream::iter(block).map(Ok).boxed(), replayed];
                rows.swap(BUILD, cut);
                let join = this.for_a_part()?.join;
                let inputs =
                    std::iter::zip(join.children(), rows).map(|(input, rows)| given(input, rows));
                let join = join
                    .builder()
                    .with_new_children(inputs.collect())?
                    .build()?;
                let join = match swaps {
                    true => join.swap_inputs(join.mode)?,
                    false => Arc::new(join),
                };
                let joined = join.execute(0, Arc::clone(&grant.context))?;
                let joined = joined.inspect(move |_| grant.settle());
                Ok(Some((joined, (!is_last).then_some(rest))))
            }
        });
        blocks.try_flatten().boxed()
    }

    /// As many of `rows` as there is memory to build a table of, and whether they were all.
    async fn hold(&self, rows: &mut Batches) -> Result<(Vec<RecordBatch>, bool, Grant)> {
        let context = &self.disk.context;
        let memory = MemoryConsumer::new("HashJoin").with_can_spill(true);
        let memory = memory.register(context.memory_pool());
        let mut counter = RecordBatchMemoryCounter::new();
        let cost = |batch: &_| {
            Some(2 * counter.count_batch(batch) + batch.num_rows() * TABLE_BYTES_PER_ROW)
        };
        let (held, is_all) = hold(rows, &memory, cost).await?;
        let runtime = RuntimeEnv {
            memory_pool: Arc::new(UnboundedMemoryPool::default()),
            ..RuntimeEnv::clone(&context.runtime_env())
        };
        // A join looks no function up.
        let context = TaskContext::new(
            None,
            String::new(),
            context.session_config().clone(),
            Default::default(),
            Default::default(),
            Default::default(),
            Default::default(),
            Arc::new(runtime),
        );
        let (memory, context) = (Mutex::new(memory), Arc::new(context));
        Ok((held, is_all, Grant { memory, context }))
    }

    async fn divide(&self, side: usize, rows: Batches) -> Result<Vec<Spilled>> {
        let keys = self.join.on().iter().cloned();
        let router = Router::Rehash {
            keys: keys
                .map(|pair| <[_; 2]>::from(pair)[side].clone())
                .collect(),
            seed: self.depth + 1,
            spreads_nulls: self.join.null_equality == NullEquality::NullEqualsNothing,
        };
        // For `NOT IN`, a row may depend on every row of the other input.
        let router = (!self.join.null_aware).then_some(router);
        self.disk
            .write(self.join.children()[side].schema(), rows, router)
            .await
    }
}

impl Grant {
    /// Once the join gives rows, its table is built and takes what it says.
    fn settle(&self) {
        self.memory
            .lock()
            .resize(self.context.memory_pool().reserved());
    }
}

impl Table {
    pub fn has_spilled(&self) -> bool {
        matches!(self.rows, Rows::OnDisk(_))
    }

    fn settle(&self) {
        if let Rows::InMemory(_, grant) = &self.rows {
            grant.settle();
        }
    }
}
