//! The one address allocator. It serves worker → executor and executor → task.
//!
//! A refused call changes nothing.

use super::{Address, Amount, Share};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PoolError {
    #[error("there is no address {0}")]
    Unknown(Address),
    #[error("address {0} is taken")]
    Taken(Address),
    #[error("address {0} is not held")]
    NotHeld(Address),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Slot<H> {
    address: Address,
    used: Share,
    holders: Vec<(H, Share)>,
}

/// The addresses of one resource, and which holder `H` has what share of each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool<H> {
    slots: Vec<Slot<H>>,
}

impl<H> Default for Pool<H> {
    fn default() -> Self {
        Self { slots: Vec::new() }
    }
}

impl<H: Copy + PartialEq> Pool<H> {
    /// Adds a free address, unless it is there already.
    pub fn add(&mut self, address: &Address) {
        if self.position(address).is_err() {
            self.slots.push(Slot { address: address.clone(), used: Share::NONE, holders: Vec::new() });
        }
    }

    fn position(&self, address: &Address) -> Result<usize, PoolError> {
        let found = self.slots.iter().position(|slot| slot.address == *address);
        found.ok_or_else(|| PoolError::Unknown(address.clone()))
    }

    /// Each address with its free share, in order.
    pub fn free(&self) -> impl Iterator<Item = (&Address, Share)> {
        self.slots.iter().map(|slot| (&slot.address, Share::WHOLE - slot.used))
    }

    /// Each address with its holders, in order.
    pub fn holders(&self) -> impl Iterator<Item = (&Address, &[(H, Share)])> {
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

    /// Gives `holder` that share of every one of the addresses, or of none.
    pub fn acquire(&mut self, holder: H, addresses: &[Address], share: Share) -> Result<(), PoolError> {
        let places = self.checked(addresses, PoolError::Taken, |slot| {
            slot.used + share <= Share::WHOLE && slot.holders.iter().all(|&(other, _)| other != holder)
        })?;
        for place in places {
            self.slots[place].used += share;
            self.slots[place].holders.push((holder, share));
        }
        Ok(())
    }

    /// Takes back what `holder` has of every one of the addresses, or of none.
    pub fn release(&mut self, holder: H, addresses: &[Address]) -> Result<(), PoolError> {
        let holds = |slot: &Slot<H>| slot.holders.iter().any(|&(other, _)| other == holder);
        for place in self.checked(addresses, PoolError::NotHeld, holds)? {
            let slot = &mut self.slots[place];
            for (_, share) in slot.holders.extract_if(.., |(other, _)| *other == holder) {
                slot.used -= share;
            }
        }
        Ok(())
    }

    fn checked(
        &self,
        addresses: &[Address],
        refusal: fn(Address) -> PoolError,
        allowed: impl Fn(&Slot<H>) -> bool,
    ) -> Result<Vec<usize>, PoolError> {
        let mut places = Vec::with_capacity(addresses.len());
        for address in addresses {
            let place = self.position(address)?;
            if places.contains(&place) || !allowed(&self.slots[place]) {
                return Err(refusal(address.clone()));
            }
            places.push(place);
        }
        Ok(places)
    }
}

impl<'a, H: Copy + PartialEq> FromIterator<&'a Address> for Pool<H> {
    fn from_iter<I: IntoIterator<Item = &'a Address>>(addresses: I) -> Self {
        let mut pool = Self::default();
        addresses.into_iter().for_each(|address| pool.add(address));
        pool
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn addresses(numbers: &[u8]) -> Vec<Address> {
        numbers.iter().map(|number| Address(number.to_string())).collect()
    }

    fn amount() -> impl Strategy<Value = Amount> {
        prop::sample::select(&["1", "2", "3", "1/2", "1/3", "0.4", "0.6", "1/7"]).prop_map(|text| text.parse().unwrap())
    }

    #[test]
    fn refusals_name_the_address() {
        let mut pool: Pool<u8> = addresses(&[0, 1]).iter().collect();
        pool.acquire(1, &addresses(&[0]), Share::WHOLE).unwrap();
        assert_eq!(pool.acquire(2, &addresses(&[1, 0]), Share::WHOLE), Err(PoolError::Taken("0".into())));
        assert_eq!(pool.acquire(2, &addresses(&[9]), Share::WHOLE), Err(PoolError::Unknown("9".into())));
        assert_eq!(pool.release(2, &addresses(&[0])), Err(PoolError::NotHeld("0".into())));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn no_call_overfills_an_address_and_a_refused_one_changes_nothing(
            calls in prop::collection::vec((any::<bool>(), 0u8..6, prop::collection::vec(0u8..5, 1..3), amount()), 0..60)
        ) {
            let mut pool: Pool<u8> = addresses(&[0, 1, 2, 3]).iter().collect();
            for (acquire, holder, numbers, amount) in calls {
                let (before, named) = (pool.clone(), addresses(&numbers));
                let result = if acquire { pool.acquire(holder, &named, amount.share()) } else { pool.release(holder, &named) };
                prop_assert_eq!(result.is_err(), pool == before);
                for slot in &pool.slots {
                    let sum = slot.holders.iter().fold(Share::NONE, |sum, &(_, share)| sum + share);
                    prop_assert!(sum == slot.used && sum <= Share::WHOLE);
                }
            }
        }

        #[test]
        fn what_is_chosen_can_be_taken_and_giving_it_back_frees_everything(amounts in prop::collection::vec(amount(), 0..30)) {
            let empty: Pool<usize> = addresses(&[0, 1, 2, 3]).iter().collect();
            let (mut pool, mut held) = (empty.clone(), Vec::new());
            for (holder, amount) in amounts.into_iter().enumerate() {
                let room = pool.free().filter(|&(_, free)| free >= amount.share()).count();
                let chosen = pool.choose(amount, |_| true);
                prop_assert_eq!(chosen.is_some(), room >= amount.devices() as usize);
                if let Some((chosen, _)) = chosen {
                    prop_assert_eq!(pool.acquire(holder, &chosen, amount.share()), Ok(()));
                    held.push((holder, chosen));
                }
            }
            for (holder, chosen) in held {
                prop_assert_eq!(pool.release(holder, &chosen), Ok(()));
            }
            prop_assert_eq!(pool, empty);
        }
    }
}
