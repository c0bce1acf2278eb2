//! Prints one result as a table, CSV or JSON, holding a bounded part of it at a time.

use std::fmt;
use std::io::{ErrorKind, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches_with_options;
use arrow::{csv, json};

/// A table's column widths depend on all its rows, so a long result prints as several tables.
const PAGE_ROWS: usize = 10_000;
const PAGE_BYTES: usize = 16 << 20;

const DISPLAY: FormatOptions = FormatOptions::new().with_null("NULL");

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// Nobody reads the output any more.
#[derive(Debug)]
pub struct OutputClosed;

impl fmt::Display for OutputClosed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the output was closed")
    }
}

impl std::error::Error for OutputClosed {}

/// Prints nothing before the first row or the end, so a query that fails early leaves no header.
pub struct Printer<W> {
    encoder: Box<dyn Encoder>,
    output: W,
}

impl<W: Write> Printer<W> {
    pub fn new(format: Format, schema: SchemaRef, output: W) -> Self {
        let no_rows = RecordBatch::new_empty(schema);
        let encoder: Box<dyn Encoder> = match format {
            Format::Table => Box::new(Table {
                no_rows: Some(no_rows),
                ..Table::default()
            }),
            Format::Csv => Box::new(Csv {
                no_rows: Some(no_rows),
            }),
            Format::Json => {
                let builder = json::WriterBuilder::new().with_explicit_nulls(true);
                Box::new(Json(builder.build(Vec::new())))
            }
        };
        Self { encoder, output }
    }

    pub fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let text = self.encoder.encode(batch)?;
        self.write(&text)
    }

    pub fn finish(mut self) -> Result<()> {
        let text = self.encoder.finish()?;
        self.write(&text)
    }

    fn write(&mut self, text: &[u8]) -> Result<()> {
        let written = self.output.write_all(text);
        match written.and_then(|()| self.output.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(OutputClosed.into()),
            outcome => outcome.context("cannot write the result"),
        }
    }
}

/// Turns batches into text. Arrow's writers do not get the output itself, because they reduce its
/// errors to strings.
trait Encoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>>;
    fn finish(&mut self) -> Result<Vec<u8>>;
}

#[derive(Default)]
struct Table {
    /// Stands in for the result until a row arrives.
    no_rows: Option<RecordBatch>,
    page: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Table {
    fn take_page(&mut self) -> Result<Vec<u8>> {
        let page = std::mem::take(self).page;
        let table = pretty_format_batches_with_options(&page, &DISPLAY)?;
        Ok(format!("{table}\n").into_bytes())
    }
}

impl Encoder for Table {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        self.no_rows = None;
        let mut text = Vec::new();
        let mut offset = 0;
        while offset < batch.num_rows() {
            let rows = (batch.num_rows() - offset).min(PAGE_ROWS - self.rows);
            let part = batch.slice(offset, rows);
            offset += rows;
            self.rows += rows;
            for column in part.columns() {
                self.bytes += column.to_data().get_slice_memory_size()?;
            }
            self.page.push(part);
            if self.rows == PAGE_ROWS || self.bytes >= PAGE_BYTES {
                text.extend(self.take_page()?);
            }
        }
        Ok(text)
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        self.page.extend(self.no_rows.take());
        if self.page.is_empty() {
            return Ok(Vec::new());
        }
        self.take_page()
    }
}

struct Csv {
    /// Stands in for the result until the header is out.
    no_rows: Option<RecordBatch>,
}

impl Csv {
    fn lines(batch: &RecordBatch, header: bool) -> Result<Vec<u8>> {
        let mut columns = Vec::new();
        for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
            columns.push((field.name().clone(), nested_as_text(column)?));
        }
        let mut text = Vec::new();
        let builder = csv::WriterBuilder::new().with_header(header);
        builder
            .build(&mut text)
            .write(&RecordBatch::try_from_iter(columns)?)?;
        Ok(text)
    }
}

impl Encoder for Csv {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        Self::lines(batch, self.no_rows.take().is_some())
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        match self.no_rows.take() {
            Some(no_rows) => Self::lines(&no_rows, true),
            None => Ok(Vec::new()),
        }
    }
}

/// CSV has no lists or structs, so they are written as a table shows them.
fn nested_as_text(column: &ArrayRef) -> Result<ArrayRef> {
    if !column.data_type().is_nested() {
        return Ok(Arc::clone(column));
    }
    let formatter = ArrayFormatter::try_new(column, &DISPLAY)?;
    let nulls = column.logical_nulls();
    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    let text = (0..column.len())
        .map(|row| is_valid(row).then(|| formatter.value(row).try_to_string()))
        .map(Option::transpose)
        .collect::<Result<StringArray, _>>()?;
    Ok(Arc::new(text))
}

struct Json(json::ArrayWriter<Vec<u8>>);

impl Encoder for Json {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        self.0.write(batch)?;
        Ok(std::mem::take(self.0.get_mut()))
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        self.0.finish()?;
        self.0.get_mut().push(b'\n');
        Ok(std::mem::take(self.0.get_mut()))
    }
}

#[cfg(test)]
mod tests;
