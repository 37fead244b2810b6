//! Pools of blocked classes, and how events wake them.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use smallvec::{SmallVec, smallvec};

use super::{Backlog, Block, BlockKey, OrderKey, RequeueEvent};
use crate::arena::{ClassId, PoolId};
use crate::ask::SharedDemand;
use crate::prelude::*;

/// Each event, with how much of its resource the pool needs.
type Subscriptions = SmallVec<[(RequeueEvent, i64); 1]>;

#[derive(Clone, Debug)]
pub(super) struct UnschedulablePool {
    pub leaf: QueueId,
    block_key: BlockKey,
    /// The size of the ask that last parked the pool. If an event depends on size, all of the pool's asks need this
    /// much.
    demand: SharedDemand,
    pub classes: BTreeSet<(OrderKey, ClassId)>,
    /// Empty while the pool is awake.
    pub subscriptions: Subscriptions,
    /// The pool's entry in its leaf while it is awake.
    pub listed: Option<OrderKey>,
}

impl UnschedulablePool {
    pub fn head(&self) -> ClassId {
        self.classes.first().expect("an empty pool is dropped").1
    }

    pub fn depends_on_app(&self) -> bool {
        matches!(
            self.block_key,
            BlockKey::Slot(_)
                | BlockKey::Shared(_, Some(_))
                | BlockKey::Gang(_)
                | BlockKey::EqualGangs { .. }
                | BlockKey::Singleton(_)
        )
    }
}

impl Backlog {
    /// Park this ask's class in the pool of its block key, which parks the other classes in that pool too.
    pub fn park(&mut self, state: &State, ask: AskId, Block { key: block_key, events }: Block) {
        let Some(class) = self.class(ask) else { return };
        let (leaf, demand) = match &block_key {
            BlockKey::SizeClass { at_least, .. } => (state.leaf_of(ask), &at_least.clone()),
            _ => (state.leaf_of(ask), &state.asks[ask].demand),
        };
        let id = *self.pool_ids.entry((leaf, block_key.clone())).or_insert_with(|| {
            let (demand, classes) = (demand.clone(), BTreeSet::new());
            self.pools.insert(UnschedulablePool {
                leaf,
                block_key,
                demand,
                classes,
                subscriptions: Subscriptions::new(),
                listed: None,
            })
        });
        let needed =
            |event: RequeueEvent| (event, event.resource().map_or(0, |resource| demand.needs.or_zero(resource)));
        self.pools[id].demand = demand.clone();
        self.subscribe(id, events.into_iter().map(needed).collect());
        self.reposition_class(state, class, Some(id));
    }

    /// Park the pool with this key, if there is one and it is awake.
    pub fn park_pool(&mut self, state: &State, leaf: QueueId, block_key: BlockKey, event: RequeueEvent) {
        if let Some(&id) = self.pool_ids.get(&(leaf, block_key)).filter(|&&id| self.pools[id].subscriptions.is_empty())
        {
            self.subscribe(id, smallvec![(event, 0)]);
            self.reposition_pool(state, id);
        }
    }

    pub fn has_pool(&self, leaf: QueueId, key: &BlockKey) -> bool {
        self.pool_ids.contains_key(&(leaf, key.clone()))
    }

    /// Whether any pool is parked.
    pub fn has_parked(&self) -> bool {
        !self.subscribers.is_empty()
    }

    /// Wake the pools that wait for `event`, need at most `available` of its resource, and whose size is `helped`.
    pub fn wake(&mut self, state: &State, event: RequeueEvent, available: i64, helped: impl Fn(&Demand) -> bool) {
        let Some(subscribers) = self.subscribers.get(&event) else { return };
        let subscribers =
            subscribers.iter().take_while(|&&(needed, _)| needed <= available.max(0)).map(|&(_, pool)| pool);
        let opened: Vec<_> = subscribers.filter(|&pool| helped(&self.pools[pool].demand)).collect();
        opened.into_iter().for_each(|pool| self.wake_pool(state, pool));
    }

    pub fn wake_all(&mut self, state: &State) {
        let closed: Vec<_> =
            self.pools.iter().filter(|(_, it)| !it.subscriptions.is_empty()).map(|(id, _)| id).collect();
        closed.into_iter().for_each(|pool| self.wake_pool(state, pool));
    }

    pub fn wake_ask(&mut self, state: &State, ask: AskId) {
        if let Some(class) = self.class(ask).filter(|&class| self.pool_of(class).is_some()) {
            self.reposition_class(state, class, None);
        }
    }

    /// Wake the classes that were blocked by the state of their application, such as its need for a slot.
    pub fn wake_app(&mut self, state: &State, app: AppId) {
        let woken = self.apps.get(app).map(|app_queue| app_queue.parked_on_app_state.clone()).unwrap_or_default();
        woken.into_iter().for_each(|class| self.reposition_class(state, class, None));
    }

    fn wake_pool(&mut self, state: &State, pool: PoolId) {
        self.subscribe(pool, Subscriptions::new());
        self.reposition_pool(state, pool);
    }

    fn subscribe(&mut self, id: PoolId, subscriptions: Subscriptions) {
        for (event, needed) in std::mem::replace(&mut self.pools[id].subscriptions, subscriptions) {
            if let Entry::Occupied(mut subscribers) = self.subscribers.entry(event) {
                subscribers.get_mut().remove(&(needed, id));
                if subscribers.get().is_empty() {
                    subscribers.remove();
                }
            }
        }
        for &(event, needed) in &self.pools[id].subscriptions {
            self.subscribers.entry(event).or_default().insert((needed, id));
        }
    }

    /// List a woken pool in its leaf under the key of its first class. An empty pool is dropped.
    pub(super) fn reposition_pool(&mut self, state: &State, id: PoolId) {
        let pool = &mut self.pools[id];
        let (leaf, listed) = (pool.leaf, &mut self.leaves.entry(pool.leaf).woken_pools);
        if let Some(order_key) = pool.listed.take() {
            listed.remove(&(order_key, id));
        }
        match pool.classes.first() {
            Some((order_key, _)) if pool.subscriptions.is_empty() => {
                listed.insert((order_key.clone(), id));
                pool.listed = Some(order_key.clone());
            }
            Some(_) => (),
            None => {
                self.subscribe(id, Subscriptions::new());
                self.pool_ids.remove(&(leaf, self.pools.remove(id).block_key));
            }
        }
        self.reposition_path(state, leaf);
    }
}
