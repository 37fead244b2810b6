use super::{Backlog, Position};
use crate::ask::Status;
use crate::error::{Discrepancy, verify};
use crate::state::State;

impl Backlog {
    /// Check that every lane can be reached from its root or from a watch, under the keys that it has now.
    pub fn audit(&self, state: &State) -> Result<(), Discrepancy> {
        verify!(self.lane_ids.len() == self.lanes.len(), "the index of lanes has the wrong size");
        for (id, lane) in self.lanes.iter() {
            for (key, ask) in lane.asks.iter() {
                let waits = state.asks.get(*ask).is_some_and(|it| it.status == Status::Pending && it.order() == *key);
                verify!(waits && self.lane(*ask) == Some(id), "a lane holds an ask that does not wait there");
            }
            let (app, head) = (&state.apps[lane.app], lane.asks.first().map(|(key, _)| key));
            let (flow, leaf) = (self.flows.get(lane.app), self.leaves.get(app.queue));
            let listed = flow.zip(leaf).is_some_and(|(flow, leaf)| match &lane.listing {
                Some(Position::Active(key)) => {
                    let in_leaf = flow.listed.as_ref().is_some_and(|it| it.0 == app.key && leaf.flows.contains(it));
                    in_leaf && Some(key) == head && flow.active.contains(&(key.clone(), id))
                }
                Some(Position::Parked(bucket, turn)) => {
                    let in_bucket = self.buckets[*bucket].lanes.contains(&(turn.clone(), id));
                    in_bucket && Some(&turn.1) == head && turn.0 <= app.key && flow.parked.contains(&id)
                }
                None => false,
            });
            verify!(listed, "a lane of application {} is out of order", app.spec.name);
        }
        for (id, bucket) in self.buckets.iter() {
            let in_leaf = |turn| self.leaves.get(bucket.leaf).is_some_and(|it| it.open_buckets.contains(&(turn, id)));
            let is_watching =
                |(watch, needed): &(_, _)| self.watchers.get(watch).is_some_and(|it| it.contains(&(*needed, id)));
            let reachable = bucket.lanes.first().is_some_and(|(turn, _)| match &*bucket.watching {
                [] => in_leaf(turn.clone()),
                watching => watching.iter().all(is_watching),
            });
            verify!(reachable, "a bucket of queue {} can never be reached", state.queues[bucket.leaf].path);
        }
        for (id, queue) in state.queues.iter() {
            let is_sound = |parent| {
                self.siblings.is_listed(id) == self.has_work(id) && self.siblings.is_in_order(&state.queues, parent, id)
            };
            verify!(queue.parent.is_none_or(is_sound), "queue {} is listed wrongly", queue.path);
        }
        Ok(())
    }
}
