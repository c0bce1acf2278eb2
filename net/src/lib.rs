//! How Volley's processes reach each other: addresses, tuned gRPC connections, health endpoints.

pub mod health;
mod listener;
mod peers;

use std::time::Duration;

use tonic::transport::{Endpoint, Server};

pub use listener::{Listener, bind_tcp};
pub use peers::Peers;

/// gRPC's own ceiling. Senders keep batches small, but one value may be of any size.
pub const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

/// How far a sender may run ahead of the reader of one stream.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// HTTP/2's largest window, so that a stream nobody reads cannot stall its neighbours.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
/// Whole batches fit a frame; the default of 16 KiB costs a system call for each.
const MAX_FRAME_BYTES: u32 = 4 << 20;

/// Calls that may be cancelled before the server has seen them. At the default of 20, cancelling one
/// query's fetches could close a connection that other queries share.
const MAX_EARLY_RESETS: usize = 4096;
/// gRPC carries a status in a header, and clients refuse headers past 8 KiB.
const MAX_STATUS_BYTES: usize = 2000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not an address; write it as grpc://HOST:PORT")]
    Address(String),
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        address: String,
        cause: std::io::Error,
    },
    #[error("the server stopped: {}", root_cause(.0))]
    Serve(tonic::transport::Error),
}

/// The endpoint for `grpc://HOST:PORT`, or for `unix://PATH`, which the embedded engine uses.
pub fn endpoint(url: &str) -> Result<Endpoint, Error> {
    let invalid = || Error::Address(url.to_owned());
    let parsed = url::Url::parse(url).map_err(|_| invalid())?;
    let target = match (parsed.scheme(), parsed.host_str(), parsed.port()) {
        ("unix", _, _) => url.to_owned(),
        ("grpc" | "grpc+tcp", Some(host), Some(port)) => format!("http://{host}:{port}"),
        _ => return Err(invalid()),
    };
    Ok(Endpoint::from_shared(target)
        .map_err(|_| invalid())?
        .connect_timeout(Duration::from_secs(5))
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        // Pings turn a frozen peer into an error.
        .http2_keep_alive_interval(Duration::from_secs(2))
        .keep_alive_timeout(Duration::from_secs(8)))
}

/// A gRPC server tuned like [`endpoint`].
pub fn server() -> Server {
    Server::builder()
        .http2_max_pending_accept_reset_streams(Some(MAX_EARLY_RESETS))
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
}

/// The innermost error's text: transport errors say only "transport error" themselves.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

/// What went wrong in a call: the peer's message, or the transport's cause.
pub fn status_cause(status: &tonic::Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().to_owned(), root_cause)
}

/// As much of `message` as a status can carry.
pub fn shortened(message: &str) -> String {
    match &message[..message.floor_char_boundary(MAX_STATUS_BYTES)] {
        start if start.len() < message.len() => format!("{start}..."),
        whole => whole.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_need_a_known_scheme_and_a_port() {
        assert_eq!(endpoint("grpc://[::1]:7").unwrap().uri(), "http://[::1]:7/");
        for url in ["localhost:7", "grpc://localhost", "ftp://localhost:7", ""] {
            assert!(matches!(endpoint(url), Err(Error::Address(_))), "{url}");
        }
    }
}
