//! When preemption is tried, how `priority`, `reclaim` and `post_filter` get a plan, and how any plan is applied.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::{AttemptResult, ClusterEvent, Engine, NodeChange, Timer};
use crate::config::{Preemption, Reservations, Shares};
use crate::host::Call;
use crate::interner::Interned;
use crate::nodes::NodeSet;
use crate::placer::{Group, Layout, Placer, add_up_to};
use crate::preemption::{self, Deserved, EvictableRoom, KeptRoom, KnownCosts, PreemptionPlan, Rules};
use crate::prelude::*;
use crate::ranking::{RetryOn, Signature};
use crate::state::Quota;
use crate::transaction::Transaction;

/// A search for victims may look at every node, so failed ones are retried sparingly. They are retried after each
/// decision until the cycle's decisions times the nodes pass this number, then once more, and from then on only when
/// the cycle has nothing else to do.
const MOST_CELLS_FOR_PROMPT_RETRY: usize = 4096;

#[derive(Clone, Default)]
pub(super) struct PreemptionState {
    /// Something has happened that may let a failed search succeed.
    victims_changed: bool,
    /// A filter has stopped a search. It may answer differently later without any event to say so.
    stopped_by_filter: bool,
    retried_cells: usize,
    /// Work that reclaimed its room after being evicted itself; see `Rules::find_borrowers`.
    protected_from_reclaim: BTreeSet<AskId>,
    evictable: EvictableRoom,
    costs: KnownCosts,
    /// What each queue deserves, by partition. It is worked out again after any change to what is allocated or pending.
    deserved: Vec<(PartitionId, Deserved)>,
    /// The kinds of preemptor that have found no victims since the last such change.
    hopeless: FxHashSet<PreemptorKind>,
}

/// Lone asks with the same leaf, priority and signature get the same victims, in any application.
type PreemptorKind = (QueueId, i32, Interned<Signature>);

impl PreemptionState {
    /// Note whether the event can give a preemptor new victims.
    #[inline(always)]
    pub fn observe(&mut self, state: &State, event: ClusterEvent) {
        if !matches!(event, ClusterEvent::RetryPreemption | ClusterEvent::CycleProgressed) {
            self.deserved.clear();
            self.hopeless.clear();
        }
        self.victims_changed |= match event {
            // New work can take its leaf past its guarantee. For `priority`, see `plan_eviction`.
            ClusterEvent::Node(_, NodeChange::Fuller) => {
                matches!(state.switches.preemption, Preemption::Reclaim | Preemption::Yunikorn)
            }
            ClusterEvent::Node(..) | ClusterEvent::VictimBecameEvictable => true,
            // No plan is made for an ask that outranks nothing, so a new lowest priority matters.
            ClusterEvent::WorkStarted(priority) => state.allocated_priorities.lowest().is_none_or(|it| priority < it),
            // What each queue deserves depends on what the others want.
            ClusterEvent::DemandChanged => matches!(state.switches.shares, Shares::Weighted | Shares::Proportion),
            // Recovered work may take quota that was earmarked, a gang's spare members may be evicted alone, and a
            // preemptor may take over the earmark of an ask that it outranks.
            ClusterEvent::WorkRecovered | ClusterEvent::MembersChanged | ClusterEvent::EarmarkMade => true,
            _ => false,
        };
    }

    pub fn plan_failed(&mut self, retry_on: RetryOn) {
        self.stopped_by_filter |= retry_on > RetryOn::Room;
    }

    /// Forget which preemptors found no victims. Between cycles, time passes and plugins' answers change with no event.
    pub fn forget_failed_plans(&mut self) {
        self.hopeless.clear();
    }

    /// Forget all that was worked out under the old configuration.
    pub fn clear_caches(&mut self) {
        (self.evictable, self.costs, self.deserved, self.hopeless) = Default::default();
    }

    pub fn forget_ask(&mut self, ask: AskId) {
        self.protected_from_reclaim.remove(&ask);
    }
}

impl Engine {
    pub(crate) fn start_preemption_cycle(&mut self) {
        self.preemption.retried_cells = 0;
        self.preemption.forget_failed_plans();
        self.retry_preemption_with_filters();
    }

    /// Wake the preemptors whose plans failed, if anything has changed since. Returns whether it has.
    pub(crate) fn retry_preemption(&mut self) -> bool {
        let changed = std::mem::take(&mut self.preemption.victims_changed);
        if changed {
            self.notify(ClusterEvent::RetryPreemption);
        }
        changed
    }

    fn retry_preemption_with_filters(&mut self) {
        self.preemption.victims_changed |= std::mem::take(&mut self.preemption.stopped_by_filter);
        self.retry_preemption();
    }

