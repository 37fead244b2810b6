//! What is done for an ask or a gang that cannot start now: wait on leaving work, evict, or have room held.

use super::Engine;
use super::cycle::Attempt;
use super::timers::Timer;
use super::waking::NodeChange;
use crate::Name;
use crate::arena::{AskId, NodeId};
use crate::ask::{Ask, Hold, Status};
use crate::backlog::{Block, Watch};
use crate::config::{Preemption, Reservations};
use crate::host::{Answer, Call, Host};
use crate::output::Termination;
use crate::placer::{FreeRoom, Group, Holder, Placer};
use crate::preemption::{self, Proposal, Rules};
use crate::ranking::Lack;
use crate::resources::Totals;
use crate::state::State;
use crate::transaction::Transaction;

/// An ask that takes less than this of every resource of an average node is not overtaken for long.
const LARGE_FROM: f64 = 0.25;

impl Engine {
    /// Whether `seek_remedy` could do anything for this ask. Most blocked asks stop here.
    pub(super) fn has_remedies(&self, ask: AskId) -> bool {
        let holds = self.state.switches.reservations == Reservations::Hold;
        (holds && (self.may_reserve(ask) || !self.state.nodes.releasing().is_empty()))
            || self.may_preempt(ask)
            || self.state.asks[ask].options.nominated_node.is_some()
            || self.has_post_filter(ask)
    }

    pub(super) fn has_post_filter(&self, ask: AskId) -> bool {
        self.state.pipeline.profile(self.state.asks[ask].profile).post_filters
    }

    pub(super) fn seek_remedy(
        &mut self,
        host: &mut dyn Host,
        group: &Group,
        mut block: Block,
        nodes_tried: bool,
    ) -> Answer<Attempt> {
        let lead = group.lead();
        if nodes_tried && let Some(attempt) = self.try_pipelining(host, group)? {
            return Ok(attempt);
        }
        let preempts = self.state.switches.preemption != Preemption::Yunikorn && self.may_preempt(lead);
        let mut proposal = if preempts { self.plan_eviction(host, group)? } else { None };
        if proposal.is_none() && nodes_tried && self.has_post_filter(lead) {
            proposal = self.ask_post_filters(host, group)?;
        }
        if let Some(proposal) = proposal {
            return Ok(self.carry_out(proposal));
        }
        block.watches.extend((preempts || self.has_post_filter(lead)).then_some(Watch::Victims));
        let holds = self.state.switches.reservations == Reservations::Hold && self.claim_of(lead).is_none();
        if holds
            && nodes_tried
            && group.members.iter().any(|member| self.may_reserve(member.ask))
            && self.is_large(group)
        {
            return self.try_holding(host, group, block);
        }
        Ok(Attempt::Blocked(block))
    }

    fn try_pipelining(&mut self, host: &mut dyn Host, group: &Group) -> Answer<Option<Attempt>> {
        let (state, lead) = (&self.state, group.lead());
        let mut nodes: Vec<_> = match state.switches.reservations {
            Reservations::Hold => state.nodes.releasing().iter().collect(),
            _ => state.node_for(lead, state.asks[lead].options.nominated_node.as_ref()).into_iter().collect(),
        };
        let is_single = group.members.len() == 1 && self.claim_of(lead).is_none();
        nodes.retain(|&node| {
            !is_single || state.ledger_without(node, &[Hold::Releasing]).fits(&state.asks[lead].demand)
        });
        let leaving: Vec<_> = nodes.into_iter().flat_map(|node| state.work_on(node, Hold::Releasing)).collect();
        if leaving.is_empty() {
            return Ok(None);
        }
        let claimed = self.claimed_with(lead);
        let (mut trial, mut placer) = (Transaction::new(&mut self.state), Placer::on_trial(&mut self.ranker, host));
        claimed.into_iter().chain(leaving).for_each(|ask| drop(trial.lift(ask)));
        let layout = placer.lay_out(&mut trial, group, &mut FreeRoom)?;
        drop(trial);
        let waits_on_leaving = |&(ask, ref place): &(AskId, crate::ask::Placement)| {
            let ledger = &self.state.nodes[place.node].ledger;
            ledger.leaving > 0 && (!is_single || !self.fits_now(ask, place.node))
        };
        Ok(layout.filter(|layout| layout.iter().any(waits_on_leaving)).map(|it| self.claim(it, Hold::Pipelined)))
    }

