//! What each operator measured during one task.

use datafusion::physical_plan::metrics::MetricValue;
use volley_operators::{Plan, YieldingExec, operators};
use volley_proto::OperatorMetrics;

/// One entry for each operator, parents first, without those that were added to make it yield.
pub fn read(plan: &Plan) -> Vec<OperatorMetrics> {
    let planned = operators(plan)
        .into_iter()
        .filter(|it| !it.is::<YieldingExec>());
    planned.map(of_operator).collect()
}

/// What was added since `before`: a join that shares its table also shares its counters.
pub fn since(before: &[OperatorMetrics], plan: &Plan) -> Vec<OperatorMetrics> {
    let mut now = read(plan);
    for (now, before) in std::iter::zip(&mut now, before) {
        let kinds = [
            (&mut now.counts, &before.counts),
            (&mut now.nanoseconds, &before.nanoseconds),
        ];
        for (now, before) in kinds {
            for (name, value) in now {
                *value = value.saturating_sub(before.get(name).copied().unwrap_or(0));
            }
        }
    }
    now
}

fn of_operator(operator: &Plan) -> OperatorMetrics {
    let mut sums = OperatorMetrics::default();
    for metric in operator.metrics().unwrap_or_default().iter() {
        let value = metric.value();
        let (sums, name, amount) = match value {
            MetricValue::ElapsedCompute(time) | MetricValue::Time { time, .. } => {
                (&mut sums.nanoseconds, value.name().to_owned(), time.value())
            }
            MetricValue::PruningMetrics {
                pruning_metrics, ..
            } => (
                &mut sums.counts,
                value.name().to_owned(),
                pruning_metrics.pruned(),
            ),
            // These do not add up over tasks.
            MetricValue::StartTimestamp(_)
            | MetricValue::EndTimestamp(_)
            | MetricValue::Ratio { .. }
            | MetricValue::Custom { .. } => continue,
            _ => (&mut sums.counts, value.name().to_owned(), value.as_usize()),
        };
        if amount > 0 || matches!(value, MetricValue::OutputRows(_)) {
            *sums.entry(name).or_default() += amount as u64;
        }
    }
    sums
}
