//! Holds the process's resident memory to `--memory`. Counting alone cannot, because the allocator
//! keeps what is freed, and some buffers are nobody's to count.

use std::sync::{Arc, Weak};
use std::time::Duration;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::memory::Pool;

/// From this share of the limit on, free memory goes back to the system.
const RELEASE_FROM: f64 = 0.85;
/// No core fills memory faster, so there is no need to look again before it could have.
const BYTES_PER_CORE_SECOND: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Watch {
    pub limit: u64,
    pub cores: usize,
    pub release: fn(),
}

impl Watch {
    /// Runs on a thread of its own, for as long as `pool` lives.
    pub fn start(self, pool: &Arc<Pool>) -> std::io::Result<()> {
        let pool = Arc::downgrade(pool);
        let thread = std::thread::Builder::new().name("memory".to_owned());
        thread.spawn(move || self.run(&pool)).map(drop)
    }

    fn run(self, pool: &Weak<Pool>) {
        let (mut system, own) = (System::new(), Pid::from_u32(std::process::id()));
        let mut resident = || {
            let only_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, only_memory);
            system.process(own).map_or(0, Process::memory)
        };
        let threshold = (self.limit as f64 * RELEASE_FROM) as u64;
        while let Some(pool) = pool.upgrade() {
            let mut bytes = resident();
            if bytes > threshold {
                (self.release)();
                bytes = resident();
            }
            pool.set_overrun(bytes.saturating_sub(threshold) as usize);
            drop(pool);
            let room = threshold.saturating_sub(bytes) as f64;
            let pause = Duration::from_secs_f64(room / BYTES_PER_CORE_SECOND / self.cores as f64);
            std::thread::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }
}
