//! Keeping a cgroup's processes from every GPU but their own, as Slurm's `ConstrainDevices` does. Needs root.
//!
//! Version 2 asks a BPF program about each device that is opened, and version 1 has a list. Either can be changed while
//! the cgroup has processes, so a supervisor stays in one cgroup and its tasks are born there.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use super::cgroup::{Cgroup, DEVICES, Hierarchy, Memberships};
use super::memory_limit::MemoryLimit;
use crate::model::Address;
use crate::model::visibility::{Vendor, Visibility};

const HIERARCHIES: [Hierarchy; 2] = [Hierarchy::Unified, DEVICES];

/// Of the character devices with this major number and these minor ones, only the allowed may be opened.
#[derive(Clone, Debug, Default, PartialEq)]
struct DeviceRules {
    major: u32,
    guarded: Range<u32>,
    allowed: Vec<u32>,
}

impl DeviceRules {
    /// `None` if the device node of one of these cards is unknown.
    fn for_cards(visibility: &Visibility, gpus: &[Address]) -> Option<Self> {
        let (major, guarded) = visibility.vendor.device_numbers();
        let allowed = gpus.iter().map(|gpu| visibility.nodes.get(gpu).map(|node| node.minor));
        Some(Self { major, guarded, allowed: allowed.collect::<Option<_>>()? })
    }

    fn denies(&self, major: u32, minor: u32) -> bool {
        major == self.major && self.guarded.contains(&minor) && !self.allowed.contains(&minor)
    }
}

pub struct DeviceFilter {
    cgroup: Cgroup,
    hierarchy: Hierarchy,
    rules: DeviceRules,
}

impl DeviceFilter {
    /// Moves a supervisor into a new cgroup, which denies nothing yet. `None` where the host has no such cgroups.
    pub fn around(holder: &str, supervisor: i32) -> Option<Self> {
        let own = Memberships::read();
        HIERARCHIES.into_iter().find_map(|hierarchy| {
            let cgroup = Cgroup::at(own.writable(hierarchy)?.join(format!("{holder}.{supervisor}"))).ok()?;
            let rules = DeviceRules::default();
            if hierarchy == Hierarchy::Unified {
                attach(&rules, &cgroup).ok()?;
            }
            cgroup.add(supervisor).ok()?;
            Some(Self { cgroup, hierarchy, rules })
        })
    }

    pub fn is_possible() -> bool {
        let own = Memberships::read();
        HIERARCHIES.into_iter().any(|hierarchy| own.writable(hierarchy).is_some())
    }

    /// Denies every other GPU, and has `visibility` name these as the task will find them. Where the device node of one
    /// is unknown, nothing is denied.
    pub fn allow_only(&mut self, gpus: &[Address], visibility: &mut Visibility) -> io::Result<()> {
        let Some(rules) = DeviceRules::for_cards(visibility, gpus) else { return self.set(DeviceRules::default()) };
        visibility.renumber(gpus);
        self.set(rules)
    }

    fn set(&mut self, rules: DeviceRules) -> io::Result<()> {
        if rules == self.rules {
            return Ok(());
        }
        match self.hierarchy {
            Hierarchy::Unified => attach(&rules, &self.cgroup)?,
            Hierarchy::Legacy(_) => self.edit_list(&rules)?,
        }
        self.rules = rules;
        Ok(())
    }

    /// In version 2 a process is in one cgroup only, so it leaves this one when it joins that of a memory limit.
    pub fn extend_to(&self, limit: &MemoryLimit) -> io::Result<()> {
        match limit.unified_cgroup() {
            Some(cgroup) if self.hierarchy == Hierarchy::Unified => attach(&self.rules, cgroup),
            _ => Ok(()),
        }
    }

    fn edit_list(&self, rules: &DeviceRules) -> io::Result<()> {
        for (major, minors) in [Vendor::Nvidia, Vendor::Amd].map(Vendor::device_numbers) {
            for minor in minors {
                let entry = || format!("c {major}:{minor} rw");
                match (self.rules.denies(major, minor), rules.denies(major, minor)) {
                    (false, true) => self.cgroup.write("devices.deny", entry())?,
                    (true, false) => self.cgroup.write("devices.allow", entry())?,
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// The kernel's `struct bpf_insn`.
#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

/// A program that is given a `struct bpf_cgroup_dev_ctx` in register 1, and returns 1 to allow the access.
fn compile(rules: &DeviceRules) -> Vec<Instruction> {
    const LOAD_WORD: u8 = 0x61;
    const AND: u8 = 0x57;
    const SET: u8 = 0xb7;
    const JUMP_IF_EQUAL: u8 = 0x15;
    const JUMP_UNLESS_EQUAL: u8 = 0x55;
    const JUMP_IF_BELOW: u8 = 0xa5;
    const JUMP_UNLESS_BELOW: u8 = 0x35;
    const EXIT: u8 = 0x95;
    const CHARACTER_DEVICE: u32 = 2;
    let (result, context, kind, major, minor) = (0, 1, 2, 3, 4);
    let instruction = |code: u8, to: u8, from: u8, offset: i16, value: u32| {
        let registers = if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        Instruction { code, registers, offset, value }
    };
    let mut reasons_to_allow = vec![
        (JUMP_UNLESS_EQUAL, kind, CHARACTER_DEVICE),
        (JUMP_UNLESS_EQUAL, major, rules.major),
        (JUMP_IF_BELOW, minor, rules.guarded.start),
        (JUMP_UNLESS_BELOW, minor, rules.guarded.end),
    ];
    reasons_to_allow.extend(rules.allowed.iter().map(|&allowed| (JUMP_IF_EQUAL, minor, allowed)));
    let mut program = vec![
        instruction(LOAD_WORD, kind, context, 0, 0),
        instruction(AND, kind, 0, 0, 0xffff),
        instruction(LOAD_WORD, major, context, 4, 0),
        instruction(LOAD_WORD, minor, context, 8, 0),
        instruction(SET, result, 0, 0, 1),
    ];
    for (place, &(jump, register, value)) in reasons_to_allow.iter().enumerate() {
        let to_exit = reasons_to_allow.len() - place;
        program.push(instruction(jump, register, 0, to_exit as i16, value));
    }
    program.extend([instruction(SET, result, 0, 0, 0), instruction(EXIT, 0, 0, 0, 0)]);
    program
}

/// Replaces the cgroup's own program. Those of the cgroups above, such as systemd's, still apply.
fn attach(rules: &DeviceRules, cgroup: &Cgroup) -> io::Result<()> {
    const PROG_LOAD: i32 = 5;
    const PROG_ATTACH: i32 = 8;
    const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
    const ATTACH_CGROUP_DEVICE: u32 = 6;
    /// The first fields of `union bpf_attr` for `PROG_LOAD`.
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        instructions: u64,
        licence: u64,
    }
    let (program, folder) = (compile(rules), File::open(cgroup.folder())?);
    let load = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        length: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"MIT".as_ptr() as u64,
    };
    let checked = |result: libc::c_long| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) };
    // SAFETY: each call reads no more than the given size, and what that points to is alive. A load returns a new
    // descriptor.
    unsafe {
        let loaded = checked(libc::syscall(libc::SYS_bpf, PROG_LOAD, &raw const load, size_of_val(&load)))?;
        let loaded = OwnedFd::from_raw_fd(loaded);
        let target = [folder.as_raw_fd() as u32, loaded.as_raw_fd() as u32, ATTACH_CGROUP_DEVICE];
        checked(libc::syscall(libc::SYS_bpf, PROG_ATTACH, &raw const target, size_of_val(&target))).map(drop)
    }
}
