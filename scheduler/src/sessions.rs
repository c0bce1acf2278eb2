//! What each client has `SET`. A client that has set nothing takes no room.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use datafusion::error::Result;
use parking_lot::Mutex;
use tonic::metadata::MetadataMap;
use volley_operators::options::Options;

use crate::machine::Failure;

const IDLE_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MAX_SESSIONS: usize = 100_000;
/// Tells our tokens from one that a user made up, which several clients might share.
const PREFIX: &str = "volley-session-";
const COOKIE: &str = "volley_session=";

/// Names a session. It is no login: it guards nothing but the session's settings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Token(uuid::Uuid);

impl Token {
    /// The caller's token, or a new one that it will have once it is sent [`Token::attach`].
    pub fn of(request: &MetadataMap) -> Self {
        let headers = |name| {
            request
                .get_all(name)
                .iter()
                .filter_map(|it| it.to_str().ok())
        };
        let bearers = headers("authorization").filter_map(|it| it.strip_prefix("Bearer "));
        let cookies = headers("cookie").flat_map(|cookies| cookies.split(';'));
        let cookies = cookies.filter_map(|cookie| cookie.trim().strip_prefix(COOKIE));
        let mut tokens = bearers.chain(cookies);
        let given = tokens.find_map(|token| token.strip_prefix(PREFIX)?.parse().ok());
        Self(given.unwrap_or_else(uuid::Uuid::new_v4))
    }

    /// ADBC adopts the `authorization` header of any response, and JDBC keeps cookies.
    pub fn attach(&self, response: &mut MetadataMap) {
        for (name, form) in [("authorization", "Bearer "), ("set-cookie", COOKIE)] {
            if let Ok(value) = format!("{form}{PREFIX}{}", self.0).parse() {
                response.insert(name, value);
            }
        }
    }
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Token, (Options, Instant)>>);

impl Sessions {
    pub fn options(&self, token: &Token) -> Options {
        let mut sessions = self.0.lock();
        let Some((options, last_used)) = sessions.get_mut(token) else {
            return Options::new();
        };
        *last_used = Instant::now();
        options.clone()
    }

    /// Sets one option or, without a value, resets it.
    pub fn set(&self, token: &Token, name: String, value: Option<String>) -> Result<()> {
        let mut sessions = self.0.lock();
        if sessions.len() >= MAX_SESSIONS && !sessions.contains_key(token) {
            let message = format!("{MAX_SESSIONS} sessions have settings; close some");
            return Err(Failure::Cluster(message).into());
        }
        let session = sessions.entry(token.clone());
        let (options, _) = session.or_insert_with(|| (Options::new(), Instant::now()));
        match value {
            Some(value) => options.insert(name, value),
            None => options.remove(&name),
        };
        Ok(())
    }

    pub fn close(&self, token: &Token) {
        self.0.lock().remove(token);
    }

    pub fn expire(&self) {
        let mut sessions = self.0.lock();
        sessions.retain(|_, (_, last_used)| last_used.elapsed() < IDLE_LIFETIME);
    }
}
