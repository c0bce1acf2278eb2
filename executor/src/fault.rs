//! Whose fault a failed task is, which decides whether the scheduler tries again.

use datafusion::error::DataFusionError;
use volley_operators::{Interrupted, cause};
use volley_proto::InputLost;
use volley_proto::report::Outcome;

/// A failure that is not the query's own.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("lost the output of stage {}: {}", .0.stage, .0.cause)]
    InputLost(InputLost),
    #[error("cannot spill to the work folder: {0}")]
    Write(std::io::Error),
    #[error("cannot read a spilled block back from the work folder: {0}")]
    Read(std::io::Error),
    #[error("the executor does not hold that output")]
    NoSuchOutput,
}

impl From<Fault> for DataFusionError {
    fn from(fault: Fault) -> Self {
        Self::External(Box::new(fault))
    }
}

pub fn outcome(error: &DataFusionError) -> Outcome {
    match cause(error) {
        Some(Fault::InputLost(lost)) => Outcome::InputLost(lost.clone()),
        Some(fault) => Outcome::ExecutorError(fault.to_string()),
        // A paused task is cancelled under its reader when the control stream breaks.
        None if cause::<Interrupted>(error).is_some() => {
            Outcome::ExecutorError(Interrupted.to_string())
        }
        None => Outcome::QueryError(error.strip_backtrace()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::error::ArrowError;

    use super::*;

    #[test]
    fn a_lost_input_is_found_under_any_wrapping() {
        let lost = InputLost {
            stage: 3,
            executor: 7,
            cause: "refused".to_owned(),
        };
        let error = DataFusionError::from(Fault::InputLost(lost.clone()));
        let error = DataFusionError::from(ArrowError::from(error.context("reading")));
        let error = DataFusionError::Shared(Arc::new(DataFusionError::Shared(Arc::new(error))));
        assert_eq!(outcome(&error), Outcome::InputLost(lost));
    }
}
