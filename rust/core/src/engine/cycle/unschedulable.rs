//! What is done for an ask or gang that cannot start now: pipeline it on leaving work, preempt, or hold room.

use crate::backlog::{Block, BlockKey, RequeueEvent};
use crate::config::{Preemption, Reservations};
use crate::engine::{AttemptResult, Engine};
use crate::placer::{FreeRoom, Group, Layout, Placer};
use crate::prelude::*;
use crate::ranking::RetryOn;
use crate::transaction::Transaction;

impl Engine {
    /// Whether `handle_unschedulable` could do anything for this ask. Most blocked asks stop here.
    pub(crate) fn can_make_room(&self, ask: AskId) -> bool {
        let holds_are_on = self.state.switches.reservations == Reservations::Hold;
        (holds_are_on && (self.may_keep_room(ask) || !self.state.nodes.releasing().is_empty()))
            || self.may_preempt(ask)
            || self.state.asks[ask].options.nominated_node().is_some()
            || self.has_post_filter(ask)
    }

    /// Try the least disruptive way first. Without `nodes_tried`, `block` came from a quota and not from the nodes.
    pub(crate) fn handle_unschedulable(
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
        block.events.extend(self.state.nominated_node(lead).map(RequeueEvent::Node));
        if self.state.switches.preemption != Preemption::Yunikorn && self.may_preempt(lead) {
            let is_spare = self.state.is_beyond_min_resources(lead);
            match if is_spare { Err(RetryOn::Room) } else { self.plan_eviction(host, group)? } {
                Ok(plan) => return Ok(self.apply_preemption(lead, plan)),
                Err(retry_on) => {
                    block.make_singleton_if_uncacheable(lead, retry_on);
                    self.preemption.plan_failed(retry_on);
                }
            }
            block.events.push(RequeueEvent::Victims);
        }
        if nodes_tried && self.has_post_filter(lead) {
            if let Some(plan) = self.ask_post_filters(host, group)? {
                return Ok(self.apply_preemption(lead, plan));
            }
            block.events.push(RequeueEvent::Victims);
        }
        if self.is_due_a_hold(group) {
            return self.try_holding(host, group, block);
        }
        // A head shares its pool with extra holds, the first of which becomes the head after it.
        block.events.extend(matches!(block.key, BlockKey::Held(_)).then_some(RequeueEvent::HoldEnded));
        Ok(AttemptResult::Blocked(block))
    }

    /// Where the group would fit once the leaving work has left. On failure, `block` gains the events to wait for.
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
        let (earmarked, excluded) = (self.earmarked_with(lead), self.excluded_nodes(lead));
        let mut trial = Transaction::new(&mut self.state);
        trial.remove_from_nodes(earmarked.into_iter().chain(leaving));
        let mut placer = Placer::on_trial(&mut self.ranker, host, &excluded);
        let layout = placer.lay_out(&mut trial, group, &mut FreeRoom)?;
        drop(trial);
        let waits = |layout: &Layout| layout.iter().any(|(_, place)| self.state.nodes[place.node].ledger.leaving > 0);
        block.also_retry_on(lead, placer.retry_on);
        block.events.extend(placer.blocked_by_quota.then_some(RequeueEvent::Freed));
        Ok(layout.filter(waits))
    }
}
