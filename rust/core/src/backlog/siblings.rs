//! The children of each queue that have work, as a heap over `Queue::key`.

use crate::arena::{QueueId, SecondaryMap};
use crate::queues::Queues;

/// The heaps store no keys, so each change to a queue's key must be followed by `settle` before the next.
#[derive(Clone, Debug, Default)]
pub struct Siblings {
    heaps: SecondaryMap<QueueId, Vec<QueueId>>,
    places: SecondaryMap<QueueId, Option<usize>>,
}

impl Siblings {
    pub fn first(&self, parent: QueueId) -> Option<QueueId> {
        self.heaps.get(parent)?.first().copied()
    }

    pub fn is_listed(&self, queue: QueueId) -> bool {
        self.places.get(queue).is_some_and(Option::is_some)
    }

    pub fn set_listed(&mut self, queues: &Queues, parent: QueueId, queue: QueueId, listed: bool) {
        let heap = self.heaps.entry(parent);
        let moved = match self.places.take(queue) {
            Some(place) if listed => Some((queue, place)),
            Some(place) => {
                heap.swap_remove(place);
                heap.get(place).map(|&moved| (moved, place))
            }
            None => listed.then(|| {
                heap.push(queue);
                (queue, heap.len() - 1)
            }),
        };
        if let Some((moved, place)) = moved {
            *self.places.entry(moved) = Some(place);
            self.settle(queues, moved);
        }
    }

    pub fn settle(&mut self, queues: &Queues, queue: QueueId) {
        let Some((&Some(mut place), parent)) = self.places.get(queue).zip(queues[queue].parent) else { return };
        let heap = self.heaps.entry(parent);
        loop {
            let is_before = |one: usize, other: usize| one < heap.len() && precedes(queues, heap[one], heap[other]);
            let (above, left) = (place.saturating_sub(1) / 2, 2 * place + 1);
            let below = left + usize::from(is_before(left + 1, left));
            let next = match place {
                1.. if is_before(place, above) => above,
                _ if is_before(below, place) => below,
                _ => break,
            };
            heap.swap(place, next);
            *self.places.entry(heap[place]) = Some(place);
            place = next;
        }
        *self.places.entry(queue) = Some(place);
    }

    /// Whether a listed queue is where its parent's heap says, and comes after the one above it there.
    pub fn is_in_order(&self, queues: &Queues, parent: QueueId, queue: QueueId) -> bool {
        let Some((&Some(place), heap)) = self.places.get(queue).zip(self.heaps.get(parent)) else { return true };
        heap.get(place) == Some(&queue) && (place == 0 || precedes(queues, heap[(place - 1) / 2], queue))
    }
}

#[inline(never)]
fn precedes(queues: &Queues, one: QueueId, other: QueueId) -> bool {
    (&queues[one].key, &queues[one].path) < (&queues[other].key, &queues[other].path)
}
