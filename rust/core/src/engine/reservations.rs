//! Nodes that are kept for one ask: because it is old, requires that node, or has evicted work from it.

use ordered_float::OrderedFloat;

use super::Engine;
use super::cycle::Attempt;
use super::waking::NodeChange;
use crate::arena::{AskId, NodeId};
use crate::ask::Demand;
use crate::backlog::{Block, Fate, Watch};
use crate::config::{Preemption, Reservations};
use crate::host::{Answer, Host};
use crate::nodes::Node;
use crate::output::{EventKind, Termination};
use crate::preemption::{Eviction, Planner};
use crate::ranking::{Lack, Plan};

impl Engine {
    pub(super) fn try_reserved(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Attempt> {
        if let Some((block, _)) = self.quota_block(ask) {
            return Ok(Attempt::Blocked(block));
        }
        let node = self.state.asks[ask].reservation.expect("the reserved pass holds only asks with a reservation");
        let (plan, pinned) = (self.plan(host, ask)?, self.state.is_pinned(ask));
        if pinned && let Some(eviction) = self.plan_pinned_eviction(host, &plan, node)? {
            return Ok(self.evict(ask, eviction));
        }
        let usable = pinned || !self.state.nodes[node].drained;
        let own_lack = match if usable { self.search(host, &plan, Some(node))? } else { Err(Lack::Room) } {
            Ok(placement) => return Ok(self.allocate(ask, placement)),
            Err(lack) if pinned => return Ok(Attempt::Blocked(block_on_one_node(ask, node, lack))),
            Err(lack) => lack,
        };
        Ok(match self.search(host, &plan, None)? {
            Ok(placement) => self.allocate(ask, placement),
            Err(lack) => {
                Attempt::Blocked(Block { fate: Fate::Alone(ask), ..self.block_on_nodes(ask, lack.max(own_lack)) })
            }
        })
    }

    pub(super) fn try_reserving(&mut self, host: &mut dyn Host, plan: &Plan, mut lack: Lack) -> Answer<Attempt> {
        let (nodes, demand) = (&self.state.nodes, &plan.signature.demand);
        let mut large_enough = nodes.open(plan.signature.partition).clone();
        demand.needs.iter().for_each(|(resource, amount)| nodes.capacity().narrow(&mut large_enough, resource, amount));
        let candidates = large_enough.iter().filter(|&node| nodes[node].ledger.could_hold(demand));
        let mut candidates: std::collections::BinaryHeap<_> = candidates
            .map(|node| std::cmp::Reverse((spare(&nodes[node], demand), nodes.tie_break(node), node)))
            .collect();
        while let Some(std::cmp::Reverse((_, _, node))) = candidates.pop() {
            // A node with room has already been refused, perhaps by `reserve`, which cannot be asked on trial.
            if self.state.nodes[node].ledger.fits(demand) {
                continue;
            }
            match plan.objection(&self.state, host, node)? {
                Some(objection) => lack = lack.max(objection),
                None => {
                    self.reserve(plan.ask, node);
                    return Ok(Attempt::Decided);
                }
            }
        }
        Ok(Attempt::Blocked(self.block_on_nodes(plan.ask, lack)))
    }

    pub(super) fn try_required_node(&mut self, host: &mut dyn Host, plan: &Plan) -> Answer<Attempt> {
        let ask = plan.ask;
        let Some(node) = self.state.required_node(ask) else {
            return Ok(Attempt::Blocked(Block::new(Fate::Alone(ask), Watch::NodeOpened)));
        };
        let could_hold = self.state.nodes[node].ledger.could_hold(&plan.signature.demand);
        let (pinned, ordinary): (Vec<_>, Vec<_>) =
            self.state.nodes[node].reservations.iter().partition(|&&other| self.state.is_pinned(other));
        let search = if pinned.is_empty() { self.search(host, plan, Some(node))? } else { Err(Lack::Room) };
        if let Err(lack) = search
            && !(could_hold && self.state.switches.reservations == Reservations::Node)
        {
            return Ok(Attempt::Blocked(block_on_one_node(ask, node, lack)));
        }
        for other in ordinary {
            self.unreserve(other);
            self.refile(other);
        }
        Ok(match search {
            Ok(placement) => self.allocate(ask, placement),
            Err(_) => {
                self.reserve(ask, node);
                Attempt::Decided
            }
        })
    }

    fn plan_pinned_eviction(&mut self, host: &mut dyn Host, plan: &Plan, node: NodeId) -> Answer<Option<Eviction>> {
        if self.state.switches.preemption != Preemption::Yunikorn
            || self.history(plan.ask).is_some_and(|history| history.has_preempted)
            || self.state.nodes[node].ledger.fits(&plan.signature.demand)
        {
            return Ok(None);
        }
        Planner::new(&mut self.state, host, plan).for_required_node(node)
    }

    pub(super) fn evict(&mut self, ask: AskId, Eviction { node, victims }: Eviction) -> Attempt {
        let reason: crate::Name = format!("preempted for {}", self.state.asks[ask].key).into();
        victims.into_iter().for_each(|victim| self.request_release(victim, Termination::Preempted, &reason));
        self.history_mut(ask).has_preempted = true;
        self.reserve(ask, node);
        Attempt::Decided
    }

    fn reserve(&mut self, ask: AskId, node: NodeId) {
        if self.state.asks[ask].reservation != Some(node) {
            self.unreserve(ask);
            self.end_dormancy(ask);
            self.state.asks[ask].reservation = Some(node);
            self.state.nodes.update(node, |node| node.reservations.push(ask));
            self.report_ask(EventKind::NodeReserved, ask, Some(node), None);
            self.node_changed(node, NodeChange::Fuller);
        }
        self.take_slot(self.state.asks[ask].owner());
        self.refile(ask);
    }

    /// The caller refiles the ask if it still waits.
    pub(super) fn unreserve(&mut self, ask: AskId) {
        if let Some(node) = self.state.asks[ask].reservation.take() {
            self.state.nodes.update(node, |node| node.reservations.retain(|&other| other != ask));
            self.report_ask(EventKind::NodeUnreserved, ask, Some(node), None);
            self.node_changed(node, NodeChange::Opened);
        }
    }
}

fn block_on_one_node(ask: AskId, node: NodeId, lack: Lack) -> Block {
    let mut block = Block::new(Fate::Alone(ask), Watch::Node(node));
    // A filter that looks across nodes may be swayed by any of them.
    block.widen(ask, lack);
    block
}

/// The fractions of each free resource that the ask would leave, summed. The lowest, so the fullest node, is reserved.
fn spare(node: &Node, demand: &Demand) -> OrderedFloat<f64> {
    let free = node.offer.iter().map(|(resource, _)| (node.ledger.room(resource), demand.charge.or_zero(resource)));
    OrderedFloat(
        free.filter(|&(free, asked)| free > asked).map(|(free, asked)| (free - asked) as f64 / free as f64).sum(),
    )
}
