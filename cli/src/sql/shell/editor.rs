//! Reads one entry from the terminal, and keeps the history.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use rustyline::completion::{Completer, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::{FileHistory, History};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context, Editor, Helper};
use volley_client::Client;
use volley_storage::Redacted;

use super::commands::Command;
use super::completion;
use crate::sql::statements;

const HISTORY_ENTRIES: usize = 10_000;

pub struct Prompt {
    client: Client,
    /// As it was typed.
    history: FileHistory,
    /// The same without credentials, and its file.
    saved: Option<(FileHistory, PathBuf)>,
}

fn config() -> Config {
    let config = Config::builder()
        .auto_add_history(true)
        .history_ignore_space(true)
        .completion_type(CompletionType::List)
        // The prompt stays out of a redirected standard output.
        .behavior(Behavior::PreferTerm);
    config
        .max_history_size(HISTORY_ENTRIES)
        .unwrap_or_default()
        .build()
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME")
        .filter(|it| !it.is_empty())
        .map(PathBuf::from);
    let folder = state
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?
        .join("volley");
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .ok()?;
    Some(folder.join("history"))
}

impl Prompt {
    pub fn new(client: Client) -> Self {
        let file = history_file();
        let load = || {
            let mut history = FileHistory::with_config(&config());
            // There is none at first.
            file.iter().for_each(|file| drop(history.load(file)));
            history
        };
        Self {
            client,
            history: load(),
            saved: file.clone().map(|file| (load(), file)),
        }
    }

    /// An editor takes over SIGINT for as long as it lives, so each entry gets its own, and the
    /// signal is ours again while the entry runs.
    pub fn read(&mut self) -> rustyline::Result<String> {
        let mut editor = Editor::with_history(config(), std::mem::take(&mut self.history))?;
        editor.set_helper(Some(Assistant(self.client.clone())));
        let entry = editor.readline("volley> ");
        self.history = std::mem::take(editor.history_mut());
        entry.inspect(|entry| self.save(entry))
    }

    fn save(&mut self, entry: &str) {
        if let Some((history, file)) = &mut self.saved
            && let Err(error) = history
                .add(&Redacted::of(entry).sql)
                .and_then(|_| history.append(file))
        {
            tracing::warn!("cannot keep the history in {}: {error}", file.display());
            self.saved = None;
        }
    }
}

struct Assistant(Client);

/// Makes Enter start a new line until the statement is complete.
impl Validator for Assistant {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let entry = context.input();
        Ok(
            match Command::parse(entry).is_some() || statements::is_complete(entry) {
                true => ValidationResult::Valid(None),
                false => ValidationResult::Incomplete,
            },
        )
    }
}

impl Completer for Assistant {
    type Candidate = Pair;

    fn complete(
        &self,
        entry: &str,
        cursor: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        completion::complete(&self.0, entry, cursor)
    }
}

impl Hinter for Assistant {
    type Hint = String;
}

impl Highlighter for Assistant {}

impl Helper for Assistant {}
