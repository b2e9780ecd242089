//! What every part of the scheduler is lent: the settings, the time, and a place for effects and events.

use std::collections::VecDeque;
use std::time::Duration;

use super::settings::Settings;
use crate::model::{EventView, ExecutorId, JobId, Run, Severity, Shape, TaskId, Time};

const EVENTS_KEPT: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Start(ExecutorId, Run),
    Prefetch(ExecutorId, Run),
    Revoke(ExecutorId, u64),
    Stop(ExecutorId, TaskId),
    /// For every executor that has one of the job's tasks.
    TimeLimit(JobId, Duration),
    Exit(ExecutorId),
    /// A `gpudeck run` may start its command.
    Grant(ExecutorId, Run),
    StopClient(JobId),
    Ask(ExecutorId, Shape),
    Release(ExecutorId),
}

pub struct Context {
    settings: Settings,
    now: Time,
    /// The earliest moment at which something is due.
    alarm: Option<Time>,
    effects: Vec<Effect>,
    events: VecDeque<EventView>,
    unstored_events: usize,
    stopping: bool,
}

impl Context {
    pub fn new(settings: Settings, now: Time, events: Vec<EventView>) -> Self {
        Self {
            settings,
            now,
            alarm: None,
            effects: Vec::new(),
            events: events.into(),
            unstored_events: 0,
            stopping: false,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn set_settings(&mut self, settings: Settings) {
        self.settings = settings;
    }

    pub fn set_lifetime(&mut self, lifetime: Option<Duration>) {
        self.settings.lifetime = lifetime;
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// Whether `moment` has come. If not, the alarm is set for it.
    pub fn is_due(&mut self, moment: Time) -> bool {
        if moment > self.now {
            self.alarm = Some(self.alarm.map_or(moment, |alarm| alarm.min(moment)));
        }
        moment <= self.now
    }

    pub fn take_alarm(&mut self) -> Option<Time> {
        self.alarm.take()
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    pub fn begin_stopping(&mut self) {
        self.stopping = true;
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn log(&mut self, severity: Severity, text: String) {
        let number = self.events.back().map_or(1, |last| last.number + 1);
        if self.events.len() >= EVENTS_KEPT {
            self.events.pop_front();
        }
        self.events.push_back(EventView { number, at: self.now, severity, text });
        self.unstored_events += 1;
    }

    pub fn latest_events(&self, count: usize) -> Vec<EventView> {
        self.events.iter().skip(self.events.len().saturating_sub(count)).cloned().collect()
    }

    pub fn unstored_events(&self) -> usize {
        self.unstored_events
    }

    pub fn mark_stored(&mut self) {
        self.unstored_events = 0;
    }
}
