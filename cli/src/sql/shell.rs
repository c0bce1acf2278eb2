//! The interactive shell.

use std::time::Instant;

use anyhow::{Context, Result};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::MemHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, Config, Editor, Helper};
use tokio::signal::unix::{SignalKind, signal};

use super::output::OutputClosed;
use super::session::Session;
use super::statements;
use crate::report;

const QUIT: &str = r"\q";

pub async fn run(session: &Session) -> Result<()> {
    report::remark(format!(
        "Volley {}. End a statement with a semicolon; {QUIT} or Ctrl-D quits.",
        env!("CARGO_PKG_VERSION")
    ));
    // Never written to a file: statements may hold secrets.
    let mut history = MemHistory::new();
    loop {
        match read_entry(&mut history) {
            Ok(entry) if !is_command(&entry) => run_entry(session, &entry).await?,
            Ok(command) if command.trim().trim_end_matches(';') == QUIT => return Ok(()),
            Ok(_) => report::remark(format!("error: the only backslash command is {QUIT}")),
            Err(ReadlineError::Interrupted) => {}
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error).context("cannot read from the terminal"),
        }
    }
}

/// An editor takes over SIGINT for as long as it lives, so each entry gets its own, and the signal
/// is ours again while the entry runs.
fn read_entry(history: &mut MemHistory) -> rustyline::Result<String> {
    let config = Config::builder()
        .auto_add_history(true)
        // The prompt stays out of a redirected standard output.
        .behavior(Behavior::PreferTerm)
        .build();
    let mut editor = Editor::with_history(config, std::mem::take(history))?;
    editor.set_helper(Some(UntilSemicolon));
    let entry = editor.readline("volley> ");
    *history = std::mem::take(editor.history_mut());
    entry
}

/// Runs the entry's statements until one fails or is cancelled.
async fn run_entry(session: &Session, entry: &str) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    for statement in statements::split(entry) {
        let start = Instant::now();
        let outcome = tokio::select! {
            outcome = session.run(statement) => outcome,
            _ = interrupt.recv() => {
                report::remark("\nCancelled");
                break;
            }
        };
        let summary = match outcome {
            Ok(None) => "Done".to_owned(),
            Ok(Some(1)) => "1 row".to_owned(),
            Ok(Some(rows)) => format!("{rows} rows"),
            Err(error) if error.is::<OutputClosed>() => return Err(error),
            Err(error) => {
                report::error(&error);
                break;
            }
        };
        let seconds = start.elapsed().as_secs_f64();
        report::remark(format!("{summary} in {seconds:.3} s"));
    }
    Ok(())
}

fn is_command(entry: &str) -> bool {
    entry.trim_start().starts_with('\\')
}

/// Makes Enter start a new line until the statement is complete.
struct UntilSemicolon;

impl Validator for UntilSemicolon {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let entry = context.input();
        Ok(if is_command(entry) || statements::is_complete(entry) {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}

impl Completer for UntilSemicolon {
    type Candidate = String;
}

impl Hinter for UntilSemicolon {
    type Hint = String;
}

impl Highlighter for UntilSemicolon {}

impl Helper for UntilSemicolon {}
