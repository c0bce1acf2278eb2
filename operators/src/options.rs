//! A session's options, applied alike where a query is planned and where it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};

/// What a client has `SET`, by name.
pub type Options = BTreeMap<String, String>;

pub fn apply(base: &SessionState, options: &Options) -> Result<SessionState> {
    let mut state = base.clone();
    for (name, value) in options {
        state.config_mut().options_mut().set(name, value)?;
    }
    if options.keys().any(|name| is_for_datafusion(name)) {
        // Some functions keep a copy of the time zone.
        let functions = state.scalar_functions().values();
        let updated: Vec<_> = functions
            .filter_map(|function| function.inner().with_updated_config(state.config_options()))
            .collect();
        for function in updated {
            state.register_udf(Arc::new(function))?;
        }
    }
    Ok(state)
}

pub fn is_for_datafusion(name: &str) -> bool {
    name.starts_with("datafusion.")
}
