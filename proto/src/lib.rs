//! The messages between schedulers and executors, generated from `volley.proto`.

tonic::include_proto!("volley");

pub type QueryId = u64;
pub type StageId = u32;
pub type ExecutorId = u64;
