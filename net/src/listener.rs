//! A bound socket, opened before its server starts so that a port in use fails at once.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::{CONNECTION_WINDOW_BYTES, Error, MAX_FRAME_BYTES, STREAM_WINDOW_BYTES};

/// Probes of a quiet connection end it if the other machine has vanished.
const KEEPALIVE: Duration = Duration::from_secs(60);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Calls that may be cancelled before the server has seen them. At the default of 20, cancelling one
/// query's fetches could close a connection that other queries share.
const MAX_EARLY_RESETS: usize = 4096;

pub struct Listener {
    socket: Socket,
    url: String,
}

enum Socket {
    Tcp(TcpListener, SocketAddr, Option<TlsAcceptor>),
    Unix(UnixListener),
}

fn cannot_listen(address: impl ToString) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Listen {
        address: address.to_string(),
        cause,
    }
}

impl Listener {
    /// Binds `HOST:PORT`; port 0 picks a free one.
    pub async fn tcp(address: &str, tls: Option<TlsAcceptor>) -> Result<Self, Error> {
        let socket = TcpListener::bind(address).await;
        let socket = socket.map_err(cannot_listen(address))?;
        let bound = socket.local_addr().map_err(cannot_listen(address))?;
        Ok(Self {
            url: format!("{}://{bound}", scheme(tls.is_some())),
            socket: Socket::Tcp(socket, bound, tls),
        })
    }

    /// Binds a Unix socket, which only those who can enter its folder can reach.
    pub fn unix(path: &Path) -> Result<Self, Error> {
        Ok(Self {
            socket: Socket::Unix(UnixListener::bind(path).map_err(cannot_listen(path.display()))?),
            url: format!("unix://{}", path.display()),
        })
    }

    /// The bound address, as [`crate::endpoint`] takes it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The URL by which others reach it at `HOST:PORT`.
    pub fn url_at(&self, address: &str) -> String {
        format!("{}://{address}", scheme(self.has_tls()))
    }

    pub fn has_tls(&self) -> bool {
        matches!(self.socket, Socket::Tcp(_, _, Some(_)))
    }

    pub fn address(&self) -> Option<SocketAddr> {
        match self.socket {
            Socket::Tcp(_, address, _) => Some(address),
            Socket::Unix(_) => None,
        }
    }

    /// Serves gRPC until the future is dropped. It takes no HTTP/1, with which any web page could
    /// send statements to a scheduler on its visitor's machine.
    pub async fn serve(self, routes: Routes) -> Result<(), Error> {
        self.serve_with(Server::builder(), routes).await
    }

    pub(crate) async fn serve_pages(self, pages: axum::Router) -> Result<(), Error> {
        self.serve_with(Server::builder().accept_http1(true), pages.into())
            .await
    }

    async fn serve_with(self, server: Server, routes: Routes) -> Result<(), Error> {
        let server = server
            .http2_max_pending_accept_reset_streams(Some(MAX_EARLY_RESETS))
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .add_routes(routes);
        match self.socket {
            Socket::Tcp(socket, _, tls) => {
                let incoming = TcpIncoming::from(socket)
                    .with_nodelay(Some(true))
                    .with_keepalive(Some(KEEPALIVE));
                match tls {
                    Some(tls) => server.serve_with_incoming(encrypted(incoming, tls)).await,
                    None => server.serve_with_incoming(incoming).await,
                }
            }
            Socket::Unix(socket) => {
                let incoming = UnixListenerStream::new(socket);
                server.serve_with_incoming(incoming).await
            }
        }
        .map_err(Error::Serve)
    }
}

fn scheme(has_tls: bool) -> &'static str {
    if has_tls { "grpc+tls" } else { "grpc" }
}

/// The connections whose handshake succeeds. Handshakes overlap, so a silent caller holds up nobody.
fn encrypted(
    incoming: TcpIncoming,
    tls: TlsAcceptor,
) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let handshakes = incoming.map(move |connection| {
        let tls = tls.clone();
        async move { timeout(HANDSHAKE_TIMEOUT, tls.accept(connection?)).await? }
    });
    let outcomes = handshakes.buffer_unordered(usize::MAX);
    outcomes.filter_map(async |outcome: io::Result<_>| {
        let outcome = outcome.inspect_err(|error| tracing::debug!("no TLS handshake: {error}"));
        outcome.ok().map(Ok)
    })
}
