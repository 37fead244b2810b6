//! Parking a blocked ask: which asks are blocked with it, and which events they wait for.

use crate::ask::SharedDemand;
use crate::backlog::{Block, BlockKey, RequeueEvent};
use crate::config::Reservations;
use crate::engine::{Engine, Pass};
use crate::prelude::*;
use crate::ranking::RetryOn;
use crate::state::{Excess, Quota};

const MAX_REMEMBERED_SIZES: usize = 4096;

impl Engine {
    pub(crate) fn park(&mut self, pass: Pass, ask: AskId, block: Block) {
        self.queue.asks.entry(ask).was_parked = true;
        if pass == Pass::Normal && block.key == BlockKey::Singleton(ask) {
            self.retry_state_mut(ask).is_singleton = true;
            self.requeue(ask);
        }
        // Also park the pool of equivalent asks, so that they are not each tried while `maxapplications` is full.
        if let (&BlockKey::Slot(quota), Some(key)) = (&block.key, self.equivalence_key(ask)) {
            let (leaf, alike) = (self.state.leaf_of(ask), BlockKey::Shared(key, Some(quota)));
            self.queue.backlogs[pass as usize].park_pool(&self.state, leaf, alike, RequeueEvent::Slot(quota));
        }
        self.queue.backlogs[pass as usize].park(&self.state, ask, block);
    }

    pub(crate) fn block_on_excess(&self, ask: AskId, excess @ Excess { quota, resource, .. }: Excess) -> Block {
        let block_key = match quota {
            Quota::Account(account) => {
                let holds = self.state.switches.reservations == Reservations::Hold;
                match self.equivalence_key(ask).filter(|key| holds && key.may_keep_room) {
                    // The limit stops all asks of its size, but another might get the hold that this one cannot.
                    Some(_) if self.needs_own_class(ask) => BlockKey::Singleton(ask),
                    key => BlockKey::Account { account, demand: self.state.asks[ask].demand.serial(), key },
                }
            }
            Quota::Queue(_) => self.shared_block_key(ask),
        };
        let mut block = Block::new(block_key, RequeueEvent::Headroom(quota, resource));
        block.events.extend(self.state.is_due_to_late_members(ask, excess).then_some(RequeueEvent::Freed));
        block
    }

    pub(crate) fn block_on_nodes(&mut self, ask: AskId, retry_on: RetryOn) -> Block {
        let partition = self.state.partition_of(ask);
        let may_keep_room = self.state.switches.reservations == Reservations::Node && self.may_keep_room(ask);
        let event = match retry_on {
            RetryOn::Room if may_keep_room => RequeueEvent::Capacity(partition, self.scarcest_for(ask, true)),
            RetryOn::Room => RequeueEvent::Room(partition, self.scarcest_for(ask, false)),
            RetryOn::NodeChange => RequeueEvent::AnyNode,
            RetryOn::Anything => return Block::new(BlockKey::Singleton(ask), RequeueEvent::Anything),
        };
        Block::new(self.shared_block_key(ask), event)
    }

    pub(super) fn shared_block_key(&self, ask: AskId) -> BlockKey {
        match self.equivalence_key(ask).filter(|_| !self.needs_own_class(ask)) {
            Some(key) => BlockKey::Shared(key, self.state.needs_slot(self.state.asks[ask].owner())),
            None => BlockKey::Singleton(ask),
        }
    }

    /// Subscribing to any resource that the ask needs is correct. The scarcest causes the fewest false wake-ups.
    pub(crate) fn scarcest_for(&mut self, ask: AskId, by_capacity: bool) -> ResourceId {
        self.scarcest_of(self.state.partition_of(ask), &self.state.asks[ask].demand.clone(), by_capacity)
    }

    pub(super) fn scarcest_of(
        &mut self,
        partition: PartitionId,
        demand: &SharedDemand,
        by_capacity: bool,
    ) -> ResourceId {
        if self.queue.scarcest.len() >= MAX_REMEMBERED_SIZES {
            self.queue.scarcest.clear();
        }
        let nodes = &self.state.nodes;
        let find = || nodes.scarcest(if by_capacity { nodes.capacity() } else { nodes.room() }, partition, demand);
        *self.queue.scarcest.entry((demand.serial(), by_capacity)).or_insert_with(find)
    }
}