    /// If so, it was refused by a hook that no eviction and no wait will move.
    fn fits_now(&self, ask: AskId, node: NodeId) -> bool {
        self.state.nodes[node].ledger.fits(&self.state.asks[ask].demand) && self.state.pipeline.reserves
    }

    /// What `priority` or `reclaim` would evict for this group. It changes nothing.
    pub(super) fn plan_eviction(&mut self, host: &mut dyn Host, group: &Group) -> Answer<Option<Proposal>> {
        let (lead, claimed) = (group.lead(), self.claimed_with(group.lead()));
        let mut trial = Transaction::new(&mut self.state);
        claimed.into_iter().for_each(|ask| drop(trial.lift(ask)));
        let rules = Rules::new(&trial, lead, &least_total(&trial, group));
        if !rules.anyone_is_exposed(&trial) {
            return Ok(None);
        }
        let priority = trial.asks[lead].options.priority;
        let nodes = trial.nodes.iter().filter(|(_, node)| node.ledger.claims + node.ledger.leaving > 0);
        let work: Vec<_> = nodes.flat_map(|(_, node)| &node.work).copied().collect();
        for ask in work {
            if gives_way(&trial.asks[ask], rules.by_priority_alone, priority) {
                trial.lift(ask);
            } else if !rules.by_priority_alone && trial.asks[ask].hold() == Some(Hold::Releasing) {
                trial.remove(ask);
            }
        }
        let proposal = preemption::propose(&mut Placer::on_trial(&mut self.ranker, host), &mut trial, group, &rules)?;
        drop(trial);
        if let Some(time) =
            rules.ripens.get().filter(|&time| self.timers.due(Timer::Victims).is_none_or(|due| time < due))
        {
            self.timers.set(Timer::Victims, time);
        }
        // With no victim, and no claim or leaving work in the way, it was a `reserve` hook that refused.
        let is_in_the_way =
            |node: NodeId| self.state.nodes[node].ledger.claims + self.state.nodes[node].ledger.leaving > 0;
        let is_ours =
            |node: NodeId| self.claimed_with(lead).iter().any(|&ask| self.state.asks[ask].node() == Some(node));
        let helps = |it: &Proposal| {
            !it.victims.is_empty()
                || it.layout.iter().any(|(_, place)| is_in_the_way(place.node) && !is_ours(place.node))
        };
        Ok(proposal.filter(helps))
    }

    fn ask_post_filters(&mut self, host: &mut dyn Host, group: &Group) -> Answer<Option<Proposal>> {
        let ask = group.lead();
        for plugin in self.state.pipeline.profile(self.state.asks[ask].profile).plugins.clone() {
            if !self.state.pipeline.plugin(plugin).hooks.post_filter {
                continue;
            }
            let (victims, claimed) =
                (host.post_filter(Call { state: &self.state, plugin, ask })?, self.claimed_with(ask));
            let (mut trial, mut placer) = (Transaction::new(&mut self.state), Placer::on_trial(&mut self.ranker, host));
            claimed.into_iter().for_each(|ask| drop(trial.lift(ask)));
            let proposal =
                if victims.is_empty() { None } else { preemption::refine(&mut placer, &mut trial, group, &victims)? };
            if let Some(proposal) = proposal.filter(|proposal| !proposal.victims.is_empty()) {
                return Ok(Some(proposal));
            }
        }
        Ok(None)
    }

    fn carry_out(&mut self, Proposal { victims, layout }: Proposal) -> Attempt {
        let lead = &self.state.asks[layout[0].0];
        let (reason, priority): (Name, _) = (format!("preempted for {}", lead.key).into(), lead.options.priority);
        let by_priority = self.state.switches.preemption == Preemption::Priority;
        for (_, placement) in &layout {
            self.drop_claims_on(placement.node, |claim| gives_way(claim, by_priority, priority));
        }
        for victim in victims {
            if self.state.asks[victim].status == Status::Running {
                self.request_release(victim, Termination::Preempted, &reason);
            }
        }
        self.claim(layout, Hold::Pipelined)
    }

