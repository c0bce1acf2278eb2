//! Flight SQL. `GetFlightInfo` plans a query and `DoGet` runs it; dropping that stream cancels it.
//! Any other statement is done by the time that `GetFlightInfo` or `DoPut` returns.

mod metadata;
mod prepared;
mod tickets;

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, Command,
    DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo,
    HandshakeRequest, HandshakeResponse, IpcMessage, PollInfo, PutResult, SchemaAsIpc,
    SchemaResult, Ticket,
};
use bytes::Bytes;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::DataFusionError;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tokio::runtime::Handle as Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};
use volley_net::{MAX_MESSAGE_BYTES, shortened};
use volley_operators::cause;

use self::prepared::Handle;
pub use self::tickets::Tickets;
use crate::Scheduler;
use crate::execution::Stopped;
use crate::machine::Failure;
use crate::results::Outlet;
use crate::sessions::Token;
use crate::statement::Answer;

const MAX_REQUEST_BYTES: usize = 64 << 20;

const CREATE_PREPARED: &str = "CreatePreparedStatement";
const CLOSE_PREPARED: &str = "ClosePreparedStatement";
const CLOSE_SESSION: &str = "CloseSession";

pub struct FlightSql(Arc<Scheduler>);

pub fn service(scheduler: Arc<Scheduler>) -> FlightServiceServer<FlightSql> {
    FlightServiceServer::new(FlightSql(scheduler))
        .max_decoding_message_size(MAX_REQUEST_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES)
}

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

/// Flight SQL's `CloseSessionResult`, which the Arrow crate lacks.
#[derive(Clone, PartialEq, Message)]
struct SessionClosed {
    #[prost(int32, tag = 1)]
    status: i32,
}

/// `Unavailable` if a retry may succeed, and `InvalidArgument` if the statement is at fault.
pub fn status(error: &DataFusionError) -> Status {
    match (cause(error), cause(error)) {
        (Some(stopped @ Stopped::TimedOut(_)), _) => Status::deadline_exceeded(stopped.to_string()),
        (Some(stopped), _) => Status::cancelled(stopped.to_string()),
        (_, Some(Failure::Query(message))) => invalid(message),
        (_, Some(failure)) => Status::unavailable(shortened(&failure.to_string())),
        (None, None) => invalid(error.strip_backtrace()),
    }
}

fn invalid(message: impl ToString) -> Status {
    Status::invalid_argument(shortened(&message.to_string()))
}

fn panicked(_: tokio::task::JoinError) -> Status {
    Status::internal("the statement hit a bug; the scheduler's log says where")
}

fn command(descriptor: &FlightDescriptor) -> Result<Command, Status> {
    let any = Any::decode(&*descriptor.cmd).map_err(|_| invalid("not a Flight SQL command"))?;
    Command::try_from(any).map_err(invalid)
}

fn encoded(schema: &Schema) -> Result<Bytes, Status> {
    let message = IpcMessage::try_from(SchemaAsIpc::new(schema, &Default::default()));
    Ok(message.map_err(invalid)?.0)
}

fn single<T: Send + 'static>(item: T) -> Stream<T> {
    stream::iter([Ok(item)]).boxed()
}

fn in_session<T>(session: &Token, body: T) -> Reply<T> {
    let mut response = Response::new(body);
    session.attach(response.metadata_mut());
    Ok(response)
}

impl FlightSql {
    /// Planning can take long and touches the disk, so it keeps off the network's threads.
    async fn plan<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Scheduler) -> Result<T, DataFusionError> + Send + 'static,
    ) -> Result<T, Status> {
        let scheduler = Arc::clone(&self.0);
        let call = CancellationToken::new();
        let _ends_with_the_call = call.clone().drop_guard();
        let planned = tokio::task::spawn_blocking(move || {
            let planned = Runtime::current().block_on(call.run_until_cancelled(work(&scheduler)));
            planned.unwrap_or_else(|| Err(Stopped::Dropped.into()))
        });
        planned.await.map_err(panicked)?.map_err(|it| status(&it))
    }

    async fn submit(&self, session: &Token, statement: Handle) -> Result<Answer, Status> {
        let (session, parameters) = (session.clone(), statement.parameters()?);
        self.plan(async move |it| it.submit(&session, statement.sql, &parameters).await)
            .await
    }

    async fn describe(&self, session: Token, sql: String) -> Result<(Schema, Schema), Status> {
        self.plan(async move |it| it.describe(&session, &sql).await)
            .await
    }

    /// The answer's schema and rows. It runs for as long as the stream lives.
    fn frames(&self, answer: Answer) -> Stream<FlightData> {
        let schema = FlightData::from(SchemaAsIpc::new(&answer.schema(), &Default::default()));
        let (sender, frames) = mpsc::channel(2);
        let scheduler = Arc::clone(&self.0);
        let running = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut outlet = Outlet::new(sender, scheduler.admission.limits.idle_reader);
            let outcome = scheduler.run(answer, &mut outlet).await;
            outcome.map_err(|error| status(&error))
        }));
        let failure = stream::once(running)
            .filter_map(async |ended| ended.map_err(panicked).flatten().err().map(Err));
        let frames = ReceiverStream::new(frames).map(Ok);
        single(schema).chain(frames).chain(failure).boxed()
    }

    /// Runs a statement to its end, and drops any rows.
    async fn update(&self, session: &Token, statement: Handle) -> Result<Vec<u8>, Status> {
        let frames = self.frames(self.submit(session, statement).await?);
        frames.try_for_each(async |_| Ok(())).await?;
        Ok(DoPutUpdateResult { record_count: 0 }.encode_to_vec())
    }
}

