//! Executors as Kubernetes pods.
//!
//! Each pod owns a Secret with the token, so Kubernetes removes the two together, and the core
//! needs no right to read, change or delete any Secret.

mod client;
mod manifest;
mod status;
mod template;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hyper::Method;
use k8s_openapi::api::core::v1::Pod;
use kube::core::ObjectList;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::config::Config;
use crate::manager::{AllocationReport, AllocationState, AskError, Context, Manager};
use crate::model::{Error, ExecutorId, Promise, Shape};
use client::{Client, Failure};
use manifest::Manifests;

pub struct Kubernetes {
    client: Client,
    manifests: Manifests,
    /// The UID of each pod that is known to exist.
    uids: BTreeMap<ExecutorId, String>,
    /// The pods that are known to have their Secret.
    with_secret: BTreeSet<ExecutorId>,
    /// The requests whose pods the API server has put off. Each poll tries again.
    deferred: BTreeMap<ExecutorId, Deferred>,
}

#[derive(Clone)]
struct Deferred {
    shape: Shape,
    /// Waiting, or ended if a later try was refused for good.
    state: AllocationState,
}

/// Why a pod was not created, or is not known to have been.
enum NotCreated {
    /// A quota is full, or the server is busy.
    Later(String),
    Refused(String),
    Unsure(String),
}

impl From<Failure> for NotCreated {
    fn from(Failure { code, message }: Failure) -> Self {
        // A quota's refusal differs from RBAC's and a policy's only in its words.
        let is_about_quota = ["exceeded quota", "status unknown for quota"].iter().any(|sign| message.contains(sign));
        match code {
            Some(403) if is_about_quota => Self::Later(message),
            // Two pods that are charged to one quota at the same moment conflict.
            Some(409 | 429) => Self::Later(message),
            Some(400..=407 | 410..=499) => Self::Refused(message),
            _ => Self::Unsure(message),
        }
    }
}

impl Kubernetes {
    pub fn open(config: &Config, context: Context) -> Result<Self, Error> {
        Ok(Self {
            manifests: Manifests::new(config, context)?,
            client: Client::open(&config.cluster.kubernetes)?,
            uids: BTreeMap::new(),
            with_secret: BTreeSet::new(),
            deferred: BTreeMap::new(),
        })
    }

    fn list(&mut self) -> Result<Vec<(ExecutorId, Pod)>, String> {
        let path = format!("pods?labelSelector={}", self.manifests.selector());
        let listed: ObjectList<Pod> = self.client.call(Method::GET, &path, None).map_err(|failure| failure.message)?;
        let named = |pod: Pod| Some((self.manifests.context.id_in(pod.metadata.name.as_ref()?)?, pod));
        let pods: Vec<_> = listed.items.into_iter().filter_map(named).collect();
        self.uids = pods.iter().filter_map(|(id, pod)| Some((*id, pod.metadata.uid.clone()?))).collect();
        self.with_secret.retain(|id| self.uids.contains_key(id));
        self.deferred.retain(|id, _| !self.uids.contains_key(id));
        Ok(pods)
    }

    fn create_pod(&mut self, id: ExecutorId, shape: &Shape) -> Result<Pod, NotCreated> {
        let pod = self.manifests.pod(id, shape).map_err(NotCreated::Refused)?;
        // As with `kubectl`, the server refuses a field that it doesn't know.
        let created: Pod = match self.client.call(Method::POST, "pods?fieldValidation=Strict", Some(&pod)) {
            Err(failure) if self.manifests.drop_missing_runtime_class(&failure.message) => {
                return self.create_pod(id, shape);
            }
            outcome => outcome?,
        };
        self.uids.extend(created.metadata.uid.clone().map(|uid| (id, uid)));
        // Each poll tries again, and shows why it can't.
        self.create_secret(id, &created).ok();
        Ok(created)
    }

