//! Subqueries that DataFusion would share through process memory become stages of their own.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{ScalarValue, exec_err, not_impl_err};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::materialized_cte::MaterializedCteExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use futures::future::try_join_all;
use itertools::Itertools;
use volley_operators::{Plan, ipc};

use super::{Fragment, is_inside_recursion};
use crate::cut::{Cutter, Exchange};

impl Cutter<'_> {
    /// The values are put where the main plan's expressions look for them, and are encoded as literals.
    pub(super) async fn place_after_subqueries(
        &self,
        operator: &ScalarSubqueryExec,
    ) -> Result<Fragment> {
        // A query that starts over has the values of its last run. An estimate leaves them alone,
        // since it may be made while the query runs.
        if self.execute {
            operator.results().clear();
        }
        let subqueries = operator.subqueries().iter().map(|subquery| async {
            match self.evaluate(&subquery.plan).await? {
                Some(value) => operator.results().set(subquery.index, value),
                None => Ok(()),
            }
        });
        try_join_all(subqueries).await?;
        self.place(operator.input()).await
    }

    /// `None` if stages are only being explained.
    async fn evaluate(&self, subquery: &Plan) -> Result<Option<ScalarValue>> {
        let enough_to_refuse = self.place(subquery).await?.limited(2);
        let stored = self.store(enough_to_refuse, Exchange::Scalar).await?;
        let Some(finished) = &stored.finished else {
            return Ok(None);
        };
        let inline = finished.outputs.iter().flat_map(|task| &task.inline_rows);
        let batches: Vec<RecordBatch> = inline
            .map(|rows| ipc::decode(rows))
            .flatten_ok()
            .try_collect()?;
        match batches.as_slice() {
            [] => ScalarValue::try_from(subquery.schema().field(0).data_type()),
            [batch] if batch.num_rows() == 1 => ScalarValue::try_from_array(batch.column(0), 0),
            _ => exec_err!("Scalar subquery returned more than one row"),
        }
        .map(Some)
    }

    pub(super) async fn place_after_materialising(
        &self,
        with: &MaterializedCteExec,
    ) -> Result<Fragment> {
        if is_inside_recursion(with.body()) {
            return not_impl_err!("a MATERIALIZED query that reads the recursive query around it");
        }
        let body = self.place(with.body()).await?;
        let stored = self.store(body, Exchange::Share).await?;
        self.materialised.lock().insert(with.buffer().id(), stored);
        let main = with.children()[1];
        self.place(main).await
    }
}
