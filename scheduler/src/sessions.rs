//! What each client has `SET`.
//!
//! The client carries a copy in its token or cookie, so its settings hold on a scheduler that has
//! restarted, and on any other. The copy here is for clients that never take up a new token. One
//! that has set nothing takes no room.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::config_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use parking_lot::Mutex;
use prost::Message;
use uuid::Uuid;
use volley_operators::options::Options;

use crate::access::User;
use crate::machine::Failure;

const IDLE_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MAX_SESSIONS: usize = 100_000;
/// They travel twice in one response, and drivers take 8 KiB of headers.
const MAX_SETTINGS_BYTES: usize = 2 << 10;

/// A session at one moment. It is no login, and says nothing that `SET` could not.
#[derive(Clone, PartialEq, Message)]
pub struct Snapshot {
    #[prost(bytes = "vec", tag = 1)]
    id: Vec<u8>,
    /// Counts the changes.
    #[prost(uint64, tag = 2)]
    pub version: u64,
    #[prost(btree_map = "string, string", tag = 3)]
    options: Options,
}

impl Snapshot {
    fn fresh() -> Self {
        Self {
            id: Uuid::new_v4().as_bytes().to_vec(),
            ..Self::default()
        }
    }
}

/// The caller of one call.
#[derive(Clone)]
pub struct Session {
    pub user: User,
    /// Settings that came as headers, or that suit the driver. `SET` overrides them.
    defaults: Options,
    current: Arc<Mutex<Snapshot>>,
}

impl Session {
    pub fn options(&self) -> Options {
        let mut options = self.defaults.clone();
        options.extend(self.snapshot().options);
        options
    }

    pub fn snapshot(&self) -> Snapshot {
        self.current.lock().clone()
    }
}

/// The user and the id, so that knowing a session's id gives nobody a hold on it.
type Key = (String, Vec<u8>);

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Key, (Snapshot, Instant)>>);

impl Sessions {
    pub fn resume(&self, user: User, carried: Option<Snapshot>, defaults: Options) -> Session {
        let carried = carried.filter(|it| Uuid::from_slice(&it.id).is_ok());
        let mut current = carried.unwrap_or_else(Snapshot::fresh);
        if let Some((known, used)) = self
            .0
            .lock()
            .get_mut(&(user.name.clone(), current.id.clone()))
        {
            *used = Instant::now();
            catch_up(&mut current, known);
        }
        Session {
            user,
            defaults,
            current: Arc::new(Mutex::new(current)),
        }
    }

    /// Sets one option of `base` or, without a value, resets it.
    pub fn set(
        &self,
        session: &Session,
        base: &SessionState,
        name: String,
        value: Option<String>,
    ) -> Result<()> {
        check(base, &name, value.as_deref())?;
        let mut sessions = self.0.lock();
        let mut next = session.snapshot();
        let key = (session.user.name.clone(), next.id.clone());
        match sessions.get(&key) {
            Some((known, _)) => catch_up(&mut next, known),
            None if sessions.len() >= MAX_SESSIONS => {
                let message = format!("{MAX_SESSIONS} sessions have settings; close some");
                return Err(Failure::Cluster(message).into());
            }
            None => {}
        }
        match value {
            Some(value) => next.options.insert(name, value),
            None => next.options.remove(&name),
        };
        if next.encoded_len() > MAX_SETTINGS_BYTES {
            return config_err!(
                "a session's settings may take {MAX_SETTINGS_BYTES} bytes; RESET some"
            );
        }
        next.version = next.version.saturating_add(1);
        sessions.insert(key, (next.clone(), Instant::now()));
        *session.current.lock() = next;
        Ok(())
    }

    /// The client is given an empty session in its place.
    pub fn close(&self, session: &Session) {
        let closed = std::mem::replace(&mut *session.current.lock(), Snapshot::fresh());
        self.0
            .lock()
            .remove(&(session.user.name.clone(), closed.id));
    }

    pub fn expire(&self) {
        let mut sessions = self.0.lock();
        sessions.retain(|_, (_, last_used)| last_used.elapsed() < IDLE_LIFETIME);
    }
}

fn catch_up(snapshot: &mut Snapshot, known: &Snapshot) {
    if known.version > snapshot.version {
        snapshot.clone_from(known);
    }
}

fn check(base: &SessionState, name: &str, value: Option<&str>) -> Result<()> {
    if name.starts_with("datafusion.runtime.") {
        return config_err!("{name} is not a session's to set; see `volley executor --help`");
    }
    let options = base.config_options();
    match value {
        Some(value) => options.as_ref().clone().set(name, value),
        None if options.entries().iter().any(|it| it.key == name) => Ok(()),
        None => config_err!("there is no setting {name}"),
    }
}
