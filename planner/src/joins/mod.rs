//! Planning joins: their order, and the key filters that pass between their inputs.

mod graph;
mod hazard;
mod operator;
mod order;
mod outer;
mod reduce;
mod tree;

pub use self::graph::Graph;
pub use self::operator::{Join, LEFT, RIGHT, Side, other};
pub use self::outer::without_needless_padding;
