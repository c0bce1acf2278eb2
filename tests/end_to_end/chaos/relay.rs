//! A TCP relay whose connections can be cut.

use std::net::SocketAddr;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub struct Relay {
    pub address: SocketAddr,
    /// Where it connects to.
    pub target: SocketAddr,
    cuts: mpsc::UnboundedSender<()>,
}

impl Relay {
    /// Without a `target`, it is the relay's own port on another loopback address, which is free.
    pub async fn start(target: Option<SocketAddr>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let target = target.unwrap_or(([127, 0, 0, 2], address.port()).into());
        let (cuts, mut requests) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    Ok((near, _)) = listener.accept() => drop(connections.spawn(pass(near, target))),
                    request = requests.recv() => match request {
                        Some(()) => connections.abort_all(),
                        None => return,
                    },
                }
            }
        });
        Self {
            address,
            target,
            cuts,
        }
    }

    /// Cuts those that are open. New ones work.
    pub fn cut(&self) {
        self.cuts.send(()).unwrap();
    }
}

async fn pass(mut near: TcpStream, target: SocketAddr) -> std::io::Result<(u64, u64)> {
    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    copy_bidirectional(&mut near, &mut far).await
}
