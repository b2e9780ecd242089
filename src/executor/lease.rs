//! Leases on cards for the whole host, so that the tasks of two cores never meet on one.
//!
//! A lease is a shared lock on one byte of `/dev/full`, which every user can open and nobody can remove or replace.
//! Each card has a range of bytes, and each core one byte in that range. A core has the card if, with its own byte
//! locked, it finds no other lock in the range. So the tasks of one core share a lease, and two cores that come at
//! once may both lose but never both win. A second lock, in another range, gives a pid to name in messages.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use super::byte_lock;
use crate::link::Terms;
use crate::model::Address;
use crate::process;

const FILE: &str = "/dev/full";
const CORE_BITS: u32 = 31;
const PID_BITS: u32 = 22;
const PID_RANGES: u64 = 1 << 62;

fn hash(text: &str) -> u64 {
    u64::from(twox_hash::XxHash32::oneshot(0, text.to_ascii_lowercase().as_bytes()) >> 1)
}

/// The bytes that stand for one card.
struct Card {
    first: u64,
    own: u64,
    first_pid: u64,
}

/// Those of `gpus` that are known by a UUID.
fn cards<'a>(terms: &'a Terms, gpus: &'a [Address]) -> impl Iterator<Item = (&'a Address, Card)> {
    gpus.iter().filter_map(|address| {
        let card = hash(terms.visibility.cards.get(address)?);
        let first = card << CORE_BITS;
        Some((address, Card { first, own: first + hash(terms.core()), first_pid: PID_RANGES + (card << PID_BITS) }))
    })
}

impl Card {
    /// Says whose task holds the card, if it is another core's.
    fn other_holder(&self, file: &File) -> Option<String> {
        let end = self.first + (1 << CORE_BITS);
        byte_lock::find(file, self.first..self.own).or_else(|| byte_lock::find(file, self.own + 1..end))?;
        let who = byte_lock::find(file, self.first_pid..self.first_pid + (1 << PID_BITS)).and_then(|byte| {
            let pid = byte.checked_sub(self.first_pid)?;
            let user = std::fs::metadata(format!("/proc/{pid}")).ok()?.uid();
            Some(format!(" (user {}, pid {pid})", user_name(user)))
        });
        Some(format!("it is held by a task of another gpudeck core{}", who.unwrap_or_default()))
    }
}

/// The number where `/etc/passwd` has no name. A directory service could keep the executor waiting.
fn user_name(uid: u32) -> String {
    let (accounts, uid) = (std::fs::read_to_string("/etc/passwd").unwrap_or_default(), uid.to_string());
    let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    account.and_then(|line| line.split(':').next()).map_or(uid.clone(), Into::into)
}

/// Those of `gpus` that another core's tasks hold, each with words that say whose.
pub fn held_by_others(terms: &Terms, gpus: &[Address]) -> BTreeMap<Address, String> {
    let Ok(file) = File::open(FILE) else { return BTreeMap::new() };
    cards(terms, gpus).filter_map(|(address, card)| Some((address.clone(), card.other_holder(&file)?))).collect()
}

/// This process's children inherit the lease, so it lasts for as long as they do if this process is killed.
pub struct Lease(Option<File>);

impl Lease {
    /// The error says why the cards can't be had now.
    pub fn take(terms: &Terms, gpus: &[Address]) -> Result<Self, String> {
        if cards(terms, gpus).next().is_none() {
            return Ok(Self(None));
        }
        let file = match File::open(FILE) {
            Ok(file) => process::inheritable(file),
            // A sandbox with no such device shares none with other cores.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self(None)),
            Err(error) => return Err(format!("its GPUs can't be leased: {FILE}: {error}")),
        };
        for (address, card) in cards(terms, gpus) {
            // Where the kernel has no such locks, no other core has a lease either.
            let _ = byte_lock::lock_shared(&file, card.own..card.own + 1);
            if let Some(holder) = card.other_holder(&file) {
                return Err(format!("GPU {address}: {holder}"));
            }
            let pid = card.first_pid + u64::from(std::process::id());
            let _ = byte_lock::lock_shared(&file, pid..pid + 1);
        }
        Ok(Self(Some(file)))
    }
}

impl Drop for Lease {
    /// A process outside the task may have been sent the file.
    fn drop(&mut self) {
        if let Some(file) = &self.0 {
            byte_lock::unlock_all(file);
        }
    }
}