    /// Gives a pod its Secret, which it waits for.
    fn create_secret(&mut self, id: ExecutorId, pod: &Pod) -> Result<(), String> {
        let secret = self.manifests.secret(id, pod)?;
        match self.client.call::<IgnoredAny>(Method::POST, "secrets", Some(&secret)) {
            Ok(_) | Err(Failure { code: Some(409), .. }) => self.with_secret.insert(id),
            Err(failure) => return Err(format!("cannot make the pod's Secret: {}", failure.message)),
        };
        Ok(())
    }

    /// An older request of this shape that still waits. A pod of the same size would be put off as well.
    fn waiting_before(&self, id: ExecutorId, shape: &Shape) -> Option<Deferred> {
        let mut older = self.deferred.range(..id).map(|(_, deferred)| deferred);
        older.find(|it| it.shape == *shape && matches!(it.state, AllocationState::Waiting(_))).cloned()
    }

    /// Returns the pods that could be created now.
    fn retry_deferred(&mut self) -> Vec<(ExecutorId, Pod)> {
        let mut created = Vec::new();
        for (id, Deferred { shape, state }) in std::mem::take(&mut self.deferred) {
            let state = match self.waiting_before(id, &shape) {
                _ if matches!(state, AllocationState::Ended(_)) => state,
                Some(older) => older.state,
                None => match self.create_pod(id, &shape) {
                    Ok(pod) => {
                        created.push((id, pod));
                        continue;
                    }
                    // A pod's name is unique, so trying again can't make a second pod.
                    Err(NotCreated::Later(why) | NotCreated::Unsure(why)) => AllocationState::Waiting(why),
                    Err(NotCreated::Refused(why)) => AllocationState::Ended(why),
                },
            };
            self.deferred.insert(id, Deferred { shape, state });
        }
        created
    }

    fn report(&self, id: ExecutorId, standing: AllocationState) -> AllocationReport {
        AllocationReport { id, origin: format!("pod {}", self.manifests.context.name(id)), standing }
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
        let deferred = match self.waiting_before(id, shape) {
            Some(older) => older,
            None => match self.create_pod(id, shape) {
                Ok(_) => return Ok(()),
                Err(NotCreated::Later(why)) => Deferred { shape: shape.clone(), state: AllocationState::Waiting(why) },
                Err(NotCreated::Refused(why)) => return Err(AskError::Refused(why)),
                Err(NotCreated::Unsure(why)) => return Err(AskError::Unsure(why)),
            },
        };
        self.deferred.insert(id, deferred);
        Ok(())
    }

    fn release(&mut self, id: ExecutorId) -> Result<(), String> {
        if self.deferred.remove(&id).is_some() {
            return Ok(());
        }
        if !self.uids.contains_key(&id) {
            self.list()?;
        }
        let Some(uid) = self.uids.get(&id) else { return Ok(()) };
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        let path = format!("pods/{}", self.manifests.context.name(id));
        match self.client.call::<IgnoredAny>(Method::DELETE, &path, Some(&options)) {
            Ok(_) | Err(Failure { code: Some(404 | 409), .. }) => Ok(()),
            Err(failure) => Err(failure.message),
        }
    }

    fn poll(&mut self) -> Result<Vec<AllocationReport>, String> {
        let mut pods = self.list()?;
        pods.extend(self.retry_deferred());
        let mut reports = Vec::new();
        let mut refusal = None;
        for (id, pod) in pods {
            let mut state = status::of(&pod);
            // A core that was killed between the two calls has left a pod with no Secret.
            if status::is_starting(&pod) && !self.with_secret.contains(&id) {
                refusal = refusal.or_else(|| self.create_secret(id, &pod).err());
                state = refusal.clone().map_or(state, AllocationState::Waiting);
            }
            reports.push(self.report(id, state));
        }
        reports.extend(self.deferred.iter().map(|(&id, deferred)| self.report(id, deferred.state.clone())));
        Ok(reports)
    }

    fn close(&mut self) -> Result<(), String> {
        self.deferred.clear();
        super::clear(self)
    }
}
