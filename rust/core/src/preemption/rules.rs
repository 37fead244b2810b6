//! Who may be evicted under `priority` and `reclaim`.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::losses::{Losses, Work};
use super::tiers::TieredKey;
use crate::ask::SharedDemand;
use crate::config::{Preemption, QueuePreemption, Shares, Tier, VictimTiers};
use crate::prelude::*;
use crate::resources::to_float;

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
    /// For each borrower or queue above one, and each resource: how far the queue is above its entitlement, and whether the entitlement is
    /// above zero, or `None` if it does not name the resource.
    excesses: Vec<(QueueId, ResourceId, i128, Option<bool>)>,
    protected: Vec<AskId>,
    /// What `Work` is a share of.
    capacity: Vec<(ResourceId, i128)>,
    tiered: Option<TieredKey>,
}

/// How far an eviction cuts into a guarantee on the victim's side of the queue tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Encroachment {
    #[default]
    None,
    /// A queue that was above its guarantee ends below it.
    EndsBelow,
    /// A parent of the victim's leaf was not above its guarantee.
    ParentWithin,
}

/// Why work may not be evicted, although the preemptor outranks it or could reclaim its room.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Protection {
    OptedOut,
    /// Its leaf's `preemption.policy` is `disabled`, or its leaf is not reclaimable.
    Disabled,
    /// It becomes evictable at this time.
    MinRuntime(Time),
    /// It reclaimed its room after an eviction of its own; see `Rules::find_borrowers`.
    Reclaimed,
    /// This budget allows no more evictions, and budgets are strict.
    Budget(Name),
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
    /// The borrowers and the queues above them that are entitled to something, and are not above the preemptor too.
    entitled_rivals: Vec<QueueId>,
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
            entitled_rivals: Vec::new(),
            protected_from_reclaim: FxHashSet::default(),
            next_eligible_at: Cell::new(None),
        }
    }

    /// Let the preemptor take from other leaves: whatever their work's priority if its own leaf is entitled to what it
    /// asks for, and otherwise only under `priority_across`.
    ///
    /// `protected` is work that reclaimed its room after being evicted. It cannot be reclaimed while it
    /// alone is within its leaf's entitlement, so two leaves cannot evict each other for ever.
    pub fn find_borrowers(&mut self, state: &State, is_within: bool, protected: impl Iterator<Item = AskId> + Clone) {
        self.reclaims = is_within && !self.entitlement(state, self.leaf).is_empty();
        if !(self.reclaims || state.switches.priority_across) {
            return;
        }
        let ignores_shares = has_tier(state, |tiers| &tiers.between, |tier| !tier.above_share);
        let borrows = |&id: &QueueId| {
            let (queue, entitled) = (&state.queues[id], self.entitlement(state, id));
            let is_above = |(resource, used): (ResourceId, i128)| used > entitled.or_zero(resource).into();
            id != self.leaf
                && queue.leaf
                && (ignores_shares || entitled.is_empty() || queue.allocated.iter().any(is_above))
        };
        let is_in_use = |&id: &QueueId| !state.queues[id].allocated_apps.is_empty();
        self.borrowers = state.queues.subtree(self.top).into_iter().filter(is_in_use).filter(borrows).collect();
        self.borrowers.sort_unstable();
        let is_rival = |&queue: &QueueId| state.queues.path(self.leaf).all(|ours| ours != queue);
        let rivals = self.borrowers.iter().flat_map(|&leaf| state.queues.path(leaf).take_while(is_rival));
        self.entitled_rivals = rivals.filter(|&queue| !self.entitlement(state, queue).is_empty()).collect();
        self.entitled_rivals.sort_unstable();
        self.entitled_rivals.dedup();

        let protected = protected.filter(|&ask| state.asks[ask].status == Status::Running);
        let mut totals = FxHashMap::<QueueId, Totals>::default();
        protected
            .clone()
            .for_each(|ask| totals.entry(state.leaf_of(ask)).or_default().add(state.asks[ask].charge(), 1));
        totals.retain(|&leaf, total| {
            let entitled = self.entitlement(state, leaf);
            let is_within = |(resource, amount): (ResourceId, i64)| total.get(resource) <= amount.into();
            match follows_capacity(state) {
                true => entitled.iter().filter(|&(resource, _)| total.get(resource) > 0).any(is_within),
                false => !entitled.is_empty() && entitled.iter().all(is_within),
            }
        });
        self.protected_from_reclaim = protected.filter(|&ask| totals.contains_key(&state.leaf_of(ask))).collect();
    }

    pub fn may_have_victims(&self, state: &State) -> bool {
        let anyone_is_lower = state
            .allocated_priorities
            .lowest()
            .is_some_and(|lowest| lowest < self.priority || (lowest == self.priority && takes_peers(state)));
        let priority_counts = self.priority_crosses(state) || state.queues[self.leaf].settings.preempt_within;
        (self.reclaims && !self.borrowers.is_empty()) || (anyone_is_lower && priority_counts)
    }

    pub fn reclaims(&self) -> bool {
        self.reclaims
    }

    fn priority_crosses(&self, state: &State) -> bool {
        self.by_priority_alone || state.switches.priority_across
    }

    /// A resource in which `more` would take the asking leaf past what it is entitled to, and by how much.
    ///
    /// `yielding` is earmarked for the leaf's pending asks, but would be given up.
    pub fn overdraft(&self, state: &State, more: &Totals, yielding: &Totals) -> Option<(ResourceId, i128)> {
        // Under `capacity` it is enough to stay within the share in any one resource.
        if follows_capacity(state) && self.excesses(state, more, yielding).any(|(_, excess)| excess <= 0) {
            return None;
        }
        let unshared = more.iter().next().filter(|_| follows_capacity(state));
        self.excesses(state, more, yielding).find(|&(_, excess)| excess > 0).or(unshared)
    }

    /// Whether `more` would take the asking leaf past its entitlement in anything, so that it could lose the room again.
    pub fn passes_its_share(&self, state: &State, more: &Totals) -> bool {
        follows_capacity(state) && self.excesses(state, more, &Totals::default()).any(|(_, excess)| excess > 0)
    }

    /// How far above its entitlement the asking leaf would be, in each resource that counts.
    fn excesses<'a>(
        &'a self,
        state: &'a State,
        more: &'a Totals,
        yielding: &'a Totals,
    ) -> impl Iterator<Item = (ResourceId, i128)> + 'a {
        let queue = &state.queues[self.leaf];
        // A share may name every resource, so only those that are asked for count.
        let counts = move |&(it, _): &(ResourceId, i64)| state.switches.shares == Shares::Guarantee || more.get(it) > 0;
        self.entitlement(state, self.leaf).iter().filter(counts).map(move |(it, entitled)| {
            let used = queue.allocated.get(it) - queue.preempted.get(it) + queue.earmarked.get(it) - yielding.get(it);
            (it, used + more.get(it) - i128::from(entitled))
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
    pub(super) fn outranks(&self, state: &State, other: AskId) -> bool {
        let leaf = state.leaf_of(other);
        let priority_counts = || match self.priority_crosses(state) {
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
        let counts = state.switches.priority_across || state.queues[self.leaf].settings.preempt_within;
        let within = counts.then_some(self.leaf);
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
        for &leaf in self.borrowers.iter().chain(self.entitled_rivals.iter().filter(|&&it| !state.queues[it].leaf)) {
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
        let capacity = self.capacity(state).iter().filter(|_| !self.by_priority_alone).collect();
        let tiered = state.switches.victim_tiers.as_ref().map(|_| TieredKey::new(state, ask, &self.borrowers));
        PricingKey { exposure: self.exposure(state), demand, reclaimer, excesses, protected, capacity, tiered }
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
        self.has_grounds(state, id)
            && match self.protection(state, id) {
                Some(Protection::MinRuntime(until)) => {
                    self.next_eligible_at.set(Some(self.next_eligible_at.get().map_or(until, |it| it.min(until))));
                    false
                }
                protection => protection.is_none(),
            }
    }

    /// Whether the preemptor outranks this work or could reclaim its room, whatever may protect it.
    pub fn has_grounds(&self, state: &State, id: AskId) -> bool {
        let app = state.asks[id].app;
        app.is_some_and(|app| app != self.app || state.apps[app].gang.is_none()) && self.is_target(state, id)
    }

    /// What keeps work for which `has_grounds` is true from being evicted.
    pub fn protection(&self, state: &State, id: AskId) -> Option<Protection> {
        let (victim, min_runtime) = (&state.asks[id], state.queues[state.leaf_of(id)].settings.min_runtime);
        let eligible_at = victim.placement.as_ref().map_or(state.now, |placement| placement.since + min_runtime);
        let is_spent = |name: &&Name| state.disruption_budgets.get(*name).is_some_and(|&allowed| allowed <= 0);
        if let Some(protection) = self.standing_protection(state, id) {
            Some(protection)
        } else if self.is_reclaimed(state, id) && self.protected_from_reclaim.contains(&id) {
            Some(Protection::Reclaimed)
        } else if min_runtime > Time::ZERO && eligible_at > state.now {
            Some(Protection::MinRuntime(eligible_at))
        } else if state.switches.strict_budgets {
            victim.options.disruption_budgets().iter().find(is_spent).cloned().map(Protection::Budget)
        } else {
            None
        }
    }

    /// The rules of `may_take` that depend only on the victim and on `exposure`.
    fn is_exposed(&self, state: &State, id: AskId) -> bool {
        self.is_target(state, id) && self.standing_protection(state, id).is_none()
    }

    fn is_target(&self, state: &State, id: AskId) -> bool {
        let (victim, leaf) = (&state.asks[id], state.leaf_of(id));
        if self.by_priority_alone {
            // As in Kubernetes, work that is already leaving is a victim like any other; it is not released twice.
            (victim.status == Status::Running || victim.is(LedgerState::Releasing)) && self.outranks(state, id)
        } else {
            let is_borrower = self.borrowers.binary_search(&leaf).is_ok();
            let is_within = leaf == self.leaf && state.queues[leaf].settings.preempt_within;
            let is_peer = || is_within && victim.options.priority == self.priority && takes_peers(state);
            victim.status == Status::Running
                && ((is_borrower && self.reclaims)
                    || is_peer()
                    || ((is_borrower || leaf == self.leaf) && self.outranks(state, id)))
        }
    }

    fn standing_protection(&self, state: &State, id: AskId) -> Option<Protection> {
        let (victim, leaf) = (&state.asks[id], &state.queues[state.leaf_of(id)].settings);
        let is_owed = || victim.options.allow_reclaim && self.reclaims && self.is_reclaimed(state, id);
        if leaf.preemption == QueuePreemption::Disabled || (!leaf.reclaimable && self.is_reclaimed(state, id)) {
            Some(Protection::Disabled)
        } else {
            (self.has_opted_out(victim) && (leaf.allows_opt_out || !is_owed())).then_some(Protection::OptedOut)
        }
    }

    pub(super) fn has_opted_out(&self, victim: &Ask) -> bool {
        !(self.by_priority_alone || victim.options.allow_preempt_self)
    }

    /// When the first candidate protected by `preemption.minruntime` becomes evictable.
    pub fn next_eligible_at(&self) -> Option<Time> {
        self.next_eligible_at.get()
    }

    /// Whether the victim's leaf, after `losses`, is above its entitlement in something that is `lacking`.
    pub(super) fn is_borrowed(&self, state: &State, victim: AskId, lacking: &[ResourceId], losses: &Losses) -> bool {
        if !self.is_reclaimed(state, victim) {
            return true;
        }
        let (leaf, victim) = (state.leaf_of(victim), &state.asks[victim]);
        let (theirs, ours) = (self.entitlement(state, leaf), self.entitlement(state, self.leaf));
        let is_above = |resource| {
            // Work that wants only a device's memory is charged no share of it.
            let is_on_a_device = resource == ResourceId::DEVICE && victim.demand.gpu.count > 0;
            losses.use_of(state, leaf, resource).max(is_on_a_device.into()) > theirs.or_zero(resource).into()
        };
        // A leaf within its guarantee loses nothing over a resource that neither guarantee names.
        let is_named = |resource| theirs.get(resource).is_some() || ours.get(resource).is_some();
        let is_beyond_guarantee = theirs.is_empty() || theirs.iter().any(|(resource, _)| is_above(resource));
        lacking.iter().any(|&resource| is_above(resource) && (is_named(resource) || is_beyond_guarantee))
    }

    /// Volcano's test of a borrower: its leaf is above its share in something that the victim uses, or has none of it.
    pub(super) fn is_above_in_any(&self, state: &State, victim: AskId, losses: &Losses) -> bool {
        let (leaf, charge) = (state.leaf_of(victim), state.asks[victim].charge());
        let mut named = self.entitlement(state, leaf).iter().filter(|&(it, _)| charge.get(it).is_some()).peekable();
        named.peek().is_none() || named.any(|(resource, share)| losses.use_of(state, leaf, resource) > share.into())
    }

    /// Priority alone never takes a queue below its guarantee, or that queue would reclaim the room at once. Nor does
    /// Volcano's `capacity`.
    pub(super) fn respects_guarantees(
        &self,
        state: &State,
        tier: Tier,
        victim: AskId,
        lost: impl Fn(ResourceId) -> i128,
        lacking: &[ResourceId],
        losses: &Losses,
    ) -> bool {
        if tier.above_share && follows_capacity(state) {
            let leaf = state.leaf_of(victim);
            let mut guaranteed = state.queues[leaf].settings.guaranteed.iter();
            return guaranteed.all(|(it, amount)| losses.use_of(state, leaf, it) - lost(it) >= amount.into());
        }
        self.reclaims || self.encroachment(state, victim, lost, lacking, losses) == Encroachment::None
    }

    pub(super) fn may_encroach(&self) -> bool {
        !self.entitled_rivals.is_empty()
    }

    /// What it does to the victim's queues to lose these amounts after `losses`.
    ///
    /// A queue is judged by the `lacking` resources that its entitlement names, or else by all that it names.
    pub(super) fn encroachment(
        &self,
        state: &State,
        victim: AskId,
        lost: impl Fn(ResourceId) -> i128,
        lacking: &[ResourceId],
        losses: &Losses,
    ) -> Encroachment {
        let on = |queue: QueueId| {
            let entitled = self.entitlement(state, queue);
            let names_a_lack = lacking.iter().any(|&resource| entitled.get(resource).is_some());
            let judged = entitled.iter().filter(|(resource, _)| !names_a_lack || lacking.contains(resource));
            let excesses = judged.map(|(it, amount)| (it, losses.use_of(state, queue, it) - i128::from(amount)));
            let mut borrowed = excesses.filter(|&(_, excess)| excess > 0).peekable();
            if borrowed.peek().is_none() && !state.queues[queue].leaf {
                Encroachment::ParentWithin
            } else if borrowed.all(|(resource, excess)| excess < lost(resource)) {
                Encroachment::EndsBelow
            } else {
                Encroachment::None
            }
        };
        let path = state.queues.path(state.leaf_of(victim));
        path.filter(|queue| self.entitled_rivals.binary_search(queue).is_ok()).map(on).max().unwrap_or_default()
    }

    pub(super) fn work_in(&self, state: &State, amounts: impl Iterator<Item = (ResourceId, i128)>) -> Work {
        let capacity = self.capacity(state);
        let share = |(resource, amount): (ResourceId, i128)| to_float(amount) / to_float(capacity.get(resource).max(1));
        amounts.map(share).fold(0.0, f64::max).into()
    }

    fn capacity<'a>(&self, state: &'a State) -> &'a Totals {
        &state.partitions[state.queues[self.leaf].partition].capacity
    }

    fn entitlement<'a>(&'a self, state: &'a State, queue: QueueId) -> &'a Amounts {
        if state.switches.has_allotted_shares() {
            return &state.queues[queue].allotment.share;
        }
        let deserved = self.deserved.as_ref().and_then(|deserved| deserved.get(&queue));
        deserved.unwrap_or(&state.queues[queue].settings.guaranteed)
    }
}

/// Whether victims are chosen as by Volcano's plugin `capacity`.
fn follows_capacity(state: &State) -> bool {
    state.switches.shares == Shares::Capacity && state.switches.victim_tiers.is_some()
}

/// Whether work of the preemptor's own priority and leaf may be a victim.
fn takes_peers(state: &State) -> bool {
    has_tier(state, |tiers| &tiers.within, |tier| !tier.lower_priority)
}

fn has_tier(state: &State, list: fn(&VictimTiers) -> &Vec<Tier>, is_such: fn(&Tier) -> bool) -> bool {
    state.switches.victim_tiers.as_ref().is_some_and(|tiers| list(tiers).iter().any(is_such))
}
