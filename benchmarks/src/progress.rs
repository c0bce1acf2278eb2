//! Progress on standard error: a bar on a terminal, plain lines anywhere else.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(activity: &str, steps: usize) -> Result<Self> {
        let style = ProgressStyle::with_template("{prefix} [{bar:30}] {pos}/{len} {wide_msg}")?
            .progress_chars("=> ");
        let bar = ProgressBar::new(steps as u64)
            .with_style(style)
            .with_prefix(activity.to_owned())
            .with_finish(ProgressFinish::AndClear);
        // No steady tick: its thread would compete with the queries being timed.
        bar.tick();
        Ok(Self(bar))
    }

    pub fn step_done(&self, outcome: &str) {
        let Self(bar) = self;
        bar.set_message(outcome.to_owned());
        bar.inc(1);
        if bar.is_hidden() {
            eprintln!("{}: {outcome}", bar.prefix());
        }
    }
}
