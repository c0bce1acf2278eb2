//! What Linux says of a server's process, and signals to it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Server, program, volley};

/// The binary, for [`Server::fill_disk`]: it ignores the signal that a file size limit would send.
pub fn volley_on_a_small_disk() -> Command {
    let mut shell = program("/bin/sh");
    shell
        .args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#])
        .arg(volley().get_program());
    shell
}

impl Server {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// From here on, each of its writes to a file fails.
    pub fn fill_disk(&self) {
        let limit = [format!("--pid={}", self.0.id()), "--fsize=0".to_owned()];
        assert!(
            Command::new("prlimit")
                .args(limit)
                .status()
                .unwrap()
                .success()
        );
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0.id())).unwrap()
    }

    /// `RssAnon` is the memory that it holds, without its code.
    pub fn mebibytes(&self, field: &str) -> u64 {
        let status = self.read("status");
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
            / 1024
    }

    /// Whether a thread that runs tasks is on a core, or waits for one.
    pub fn is_computing(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap();
        let mut states = threads.flat_map(|it| fs::read_to_string(it.unwrap().path().join("stat")));
        states.any(|state| state.contains("(compute) R"))
    }

    /// Its open files and sockets: a path that leads to each, and what it is.
    pub fn descriptors(&self) -> Vec<(PathBuf, PathBuf)> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.0.id())).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        paths
            .filter_map(|path| Some((path.clone(), fs::read_link(path).ok()?)))
            .collect()
    }
}
