//! What is done for an ask or a gang that cannot start now: wait on leaving work, evict, or have room held.

use super::Engine;
use super::cycle::AttemptResult;
use crate::arena::{AskId, NodeId};
use crate::ask::LedgerState;
use crate::backlog::{Block, RequeueEvent};
use crate::config::{Preemption, Reservations};
use crate::host::{Answer, Host};
use crate::placer::{FreeRoom, Group, Layout, Placer};
use crate::ranking::RetryOn;
use crate::transaction::Transaction;

impl Engine {
    /// Whether `handle_unschedulable` could do anything for this ask. Most blocked asks stop here.
    pub(super) fn can_make_room(&self, ask: AskId) -> bool {
        let holds = self.state.switches.reservations == Reservations::Hold;
        (holds && (self.may_reserve(ask) || !self.state.nodes.releasing().is_empty()))
            || self.may_preempt(ask)
            || self.state.asks[ask].options.nominated_node().is_some()
            || self.has_post_filter(ask)
    }

    /// The mildest remedy first. Without `nodes_tried`, it is a quota that gave the `block`.
    pub(super) fn handle_unschedulable(
        &mut self,
        host: &mut dyn Host,
        group: &Group,
        mut block: Block,
        nodes_tried: bool,
    ) -> Answer<AttemptResult> {
        let lead = group.lead();
        if nodes_tried && let Some(layout) = self.plan_pipelining(host, group, &mut block)? {
            return Ok(self.earmark(layout, LedgerState::Pipelined));
        }
        block.watches.extend(self.state.nominated_node(lead).map(RequeueEvent::Node));
        if self.state.switches.preemption != Preemption::Yunikorn && self.may_preempt(lead) {
            match self.plan_eviction(host, group)? {
                Ok(plan) => return Ok(self.apply_preemption(group, plan)),
                Err(retry_on) => {
                    block.single_out(lead, retry_on);
                    self.victims_are_filtered |= retry_on > RetryOn::Room;
                }
            }
            block.watches.push(RequeueEvent::Victims);
        }
        if nodes_tried && self.has_post_filter(lead) {
            if let Some(plan) = self.ask_post_filters(host, group)? {
                return Ok(self.apply_preemption(group, plan));
            }
            block.watches.push(RequeueEvent::Victims);
        }
        if nodes_tried && self.is_due_a_hold(group) {
            return self.try_holding(host, group, block);
        }
        Ok(AttemptResult::Blocked(block))
    }

    /// Where the group would go once the work that is leaving has left. What it lacks is added to `block`.
    fn plan_pipelining(&mut self, host: &mut dyn Host, group: &Group, block: &mut Block) -> Answer<Option<Layout>> {
        let (state, lead) = (&self.state, group.lead());
        let mut nodes: Vec<NodeId> = match state.switches.reservations {
            Reservations::Hold => state.nodes.releasing().iter().collect(),
            _ => state.nominated_node(lead).into_iter().collect(),
        };
        if group.members.len() == 1 && self.earmark_of(lead).is_none() {
            nodes.retain(|&node| state.ledger_without(node, &[LedgerState::Releasing]).fits(&state.asks[lead].demand));
        }
        let leaving = state.leaving_from(nodes);
        if leaving.is_empty() {
            return Ok(None);
        }
        let (earmarked, excluded_nodes) = (self.earmarked_with(lead), self.excluded_nodes(lead));
        let mut trial = Transaction::new(&mut self.state);
        trial.remove_from_nodes(earmarked.into_iter().chain(leaving));
        let mut placer = Placer::on_trial(&mut self.ranker, host, &excluded_nodes);
        let layout = placer.lay_out(&mut trial, group, &mut FreeRoom)?;
        drop(trial);
        let waits = |layout: &Layout| layout.iter().any(|(_, place)| self.state.nodes[place.node].ledger.leaving > 0);
        block.widen(lead, placer.retry_on);
        block.watches.extend(placer.met_quota.then_some(RequeueEvent::Freed));
        Ok(layout.filter(waits))
    }
}