    pub(crate) fn retry_preemption_if_cheap(&mut self) {
        let cells = self.preemption.retried_cells + self.state.nodes.slots();
        if cells <= MOST_CELLS_FOR_PROMPT_RETRY {
            self.retry_preemption_with_filters();
            self.preemption.retried_cells = cells;
        } else if self.preemption.retried_cells <= MOST_CELLS_FOR_PROMPT_RETRY && self.retry_preemption() {
            // This last retry wakes the plans that failed in earlier cycles, which a full scan wakes at the start.
            self.preemption.retried_cells = cells;
        }
    }

    /// `allowed` is how many more evictions the budget can bear; `None` forgets it.
    pub fn set_disruption_budget(&mut self, name: Name, allowed: Option<i64>) {
        if self.state.disruption_budgets.get(&name) != allowed.as_ref() {
            self.planning.note_change();
            // Even a budget that is not strict changes the order of the victims, and a search may fail in one order only.
            self.notify(ClusterEvent::VictimBecameEvictable);
        }
        match allowed {
            Some(allowed) => self.state.disruption_budgets.insert(name, allowed),
            None => self.state.disruption_budgets.remove(&name),
        };
    }

    /// With `VictimTiers` or a member priority, an ask's cost is kept only while its application has no other ask.
    #[inline]
    pub(crate) fn forget_cost_of_lone_ask(&mut self, app: AppId) {
        if let [first, _] = self.state.apps[app].asks[..]
            && (self.state.switches.victim_tiers.is_some() || self.state.asks[first].options.member_priority.is_some())
            && let Some(node) = self.state.asks[first].node()
        {
            self.state.nodes.update(node, |_| ());
        }
    }

    pub(crate) fn has_post_filter(&self, ask: AskId) -> bool {
        self.state.pipeline.profile(self.state.asks[ask].profile).post_filters
    }

    /// The rules for a preemptor of this priority, with no leaf to reclaim from yet.
    fn base_rules(&mut self, lead: AskId, priority: i32) -> Rules {
        let (state, partition, known) = (&self.state, self.state.partition_of(lead), &mut self.preemption.deserved);
        let is_weighted =
            state.switches.preemption != Preemption::Priority && state.switches.shares == Shares::Weighted;
        if self.ranker.is_full_scan() {
            known.clear();
        }
        if is_weighted && known.iter().all(|&(it, _)| it != partition) {
            known.push((partition, state.deserved(partition).into()));
        }
        let deserved = known.iter().find(|&&(it, _)| it == partition).map(|(_, deserved)| deserved.clone());
        Rules::new(state, lead, priority, deserved)
    }

    /// A resource in which the group would take its leaf past what that is entitled to, and by how much.
    pub(crate) fn overdraft(&mut self, group: &Group) -> Option<(ResourceId, i128)> {
        self.base_rules(group.lead(), 0).overdraft_without_holds(&self.state, &group.least_total(&self.state))
    }

    pub(crate) fn rules_for(&mut self, group: &Group) -> Rules {
        let priority = group.asks().map(|ask| self.state.asks[ask].options.priority).fold(i32::MAX, i32::min);
        self.rules_to_start(group.lead(), priority, |state| group.least_total(state))
    }

    fn rules_to_start(&mut self, lead: AskId, priority: i32, total: impl FnOnce(&State) -> Totals) -> Rules {
        let mut rules = self.base_rules(lead, priority);
        if !rules.by_priority_alone {
            let is_within = rules.overdraft_without_holds(&self.state, &total(&self.state)).is_none();
            rules.find_borrowers(&self.state, is_within, self.preemption.protected_from_reclaim.iter().copied());
        }
        rules
    }

    /// A cheap check that rules out the many asks that have nothing to evict or displace.
    fn may_have_victims(&self, rules: &Rules) -> bool {
        rules.may_have_victims(&self.state)
            || (rules.by_priority_alone && self.earmarks.all().any(|asks| rules.displaces(&self.state, asks[0])))
    }

    /// False if no lone ask with this one's leaf and priority could preempt for `demand`, or for more.
    pub(crate) fn might_evict_for(&mut self, ask: AskId, demand: &Demand) -> bool {
        let rules = self.rules_to_start(ask, self.state.asks[ask].options.priority, |_| Totals::from(&demand.charge));
        self.may_have_victims(&rules) && {
            let bound = self.preemption.evictable.bound(&self.state, &rules, &[]);
            !bound.nodes_for(&self.state, self.state.partition_of(ask), demand).is_empty()
        }
    }

    /// Under `priority`, the nodes on which a lone ask might have room once all that it outranks had gone.
    pub(crate) fn nodes_to_clear_for(&mut self, ask: AskId) -> NodeSet {
        let (rules, state) = (self.base_rules(ask, self.state.asks[ask].options.priority), &self.state);
        let bound = self.preemption.evictable.bound(state, &rules, &[]);
        bound.nodes_for(state, state.partition_of(ask), &state.asks[ask].demand)
    }

