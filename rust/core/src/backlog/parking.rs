//! Buckets of blocked lanes, and what opens them.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use smallvec::{SmallVec, smallvec};

use super::{Backlog, Block, BlockKey, OrderKey, RequeueEvent};
use crate::arena::{AppId, AskId, ClassId, PoolId, QueueId};
use crate::ask::{Demand, SharedDemand};
use crate::state::State;

/// Each watch, with how much of its resource is needed.
type Watching = SmallVec<[(RequeueEvent, i64); 1]>;

#[derive(Debug)]
pub(super) struct UnschedulablePool {
    pub leaf: QueueId,
    block_key: BlockKey,
    /// Of the ask that closed it. Where a watch looks at a size, the fate makes all sizes in the bucket the same.
    demand: SharedDemand,
    pub lanes: BTreeSet<(OrderKey, ClassId)>,
    /// Empty while it is open.
    pub watching: Watching,
    /// Its entry in the leaf while it is open.
    pub listed: Option<OrderKey>,
}

impl UnschedulablePool {
    pub fn head(&self) -> ClassId {
        self.lanes.first().expect("an empty bucket is dropped").1
    }

    pub fn is_about_the_app(&self) -> bool {
        matches!(
            self.block_key,
            BlockKey::Slot(_) | BlockKey::Shared(_, Some(_)) | BlockKey::Gang(_) | BlockKey::Singleton(_)
        )
    }
}

impl Backlog {
    /// Set aside the lane of this ask, and keep every lane of the same fate aside with it.
    pub fn park(&mut self, state: &State, ask: AskId, Block { block_key, watches }: Block) {
        let Some(lane) = self.lane(ask) else { return };
        let (leaf, demand) = (state.leaf_of(ask), &state.asks[ask].demand);
        let id = *self.bucket_ids.entry((leaf, block_key.clone())).or_insert_with(|| {
            let (demand, lanes) = (demand.clone(), BTreeSet::new());
            self.buckets.insert(UnschedulablePool {
                leaf,
                block_key,
                demand,
                lanes,
                watching: Watching::new(),
                listed: None,
            })
        });
        let needed =
            |watch: RequeueEvent| (watch, watch.resource().map_or(0, |resource| demand.needs.or_zero(resource)));
        self.buckets[id].demand = demand.clone();
        self.watch(id, watches.into_iter().map(needed).collect());
        self.relist_lane(state, lane, Some(id));
    }

    /// Close the bucket of this fate, if there is one and it is open.
    pub fn close(&mut self, state: &State, leaf: QueueId, block_key: BlockKey, watch: RequeueEvent) {
        if let Some(&id) = self.bucket_ids.get(&(leaf, block_key)).filter(|&&id| self.buckets[id].watching.is_empty()) {
            self.watch(id, smallvec![(watch, 0)]);
            self.relist_bucket(state, id);
        }
    }

    pub fn is_parked(&self, ask: AskId) -> bool {
        self.lane(ask).and_then(|lane| self.bucket_of(lane)).is_some_and(|it| !self.buckets[it].watching.is_empty())
    }

    /// Whether any bucket is closed.
    pub fn is_watching(&self) -> bool {
        !self.watchers.is_empty()
    }

    /// Open the buckets that watch for this, need at most `available` of its resource, and are `helped`.
    pub fn open(&mut self, state: &State, watch: RequeueEvent, available: i64, helped: impl Fn(&Demand) -> bool) {
        let Some(watchers) = self.watchers.get(&watch) else { return };
        let watchers =
            watchers.iter().take_while(|&&(needed, _)| needed <= available.max(0)).map(|&(_, bucket)| bucket);
        let opened: Vec<_> = watchers.filter(|&bucket| helped(&self.buckets[bucket].demand)).collect();
        opened.into_iter().for_each(|bucket| self.open_bucket(state, bucket));
    }

    pub fn open_all(&mut self, state: &State) {
        let closed: Vec<_> = self.buckets.iter().filter(|(_, it)| !it.watching.is_empty()).map(|(id, _)| id).collect();
        closed.into_iter().for_each(|bucket| self.open_bucket(state, bucket));
    }

    pub fn wake_ask(&mut self, state: &State, ask: AskId) {
        if let Some(lane) = self.lane(ask).filter(|&lane| self.bucket_of(lane).is_some()) {
            self.relist_lane(state, lane, None);
        }
    }

    /// The application has started, or may no longer need a slot to.
    pub fn wake_app(&mut self, state: &State, app: AppId) {
        let woken = self.flows.get(app).map(|flow| flow.parked_on_the_app.clone()).unwrap_or_default();
        woken.into_iter().for_each(|lane| self.relist_lane(state, lane, None));
    }

    fn open_bucket(&mut self, state: &State, bucket: PoolId) {
        self.watch(bucket, Watching::new());
        self.relist_bucket(state, bucket);
    }

    fn watch(&mut self, id: PoolId, watching: Watching) {
        for (watch, needed) in std::mem::replace(&mut self.buckets[id].watching, watching) {
            if let Entry::Occupied(mut watchers) = self.watchers.entry(watch) {
                watchers.get_mut().remove(&(needed, id));
                if watchers.get().is_empty() {
                    watchers.remove();
                }
            }
        }
        for &(watch, needed) in &self.buckets[id].watching {
            self.watchers.entry(watch).or_default().insert((needed, id));
        }
    }

    /// List an open bucket in its leaf under its first turn. An empty one is dropped.
    pub(super) fn relist_bucket(&mut self, state: &State, id: PoolId) {
        let bucket = &mut self.buckets[id];
        let (leaf, listed) = (bucket.leaf, &mut self.leaves.entry(bucket.leaf).open_buckets);
        if let Some(turn) = bucket.listed.take() {
            listed.remove(&(turn, id));
        }
        match bucket.lanes.first() {
            Some((turn, _)) if bucket.watching.is_empty() => {
                listed.insert((turn.clone(), id));
                bucket.listed = Some(turn.clone());
            }
            Some(_) => (),
            None => {
                self.watch(id, Watching::new());
                self.bucket_ids.remove(&(leaf, self.buckets.remove(id).block_key));
            }
        }
        self.relist_path(state, leaf);
    }
}
