//! The scheduler's end of each executor's control stream.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};
use volley_net::membership::Examiner;
use volley_net::{Address, MAX_MESSAGE_BYTES, status_cause};
use volley_proto::control_server::{self, ControlServer};
use volley_proto::executor_message::Kind;
use volley_proto::{AllowedLocations, ExecutorId, ExecutorMessage, SchedulerMessage};

use crate::cluster::Cluster;
use crate::held::Held;
use crate::machine::Event;

pub struct Control {
    pub cluster: Arc<Cluster>,
    pub held: Arc<Held>,
    pub build: String,
    pub examiner: Examiner,
    /// Whether executors must serve their outputs over TLS, as the scheduler does.
    pub has_tls: bool,
    pub allowed: Option<AllowedLocations>,
}

pub fn service(control: Control) -> ControlServer<Control> {
    ControlServer::new(control)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES)
}

#[tonic::async_trait]
impl control_server::Control for Control {
    type JoinStream = BoxStream<'static, Result<SchedulerMessage, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<ExecutorMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let proof = self.examiner.admit(request.metadata())?;
        let mut incoming = request.into_inner();
        let Some(Kind::Hello(hello)) = incoming.message().await?.and_then(|first| first.kind)
        else {
            return Err(Status::invalid_argument("an executor says hello first"));
        };
        if hello.build != self.build {
            return Err(Status::failed_precondition(format!(
                "the executor is {}, and the scheduler {}; they must be the same build",
                hello.build, self.build
            )));
        }
        if self.has_tls && !Address::parse(&hello.url).is_ok_and(|it| it.has_tls) {
            return Err(Status::failed_precondition(
                "the cluster uses TLS, so the executor needs --tls-cert and --tls-key",
            ));
        }
        let (id, outgoing) = self.cluster.join(hello, self.allowed.clone());
        let member = Member {
            id,
            cluster: Arc::clone(&self.cluster),
            held: Arc::clone(&self.held),
            cause: "its connection closed".to_owned(),
        };
        // The end of either direction ends the other.
        let listening = AbortOnDropHandle::new(tokio::spawn(member.listen(incoming)));
        let outgoing = UnboundedReceiverStream::new(outgoing).take_until(listening);
        Ok(Response::from_parts(
            proof,
            outgoing.map(Ok).boxed(),
            Default::default(),
        ))
    }
}

/// An executor in the cluster, until this is dropped.
struct Member {
    id: ExecutorId,
    cluster: Arc<Cluster>,
    held: Arc<Held>,
    cause: String,
}

impl Member {
    async fn listen(mut self, mut incoming: Streaming<ExecutorMessage>) {
        while let Some(message) = incoming.next().await {
            match message.map(|message| message.kind) {
                Ok(Some(Kind::Heartbeat(usage))) => {
                    self.cluster.step(Event::Heartbeat(self.id, usage));
                }
                Ok(Some(Kind::Report(report))) => {
                    self.cluster.step(Event::Reported(self.id, report));
                }
                Ok(Some(Kind::Leaving(_))) => self.cluster.step(Event::Leaving(self.id)),
                Ok(Some(Kind::InUse(query))) => self.held.renew(query),
                Ok(Some(Kind::Hello(_)) | None) => {}
                Err(status) => return self.cause = status_cause(&status),
            }
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let cause = std::mem::take(&mut self.cause);
        self.cluster.step(Event::Lost(self.id, cause));
    }
}
