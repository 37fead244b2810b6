//! Who may be evicted under `priority` and `reclaim`.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ask::SharedDemand;
use crate::config::{Preemption, QueuePreemption};
use crate::prelude::*;

/// What each queue deserves under `Shares::Weighted`.
pub type Deserved = Arc<FxHashMap<QueueId, Amounts>>;

/// All that `Rules::might_remove` depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Exposure {
    /// The preemptor's priority and the queue within which it counts, if it counts anywhere.
    outranks: Option<(i32, QueueId)>,
    reclaims: bool,
    borrowers: Vec<QueueId>,
}

/// All that the cost of clearing a node depends on, besides the node's work, its gangs and its budgets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct PricingKey {
    exposure: Exposure,
    demand: SharedDemand,
    /// The preemptor's leaf and the resources that it is entitled to, if it may take from other leaves.
    reclaimer: Option<(QueueId, Vec<ResourceId>)>,
    /// For each borrower and resource: how far the borrower is above its entitlement, and whether the entitlement is
    /// above zero, or `None` if it does not name the resource.
    excesses: Vec<(QueueId, ResourceId, i128, Option<bool>)>,
    protected: Vec<AskId>,
}

/// The rules for one preemptor. They start out with no leaf to reclaim from; see `find_borrowers`.
pub struct Rules {
    pub by_priority_alone: bool,
    app: AppId,
    leaf: QueueId,
    /// The priority of the lowest member, so that no victim can preempt the group in return.
    priority: i32,
    /// The nearest fence, or root.
    top: QueueId,
    /// Under `Shares::Weighted`, what each queue deserves.
    deserved: Option<Deserved>,
    /// Whether the leaf is entitled to what it asks for.
    reclaims: bool,
    /// The other leaves inside the fence that use more than they are entitled to.
    borrowers: Vec<QueueId>,
    /// The borrowers' work that may not be reclaimed a second time.
    protected_from_reclaim: FxHashSet<AskId>,
    next_eligible_at: Cell<Option<Time>>,
}

impl Rules {
    pub fn new(state: &State, lead: AskId, priority: i32, deserved: Option<Deserved>) -> Self {
        let leaf = state.leaf_of(lead);
        let by_priority_alone = state.switches.preemption == Preemption::Priority;
        let is_top = |&queue: &QueueId| {
            state.queues[queue].settings.preemption == QueuePreemption::Fence || state.queues[queue].parent.is_none()
        };
        Self {
            by_priority_alone,
            app: state.asks[lead].owner(),
            leaf,
            priority,
            top: state.queues.path(leaf).find(is_top).unwrap_or(leaf),
            deserved,
            reclaims: false,
            borrowers: Vec::new(),
            protected_from_reclaim: FxHashSet::default(),
            next_eligible_at: Cell::new(None),
        }
    }

    /// Let the preemptor reclaim, if its leaf is entitled to anything.
    ///
    /// `protected` is work that reclaimed its room after being evicted. It cannot be reclaimed while it
    /// alone is within its leaf's entitlement, so two leaves cannot evict each other for ever.
    pub fn find_borrowers(&mut self, state: &State, protected: impl Iterator<Item = AskId> + Clone) {
        if self.by_priority_alone || self.entitlement(state, self.leaf).is_empty() {
            return;
        }
        self.reclaims = true;
        let borrows = |&id: &QueueId| {
            let (queue, entitled) = (&state.queues[id], self.entitlement(state, id));
            let is_above = |(resource, used): (ResourceId, i128)| used > entitled.or_zero(resource).into();
            id != self.leaf && queue.leaf && (entitled.is_empty() || queue.allocated.iter().any(is_above))
        };
        let is_in_use = |&id: &QueueId| !state.queues[id].allocated_apps.is_empty();
        self.borrowers = state.queues.subtree(self.top).into_iter().filter(is_in_use).filter(borrows).collect();
        self.borrowers.sort_unstable();

        let protected = protected.filter(|&ask| state.asks[ask].status == Status::Running);
        let mut totals = FxHashMap::<QueueId, Totals>::default();
        protected
            .clone()
            .for_each(|ask| totals.entry(state.leaf_of(ask)).or_default().add(state.asks[ask].charge(), 1));
        totals.retain(|&leaf, total| {
            let entitled = self.entitlement(state, leaf);
            !entitled.is_empty() && entitled.iter().all(|(resource, amount)| total.get(resource) <= amount.into())
        });
        self.protected_from_reclaim = protected.filter(|&ask| totals.contains_key(&state.leaf_of(ask))).collect();
    }

