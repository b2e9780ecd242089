//! A task's environment, kept as the kernel takes it.
//!
//! `Command::envs` copies and sorts every variable for each start, which costs half as much as
//! starting a small process does.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, c_char};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::api::OsText;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// `NAME=value`, by name.
pub struct Environment(BTreeMap<Vec<u8>, CString>);

impl Environment {
    /// Of two with one name, the later counts.
    pub fn new(variables: impl Iterator<Item = OsText>) -> Self {
        let entry =
            |text: OsText| Some((text.name_and_value()?.0.as_bytes().into(), CString::new(text.0.into_vec()).ok()?));
        Self(variables.filter_map(entry).collect())
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(name.as_bytes()).map(|pair| OsStr::from_bytes(&pair.as_bytes()[name.len() + 1..]))
    }

    /// Calls `start`, whose command must set no variable itself, with `own` set, or for `None` unset, on top.
    pub fn pass_to<T>(&self, own: &[(&str, Option<String>)], start: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let set = own.iter().filter_map(|(name, value)| Some(CString::new([name, "=", value.as_deref()?].concat())));
        let set = set.collect::<Result<Vec<CString>, _>>()?;
        let kept = self.0.iter().filter(|(name, _)| !own.iter().any(|(own, _)| own.as_bytes() == *name));
        let all = kept.map(|(_, pair)| pair).chain(&set).map(|pair| pair.as_ptr());
        let all: Vec<*const c_char> = all.chain([std::ptr::null()]).collect();
        // SAFETY: a supervisor has one thread, so nothing else reads `environ`. `all` ends in null, and it
        // and its strings outlive the swap.
        unsafe {
            let supervisors = (&raw mut environ).replace(all.as_ptr());
            let child = start();
            environ = supervisors;
            child
        }
    }
}
