//! What this machine, or this container, has to give.

use std::num::NonZeroUsize;

use sysinfo::{Pid, Process, ProcessesToUpdate, System};

/// Respects the process's CPU affinity and its cgroup's quota.
pub fn default_cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// Four fifths of the RAM or of the cgroup's limit, which leaves room for the page cache.
pub fn default_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    // The process's own cgroup, which outside a container is not the root one.
    let own = Pid::from_u32(std::process::id());
    system.refresh_processes(ProcessesToUpdate::Some(&[own]), false);
    let limit = system
        .process(own)
        .and_then(Process::cgroup_limits)
        .or_else(|| system.cgroup_limits());
    let limit = limit.map(|cgroup| cgroup.total_memory);
    limit.unwrap_or(u64::MAX).min(system.total_memory()) / 5 * 4
}