    pub fn may_have_victims(&self, state: &State) -> bool {
        let anyone_is_lower = state.allocated_priorities.lowest().is_some_and(|lowest| lowest < self.priority);
        let priority_counts = self.by_priority_alone || state.queues[self.leaf].settings.preempt_within;
        !self.borrowers.is_empty() || (anyone_is_lower && priority_counts)
    }

    /// A resource in which `more` would take the asking leaf past what it is entitled to, and by how much.
    ///
    /// `yielding` is earmarked for the leaf's pending asks, but would be given up.
    pub fn overdraft(&self, state: &State, more: &Totals, yielding: &Totals) -> Option<(ResourceId, i128)> {
        let queue = &state.queues[self.leaf];
        // A share by weight names every resource, so only those that are asked for count.
        let counts = |&(resource, _): &(ResourceId, i64)| self.deserved.is_none() || more.get(resource) > 0;
        self.entitlement(state, self.leaf).iter().filter(counts).find_map(|(it, entitled)| {
            let used = queue.allocated.get(it) - queue.preempted.get(it) + queue.earmarked.get(it) - yielding.get(it);
            Some((it, used + more.get(it) - i128::from(entitled))).filter(|&(_, excess)| excess > 0)
        })
    }

    /// Like `overdraft`, if the leaf gave up its holds.
    pub fn overdraft_without_holds(&self, state: &State, more: &Totals) -> Option<(ResourceId, i128)> {
        self.overdraft(state, more, &state.queues[self.leaf].held)
    }

    /// A hold can be displaced as running work could. Under `priority`, as in Kubernetes, so can a pipelined ask.
    pub fn displaces(&self, state: &State, owner: AskId) -> bool {
        match state.asks[owner].ledger_state() {
            Some(LedgerState::Held) => self.reclaims || self.outranks(state, owner),
            Some(LedgerState::Pipelined) => self.by_priority_alone && self.outranks(state, owner),
            _ => false,
        }
    }

    /// Whether the other ask is of lower priority, and in a queue where that counts.
    fn outranks(&self, state: &State, other: AskId) -> bool {
        let leaf = state.leaf_of(other);
        let priority_counts = || match self.by_priority_alone {
            true => state.queues.path(leaf).any(|queue| queue == self.top),
            false => leaf == self.leaf && state.queues[leaf].settings.preempt_within,
        };
        state.asks[other].options.priority < self.priority && priority_counts()
    }

    pub fn is_reclaimed(&self, state: &State, victim: AskId) -> bool {
        !self.by_priority_alone && state.leaf_of(victim) != self.leaf
    }

    /// Whether the victim's leaf has a guarantee without some resource of ours, so that each could reclaim from the
    /// other.
    pub fn is_disputed(&self, state: &State, victim: AskId) -> bool {
        let theirs = self.entitlement(state, state.leaf_of(victim));
        !theirs.is_empty() && self.entitlement(state, self.leaf).iter().any(|(it, _)| theirs.get(it).is_none())
    }

    pub(super) fn app(&self) -> AppId {
        self.app
    }

    pub(super) fn exposure(&self, state: &State) -> Exposure {
        let within = state.queues[self.leaf].settings.preempt_within.then_some(self.leaf);
        let queue = if self.by_priority_alone { Some(self.top) } else { within };
        Exposure {
            outranks: queue.map(|it| (self.priority, it)),
            reclaims: self.reclaims,
            borrowers: self.borrowers.clone(),
        }
    }

    pub(super) fn pricing_key(&self, state: &State, ask: AskId) -> PricingKey {
        let (demand, mut excesses) = (state.asks[ask].demand.clone(), Vec::new());
        let named = |leaf| self.entitlement(state, leaf).iter().map(|(resource, _)| resource);
        for &leaf in &self.borrowers {
            let needed = demand.needs.iter().map(|(resource, _)| resource).chain([ResourceId::DEVICE]);
            for resource in needed.chain(named(leaf)) {
                let entitled = self.entitlement(state, leaf).get(resource);
                let excess = state.queues[leaf].allocated.get(resource) - i128::from(entitled.unwrap_or(0));
                // Any excess that clearing one node cannot use up gives the same costs.
                let ample = i128::from(state.nodes.capacity().peak(resource)) + 1;
                excesses.push((leaf, resource, excess.clamp(0, ample), entitled.map(|amount| amount > 0)));
            }
        }
        let reclaimer = (!self.borrowers.is_empty()).then(|| (self.leaf, named(self.leaf).collect()));
        let mut protected: Vec<_> = self.protected_from_reclaim.iter().copied().collect();
        protected.sort_unstable();
        PricingKey { exposure: self.exposure(state), demand, reclaimer, excesses, protected }
    }

