//! The columns' types, as in the specification. `tpcdsgen` gives only their names.

use arrow::datatypes::{DataType, Field, Schema};
use tpcdsgen::config::Table;
use tpcdsgen::csv::csv_header;

/// Names without the table's prefix, apart from keys, counts and quantities.
const INTEGERS: &str = "birth_day birth_month birth_year brand_id catalog_number \
    catalog_page_number category_id class_id company company_id division division_id dom dow \
    employees first_dom floor_space fy_year hour last_dom lower_bound manager_id manufact_id \
    market_id minute mkt_id moy number_employees purchase_estimate qoy quantity_on_hand \
    response_target same_day_lq same_day_ly second sq_ft time upper_bound warehouse_sq_ft year";

pub fn schema(table: Table) -> Schema {
    let header = csv_header(table, ',');
    let field = |name| Field::new(name, data_type(name), true);
    Schema::new(header.trim().split(',').map(field).collect::<Vec<_>>())
}

fn data_type(column: &str) -> DataType {
    let (prefix, name) = column.split_once('_').unwrap_or(("", column));
    let last_word = name.rsplit('_').next().unwrap_or(name);
    match (prefix, name, last_word) {
        (_, "ticket_number" | "order_number", _) => DataType::Int64,
        (_, _, "sk" | "seq" | "count" | "quantity") => DataType::Int32,
        _ if INTEGERS.split(' ').any(|integer| integer == name) => DataType::Int32,
        (_, _, "date") => DataType::Date32,
        // The specification misspells the store's column.
        (_, "gmt_offset" | "tax_percentage" | "tax_precentage", _) => DataType::Decimal128(5, 2),
        ("p", "cost", _) => DataType::Decimal128(15, 2),
        // All that is left of sales and returns is money.
        ("ss" | "sr" | "cs" | "cr" | "ws" | "wr", _, _) | ("i", _, "price" | "cost") => {
            DataType::Decimal128(7, 2)
        }
        _ => DataType::Utf8,
    }
}
