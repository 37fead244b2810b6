//! What remains of each queue's guarantee as victims are counted out on trial, computed as YuniKorn does.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::prelude::*;

/// Guarantee less use, for the resources that have a guarantee. Empty if none does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remaining(SmallVec<[(ResourceId, i128); 4]>);

impl Remaining {
    pub fn is_absent(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_overdrawn(&self) -> bool {
        self.0.iter().any(|&(_, left)| left < 0)
    }

    pub fn is_overdrawn_in(&self, amounts: &Amounts) -> bool {
        self.0.iter().any(|&(resource, left)| left < 0 && amounts.get(resource).is_some())
    }

    pub fn names_any_of(&self, amounts: &Amounts) -> bool {
        self.0.iter().any(|&(resource, _)| amounts.get(resource).is_some())
    }

    pub fn covers(&self, amounts: &Amounts) -> bool {
        let covered = |&(resource, left): &(ResourceId, i128)| amounts.get(resource).is_none_or(|it| left >= it.into());
        !self.is_absent() && self.0.iter().all(covered)
    }
}

pub struct Guarantees<'a> {
    state: &'a State,
    asking: QueueId,
    moved: FxHashMap<QueueId, Totals>,
}

impl<'a> Guarantees<'a> {
    pub fn new(state: &'a State, asking: QueueId) -> Self {
        Self { state, asking, moved: FxHashMap::default() }
    }

    pub fn add(&mut self, leaf: QueueId, amounts: &Amounts, times: i64) {
        let guaranteed =
            self.state.queues.path(leaf).filter(|&it| !self.state.queues[it].settings.guaranteed.is_empty());
        guaranteed.for_each(|queue| self.moved.entry(queue).or_default().add(amounts, times));
    }

    pub fn remaining(&self, id: QueueId) -> Remaining {
        let (queues, queue) = (&self.state.queues, &self.state.queues[id]);
        let guaranteed = &queue.settings.guaranteed;
        let is_above_asking = || queues.path(self.asking).skip(1).any(|above| above == id);
        if !guaranteed.is_empty() && !queues[self.asking].settings.guaranteed.is_empty() && is_above_asking() {
            return Remaining::default();
        }
        let mut remaining = queue.parent.map(|parent| self.remaining(parent)).unwrap_or_default();
        for (resource, guarantee) in guaranteed.iter() {
            let moved = self.moved.get(&id).map_or(0, |moved| moved.get(resource));
            let own = i128::from(guarantee) - (queue.allocated.get(resource) - queue.preempted.get(resource) + moved);
            match remaining.0.iter_mut().find(|(known, _)| *known == resource) {
                Some((_, left)) => *left = if id == self.asking { own } else { own.min(*left) },
                None => remaining.0.push((resource, own)),
            }
        }
        remaining
    }
}
