//! Accepting connections, on the socket and over TLS.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::access::PeerPid;
use super::driver::{Handle, Setup};
use super::gate::{Gate, Origin};
use super::links::{self, RunClient};
use super::tokens::Tokens;
use crate::channel;
use crate::config::Home;
use crate::model::Error;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// TCP connections that have not become an executor's link.
const CONNECTIONS: usize = 1024;

/// All that a listener hands its connections to.
#[derive(Clone)]
pub struct Server {
    pub router: Router,
    pub gate: Arc<Gate>,
    pub handle: Handle,
    pub setup: Arc<Setup>,
}

pub struct Tcp {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    tokens: Arc<Tokens>,
    pub address: SocketAddr,
}

impl Tcp {
    /// `names` go into a new certificate, for clients that check them.
    pub async fn bind(home: &Home, address: &str, mut names: Vec<String>) -> Result<Self, Error> {
        let refused =
            |error: std::io::Error| Error::refused(format!("cannot listen on {address} (core.listen): {error}"));
        let listener = TcpListener::bind(address).await.map_err(refused)?;
        let address = listener.local_addr().map_err(refused)?;
        names.extend(["localhost".into(), IpAddr::from([127, 0, 0, 1]).to_string()]);
        let (tokens, tls) = Tokens::load(home, names)?;
        Ok(Self { listener, acceptor: Arc::new(tls).into(), tokens: tokens.into(), address })
    }

    pub async fn serve(mut self, server: Server) {
        let slots = Arc::new(Semaphore::new(CONNECTIONS));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (stream, _) = Listener::accept(&mut self.listener).await;
            let _ = stream.set_nodelay(true);
            // A viewer that vanished, or has stopped reading, gives up its slot.
            let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 120_000);
            let handshake = timeout(HANDSHAKE, self.acceptor.accept(stream));
            let (server, origin) = (server.clone(), Origin::Tcp(self.tokens.clone()));
            tokio::spawn(async move {
                if let Ok(Ok(stream)) = handshake.await {
                    server.serve_http(stream, origin, Some(HANDSHAKE * 3)).await;
                }
                drop(slot);
            });
        }
    }
}

impl Server {
    pub async fn serve_socket(self, mut listener: UnixListener) {
        loop {
            let (stream, _) = Listener::accept(&mut listener).await;
            tokio::spawn(self.clone().serve_local(stream));
        }
    }

    async fn serve_local(self, stream: UnixStream) {
        let Ok(peer) = stream.peer_cred() else { return };
        let principal = self.gate.local(peer.uid()).await;
        let quota = match &principal {
            Ok(principal) => principal.quota.clone(),
            // One user's containers may have thousands of uids, none with an account.
            Err(_) => Some(self.gate.quota_of(None)),
        };
        let connection = quota.as_ref().map(|quota| quota.connection()).transpose();
        let mut stream = BufReader::new(stream);
        match (principal, connection) {
            (Ok(principal), Ok(_connection)) => match is_run_client(&mut stream).await {
                true => {
                    let client = RunClient { principal, pid: peer.pid() };
                    links::serve_client(self.handle, self.setup, client, channel::open(stream)).await;
                }
                false => self.serve_http(stream, Origin::Socket(peer.uid(), PeerPid(peer.pid())), None).await,
            },
            (Err(error), _) | (_, Err(error)) => {
                let Some(_refusal) = quota.and_then(|quota| quota.refusal()) else { return };
                let refuse = async {
                    match is_run_client(&mut stream).await {
                        true => links::refuse_client(error, channel::open(stream)).await,
                        false => self.serve_http(stream, Origin::Refused(error), None).await,
                    }
                };
                let _ = timeout(HANDSHAKE, refuse).await;
            }
        }
    }

    async fn serve_http(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        origin: Origin,
        idle: Option<Duration>,
    ) {
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(idle).keep_alive(!matches!(origin, Origin::Refused(_)));
        let (router, connection) = (TowerToHyperService::new(self.router), (self.gate, origin));
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(connection.clone());
            router.call(request)
        });
        // A client that hangs up is no fault of the core's.
        let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
    }
}

/// `gpudeck run` speaks no HTTP, and no HTTP request starts with a brace.
async fn is_run_client(stream: &mut BufReader<UnixStream>) -> bool {
    matches!(stream.fill_buf().await, Ok([b'{', ..]))
}
