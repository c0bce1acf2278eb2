//! Tests of the `volley` binary, as users run it. They form one program, because each costs a link.
#![cfg(test)]

mod benchmarks;
mod catalog;
mod command_line;
mod differential;
mod distribution;
mod errors;
mod fixture;
mod harness;
mod observing;
mod parquet_files;
mod recovery;
mod results;
mod rewrites;
