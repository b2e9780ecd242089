//! The accounts of a shared core's users. They may come from LDAP, so each lookup has a thread and a time-out.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nix::unistd::{self, Gid, Group, Uid};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

use super::access::{Principal, Standing, forbidden};
use crate::config::Sharing;
use crate::model::{Error, User};

/// An account is looked up again when its entry is this old.
const FRESH: Duration = Duration::from_secs(30);
/// How long a request waits for an account's first lookup.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
/// How long a request waits for a later lookup, before it goes by the last.
const LATER_PATIENCE: Duration = Duration::from_millis(500);
const LOOKUP_THREADS: usize = 16;

type Found = Result<Principal, Error>;
type LookUp = dyn Fn(u32) -> Found + Send + Sync;

#[derive(Default)]
struct Entry {
    last: Option<(Principal, Instant)>,
    /// The lookup that is under way, and when it began.
    pending: Option<(watch::Receiver<Option<Found>>, Instant)>,
}

pub struct Accounts {
    look_up: Box<LookUp>,
    entries: Mutex<HashMap<u32, Entry>>,
    threads: Semaphore,
}

fn unavailable(uid: u32, why: impl std::fmt::Display) -> Error {
    Error::unreachable(format!("the core's host can't look up the account of uid {uid}: {why}"))
}

fn look_up(uid: u32, sharing: &Sharing) -> Found {
    let failed = |error| unavailable(uid, error);
    let entry = unistd::User::from_uid(Uid::from_raw(uid)).map_err(failed)?;
    let entry = entry.ok_or_else(|| forbidden(format!("uid {uid} has no account on the core's host")))?;
    let name = CString::new(entry.name.as_str()).map_err(Error::failed)?;
    let groups: Vec<Gid> = unistd::getgrouplist(&name, entry.gid).map_err(failed)?;
    let is_among = |list: &[String]| -> Result<bool, Error> {
        for item in list {
            let is_named = match item.strip_prefix('@') {
                Some(group) => Group::from_name(group).map_err(failed)?.is_some_and(|one| groups.contains(&one.gid)),
                None => *item == entry.name,
            };
            if is_named {
                return Ok(true);
            }
        }
        Ok(false)
    };
    let standing = match &sharing.users {
        _ if is_among(&sharing.admins)? => Standing::Admin,
        Some(users) if !is_among(users)? => Standing::Guest,
        _ => Standing::User,
    };
    Ok(Principal { standing, user: Some(User { uid, name: entry.name }), is_read_only: false, quota: None })
}

/// The name of the account that this process runs as, or else its number.
pub async fn own_name() -> String {
    let uid = Uid::effective();
    if uid.is_root() {
        return "root".into();
    }
    match timeout(FIRST_PATIENCE, tokio::task::spawn_blocking(move || unistd::User::from_uid(uid))).await {
        Ok(Ok(Ok(Some(entry)))) => entry.name,
        _ => uid.to_string(),
    }
}

impl Accounts {
    pub fn new(sharing: Sharing) -> Arc<Self> {
        Self::with(move |uid| look_up(uid, &sharing))
    }

    fn with(look_up: impl Fn(u32) -> Found + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            look_up: Box::new(look_up),
            entries: Mutex::default(),
            threads: Semaphore::new(LOOKUP_THREADS),
        })
    }

    pub async fn principal(self: &Arc<Self>, uid: u32) -> Found {
        // Root gets in whatever has become of the directory service.
        if uid == 0 {
            let user = Some(User { uid, name: "root".into() });
            return Ok(Principal { standing: Standing::Owner, user, is_read_only: false, quota: None });
        }
        let (last, (mut pending, began)) = {
            let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
            let entry = entries.entry(uid).or_default();
            if let Some((principal, _)) = entry.last.as_ref().filter(|(_, at)| at.elapsed() < FRESH) {
                return Ok(principal.clone());
            }
            let pending = entry.pending.get_or_insert_with(|| {
                let (answer, pending) = watch::channel(None);
                tokio::spawn(self.clone().refresh(uid, answer));
                (pending, Instant::now())
            });
            (entry.last.clone().map(|(principal, _)| principal), pending.clone())
        };
        let patience = if last.is_some() { LATER_PATIENCE.saturating_sub(began.elapsed()) } else { FIRST_PATIENCE };
        let found = match timeout(patience, pending.wait_for(Option::is_some)).await {
            Ok(Ok(found)) => found.clone(),
            _ => None,
        };
        found.or(last.map(Ok)).unwrap_or_else(|| Err(unavailable(uid, "it gives no answer")))
    }

    async fn refresh(self: Arc<Self>, uid: u32, answer: watch::Sender<Option<Found>>) {
        let (_thread, accounts) = (self.threads.acquire().await, self.clone());
        let found = tokio::task::spawn_blocking(move || (accounts.look_up)(uid)).await;
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let last = entries.remove(&uid).and_then(|entry| entry.last);
        let found = match (found.unwrap_or_else(|error| Err(Error::failed(error))), last) {
            (Err(error), Some((last, _))) if error.kind == crate::model::ErrorKind::Unreachable => Ok(last),
            (found, _) => found,
        };
        if let Ok(principal) = &found {
            entries.insert(uid, Entry { last: Some((principal.clone(), Instant::now())), pending: None });
        }
        answer.send_replace(Some(found));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn user(uid: u32, standing: Standing) -> Principal {
        Principal { standing, user: Some(User { uid, name: uid.to_string() }), is_read_only: false, quota: None }
    }

    /// Makes the account's entry due for a new lookup.
    fn age(accounts: &Accounts, uid: u32) {
        accounts.entries.lock().unwrap().get_mut(&uid).unwrap().last.as_mut().unwrap().1 -= FRESH;
    }

    #[tokio::test]
    async fn a_lookup_that_hangs_holds_up_nobody_else_and_a_known_account_goes_on() {
        let (answers, directory) = mpsc::channel::<Found>();
        let directory = Mutex::new(directory);
        let accounts = Accounts::with(move |uid| match uid {
            1 => directory.lock().unwrap().recv().unwrap(),
            _ => Ok(user(uid, Standing::User)),
        });
        let (slow, other) = tokio::join!(accounts.principal(1), accounts.principal(2));
        assert!(slow.unwrap_err().message.contains("gives no answer"));
        assert_eq!(other, Ok(user(2, Standing::User)));

        let admin = Ok(user(1, Standing::Admin));
        answers.send(admin.clone()).unwrap();
        assert_eq!(accounts.principal(1).await, admin);
        age(&accounts, 1);
        assert_eq!(accounts.principal(1).await, admin, "the directory hangs");

        answers.send(Err(forbidden("removed"))).unwrap();
        while accounts.entries.lock().unwrap().contains_key(&1) {
            tokio::task::yield_now().await;
        }
        answers.send(Err(forbidden("removed"))).unwrap();
        assert_eq!(accounts.principal(1).await, Err(forbidden("removed")));
    }
}
