//! The addresses of one of an executor's resources, and the tasks' shares of them.

use super::{Address, Amount, Share, TaskId};

#[derive(Clone, Debug, PartialEq, Eq)]
struct Slot {
    address: Address,
    used: Share,
    holders: Vec<(TaskId, Share)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    slots: Vec<Slot>,
}

impl Pool {
    pub fn new(addresses: &[Address]) -> Self {
        let slot = |address: &Address| Slot { address: address.clone(), used: Share::NONE, holders: Vec::new() };
        Self { slots: addresses.iter().map(slot).collect() }
    }

    /// Each address with its free share, in order.
    pub fn free(&self) -> impl Iterator<Item = (&Address, Share)> {
        self.slots.iter().map(|slot| (&slot.address, Share::WHOLE - slot.used))
    }

    /// Each address with its holders, in order.
    pub fn holders(&self) -> impl Iterator<Item = (&Address, &[(TaskId, Share)])> {
        self.slots.iter().map(|slot| (&slot.address, slot.holders.as_slice()))
    }

    /// Picks addresses for `amount` among the `usable` ones, and says what share of the last would
    /// stay free. A fraction goes where it fits most tightly, so that whole devices stay free.
    pub fn choose(&self, amount: Amount, usable: impl Fn(&Address) -> bool) -> Option<(Vec<Address>, Share)> {
        let share = amount.share();
        let fitting = self.free().filter(|&(address, free)| free >= share && usable(address));
        if amount.is_fraction() {
            let (address, free) = fitting.min_by_key(|&(_, free)| free)?;
            return Some((vec![address.clone()], free - share));
        }
        let wanted = amount.devices() as usize;
        let chosen: Vec<Address> = fitting.take(wanted).map(|(address, _)| address.clone()).collect();
        (chosen.len() == wanted).then_some((chosen, Share::NONE))
    }

    /// Gives the task that share of each of the addresses.
    pub fn acquire(&mut self, task: TaskId, addresses: &[Address], share: Share) {
        for slot in self.slots.iter_mut().filter(|slot| addresses.contains(&slot.address)) {
            slot.used += share;
            slot.holders.push((task, share));
        }
    }

    pub fn release(&mut self, task: TaskId) {
        for slot in &mut self.slots {
            for (_, share) in slot.holders.extract_if(.., |(holder, _)| *holder == task) {
                slot.used -= share;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::JobId;
    use proptest::prelude::*;

    fn amount() -> impl Strategy<Value = Amount> {
        prop::sample::select(&["1", "2", "3", "1/2", "1/3", "0.4", "0.6", "1/7"]).prop_map(|text| text.parse().unwrap())
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn what_is_chosen_overfills_nothing_and_giving_it_back_frees_everything(amounts in prop::collection::vec(amount(), 0..30)) {
            let empty = Pool::new(&["0", "1", "2", "3"].map(Address::from));
            let mut pool = empty.clone();
            for (index, &amount) in (0..).zip(&amounts) {
                let room = pool.free().filter(|&(_, free)| free >= amount.share()).count();
                let chosen = pool.choose(amount, |_| true);
                prop_assert_eq!(chosen.is_some(), room >= amount.devices() as usize);
                pool.acquire(JobId(1).task(index), &chosen.unwrap_or_default().0, amount.share());
                prop_assert!(pool.slots.iter().all(|slot| slot.used <= Share::WHOLE));
            }
            (0..amounts.len() as u32).for_each(|index| pool.release(JobId(1).task(index)));
            prop_assert_eq!(pool, empty);
        }
    }
}
