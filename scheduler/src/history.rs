//! Running and recent queries and tasks, for the system tables.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use volley_proto::{AttemptId, ExecutorId, QueryId};

use crate::machine::Ending;

const KEPT_QUERIES: usize = 1000;
const KEPT_TASKS: usize = 10_000;
const KEPT_SQL_BYTES: usize = 8 << 10;

#[derive(Debug, Default)]
pub struct History {
    pub queries: Log<QueryId, Submission, KEPT_QUERIES>,
    pub tasks: Log<AttemptId, ExecutorId, KEPT_TASKS>,
}

#[derive(Debug, Default)]
pub struct Submission {
    pub owner: String,
    /// Without its credentials.
    pub sql: String,
}

impl History {
    pub fn owner(&self, id: QueryId) -> Option<&str> {
        Some(&self.queries.records.get(&id)?.detail.owner)
    }

    pub fn start_query(&mut self, id: QueryId, owner: &str, sql: &str) {
        let sql = &sql[..sql.floor_char_boundary(KEPT_SQL_BYTES)];
        let (owner, sql) = (owner.to_owned(), sql.to_owned());
        self.queries.start(id, Submission { owner, sql });
        self.set_queued(id, true);
    }

    pub fn set_queued(&mut self, id: QueryId, queued: bool) {
        if let Some(record) = self.queries.records.get_mut(&id) {
            record.queued = queued;
        }
    }
}

/// All that runs, and the last `KEPT` that ended.
#[derive(Debug, Default)]
pub struct Log<Id, Detail, const KEPT: usize> {
    records: BTreeMap<Id, Record<Detail>>,
    ended: VecDeque<Id>,
}

#[derive(Debug)]
pub struct Record<Detail> {
    pub detail: Detail,
    pub started_at: SystemTime,
    /// Whether it still waits to be admitted.
    pub queued: bool,
    started: Instant,
    ended: Option<(Duration, Ending)>,
}

impl<Detail> Record<Detail> {
    pub fn elapsed(&self) -> Duration {
        let ended = self.ended.as_ref();
        ended.map_or_else(|| self.started.elapsed(), |(elapsed, _)| *elapsed)
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ended.as_ref().map(|(_, ending)| ending)
    }
}

impl<Id: Ord + Copy, Detail, const KEPT: usize> Log<Id, Detail, KEPT> {
    pub fn start(&mut self, id: Id, detail: Detail) {
        let record = Record {
            detail,
            started_at: SystemTime::now(),
            queued: false,
            started: Instant::now(),
            ended: None,
        };
        self.records.insert(id, record);
    }

    pub fn end(&mut self, id: Id, ending: Ending) {
        if let Some(record) = self.records.get_mut(&id) {
            record.ended = Some((record.started.elapsed(), ending));
            self.ended.push_back(id);
        }
        if self.ended.len() > KEPT
            && let Some(oldest) = self.ended.pop_front()
        {
            self.records.remove(&oldest);
        }
    }

    pub fn records(&self) -> &BTreeMap<Id, Record<Detail>> {
        &self.records
    }

    /// How many have not ended, of those that are or are not queued.
    pub fn live(&self, queued: bool) -> usize {
        let records = self.records.values();
        records
            .filter(|it| it.ended.is_none() && it.queued == queued)
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_ended_record_goes_and_a_running_one_stays() {
        let mut log = Log::<u32, (), 2>::default();
        (0..5).for_each(|id| log.start(id, ()));
        (1..5).for_each(|id| log.end(id, Ending::Cancelled));
        assert_eq!(Vec::from_iter(log.records().keys().copied()), [0, 3, 4]);
        assert_eq!(log.live(false), 1);
    }
}
