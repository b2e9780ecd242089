//! Samples GPUs away from the scheduling path.
//!
//! Each card has a thread that only reads, and one more thread reports. A card whose driver call
//! hangs is reported as unknown, and the others carry on.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::time::{Duration, Instant};

use super::card::{self, Card};
use super::{amd, nvidia};
use crate::config::Config;
use crate::model::visibility::{Vendor, Visibility};
use crate::model::{Address, DeviceProcess, Reading};

/// The least time that a card has to answer.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// Programs that hold a compute context all day and leave the card free: the desktop, and NVIDIA's
/// server for sharing a card. The kernel cuts a name at 15 bytes.
const IGNORED_PROGRAMS: [&str; 13] = [
    "X",
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "gnome-remote-de",
    "kwin_x11",
    "kwin_wayland",
    "plasmashell",
    "cosmic-comp",
    "Hyprland",
    "sway",
    "snapd-desktop-i",
    "nvidia-cuda-mps",
];

/// Samples until it is dropped.
#[derive(Debug)]
pub struct Telemetry {
    _alive: Sender<()>,
}

impl Telemetry {
    /// `owner` gives the task that a process belongs to. With no driver, `report` is called once, with what the settings declare.
    pub fn start(
        addresses: Vec<Address>,
        visibility: &Visibility,
        config: &Config,
        owner: impl Fn(u32) -> Option<String> + Send + 'static,
        report: impl Fn(BTreeMap<Address, Reading>) + Send + 'static,
    ) -> Self {
        let (alive, dropped) = mpsc::channel();
        let (vendor, every) = (visibility.vendor, config.telemetry_interval);
        let declared: BTreeMap<Address, Reading> =
            addresses.iter().filter_map(|gpu| Some((gpu.clone(), config.resources.declared_reading(gpu)?))).collect();
        let sample = move || {
            let cards = match vendor {
                Vendor::Nvidia => nvidia::list_cards().ok().flatten().map(|found| found.cards).unwrap_or_default(),
                Vendor::Amd => amd::list_cards(&card::root()),
            };
            let sampler = |address: Address| Some((Sampler::new(card::named(&cards, &address)?.clone())?, address));
            let mut samplers: Vec<_> = addresses.into_iter().filter_map(sampler).collect();
            loop {
                let started = Instant::now();
                samplers.iter_mut().for_each(|(sampler, _)| sampler.ask());
                let deadline = started + every.max(READ_TIMEOUT);
                let mut readings = declared.clone();
                for (sampler, address) in &mut samplers {
                    let mut reading = sampler.collect(deadline, &owner);
                    if let Some(declared) = readings.remove(address) {
                        reading.model = reading.model.or(declared.model);
                        reading.memory_total = reading.memory_total.or(declared.memory_total);
                    }
                    readings.insert(address.clone(), reading);
                }
                if dropped.try_recv() != Err(TryRecvError::Empty) {
                    return;
                }
                report(readings);
                let rest = every.saturating_sub(started.elapsed());
                if samplers.is_empty() || dropped.recv_timeout(rest) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        };
        if let Err(error) = std::thread::Builder::new().name("telemetry".into()).spawn(sample) {
            tracing::warn!("no telemetry: {error}");
        }
        Self { _alive: alive }
    }
}

/// One card's thread, and what was last known of the card.
struct Sampler {
    questions: Sender<()>,
    answers: Receiver<Reading>,
    /// A question from an earlier round has no answer yet.
    stuck: bool,
    /// What doesn't go stale: the model, the UUID, the size of its memory, its groups and whether it is lost.
    known: Reading,
    /// The task of each process in the last reading. `None` for an outside process.
    owners: HashMap<u32, Option<String>>,
}

impl Sampler {
    fn new(card: Card) -> Option<Self> {
        let ((questions, asked), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let known = Reading { uuid: card.uuid.clone(), ..Reading::default() };
        let read = move || {
            let reading = |()| {
                let measured = card.sensor.read();
                Reading { processes: card.sensor.processes(), ..measured }
            };
            asked.iter().map(reading).all(|reading| answer.send(reading).is_ok())
        };
        std::thread::Builder::new().name("gpu".into()).spawn(read).ok()?;
        Some(Self { questions, answers, stuck: false, known, owners: HashMap::new() })
    }

    fn ask(&mut self) {
        // A late answer is of unknown age. It only shows that the driver is back.
        self.stuck = (self.stuck && self.answers.try_recv().is_err()) || self.questions.send(()).is_err();
    }

    fn answer(&mut self, deadline: Instant) -> Option<Reading> {
        let wait = deadline.saturating_duration_since(Instant::now());
        let reading = if self.stuck { None } else { self.answers.recv_timeout(wait).ok() };
        self.stuck = reading.is_none();
        reading
    }

    fn collect(&mut self, deadline: Instant, owner: &impl Fn(u32) -> Option<String>) -> Reading {
        let Some(mut reading) = self.answer(deadline) else { return self.known.clone() };
        self.known.model = reading.model.take().or(self.known.model.take());
        self.known.memory_total = reading.memory_total.or(self.known.memory_total);
        if !reading.groups.is_empty() {
            self.known.groups = std::mem::take(&mut reading.groups);
        }
        self.known.lost = reading.lost.take();
        if let Some(processes) = &mut reading.processes {
            self.attribute(processes, owner);
        }
        let Reading { model, uuid, memory_total, groups, lost, .. } = self.known.clone();
        Reading { model, uuid, memory_total, groups, lost, ..reading }
    }

    fn attribute(&mut self, processes: &mut Vec<DeviceProcess>, owner: &impl Fn(u32) -> Option<String>) {
        for process in processes.iter_mut() {
            let name = std::fs::read_to_string(format!("/proc/{}/comm", process.pid));
            process.name = name.ok().map(|name| name.trim_end().into());
            // The driver lists a process for a moment after its task has ended.
            process.task = owner(process.pid).or_else(|| self.owners.get(&process.pid)?.clone());
        }
        processes.retain(|process| {
            process.task.is_some() || !IGNORED_PROGRAMS.contains(&process.name.as_deref().unwrap_or(""))
        });
        // A short task may have ended between the driver's list and `owner`. Taking it for an outsider
        // would idle the card until the next round, so a new outsider must show in a second list.
        if processes.iter().any(|process| process.task.is_none() && !self.owners.contains_key(&process.pid)) {
            self.ask();
            if let Some(again) = self.answer(Instant::now() + READ_TIMEOUT).and_then(|reading| reading.processes) {
                processes
                    .retain(|process| process.task.is_some() || again.iter().any(|other| other.pid == process.pid));
            }
        }
        self.owners = processes.iter().map(|process| (process.pid, process.task.clone())).collect();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::device::card::Sensor;

    /// Pids above the kernel's limit, so that no real process lends them a name.
    const FIRST: u32 = 5_000_001;
    const SECOND: u32 = 5_000_002;

    /// Answers each question with the next list of pids that it is sent, and hangs until there is one.
    struct Scripted(Mutex<Receiver<Vec<u32>>>);

    impl Sensor for Scripted {
        fn read(&self) -> Reading {
            Reading { model: Some("card".into()), utilisation: Some(90), ..Reading::default() }
        }

        fn processes(&self) -> Option<Vec<DeviceProcess>> {
            let pids = self.0.lock().unwrap().recv().ok()?;
            Some(pids.into_iter().map(|pid| DeviceProcess { pid, name: None, memory: None, task: None }).collect())
        }
    }

    fn sampler() -> (Sampler, Sender<Vec<u32>>) {
        let (lists, listed) = mpsc::channel();
        let card = Card { address: "0".into(), uuid: None, node: None, sensor: Arc::new(Scripted(Mutex::new(listed))) };
        (Sampler::new(card).unwrap(), lists)
    }

    fn round(sampler: &mut Sampler, seconds: u64, owned: Option<u32>) -> Reading {
        sampler.ask();
        sampler
            .collect(Instant::now() + Duration::from_secs(seconds), &|pid| (Some(pid) == owned).then(|| "1.0".into()))
    }

    #[test]
    fn a_card_that_hangs_keeps_only_its_name_and_its_late_answer_is_dropped() {
        let (mut sampler, lists) = sampler();
        lists.send(vec![]).unwrap();
        assert_eq!(round(&mut sampler, 60, None).utilisation, Some(90));
        assert_eq!(round(&mut sampler, 0, None), Reading { model: Some("card".into()), ..Reading::default() });
        [vec![FIRST], vec![]].into_iter().for_each(|list| lists.send(list).unwrap());
        let fresh =
            std::iter::repeat_with(|| round(&mut sampler, 60, Some(FIRST))).find_map(|reading| reading.processes);
        assert_eq!(fresh, Some(vec![]));
    }

    #[test]
    fn a_process_of_a_task_that_has_just_ended_is_no_outsider() {
        let (mut sampler, lists) = sampler();
        [vec![FIRST], vec![FIRST, SECOND], vec![FIRST]].into_iter().for_each(|list| lists.send(list).unwrap());
        assert_eq!(round(&mut sampler, 60, Some(FIRST)).outsiders().count(), 0);
        let processes = round(&mut sampler, 60, None).processes.unwrap();
        assert_eq!(processes, [DeviceProcess { pid: FIRST, name: None, memory: None, task: Some("1.0".into()) }]);
    }
}
