//! The ways to ask a server to stop.

use std::io;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

#[derive(clap::Args)]
pub struct Stop {
    /// Exit when standard input ends. A parent that holds the other end of the pipe then takes
    /// this process with it however it dies, even by SIGKILL.
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

impl Stop {
    /// Listens from this call on; the future ends at the first request to stop.
    pub fn listen(&self) -> Result<impl Future<Output = ()> + use<>> {
        let mut interrupt = signal(SignalKind::interrupt()).context("cannot catch SIGINT")?;
        let mut terminate = signal(SignalKind::terminate()).context("cannot catch SIGTERM")?;
        let exit_with_stdin = self.exit_with_stdin;
        let (stdin_open, stdin_closed) = oneshot::channel::<()>();
        if exit_with_stdin {
            // Not on the runtime, whose shutdown would wait for a read that cannot be cancelled.
            std::thread::Builder::new().spawn(move || {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                drop(stdin_open);
            })?;
        }
        Ok(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = stdin_closed, if exit_with_stdin => {}
            }
        })
    }
}
