//! What is remembered of evicted jobs until they ask again.

use std::collections::BTreeMap;

use super::Seniority;
use crate::prelude::*;

/// Past this many evicted jobs that have not come back, the one evicted longest ago is forgotten.
const MAX_REMEMBERED: usize = 1 << 16;

/// What a job keeps from one life to the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Past {
    pub seniority: Seniority,
    /// How long it has run, up to `Job::running_since`.
    pub attained: Time,
    pub estimate: Option<Time>,
    /// When it was last removed while running. If it is reported again with an earlier start, the time up to then is
    /// already in `attained`.
    pub left_at: Option<Time>,
}

/// Jobs that have left, by key. Lone asks may share a key, and each that asks again takes the oldest entry.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    /// Whether jobs that were not evicted are remembered too.
    pub keeps_all: bool,
    by_key: BTreeMap<(Name, u64), Past>,
    by_age: BTreeMap<u64, Name>,
    serial: u64,
}

impl History {
    pub fn remember(&mut self, key: Name, past: Past) {
        if self.by_age.len() >= MAX_REMEMBERED
            && let Some((age, key)) = self.by_age.pop_first()
        {
            self.by_key.remove(&(key, age));
        }
        self.serial += 1;
        self.by_age.insert(self.serial, key.clone());
        self.by_key.insert((key, self.serial), past);
    }

    pub fn take(&mut self, key: &Name) -> Option<Past> {
        let entry = self.by_key.range((key.clone(), 0)..).next().filter(|((known, _), _)| known == key)?.0.clone();
        self.by_age.remove(&entry.1);
        self.by_key.remove(&entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgets_the_oldest_when_full() {
        let (mut history, name) = (History::default(), |number: usize| Name::from(number.to_string()));
        let past = Past { seniority: (Time::ZERO, 0), attained: Time::ZERO, estimate: None, left_at: None };
        (0..=MAX_REMEMBERED).for_each(|number| history.remember(name(number), past));
        assert_eq!((history.by_key.len(), history.by_age.len()), (MAX_REMEMBERED, MAX_REMEMBERED));
        assert!(history.take(&name(0)).is_none() && history.take(&name(1)).is_some());
        assert!(history.take(&name(1)).is_none());
    }
}
