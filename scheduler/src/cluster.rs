//! Drives the state machine: gives it events, and carries out its commands.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use async_trait::async_trait;
use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use volley_net::Peers;
use volley_net::health::{Gauge, Health};
use volley_planner::{Capacity, Finished, Runner, Stage};
use volley_proto::scheduler_message::Kind as Message;
use volley_proto::{ExecutorId, Hello, Output, QueryId, SchedulerMessage, StageId};

use crate::history::History;
use crate::machine::{Command, Ending, Event, Failure, Machine, Rows};

/// What a query is planned for while there is no executor to ask.
const ASSUMED_MEMORY_BYTES: u64 = 4 << 30;

#[derive(Debug)]
pub struct Cluster {
    state: Mutex<State>,
    pub peers: Arc<Peers>,
}

#[derive(Debug)]
struct State {
    peers: Arc<Peers>,
    machine: Machine,
    history: History,
    streams: HashMap<ExecutorId, mpsc::UnboundedSender<SchedulerMessage>>,
    waiting: HashMap<QueryId, Waiting>,
    kill_switches: HashMap<QueryId, CancellationToken>,
    last_executor: ExecutorId,
    last_query: QueryId,
}

type Answer<T> = oneshot::Sender<Result<T, Failure>>;

#[derive(Debug, Default)]
struct Waiting {
    stages: HashMap<StageId, Answer<Vec<Output>>>,
    rows: Option<Answer<Rows>>,
}

impl State {
    fn step(&mut self, event: Event) {
        // A failed send means that the other end has gone, which is an event of its own.
        for command in self.machine.step(event) {
            match command {
                Command::Send(executor, message) => {
                    if let Message::Launch(launch) = &message {
                        self.history
                            .tasks
                            .start(launch.id.unwrap_or_default(), executor);
                    }
                    if let Some(stream) = self.streams.get(&executor) {
                        let kind = Some(message);
                        stream.send(SchedulerMessage { kind }).ok();
                    }
                }
                Command::Disconnect(executor, url, cause) => {
                    tracing::info!("executor {executor} left: {cause}");
                    self.streams.remove(&executor);
                    self.peers.forget(&url);
                }
                Command::Finished(query, stage, outputs) => {
                    let waiting = self.waiting.get_mut(&query);
                    if let Some(planner) = waiting.and_then(|it| it.stages.remove(&stage)) {
                        planner.send(Ok(outputs)).ok();
                    }
                }
                Command::Readable(query, rows) => {
                    if let Some(client) = self.waiting.get_mut(&query).and_then(|it| it.rows.take())
                    {
                        client.send(Ok(rows)).ok();
                    }
                }
                Command::Failed(query, failure) => {
                    let Waiting { stages, rows } = self.waiting.remove(&query).unwrap_or_default();
                    for planner in stages.into_values() {
                        planner.send(Err(failure.clone())).ok();
                    }
                    if let Some(client) = rows {
                        client.send(Err(failure)).ok();
                    }
                }
                Command::Ended(id, ending) => self.history.tasks.end(id, ending),
            }
        }
    }
}

impl Cluster {
    pub fn new() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let peers = Arc::new(Peers::new(Handle::current()));
        let state = State {
            peers: Arc::clone(&peers),
            machine: Machine::default(),
            history: History::default(),
            streams: HashMap::new(),
            waiting: HashMap::new(),
            kill_switches: HashMap::new(),
            last_executor: 0,
            // So that ids in logs do not repeat after a restart.
            last_query: now.as_micros() as QueryId,
        };
        Self {
            state: Mutex::new(state),
            peers,
        }
    }

    pub fn step(&self, event: Event) {
        self.state.lock().step(event);
    }

    /// Admits an executor. Its messages end when the machine gives it up.
    pub fn join(&self, hello: Hello) -> (ExecutorId, mpsc::UnboundedReceiver<SchedulerMessage>) {
        let (stream, messages) = mpsc::unbounded_channel();
        let mut state = self.state.lock();
        state.last_executor += 1;
        let id = state.last_executor;
        tracing::info!("executor {id} joined from {}", hello.url);
        state.streams.insert(id, stream);
        state.step(Event::Joined(id, hello));
        (id, messages)
    }

    pub fn begin(self: &Arc<Self>, sql: &str) -> Job {
        let mut state = self.state.lock();
        state.last_query += 1;
        let id = state.last_query;
        state.history.start_query(id, sql);
        Job {
            id,
            cluster: Arc::clone(self),
            kill_switch: state.kill_switches.entry(id).or_default().clone(),
            ending: Ending::Cancelled,
        }
    }

    pub fn kill(&self, query: QueryId) -> Result<()> {
        match self.state.lock().kill_switches.get(&query) {
            Some(switch) => switch.cancel(),
            None => return plan_err!("no query {query} is running or queued; see system.queries"),
        }
        Ok(())
    }

    pub fn inspect<T>(&self, read: impl FnOnce(&Machine, &History) -> T) -> T {
        let state = self.state.lock();
        read(&state.machine, &state.history)
    }

    pub fn capacity(&self) -> Capacity {
        self.inspect(|machine, _| {
            let staying = machine.executors().values().filter(|it| !it.leaving);
            let executors = || staying.clone().map(|executor| &executor.hello);
            let least_memory = executors().map(|hello| hello.memory_bytes).min();
            Capacity {
                executors: executors().count(),
                cores: executors().map(|hello| hello.cores as usize).sum(),
                memory_bytes: least_memory.unwrap_or(ASSUMED_MEMORY_BYTES),
            }
        })
    }
}

