//! The order among sibling queues.

use std::cmp::Reverse;

use ordered_float::OrderedFloat;
use smallvec::{SmallVec, smallvec};

use super::shares::deserves_anything;
use crate::prelude::*;

/// Lower goes first, and paths settle ties. The parent's settings say which of the two priority fields is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    priority_first: Reverse<i32>,
    /// Whether it has all that it is guaranteed, and its share.
    share: (bool, OrderedFloat<f64>),
    priority_last: Reverse<i32>,
    /// What is pending, by resource name; or under Volcano's shares, whether it deserves anything.
    tie_break: Reverse<SmallVec<[i64; 4]>>,
}

impl State {
    pub fn queue_order(&self, id: QueueId) -> QueueKey {
        let queue = &self.queues[id];
        let Some(parent) = queue.parent.map(|parent| &self.queues[parent]).filter(|it| it.children.len() > 1) else {
            return QueueKey::default();
        };
        let priority = queue.priority().unwrap_or(i32::MIN);
        let (first, last) = if parent.settings.priority_first { (priority, 0) } else { (0, priority) };
        let amount = |&resource| i64::try_from(queue.pending.get(resource)).unwrap_or(i64::MAX);
        let tie_break = match self.switches.has_allotted_shares() {
            true => smallvec![deserves_anything(queue).into()],
            false => self.names.alphabetical().iter().map(amount).collect(),
        };
        QueueKey {
            priority_first: Reverse(first),
            share: self.standing(id),
            priority_last: Reverse(last),
            tie_break: Reverse(tie_break),
        }
    }
}
