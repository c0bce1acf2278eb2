//! The lines of a script around an error, with the place marked.

use std::fmt;
use std::io::{self, IsTerminal};
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use datafusion::sql::sqlparser::tokenizer::Location;
use volley_client::{Error, Position};
use volley_storage::Redacted;

use super::statements::{offsets, tokenize};

#[derive(Debug)]
pub struct Excerpt {
    /// Without its credentials.
    statement: String,
    first_line: usize,
    marked: Range<usize>,
}

/// `error` with its place in `statement`, a slice of `script`, if the server told one.
pub fn placed(error: anyhow::Error, script: &str, statement: &str) -> anyhow::Error {
    let Some(Error::Statement {
        place: Some(place), ..
    }) = error.downcast_ref()
    else {
        return error;
    };
    let location = |Position { line, column }| Location::new(line, column);
    let (start, mut end) = (location(place.start), location(place.end));
    // The parser names only where a token begins.
    if let Some(token) = tokenize(statement)
        .0
        .iter()
        .find(|it| it.span.start == start)
    {
        end = end.max(token.span.end);
    }
    let offset = |place| {
        offsets(statement)
            .find(|it| it.0 >= place)
            .map_or(statement.len(), |it| it.1)
    };
    let masked = Redacted::of(statement).sql;
    let (start, end) = (offset(start), offset(end));
    // Masking moves the text, so the mark is counted from the end that it has left alone.
    let marked = if masked.starts_with(&statement[..end]) {
        start..end
    } else if masked.ends_with(&statement[start..]) {
        masked.len() - (statement.len() - start)..masked.len() - (statement.len() - end)
    } else {
        return error;
    };
    let before = statement.as_ptr().addr() - script.as_ptr().addr();
    error.context(Excerpt {
        statement: masked,
        first_line: script[..before].matches('\n').count() + 1,
        marked,
    })
}

impl Excerpt {
    pub fn under(&self, message: &str) -> String {
        let lines = Snippet::source(&self.statement)
            .line_start(self.first_line)
            .annotation(AnnotationKind::Primary.span(self.marked.clone()));
        let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let renderer = if has_colour {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        renderer.render(&[Level::ERROR.primary_title(message).element(lines)])
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the statement on line {}", self.first_line)
    }
}
