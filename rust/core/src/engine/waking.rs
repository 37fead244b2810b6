//! What each committed change means for the asks that are parked.

use smallvec::SmallVec;

use super::{Engine, Pass};
use crate::arena::{AppId, AskId, NodeId};
use crate::ask::LedgerState;
use crate::backlog::{Block, BlockKey, RequeueEvent};
use crate::config::{Preemption, Reservations};
use crate::ranking::RetryOn;
use crate::resources::{Amounts, ResourceId};
use crate::state::{Excess, Quota};

const MAX_REMEMBERED_SIZES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NodeChange {
    /// Nothing fits that did not before, but a filter may think again.
    Fuller,
    Emptier,
    /// It is new, changed, undrained or no longer reserved.
    Opened,
}

impl Engine {
    pub(super) fn wake(&mut self, watch: RequeueEvent) {
        for backlog in self.backlogs.iter_mut().filter(|backlog| backlog.is_watching()) {
            backlog.open(&self.state, watch, 0, |_| true);
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.backlogs.iter_mut().for_each(|backlog| backlog.open_all(&self.state));
    }

    pub(super) fn wake_app(&mut self, app: AppId) {
        self.backlogs.iter_mut().for_each(|backlog| backlog.wake_app(&self.state, app));
    }

    pub(super) fn node_changed(&mut self, id: NodeId, change: NodeChange) {
        // New work can take its leaf past its guarantee, but under `priority` it never helps.
        let goes_by_guarantees = matches!(self.state.switches.preemption, Preemption::Reclaim | Preemption::Yunikorn);
        self.victims_changed |= change > NodeChange::Fuller || goes_by_guarantees;
        self.earmarks.openings += u64::from(change > NodeChange::Fuller);
        if self.state.nodes[id].ledger.earmarks > 0 {
            self.claimed_node_changed(id);
        }
        if !self.backlogs.iter().any(|backlog| backlog.is_watching()) {
            return;
        }
        self.wake(RequeueEvent::AnyNode);
        self.wake(RequeueEvent::Node(id));
        if change > NodeChange::Fuller {
            self.wake(RequeueEvent::Freed);
        }
        if change == NodeChange::Opened {
            self.wake(RequeueEvent::NodeOpened);
        }
        let (state, node) = (&self.state, &self.state.nodes[id]);
        node.reservations.iter().for_each(|&ask| self.backlogs[Pass::Nominated as usize].wake_ask(state, ask));
        if change == NodeChange::Fuller || !node.is_open() {
            return;
        }
        let pipelines = state.switches.reservations == Reservations::Hold && node.ledger.leaving > 0;
        let soon = pipelines.then(|| state.ledger_without(id, &[LedgerState::Releasing]));
        let ledger = soon.as_ref().unwrap_or(&node.ledger);
        for backlog in self.backlogs.iter_mut().filter(|backlog| backlog.is_watching()) {
            // An ask for nothing watches the CPU, which a node need not have.
            let unnamed_cpu = node.offer.get(ResourceId::CPU).is_none().then_some((ResourceId::CPU, 0));
            for (resource, capacity) in node.offer.iter().chain(unnamed_cpu) {
                backlog.open(state, RequeueEvent::Room(node.partition, resource), ledger.room(resource), |it| {
                    ledger.fits(it)
                });
                if change == NodeChange::Opened {
                    let larger = RequeueEvent::Capacity(node.partition, resource);
                    backlog.open(state, larger, capacity, |it| ledger.fits_when_empty(it));
                }
            }
        }
    }

    pub(super) fn headroom_grew(&mut self, quota: Quota, resources: &Amounts) {
        for backlog in self.backlogs.iter_mut().filter(|backlog| backlog.is_watching()) {
            for (resource, _) in resources.iter() {
                let headroom = self.state.headroom(quota, resource).unwrap_or(i128::MAX);
                let available = headroom.clamp(0, i64::MAX.into()) as i64;
                backlog.open(&self.state, RequeueEvent::Headroom(quota, resource), available, |_| true);
            }
        }
    }

    pub(super) fn refunded(&mut self, ask: AskId) {
        if self.backlogs.iter().any(|backlog| backlog.is_watching()) {
            let (app, demand) = (self.state.asks[ask].owner(), self.state.asks[ask].demand.clone());
            let quotas: SmallVec<[_; 8]> = self.state.quotas(app).collect();
            quotas.into_iter().for_each(|quota| self.headroom_grew(quota, &demand.charge));
        }
    }

    pub(super) fn block_on_excess(&self, ask: AskId, Excess { quota, resource, .. }: Excess) -> Block {
        let block_key = match quota {
            Quota::Account(account) => BlockKey::Account { account, demand: self.state.asks[ask].demand.serial() },
            Quota::Queue(_) => self.shared_block_key(ask),
        };
        Block::new(block_key, RequeueEvent::Headroom(quota, resource))
    }

    pub(super) fn block_on_nodes(&mut self, ask: AskId, retry_on: RetryOn) -> Block {
        let partition = self.state.partition_of(ask);
        let may_reserve = self.state.switches.reservations == Reservations::Node && self.may_reserve(ask);
        let watch = match retry_on {
            RetryOn::Room if may_reserve => RequeueEvent::Capacity(partition, self.scarcest_for(ask, true)),
            RetryOn::Room => RequeueEvent::Room(partition, self.scarcest_for(ask, false)),
            RetryOn::NodeChange => RequeueEvent::AnyNode,
            RetryOn::Anything => return Block::new(BlockKey::Singleton(ask), RequeueEvent::Anything),
        };
        Block::new(self.shared_block_key(ask), watch)
    }

    fn shared_block_key(&self, ask: AskId) -> BlockKey {
        match self.equivalence_key(ask).filter(|_| !self.needs_own_class(ask)) {
            Some(equivalence_key) => {
                BlockKey::Shared(equivalence_key, self.state.needs_slot(self.state.asks[ask].owner()))
            }
            None => BlockKey::Singleton(ask),
        }
    }

    /// Any resource of the ask is right to watch; the scarcest spares the most checks.
    pub(super) fn scarcest_for(&mut self, ask: AskId, by_capacity: bool) -> ResourceId {
        if self.scarcest.len() >= MAX_REMEMBERED_SIZES {
            self.scarcest.clear();
        }
        let (nodes, demand) = (&self.state.nodes, &self.state.asks[ask].demand);
        let columns = if by_capacity { nodes.capacity() } else { nodes.room() };
        let find = || nodes.scarcest(columns, self.state.partition_of(ask), demand);
        *self.scarcest.entry((demand.serial(), by_capacity)).or_insert_with(find)
    }
}
