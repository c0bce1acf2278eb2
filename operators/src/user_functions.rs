//! Functions that a user's own build adds. A plan names them, so both ends must have them.

use std::sync::Arc;

use datafusion::common::{config_err, exec_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};

#[derive(Debug, Clone, Default)]
pub struct UserFunctions {
    pub scalar: Vec<Arc<ScalarUDF>>,
    pub aggregate: Vec<Arc<AggregateUDF>>,
}

impl UserFunctions {
    /// The planner knows built-in functions by name, so none may be replaced.
    pub fn added_to(&self, mut state: SessionState) -> Result<SessionState> {
        for function in &self.scalar {
            check_names(&state, function.name(), function.aliases())?;
            state.register_udf(Arc::clone(function))?;
        }
        for function in &self.aggregate {
            check_names(&state, function.name(), function.aliases())?;
            state.register_udaf(Arc::clone(function))?;
        }
        Ok(state)
    }
}

pub(crate) fn not_in_this_build(name: &str) -> DataFusionError {
    exec_datafusion_err!(
        "an executor has no function {name}; it must be the same build as the scheduler"
    )
}

fn check_names(state: &SessionState, name: &str, aliases: &[String]) -> Result<()> {
    for name in aliases.iter().map(String::as_str).chain([name]) {
        if state.udf(name).is_ok() || state.udaf(name).is_ok() || state.udwf(name).is_ok() {
            return config_err!("there is already a function {name}; give yours another name");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use datafusion::functions::string::upper;
    use datafusion::prelude::SessionContext;

    use super::*;

    #[test]
    fn a_built_in_function_cannot_be_replaced() {
        let functions = UserFunctions {
            scalar: vec![upper()],
            ..UserFunctions::default()
        };
        let error = functions
            .added_to(SessionContext::new().state())
            .unwrap_err();
        assert!(error.to_string().contains("already a function upper"));
    }
}
