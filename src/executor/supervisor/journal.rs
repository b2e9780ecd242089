//! A local executor's journal of the runs whose results no core has stored.
//!
//! A supervisor writes each start before it happens, and each end before it is reported, so the core can tell what ran
//! whoever is killed. The writes are not synced, so a journal counts only until the next reboot.
//!
//! The file is a row of slots, and a slot holds one line. Slot 0 names the boot. A run keeps its slot until its result
//! is stored, so the file stays small and needs no rewriting.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::link::Step;
use crate::model::{Run, TaskId};

/// Only the start of a slot is written, and the rest takes no room.
const SLOT_SIZE: u64 = 1 << 16;
/// A start takes this much more room than it needs, so that its end can be written on a full disk.
const ROOM_FOR_THE_END: usize = 1024;
/// These slots get their room at once, so that tasks go on starting while the disk is full for a time.
const RESERVED_SLOTS: u64 = 64;

/// The journal that goes with a result spool.
pub fn path(result_spool: &Path) -> PathBuf {
    result_spool.with_extension("journal")
}

pub fn lacks_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn boot() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default()
}

fn write_slot(file: &File, slot: u64, value: &impl Serialize, spare: usize) -> io::Result<()> {
    let mut line = crate::channel::line(value)?;
    line.resize(line.len() + spare, b'\n');
    if line.len() as u64 > SLOT_SIZE {
        return Err(ErrorKind::FileTooLarge.into());
    }
    file.write_all_at(&line, slot * SLOT_SIZE)
}

fn read_slot<T: DeserializeOwned>(mut file: &File, slot: u64) -> Option<T> {
    file.seek(SeekFrom::Start(slot * SLOT_SIZE)).ok()?;
    let mut line = Vec::new();
    BufReader::new(io::Read::take(file, SLOT_SIZE)).read_until(b'\n', &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}

/// The last step of each run that the executor may have had, in no order, and with some that are stored already.
/// `None` if the executor kept no journal since the machine booted.
pub fn read(path: &Path) -> Option<Vec<Step>> {
    let file = File::open(path).ok()?;
    let slots = file.metadata().ok()?.len().div_ceil(SLOT_SIZE);
    (read_slot::<String>(&file, 0)? == boot()).then(|| (1..slots).filter_map(|slot| read_slot(&file, slot)).collect())
}

/// Where a supervisor writes the steps of one run.
#[derive(Debug, Serialize, Deserialize)]
pub struct JournalSlot {
    path: PathBuf,
    number: u64,
}

/// The executor's side, which hands out the slots.
pub struct Journal {
    path: PathBuf,
    file: File,
    taken: BTreeMap<(TaskId, u32), u64>,
    free: Vec<u64>,
}

impl Journal {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        write_slot(&file, 0, &boot(), 0)?;
        // A slot with no room is found out when a start is written to it.
        let _ = (1..=RESERVED_SLOTS).try_for_each(|slot| write_slot(&file, slot, &(), ROOM_FOR_THE_END * 2));
        Ok(Self { path, file, taken: BTreeMap::new(), free: Vec::new() })
    }

    pub fn take_slot(&mut self, run: &Run) -> JournalSlot {
        let number = self.free.pop().unwrap_or(self.taken.len() as u64 + 1);
        self.taken.insert((run.task, run.attempt), number);
        JournalSlot { path: self.path.clone(), number }
    }

    pub fn free_slot(&mut self, run: &Run) {
        self.free.extend(self.taken.remove(&(run.task, run.attempt)));
    }

    /// What became of a run whose supervisor is dead. `if_started` is its step if it started and has no end.
    pub fn conclude(&self, run: &Run, if_started: Step) -> Option<Step> {
        let slot = *self.taken.get(&(run.task, run.attempt))?;
        match read_slot::<Step>(&self.file, slot).filter(|step| step.run().is(run))? {
            Step::Started(_) => {
                // If this fails, the slot still says that the run started.
                let _ = write_slot(&self.file, slot, &if_started, 0);
                Some(if_started)
            }
            last => Some(last),
        }
    }

    pub fn remove(self) {
        // The core removes a journal that is left.
        let _ = std::fs::remove_file(self.path);
    }
}

/// A supervisor's side.
#[derive(Default)]
pub struct JournalWriter(Option<File>);

impl JournalWriter {
    /// Fails only for want of room. A journal that has been deleted has no reader, and must hold up no task.
    pub fn write(&mut self, slot: Option<&JournalSlot>, step: &Step) -> Result<(), String> {
        let Some(slot) = slot else { return Ok(()) };
        let spare = if matches!(step, Step::Started(_)) { ROOM_FOR_THE_END } else { 0 };
        let opened = self.0.take().map_or_else(|| File::options().write(true).open(&slot.path), Ok);
        match opened.and_then(|file| write_slot(self.0.insert(file), slot.number, step, spare)) {
            Err(error) if lacks_room(&error) => Err(format!("there is no room to record it: {error}")),
            _ => Ok(()),
        }
    }
}
