use arrow::array::{Int32Array, ListArray};
use arrow::datatypes::Int32Type;

use super::*;

fn sample() -> RecordBatch {
    let lists = [Some([Some(1), None]), None];
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>(lists);
    let names = StringArray::from(vec![None, Some("a,b")]);
    let columns: [(_, ArrayRef); 2] = [("list", Arc::new(lists)), ("name", Arc::new(names))];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn printed(format: Format, schema: SchemaRef, batches: &[RecordBatch]) -> String {
    let mut output = Vec::new();
    let mut printer = Printer::new(format, schema, &mut output);
    for batch in batches {
        printer.print(batch).unwrap();
    }
    printer.finish().unwrap();
    String::from_utf8(output).unwrap()
}

/// The sample, arriving a row at a time.
fn printed_sample(format: Format) -> String {
    let batches = [sample().slice(0, 1), sample().slice(1, 1)];
    printed(format, sample().schema(), &batches)
}

#[test]
fn a_table_spells_out_nulls() {
    let expected = "\
+-----------+------+
| list      | name |
+-----------+------+
| [1, NULL] | NULL |
| NULL      | a,b  |
+-----------+------+
";
    assert_eq!(printed_sample(Format::Table), expected);
}

#[test]
fn csv_has_one_header_and_nested_values_as_text() {
    let expected = "list,name\n\"[1, NULL]\",\n,\"a,b\"\n";
    assert_eq!(printed_sample(Format::Csv), expected);
}

#[test]
fn json_is_one_array_with_explicit_nulls() {
    let expected = r#"[{"list":[1,null],"name":null},{"list":null,"name":"a,b"}]"#;
    assert_eq!(printed_sample(Format::Json), format!("{expected}\n"));
}

#[test]
fn a_result_without_rows_keeps_its_shape() {
    let empty = |format| printed(format, sample().schema(), &[sample().slice(0, 0)]);
    assert_eq!(
        empty(Format::Table),
        "+------+------+\n| list | name |\n+------+------+\n+------+------+\n"
    );
    assert_eq!(empty(Format::Csv), "list,name\n");
    assert_eq!(empty(Format::Json), "[]\n");
}

#[test]
fn a_long_table_prints_in_pages() {
    for (rows, pages) in [(PAGE_ROWS, 1), (2 * PAGE_ROWS + 1, 3)] {
        let column: ArrayRef = Arc::new(Int32Array::from(vec![7; rows]));
        let batch = RecordBatch::try_from_iter([("n", column)]).unwrap();
        let text = printed(Format::Table, batch.schema(), &[batch]);
        assert_eq!(text.matches("| n |").count(), pages);
        assert_eq!(text.matches("| 7 |").count(), rows);
    }
}

#[test]
fn a_closed_pipe_is_told_from_other_failures() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut printer = Printer::new(Format::Csv, sample().schema(), writer);
    assert!(printer.print(&sample()).unwrap_err().is::<OutputClosed>());
}
