//! A bar on standard error, if that is a terminal, until a slow query's first output.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use tokio::time::sleep;
use volley_client::{Client, QueryId};

const DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(200);
const STEPS: u64 = 1000;
const LAYOUT: &str = "{spinner} [{bar:40}] {percent:>2}%  {elapsed}";

/// Writing to it clears the bar for good and writes to standard output. Dropping it clears it too.
#[derive(Clone)]
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start() -> Self {
        let bar = ProgressBar::with_draw_target(Some(STEPS), ProgressDrawTarget::hidden());
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub async fn follow(&self, client: &Client, query: QueryId) -> Infallible {
        sleep(DELAY).await;
        let Self(bar) = self;
        if let (true, Ok(style)) = (
            io::stderr().is_terminal(),
            ProgressStyle::with_template(LAYOUT),
        ) {
            bar.set_style(style.progress_chars("=> "));
            bar.set_draw_target(ProgressDrawTarget::stderr());
            while !bar.is_finished() {
                bar.tick();
                // If the query is in trouble, its own stream says so.
                if let Ok(done) = client.progress(query).await {
                    bar.set_position((done * STEPS as f64) as u64);
                }
                sleep(INTERVAL).await;
            }
        }
        std::future::pending().await
    }
}

impl Write for Progress {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        if !self.0.is_finished() {
            self.0.finish_and_clear();
        }
        io::stdout().write(text)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