#[tonic::async_trait]
impl FlightService for FlightSql {
    type HandshakeStream = Stream<HandshakeResponse>;
    type ListFlightsStream = Stream<FlightInfo>;
    type DoGetStream = Stream<FlightData>;
    type DoPutStream = Stream<PutResult>;
    type DoExchangeStream = Stream<FlightData>;
    type DoActionStream = Stream<arrow_flight::Result>;
    type ListActionsStream = Stream<ActionType>;

    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        let session = Token::of(request.metadata());
        in_session(&session, single(HandshakeResponse::default()))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let session = Token::of(request.metadata());
        let answer = match command(request.get_ref())? {
            Command::CommandStatementQuery(statement) => {
                self.submit(&session, Handle::unbound(statement.query))
                    .await?
            }
            Command::CommandPreparedStatementQuery(prepared) => {
                let statement = Handle::open(prepared.prepared_statement_handle)?;
                self.submit(&session, statement).await?
            }
            other => {
                let resolver = self.0.resolver(&session).map_err(|error| status(&error))?;
                Answer::Rows(metadata::answer(other, &resolver.catalog()).await?)
            }
        };
        let info = FlightInfo {
            schema: encoded(&answer.schema())?,
            // PyArrow needs one. The command is left out, since it may be larger than the answer.
            flight_descriptor: Some(FlightDescriptor::new_cmd(Bytes::new())),
            ..FlightInfo::new()
        };
        // No location: the client comes back the way it came, whatever proxy that is.
        let endpoint = FlightEndpoint::new().with_ticket(self.0.tickets.issue(answer)?);
        in_session(&session, info.with_endpoint(endpoint).with_ordered(true))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let sql = match command(request.get_ref())? {
            Command::CommandStatementQuery(statement) => statement.query,
            Command::CommandPreparedStatementQuery(prepared) => {
                Handle::open(prepared.prepared_statement_handle)?.sql
            }
            _ => return Err(Status::unimplemented("GetSchema takes a statement")),
        };
        let (columns, _) = self.describe(Token::of(request.metadata()), sql).await?;
        let schema = encoded(&columns)?;
        Ok(Response::new(SchemaResult { schema }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let answer = self.0.tickets.redeem(request.get_ref())?;
        Ok(Response::new(self.frames(answer)))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let session = Token::of(request.metadata());
        let mut upload = request.into_inner();
        let first = upload.message().await?.unwrap_or_default();
        let command = command(&first.flight_descriptor.clone().unwrap_or_default())?;
        let upload = single(first).chain(upload);
        let result = match command {
            Command::CommandStatementUpdate(statement) => {
                self.update(&session, Handle::unbound(statement.query))
                    .await?
            }
            Command::CommandPreparedStatementUpdate(prepared) => {
                let statement = Handle::open(prepared.prepared_statement_handle)?;
                self.update(&session, statement.bind(upload).await?).await?
            }
            Command::CommandPreparedStatementQuery(prepared) => {
                let statement = Handle::open(prepared.prepared_statement_handle)?;
                let bound = statement.bind(upload).await?.encode_to_vec();
                let prepared_statement_handle = Some(bound.into());
                DoPutPreparedStatementResult {
                    prepared_statement_handle,
                }
                .encode_to_vec()
            }
            _ => return Err(Status::unimplemented("this version takes no uploads")),
        };
        let app_metadata = result.into();
        in_session(&session, single(PutResult { app_metadata }))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let session = Token::of(request.metadata());
        let Action { r#type, body } = request.into_inner();
        let body = match r#type.as_str() {
            CREATE_PREPARED => {
                let request = Any::decode(body).ok().and_then(|any| any.unpack().ok()?);
                let Some(ActionCreatePreparedStatementRequest { query, .. }) = request else {
                    return Err(invalid("not a request to prepare a statement"));
                };
                let (columns, parameters) = self.describe(session, query.clone()).await?;
                let prepared = ActionCreatePreparedStatementResult {
                    prepared_statement_handle: Handle::unbound(query).encode_to_vec().into(),
                    dataset_schema: encoded(&columns)?,
                    parameter_schema: encoded(&parameters)?,
                };
                prepared.as_any().encode_to_vec()
            }
            CLOSE_PREPARED => return Ok(Response::new(stream::empty().boxed())),
            CLOSE_SESSION => {
                self.0.sessions.close(&session);
                SessionClosed { status: 1 }.encode_to_vec()
            }
            other => {
                return Err(Status::unimplemented(shortened(&format!(
                    "no action {other}"
                ))));
            }
        };
        Ok(Response::new(single(arrow_flight::Result::new(body))))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        let actions = [CREATE_PREPARED, CLOSE_PREPARED, CLOSE_SESSION].map(|name| {
            Ok(ActionType {
                r#type: name.to_owned(),
                description: "As Flight SQL specifies it".to_owned(),
            })
        });
        Ok(Response::new(stream::iter(actions).boxed()))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Err(Status::unimplemented("Flight SQL has no ListFlights"))
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Err(Status::unimplemented("use GetFlightInfo"))
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        Err(Status::unimplemented("Flight SQL has no DoExchange"))
    }
}
