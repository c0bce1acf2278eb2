//! What each run reports of itself, and what each is then told of the others.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::window::WindowExpr;
use itertools::Itertools;
use prost::Message;

use super::call::{self, Kind, Position};
use super::running;
use crate::codec::decode_message;
use crate::pack::compact;
use crate::{Expr, ipc};

/// As a run's summary, its own first and last rows, distinct keys and aggregate states. As its
/// context, the rows after and before it, and the keys and states of all earlier runs.
#[derive(Clone, PartialEq, Message)]
pub struct Context {
    #[prost(message, required, tag = 1)]
    pub position: Position,
    #[prost(bytes = "vec", tag = 2)]
    head: Vec<u8>,
    #[prost(bytes = "vec", tag = 3)]
    tail: Vec<u8>,
    /// For each call; empty unless it is a running aggregate with earlier rows.
    #[prost(bytes = "vec", repeated, tag = 4)]
    states: Vec<Vec<u8>>,
}

/// Window functions that share an order and have no `PARTITION BY`.
#[derive(Debug, Clone)]
pub struct Calls {
    pub calls: Vec<(Arc<dyn WindowExpr>, Kind)>,
    input: SchemaRef,
}

impl Calls {
    /// `None` unless all can be computed run by run.
    pub fn of(calls: &[Arc<dyn WindowExpr>], input: SchemaRef) -> Option<Self> {
        let calls = calls.iter().map(|call| {
            let is_global = call.partition_by().is_empty() && !call.order_by().is_empty();
            Some((
                Arc::clone(call),
                Kind::of(call.as_ref()).filter(|_| is_global)?,
            ))
        });
        let calls = calls.collect::<Option<_>>()?;
        Some(Self { calls, input })
    }

    pub fn need_summaries(&self) -> bool {
        self.calls.iter().any(|(_, kind)| kind.needs_summaries())
    }

    /// What the functions read from the rows next to a run.
    pub fn read_from_neighbours(&self) -> impl Iterator<Item = Expr> {
        let calls = self
            .calls
            .iter()
            .filter(|(_, kind)| matches!(kind, Kind::Neighbours(_)));
        calls.flat_map(|(call, _)| {
            call.expressions()
                .into_iter()
                .chain(running::filter(call.as_ref()).cloned())
        })
    }

    fn neighbours(&self) -> usize {
        let each = self.calls.iter().map(|(_, kind)| match kind {
            Kind::Neighbours(rows) => *rows,
            _ => 0,
        });
        each.max().unwrap_or(0)
    }

    pub(super) fn summarise(&self, run: &RecordBatch) -> Result<Vec<u8>> {
        let mut summary = Context {
            head: self.encode_rows(self.head(run))?,
            tail: self.encode_rows(self.tail(run))?,
            ..Context::default()
        };
        for (call, kind) in &self.calls {
            let mut state = Vec::new();
            if *kind == Kind::Running {
                let mut sum = running::accumulator(call.as_ref())?;
                running::accumulate(call.as_ref(), sum.as_mut(), run)?;
                state = encode_state(sum.as_mut())?;
            } else if *kind == Kind::DenseRank {
                summary.position.keys_before = call::peers(call.as_ref(), run)?.len() as u64;
            }
            summary.states.push(state);
        }
        Ok(summary.encode_to_vec())
    }

    /// Each run's context, from its row count and its summary, which is empty if it gave none.
    pub fn contexts(&self, runs: &[(u64, Bytes)]) -> Result<Vec<Bytes>> {
        let summaries = runs.iter().map(|(_, summary)| decode_message(summary));
        let summaries: Vec<Context> = summaries.try_collect()?;
        let mut next = Context {
            states: vec![Vec::new(); self.calls.len()],
            ..Context::default()
        };
        next.position.all_rows = runs.iter().map(|(rows, _)| rows).sum();
        let mut contexts = Vec::new();
        for ((rows, _), summary) in std::iter::zip(runs, &summaries) {
            contexts.push(next.clone());
            next.position.rows_before += rows;
            next.position.keys_before += summary.position.keys_before;
            next.tail = self.encode_rows(self.tail(&self.joined(&next.tail, &summary.tail)?))?;
            let states = itertools::izip!(&self.calls, &mut next.states, &summary.states);
            for ((call, _), before, own) in states.filter(|(_, _, own)| !own.is_empty()) {
                *before = encode_state(merged(call.as_ref(), &[before, own])?.as_mut())?;
            }
        }
        let mut following = Vec::new();
        for (context, summary) in std::iter::zip(&mut contexts, &summaries).rev() {
            let earlier = self.encode_rows(self.head(&self.joined(&summary.head, &following)?))?;
            context.head = std::mem::replace(&mut following, earlier);
        }
        Ok(contexts
            .iter()
            .map(|it| it.encode_to_vec().into())
            .collect())
    }

    /// One column for each call.
    pub(super) fn evaluate(&self, run: &RecordBatch, context: &Context) -> Result<Vec<ArrayRef>> {
        let (before, after) = (
            self.joined(&context.tail, &[])?,
            self.joined(&context.head, &[])?,
        );
        let widened = match self.neighbours() {
            0 => run.clone(),
            _ => concat_batches(&self.input, [&before, run, &after])?,
        };
        let calls = std::iter::zip(&self.calls, &context.states);
        let columns = calls.map(|((call, kind), state)| match kind {
            Kind::Neighbours(_) => Ok(call
                .evaluate(&widened)?
                .slice(before.num_rows(), run.num_rows())),
            Kind::Running => running::values(
                call.as_ref(),
                merged(call.as_ref(), &[state])?.as_mut(),
                run,
            ),
            _ => call::rank(call.as_ref(), *kind, run, context.position),
        });
        columns.collect()
    }

    fn head(&self, rows: &RecordBatch) -> RecordBatch {
        rows.slice(0, self.neighbours().min(rows.num_rows()))
    }

    fn tail(&self, rows: &RecordBatch) -> RecordBatch {
        let count = self.neighbours().min(rows.num_rows());
        rows.slice(rows.num_rows() - count, count)
    }

    fn encode_rows(&self, rows: RecordBatch) -> Result<Vec<u8>> {
        ipc::encode(&self.input, &[compact(rows)?])
    }

    fn joined(&self, first: &[u8], second: &[u8]) -> Result<RecordBatch> {
        let parts = [first, second].into_iter().filter(|part| !part.is_empty());
        let parts: Vec<_> = parts.map(ipc::decode).flatten_ok().try_collect()?;
        Ok(concat_batches(&self.input, &parts)?)
    }
}

fn encode_state(sum: &mut dyn Accumulator) -> Result<Vec<u8>> {
    let parts = sum.state()?.into_iter();
    let parts: Vec<_> = parts
        .map(|it| it.to_array().map(|it| ("state", it)))
        .try_collect()?;
    let state = RecordBatch::try_from_iter(parts)?;
    ipc::encode(&state.schema(), &[state])
}

fn merged(call: &dyn WindowExpr, states: &[&Vec<u8>]) -> Result<Box<dyn Accumulator>> {
    let mut sum = running::accumulator(call)?;
    for state in states.iter().filter(|state| !state.is_empty()) {
        for state in ipc::decode(state)? {
            sum.merge_batch(state.columns())?;
        }
    }
    Ok(sum)
}
