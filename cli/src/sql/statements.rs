//! Finds where statements end, with the tokenizer that the scheduler parses them with.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{
    Location, Token, TokenWithSpan, Tokenizer, TokenizerError,
};

/// The original text of each statement, without its semicolon. Empty statements are left out.
///
/// Where the tokenizer fails, the rest of the script counts as the last statement: those before
/// it still run, and the scheduler words the error.
pub fn split(script: &str) -> Vec<&str> {
    let script = script.strip_prefix('\u{feff}').unwrap_or(script);
    let (tokens, error) = tokenize(script);
    let mut offsets = offsets(script);
    let mut statements = Vec::new();
    let mut start = 0;
    let mut is_empty = true;
    for TokenWithSpan { token, span } in tokens {
        if token != Token::SemiColon {
            is_empty = false;
        } else if let Some((_, end)) = offsets.find(|(location, _)| *location >= span.start) {
            if !is_empty {
                statements.push(script[start..end].trim());
            }
            start = script.ceil_char_boundary(end + 1);
            is_empty = true;
        }
    }
    if !is_empty || error.is_some() {
        statements.push(script[start..].trim());
    }
    statements
}

/// Whether `text` leaves no statement, quote or comment open.
pub fn is_complete(text: &str) -> bool {
    match tokenize(text) {
        (tokens, None) => tokens.last().is_none_or(|it| it.token == Token::SemiColon),
        // Only its words tell an error that more text can mend from one that it cannot.
        (_, Some(TokenizerError { message, .. })) => {
            !message.contains("Unterminated") && !message.contains("EOF")
        }
    }
}

/// The tokens up to the first error, without white space and comments.
pub fn tokenize(text: &str) -> (Vec<TokenWithSpan>, Option<TokenizerError>) {
    let mut tokens = Vec::new();
    let outcome = Tokenizer::new(&GenericDialect, text)
        .with_unescape(false)
        .tokenize_with_location_into_buf(&mut tokens);
    tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
    (tokens, outcome.err())
}

/// Each character's line and column, as the tokenizer counts them, with its byte offset.
pub fn offsets(text: &str) -> impl Iterator<Item = (Location, usize)> {
    let mut next = Location::new(1, 1);
    text.char_indices().map(move |(offset, character)| {
        let location = next;
        next = match character {
            '\n' => Location::new(location.line + 1, 1),
            _ => Location::new(location.line, location.column + 1),
        };
        (location, offset)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_and_commented_semicolons_do_not_split() {
        for statement in [
            "SELECT 'a;''b'",
            r"SELECT 'a\'",
            r#"SELECT 1 AS "a;b""#,
            "SELECT $$a;b$$, $tag$;$$;$tag$",
            "SELECT /* a; */ 1 -- b;\n + $1",
        ] {
            let script = format!("{statement}; SELECT 2");
            assert_eq!(split(&script), [statement, "SELECT 2"]);
        }
    }

    #[test]
    fn the_text_is_kept_as_written() {
        assert_eq!(
            split("\u{feff}select  'é🙂';\r\n-- ü\r\nSELECT\t1.50e0;SELECT 3;"),
            ["select  'é🙂'", "-- ü\r\nSELECT\t1.50e0", "SELECT 3"]
        );
    }

    #[test]
    fn empty_statements_are_skipped() {
        assert_eq!(split(";; /* a */ ; SELECT 1;; -- end"), ["SELECT 1"]);
        assert_eq!(split(" \n"), [""; 0]);
    }

    #[test]
    fn an_open_quote_takes_the_rest() {
        assert_eq!(split("SELECT 1; 'a; b"), ["SELECT 1", "'a; b"]);
    }

    #[test]
    fn an_entry_is_complete_at_a_closing_semicolon() {
        for text in ["", "-- a", "SELECT 1;", "SELECT\n1; -- a"] {
            assert!(is_complete(text), "{text}");
        }
        for text in [
            "SELECT 1", "1; 2", "1 -- a;", "'a;", "\"a;", "$$a;", "1; /* a;",
        ] {
            assert!(!is_complete(text), "{text}");
        }
    }
}
