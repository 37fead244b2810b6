//! What each committed change means for the asks that are parked.

use smallvec::SmallVec;

use super::{Engine, Pass};
use crate::arena::{AppId, AskId, NodeId};
use crate::ask::Hold;
use crate::backlog::{Block, Fate, Watch};
use crate::config::{Preemption, Reservations};
use crate::ranking::Lack;
use crate::resources::{Amounts, ResourceId};
use crate::state::{Budget, Excess};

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
    pub(super) fn wake(&mut self, watch: Watch) {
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
        self.claims.openings += u64::from(change > NodeChange::Fuller);
        if self.state.nodes[id].ledger.claims > 0 {
            self.claimed_node_changed(id);
        }
        if !self.backlogs.iter().any(|backlog| backlog.is_watching()) {
            return;
        }
        self.wake(Watch::AnyNode);
        self.wake(Watch::Node(id));
        if change > NodeChange::Fuller {
            self.wake(Watch::Freed);
        }
        if change == NodeChange::Opened {
            self.wake(Watch::NodeOpened);
        }
        let (state, node) = (&self.state, &self.state.nodes[id]);
        node.reservations.iter().for_each(|&ask| self.backlogs[Pass::Reserved as usize].wake_ask(state, ask));
        if change == NodeChange::Fuller || !node.is_open() {
            return;
        }
        let pipelines = state.switches.reservations == Reservations::Hold && node.ledger.leaving > 0;
        let soon = pipelines.then(|| state.ledger_without(id, &[Hold::Releasing]));
        let ledger = soon.as_ref().unwrap_or(&node.ledger);
        for backlog in self.backlogs.iter_mut().filter(|backlog| backlog.is_watching()) {
            // An ask for nothing watches the CPU, which a node need not have.
            let unnamed_cpu = node.offer.get(ResourceId::CPU).is_none().then_some((ResourceId::CPU, 0));
            for (resource, capacity) in node.offer.iter().chain(unnamed_cpu) {
                backlog.open(state, Watch::Room(node.partition, resource), ledger.room(resource), |it| ledger.fits(it));
                if change == NodeChange::Opened {
                    let larger = Watch::Capacity(node.partition, resource);
                    backlog.open(state, larger, capacity, |it| ledger.could_hold(it));
                }
            }
        }
    }

    pub(super) fn headroom_grew(&mut self, budget: Budget, resources: &Amounts) {
        for backlog in self.backlogs.iter_mut().filter(|backlog| backlog.is_watching()) {
            for (resource, _) in resources.iter() {
                let headroom = self.state.headroom(budget, resource).unwrap_or(i128::MAX);
                let available = headroom.clamp(0, i64::MAX.into()) as i64;
                backlog.open(&self.state, Watch::Headroom(budget, resource), available, |_| true);
            }
        }
    }

    pub(super) fn refunded(&mut self, ask: AskId) {
        if self.backlogs.iter().any(|backlog| backlog.is_watching()) {
            let (app, demand) = (self.state.asks[ask].owner(), self.state.asks[ask].demand.clone());
            let budgets: SmallVec<[_; 8]> = self.state.budgets(app).collect();
            budgets.into_iter().for_each(|budget| self.headroom_grew(budget, &demand.charge));
        }
    }

    pub(super) fn block_on_excess(&self, ask: AskId, Excess { budget, resource, .. }: Excess) -> Block {
        let fate = match budget {
            Budget::Account(account) => Fate::Account { account, demand: self.state.asks[ask].demand.serial() },
            Budget::Queue(_) => self.common_fate(ask),
        };
        Block::new(fate, Watch::Headroom(budget, resource))
    }

    pub(super) fn block_on_nodes(&mut self, ask: AskId, lack: Lack) -> Block {
        let partition = self.state.partition_of(ask);
        let may_reserve = self.state.switches.reservations == Reservations::Node && self.may_reserve(ask);
        let watch = match lack {
            Lack::Room if may_reserve => Watch::Capacity(partition, self.scarcest_for(ask, true)),
            Lack::Room => Watch::Room(partition, self.scarcest_for(ask, false)),
            Lack::NodeChange => Watch::AnyNode,
            Lack::Anything => return Block::new(Fate::Alone(ask), Watch::Anything),
        };
        Block::new(self.common_fate(ask), watch)
    }

    fn common_fate(&self, ask: AskId) -> Fate {
        match self.likeness(ask).filter(|_| !self.is_special(ask)) {
            Some(likeness) => Fate::Alike(likeness, self.state.needs_slot(self.state.asks[ask].owner())),
            None => Fate::Alone(ask),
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
