//! Where to connect, and as whom.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use volley_net::TlsFiles;

use crate::connection::Connection;
use crate::{Client, Result};

/// What [`Client::connect`] leaves at its default: the login and the certificates.
///
/// ```no_run
/// # use volley_client::{ConnectOptions, TlsFiles};
/// # async fn example(password: &str) -> volley_client::Result<()> {
/// let client = ConnectOptions::new("grpc+tls://a.example:7450,grpc+tls://b.example:7450")
///     .password("ann", password)
///     .tls(TlsFiles {
///         ca: Some("ca.pem".into()),
///         ..TlsFiles::default()
///     })
///     .connect()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct ConnectOptions {
    pub(crate) urls: Vec<String>,
    /// The `authorization` header of the first call.
    pub(crate) authorization: Option<String>,
    pub(crate) tls: TlsFiles,
    pub(crate) insecure: bool,
}

impl ConnectOptions {
    /// `urls` is `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`, or several with commas between them.
    pub fn new(urls: &str) -> Self {
        Self {
            // The path of a Unix socket may have commas of its own.
            urls: match urls.starts_with("unix:") {
                true => vec![urls.to_owned()],
                false => urls.split(',').map(|url| url.trim().to_owned()).collect(),
            },
            authorization: None,
            tls: TlsFiles::default(),
            insecure: false,
        }
    }

    /// Logs in as `user`. The password is sent once, and exchanged for a token.
    pub fn password(mut self, user: &str, password: &str) -> Self {
        let credentials = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.authorization = Some(format!("Basic {credentials}"));
        self
    }

    /// Logs in with a token from `volley user token`.
    pub fn token(mut self, token: &str) -> Self {
        self.authorization = Some(format!("Bearer {token}"));
        self
    }

    /// The certificates for `grpc+tls://`. By default the system's authorities are trusted.
    pub fn tls(mut self, files: TlsFiles) -> Self {
        self.tls = files;
        self
    }

    /// Lets a password or a token go to another machine without TLS, which is otherwise refused.
    pub fn insecure(mut self, insecure: bool) -> Self {
        self.insecure = insecure;
        self
    }

    /// Opens a session with the first scheduler that answers.
    pub async fn connect(self) -> Result<Client> {
        Ok(Client::new(Connection::open(self).await?))
    }
}

// Not derived: that would print the credentials.
impl fmt::Debug for ConnectOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ConnectOptions")
            .finish_non_exhaustive()
    }
}
