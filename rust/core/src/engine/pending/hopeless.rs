//! Asks that neither freed room nor preemption can help, and that would otherwise be tried again after every release.

use smallvec::SmallVec;

use crate::backlog::{Block, BlockKey, EquivalenceKey, RequeueEvent};
use crate::config::{Preemption, Reservations};
use crate::engine::Engine;
use crate::kube::{Departure, Moves};
use crate::nodes::NodeSet;
use crate::prelude::*;

/// Why an ask could go to no node whatever was evicted. While that holds, the ask is parked again without an attempt.
#[derive(Clone, Debug)]
pub(super) struct Obstacle {
    key: EquivalenceKey,
    /// `Changes::spec_clock` when the obstacle was found. Any change to a node itself voids the obstacle.
    spec_clock: u64,
    cause: Cause,
    events: SmallVec<[RequeueEvent; 3]>,
}

#[derive(Clone, Debug)]
enum Cause {
    /// The pods that its filters count keep it off every node.
    Pods(Moves),
    /// Its static filters admit only these nodes, which were all too full at this `Changes::clock`.
    FullNodes(NodeSet, u64),
}

impl Engine {
    /// The block for an ask that has just found no node, if no node could take it whatever was evicted.
    pub(crate) fn block_if_hopeless(&mut self, ask: AskId) -> Option<Block> {
        if !self.may_skip_attempts(ask) {
            return None;
        }
        self.block_on_node_specs(ask).or_else(|| self.block_on_counted_pods(ask))
    }

    /// Note if a blocked ask is confined to a part of the cluster that is full, so that changes elsewhere cost little.
    pub(crate) fn note_if_confined(&mut self, ask: AskId, block: &Block) {
        let BlockKey::Shared(key, _) = block.key else { return };
        let preempts = key.preemptor_priority.is_some();
        let is_plain = !key.may_keep_room && (!preempts || self.state.switches.preemption == Preemption::Priority);
        let signature = self.signature(ask).filter(|_| is_plain && self.may_skip_attempts(ask));
        let Some(nodes) = signature.and_then(|it| it.confined_to(&self.state)) else { return };
        let (state, demand) = (&self.state, &self.state.asks[ask].demand);
        let mut possible = state.nodes.scan(state.partition_of(ask), demand);
        possible.add_all(&state.nodes.releasing().iter().collect());
        if preempts {
            possible.add_all(&self.nodes_to_clear_for(ask));
        }
        possible.keep_only(&nodes);
        if possible.is_empty() {
            self.note_obstacle(ask, key, Cause::FullNodes(nodes, self.state.nodes.changes().clock()), block);
        }
    }

    /// The block for a woken ask, if what stopped its last attempt has not changed.
    #[inline]
    pub(crate) fn block_if_still_hopeless(&mut self, ask: AskId) -> Option<Block> {
        let mut obstacle = self.queue.asks.entry(ask).obstacle.take()?;
        let (state, changes) = (&self.state, self.state.nodes.changes());
        let now = (self.equivalence_key(ask)?, changes.spec_clock());
        let holds = match &mut obstacle.cause {
            _ if now != (obstacle.key, obstacle.spec_clock) => false,
            Cause::Pods(moves) => self.signature(ask)?.counted_moves(state) == Some(*moves),
            Cause::FullNodes(nodes, clock) => {
                !changes.since(std::mem::replace(clock, changes.clock())).any(|node| nodes.contains(node))
            }
        };
        let block = holds.then(|| Block { key: self.shared_block_key(ask), events: obstacle.events.clone() })?;
        self.queue.asks.entry(ask).obstacle = Some(obstacle);
        Some(block)
    }

    fn may_skip_attempts(&self, ask: AskId) -> bool {
        self.state.switches.reservations != Reservations::Node
            && self.state.switches.preemption != Preemption::Yunikorn
            && !(self.state.is_pinned(ask) || self.has_post_filter(ask) || self.ranker.is_full_scan())
    }

    /// Every node is too small or fails a static filter, so only a change to a node itself wakes the ask.
    fn block_on_node_specs(&mut self, ask: AskId) -> Option<Block> {
        let (state, pending) = (&self.state, self.queue.asks.entry(ask));
        let clock = state.nodes.changes().spec_clock();
        if pending.suited_at == clock || !self.ranker.suits_no_node(state, pending.signature.as_ref()?) {
            pending.suited_at = clock;
            return None;
        }
        let event = RequeueEvent::Capacity(state.partition_of(ask), self.scarcest_for(ask, true));
        Some(Block::new(self.shared_block_key(ask), event))
    }

    fn block_on_counted_pods(&mut self, ask: AskId) -> Option<Block> {
        let (state, signature) = (&self.state, self.signature(ask)?);
        let (moves, key) = (signature.counted_moves(state)?, self.equivalence_key(ask)?);
        let departure = |other: AskId| {
            let (other, preemptor) = (&state.asks[other], key.preemptor_priority);
            let is_outranked = other.app.is_some() && preemptor.is_some_and(|it| other.options.priority < it);
            let stays = other.is(LedgerState::Allocated) || other.is(LedgerState::Occupied);
            // A hold may wait for any work to end, and what may be reclaimed changes with the queues.
            if !stays || key.may_keep_room || (preemptor.is_some() && state.switches.preemption != Preemption::Priority)
            {
                Departure::Possible
            } else if is_outranked {
                Departure::of_victim(state, other)
            } else {
                Departure::Never
            }
        };
        let is_hopeless = signature.is_kept_off_every_node(state, &departure);
        let block = is_hopeless.then(|| Block::new(self.shared_block_key(ask), RequeueEvent::AnyNode))?;
        self.note_obstacle(ask, key, Cause::Pods(moves), &block);
        Some(block)
    }

    fn note_obstacle(&mut self, ask: AskId, key: EquivalenceKey, cause: Cause, block: &Block) {
        let (spec_clock, events) = (self.state.nodes.changes().spec_clock(), block.events.clone());
        self.queue.asks.entry(ask).obstacle = Some(Obstacle { key, spec_clock, cause, events }.into());
    }
}
