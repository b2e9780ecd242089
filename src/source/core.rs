//! The client of a core's HTTP API, over its Unix socket or over TLS.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use percent_encoding::percent_decode_str;
use reqwest::header::{CONNECTION, UPGRADE};
use reqwest::{Certificate, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::io::StreamReader;

use super::{Answer, Source, is_bad_certificate, root_cause};
use crate::api::{
    COMPLETE_HEADER, Command, Details, Frame, INCOMPLETE_HEADER, LogChunk, LogQuery, OFFSET_HEADER, READ_ONLY_HEADER,
    Reply, Selection, SettingView, Snapshot, Status, Timeline, TimelineQuery, limits,
};
use crate::channel::{self, Inbox, Outbox};
use crate::config::{Home, SocketPath, Sources, sharing};
use crate::link::{FromExecutor, PROTOCOL, PROTOCOL_HEADER, ToExecutor};
use crate::model::{Code, Error, ErrorKind};

/// A core answers, or sends a frame, far sooner than this.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const RECONNECT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    /// Where the core should be, for messages.
    place: String,
    token: Option<String>,
    read_only: bool,
    /// For a core on this host.
    local: Option<Arc<(Home, SocketPath)>>,
}

fn no_core(message: String) -> Error {
    Error::unreachable(message).with_code(Code::NoCore)
}

fn not_running(home: &Home) -> Error {
    let place = home.state.display();
    no_core(match sharing::is_shared(&Sources::default(), home) {
        true => format!("the shared core in {place} is not running; root starts it with `gpudeck core start`"),
        false => format!("no core is running in {place}; `gpudeck core start` starts one"),
    })
}

fn builder() -> ClientBuilder {
    reqwest::Client::builder()
        .no_proxy()
        .no_gzip()
        .redirect(reqwest::redirect::Policy::none())
        .read_timeout(READ_TIMEOUT)
}

impl Client {
    pub fn local(home: &Home) -> Result<Self, Error> {
        let place = format!("in {}", home.state.display());
        let socket = home.socket().map_err(|_| not_running(home))?;
        // With no roots to load, the client is built at once.
        let http = builder().unix_socket(socket.path.clone()).tls_certs_only([]).build().map_err(Error::failed)?;
        let base = Url::parse("http://core").map_err(Error::failed)?;
        Ok(Self { http, base, place, token: None, read_only: false, local: Some((home.clone(), socket).into()) })
    }

    /// A token is a secret, a dot, and the core's certificate, which is the only one trusted.
    pub fn remote(url: &str, token: &str) -> Result<Self, Error> {
        let spelt = if url.contains("://") { url.to_owned() } else { format!("https://{url}") };
        let base = Url::parse(&spelt).ok().filter(|url| url.scheme() == "https").ok_or_else(|| {
            Error::refused(format!(
                "{url:?} is not a core's address, which is like https://host:7180; `gpudeck core status` shows it"
            ))
        })?;
        let bad_token =
            || Error::new(ErrorKind::Forbidden, "that is not a whole token; `gpudeck core token ROLE` prints one");
        let (_, certificate) = token.trim().split_once('.').ok_or_else(bad_token)?;
        let certificate = BASE64_URL_SAFE_NO_PAD.decode(certificate).map_err(|_| bad_token())?;
        let certificate = Certificate::from_der(&certificate).map_err(|_| bad_token())?;
        // Only this core has the certificate's key, so by what name it is reached doesn't matter.
        let pinned = builder().tls_certs_only([certificate]).tls_danger_accept_invalid_hostnames(true);
        let http = pinned.connect_timeout(Duration::from_secs(10)).build().map_err(|_| bad_token())?;
        Ok(Self {
            http,
            base,
            place: format!("at {spelt}"),
            token: Some(token.trim().into()),
            read_only: false,
            local: None,
        })
    }