    /// The asks whose earmarks are not in a preemptor's way: its own, and those that it displaces.
    fn yielding_to(&self, rules: &Rules, lead: AskId) -> impl Iterator<Item = AskId> {
        let own = self.earmarked_with(lead).first().copied();
        let yields =
            move |asks: &&[AskId]| Some(asks[0]) == own || asks.iter().all(|&ask| rules.displaces(&self.state, ask));
        self.earmarks.all().filter(yields).flatten().copied()
    }

    /// The key under which a failed search is remembered. `None` if its result could depend on more than that key.
    fn kind_of_preemptor(&self, rules: &Rules, group: &Group) -> Option<PreemptorKind> {
        let (state, [member]) = (&self.state, &group.members[..]) else { return None };
        let ask = &state.asks[member.ask];
        let is_ordinary = !self.ranker.is_full_scan()
            && !state.pipeline.orders_victims
            && !state.switches.compares_applications()
            && member.signature.is_signed(state)
            && state.app_of(member.ask).gang.is_none()
            && state.excesses(member.ask).all(|it| matches!(it.quota, Quota::Queue(_)))
            && (!ask.has_earmark() || rules.displaces(state, member.ask))
            && !(state.is_pinned(member.ask) || ask.options.nominated_node().is_some())
            && self.excluded_nodes(member.ask).is_empty();
        is_ordinary.then(|| (state.leaf_of(member.ask), ask.options.priority, member.signature.clone()))
    }

    /// What `priority` or `reclaim` would evict for this group, or else what to retry on. Nothing is evicted.
    pub(crate) fn plan_eviction(
        &mut self,
        host: &mut dyn Host,
        group: &Group,
    ) -> Answer<Result<PreemptionPlan, RetryOn>> {
        let (lead, rules) = (group.lead(), self.rules_for(group));
        if !self.may_have_victims(&rules) {
            return Ok(Err(RetryOn::Room));
        }
        let kind = self.kind_of_preemptor(&rules, group).filter(|_| !host.has_predicate());
        let has_failed = kind.as_ref().is_some_and(|kind| self.preemption.hopeless.contains(kind));
        if has_failed || !self.might_make_room(&rules, group) {
            return Ok(Err(RetryOn::Room));
        }
        let (yielding, excluded): (Vec<_>, _) = (self.yielding_to(&rules, lead).collect(), self.excluded_nodes(lead));
        let waits_for_leaving = !rules.by_priority_alone || self.state.switches.reservations == Reservations::Hold;
        let leaving = self.state.leaving_from(self.state.nodes.releasing().iter().filter(|_| waits_for_leaving));

        let own = self.earmarked_with(lead);
        let bound = (!self.ranker.is_full_scan()).then(|| self.preemption.evictable.bound(&self.state, &rules, &own));
        let mut trial = Transaction::new(&mut self.state);
        trial.remove_from_nodes(yielding);
        trial.remove_all(leaving);
        let mut placer = Placer::on_trial(&mut self.ranker, host, &excluded);
        // New work may take the free room, so that the group needs victims, whose leaving may also free its limit.
        if rules.by_priority_alone && group.exceeds_a_limit(&trial) {
            placer.retry_on = RetryOn::NodeChange;
        }
        let costs = &mut self.preemption.costs;
        let plan = preemption::propose(&mut placer, &mut trial, group, &rules, bound.as_ref(), costs)?;
        let retry_on = placer.retry_on;
        drop(trial);
        self.preemption.hopeless.extend(kind.filter(|_| plan.is_none() && retry_on == RetryOn::Room));

        if let Some(time) = rules.next_eligible_at()
            && self.timers.due(Timer::Victims).is_none_or(|due| time < due)
        {
            self.timers.set(Timer::Victims, time);
        }
        Ok(plan.filter(|it| !it.victims.is_empty() || self.waits_on_others(&it.room)).ok_or(retry_on))
    }

    /// False if too few nodes could have room for the group, even with all that it might evict gone.
    fn might_make_room(&mut self, rules: &Rules, group: &Group) -> bool {
        let (state, own) = (&self.state, self.earmarked_with(group.lead()));
        let Some((member, needed)) = group.commonest(state).filter(|_| !self.ranker.is_full_scan()) else {
            return true;
        };
        let (signature, bound) = (&member.signature, self.preemption.evictable.bound(state, rules, &own));
        let mut nodes = bound.nodes_for(state, signature.partition, &signature.demand);
        self.ranker.drop_known_refusals(state, signature, &mut nodes);
        add_up_to(nodes.iter().map(|node| bound.places(node, &signature.demand)), needed)
    }

