//! The commands that run until they are stopped.

pub mod cluster;
pub mod executor;
pub mod scheduler;
mod stop;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use volley_net::Listener;

/// The bound ports of a scheduler or an executor.
struct Sockets {
    grpc: Listener,
    http: Option<TcpListener>,
    /// Both addresses with their real ports, the first one unlabelled.
    addresses: String,
}

impl Sockets {
    async fn bind(grpc: &str, http: Option<&str>) -> Result<Self> {
        let grpc = Listener::tcp(grpc).await?;
        let mut addresses = grpc.url().to_owned();
        let bound = addresses.trim_start_matches("grpc://").parse();
        warn_if_exposed(bound.context("cannot read the bound address")?);

        let http = match http {
            Some(address) => Some(volley_net::bind_tcp(address).await?),
            None => None,
        };
        if let Some(socket) = &http {
            let bound = socket.local_addr()?;
            warn_if_exposed(bound);
            addresses += &format!("  HTTP: http://{bound}");
        }
        Ok(Self {
            grpc,
            http,
            addresses,
        })
    }
}

fn warn_if_exposed(address: SocketAddr) {
    if !address.ip().is_loopback() {
        tracing::warn!("{address} is open beyond this machine, and there is no authentication");
    }
}