    /// The core then refuses every change from this client.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    fn request(&self, method: Method, route: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(route);
        }
        let request = self.http.request(method, url).header(PROTOCOL_HEADER, PROTOCOL);
        let request = if self.read_only { request.header(READ_ONLY_HEADER, "true") } else { request };
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    fn error(&self, error: reqwest::Error) -> Error {
        let (place, cause) = (&self.place, root_cause(&error));
        let denied = cause.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::PermissionDenied);
        match (error.is_connect(), self.local.as_deref()) {
            (true, None) if is_bad_certificate(cause) => {
                Error::new(ErrorKind::Forbidden, format!("the token is not from the core {place} ({cause})"))
            }
            (true, None) => no_core(format!("no core answers {place}: {cause}")),
            (true, Some(_)) if denied => Error::unreachable(format!("the core {place} is another user's")),
            (true, Some((home, _))) => not_running(home),
            (false, _) => {
                Error::unreachable(format!("the core {place} did not answer: {cause}")).with_code(Code::NoAnswer)
            }
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = request.send().await.map_err(|error| self.error(error))?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        Err(response
            .json()
            .await
            .unwrap_or_else(|_| Error::unreachable(format!("what answers {} is not a core: {status}", self.place))))
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        self.send(request).await?.json().await.map_err(|error| self.error(error))
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &[&str], query: &impl Serialize) -> Result<T, Error> {
        self.json(self.request(Method::GET, route).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T, Error> {
        let body = serde_json::to_vec(body).map_err(Error::refused)?;
        if body.len() > limits::REQUEST {
            return Err(Error::refused(format!(
                "the request is {} bytes, above the limit of {}",
                body.len(),
                limits::REQUEST
            )));
        }
        self.json(self.request(Method::POST, &[route]).body(body)).await
    }

    pub async fn status(&self) -> Result<Status, Error> {
        self.get(&["status"], &()).await
    }

    /// Opens an executor's conversation with the core.
    pub async fn link(&self) -> Result<(Inbox<ToExecutor>, Outbox<FromExecutor>), Error> {
        let request = self.request(Method::GET, &["executor"]).header(CONNECTION, "upgrade").header(UPGRADE, "gpudeck");
        Ok(channel::open(self.send(request).await?.upgrade().await.map_err(|error| self.error(error))?))
    }

    async fn next_frame(&self, frames: &mut Option<Inbox<Frame>>, selection: &Selection) -> Result<Frame, Error> {
        let frames = match frames {
            Some(frames) => frames,
            None => {
                let body = self.send(self.request(Method::GET, &["watch"]).query(selection)).await?.bytes_stream();
                frames.insert(Inbox::new(StreamReader::new(body.map_err(io::Error::other).boxed()), usize::MAX))
            }
        };
        frames.receive().await.map_err(|_| Error::unreachable(format!("lost contact with the core {}", self.place)))
    }
}

impl Source for Client {
    fn snapshot(&self, selection: Selection) -> Answer<'_, Snapshot> {
        async move { self.get(&["snapshot"], &selection).await }.boxed()
    }

    fn watch(&self, selection: Selection) -> BoxStream<'static, Result<Frame, Error>> {
        let step = |(client, selection, mut frames, failed): (Self, Selection, Option<Inbox<Frame>>, bool)| async move {
            if failed {
                frames = None;
                tokio::time::sleep(RECONNECT).await;
            }
            let frame = client.next_frame(&mut frames, &selection).await;
            let failed = frame.is_err();
            Some((frame, (client, selection, frames, failed)))
        };
        stream::unfold((self.clone(), selection, None, false), step).boxed()
    }

    fn act(&self, command: Command) -> Answer<'_, Reply> {
        async move { self.post("commands", &command).await }.boxed()
    }

    fn details(&self, id: String) -> Answer<'_, Details> {
        async move { self.get(&["details", &id], &()).await }.boxed()
    }

    fn log(&self, query: LogQuery) -> Answer<'_, LogChunk> {
        let read = async move {
            let response = self.send(self.request(Method::GET, &["log"]).query(&query)).await?;
            let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
            let offset = header(OFFSET_HEADER).and_then(|offset| offset.parse().ok()).unwrap_or_default();
            let complete = header(COMPLETE_HEADER) == Some("true");
            let incomplete = header(INCOMPLETE_HEADER).map(|why| percent_decode_str(why).decode_utf8_lossy().into());
            let bytes = response.bytes().await.map_err(|error| self.error(error))?.into();
            Ok(LogChunk { offset, bytes, complete, incomplete })
        };
        read.boxed()
    }

    fn timeline(&self, query: TimelineQuery) -> Answer<'_, Timeline> {
        async move { self.get(&["timeline"], &query).await }.boxed()
    }

    fn settings(&self) -> Answer<'_, Vec<SettingView>> {
        self.get(&["settings"], &()).boxed()
    }
}
