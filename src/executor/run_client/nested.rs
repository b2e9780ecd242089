//! A `run` inside a task, which uses that task's addresses as a step does in a Slurm job.
//!
//! Queued, it could wait for ever for GPUs that its own parent holds. Several such runs share out the parent's
//! addresses by locking ranges of the parent's label file, one range for each address.

use std::fs::File;
use std::time::Duration;

use serde_json::value::RawValue;

use crate::api::Submission;
use crate::config::Home;
use crate::executor::byte_lock;
use crate::executor::supervisor::{Mode, Order, folder_id};
use crate::link::{Launch, Terms};
use crate::model::{Amount, Error, GPU, Needs, Resources, Run, TaskId, counted};
use crate::process::Label;

/// The bytes that stand for one whole address.
const WHOLE: u64 = 1 << 40;

pub struct Parent {
    label: Label,
    locks: File,
    /// What the inner `run` needs.
    needs: Needs,
    time_limit: Option<Duration>,
}

/// A port that nothing listens on now, or 0.
fn free_port() -> u16 {
    let listener = std::net::TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, 0));
    listener.and_then(|listener| listener.local_addr()).map_or(0, |address| address.port())
}

impl Parent {
    /// `None` if the `run` is to be queued: it is in no task of this core, or in one that holds nothing that it needs.
    pub fn find(home: &Home, submission: &Submission) -> Result<Option<Self>, Error> {
        let Some((label, path)) = Label::above(std::os::unix::process::parent_id() as i32) else {
            return Ok(None);
        };
        if label.state.is_some() && label.state != folder_id(&home.state) {
            return Ok(None);
        }
        let held = |name: &str| label.needs.resources.get(name).copied().unwrap_or(Amount::ZERO);
        let mut resources = submission.resources.clone();
        let one_gpu = if held(GPU).is_fraction() { held(GPU) } else { Amount::ONE };
        resources.entry(GPU.into()).or_insert(one_gpu);
        resources.retain(|_, amount| !amount.is_zero());
        let refuse = |why: String| Error::refused(format!("this `run` is inside task {}, {why}", label.run.task));
        if let Some((name, &amount)) = resources.iter().find(|(name, amount)| amount.as_f64() > held(name).as_f64()) {
            if resources.keys().all(|name| held(name).is_zero()) {
                return Ok(None);
            }
            let (held, needed) = (counted(held(name), name), counted(amount, name));
            return Err(refuse(format!(
                "which holds {held}, and needs {needed}; give the task more, or use `gpudeck submit`"
            )));
        }
        if !submission.after.is_empty() {
            return Err(refuse("so it takes no --after; use `gpudeck wait` before it".into()));
        }
        let locks = File::options().read(true).write(true).open(path).map_err(Error::failed)?;
        let (needs, time_limit) =
            (Needs { resources, ..Needs::default() }, submission.time_limit_ms.map(Duration::from_millis));
        Ok(Some(Self { label, locks, needs, time_limit }))
    }

    pub fn task(&self) -> TaskId {
        self.label.run.task
    }

    /// Holds the share until this process exits. The error says why it can't be had now.
    pub fn take_share(&self, mode: &Mode) -> Result<Order, String> {
        let Label { holder, executor, run, needs: held, visibility, kill_grace, state } = &self.label;
        let (mut addresses, mut first_byte) = (Resources::new(), 0);
        for (name, all) in &run.addresses {
            let wanted = self.needs.resources.get(name).copied().unwrap_or(Amount::ZERO);
            let bytes = |amount: Amount| amount.share().as_f64() * WHOLE as f64;
            // Rounded so that three thirds fit in a whole.
            let (size, room) =
                (bytes(wanted) as u64, held.resources.get(name).map_or(0, |&held| bytes(held).ceil() as u64));
            let mut taken = Vec::new();
            for address in all {
                let mut starts = (0..room.checked_div(size).unwrap_or(0)).map(|slot| first_byte + slot * size);
                let is_needed = taken.len() < wanted.devices() as usize;
                if is_needed && starts.any(|start| byte_lock::lock_exclusive(&self.locks, start..start + size).is_ok())
                {
                    taken.push(address.clone());
                }
                first_byte += WHOLE;
            }
            if taken.len() < wanted.devices() as usize {
                byte_lock::unlock_all(&self.locks);
                return Err(format!("needs {}; other runs inside the task are using its own", counted(wanted, name)));
            }
            if !taken.is_empty() {
                addresses.insert(name.clone(), taken);
            }
        }
        // A `run` that has all of the task's addresses takes its place in the rendezvous. Any other holds one of its own.
        let is_whole = addresses == run.addresses && self.needs.resources == held.resources;
        let port = if is_whole { run.port } else { free_port() };
        let launch = Launch {
            user: None,
            signal: None,
            run: Run { addresses, port, ..run.clone() },
            needs: self.needs.clone(),
            program: RawValue::NULL.to_owned().into(),
            item: None,
            params: std::env::var("GPUDECK_PARAMS")
                .ok()
                .and_then(|text| serde_json::from_str(&text).ok())
                .unwrap_or_default(),
            line: std::env::var("GPUDECK_LINE").ok(),
            time_limit: self.time_limit,
            relay: None,
        };
        let terms = Terms {
            executor: *executor,
            holder: holder.clone(),
            kill_grace: *kill_grace,
            visibility: visibility.clone(),
        };
        Ok(Order { launch, terms, mode: mode.clone(), state: *state })
    }
}
