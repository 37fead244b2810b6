//! Equal values share one allocation and one number.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashSet;

#[derive(Debug)]
struct Entry<T> {
    serial: u64,
    value: T,
}

/// A value from an `Interner`, which compares in one step.
#[derive(Debug)]
pub struct Interned<T>(Arc<Entry<T>>);

impl<T> Interned<T> {
    /// How many copies of this there are, the interner's own included.
    pub fn ref_count(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    /// A number that this value's interner never reuses.
    pub fn serial(&self) -> u64 {
        self.0.serial
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        self.serial() == other.serial()
    }
}

impl<T> Eq for Interned<T> {}

impl<T> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.serial().hash(state);
    }
}

struct ByValue<T>(Interned<T>);

impl<T> Borrow<T> for ByValue<T> {
    fn borrow(&self) -> &T {
        &self.0
    }
}

impl<T: PartialEq> PartialEq for ByValue<T> {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl<T: Eq> Eq for ByValue<T> {}

impl<T: Hash> Hash for ByValue<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        T::hash(&self.0, state);
    }
}

pub struct Interner<T> {
    values: FxHashSet<ByValue<T>>,
    next_serial: u64,
    sweep_at: usize,
    latest: Weak<Entry<T>>,
}

/// The copy shares the values so far, which never change, and numbers later ones by itself.
impl<T: Eq + Hash> Clone for Interner<T> {
    fn clone(&self) -> Self {
        let values = self.values.iter().map(|known| ByValue(known.0.clone())).collect();
        Self { values, latest: Weak::new(), ..*self }
    }
}

const FIRST_SWEEP: usize = 2048;

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: FxHashSet::default(), next_serial: 0, sweep_at: FIRST_SWEEP, latest: Weak::new() }
    }
}

impl<T: Eq + Hash> Interner<T> {
    /// Equal values mostly come in a row, so the latest is tried before one is made.
    pub fn intern_with(&mut self, is_wanted: impl FnOnce(&T) -> bool, make: impl FnOnce() -> T) -> Interned<T> {
        self.latest.upgrade().map(Interned).filter(|latest| is_wanted(latest)).unwrap_or_else(|| {
            let interned = self.intern(make());
            self.latest = Arc::downgrade(&interned.0);
            interned
        })
    }

    /// Forget the other values, so that an equal one gets a new serial.
    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.values.retain(|known| keep(&known.0));
        self.latest = Weak::new();
    }

    pub fn intern(&mut self, value: T) -> Interned<T> {
        if let Some(known) = self.values.get(&value) {
            return known.0.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|known| Arc::strong_count(&known.0.0) > 1);
            self.sweep_at = FIRST_SWEEP.max(2 * self.values.len());
        }
        self.next_serial += 1;
        let interned = Interned(Arc::new(Entry { serial: self.next_serial, value }));
        self.values.insert(ByValue(interned.clone()));
        interned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgets_only_what_nobody_holds() {
        let mut interner = Interner::default();
        let held = interner.intern(0);
        (1..100_000).for_each(|value| drop(interner.intern(value)));
        assert!(interner.values.len() <= FIRST_SWEEP);
        assert_eq!(interner.intern(0), held);
    }
}
