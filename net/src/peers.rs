//! One kept connection to each executor that outputs are fetched from.

use std::collections::HashMap;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{FlightData, Ticket};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use crate::{MAX_MESSAGE_BYTES, endpoint};

#[derive(Debug)]
pub struct Peers {
    channels: Mutex<HashMap<String, Channel>>,
    /// Connections live on this runtime, whichever one asks for them.
    network: Handle,
}

impl Peers {
    pub fn new(network: Handle) -> Self {
        Self {
            channels: Mutex::default(),
            network,
        }
    }

    /// Starts one Flight `DoGet` on the peer at `url`.
    pub async fn fetch(&self, url: &str, ticket: Vec<u8>) -> Result<Streaming<FlightData>, Status> {
        let response = FlightServiceClient::new(self.channel(url)?)
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .do_get(Ticket::new(ticket))
            .await;
        if response.is_err() {
            // Executors come back on other ports, so a dead one's entry would stay for ever.
            self.channels.lock().remove(url);
        }
        Ok(response?.into_inner())
    }

    fn channel(&self, url: &str) -> Result<Channel, Status> {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(url) {
            return Ok(channel.clone());
        }
        let _network = self.network.enter();
        let channel = endpoint(url)
            .map_err(|error| Status::invalid_argument(error.to_string()))?
            .connect_lazy();
        channels.insert(url.to_owned(), channel.clone());
        Ok(channel)
    }
}
