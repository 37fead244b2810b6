//! Who may be evicted under `priority` and `reclaim`.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::arena::{AppId, AskId, QueueId};
use crate::ask::Status;
use crate::config::{Preemption, QueuePreemption, Shares};
use crate::resources::{Amounts, ResourceId, Totals};
use crate::state::State;
use crate::time::Time;

pub struct Rules {
    pub by_priority_alone: bool,
    app: AppId,
    leaf: QueueId,
    priority: i32,
    /// Under `Shares::Weighted`, what each queue deserves.
    deserved: Option<FxHashMap<QueueId, Amounts>>,
    /// The other leaves that fences leave within reach and that have borrowed something.
    borrowers: FxHashSet<QueueId>,
    within_leaf: bool,
    /// When the first victim that was spared for its youth comes of age.
    pub ripens: std::cell::Cell<Option<Time>>,
}

impl Rules {
    /// For an ask, or a gang led by it, that needs at least `total`.
    pub fn new(state: &State, ask: AskId, total: &Totals) -> Self {
        let (leaf, by_priority_alone) = (state.leaf_of(ask), state.switches.preemption == Preemption::Priority);
        let weighted = !by_priority_alone && state.switches.shares == Shares::Weighted;
        let mut rules = Self {
            by_priority_alone,
            app: state.asks[ask].owner(),
            leaf,
            priority: state.asks[ask].options.priority,
            deserved: weighted.then(|| state.deserved(state.partition_of(ask))),
            borrowers: FxHashSet::default(),
            within_leaf: state.queues[leaf].settings.preempt_within,
            ripens: None.into(),
        };
        if !by_priority_alone && rules.overdraft(state, total).is_none() && !rules.entitlement(state, leaf).is_empty() {
            let is_fence = |&queue: &QueueId| state.queues[queue].settings.preemption == QueuePreemption::Fence;
            let top = state.queues.path(leaf).find(is_fence).or(state.queues.path(leaf).last()).unwrap_or(leaf);
            let borrows = |&id: &QueueId| {
                let (queue, entitled) = (&state.queues[id], rules.entitlement(state, id));
                id != leaf && queue.leaf && queue.allocated.iter().any(|(it, used)| used > entitled.or_zero(it).into())
            };
            rules.borrowers = state.queues.subtree(top).into_iter().filter(borrows).collect();
        }
        rules
    }

    /// A quick no, for the many asks that have nobody to evict.
    pub fn anyone_is_exposed(&self, state: &State) -> bool {
        let anyone_is_lower = state.held_priorities.lowest().is_some_and(|lowest| lowest < self.priority);
        !self.borrowers.is_empty() || (anyone_is_lower && (self.by_priority_alone || self.within_leaf))
    }

    /// A resource in which `more` would take the asking leaf past what it is entitled to, and by how much.
    pub fn overdraft(&self, state: &State, more: &Totals) -> Option<(ResourceId, i128)> {
        let queue = &state.queues[self.leaf];
        self.entitlement(state, self.leaf).iter().find_map(|(it, entitled)| {
            let used = queue.allocated.get(it) - queue.preempted.get(it) + queue.promised.get(it) + more.get(it);
            (more.get(it) > 0 && used > entitled.into()).then(|| (it, used - i128::from(entitled)))
        })
    }

    pub fn is_from_another_leaf(&self, state: &State, victim: AskId) -> bool {
        !self.by_priority_alone && state.leaf_of(victim) != self.leaf
    }

    /// All that does not depend on who else is taken.
    pub fn may_take(&self, state: &State, id: AskId) -> bool {
        let victim = &state.asks[id];
        let Some(app) = victim.app.filter(|&app| app != self.app || state.apps[app].gang.is_none()) else {
            return false;
        };
        let (leaf, is_lower) = (state.apps[app].queue, victim.options.priority < self.priority);
        let settings = &state.queues[leaf].settings;
        // As in Kubernetes, work that is already leaving is a victim like any other; it is not released twice.
        let is_exposed = match self.by_priority_alone {
            true => is_lower && victim.is_held(),
            false if victim.status != Status::Running || !victim.options.allow_preempt_self => false,
            false if leaf == self.leaf => self.within_leaf && is_lower,
            false => self.borrowers.contains(&leaf),
        };
        if !is_exposed || settings.preemption == QueuePreemption::Disabled {
            return false;
        }
        let ripe = victim.placement.as_ref().map_or(state.now, |placement| placement.since + settings.min_runtime);
        let is_young = settings.min_runtime > Time::ZERO && ripe > state.now;
        if is_young {
            self.ripens.set(Some(self.ripens.get().map_or(ripe, |earlier| earlier.min(ripe))));
        }
        !is_young
    }

    /// Whether the victim's leaf, as it stands, is above its entitlement in something that is `lacking`.
    pub fn is_borrowed(&self, state: &State, victim: AskId, mut lacking: impl Iterator<Item = ResourceId>) -> bool {
        if !self.is_from_another_leaf(state, victim) {
            return true;
        }
        let leaf = state.leaf_of(victim);
        let (theirs, ours) = (self.entitlement(state, leaf), self.entitlement(state, self.leaf));
        let is_above = |resource| state.queues[leaf].allocated.get(resource) > theirs.or_zero(resource).into();
        // Two leaves within their guarantees would evict each other for ever over a resource that neither names.
        let could_strike_back = !theirs.is_empty()
            && !state.asks[victim].charge().iter().any(|(it, _)| theirs.get(it).is_some() && is_above(it));
        lacking.any(|it| is_above(it) && (theirs.get(it).is_some() || ours.get(it).is_some() || !could_strike_back))
    }

    pub fn entitlement<'a>(&'a self, state: &'a State, leaf: QueueId) -> &'a Amounts {
        self.deserved
            .as_ref()
            .and_then(|deserved| deserved.get(&leaf))
            .unwrap_or(&state.queues[leaf].settings.guaranteed)
    }
}
