//! The wire form of DataFusion's two operators for recursive queries, which have none of their own.

use std::sync::Arc;

use datafusion::common::{internal_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::work_table::WorkTableExec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf;
use prost::Message;

use crate::Plan;
use crate::codec::{decode_message, decode_schema};
use crate::user_functions::not_in_this_build;

#[derive(Debug)]
pub(crate) struct RecursionCodec;

/// With two inputs a recursion; with none, the scan of its previous round.
#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, required, tag = 2)]
    schema: protobuf::Schema,
    #[prost(bool, tag = 3)]
    distinct: bool,
}

impl PhysicalExtensionCodec for RecursionCodec {
    fn try_encode(
        &self,
        plan: Plan,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let (name, distinct) = if let Some(recursion) = plan.downcast_ref::<RecursiveQueryExec>() {
            (recursion.name(), recursion.is_distinct())
        } else if let Some(work_table) = plan.downcast_ref::<WorkTableExec>() {
            (work_table.name(), false)
        } else {
            return not_impl_err!("{} cannot be sent to an executor", plan.name());
        };
        let node = Node {
            name: name.to_owned(),
            schema: plan.schema().as_ref().try_into()?,
            distinct,
        };
        bytes.extend(node.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let Node {
            name,
            schema,
            distinct,
        } = decode_message(bytes)?;
        let schema = decode_schema(&schema)?;
        match inputs {
            // A work table does not tell its projection, so the planner keeps projections out of it.
            [] => Ok(Arc::new(WorkTableExec::new(name, schema, None)?)),
            [first, next] => Ok(Arc::new(RecursiveQueryExec::try_new(
                name,
                schema,
                Arc::clone(first),
                Arc::clone(next),
                distinct,
            )?)),
            _ => internal_err!("a recursion has two inputs, not {}", inputs.len()),
        }
    }

    /// DataFusion asks the codec for a function that the executor has not registered.
    fn try_decode_udf(&self, name: &str, _: &[u8]) -> Result<Arc<ScalarUDF>> {
        Err(not_in_this_build(name))
    }

    fn try_decode_udaf(&self, name: &str, _: &[u8]) -> Result<Arc<AggregateUDF>> {
        Err(not_in_this_build(name))
    }
}
