//! The asks that may act, in order; and those that may not, out of the way.
//!
//! Asks of one application that would fare alike share a *lane*, of which only the head is tried. A lane that is
//! blocked is parked in a *bucket* with the lanes that share its fate, and costs nothing until what the bucket watches
//! for happens. An opened bucket hands its lanes back one at a time, as their turns come, and the first that fails
//! closes it again. So one release in a deep backlog costs two attempts, not one per ask.

mod audit;
mod block;
mod parking;
mod siblings;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

pub use block::{Block, BlockKey, EquivalenceKey, RequeueEvent};

use crate::app::AppKey;
use crate::arena::{AppId, Arena, AskId, ClassId, PoolId, QueueId, SecondaryMap};
use crate::ask::AskKey;
use crate::config::AppOrder;
use crate::ordered_queue::OrderedQueue;
use crate::state::State;
use parking::UnschedulablePool;
use siblings::Siblings;

/// What makes asks of one application interchangeable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClassKey {
    Shared(EquivalenceKey),
    /// The members of a gang that has yet to be whole.
    Gang,
    Singleton(AskId),
}

/// A lane's turn within its leaf.
type OrderKey = (AppKey, AskKey);

#[derive(Debug)]
enum Position {
    Active(AskKey),
    Parked(PoolId, OrderKey),
}

#[derive(Debug)]
struct EquivalenceClass {
    app: AppId,
    class: ClassKey,
    asks: OrderedQueue<(AskKey, AskId)>,
    listing: Option<Position>,
}

/// An application's lanes.
#[derive(Debug, Default)]
struct AppQueue {
    active: OrderedQueue<(AskKey, ClassId)>,
    parked: BTreeSet<ClassId>,
    /// Those of them whose fate a change in the application may alter.
    parked_on_the_app: BTreeSet<ClassId>,
    /// The key that the parked lanes are filed under. It may flatter the application, which only wakes them early.
    parked_key: AppKey,
    listed: Option<FlowEntry>,
}

/// The ask's key matters only where asks are ordered across applications.
type FlowEntry = (AppKey, Option<AskKey>, AppId);

/// What may act in a leaf.
#[derive(Debug, Default)]
struct Leaf {
    flows: OrderedQueue<FlowEntry>,
    open_buckets: BTreeSet<(OrderKey, PoolId)>,
}

#[derive(Debug, Default)]
pub struct Backlog {
    lanes: Arena<ClassId, EquivalenceClass>,
    lane_ids: FxHashMap<(AppId, ClassKey), ClassId>,
    lane_of: SecondaryMap<AskId, Option<ClassId>>,
    flows: SecondaryMap<AppId, AppQueue>,
    leaves: SecondaryMap<QueueId, Leaf>,
    siblings: Siblings,
    buckets: Arena<PoolId, UnschedulablePool>,
    bucket_ids: FxHashMap<(QueueId, BlockKey), PoolId>,
    /// Closed buckets by what they watch for, then by how much of its resource they need.
    watchers: FxHashMap<RequeueEvent, BTreeSet<(i64, PoolId)>>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn class_of(&self, ask: AskId) -> Option<ClassKey> {
        self.lane(ask).map(|lane| self.lanes[lane].class)
    }

    /// Put an ask in the lane of its class, unless it is there.
    pub fn file(&mut self, state: &State, ask: AskId, class: ClassKey) {
        if self.class_of(ask) != Some(class) {
            self.remove(state, ask);
            self.join_lane(state, ask, class);
        }
        // These classes say nothing of age or claims, so the ask may have changed though its class has not.
        if matches!(class, ClassKey::Gang | ClassKey::Singleton(_)) {
            self.wake_ask(state, ask);
        }
    }

    fn join_lane(&mut self, state: &State, ask: AskId, class: ClassKey) {
        let (app, key) = (state.asks[ask].owner(), state.asks[ask].order());
        let new_lane =
            || self.lanes.insert(EquivalenceClass { app, class, asks: OrderedQueue::default(), listing: None });
        let lane = *self.lane_ids.entry((app, class)).or_insert_with(new_lane);
        *self.lane_of.entry(ask) = Some(lane);
        let asks = &mut self.lanes[lane].asks;
        let is_head = asks.first().is_none_or(|(head, _)| key < *head);
        asks.insert((key, ask));
        if is_head {
            self.relist_lane(state, lane, self.bucket_of(lane));
        }
    }

    #[inline]
    pub fn remove(&mut self, state: &State, ask: AskId) {
        if let Some(lane) = self.lane_of.take(ask) {
            self.leave_lane(state, ask, lane);
        }
    }

    fn leave_lane(&mut self, state: &State, ask: AskId, lane: ClassId) {
        let asks = &mut self.lanes[lane].asks;
        if asks.first().is_some_and(|&(_, head)| head == ask) {
            asks.pop_first();
            self.relist_lane(state, lane, self.bucket_of(lane));
        } else {
            asks.remove(&(state.asks[ask].order(), ask));
        }
    }

