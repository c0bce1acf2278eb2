//! One of three executor processes meets a fault in the middle of a TPC-H query.
//!
//! A seed picks the query and the task at which the fault strikes. It counts only once a fault has
//! cost work, and is drawn from again until then. Every answer is checked.

mod relay;

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::Path;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use nix::sys::signal::Signal;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use volley_benchmarks::Workload;

use self::relay::Relay;
use crate::harness::{Cluster, Session, stdout, volley};
use crate::process::volley_on_a_small_disk;

const MAX_DRAWS: usize = 50;
const MEMORY_MEBIBYTES: u64 = 320;

static TPCH: LazyLock<Workload> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("chaos");
    let scale = std::env::var("VOLLEY_CHAOS_SCALE").unwrap_or("0.01".to_owned());
    let mut prepare = volley();
    prepare.args(["bench", "tpch", "--prepare", "--scale", &scale, "--data"]);
    let described = stdout(&prepare.arg(&folder).output().unwrap());
    std::fs::write(folder.join("workload.json"), described).unwrap();
    Workload::read(&folder.join("workload.json")).unwrap()
});

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    Freeze,
    CutControl,
    CutFetches,
    FullDisk,
    CorruptSpill,
}

/// A cluster whose first executor is the victim.
struct Arena {
    cluster: Cluster,
    control: Relay,
    fetches: Relay,
    /// Unread results that fill the victim's shuffle store, so that all further outputs spill.
    _ballast: Vec<volley_client::QueryStream>,
}

impl Arena {
    async fn start(fault: Fault) -> Self {
        let mut cluster = Cluster::start(0).await;
        let control = Relay::start(cluster.url["grpc://".len()..].parse().ok()).await;
        let fetches = Relay::start(None).await;
        let flags = [
            "--cores=1".to_owned(),
            format!("--memory={MEMORY_MEBIBYTES}MiB"),
            format!("--bind={}", fetches.target),
            format!("--advertise={}", fetches.address),
        ];
        let scheduler = format!("grpc://{}", control.address);
        cluster
            .add_executor_of(
                volley_on_a_small_disk(),
                &scheduler,
                &flags.each_ref().map(String::as_str),
            )
            .await;

        let mut ballast = Vec::new();
        if matches!(fault, Fault::FullDisk | Fault::CorruptSpill) {
            let session = cluster.session().await;
            for _ in 0..3 {
                let mut rows = session
                    .0
                    .query("SELECT * FROM range(1000000000)")
                    .await
                    .unwrap();
                rows.try_next().await.unwrap();
                ballast.push(rows);
            }
        }
        for _ in 0..2 {
            cluster.add_executor(&["--cores", "1"]).await;
        }
        Self {
            cluster,
            control,
            fetches,
            _ballast: ballast,
        }
    }

    /// Returns how long the scheduler took to give the victim up, if that is what follows.
    async fn strike(&self, fault: Fault, observer: &Session) -> Option<Duration> {
        let (victim, struck) = (&self.cluster.executors[0], Instant::now());
        match fault {
            Fault::Kill => victim.signal(Signal::SIGKILL),
            Fault::Freeze => victim.signal(Signal::SIGSTOP),
            Fault::CutControl => self.control.cut(),
            Fault::CutFetches => {
                // Only a fetch that is under way can break.
                while observer.rows(IS_RUNNING).await == ["true"] && !has_cost_work(observer).await
                {
                    self.fetches.cut();
                }
                return None;
            }
            Fault::FullDisk => {
                victim.fill_disk();
                return None;
            }
            Fault::CorruptSpill => {
                let mut files = victim.descriptors();
                files.retain(|(_, what)| what.starts_with(self.cluster.path("work")));
                for file in files
                    .iter()
                    .flat_map(|(path, _)| OpenOptions::new().write(true).open(path))
                {
                    for at in (0..file.metadata().unwrap().len())
                        .step_by(500)
                        .skip(1)
                        .take(10_000)
                    {
                        file.write_all_at(&[0x5a], at).unwrap();
                    }
                }
                return None;
            }
        }
        observer
            .eventually("SELECT min(executor_id) FROM system.executors", &["2"])
            .await;
        Some(struck.elapsed())
    }
}

