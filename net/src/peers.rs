//! One kept connection to each executor that outputs are fetched from.

use std::collections::HashMap;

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

use crate::{MAX_MESSAGE_BYTES, endpoint};

#[derive(Debug)]
pub struct Peers {
    peers: Mutex<HashMap<String, Peer>>,
    /// Connections live on this runtime, whichever one asks for them.
    network: Handle,
}

#[derive(Debug, Clone)]
struct Peer {
    channel: Channel,
    lost: CancellationToken,
}

impl Peers {
    pub fn new(network: Handle) -> Self {
        Self {
            peers: Mutex::default(),
            network,
        }
    }

    /// One Flight `DoGet` on the peer at `url`. It starts at once, and runs a little ahead of its reader.
    pub fn fetch(
        &self,
        url: &str,
        ticket: Vec<u8>,
    ) -> BoxStream<'static, Result<FlightData, Status>> {
        let Peer { channel, lost } = match self.peer(url) {
            Ok(peer) => peer,
            Err(status) => return stream::iter([Err(status)]).boxed(),
        };
        let mut client =
            FlightServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let call = self
            .network
            .spawn(async move { client.do_get(Ticket::new(ticket)).await });
        let frames = AbortOnDropHandle::new(call)
            .map(|call| call.unwrap_or_else(|error| Err(Status::from_error(error.into()))))
            .map_ok(Response::into_inner)
            .try_flatten_stream();
        let frames = frames.take_until(lost.clone().cancelled_owned());
        // An end that came from the loss must not look like the end of the rows.
        let why = stream::once(async move { lost.is_cancelled() });
        let why = why.filter_map(async |lost| lost.then(|| Err(Status::unavailable("it is lost"))));
        frames.chain(why).boxed()
    }

    /// Closes the connection to a lost peer and fails its fetches, which may otherwise wait long.
    pub fn forget(&self, url: &str) {
        if let Some(peer) = self.peers.lock().remove(url) {
            peer.lost.cancel();
        }
    }

    fn peer(&self, url: &str) -> Result<Peer, Status> {
        let mut peers = self.peers.lock();
        if let Some(peer) = peers.get(url) {
            return Ok(peer.clone());
        }
        let _network = self.network.enter();
        let endpoint =
            endpoint(url).map_err(|error| Status::invalid_argument(error.to_string()))?;
        let peer = Peer {
            channel: endpoint.connect_lazy(),
            lost: CancellationToken::new(),
        };
        peers.insert(url.to_owned(), peer.clone());
        Ok(peer)
    }
}
