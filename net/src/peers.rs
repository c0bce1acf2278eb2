//! Kept connections to each executor that outputs are fetched from.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{FlightData, Ticket};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;
use tonic::{Response, Status};

use volley_proto::Fetch;

use crate::{
    CONNECTION_WINDOW_BYTES, MAX_MESSAGE_BYTES, Purpose, STREAM_WINDOW_BYTES, Secret, Tls, endpoint,
};

#[derive(Debug)]
pub struct Peers {
    peers: Mutex<HashMap<String, Peer>>,
    /// Connections live on this runtime, whichever one asks for them.
    network: Handle,
    secret: Secret,
    tls: Tls,
}

/// A fetch that nobody reads keeps its window, and all on a connection must fit in that one's.
const FETCHES_PER_CONNECTION: usize = (CONNECTION_WINDOW_BYTES / STREAM_WINDOW_BYTES / 2) as usize;

#[derive(Debug, Default)]
struct Peer {
    /// Each fetch holds a reference to its own.
    channels: Vec<Arc<Channel>>,
    lost: CancellationToken,
}

impl Peers {
    pub fn new(network: Handle, secret: Secret, tls: Tls) -> Self {
        Self {
            peers: Mutex::default(),
            network,
            secret,
            tls,
        }
    }

    /// One Flight `DoGet` on the peer at `url`. It starts at once, and runs a little ahead of its reader.
    pub fn fetch(&self, url: &str, fetch: Fetch) -> BoxStream<'static, Result<FlightData, Status>> {
        let (channel, lost) = match self.connection(url) {
            Ok(peer) => peer,
            Err(status) => return stream::iter([Err(status)]).boxed(),
        };
        let ticket = volley_proto::Ticket {
            fetch: Some(fetch),
            ..Default::default()
        };
        let ticket = self.secret.seal(Purpose::Ticket, &ticket);
        let mut client = FlightServiceClient::new(Channel::clone(&channel))
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let call = self
            .network
            .spawn(async move { client.do_get(Ticket::new(ticket)).await });
        let frames = AbortOnDropHandle::new(call)
            .map(|call| call.unwrap_or_else(|error| Err(Status::from_error(error.into()))))
            .map_ok(Response::into_inner)
            .try_flatten_stream();
        let frames = frames.take_until(lost.clone().cancelled_owned());
        // An end that came from the loss must not look like the end of the rows.
        let why = stream::once(async move {
            drop(channel);
            lost.is_cancelled()
        });
        let why = why.filter_map(async |lost| lost.then(|| Err(Status::unavailable("it is lost"))));
        frames.chain(why).boxed()
    }

    /// Closes the connections to a lost peer and fails its fetches, which may otherwise wait long.
    pub fn forget(&self, url: &str) {
        if let Some(peer) = self.peers.lock().remove(url) {
            peer.lost.cancel();
        }
    }

    fn connection(&self, url: &str) -> Result<(Arc<Channel>, CancellationToken), Status> {
        let mut peers = self.peers.lock();
        let Peer { channels, lost } = peers.entry(url.to_owned()).or_default();
        let has_room =
            |channel: &&Arc<Channel>| Arc::strong_count(channel) <= FETCHES_PER_CONNECTION;
        if let Some(channel) = channels.iter().find(has_room) {
            return Ok((Arc::clone(channel), lost.clone()));
        }
        let _network = self.network.enter();
        let endpoint = endpoint(url, &self.tls)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let channel = channels.push_mut(Arc::new(endpoint.connect_lazy()));
        Ok((Arc::clone(channel), lost.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn unread_fetches_never_fill_a_connection_and_all_fail_with_their_peer() {
        // It accepts nothing, like a frozen executor.
        let frozen = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("grpc://{}", frozen.local_addr().unwrap());
        let peers = Peers::new(Handle::current(), Secret::default(), Tls::default());
        let fetches = (0..=FETCHES_PER_CONNECTION).map(|_| peers.fetch(&url, Fetch::default()));
        let fetches = Vec::from_iter(fetches);
        assert_eq!(peers.peers.lock()[&url].channels.len(), 2);
        peers.forget(&url);
        for mut fetch in fetches {
            assert_eq!(
                fetch.next().await.unwrap().unwrap_err().message(),
                "it is lost"
            );
        }
    }
}
