//! The wire form of a `DataFrame`: a list of sources, of which the last is its plan.
//!
//! A source is a query in SQL, some rows, or a part of the plan in DataFusion's protobuf form. A part
//! names earlier sources by their index. Protobuf nests only so deep, so a long plan has many parts.

mod leaves;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{
    TableReference, exec_datafusion_err, not_impl_err, plan_datafusion_err, plan_err,
};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Extension, LogicalPlan};
use datafusion_proto::bytes::{
    logical_plan_from_bytes_with_extension_codec, logical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use parking_lot::Mutex;
use volley_proto::frame_source::Kind;
use volley_proto::{FramePlan, FrameSource};

use crate::leaves::Part;
pub use crate::leaves::RemoteQuery;

type Table = Arc<dyn TableProvider>;

/// Each takes two of protobuf's 100 levels, and the rest are for expressions.
const STEPS_IN_A_PART: usize = 8;

pub fn encode(plan: &LogicalPlan) -> Result<FramePlan> {
    let codec = Codec::default();
    codec.add_part(plan.clone())?;
    let sources = codec.encoded.into_inner();
    Ok(FramePlan { sources })
}

/// A source that has been read.
#[derive(Debug, Clone)]
pub enum Decoded {
    Table(Table),
    Part(Arc<LogicalPlan>),
}

/// The part that follows the sources `earlier`, with the parts below it put in.
pub fn decode_part(part: &[u8], earlier: &[Decoded], context: &TaskContext) -> Result<LogicalPlan> {
    let codec = Codec {
        decoded: earlier.to_vec(),
        ..Codec::default()
    };
    let plan = match logical_plan_from_bytes_with_extension_codec(part, context, &codec) {
        Err(error) if error.to_string().contains("recursion limit reached") => {
            return plan_err!(
                "an expression of the DataFrame is over the limit of about 40 levels of nesting"
            );
        }
        outcome => outcome?,
    };
    let whole = plan.transform_up_with_subqueries(|step| match Part::of(&step) {
        Some(Part(below)) => Ok(Transformed::yes(LogicalPlan::clone(below))),
        None => Ok(Transformed::no(step)),
    });
    Ok(whole?.data)
}

/// `plan` down to `steps`, with leaves that stand for the rest.
fn top(plan: LogicalPlan, steps: usize) -> Result<Transformed<LogicalPlan>> {
    match steps {
        0 => Ok(Transformed::yes(LogicalPlan::Extension(Part::node(
            Arc::new(plan),
        )))),
        _ => plan.map_children(|input| top(input, steps - 1)),
    }
}

#[derive(Debug, Default)]
struct Codec {
    encoded: Mutex<Vec<FrameSource>>,
    decoded: Vec<Decoded>,
}

impl Codec {
    /// Returns its index.
    fn add(&self, kind: Kind) -> [u8; 4] {
        let mut sources = self.encoded.lock();
        sources.push(FrameSource { kind: Some(kind) });
        (sources.len() as u32 - 1).to_le_bytes()
    }

    fn add_part(&self, plan: LogicalPlan) -> Result<[u8; 4]> {
        let top = top(plan, STEPS_IN_A_PART)?.data;
        let part = logical_plan_to_bytes_with_extension_codec(&top, self)?;
        Ok(self.add(Kind::Part(part)))
    }

    fn source(&self, index: &[u8]) -> Option<&Decoded> {
        self.decoded
            .get(u32::from_le_bytes(index.try_into().ok()?) as usize)
    }
}

impl LogicalExtensionCodec for Codec {
    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Table,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        out.extend(self.add(
            match (table.downcast_ref::<RemoteQuery>(), table.downcast_ref()) {
                (Some(query), _) => Kind::Sql(query.sql.clone()),
                (_, Some(rows)) => Kind::Rows(encoded(rows)?.into()),
                _ => return not_impl_err!("sending a table such as {name} to the cluster"),
            },
        ));
        Ok(())
    }

    fn try_decode_table_provider(
        &self,
        index: &[u8],
        name: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Table> {
        match self.source(index) {
            Some(Decoded::Table(table)) => Ok(Arc::clone(table)),
            _ => plan_err!("the DataFrame has no source for {name}"),
        }
    }

    fn try_encode(&self, Extension { node }: &Extension, out: &mut Vec<u8>) -> Result<()> {
        let part = node.as_any().downcast_ref();
        let Part(plan) =
            part.ok_or_else(|| plan_datafusion_err!("the cluster knows no {}", node.name()))?;
        out.extend(self.add_part(LogicalPlan::clone(plan))?);
        Ok(())
    }

    fn try_decode(&self, index: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        match self.source(index) {
            Some(Decoded::Part(plan)) => Ok(Part::node(Arc::clone(plan))),
            _ => plan_err!("the DataFrame lacks a part of its plan"),
        }
    }
}

fn encoded(table: &MemTable) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), &table.schema())?;
    for partition in &table.batches {
        let batches = partition.try_read();
        let batches =
            batches.map_err(|_| exec_datafusion_err!("a local table is being written"))?;
        batches.iter().try_for_each(|batch| writer.write(batch))?;
    }
    Ok(writer.into_inner()?)
}
