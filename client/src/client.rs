//! A connection to a scheduler, and the session that goes with it.

use std::fmt;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, HandshakeRequest};
use futures::{TryStreamExt, stream};
use tonic::transport::Channel;
use volley_net::{MAX_MESSAGE_BYTES, root_cause};

use crate::{Error, FlightSql, Prepared, QueryStream, Result};

/// A session with a scheduler. Clones share the connection and the session's settings, and may
/// run statements at the same time.
#[derive(Clone)]
pub struct Client {
    flight: FlightSql,
}

impl Client {
    /// Opens a session at `grpc://HOST:PORT` or `unix://PATH`.
    pub async fn connect(url: &str) -> Result<Self> {
        let cannot_connect = |cause| Error::Connect {
            url: url.to_owned(),
            cause,
        };
        let channel = volley_net::endpoint(url)
            .map_err(|error| cannot_connect(error.to_string()))?
            .connect()
            .await
            .map_err(|error| cannot_connect(root_cause(&error)))?;
        let flight = open_session(channel)
            .await
            .map_err(|error| cannot_connect(error.to_string()))?;
        Ok(Self { flight })
    }

    /// Runs any one statement and streams its rows.
    ///
    /// A statement without rows, such as `CREATE VIEW` or `SET`, is done when this returns, and
    /// its schema has no fields.
    pub async fn query(&self, sql: &str) -> Result<QueryStream> {
        let mut flight = self.flight.clone();
        let info = flight.execute(sql.to_owned(), None).await?;
        QueryStream::open(flight, info).await
    }

    /// Runs one statement to its end and returns how many rows it affected.
    pub async fn execute(&self, sql: &str) -> Result<u64> {
        let mut flight = self.flight.clone();
        let count = flight.execute_update(sql.to_owned(), None).await?;
        // Flight SQL spells an unknown count as -1.
        Ok(u64::try_from(count).unwrap_or(0))
    }

    /// Prepares a statement whose parameters are written `$1`, `$2` and so on.
    pub async fn prepare(&self, sql: &str) -> Result<Prepared> {
        let mut flight = self.flight.clone();
        let statement = flight.prepare(sql.to_owned(), None).await?;
        Prepared::new(flight, statement)
    }

    /// Ends the session, for every clone: the scheduler forgets its settings.
    pub async fn close(mut self) -> Result<()> {
        let action = Action::new("CloseSession", bytes::Bytes::new());
        let replies = self.flight.do_action(action).await?;
        replies.try_collect::<Vec<_>>().await?;
        Ok(())
    }
}

// Not derived: that would print the session's token.
impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Client").finish_non_exhaustive()
    }
}

/// Shakes hands without credentials and keeps the token by which the server knows the session.
async fn open_session(channel: Channel) -> Result<FlightSql> {
    let mut service = FlightServiceClient::new(channel)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let response = service
        .handshake(stream::iter([HandshakeRequest::default()]))
        .await?;
    let token = response
        .metadata()
        .get("authorization")
        .and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "))
        .ok_or_else(|| Error::Protocol("the server sent no session token".to_owned()))?
        .to_owned();
    response.into_inner().try_collect::<Vec<_>>().await?;

    let mut flight = FlightSql::new_from_inner(service);
    flight.set_token(token);
    Ok(flight)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failed_connection_names_the_address_and_the_cause() {
        // A socket that is bound but does not listen refuses connections, and keeps its port.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("grpc://{}", socket.local_addr().unwrap());

        let message = Client::connect(&url).await.unwrap_err().to_string();
        let expected = format!("cannot connect to {url}: Connection refused");
        assert!(message.starts_with(&expected), "{message}");
    }
}
