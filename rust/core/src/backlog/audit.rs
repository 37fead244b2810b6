use super::{Backlog, Position};
use crate::error::{Discrepancy, verify};
use crate::prelude::*;

impl Backlog {
    /// Check that every class can be reached from its root queue or from an event, under its current keys.
    pub fn audit(&self, state: &State) -> Result<(), Discrepancy> {
        verify!(self.class_ids.len() == self.classes.len(), "the index of classes has the wrong size");
        for (id, class) in self.classes.iter() {
            for (key, ask) in class.asks.iter() {
                let waits = state.asks.get(*ask).is_some_and(|it| it.status == Status::Pending && it.order() == *key);
                verify!(waits && self.class(*ask) == Some(id), "a class has an ask that does not wait there");
            }
            let (app, head) = (&state.apps[class.app], class.asks.first().map(|(key, _)| key));
            let (app_queue, leaf) = (self.apps.get(class.app), self.leaves.get(app.queue));
            let listed = app_queue.zip(leaf).is_some_and(|(app_queue, leaf)| match &class.position {
                Some(Position::Active(key)) => {
                    let in_leaf = app_queue.listed.as_ref().is_some_and(|it| it.0 == app.key && leaf.apps.contains(it));
                    in_leaf && Some(key) == head && app_queue.active.contains(&(key.clone(), id))
                }
                Some(Position::Parked(pool, order_key)) => {
                    let in_pool = self.pools[*pool].classes.contains(&(order_key.clone(), id));
                    in_pool && Some(&order_key.1) == head && order_key.0 <= app.key && app_queue.parked.contains(&id)
                }
                None => false,
            });
            verify!(listed, "a class of application {} is out of order", app.spec.name);
        }
        for (id, pool) in self.pools.iter() {
            let in_leaf =
                |order_key| self.leaves.get(pool.leaf).is_some_and(|it| it.woken_pools.contains(&(order_key, id)));
            let has_parked =
                |(event, needed): &(_, _)| self.subscribers.get(event).is_some_and(|it| it.contains(&(*needed, id)));
            let reachable = pool.classes.first().is_some_and(|(order_key, _)| match &*pool.subscriptions {
                [] => in_leaf(order_key.clone()),
                subscriptions => subscriptions.iter().all(has_parked),
            });
            verify!(reachable, "a pool of queue {} can never be reached", state.queues[pool.leaf].path);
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
