use smallvec::SmallVec;

use super::ResourceId;

/// Stated amounts. A resource that is absent differs from one at zero: in a limit, it is unlimited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts(SmallVec<[(ResourceId, i64); 3]>);

impl Amounts {
    #[inline]
    pub fn get(&self, resource: ResourceId) -> Option<i64> {
        self.iter().find(|&(id, _)| id == resource).map(|(_, amount)| amount)
    }

    #[inline]
    pub fn or_zero(&self, resource: ResourceId) -> i64 {
        self.get(resource).unwrap_or(0)
    }

    pub fn set(&mut self, resource: ResourceId, amount: i64) {
        match self.0.binary_search_by_key(&resource, |&(id, _)| id) {
            Ok(place) => self.0[place].1 = amount,
            Err(place) => self.0.insert(place, (resource, amount)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ResourceId, i64)> + '_ {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn shares_a_resource_with(&self, other: &Self) -> bool {
        self.iter().any(|(resource, _)| other.get(resource).is_some())
    }
}

impl FromIterator<(ResourceId, i64)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (ResourceId, i64)>>(pairs: I) -> Self {
        let mut amounts = Self::default();
        pairs.into_iter().for_each(|(resource, amount)| amounts.set(resource, amount));
        amounts
    }
}

/// The same as a cast, which for 128 bits is a slow call.
#[inline]
pub fn to_float(total: i128) -> f64 {
    #[cold]
    #[inline(never)]
    fn wide(total: i128) -> f64 {
        total as f64
    }
    i64::try_from(total).map_or_else(|_| wide(total), |narrow| narrow as f64)
}

/// How many resources a `Totals` holds without an allocation.
const INLINE: usize = 4;

/// A sum of amounts. It has 128 bits, so no number of 64-bit terms that fits in memory overflows it.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    first: [i128; INLINE],
    rest: Box<[i128]>,
}

impl Totals {
    #[inline]
    pub fn get(&self, resource: ResourceId) -> i128 {
        let index = resource.index();
        self.first.get(index).or_else(|| self.rest.get(index - INLINE)).copied().unwrap_or(0)
    }

    /// Add `amounts` this many times; -1 takes them away.
    #[inline]
    pub fn add(&mut self, amounts: &Amounts, times: i64) {
        for (resource, amount) in amounts.iter() {
            self.add_one(resource, i128::from(amount) * i128::from(times));
        }
    }

    #[inline]
    pub fn add_one(&mut self, resource: ResourceId, amount: i128) {
        match self.first.get_mut(resource.index()) {
            Some(total) => *total += amount,
            None => self.add_to_rest(resource.index() - INLINE, amount),
        }
    }

    #[cold]
    fn add_to_rest(&mut self, index: usize, amount: i128) {
        if self.rest.len() <= index {
            self.rest = self.rest.iter().copied().chain(std::iter::repeat(0)).take(index + 1).collect();
        }
        self.rest[index] += amount;
    }

    /// The resources that are not at zero.
    pub fn iter(&self) -> impl Iterator<Item = (ResourceId, i128)> + '_ {
        let totals = self.first.iter().chain(&self.rest).enumerate();
        totals.filter(|&(_, &total)| total != 0).map(|(index, &total)| (ResourceId(index as u16), total))
    }

    pub fn is_zero(&self) -> bool {
        self.iter().next().is_none()
    }

    /// The largest fraction that this is of any resource of `whole`.
    pub fn dominant_share(&self, whole: &Self) -> f64 {
        whole.iter().map(|(resource, total)| self.get(resource) as f64 / total as f64).fold(0.0, f64::max)
    }

    pub fn covers(&self, amounts: &Amounts) -> bool {
        amounts.iter().all(|(resource, amount)| self.get(resource) >= amount.into())
    }
}

impl PartialEq for Totals {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl From<&Amounts> for Totals {
    fn from(amounts: &Amounts) -> Self {
        let mut totals = Self::default();
        totals.add(amounts, 1);
        totals
    }
}
