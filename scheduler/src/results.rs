//! A query's rows on their way to the client: task by task, as Flight frames that are not decoded.

use std::hash::BuildHasher;

use arrow_flight::FlightData;
use arrow_flight::encode::FlightDataEncoderBuilder;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::root_as_message;
use datafusion::common::hash_utils::RandomState;
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, stream};
use prost::Message;
use tokio::sync::mpsc;
use volley_net::{Peers, status_cause};
use volley_operators::ipc;
use volley_planner::Stage;
use volley_proto::fetch::Part;
use volley_proto::{BucketRange, Fetch, Location};

use crate::cluster::Job;
use crate::machine::{Ending, Event, Failure, Rows};

/// The client's end of a result. It holds few frames, so a slow reader slows the query.
pub struct Outlet {
    frames: mpsc::Sender<FlightData>,
    rows: u64,
    bytes: u64,
}

impl Outlet {
    pub fn new(frames: mpsc::Sender<FlightData>) -> Self {
        Self {
            frames,
            rows: 0,
            bytes: 0,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.frames.is_closed()
    }

    pub fn finished(&self) -> Ending {
        let Self { rows, bytes, .. } = *self;
        Ending::Finished { rows, bytes }
    }

    pub async fn send_batches(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        let mut frames = FlightDataEncoderBuilder::new().build(stream::iter(batches).map(Ok));
        while let Some(frame) = frames.next().await {
            let frame = frame.map_err(|error| DataFusionError::External(error.into()))?;
            self.send(frame).await?;
        }
        Ok(())
    }

    /// Passes over a schema: the client was sent one at the start.
    async fn send(&mut self, frame: FlightData) -> Result<()> {
        let message = root_as_message(&frame.data_header).ok();
        let Some(batch) = message.and_then(|message| message.header_as_record_batch()) else {
            return Ok(());
        };
        self.rows += batch.length() as u64;
        self.bytes += frame.data_body.len() as u64;
        let gone = |_| Failure::Cluster("the client has gone".to_owned());
        Ok(self.frames.send(frame).await.map_err(gone)?)
    }
}

/// Runs the last stage and sends its rows, in the order of its tasks.
pub async fn relay(job: &Job, stage: Stage, peers: &Peers, outlet: &mut Outlet) -> Result<()> {
    let tasks = stage.tasks.len() as u32;
    job.stream(stage);
    for task in 0..tasks {
        let mut sent = Progress::default();
        let mut request = Event::Read(job.id, task);
        loop {
            request = match job.rows(request).await? {
                Rows::Inline(_) if sent.frames > 0 => return Err(came_out_differently()),
                Rows::Inline(rows) => break outlet.send_batches(ipc::decode(&rows)?).await?,
                Rows::Stored(at) => match fetch(&at, peers, &mut sent, outlet).await? {
                    Fetched::Whole => break,
                    Fetched::Broken(cause) => Event::Unreadable(job.id, at, cause),
                },
            };
        }
    }
    Ok(())
}

/// How much of one task's output has passed.
#[derive(Default, Clone, Copy, PartialEq)]
struct Progress {
    frames: u64,
    digest: u64,
}

impl Progress {
    fn add(&mut self, frame: &FlightData) {
        self.digest =
            RandomState::with_seed(self.digest).hash_one((&frame.data_header, &frame.data_body));
        self.frames += 1;
    }
}

enum Fetched {
    Whole,
    Broken(String),
}

/// Sends what follows `sent`. A recomputed output may hold its rows in another order, so it can
/// take over only if it begins with the very frames that the client has.
async fn fetch(
    output: &Location,
    peers: &Peers,
    sent: &mut Progress,
    outlet: &mut Outlet,
) -> Result<Fetched> {
    let (start, end) = (0, output.buckets);
    let parts = vec![Part {
        id: output.id,
        buckets: Some(BucketRange { start, end }),
    }];
    let fetch = Fetch {
        parts,
        columns: Vec::new(),
    };
    let mut frames = match peers.fetch(&output.url, fetch.encode_to_vec()).await {
        // The first frame is the schema.
        Ok(frames) => frames.enumerate().filter_map(|(index, frame)| {
            std::future::ready((index > 0 || frame.is_err()).then_some(frame))
        }),
        Err(status) => return Ok(Fetched::Broken(status_cause(&status))),
    };
    let mut seen = Progress::default();
    while let Some(frame) = frames.next().await {
        let frame = match frame {
            Ok(frame) => frame,
            Err(status) => return Ok(Fetched::Broken(status_cause(&status))),
        };
        let caught_up = seen == *sent;
        seen.add(&frame);
        if caught_up {
            outlet.send(frame).await?;
            *sent = seen;
        }
    }
    match seen == *sent {
        true => Ok(Fetched::Whole),
        false => Err(came_out_differently()),
    }
}

fn came_out_differently() -> DataFusionError {
    let message = "an executor was lost while its rows were being sent, and they came out in \
                   another order the second time; run the query again";
    Failure::Cluster(message.to_owned()).into()
}
