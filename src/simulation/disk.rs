//! The real store, in memory, with a record of what goes in and out for the checks.

use crate::model::JobId;
use crate::record::{Changes, JobHistory, JobRecord, Outcome};
use crate::store::{Payload, Policy, Pruned, Storage, Store, StoreError};

type Result<T> = std::result::Result<T, StoreError>;

pub enum Written {
    Job(Box<JobHistory>),
    Outcome(Outcome),
    Removed(JobId),
}

pub struct Disk {
    pub store: Store,
    pub written: Vec<Written>,
}

impl Storage for Disk {
    fn add_job(&mut self, job: &JobHistory, payload: &Payload) -> Result<()> {
        self.store.add_job(job, payload).map(|()| self.written.push(Written::Job(job.clone().into())))
    }

    fn write(&mut self, changes: &Changes) -> Result<()> {
        self.store.write(changes).map(|()| self.written.extend(changes.outcomes.iter().cloned().map(Written::Outcome)))
    }

    fn job(&self, job: JobId) -> Result<Option<JobHistory>> {
        self.store.job(job)
    }

    fn job_record(&self, job: JobId) -> Result<Option<JobRecord>> {
        self.store.job_record(job)
    }

    fn job_with_key(&self, key: &str) -> Result<Option<JobId>> {
        self.store.job_with_key(key)
    }

    fn cancelled_dependants(&self, job: JobId) -> Result<Vec<JobRecord>> {
        self.store.cancelled_dependants(job)
    }

    fn payload(&self, job: JobId) -> Result<Payload> {
        self.store.payload(job)
    }

    fn prune(&mut self, policy: Policy) -> Result<Pruned> {
        self.store
            .prune(policy)
            .inspect(|pruned| self.written.extend(pruned.jobs.iter().copied().map(Written::Removed)))
    }

    fn suspect(&self) {
        panic!("the store is taken for damaged");
    }
}