const IS_RUNNING: &str =
    "SELECT bool_or(state = 'running') FROM system.queries WHERE sql NOT LIKE '%range(%'";

async fn has_cost_work(observer: &Session) -> bool {
    observer
        .rows("SELECT max(attempt) > 0 FROM system.tasks")
        .await
        == ["true"]
}

async fn tasks_so_far(observer: &Session) -> u64 {
    observer
        .text("SELECT count(*) FROM system.tasks")
        .await
        .parse()
        .unwrap()
}

/// One query with one fault. Returns nothing if the fault cost no work.
async fn draw(fault: Fault, random: &mut StdRng) -> Option<String> {
    // Made first, since waiting for it would stall the relays.
    let query = TPCH.queries.choose(random).unwrap();
    let expected = query.expected().unwrap();
    let arena = Arena::start(fault).await;
    let (session, observer) = (
        arena.cluster.staged_session().await,
        arena.cluster.session().await,
    );
    for statement in &TPCH.setup {
        session.run(statement).await;
    }
    session
        .set(
            "volley.shuffle_partitions",
            [3, 8, 16].choose(random).unwrap(),
        )
        .await;
    let answer = async || expected.check(&session.batches(&query.sql).await).unwrap();
    let before = tasks_so_far(&observer).await;
    answer().await;
    let after = tasks_so_far(&observer).await;
    if has_cost_work(&observer).await {
        // A busy machine made a task straggle, which could be taken for the fault's doing.
        return None;
    }
    let task = 1 + (random.random::<f64>() * (after - before) as f64) as u64;

    let (ended, mut has_ended) = tokio::sync::oneshot::channel();
    let strike = async {
        while tasks_so_far(&observer).await < after + task && has_ended.try_recv().is_err() {}
        arena.strike(fault, &observer).await
    };
    let (_, noticed) = tokio::join!(
        async {
            answer().await;
            ended.send(())
        },
        strike
    );
    let noticed = noticed.map_or(String::new(), |time| format!(", noticed after {time:.2?}"));
    let outcome = format!(
        "{} at task {task} of {}{noticed}",
        query.name,
        after - before
    );
    has_cost_work(&observer).await.then_some(outcome)
}

/// `VOLLEY_CHAOS_SEEDS` overrides `usual_seeds`.
async fn survives(fault: Fault, usual_seeds: u64) {
    let seeds = std::env::var("VOLLEY_CHAOS_SEEDS").map_or(usual_seeds, |it| it.parse().unwrap());
    'seeds: for seed in 0..seeds {
        let mut random = StdRng::seed_from_u64(seed * 8 + fault as u64);
        for _ in 0..MAX_DRAWS {
            if let Some(outcome) = draw(fault, &mut random).await {
                println!("{fault:?}, seed {seed}: {outcome}");
                continue 'seeds;
            }
        }
        panic!("{fault:?}, seed {seed}: no fault cost any work");
    }
}

#[tokio::test]
async fn a_killed_executor_costs_no_answer() {
    survives(Fault::Kill, 4).await;
}

#[tokio::test]
async fn a_frozen_executor_costs_no_answer() {
    survives(Fault::Freeze, 1).await;
}

#[tokio::test]
async fn a_cut_control_stream_costs_no_answer() {
    survives(Fault::CutControl, 1).await;
}

#[tokio::test]
async fn cut_fetches_cost_no_answer() {
    survives(Fault::CutFetches, 1).await;
}

#[tokio::test]
async fn a_full_disk_costs_no_answer() {
    survives(Fault::FullDisk, 1).await;
}

#[tokio::test]
async fn a_corrupt_spill_file_costs_no_answer() {
    survives(Fault::CorruptSpill, 1).await;
}
