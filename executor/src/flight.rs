//! The Flight server from which peers, the scheduler and parallel readers fetch outputs. A ticket
//! must be sealed by the cluster, and a client's must come with its owner's token.

use std::sync::Arc;

use arrow_flight::encode::{DictionaryHandling, FlightDataEncoderBuilder};
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use datafusion::error::DataFusionError;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Code, Request, Response, Status, Streaming};
use volley_net::{MAX_MESSAGE_BYTES, Purpose, shortened, token};
use volley_proto::InputLost;
use volley_proto::report::Outcome;

use crate::{Executor, fault};

pub struct Outputs(Arc<Executor>);

pub fn service(executor: Arc<Executor>) -> FlightServiceServer<Outputs> {
    FlightServiceServer::new(Outputs(executor)).max_encoding_message_size(MAX_MESSAGE_BYTES)
}

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

/// A paused task may fail as it goes on: `Aborted` if the query is at fault, and with details if an
/// input was lost.
fn status(error: DataFusionError) -> Status {
    match fault::outcome(&error) {
        Outcome::QueryError(message) => Status::aborted(shortened(&message)),
        Outcome::InputLost(lost) => {
            let lost = InputLost {
                cause: shortened(&lost.cause),
                ..lost
            };
            Status::with_details(
                Code::Unavailable,
                "an input was lost",
                lost.encode_to_vec().into(),
            )
        }
        _ => Status::unavailable(shortened(&error.message())),
    }
}

fn not_here<T>() -> Reply<T> {
    Err(Status::unimplemented(
        "this is a Volley executor; clients connect to a scheduler",
    ))
}

#[tonic::async_trait]
impl FlightService for Outputs {
    type DoGetStream = Stream<FlightData>;
    type HandshakeStream = Stream<HandshakeResponse>;
    type ListFlightsStream = Stream<FlightInfo>;
    type DoPutStream = Stream<PutResult>;
    type DoExchangeStream = Stream<FlightData>;
    type DoActionStream = Stream<arrow_flight::Result>;
    type ListActionsStream = Stream<ActionType>;

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let secret = &self.0.secret;
        let ticket = secret.open(Purpose::Ticket, &request.get_ref().ticket);
        let Some(volley_proto::Ticket {
            owner,
            query,
            fetch: Some(fetch),
        }) = ticket
        else {
            return Err(Status::permission_denied(
                "this cluster issued no such ticket",
            ));
        };
        let reader = owner.is_some().then(|| Arc::clone(&self.0));
        // Without logins, everyone is the user who has no name.
        if let Some(owner) = owner.filter(|owner| !owner.is_empty())
            && owner != token::login(request.metadata(), secret)?.user
        {
            return Err(Status::permission_denied("the ticket is another user's"));
        }
        let parts = self.0.store.read(&fetch).map_err(status)?;
        // Batches were sized when they were stored, and must arrive with the types they had.
        let frames = stream::iter(parts).flat_map(|(schema, batches)| {
            FlightDataEncoderBuilder::new()
                .with_schema(schema)
                .with_max_flight_data_size(usize::MAX)
                .with_dictionary_handling(DictionaryHandling::Resend)
                .build(batches.map_err(|error| FlightError::from(status(error))))
        });
        let frames = frames.inspect(move |_| {
            if let Some(executor) = &reader {
                executor.results_in_use.lock().insert(query);
            }
        });
        Ok(Response::new(frames.map_err(Status::from).boxed()))
    }

    /// JDBC logs in again at each executor. Only a scheduler knows the users, so the call goes on there.
    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        let scheduler = self.0.scheduler.lock().clone();
        let (Some(scheduler), Some(login)) =
            (scheduler, request.metadata().get(token::AUTHORIZATION))
        else {
            return not_here();
        };
        let mut request = Request::new(stream::empty());
        request
            .metadata_mut()
            .insert(token::AUTHORIZATION, login.clone());
        let response = FlightServiceClient::new(scheduler)
            .handshake(request)
            .await?;
        Ok(response.map(StreamExt::boxed))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        not_here()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        not_here()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        not_here()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        not_here()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        not_here()
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        not_here()
    }

    /// JDBC repeats its catalog at each executor, where it has no bearing.
    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        match request.get_ref().r#type.as_str() {
            "SetSessionOptions" | "CloseSession" => Ok(Response::new(
                stream::iter([Ok(Default::default())]).boxed(),
            )),
            _ => not_here(),
        }
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        not_here()
    }
}
