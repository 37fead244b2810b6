//! The order among sibling queues.

use std::cmp::Reverse;

use ordered_float::OrderedFloat;
use smallvec::SmallVec;

use crate::arena::QueueId;
use crate::resources::ResourceId;
use crate::state::State;

/// Lower goes first, and paths settle ties. Priority stands in one of two places, as the parent says.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    priority_first: Reverse<i32>,
    /// Whether it has all that it is guaranteed, and its share.
    share: (bool, OrderedFloat<f64>),
    priority_last: Reverse<i32>,
    /// By resource name, since "more pending" alone is only a partial order.
    pending: Reverse<SmallVec<[i64; 4]>>,
}

impl State {
    pub fn queue_order(&self, id: QueueId) -> QueueKey {
        let (queue, mut key) = (&self.queues[id], QueueKey::default());
        let Some(parent) = queue.parent.map(|parent| &self.queues[parent]).filter(|it| it.children.len() > 1) else {
            return key;
        };
        let place = if parent.settings.priority_first { &mut key.priority_first } else { &mut key.priority_last };
        *place = Reverse(queue.priority().unwrap_or(i32::MIN));
        let pending = |&resource: &ResourceId| i64::try_from(queue.pending.get(resource)).unwrap_or(i64::MAX);
        self.names.alphabetical().iter().for_each(|resource| key.pending.0.push(pending(resource)));
        key.share = self.standing(id);
        key
    }
}