    /// The ask whose turn it is below `root`.
    pub fn front(&mut self, state: &State, root: QueueId) -> Option<AskId> {
        let leaf = std::iter::successors(Some(root), |&queue| self.siblings.first(queue)).last()?;
        loop {
            let Leaf { flows, open_buckets } = self.leaves.get(leaf)?;
            let active = flows.first().and_then(|(app_key, _, app)| {
                self.flows.get(*app)?.active.first().map(|(ask_key, lane)| ((app_key, ask_key), *lane))
            });
            match open_buckets.first() {
                Some((turn, bucket)) if active.is_none_or(|(active, _)| (&turn.0, &turn.1) < active) => {
                    self.relist_lane(state, self.buckets[*bucket].head(), None);
                }
                _ => return self.lanes[active?.1].asks.first().map(|&(_, ask)| ask),
            }
        }
    }

    /// `App::key` has changed.
    pub fn rekey_app(&mut self, state: &State, app: AppId) {
        let Some(flow) = self.flows.get(app) else { return };
        if !flow.parked.is_empty() && state.apps[app].key < flow.parked_key {
            self.flows.entry(app).parked_key = state.apps[app].key.clone();
            for lane in self.flows.entry(app).parked.clone() {
                self.relist_lane(state, lane, self.bucket_of(lane));
            }
        }
        self.relist_flow(state, app);
    }

    /// `Queue::key` has changed.
    #[inline]
    pub fn rekey_queue(&mut self, state: &State, queue: QueueId) {
        if self.siblings.is_listed(queue) {
            self.siblings.settle(&state.queues, queue);
        }
    }

    fn lane(&self, ask: AskId) -> Option<ClassId> {
        *self.lane_of.get(ask)?
    }

    fn bucket_of(&self, lane: ClassId) -> Option<PoolId> {
        match self.lanes[lane].listing {
            Some(Position::Parked(bucket, _)) => Some(bucket),
            _ => None,
        }
    }

    /// File a lane under its present head: in a bucket, or as active. An empty lane is dropped.
    fn relist_lane(&mut self, state: &State, id: ClassId, bucket: Option<PoolId>) {
        let left = self.bucket_of(id);
        let lane = &mut self.lanes[id];
        let (app, flow) = (lane.app, self.flows.entry(lane.app));
        match lane.listing.take() {
            Some(Position::Active(key)) => flow.active.remove(&(key, id)),
            Some(Position::Parked(bucket, turn)) => {
                self.buckets[bucket].lanes.remove(&(turn, id));
                flow.parked.remove(&id);
                flow.parked_on_the_app.remove(&id);
            }
            None => (),
        }
        match (lane.asks.first().map(|(key, _)| key.clone()), bucket) {
            (None, _) => drop(self.lane_ids.remove(&(app, self.lanes.remove(id).class))),
            (Some(head), None) => {
                flow.active.insert((head.clone(), id));
                lane.listing = Some(Position::Active(head));
            }
            (Some(head), Some(bucket)) => {
                if flow.parked.is_empty() {
                    flow.parked_key = state.apps[app].key.clone();
                }
                let turn = (flow.parked_key.clone(), head);
                flow.parked.insert(id);
                flow.parked_on_the_app.extend(self.buckets[bucket].is_about_the_app().then_some(id));
                self.buckets[bucket].lanes.insert((turn.clone(), id));
                lane.listing = Some(Position::Parked(bucket, turn));
            }
        }
        self.relist_flow(state, app);
        left.into_iter().chain(bucket.filter(|_| bucket != left)).for_each(|it| self.relist_bucket(state, it));
    }

    fn relist_flow(&mut self, state: &State, id: AppId) {
        let (app, flow) = (&state.apps[id], self.flows.entry(id));
        let by_ask = state.queues[app.queue].settings.app_order == AppOrder::ByAsk;
        let wanted = flow.active.first().map(|(head, _)| (&app.key, by_ask.then_some(head)));
        if wanted == flow.listed.as_ref().map(|(app_key, head, _)| (app_key, head.as_ref())) {
            return;
        }
        let wanted = wanted.map(|(app_key, head)| (app_key.clone(), head.cloned(), id));
        let flows = &mut self.leaves.entry(app.queue).flows;
        if let Some(old) = std::mem::replace(&mut flow.listed, wanted.clone()) {
            flows.remove(&old);
        }
        flows.extend(wanted);
        self.relist_path(state, app.queue);
    }

    /// List each queue from `leaf` up in its parent if, and only if, something may act below it.
    fn relist_path(&mut self, state: &State, leaf: QueueId) {
        for (queue, parent) in state.queues.path(leaf).zip(state.queues.path(leaf).skip(1)) {
            let has_work = self.has_work(queue);
            if has_work == self.siblings.is_listed(queue) {
                break;
            }
            self.siblings.set_listed(&state.queues, parent, queue, has_work);
        }
    }

    fn has_work(&self, queue: QueueId) -> bool {
        let in_leaf =
            self.leaves.get(queue).is_some_and(|leaf| !leaf.flows.is_empty() || !leaf.open_buckets.is_empty());
        in_leaf || self.siblings.first(queue).is_some()
    }
}
