use std::collections::BTreeMap;

/// A multiset of priorities. Most contain one value many times, so the highest is kept outside the tree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Priorities {
    highest: Option<(i32, i64)>,
    lower: BTreeMap<i32, i64>,
}

impl Priorities {
    pub fn highest(&self) -> Option<i32> {
        self.highest.map(|(priority, _)| priority)
    }

    pub fn lowest(&self) -> Option<i32> {
        self.lower.first_key_value().map(|(&priority, _)| priority).or(self.highest())
    }

    /// Put a priority in this many times; -1 takes it out.
    #[inline]
    pub fn add(&mut self, priority: i32, times: i64) {
        match &mut self.highest {
            Some((highest, count)) if *highest == priority && *count + times > 0 => *count += times,
            _ => self.rearrange(priority, times),
        }
    }

    fn rearrange(&mut self, priority: i32, times: i64) {
        match self.highest {
            Some((highest, _)) if priority == highest => self.highest = self.lower.pop_last(),
            Some((highest, _)) if priority < highest => {
                if *self.lower.entry(priority).and_modify(|count| *count += times).or_insert(times) == 0 {
                    self.lower.remove(&priority);
                }
            }
            _ => self.lower.extend(self.highest.replace((priority, times))),
        }
    }
}

impl FromIterator<i32> for Priorities {
    fn from_iter<I: IntoIterator<Item = i32>>(priorities: I) -> Self {
        let mut bag = Self::default();
        priorities.into_iter().for_each(|priority| bag.add(priority, 1));
        bag
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn behaves_as_a_list(steps in prop::collection::vec((-2..3, 0..3_usize), 0..60)) {
            let (mut bag, mut list) = (Priorities::default(), Vec::new());
            for (priority, times) in steps {
                if times > 0 {
                    bag.add(priority, times as i64);
                    list.resize(list.len() + times, priority);
                } else if let Some(place) = list.iter().position(|&it| it == priority) {
                    bag.add(list.remove(place), -1);
                }
                prop_assert_eq!((bag.lowest(), bag.highest()), (list.iter().copied().min(), list.iter().copied().max()));
                prop_assert_eq!(&bag, &list.iter().copied().collect());
            }
        }
    }
}
