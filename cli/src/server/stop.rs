//! The ways to ask a server to stop.

use std::io;

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Stop {
    /// Exit when standard input ends. A parent that holds the other end of the pipe then takes
    /// this process with it however it dies, even by SIGKILL.
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

#[derive(PartialEq)]
pub enum Request {
    /// SIGTERM, after which work may be brought to an end.
    Gentle,
    Now,
}

pub struct Requests {
    interrupt: Signal,
    terminate: Signal,
    stdin_closed: CancellationToken,
}

impl Stop {
    /// Listens from this call on.
    pub fn listen(&self) -> Result<Requests> {
        let requests = Requests {
            interrupt: signal(SignalKind::interrupt()).context("cannot catch SIGINT")?,
            terminate: signal(SignalKind::terminate()).context("cannot catch SIGTERM")?,
            stdin_closed: CancellationToken::new(),
        };
        if self.exit_with_stdin {
            let closed = requests.stdin_closed.clone();
            // Not on the runtime, whose shutdown would wait for a read that cannot be cancelled.
            std::thread::Builder::new().spawn(move || {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                closed.cancel();
            })?;
        }
        Ok(requests)
    }
}

impl Requests {
    pub async fn next(&mut self) -> Request {
        tokio::select! {
            _ = self.terminate.recv() => Request::Gentle,
            _ = self.interrupt.recv() => Request::Now,
            () = self.stdin_closed.cancelled() => Request::Now,
        }
    }
}
