//! Each user's past use of GPUs, which fades with a half-life.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::time::Duration;

use crate::model::Time;
use crate::record::PastUse;

#[derive(Debug)]
pub struct Usage {
    by_user: BTreeMap<u32, PastUse>,
    half_life: Duration,
}

impl Usage {
    pub fn new(by_user: BTreeMap<u32, PastUse>, half_life: Duration) -> Self {
        Self { by_user, half_life }
    }

    pub fn by_user(&self) -> &BTreeMap<u32, PastUse> {
        &self.by_user
    }

    fn gpu_seconds(&self, uid: u32, now: Time) -> f64 {
        let faded =
            |past: &PastUse| past.gpu_seconds * 0.5f64.powf(now.since(past.at).div_duration_f64(self.half_life));
        self.by_user.get(&uid).map_or(0.0, faded)
    }

    pub fn add(&mut self, uid: u32, gpu_seconds: f64, now: Time) {
        self.by_user.insert(uid, PastUse { gpu_seconds: self.gpu_seconds(uid, now) + gpu_seconds, at: now });
    }

    /// The number of GPUs that, held for ever, would have left this much past use.
    pub fn average_gpus(&self, uid: u32, now: Time) -> f64 {
        self.gpu_seconds(uid, now) * LN_2 / self.half_life.as_secs_f64()
    }
}
