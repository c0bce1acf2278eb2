//! The interactive shell.

mod commands;
mod completion;
mod editor;

use std::io;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use tokio::signal::unix::{SignalKind, signal};

use self::commands::Command;
use self::editor::Prompt;
use super::excerpt::placed;
use super::output::OutputClosed;
use super::session::Session;
use super::statements;
use crate::report;

struct Shell<'a> {
    session: &'a mut Session,
    shows_timing: bool,
}

pub async fn run(session: &mut Session) -> Result<()> {
    report::remark(format!(
        r"Volley {}. End a statement with a semicolon. \? lists the commands, and \q quits.",
        env!("CARGO_PKG_VERSION")
    ));

    let mut prompt = Prompt::new(session.client.clone());
    let mut shell = Shell {
        session,
        shows_timing: true,
    };
    loop {
        let entry = match prompt.read() {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error).context("cannot read from the terminal"),
        };
        let _quiet = NoEcho::start();
        let mut interrupt = signal(SignalKind::interrupt())?;
        let outcome = tokio::select! {
            outcome = shell.obey(&entry) => outcome,
            _ = interrupt.recv() => {
                report::remark("Cancelled");
                continue;
            }
        };
        match outcome {
            Ok(Next::Prompt) => {}
            Ok(Next::Quit) => return Ok(()),
            Err(error) if error.is::<OutputClosed>() => return Err(error),
            Err(error) => report::error(&error),
        }
    }
}

/// While it lives the terminal shows no keys: even `^C` would push a progress bar out of reach.
struct NoEcho(Termios);

impl NoEcho {
    fn start() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut quiet = before.clone();
        quiet.local_flags.remove(LocalFlags::ECHO);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &quiet).ok()?;
        Some(Self(before))
    }
}

impl Drop for NoEcho {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0).ok();
    }
}

enum Next {
    Prompt,
    Quit,
}

impl Shell<'_> {
    async fn obey(&mut self, entry: &str) -> Result<Next> {
        match Command::parse(entry).transpose()? {
            None => self.run_statements(entry).await?,
            Some(Command::Quit) => return Ok(Next::Quit),
            Some(Command::Help) => report::remark(commands::HELP),
            Some(Command::Query(sql)) => drop(self.session.run(&sql).await?),
            Some(Command::Format(format)) => self.session.format = format,
            Some(Command::Timing) => {
                self.shows_timing = !self.shows_timing;
                report::remark(if self.shows_timing {
                    "Timing is on"
                } else {
                    "Timing is off"
                });
            }
            Some(Command::Include(path)) => {
                let script = std::fs::read_to_string(&path)
                    .with_context(|| format!("cannot read {path}"))?;
                self.run_statements(&script).await?;
            }
        }
        Ok(Next::Prompt)
    }

    /// Runs them until one fails.
    async fn run_statements(&self, script: &str) -> Result<()> {
        for statement in statements::split(script) {
            let start = Instant::now();
            let outcome = self.session.run(statement).await;
            let mut summary = match outcome.map_err(|error| placed(error, script, statement))? {
                None => "Done".to_owned(),
                Some(1) => "1 row".to_owned(),
                Some(rows) => format!("{rows} rows"),
            };
            if self.shows_timing {
                summary += &format!(" in {:.3} s", start.elapsed().as_secs_f64());
            }
            report::remark(summary);
        }
        Ok(())
    }
}
