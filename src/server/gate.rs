//! The gate that every request passes: who it is from, whether the route is open to them, and their quota.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use tokio::time::Instant;

use super::access::{PeerPid, Permission, Principal, Standing, forbidden};
use super::accounts::Accounts;
use super::quota::Quota;
use super::tokens::Tokens;
use crate::api::{READ_ONLY_HEADER, limits};
use crate::config::Sharing;
use crate::link::{PROTOCOL, PROTOCOL_HEADER};
use crate::model::{Code, Error, Role};

pub struct Gate {
    /// `None` on a private core.
    accounts: Option<Arc<Accounts>>,
    /// By uid. Those who have none share one.
    quotas: Mutex<HashMap<Option<u32>, Arc<Quota>>>,
}

/// What a listener knows of a connection.
#[derive(Clone)]
pub enum Origin {
    /// With the uid and the process that the kernel gives.
    Socket(u32, PeerPid),
    Tcp(Arc<Tokens>),
    /// The connection is served only so that it can be told why.
    Refused(Error),
}

/// For how long a request counts among those that its user has under way.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    UntilAnswered,
    /// For a route that mostly waits.
    UntilRead,
}

pub fn mismatch(theirs: &str) -> Error {
    Error::refused(format!(
        "version mismatch: the core (gpudeck {}) speaks protocol {PROTOCOL}, and this program {theirs}; use one build for both",
        env!("CARGO_PKG_VERSION")
    ))
}

impl Gate {
    pub fn new(sharing: Option<Sharing>) -> Arc<Self> {
        Arc::new(Self { accounts: sharing.map(Accounts::new), quotas: Mutex::default() })
    }

    /// The principal at the other end of the socket.
    pub async fn local(&self, uid: u32) -> Result<Principal, Error> {
        match &self.accounts {
            Some(accounts) => accounts.principal(uid).await.map(|principal| self.limited(principal)),
            // The socket's mode says the same, but some file systems ignore modes.
            None if [rustix::process::geteuid().as_raw(), 0].contains(&uid) => {
                Ok(Principal { standing: Standing::Owner, user: None, is_read_only: false, quota: None })
            }
            None => Err(forbidden("the core is another user's")),
        }
    }

    async fn bearer(&self, token: &str, tokens: &Tokens) -> Result<Principal, Error> {
        let wrong = || forbidden("the token is missing or wrong");
        match (&self.accounts, tokens.verify(token).await.ok_or_else(wrong)?) {
            (None, (role, None)) | (_, (role @ Role::Executor, None)) => Ok(Principal::bearer(role)),
            (None, (_, Some(_))) | (_, (Role::Executor, Some(_))) => Err(wrong()),
            (Some(_), (Role::Viewer, None)) => {
                Ok(Principal { standing: Standing::Guest, user: None, is_read_only: true, quota: None })
            }
            (Some(_), (Role::Operator, None)) => Err(forbidden(
                "on a shared core an operator's token names a user; root prints one with \
                 `gpudeck core token operator --user NAME`",
            )),
            (Some(accounts), (role, Some(user))) => {
                let account = accounts.principal(user.uid).await?;
                let standing = if account.is_admin() { Standing::Admin } else { account.standing };
                let is_same_account = account.user == Some(user);
                let principal = Principal { standing, is_read_only: role == Role::Viewer, ..account };
                if is_same_account { Ok(principal) } else { Err(wrong()) }
            }
        }
    }

    async fn principal(&self, origin: &Origin, headers: &HeaderMap) -> Result<Principal, Error> {
        let mut principal = match origin {
            Origin::Socket(uid, _) => self.local(*uid).await?,
            Origin::Tcp(tokens) => {
                let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
                self.limited(self.bearer(token.unwrap_or_default(), tokens).await?)
            }
            Origin::Refused(error) => return Err(error.clone()),
        };
        principal.is_read_only |= headers.contains_key(READ_ONLY_HEADER);
        Ok(principal)
    }

    fn limited(&self, principal: Principal) -> Principal {
        let is_limited =
            self.accounts.is_some() && ![Standing::Owner, Standing::Executor].contains(&principal.standing);
        let quota = is_limited.then(|| self.quota_of(principal.user.as_ref().map(|user| user.uid)));
        Principal { quota, ..principal }
    }

    pub fn quota_of(&self, uid: Option<u32>) -> Arc<Quota> {
        self.quotas.lock().unwrap_or_else(PoisonError::into_inner).entry(uid).or_default().clone()
    }
}

/// Gives a route's handler its `Principal` and a `PeerPid`.
pub async fn admit(
    State((permission, turn)): State<(Permission, Turn)>,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    let (mut head, body) = request.into_parts();
    let connection = head.extensions.remove::<(Arc<Gate>, Origin)>();
    let (gate, origin) = connection.ok_or_else(|| forbidden("the request came through no listener"))?;
    let principal = gate.principal(&origin, &head.headers).await?;
    principal.check_route(permission)?;
    let protocol = head.headers.get(PROTOCOL_HEADER).and_then(|value| value.to_str().ok());
    if let Some(theirs) = protocol.filter(|theirs| *theirs != PROTOCOL.to_string()) {
        return Err(mismatch(theirs));
    }
    let quota = principal.quota.clone();
    head.extensions.insert(principal);
    head.extensions.insert(if let Origin::Socket(_, pid) = origin { pid } else { PeerPid(None) });
    let Some(quota) = quota else { return Ok(next.run(Request::from_parts(head, body)).await) };

    let held = quota.turn().await;
    let body = read_within_limit(body, &quota).await?;
    let held = held.filter(|_| turn == Turn::UntilAnswered);
    // A client that hangs up must not get its turn back while its work goes on.
    let work = tokio::spawn(async move {
        let began = Instant::now();
        let response = next.run(Request::from_parts(head, body.into())).await;
        // A command's time is mostly the disk's.
        if (permission, turn) == (Permission::Read, Turn::UntilAnswered) {
            quota.charge_read(began, Instant::now());
        }
        (response, held)
    });
    let (response, held) = work.await.map_err(Error::failed)?;
    // An answer that the client doesn't read stays in memory, and so keeps its turn.
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().inspect(move |_| _ = held.as_ref()))))
}

/// Reads a body that is too large to its end, so that the client gets to hear why.
async fn read_within_limit(body: Body, quota: &Quota) -> Result<Vec<u8>, Error> {
    let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
    while size <= limits::REQUEST
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(Error::refused)?;
        size += chunk.len();
        if size <= limits::USER_REQUEST {
            bytes.extend(chunk);
        }
    }
    quota.pace(size).await;
    if size > limits::USER_REQUEST {
        let why = format!("a request to a shared core has at most {} bytes; split the job", limits::USER_REQUEST);
        return Err(Error::refused(why).with_code(Code::OverLimit));
    }
    Ok(bytes)
}