    /// Whether a layout without victims is worth an earmark. If it is free already, a `reserve` hook has refused it.
    fn waits_on_others(&self, room: &KeptRoom) -> bool {
        let KeptRoom::Amounts(layout) = room else { return true };
        let own = self.earmarked_with(layout[0].0);
        let is_contested = |node: NodeId| {
            let is_passing =
                |ledger_state: LedgerState| ledger_state == LedgerState::Releasing || ledger_state.is_earmark();
            let mut work = self.state.nodes[node].work.iter();
            work.any(|ask| self.state.asks[*ask].ledger_state().is_some_and(is_passing) && !own.contains(ask))
        };
        layout.iter().any(|(_, place)| is_contested(place.node)) || !self.quotas_too_tight_for(layout).is_empty()
    }

    fn quotas_too_tight_for(&self, layout: &Layout) -> Vec<Quota> {
        let (state, mut total) = (&self.state, Totals::default());
        layout.iter().for_each(|&(ask, _)| total.add(state.asks[ask].charge(), 1));
        state.short_quotas(state.asks[layout[0].0].owner(), &total).collect()
    }

    pub(crate) fn ask_post_filters(&mut self, host: &mut dyn Host, group: &Group) -> Answer<Option<PreemptionPlan>> {
        let (ask, pipeline) = (group.lead(), &self.state.pipeline);
        let mut plugins = pipeline.profile(self.state.asks[ask].profile).plugins.clone();
        plugins.retain(|plugin| pipeline.plugin(*plugin).hooks.post_filter);
        for plugin in plugins {
            let mut victims = host.post_filter(Call { state: &self.state, plugin, ask })?;
            victims.retain(|&victim| self.state.asks[victim].app != self.state.asks[ask].app || !self.is_member(ask));
            if victims.is_empty() {
                continue;
            }
            let (earmarked, excluded) = (self.earmarked_with(ask), self.excluded_nodes(ask));
            let mut trial = Transaction::new(&mut self.state);
            trial.remove_from_nodes(earmarked);
            let mut placer = Placer::on_trial(&mut self.ranker, host, &excluded);
            let plan = preemption::refine(&mut placer, &mut trial, group, &victims)?;
            if let Some(plan) = plan.filter(|plan| !plan.victims.is_empty()) {
                return Ok(Some(plan));
            }
        }
        Ok(None)
    }

    /// Evict the victims of any policy's plan, and keep their room for the preemptor.
    pub(crate) fn apply_preemption(
        &mut self,
        ask: AskId,
        PreemptionPlan { victims, room }: PreemptionPlan,
    ) -> AttemptResult {
        match room {
            KeptRoom::WholeNode(node) => {
                victims.into_iter().for_each(|victim| self.evict(victim, ask));
                self.retry_state_mut(ask).has_preempted = true;
                self.reserve_node(ask, node);
                AttemptResult::Decided
            }
            KeptRoom::Amounts(layout) => {
                let group = self.group_of(ask).expect("a plan is made for a complete group");
                let rules = self.rules_for(&group);
                self.displace_earmarks(&rules, &layout);
                let (state, lead) = (&self.state, layout[0].0);
                let victims: Vec<_> =
                    victims.into_iter().filter(|&it| state.asks[it].status == Status::Running).collect();
                let is_beyond = rules.reclaims() && rules.passes_its_share(state, &group.least_total(state));
                let mut reclaimed = victims.iter().filter(|&&victim| rules.is_reclaimed(state, victim));
                if reclaimed
                    .any(|&victim| state.app_of(lead).was_evicted || is_beyond || rules.is_disputed(state, victim))
                {
                    self.preemption.protected_from_reclaim.extend(layout.iter().map(|&(ask, _)| ask));
                }
                for victim in victims {
                    let app = self.state.asks[victim].owner();
                    self.state.apps[app].was_evicted = true;
                    self.evict(victim, lead);
                }
                self.earmark(layout, LedgerState::Pipelined)
            }
        }
    }

    /// Drop the displaced earmarks that are on the layout's nodes, or that use a quota which the layout needs.
    fn displace_earmarks(&mut self, rules: &Rules, layout: &Layout) {
        let (state, lead, tight) = (&self.state, layout[0].0, self.quotas_too_tight_for(layout));
        let is_in_the_way = |&ask: &AskId| {
            layout.iter().any(|(_, place)| state.asks[ask].node() == Some(place.node))
                || state.quotas(state.asks[ask].owner()).any(|quota| tight.contains(&quota))
        };
        for ask in self.yielding_to(rules, lead).filter(is_in_the_way).collect::<Vec<_>>() {
            self.drop_earmark(ask);
        }
    }
}
