//! From a logical plan to a physical one that has no exchanges yet.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use datafusion::arrow::datatypes::SchemaRef;

use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::not_impl_err;
use datafusion::common::tree_node::TreeNodeRecursion;

use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;

use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

use datafusion::prelude::SessionConfig;
use volley_operators::Plan;
use volley_operators::options::Options;
use volley_storage::{FileTable, Table};

use crate::cut::{Cutter, Exchange, MANY};
use crate::joins::without_needless_padding;
use crate::output::for_client;
use crate::scans::with_own_scans;
use crate::settings::{Rewrite, Settings};
use crate::stock_rules::{self, Hidden};
use crate::top_per_group::with_early_drops;
use crate::{Runner, Stage, logical};

/// How far one core may run ahead of the client within a task. Tasks are sized for half as much.
const UNREAD_BYTES: u64 = 32 << 20;

/// The state that every session's is derived from.
pub fn base_state() -> Result<SessionState> {
    let mut config = SessionConfig::new()
        .with_information_schema(true)
        .with_default_catalog_and_schema("volley", "public")
        .with_option_extension(Settings::default());
    // In nanoseconds, a Spark timestamp such as 9999-12-31 would wrap around.
    config
        .options_mut()
        .set("datafusion.execution.parquet.coerce_int96", "us")?;
    Ok(SessionStateBuilder::new()
        .with_default_features()
        .with_config(config)
        .with_runtime_env(volley_storage::runtime().build_arc()?)
        .with_analyzer_rule(Arc::new(logical::Corrections))
        .with_physical_optimizer_rules(stock_rules::rules())
        .build())
}

/// A query frozen at planning: its files are listed and `now()` is a literal.
pub struct Query {
    pub(crate) plan: Plan,
    pub(crate) state: SessionState,
    pub(crate) options: Options,
    /// A query that starts over goes on counting, so that no late report is taken for a new stage's.
    pub(crate) last_stage: AtomicU32,
}

impl Query {
    /// `state` is the base state with `options` applied.
    pub async fn plan(
        mut state: SessionState,
        options: Options,
        logical: &LogicalPlan,
    ) -> Result<Self> {
        // DataFusion then picks the operators that can run in parallel.
        state.config_mut().options_mut().execution.target_partitions = MANY;
        let logical = logical::optimize(&state, logical.clone())?;
        tables(&logical)?
            .iter()
            .try_for_each(FileTable::check_present)?;

        let planner = state.query_planner();
        let hidden = planner.create_physical_plan(&logical, &state).await?;
        let Some(Hidden(plan)) = hidden.downcast_ref() else {
            return not_impl_err!("{} inside a query", hidden.name());
        };
        let mut plan = Arc::clone(plan);
        let settings = Settings::of(state.config_options());
        if settings.allows(Rewrite::JoinOrder) {
            plan = without_needless_padding(plan)?;
        }
        if settings.allows(Rewrite::TopPerGroup) {
            plan = with_early_drops(plan)?;
        }
        if settings.allows(Rewrite::ParquetScan) {
            plan = with_own_scans(plan, state.runtime_env()).await?;
        }
        plan = logical::nans::in_stock_scans(plan, state.config_options())?;
        Ok(Self {
            plan: for_client(plan)?,
            state,
            options,
            last_stage: AtomicU32::new(0),
        })
    }

    /// The schema of the rows that the client gets.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    /// Runs every stage but the last, which it returns: that one runs as fast as the client reads.
    pub async fn run_to_result(&self, runner: &dyn Runner) -> Result<Stage> {
        let cutter = Cutter::new(self, runner, true);
        let fragment = cutter.place_query().await?;
        let mut last = cutter.cut(&fragment, &Exchange::Result)?.encode(self)?;
        last.plan.pause_bytes = Some(UNREAD_BYTES);
        Ok(last)
    }
}

/// A plan to run on the scheduler itself, if `logical` asks only about the cluster or the catalog.
/// Such a question has an answer even when there is no executor.
pub async fn plan_about_cluster(
    state: &SessionState,
    logical: &LogicalPlan,
) -> Result<Option<Plan>> {
    let tables = tables(logical)?;
    let in_scheduler = |table: &Table| table.is::<MemTable>() || table.is::<StreamingTable>();
    let describes = matches!(logical, LogicalPlan::Show(_));
    if !describes && (tables.is_empty() || !tables.iter().all(in_scheduler)) {
        return Ok(None);
    }
    let stock = SessionStateBuilder::new_from_existing(state.clone())
        .with_physical_optimizer_rules(PhysicalOptimizer::new().rules)
        .build();
    for_client(stock.create_physical_plan(logical).await?).map(Some)
}

fn tables(logical: &LogicalPlan) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    logical.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.push(source_as_provider(&scan.source)?);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}
