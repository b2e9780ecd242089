//! Calls to the API server, with the credentials and the proxy that `kubectl` would use.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use hyper::{Method, Request, Uri};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::config::cluster::KubernetesSettings;
use crate::manager::cluster::{CALL_LIMIT, tail};
use crate::model::Error;
use crate::model::text::{brief, with_causes};

/// A call sleeps through a `Retry-After` up to this long. During a longer one, calls fail unsent.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Failure {
    /// The HTTP status, if the API server answered.
    pub code: Option<u16>,
    pub message: String,
}

impl Failure {
    fn unanswered(why: impl std::fmt::Display) -> Self {
        Self { code: None, message: format!("cannot reach the Kubernetes API server: {why}") }
    }

    fn busy(retry_after: Duration) -> Self {
        let message = format!("the Kubernetes API server is busy; the next try is in {}", brief(retry_after));
        Self { code: Some(429), message }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::unanswered(causes.last().unwrap_or(&error))
    }
}

pub struct Client {
    runtime: Runtime,
    /// Fixed at the start, so that `kubectl config use-context` can't move the core to another cluster.
    /// `None` in a pod with no kubeconfig.
    context: Option<String>,
    namespace: String,
    /// Made at the first call, since that may run the kubeconfig's login program.
    connection: Option<kube::Client>,
    /// The end of the server's last `Retry-After`.
    retry_at: Instant,
}

impl Client {
    pub fn open(settings: &KubernetesSettings) -> Result<Self, Error> {
        // A login program blocks the thread that runs it, so a second thread keeps the time limits.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        let runtime = runtime.map_err(Error::failed)?;
        let context = settings.context.clone().or_else(|| Kubeconfig::read().ok()?.current_context);
        let config = runtime.block_on(read_config(context.clone())).map_err(|why| {
            Error::refused(format!(
                "manager=kubernetes found no cluster: {why}; check KUBECONFIG and kubernetes.context"
            ))
        })?;
        let namespace = settings.namespace.clone().unwrap_or(config.default_namespace);
        Ok(Self { runtime, context, namespace, connection: None, retry_at: Instant::now() })
    }

    /// `path` is within the namespace, as in `pods/NAME`.
    pub fn call<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Failure> {
        let url = format!("/api/v1/namespaces/{}/{path}", self.namespace);
        let body = body.map(Value::to_string).unwrap_or_default();
        let had_connection = self.connection.is_some();
        let answer = match self.send(&method, &url, &body) {
            // The credentials may have been replaced since they were read.
            Err(Failure { code: Some(401), .. }) if had_connection => self.send(&method, &url, &body),
            outcome => outcome,
        };
        serde_json::from_slice(&answer?).map_err(Failure::unanswered)
    }

    fn send(&mut self, method: &Method, url: &str, body: &str) -> Result<bytes::Bytes, Failure> {
        let wait = self.retry_at.saturating_duration_since(Instant::now());
        if wait > LONGEST_SLEEP {
            return Err(Failure::busy(wait));
        }
        std::thread::sleep(wait);

        let request = Request::builder().method(method).uri(url).header(CONTENT_TYPE, "application/json");
        let request = request.body(body.as_bytes().to_vec().into()).map_err(Failure::unanswered)?;
        let exchange = async {
            let connection = match self.connection.take() {
                Some(connection) => connection,
                None => connect(self.context.clone()).await?,
            };
            let (head, body) = connection.send(request).await?.into_parts();
            Ok::<_, Failure>((connection, head, body.collect_bytes().await?))
        };
        let outcome = self.runtime.block_on(async { tokio::time::timeout(CALL_LIMIT, exchange).await });
        let (connection, head, body) =
            outcome.map_err(|_| Failure::unanswered(format!("no answer in {}", brief(CALL_LIMIT))))??;
        // After a 401 or no answer, the next call reads the kubeconfig and runs its login program again.
        let code = head.status.as_u16();
        self.connection = (code != 401).then_some(connection);
        if head.status.is_success() {
            return Ok(body);
        }

        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
        let retry_after = Duration::from_secs(seconds.unwrap_or(u16::from(code == 429)).into());
        self.retry_at = Instant::now() + retry_after;
        if code == 429 {
            return Err(Failure::busy(retry_after));
        }
        let message = match serde_json::from_slice::<Status>(&body) {
            Ok(status) => status.message,
            Err(_) => format!("{} {}", head.status, tail(&String::from_utf8_lossy(&body))),
        };
        Err(Failure { code: Some(code), message })
    }
}

async fn connect(context: Option<String>) -> Result<kube::Client, Failure> {
    let config = read_config(context).await.map_err(Failure::unanswered)?;
    let connecting = tokio::task::spawn_blocking(|| kube::Client::try_from(config).map_err(Failure::from));
    connecting.await.map_err(Failure::unanswered)?
}

async fn read_config(context: Option<String>) -> Result<kube::Config, String> {
    let mut config = if context.is_some() {
        let options = KubeConfigOptions { context, ..Default::default() };
        kube::Config::from_kubeconfig(&options).await.map_err(|error| with_causes(&error))?
    } else {
        kube::Config::infer().await.map_err(|error| error.to_string())?
    };
    // The ledger decides when to try again.
    config.default_retry = false;

    let variable = |name: &str| {
        [name.to_uppercase(), name.into()].iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
    };
    let proxy = variable("https_proxy").unwrap_or_default();
    if config.proxy_url.is_some() && config.proxy_url == proxy.parse().ok() {
        config.proxy_url = proxy_for(&config.cluster_url, &proxy, &variable("no_proxy").unwrap_or_default());
    }
    Ok(config)
}

/// Adds the rules of `kubectl` that `kube` lacks: loopback is never proxied, a name in `NO_PROXY` covers its
/// subdomains, and a proxy with no scheme speaks HTTP.
fn proxy_for(server: &Uri, proxy: &str, no_proxy: &str) -> Option<Uri> {
    let host = server.host()?.trim_matches(['[', ']']).to_lowercase();
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let is_exempt = no_proxy.split(',').any(|name| host.ends_with(&format!(".{}", name.trim().to_lowercase())));
    if is_loopback || is_exempt {
        return None;
    }
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    format!("{scheme}{proxy}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_is_chosen_as_kubectl_chooses_it() {
        let proxy = |server| proxy_for(&Uri::from_static(server), "squid:3128", "a.org, Corp.Example");
        for direct in ["https://127.0.0.1:6443", "https://[::1]", "https://localhost", "https://k8s.corp.example"] {
            assert_eq!(proxy(direct), None, "{direct}");
        }
        assert_eq!(proxy("https://notcorp.example"), Some(Uri::from_static("http://squid:3128")));
    }
}
