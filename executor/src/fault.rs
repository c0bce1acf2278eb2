//! Whose fault a failed task is, which decides whether the scheduler tries again.

use std::error::Error;

use datafusion::error::DataFusionError;
use volley_proto::InputLost;
use volley_proto::report::Outcome;

/// A failure that is not the query's own.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("lost the output of stage {}: {}", .0.stage, .0.cause)]
    InputLost(InputLost),
    #[error("cannot spill to the work folder: {0}")]
    Disk(std::io::Error),
}

impl From<Fault> for DataFusionError {
    fn from(fault: Fault) -> Self {
        Self::External(Box::new(fault))
    }
}

/// Operators wrap the errors of their inputs, so the whole chain of causes is searched.
pub fn outcome(error: &DataFusionError) -> Outcome {
    let outermost: &(dyn Error + 'static) = error;
    let mut causes = std::iter::successors(Some(outermost), |&error| error.source());
    match causes.find_map(|cause| cause.downcast_ref()) {
        Some(Fault::InputLost(lost)) => Outcome::InputLost(lost.clone()),
        Some(fault @ Fault::Disk(_)) => Outcome::ExecutorError(fault.to_string()),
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
