//! Who may do what: the certificate, the tokens, the listeners, and the one gate that every request passes.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;
use axum::serve::Listener;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::{Handle, callers};
use crate::api::READ_ONLY_HEADER;
use crate::channel;
use crate::config::Home;
use crate::link::{PROTOCOL, PROTOCOL_HEADER};
use crate::model::{Error, ErrorKind, Role};

const FOLDER: &str = "tls";
const HANDSHAKE: Duration = Duration::from_secs(10);
/// TCP connections that have not become an executor's link.
const CONNECTIONS: usize = 1024;

/// Who a request is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    /// The core's own user, through the socket.
    Owner,
    Bearer(Role),
}

/// What a route needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Read,
    Change,
    Join,
}

impl Who {
    pub fn may(self, need: Need) -> bool {
        matches!(
            (self, need),
            (Self::Owner, _)
                | (Self::Bearer(Role::Operator), Need::Read | Need::Change)
                | (Self::Bearer(Role::Viewer), Need::Read)
                | (Self::Bearer(Role::Executor), Need::Join)
        )
    }
}

/// How a listener's requests are told apart: on the socket there is only the owner.
#[derive(Clone)]
pub struct Door(pub Option<Arc<Vec<(Role, String)>>>);

pub fn token_file(home: &Home, role: Role) -> PathBuf {
    home.state.join(FOLDER).join(format!("{role}.token"))
}

pub async fn gate(
    State((door, need)): State<(Door, Need)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let who = admit(&door, need, request.headers())?;
    request.extensions_mut().insert(who);
    Ok(next.run(request).await)
}

pub fn mismatch(theirs: &str) -> Error {
    Error::refused(format!(
        "version mismatch: the core (gpudeck {}) speaks protocol {PROTOCOL}, and this program {theirs}; use one build for both",
        env!("CARGO_PKG_VERSION")
    ))
}

fn admit(door: &Door, need: Need, headers: &HeaderMap) -> Result<Who, Error> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let forbidden = |why: String| Error::new(ErrorKind::Forbidden, why);
    let mut who = Who::Owner;
    if let Some(tokens) = &door.0 {
        let given = header(AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        let matching = tokens.iter().find(|(_, token)| token.as_bytes().ct_eq(given.as_bytes()).into());
        who = Who::Bearer(matching.ok_or_else(|| forbidden("the token is missing or wrong".into()))?.0);
    }
    if header(READ_ONLY_HEADER).is_some() && who.may(Need::Read) {
        who = Who::Bearer(Role::Viewer);
    }
    if let (Who::Bearer(role), false) = (who, who.may(need)) {
        let what = match need {
            Need::Read => "read the state",
            Need::Change => "change anything: it is read-only",
            Need::Join => "join as an executor",
        };
        return Err(forbidden(format!("the {role} role may not {what}")));
    }
    if let Some(theirs) = header(PROTOCOL_HEADER).filter(|theirs| *theirs != PROTOCOL.to_string()) {
        return Err(mismatch(theirs));
    }
    Ok(who)
}

/// The file's text, made first if it is missing.
fn kept(path: &Path, make: impl FnOnce() -> Result<String, Error>) -> Result<String, Error> {
    let unusable = |error: std::io::Error| Error::refused(format!("cannot use {}: {error}", path.display()));
    if !path.try_exists().map_err(unusable)? {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(unusable)?;
        file.write_all(make()?.as_bytes()).and_then(|()| file.as_file().sync_all()).map_err(unusable)?;
        file.persist(path).map_err(|failed| unusable(failed.error))?;
    }
    std::fs::read_to_string(path).map_err(unusable)
}

pub struct Tcp {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    pub door: Door,
    pub address: SocketAddr,
}

impl Tcp {
    /// Makes the certificate and the tokens on first use. `names` are for clients that check them.
    pub async fn bind(home: &Home, address: &str, mut names: Vec<String>) -> Result<Self, Error> {
        let refused =
            |error: std::io::Error| Error::refused(format!("cannot listen on {address} (core.listen): {error}"));
        let listener = TcpListener::bind(address).await.map_err(refused)?;
        let (address, folder) = (listener.local_addr().map_err(refused)?, home.private(FOLDER)?);
        let broken = |error: &dyn std::fmt::Display| {
            Error::refused(format!("{}: {error}; remove that folder for new keys", folder.display()))
        };
        let key =
            kept(&folder.join("key.pem"), || Ok(rcgen::KeyPair::generate().map_err(Error::failed)?.serialize_pem()))?;
        names.extend(["localhost".into(), IpAddr::from([127, 0, 0, 1]).to_string()]);
        let certificate = kept(&folder.join("certificate.pem"), || {
            let signed =
                rcgen::KeyPair::from_pem(&key).and_then(|key| rcgen::CertificateParams::new(names)?.self_signed(&key));
            Ok(signed.map_err(|error| broken(&error))?.pem())
        })?;
        let certificate = CertificateDer::from_pem_slice(certificate.as_bytes()).map_err(|error| broken(&error))?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|error| broken(&error))?;
        let mint = || {
            let mut secret = [0; 32];
            getrandom::fill(&mut secret).map_err(Error::failed)?;
            Ok(format!("{}.{}\n", BASE64_URL_SAFE_NO_PAD.encode(secret), BASE64_URL_SAFE_NO_PAD.encode(&certificate)))
        };
        let mut tokens = Vec::new();
        for &role in Role::ALL {
            let token = kept(&token_file(home, role), mint)?.trim().to_owned();
            // An emptied file must not let in a request with no token.
            tokens.extend(token.contains('.').then_some((role, token)));
        }
        #[expect(deprecated, reason = "the process has one provider, which `main` installs")]
        let tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key);
        let acceptor = Arc::new(tls.map_err(|error| broken(&error))?).into();
        Ok(Self { listener, acceptor, door: Door(Some(tokens.into())), address })
    }

    pub async fn serve(mut self, router: Router) {
        let places = Arc::new(Semaphore::new(CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let (stream, _) = Listener::accept(&mut self.listener).await;
            let _ = stream.set_nodelay(true);
            // A viewer that vanished, or has stopped reading, gives up its place.
            let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 120_000);
            let (handshake, router) = (tokio::time::timeout(HANDSHAKE, self.acceptor.accept(stream)), router.clone());
            tokio::spawn(async move {
                if let Ok(Ok(stream)) = handshake.await {
                    converse(stream, router, Some(HANDSHAKE * 3)).await;
                }
                drop(place);
            });
        }
    }
}

pub async fn serve_socket(mut listener: UnixListener, router: Router, handle: Handle) {
    let owner = rustix::process::geteuid().as_raw();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        // The socket's mode says the same, but some file systems ignore modes.
        if stream.peer_cred().is_ok_and(|peer| [owner, 0].contains(&peer.uid())) {
            let (mut stream, router, handle) = (BufReader::new(stream), router.clone(), handle.clone());
            tokio::spawn(async move {
                match stream.fill_buf().await {
                    // No HTTP request starts so: it is the `Call` of a `gpudeck run`.
                    Ok([b'{', ..]) => callers::serve(handle, channel::open(stream)).await,
                    _ => converse(stream, router, None).await,
                }
            });
        }
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    idle: Option<Duration>,
) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(idle);
    // A client that hangs up is no fault of the core's.
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).with_upgrades().await;
}
