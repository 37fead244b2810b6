use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// A bag of priorities.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Priorities(BTreeMap<i32, u32>);

impl Priorities {
    pub fn highest(&self) -> Option<i32> {
        self.0.last_key_value().map(|(&priority, _)| priority)
    }

    pub fn lowest(&self) -> Option<i32> {
        self.0.first_key_value().map(|(&priority, _)| priority)
    }

    /// Take one priority out and put another in; either may be absent.
    pub fn replace(&mut self, old: Option<i32>, new: Option<i32>) {
        if let Some(new) = new {
            *self.0.entry(new).or_default() += 1;
        }
        if let Some(Entry::Occupied(mut entry)) = old.map(|old| self.0.entry(old)) {
            *entry.get_mut() -= 1;
            if *entry.get() == 0 {
                entry.remove();
            }
        }
    }
}
