//! The ways of dividing a query, under each of which it must have the same answer.

use crate::harness::{Cluster, Session};

/// The `SET` statements that choose one way.
pub type Layout = Vec<String>;

pub fn layout(settings: &str) -> Layout {
    let settings = settings.split_whitespace();
    settings.map(|setting| format!("SET {setting}")).collect()
}

/// The defaults, then 1, 3 and 16 partitions with and without broadcast, in more tasks than slots.
pub fn matrix() -> Vec<Layout> {
    let mut layouts = vec![Layout::new()];
    for partitions in [1, 3, 16] {
        for broadcast in ["", "volley.broadcast_bytes=0"] {
            layouts.push(layout(&format!(
                "volley.small_query_bytes=0 volley.task_bytes=1
                 volley.shuffle_partitions={partitions} {broadcast}"
            )));
        }
    }
    layouts
}

impl Cluster {
    pub async fn session_with(&self, layout: &Layout) -> Session {
        let session = self.session().await;
        for statement in layout {
            session.run(statement).await;
        }
        session
    }

    /// A session for each layout of the [`matrix`], with hash joins and with sort-merge joins.
    pub async fn every_layout(&self) -> Vec<(String, Session)> {
        let mut sessions = Vec::new();
        for joins in ["", "datafusion.optimizer.prefer_hash_join=false"] {
            for division in matrix() {
                let layout = [division, layout(joins)].concat();
                sessions.push((format!("{layout:?}"), self.session_with(&layout).await));
            }
        }
        sessions
    }

    /// Checks each query's rows under [`Self::every_layout`].
    pub async fn check(&self, cases: &[(&str, &[&str])]) {
        for (layout, session) in self.every_layout().await {
            for (sql, expected) in cases {
                assert_eq!(session.rows(sql).await, *expected, "{sql} with {layout}");
            }
        }
    }
}
