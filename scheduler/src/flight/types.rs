//! Arrow types in SQL's terms, as JDBC and ODBC tools ask for them.

use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{Nullable, Searchable, XdbcDataType};
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};

const KEY_PREFIX: &str = "ARROW:FLIGHT:SQL:";

/// The name that `CAST` takes, if it takes one, and the precision or length.
fn in_sql(data_type: &DataType) -> (&'static str, XdbcDataType, Option<i32>) {
    use DataType::*;
    use XdbcDataType::*;
    match data_type {
        Boolean => ("BOOLEAN", XdbcBit, Some(1)),
        Int8 => ("TINYINT", XdbcTinyint, Some(3)),
        Int16 => ("SMALLINT", XdbcSmallint, Some(5)),
        Int32 => ("INTEGER", XdbcInteger, Some(10)),
        Int64 => ("BIGINT", XdbcBigint, Some(19)),
        UInt8 => ("TINYINT UNSIGNED", XdbcTinyint, Some(3)),
        UInt16 => ("SMALLINT UNSIGNED", XdbcSmallint, Some(5)),
        UInt32 => ("INTEGER UNSIGNED", XdbcInteger, Some(10)),
        UInt64 => ("BIGINT UNSIGNED", XdbcBigint, Some(20)),
        Float16 | Float32 => ("REAL", XdbcReal, Some(7)),
        Float64 => ("DOUBLE", XdbcDouble, Some(15)),
        Decimal32(digits, _)
        | Decimal64(digits, _)
        | Decimal128(digits, _)
        | Decimal256(digits, _) => ("DECIMAL", XdbcDecimal, Some(i32::from(*digits))),
        Utf8 | LargeUtf8 | Utf8View => ("VARCHAR", XdbcVarchar, Some(i32::MAX)),
        Binary | LargeBinary | BinaryView => ("BYTEA", XdbcVarbinary, Some(i32::MAX)),
        FixedSizeBinary(length) => ("BYTEA", XdbcBinary, Some(*length)),
        Date32 | Date64 => ("DATE", XdbcDate, Some(10)),
        Time32(_) | Time64(_) => ("TIME", XdbcTime, Some(18)),
        Timestamp(_, None) => ("TIMESTAMP", XdbcTimestamp, Some(29)),
        Timestamp(_, Some(_)) => ("TIMESTAMP WITH TIME ZONE", XdbcTimestamp, Some(35)),
        Interval(_) | Duration(_) => ("INTERVAL", XdbcInterval, None),
        List(_) | LargeList(_) | FixedSizeList(..) | ListView(_) | LargeListView(_) => {
            ("ARRAY", XdbcUnknownType, None)
        }
        Struct(_) => ("STRUCT", XdbcUnknownType, None),
        Map(..) => ("MAP", XdbcUnknownType, None),
        Union(..) => ("UNION", XdbcUnknownType, None),
        Null => ("NULL", XdbcUnknownType, None),
        Dictionary(_, values) => in_sql(values),
        RunEndEncoded(_, values) => in_sql(values.data_type()),
    }
}

fn scale(data_type: &DataType) -> Option<i8> {
    use DataType::*;
    match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(*scale)
        }
        Timestamp(unit, _) | Time32(unit) | Time64(unit) => Some(match unit {
            TimeUnit::Second => 0,
            TimeUnit::Millisecond => 3,
            TimeUnit::Microsecond => 6,
            TimeUnit::Nanosecond => 9,
        }),
        _ => data_type.is_integer().then_some(0),
    }
}

/// `columns` with the metadata from which JDBC takes a type's name, precision and scale.
pub fn described(columns: &Schema) -> Schema {
    let describe = |field: &Field| {
        let (name, _, precision) = in_sql(field.data_type());
        let is_text = field.data_type().is_string();
        let facts = [
            ("TYPE_NAME", Some(name.to_owned())),
            ("PRECISION", precision.map(|it| it.to_string())),
            ("SCALE", scale(field.data_type()).map(|it| it.to_string())),
            ("IS_CASE_SENSITIVE", Some(u8::from(is_text).to_string())),
            ("IS_SEARCHABLE", Some("1".to_owned())),
            ("IS_AUTO_INCREMENT", Some("0".to_owned())),
        ];
        let facts = facts
            .into_iter()
            .filter_map(|(key, it)| Some((format!("{KEY_PREFIX}{key}"), it?)));
        // A file may bring such keys of its own, and a remark would replace the column's label.
        let own = field
            .metadata()
            .iter()
            .filter(|(key, _)| !key.starts_with(KEY_PREFIX));
        let metadata = own
            .map(|(key, value)| (key.clone(), value.clone()))
            .chain(facts);
        field
            .clone()
            .with_metadata(std::collections::HashMap::from_iter(metadata))
    };
    Schema::new(Vec::from_iter(
        columns.fields().iter().map(|field| describe(field)),
    ))
}

/// The types that a `CAST` can name and XDBC has a number for.
pub fn listed() -> Result<XdbcTypeInfoData> {
    use DataType::*;
    let nanoseconds = TimeUnit::Nanosecond;
    let numbers = [
        Boolean,
        Int8,
        Int16,
        Int32,
        Int64,
        Float32,
        Float64,
        Decimal128(38, 0),
    ];
    let quoted = [
        (Utf8, "'"),
        (Binary, "X'"),
        (Date32, "DATE '"),
        (Time64(nanoseconds), "TIME '"),
        (Timestamp(nanoseconds, None), "TIMESTAMP '"),
        (Duration(nanoseconds), "INTERVAL '"),
    ];
    let mut types = XdbcTypeInfoDataBuilder::new();
    let quoted = quoted.map(|(arrow, prefix)| (arrow, Some(prefix)));
    for (arrow, prefix) in numbers.map(|arrow| (arrow, None)).into_iter().chain(quoted) {
        let (name, data_type, column_size) = in_sql(&arrow);
        let (is_number, is_decimal) = (arrow.is_numeric(), data_type == XdbcDataType::XdbcDecimal);
        types.append(XdbcTypeInfo {
            type_name: name.to_owned(),
            data_type,
            sql_data_type: data_type,
            column_size,
            literal_prefix: prefix.map(str::to_owned),
            literal_suffix: prefix.map(|_| "'".to_owned()),
            create_params: is_decimal.then(|| vec!["precision".to_owned(), "scale".to_owned()]),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: arrow == Utf8,
            searchable: if arrow == Utf8 {
                Searchable::Full
            } else {
                Searchable::Basic
            },
            unsigned_attribute: is_number.then_some(false),
            auto_increment: is_number.then_some(false),
            minimum_scale: scale(&arrow).map(|_| 0),
            maximum_scale: column_size
                .filter(|_| is_decimal)
                .or(scale(&arrow).map(i32::from)),
            num_prec_radix: is_number.then_some(10),
            ..XdbcTypeInfo::default()
        });
    }
    types.build()
}
