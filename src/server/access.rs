//! Who may do what: the certificate, the tokens, the listeners, and the one check that every request passes.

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
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::api::READ_ONLY_HEADER;
use crate::config::Home;
use crate::link::{PROTOCOL, PROTOCOL_HEADER};
use crate::model::{Error, ErrorKind, Role};

const FOLDER: &str = "tls";
const HANDSHAKE: Duration = Duration::from_secs(10);
/// TCP connections that have not become an executor's link.
const CONNECTIONS: usize = 1024;

/// Who a request is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Principal {
    /// The core's own user, through the socket.
    Owner,
    Bearer(Role),
}

/// What a route needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Read,
    Change,
    Join,
}

impl Principal {
    pub fn may(self, permission: Permission) -> bool {
        matches!(
            (self, permission),
            (Self::Owner, _)
                | (Self::Bearer(Role::Operator), Permission::Read | Permission::Change)
                | (Self::Bearer(Role::Viewer), Permission::Read)
                | (Self::Bearer(Role::Executor), Permission::Join)
        )
    }
}

/// How a listener learns a request's principal.
#[derive(Clone)]
pub enum Auth {
    /// Only the owner can connect.
    Socket,
    Tokens(Arc<Vec<(Role, String)>>),
}

pub fn token_file(home: &Home, role: Role) -> PathBuf {
    home.state.join(FOLDER).join(format!("{role}.token"))
}

pub async fn authorise(
    State((auth, permission)): State<(Auth, Permission)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let principal = check_request(&auth, permission, request.headers())?;
    request.extensions_mut().insert(principal);
    Ok(next.run(request).await)
}

pub fn mismatch(theirs: &str) -> Error {
    Error::refused(format!(
        "version mismatch: the core (gpudeck {}) speaks protocol {PROTOCOL}, and this program {theirs}; use one build for both",
        env!("CARGO_PKG_VERSION")
    ))
}

fn check_request(auth: &Auth, permission: Permission, headers: &HeaderMap) -> Result<Principal, Error> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let forbidden = |why: String| Error::new(ErrorKind::Forbidden, why);
    let mut principal = Principal::Owner;
    if let Auth::Tokens(tokens) = auth {
        let given = header(AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        let matching = tokens.iter().find(|(_, token)| token.as_bytes().ct_eq(given.as_bytes()).into());
        principal = Principal::Bearer(matching.ok_or_else(|| forbidden("the token is missing or wrong".into()))?.0);
    }
    if header(READ_ONLY_HEADER).is_some() && principal.may(Permission::Read) {
        principal = Principal::Bearer(Role::Viewer);
    }
    if let (Principal::Bearer(role), false) = (principal, principal.may(permission)) {
        let what = match permission {
            Permission::Read => "read the state",
            Permission::Change => "change anything: it is read-only",
            Permission::Join => "join as an executor",
        };
        return Err(forbidden(format!("the {role} role may not {what}")));
    }
    if let Some(theirs) = header(PROTOCOL_HEADER).filter(|theirs| *theirs != PROTOCOL.to_string()) {
        return Err(mismatch(theirs));
    }
    Ok(principal)
}

/// The file's text, made first if it is missing.
fn read_or_create(path: &Path, make: impl FnOnce() -> Result<String, Error>) -> Result<String, Error> {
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
    pub auth: Auth,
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
        let key = read_or_create(&folder.join("key.pem"), || {
            Ok(rcgen::KeyPair::generate().map_err(Error::failed)?.serialize_pem())
        })?;
        names.extend(["localhost".into(), IpAddr::from([127, 0, 0, 1]).to_string()]);
        let certificate = read_or_create(&folder.join("certificate.pem"), || {
            let signed =
                rcgen::KeyPair::from_pem(&key).and_then(|key| rcgen::CertificateParams::new(names)?.self_signed(&key));
            Ok(signed.map_err(|error| broken(&error))?.pem())
        })?;
        let certificate = CertificateDer::from_pem_slice(certificate.as_bytes()).map_err(|error| broken(&error))?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|error| broken(&error))?;
        let new_token = || {
            let mut secret = [0; 32];
            getrandom::fill(&mut secret).map_err(Error::failed)?;
            Ok(format!("{}.{}\n", BASE64_URL_SAFE_NO_PAD.encode(secret), BASE64_URL_SAFE_NO_PAD.encode(&certificate)))
        };
        let mut tokens = Vec::new();
        for &role in Role::ALL {
            let token = read_or_create(&token_file(home, role), new_token)?.trim().to_owned();
            // An emptied file must not let in a request with no token.
            tokens.extend(token.contains('.').then_some((role, token)));
        }
        #[expect(deprecated, reason = "the process has one provider, which `main` installs")]
        let tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key);
        let acceptor = Arc::new(tls.map_err(|error| broken(&error))?).into();
        Ok(Self { listener, acceptor, auth: Auth::Tokens(tokens.into()), address })
    }

    pub async fn serve(mut self, router: Router) {
        let slots = Arc::new(Semaphore::new(CONNECTIONS));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (stream, _) = Listener::accept(&mut self.listener).await;
            let _ = stream.set_nodelay(true);
            // A viewer that vanished, or has stopped reading, gives up its slot.
            let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 120_000);
            let (handshake, router) = (tokio::time::timeout(HANDSHAKE, self.acceptor.accept(stream)), router.clone());
            tokio::spawn(async move {
                if let Ok(Ok(stream)) = handshake.await {
                    serve_http(stream, router, Some(HANDSHAKE * 3)).await;
                }
                drop(slot);
            });
        }
    }
}

/// `serve_run_client` gets the connections of `gpudeck run`, which speaks no HTTP.
pub async fn serve_socket<F: Future<Output = ()> + Send>(
    mut listener: UnixListener,
    router: Router,
    serve_run_client: impl FnOnce(BufReader<UnixStream>) -> F + Clone + Send + 'static,
) {
    let owner = rustix::process::geteuid().as_raw();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        // The socket's mode says the same, but some file systems ignore modes.
        if stream.peer_cred().is_ok_and(|peer| [owner, 0].contains(&peer.uid())) {
            let (mut stream, router) = (BufReader::new(stream), router.clone());
            let serve_run_client = serve_run_client.clone();
            tokio::spawn(async move {
                match stream.fill_buf().await {
                    // No HTTP request starts with a brace.
                    Ok([b'{', ..]) => serve_run_client(stream).await,
                    _ => serve_http(stream, router, None).await,
                }
            });
        }
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    idle: Option<Duration>,
) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(idle);
    // A client that hangs up is no fault of the core's.
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).with_upgrades().await;
}