    /// Whether the preemptor might use this ask's room: it may be a victim, is displaced, or is already leaving.
    pub(super) fn might_remove(&self, state: &State, id: AskId) -> bool {
        match state.asks[id].ledger_state() {
            Some(LedgerState::Releasing) => true,
            Some(LedgerState::Allocated) => self.is_exposed(state, id),
            _ => self.displaces(state, id),
        }
    }

    /// Whether this work may be a victim, by every rule that does not depend on the other victims.
    pub fn may_take(&self, state: &State, id: AskId) -> bool {
        let victim = &state.asks[id];
        victim.app.is_some_and(|app| app != self.app || state.apps[app].gang.is_none())
            && self.is_exposed(state, id)
            && !(self.is_reclaimed(state, id) && self.protected_from_reclaim.contains(&id))
            && self.has_run(state, victim, state.queues[state.leaf_of(id)].settings.min_runtime)
    }

    /// The rules of `may_take` that depend only on the victim and on `exposure`.
    fn is_exposed(&self, state: &State, id: AskId) -> bool {
        let (victim, leaf) = (&state.asks[id], state.leaf_of(id));
        let is_exposed = if self.by_priority_alone {
            // As in Kubernetes, work that is already leaving is a victim like any other; it is not released twice.
            victim.is_allocated() && self.outranks(state, id)
        } else {
            victim.status == Status::Running
                && victim.options.allow_preempt_self
                && (self.outranks(state, id) || self.borrowers.binary_search(&leaf).is_ok())
        };
        is_exposed && state.queues[leaf].settings.preemption != QueuePreemption::Disabled
    }

    fn has_run(&self, state: &State, victim: &Ask, at_least: Time) -> bool {
        let eligible_at = victim.placement.as_ref().map_or(state.now, |placement| placement.since + at_least);
        let is_young = at_least > Time::ZERO && eligible_at > state.now;
        if is_young {
            self.next_eligible_at
                .set(Some(self.next_eligible_at.get().map_or(eligible_at, |earlier| earlier.min(eligible_at))));
        }
        !is_young
    }

    /// When the first candidate protected by `preemption.minruntime` becomes evictable.
    pub fn next_eligible_at(&self) -> Option<Time> {
        self.next_eligible_at.get()
    }

    /// Whether the victim's leaf, as it stands, is above its entitlement in something that is `lacking`.
    ///
    /// `gone` is taken from that leaf's use first.
    pub fn is_borrowed(&self, state: &State, victim: AskId, lacking: &[ResourceId], gone: Option<&Totals>) -> bool {
        if !self.is_reclaimed(state, victim) {
            return true;
        }
        let (leaf, victim) = (state.leaf_of(victim), &state.asks[victim]);
        let (theirs, ours) = (self.entitlement(state, leaf), self.entitlement(state, self.leaf));
        let is_above = |resource| {
            // Work that wants only a device's memory is charged no share of it.
            let is_on_a_device = resource == ResourceId::DEVICE && victim.demand.gpu.count > 0;
            let used = state.queues[leaf].allocated.get(resource) - gone.map_or(0, |gone| gone.get(resource));
            used.max(is_on_a_device.into()) > theirs.or_zero(resource).into()
        };
        // A leaf within its guarantee loses nothing over a resource that neither guarantee names.
        let is_named = |resource| theirs.get(resource).is_some() || ours.get(resource).is_some();
        let is_beyond_guarantee = theirs.is_empty() || theirs.iter().any(|(resource, _)| is_above(resource));
        lacking.iter().any(|&resource| is_above(resource) && (is_named(resource) || is_beyond_guarantee))
    }

    fn entitlement<'a>(&'a self, state: &'a State, leaf: QueueId) -> &'a Amounts {
        let deserved = self.deserved.as_ref().and_then(|deserved| deserved.get(&leaf));
        deserved.unwrap_or(&state.queues[leaf].settings.guaranteed)
    }
}
