//! Executors as Kubernetes pods.
//!
//! Each pod owns a Secret with the token, so Kubernetes removes the two together, and the core
//! needs no right to read, change or delete any Secret.

mod manifest;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::config::KubeConfigOptions;
use kube::{Api, Client};
use tokio::runtime::Runtime;

use super::CALL_LIMIT;
use crate::config::Config;
use crate::manager::{AllocationReport, AllocationState, AskError, Context, Manager};
use crate::model::text::{brief, with_causes};
use crate::model::{Error, ExecutorId, Promise, Shape};
use manifest::Manifests;

pub struct Kubernetes {
    runtime: Runtime,
    access: kube::Config,
    /// Made at the first call, since that may run the kubeconfig's login program.
    client: Option<Client>,
    manifests: Manifests,
    /// The UID of each pod that is known to exist.
    uids: BTreeMap<ExecutorId, String>,
    /// The pods that are known to have their Secret.
    secured: BTreeSet<ExecutorId>,
}

struct Failure {
    /// The HTTP status, if the API server answered.
    code: Option<u16>,
    message: String,
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: Some(status.code), message: status.message },
            other => {
                let cause = std::iter::successors(Some(&other as &dyn std::error::Error), |error| error.source());
                Self::unanswered(cause.last().unwrap_or(&other))
            }
        }
    }
}

impl Failure {
    fn unanswered(why: impl std::fmt::Display) -> Self {
        Self { code: None, message: format!("cannot reach the Kubernetes API server: {why}") }
    }
}

impl Kubernetes {
    pub fn open(config: &Config, context: Context) -> Result<Self, Error> {
        let manifests = Manifests::new(config, context)?;
        // A login program blocks the thread that runs it, so a second one keeps the time limits.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        let runtime = runtime.map_err(Error::failed)?;
        let settings = &config.cluster.kubernetes;
        let found = runtime.block_on(async {
            if settings.context.is_none() {
                return kube::Config::infer().await.map_err(|error| error.to_string());
            }
            let options = KubeConfigOptions { context: settings.context.clone(), ..Default::default() };
            kube::Config::from_kubeconfig(&options).await.map_err(|error| with_causes(&error))
        });
        let mut access = found.map_err(|why| {
            Error::refused(format!(
                "manager=kubernetes found no cluster: {why}; check KUBECONFIG and kubernetes.context"
            ))
        })?;
        // The ledger decides when to try again.
        access.default_retry = false;
        if let Some(namespace) = &settings.namespace {
            access.default_namespace.clone_from(namespace);
        }
        Ok(Self { runtime, access, client: None, manifests, uids: BTreeMap::new(), secured: BTreeSet::new() })
    }

    fn call<T>(&mut self, work: impl AsyncFnOnce(Client) -> kube::Result<T>) -> Result<T, Failure> {
        let Self { runtime, access, client, .. } = self;
        let attempt = async {
            let ready = match client {
                Some(ready) => ready,
                None => {
                    let access = access.clone();
                    let made = tokio::task::spawn_blocking(|| Client::try_from(access).map_err(Failure::from));
                    client.insert(made.await.map_err(Failure::unanswered)??)
                }
            };
            Ok(work(ready.clone()).await?)
        };
        let outcome = runtime.block_on(async { tokio::time::timeout(CALL_LIMIT, attempt).await });
        let outcome =
            outcome.unwrap_or_else(|_| Err(Failure::unanswered(format!("no answer in {}", brief(CALL_LIMIT)))));
        if outcome.as_ref().is_err_and(|failure| matches!(failure.code, None | Some(401))) {
            // A client certificate from a login program is renewed only with a new client.
            self.client = None;
        }
        outcome
    }

    fn list(&mut self) -> Result<Vec<(ExecutorId, Pod)>, String> {
        let ours = ListParams::default().labels(&self.manifests.selector());
        let listed = self.call(async |client| Api::<Pod>::default_namespaced(client).list(&ours).await);
        let named = |pod: Pod| Some((self.manifests.context.id_in(pod.metadata.name.as_ref()?)?, pod));
        let pods: Vec<_> = listed.map_err(|failure| failure.message)?.items.into_iter().filter_map(named).collect();
        self.uids = pods.iter().filter_map(|(id, pod)| Some((*id, pod.metadata.uid.clone()?))).collect();
        self.secured.retain(|id| self.uids.contains_key(id));
        Ok(pods)
    }

    /// Gives a pod its Secret, which it waits for.
    fn secure(&mut self, id: ExecutorId, pod: &Pod) -> Result<(), String> {
        if self.secured.contains(&id) {
            return Ok(());
        }
        let secret = self.manifests.secret(id, pod)?;
        let post = PostParams::default();
        match self.call(async |client| Api::<Secret>::default_namespaced(client).create(&post, &secret).await) {
            Ok(_) | Err(Failure { code: Some(409), .. }) => self.secured.insert(id),
            Err(failure) => return Err(format!("cannot make the pod's Secret: {}", failure.message)),
        };
        Ok(())
    }
}

impl Manager for Kubernetes {
    fn promise(&self) -> Promise {
        Promise::Acknowledged
    }

    fn lifetime(&self) -> Option<Duration> {
        self.manifests.lifetime()
    }

    fn pace(&self) -> Duration {
        Duration::from_secs(2)
    }

    fn ask(&mut self, id: ExecutorId, shape: &Shape) -> Result<(), AskError> {
        let pod = self.manifests.pod(id, shape).map_err(AskError::Refused)?;
        let post = PostParams::default();
        match self.call(async |client| Api::<Pod>::default_namespaced(client).create(&post, &pod).await) {
            Ok(made) => {
                self.uids.extend(made.metadata.uid.clone().map(|uid| (id, uid)));
                // Each poll tries again, and shows why it can't.
                self.secure(id, &made).ok();
                Ok(())
            }
            Err(Failure { code: Some(400..=407 | 410..=499), message }) => Err(AskError::Refused(message)),
            Err(Failure { message, .. }) => Err(AskError::Unsure(message)),
        }
    }

    fn release(&mut self, id: ExecutorId) -> Result<(), String> {
        if !self.uids.contains_key(&id) {
            self.list()?;
        }
        let Some(uid) = self.uids.get(&id).cloned() else { return Ok(()) };
        let name = self.manifests.context.name(id);
        let exactly =
            DeleteParams::background().preconditions(Preconditions { uid: Some(uid), resource_version: None });
        match self.call(async |client| Api::<Pod>::default_namespaced(client).delete(&name, &exactly).await) {
            Ok(_) | Err(Failure { code: Some(404 | 409), .. }) => Ok(()),
            Err(failure) => Err(failure.message),
        }
    }

    fn poll(&mut self) -> Result<Vec<AllocationReport>, String> {
        let mut reports = Vec::new();
        let mut refusal = None;
        for (id, pod) in self.list()? {
            let mut standing = status::of(&pod);
            // A core that was killed between the two calls has left a pod with no Secret.
            if status::is_starting(&pod) && !self.secured.contains(&id) {
                refusal = refusal.or_else(|| self.secure(id, &pod).err());
                standing = refusal.clone().map_or(standing, AllocationState::Waiting);
            }
            reports.push(AllocationReport { id, origin: format!("pod {}", self.manifests.context.name(id)), standing });
        }
        Ok(reports)
    }

    fn close(&mut self) -> Result<(), String> {
        super::clear(self)
    }
}
