//! Tests of the `volley` binary, as users run it. They form one program, because each costs a link.
#![cfg(test)]

mod benchmarks;
mod catalog;
mod chaos;
mod command_line;
mod differential;
mod distribution;
mod errors;
mod fixture;
mod functions;
mod harness;
mod load;
mod memory;
mod observing;
mod parquet_files;
mod process;
mod recovery;
mod results;
mod rewrites;