impl Health for Cluster {
    /// Executors join through the same address as clients, so readiness cannot wait for them.
    fn not_ready(&self) -> Option<&'static str> {
        None
    }

    fn gauges(&self) -> Vec<Gauge> {
        self.inspect(|machine, history| {
            let executors = machine.executors().values();
            let tasks = executors.map(|it| u64::from(it.wide_tasks + it.narrow_tasks));
            vec![
                Gauge {
                    name: "volley_executors",
                    help: "Live executors",
                    value: machine.executors().len() as u64,
                },
                Gauge {
                    name: "volley_running_queries",
                    help: "Running queries",
                    value: history.queries.live(false) as u64,
                },
                Gauge {
                    name: "volley_queued_queries",
                    help: "Queries that wait to be admitted",
                    value: history.queries.live(true) as u64,
                },
                Gauge {
                    name: "volley_running_tasks",
                    help: "Running tasks",
                    value: tasks.sum(),
                },
            ]
        })
    }
}

/// A query on the cluster. Dropping it stops its tasks and frees their outputs.
pub struct Job {
    pub id: QueryId,
    cluster: Arc<Cluster>,
    kill_switch: CancellationToken,
    /// What the history will say of it.
    pub ending: Ending,
}

impl Job {
    pub fn admit(&self) {
        self.cluster.state.lock().history.set_queued(self.id, false);
    }

    pub async fn killed(&self) {
        self.kill_switch.cancelled().await;
    }

    /// Stops and frees all its stages so far.
    pub fn close(&self) {
        let mut state = self.cluster.state.lock();
        state.waiting.remove(&self.id);
        state.step(Event::Close(self.id));
    }

    /// Starts the last stage, whose rows are then asked for task by task.
    pub fn stream(&self, stage: Stage) {
        self.cluster.step(Event::Stream(self.id, stage));
    }

    /// The rows that `request`, a `Read` or an `Unreadable`, asks for.
    pub async fn rows(&self, request: Event) -> Result<Rows> {
        self.ask(request, |waiting, answer| waiting.rows = Some(answer))
            .await
    }

    async fn ask<T>(&self, event: Event, wait: impl FnOnce(&mut Waiting, Answer<T>)) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        {
            let mut state = self.cluster.state.lock();
            wait(state.waiting.entry(self.id).or_default(), answer);
            state.step(event);
        }
        let stopped = |_| Err(Failure::Cluster("the scheduler is stopping".to_owned()));
        Ok(answered.await.unwrap_or_else(stopped)?)
    }
}

impl From<Failure> for DataFusionError {
    fn from(failure: Failure) -> Self {
        Self::External(Box::new(failure))
    }
}

#[async_trait]
impl Runner for Job {
    fn capacity(&self) -> Capacity {
        self.cluster.capacity()
    }

    async fn run(&self, stage: Stage) -> Result<Finished> {
        let (id, started) = (stage.id, Instant::now());
        let outputs = self.ask(Event::Run(self.id, stage), |waiting, answer| {
            waiting.stages.insert(id, answer);
        });
        Ok(Finished {
            outputs: outputs.await?,
            elapsed: started.elapsed(),
        })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.close();
        let mut state = self.cluster.state.lock();
        state.kill_switches.remove(&self.id);
        state.history.queries.end(self.id, self.ending.clone());
    }
}
