//! Lets an item of a select list use the alias of an earlier one.
//!
//! Whether a name is an input column or an alias is known only while DataFusion plans the list. So
//! `marks` puts an operator of our own around each item and each name that could be an alias, and
//! DataFusion hands those operators, with the input's schema, to the planner in `resolve`.

mod marks;
mod resolve;

pub use marks::mark;

/// The left operand is what was written, and the right one is the index of its [`Mark`].
const OPERATOR: &str = "select list mark";

/// `list` tells the select lists of a statement apart.
#[derive(Debug)]
enum Mark {
    Item {
        list: usize,
        position: usize,
        name: Name,
    },
    /// `alias`, or `alias.field.field`.
    Reference {
        list: usize,
        alias: String,
        fields: Vec<String>,
    },
}

#[derive(Debug)]
enum Name {
    Alias(String),
    /// The text of an item without an alias, if it may use one.
    Unnamed(Option<String>),
}
