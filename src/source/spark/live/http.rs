//! HTTP to Spark. Redirects are followed here, so that credentials go only to the origin they were given for.

use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use reqwest::header::{AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;

use crate::model::{Error, ErrorKind};
use crate::source::{is_bad_certificate, root_cause};

const MOST_REDIRECTS: usize = 10;
const LARGEST_REPLY: usize = 256 << 20;
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A History Server reads the whole event log before its first answer.
const REPLY_TIME: Duration = Duration::from_secs(180);

/// The value of an `Authorization` header.
#[derive(Clone)]
pub struct Credentials(HeaderValue);

impl Credentials {
    /// From `USER:PASSWORD`.
    pub fn basic(login: &str) -> Result<Self, String> {
        if !login.contains(':') || login.contains(char::is_control) {
            return Err("it must hold USER:PASSWORD on one line".into());
        }
        Self::new(format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(login)))
    }

    pub fn bearer(token: &str) -> Result<Self, String> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("it must hold one token of ASCII letters, digits and signs, and nothing else".into());
        }
        Self::new(format!("Bearer {token}"))
    }

    fn new(text: String) -> Result<Self, String> {
        let mut value = HeaderValue::try_from(text).map_err(|error| error.to_string())?;
        value.set_sensitive(true);
        Ok(Self(value))
    }
}

#[derive(Clone)]
pub struct Http {
    client: Client,
    /// With no user or password in it.
    pub base: Url,
    credentials: Option<Credentials>,
    patience: Duration,
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// `base` with further segments, each kept as one segment whatever it holds. An empty one ends the path in `/`.
pub fn below<S: AsRef<str>>(base: &Url, segments: impl IntoIterator<Item = S>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

fn unanswered(url: &Url, error: &reqwest::Error) -> Error {
    let cause = root_cause(error);
    let hint = if is_bad_certificate(cause) { "; name its CA with --spark-ca" } else { "" };
    Error::unreachable(format!("no answer from {} ({cause}){hint}", url.origin().ascii_serialization()))
}

async fn body(mut response: Response) -> Result<Vec<u8>, Error> {
    let (url, mut body) = (response.url().clone(), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(|error| unanswered(&url, &error))? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_REPLY {
            return Err(Error::failed(format!("{url} sent more than {} MiB", LARGEST_REPLY >> 20)));
        }
    }
    Ok(body)
}

impl Http {
    /// A user and password in `base` serve where there are no other credentials.
    pub fn new(base: Url, credentials: Option<Credentials>, authorities: &[Certificate]) -> Result<Self, Error> {
        let mut builder = Client::builder()
            .user_agent(concat!("gpudeck/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIME)
            .tls_certs_merge(authorities.iter().cloned());
        if is_loopback(&base) {
            builder = builder.no_proxy();
        }
        let cannot = |error| Error::refused(format!("cannot set up HTTP: {}", crate::model::text::with_causes(&error)));
        let client = builder.build().map_err(cannot)?;
        // Building a request moves the user and password out of its URL and into a header.
        let request = client.get(base).build().map_err(cannot)?;
        let credentials = credentials.or_else(|| request.headers().get(AUTHORIZATION).cloned().map(Credentials));
        Ok(Self { client, base: request.url().clone(), credentials, patience: REPLY_TIME })
    }

    /// The same, giving up on a reply sooner.
    pub fn within(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    async fn send(&self, request: RequestBuilder, url: &Url, login: Option<&Credentials>) -> Result<Response, Error> {
        let request = login.into_iter().fold(request, |request, login| request.header(AUTHORIZATION, login.0.clone()));
        request.timeout(self.patience).send().await.map_err(|error| unanswered(url, &error))
    }

    /// `None` if there is no such page.
    pub async fn get(&self, asked: &Url) -> Result<Option<Vec<u8>>, Error> {
        let mut url = asked.clone();
        for _ in 0..=MOST_REDIRECTS {
            let login = self.credentials.as_ref().filter(|_| url.origin() == self.base.origin());
            let response = self.send(self.client.get(url.clone()), &url, login).await?;
            let next = response.headers().get(LOCATION).and_then(|place| url.join(place.to_str().ok()?).ok());
            match (response.status(), next) {
                (status, Some(next)) if status.is_redirection() => url = next,
                (status, _) if status.is_success() => return body(response).await.map(Some),
                (StatusCode::NOT_FOUND, _) => return Ok(None),
                (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
                    return Err(self.denied(&url, status));
                }
                (status, _) => return Err(Error::unreachable(format!("{asked} answered {status}"))),
            }
        }
        Err(Error::unreachable(format!("{asked} redirects more than {MOST_REDIRECTS} times")))
    }

    fn denied(&self, url: &Url, status: StatusCode) -> Error {
        let advice = match &self.credentials {
            _ if url.origin() != self.base.origin() => {
                "credentials go only to the origin named, so name this one in --spark"
            }
            None => "give credentials with --spark-basic-file or --spark-bearer-file",
            Some(_) => "check the credentials",
        };
        Error::new(ErrorKind::Forbidden, format!("{} answered {status}; {advice}", url.origin().ascii_serialization()))
    }

    pub async fn json<T: DeserializeOwned>(&self, url: &Url) -> Result<Option<T>, Error> {
        let parsed = self.get(url).await?.map(|body| serde_json::from_slice(&body)).transpose();
        parsed.map_err(|error| Error::unreachable(format!("{url} did not answer as Spark does ({error})")))
    }

    /// Follows no redirect.
    pub async fn post(&self, url: &Url, token: &Credentials) -> Result<(StatusCode, Vec<u8>), Error> {
        let response = self.send(self.client.post(url.clone()), url, Some(token)).await?;
        Ok((response.status(), body(response).await?))
    }
}