    fn is_large(&self, group: &Group) -> bool {
        let partition = self.state.partition_of(group.lead());
        let (cluster, nodes) = (&self.state.partitions[partition].capacity, self.state.nodes.count(partition));
        let of_a_mean_node =
            Totals::from(&group.members[0].signature.demand.needs).dominant_share(cluster) * nodes as f64;
        group.needed.total > 1 || of_a_mean_node >= LARGE_FROM
    }

    /// How many nodes of the ask's partition may have room held on them.
    pub(super) fn holdable_nodes(&self, ask: AskId) -> usize {
        (self.state.nodes.count(self.state.partition_of(ask)) as f64 * self.state.switches.hold_share).ceil() as usize
    }

    fn try_holding(&mut self, host: &mut dyn Host, group: &Group, mut block: Block) -> Answer<Attempt> {
        let (lead, partition) = (group.lead(), self.state.partition_of(group.lead()));
        let (allowed, held) = (self.holdable_nodes(lead), self.claims.held_nodes(partition).len());
        let avoid = self.history(lead).map(|history| history.avoid.clone()).unwrap_or_default();
        let mut holder = Holder::new(&avoid, allowed.saturating_sub(held), false);
        let mut placer = Placer::on_trial(&mut self.ranker, host);
        let layout = if held < allowed { placer.lay_out(&mut self.state, group, &mut holder)? } else { None };
        let (lack, met_quota) = (placer.lack, placer.met_quota);
        let is_free_already = |&(ask, ref place): &(AskId, crate::ask::Placement)| {
            self.state.nodes[place.node].ledger.fits(&self.state.asks[ask].demand)
        };
        if let Some(layout) = layout.filter(|layout| layout.len() > 1 || !layout.iter().all(is_free_already)) {
            return Ok(self.claim(layout, Hold::Reserved));
        }
        let larger_node = match group.members.len() {
            1 => Watch::Capacity(partition, self.scarcest_for(lead, true)),
            _ => Watch::NodeOpened,
        };
        let no_share = held >= allowed || holder.ran_out_of_share;
        block.watches.extend(if no_share { [Watch::HoldEnded, Watch::NodeOpened].to_vec() } else { vec![larger_node] });
        block.watches.extend(met_quota.then_some(Watch::Freed));
        block.watches.extend((lack > Lack::Room).then_some(Watch::AnyNode));
        Ok(Attempt::Blocked(block))
    }

    /// `allowed` is how many more evictions the budget can bear; `None` forgets it.
    pub fn set_disruption_budget(&mut self, name: Name, allowed: Option<i64>) {
        match allowed {
            Some(allowed) => self.state.disruption_budgets.insert(name, allowed),
            None => self.state.disruption_budgets.remove(&name),
        };
    }

    /// Tell the engine a node's value of an attribute that gangs keep within.
    pub fn set_domain(&mut self, attribute: &Name, node: NodeId, domain: Option<Name>) {
        if self.state.topologies.domain(attribute, node) != domain.as_ref() {
            self.state.topologies.set(attribute, node, domain);
            self.drop_claims_on(node, |_| true);
            self.node_changed(node, NodeChange::Opened);
        }
    }

    /// Start to keep the values of a node attribute. Returns whether they have yet to be given with `set_domain`.
    pub fn track_topology(&mut self, attribute: Name) -> bool {
        self.state.topologies.track(attribute)
    }
}

/// Held room yields to any preemptor. As in Kubernetes, so does the pipelined room of an ask of lower priority.
fn gives_way(claim: &Ask, by_priority: bool, priority: i32) -> bool {
    match claim.hold() {
        Some(Hold::Reserved) => true,
        Some(Hold::Pipelined) => by_priority && claim.options.priority < priority,
        _ => false,
    }
}

/// What the members that must start add up to at least.
pub(super) fn least_total(state: &State, group: &Group) -> Totals {
    let mut total = Totals::default();
    for &resource in state.names.alphabetical() {
        let mut amounts: Vec<_> = group.members.iter().map(|it| it.signature.demand.charge.or_zero(resource)).collect();
        amounts.sort_unstable();
        total.add_one(resource, amounts.into_iter().take(group.needed.total as usize).map(i128::from).sum());
    }
    total
}
