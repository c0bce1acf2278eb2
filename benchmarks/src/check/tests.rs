use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, Date32, Decimal128, Float64, Int32, Int64, Utf8, Utf8View};

use super::*;

fn batch(rows: &[(i64, &str)]) -> RecordBatch {
    let keys = Int64Array::from_iter_values(rows.iter().map(|row| row.0));
    let names = StringArray::from_iter_values(rows.iter().map(|row| row.1));
    let columns: [(_, ArrayRef); 2] = [("key", Arc::new(keys)), ("name", Arc::new(names))];
    RecordBatch::try_from_iter(columns).unwrap()
}

const RIGHT: [(i64, &str); 5] = [(1, "a"), (2, "b"), (2, "c"), (2, "d"), (3, "e")];

fn ordered_by_key(limit: Option<usize>) -> Expected {
    let answer = batch(&RIGHT).project(&[0, 1, 0]).unwrap();
    Expected::new(&answer, &RowOrder { keys: 1, limit }).unwrap()
}

fn refusal(expected: &Expected, rows: &[(i64, &str)]) -> String {
    expected.check(&[batch(rows)]).unwrap_err().to_string()
}

const ANY_ORDER: RowOrder = RowOrder {
    keys: 0,
    limit: None,
};

/// Checks one value against another. "NULL" is the null of its type.
fn accepts(right: (&str, DataType), actual: (&str, DataType)) -> bool {
    let single = |(text, data_type): (&str, DataType)| {
        let text = StringArray::from(vec![(text != "NULL").then_some(text)]);
        RecordBatch::try_from_iter([("value", cast(&text, &data_type).unwrap())]).unwrap()
    };
    let expected = Expected::new(&single(right), &ANY_ORDER).unwrap();
    expected.check(&[single(actual)]).is_ok()
}

#[test]
fn tied_rows_may_permute_across_batches() {
    let result = [
        batch(&[(1, "a"), (2, "d")]),
        batch(&[]),
        batch(&[(2, "b"), (2, "c"), (3, "e")]),
    ];
    ordered_by_key(None).check(&result).unwrap();
}

#[test]
fn rows_out_of_order_are_refused() {
    let rows = [(1, "a"), (2, "b"), (2, "c"), (3, "e"), (2, "d")];
    assert!(refusal(&ordered_by_key(None), &rows).starts_with("row 4, column key: expected 2"));
    let unordered = Expected::new(&batch(&RIGHT), &ANY_ORDER).unwrap();
    unordered.check(&[batch(&rows)]).unwrap();
}

#[test]
fn a_wrong_value_is_named_by_row_and_column() {
    let rows = [(1, "a"), (2, "b"), (2, "c"), (2, "d"), (3, "x")];
    assert_eq!(
        refusal(&ordered_by_key(None), &rows),
        r#"row 5, column name: expected "e", got "x""#
    );
}

#[test]
fn a_repeated_row_cannot_stand_in_for_its_tie() {
    let rows = [(1, "a"), (2, "b"), (2, "b"), (2, "d"), (3, "e")];
    assert!(refusal(&ordered_by_key(None), &rows).starts_with("row 3, column name"));
}

#[test]
fn missing_or_extra_rows_and_columns_are_refused() {
    let all = ordered_by_key(None);
    assert_eq!(refusal(&all, &RIGHT[..4]), "expected 5 rows, got 4");
    assert!(all.check(&[]).is_err());
    assert!(all.check(&[batch(&RIGHT).project(&[0]).unwrap()]).is_err());
    let two = ordered_by_key(Some(2));
    assert_eq!(refusal(&two, &RIGHT[..4]), "expected 2 rows, got 4");
}

#[test]
fn a_limit_may_keep_any_tied_row_but_no_other() {
    let two = ordered_by_key(Some(2));
    assert_eq!(two.eligible_rows(), 4);
    two.check(&[batch(&[(1, "a"), (2, "d")])]).unwrap();
    for rows in [
        [(1, "a"), (2, "invented")],
        [(1, "a"), (3, "e")],
        [(2, "b"), (2, "c")],
    ] {
        assert!(two.check(&[batch(&rows)]).is_err(), "{rows:?}");
    }
}

#[test]
fn integers_are_exact_whatever_their_type() {
    assert!(accepts(("1995", Int32), ("1995", Int64)));
    assert!(accepts(("1995", Int32), ("1995", Float64)));
    assert!(accepts(("1995", Int32), ("1995", Decimal128(38, 0))));
    assert!(!accepts(("1995", Int32), ("1995.0000001", Float64)));
    assert!(!accepts(("1995", Int32), ("1995", Utf8)));
    let beyond_floats = ("9007199254740993", Int64);
    assert!(!accepts(beyond_floats, ("9007199254740992", Int64)));
}

#[test]
fn a_large_sum_of_decimals_may_not_lose_a_cent() {
    let sum = |text| (text, Decimal128(38, 2));
    assert!(accepts(sum("11036704387250.01"), sum("11036704387250.01")));
    assert!(!accepts(sum("11036704387250.01"), sum("11036704387250.02")));
}

#[test]
fn a_quotient_may_differ_in_the_sixth_place_by_one() {
    let six = |text| (text, Decimal128(19, 6));
    assert!(accepts(six("25.522005"), six("25.522006")));
    assert!(accepts(six("25.522005"), ("25.522005853", Float64)));
    assert!(!accepts(six("25.522005"), six("25.522007")));
    assert!(!accepts(six("25.522005"), ("25.52201", Float64)));
    assert!(!accepts(six("25.522005"), ("25.52", Decimal128(15, 2))));
}

#[test]
fn nulls_and_non_numbers_match_only_themselves() {
    for right in ["NULL", "NaN", "inf", "0"] {
        for actual in ["NULL", "NaN", "inf", "0"] {
            let accepted = accepts((right, Float64), (actual, Float64));
            assert_eq!(accepted, right == actual, "{right} and {actual}");
        }
    }
    assert!(!accepts(("NULL", Utf8), ("", Utf8)));
}

#[test]
fn strings_and_dates_are_exact() {
    assert!(accepts(("a ", Utf8), ("a ", Utf8View)));
    assert!(!accepts(("a ", Utf8), ("a", Utf8)));
    assert!(!accepts(("1995-03-05", Date32), ("1995-03-06", Date32)));
}
