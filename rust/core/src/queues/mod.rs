//! The queue trees, and what adds up along them.

mod accounts;
mod bounds;
mod order;
mod priorities;
mod shares;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

pub use accounts::{Account, Accounts, Principal};
pub use bounds::Allotment;
pub use order::QueueKey;
pub use priorities::Priorities;

use crate::arena::Arena;
use crate::config::{Limit, QueueSettings};
use crate::prelude::*;

#[derive(Clone, Debug)]
pub struct Partition {
    pub name: Name,
    pub root: QueueId,
    pub preempt: bool,
    /// What all of its nodes offer, drained ones too.
    pub capacity: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Configured,
    /// By a placement rule.
    Created,
    /// No longer configured. It takes no new applications, and schedules those it has.
    Dropped,
}

#[derive(Clone, Debug)]
pub struct Queue {
    pub path: Name,
    pub partition: PartitionId,
    pub parent: Option<QueueId>,
    pub children: Vec<QueueId>,
    pub leaf: bool,
    pub origin: Origin,
    pub settings: QueueSettings,
    pub limits: Vec<Limit>,
    /// By arrival.
    pub apps: BTreeMap<u64, AppId>,
    /// The applications that have allocations, so that a search for victims need not look at the backlog.
    pub allocated_apps: BTreeMap<u64, AppId>,
    pub allocated: Totals,
    pub pending: Totals,
    /// The part of `allocated` that has been evicted and is not yet gone.
    pub preempted: Totals,
    /// The part of `pending` that is earmarked on a node.
    pub earmarked: Totals,
    /// In a leaf, the part of `earmarked` that is held.
    pub held: Totals,
    /// `allocated` by resource, averaged over the past with a half-life.
    pub remembered: Vec<f64>,
    pub allotment: Allotment,
    pub slots: u64,
    /// The highest pending priority of each child or application.
    pub below: Priorities,
    /// `State::queue_order` as of the last cycle.
    pub key: QueueKey,
    stale: bool,
    /// Its entry in `Queues::idle`.
    idle_since: Option<Time>,
}

impl Queue {
    /// `None` if nothing is pending below.
    pub fn priority(&self) -> Option<i32> {
        let QueueSettings { priority_offset: offset, priority_fence: fence, .. } = self.settings;
        self.below.highest().map(|highest| if fence { offset } else { highest.saturating_add(offset) })
    }
}

#[derive(Clone, Debug, Default, derive_more::Index, derive_more::IndexMut)]
pub struct Queues {
    #[index]
    #[index_mut]
    queues: Arena<QueueId, Queue>,
    by_path: FxHashMap<(PartitionId, Name), QueueId>,
    stale: Vec<QueueId>,
    all_stale: bool,
    /// Queues that are not configured, by when they were last left empty. They may have been used again since.
    idle: BTreeSet<(Time, QueueId)>,
}

impl Queues {
    pub fn find(&self, partition: PartitionId, path: &str) -> Option<QueueId> {
        self.by_path.get(&(partition, path.into())).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.queues.iter()
    }

    /// A queue and its ancestors, up to the root.
    pub fn path(&self, queue: QueueId) -> impl Iterator<Item = QueueId> + '_ {
        std::iter::successors(Some(queue), |&queue| self[queue].parent)
    }

    /// A queue and all below it, parents first.
    pub fn subtree(&self, top: QueueId) -> Vec<QueueId> {
        let (mut found, mut stack) = (Vec::new(), vec![top]);
        while let Some(queue) = stack.pop() {
            found.push(queue);
            stack.extend(self[queue].children.iter().rev());
        }
        found
    }

    pub(crate) fn insert(&mut self, partition: PartitionId, parent: Option<QueueId>, path: Name) -> QueueId {
        let id = self.queues.insert(Queue {
            path: path.clone(),
            partition,
            parent,
            children: Vec::new(),
            leaf: false,
            origin: Origin::Created,
            settings: QueueSettings::default(),
            limits: Vec::new(),
            apps: BTreeMap::new(),
            allocated_apps: BTreeMap::new(),
            allocated: Totals::default(),
            pending: Totals::default(),
            preempted: Totals::default(),
            earmarked: Totals::default(),
            held: Totals::default(),
            remembered: Vec::new(),
            allotment: Allotment::default(),
            slots: 0,
            below: Priorities::default(),
            key: QueueKey::default(),
            stale: false,
            idle_since: None,
        });
        self.by_path.insert((partition, path), id);
        if let Some(parent) = parent {
            self[parent].children.push(id);
            // An only child needs no key, so the first child gets one when it gets a sibling.
            self.update_path(self[parent].children[0], |_| ());
        }
        self.update_path(id, |_| ());
        id
    }

    /// Remove a subtree that has no applications.
    pub(crate) fn remove(&mut self, top: QueueId) {
        let parent = self[top].parent;
        for id in self.subtree(top) {
            let queue = self.queues.remove(id);
            self.by_path.remove(&(queue.partition, queue.path));
            if let Some(since) = queue.idle_since {
                self.idle.remove(&(since, id));
            }
        }
        self.stale.retain(|&id| self.queues.get(id).is_some());
        if let Some(parent) = parent {
            self[parent].children.retain(|&child| child != top);
            if let [only_child] = self[parent].children[..] {
                self.update_path(only_child, |_| ());
            }
        }
    }

    /// Start the queue's idle time again, if it has no applications and is not configured.
    pub(crate) fn note_idle(&mut self, id: QueueId, now: Time) {
        if self[id].origin != Origin::Configured && self[id].apps.is_empty() {
            if let Some(since) = self[id].idle_since.replace(now) {
                self.idle.remove(&(since, id));
            }
            self.idle.insert((now, id));
        }
    }

    /// The queue that was left empty first, if that was long enough ago.
    pub(crate) fn pop_idle(&mut self, is_long_ago: impl Fn(Time) -> bool) -> Option<QueueId> {
        let (since, id) = *self.idle.first().filter(|&&(since, _)| is_long_ago(since))?;
        self.idle.remove(&(since, id));
        self[id].idle_since = None;
        Some(id)
    }

    /// Change a queue and each of its ancestors.
    pub(crate) fn update_path(&mut self, leaf: QueueId, mut change: impl FnMut(&mut Queue)) {
        let mut next = Some(leaf);
        while let Some(id) = next {
            let queue = &mut self.queues[id];
            change(queue);
            next = queue.parent;
            if next.is_some() && !std::mem::replace(&mut queue.stale, true) {
                self.stale.push(id);
            }
        }
    }

    /// The highest pending priority of one of a leaf's applications has changed.
    pub(crate) fn replace_priority(&mut self, leaf: QueueId, old: Option<i32>, new: Option<i32>) {
        let mut change = (old, new);
        self.update_path(leaf, |queue| {
            if change.0 != change.1 {
                let before = queue.priority();
                change.1.into_iter().for_each(|new| queue.below.add(new, 1));
                change.0.into_iter().for_each(|old| queue.below.add(old, -1));
                change = (before, queue.priority());
            }
        });
    }

    /// Something that every key depends on has changed.
    pub(crate) fn invalidate_order(&mut self) {
        self.all_stale = true;
    }

    /// A queue whose key may be out of date.
    pub(crate) fn pop_stale(&mut self) -> Option<QueueId> {
        if std::mem::take(&mut self.all_stale) {
            self.stale = self.queues.ids();
        }
        let id = self.stale.pop()?;
        self[id].stale = false;
        Some(id)
    }

    pub(crate) fn is_stale(&self, id: QueueId) -> bool {
        self.all_stale || self[id].stale || self.stale.contains(&id)
    }
}
