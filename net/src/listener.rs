//! A bound socket, opened before its server starts so that a port in use fails at once.

use std::path::Path;
use std::time::Duration;

use tokio::net::{TcpListener, UnixListener};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::{Router, TcpIncoming};

use crate::Error;

/// Probes of a quiet connection end it if the other machine has vanished.
const KEEPALIVE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    url: String,
}

#[derive(Debug)]
enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

fn cannot_listen(address: impl ToString) -> impl FnOnce(std::io::Error) -> Error {
    move |cause| Error::Listen {
        address: address.to_string(),
        cause,
    }
}

/// Binds `HOST:PORT`; port 0 picks a free one.
pub async fn bind_tcp(address: &str) -> Result<TcpListener, Error> {
    TcpListener::bind(address)
        .await
        .map_err(cannot_listen(address))
}

impl Listener {
    /// Binds `HOST:PORT`; port 0 picks a free one.
    pub async fn tcp(address: &str) -> Result<Self, Error> {
        let socket = bind_tcp(address).await?;
        let bound = socket.local_addr().map_err(cannot_listen(address))?;
        Ok(Self {
            socket: Socket::Tcp(socket),
            url: format!("grpc://{bound}"),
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

    /// Serves `router` until the future is dropped.
    pub async fn serve(self, router: Router) -> Result<(), Error> {
        match self.socket {
            Socket::Tcp(socket) => {
                let incoming = TcpIncoming::from(socket)
                    .with_nodelay(Some(true))
                    .with_keepalive(Some(KEEPALIVE));
                router.serve_with_incoming(incoming).await
            }
            Socket::Unix(socket) => {
                let incoming = UnixListenerStream::new(socket);
                router.serve_with_incoming(incoming).await
            }
        }
        .map_err(Error::Serve)
    }
}
