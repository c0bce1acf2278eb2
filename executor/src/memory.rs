//! The memory that an executor's operators share.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytesize::ByteSize;
use datafusion::common::resources_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};

/// Each operator may always have one part in this many of its core's share.
const FLOOR_PARTS: usize = 8;

/// An operator that can spill may hold only as much as it leaves free. One alone gets half and `n`
/// get an `n + 1`th each, so there is always room for a newcomer, and for those that cannot spill.
#[derive(Debug)]
pub struct Pool {
    limit: usize,
    pub floor: usize,
    reserved: AtomicUsize,
    overrun: AtomicUsize,
}

impl Pool {
    pub fn new(limit: usize, cores: usize) -> Self {
        Self {
            limit,
            floor: limit / cores / FLOOR_PARTS,
            reserved: AtomicUsize::new(0),
            overrun: AtomicUsize::new(0),
        }
    }

    /// The process is this much too large, so operators that can spill are to leave it free too.
    pub fn set_overrun(&self, bytes: usize) {
        self.overrun.store(bytes.min(self.limit / 2), Relaxed);
    }

    /// Whether what is only kept to save time should go.
    pub fn is_tight(&self) -> bool {
        self.reserved() > self.limit / 4
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "operators"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.reserved.fetch_add(bytes, Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.reserved.fetch_sub(bytes, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let wanted = reservation.size().saturating_add(bytes);
        let to_leave = match reservation.consumer().can_spill() {
            true => wanted.saturating_add(self.overrun.load(Relaxed)),
            false => 0,
        };
        let grown = |reserved: usize| {
            let reserved = reserved.checked_add(bytes)?;
            let fits = reserved.saturating_add(to_leave) <= self.limit;
            (fits || wanted <= self.floor).then_some(reserved)
        };
        let outcome = self.reserved.fetch_update(Relaxed, Relaxed, grown);
        outcome.map(drop).map_err(|reserved| {
            resources_datafusion_err!(
                "{} needs {}, and others hold {} of the {} that an executor has for operators; \
                 give executors more --memory",
                reservation.consumer().name(),
                ByteSize(wanted as u64),
                ByteSize(reserved.saturating_sub(reservation.size()) as u64),
                ByteSize(self.limit as u64)
            )
        })
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::execution::memory_pool::MemoryConsumer;

    use super::*;

    #[test]
    fn those_that_can_spill_leave_room_and_nobody_gets_nothing() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Pool::new(800, 2));
        let take_all = |can_spill| {
            let memory = MemoryConsumer::new("test")
                .with_can_spill(can_spill)
                .register(&pool);
            while memory.try_grow(1).is_ok() {}
            memory
        };
        let held = [true, true, false, true].map(take_all);
        assert_eq!(
            held.each_ref().map(MemoryReservation::size),
            [400, 200, 200, 50]
        );
        drop(held);
        assert_eq!(pool.reserved(), 0);
    }
}
