//! Everything that is true of the cluster. Deciding reads it; only the engine changes it.

mod audit;
mod quota;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use quota::{Budget, Excess};

use crate::Name;
use crate::app::App;
use crate::arena::{AppId, Arena, AskId, PartitionId, QueueId};
use crate::ask::{Ask, Placement, Status};
use crate::config::Switches;
use crate::host::Pipeline;
use crate::nodes::Nodes;
use crate::queues::{Accounts, Partition, Queues};
use crate::resources::ResourceNames;
use crate::time::Time;

#[derive(Debug, Default)]
pub struct State {
    pub now: Time,
    /// Shared with snapshots, and copied when a name is added.
    pub names: Arc<ResourceNames>,
    pub switches: Switches,
    pub pipeline: Pipeline,
    pub partitions: Arena<PartitionId, Partition>,
    pub queues: Queues,
    pub accounts: Accounts,
    pub apps: Arena<AppId, App>,
    pub asks: Arena<AskId, Ask>,
    pub nodes: Nodes,
    pub(crate) app_ids: FxHashMap<Name, AppId>,
    pub(crate) ask_ids: FxHashMap<Name, AskId>,
}

impl State {
    pub fn find_app(&self, name: &str) -> Option<AppId> {
        self.app_ids.get(name).copied()
    }

    pub fn find_ask(&self, key: &str) -> Option<AskId> {
        self.ask_ids.get(key).copied()
    }

    pub fn find_partition(&self, name: &str) -> Option<PartitionId> {
        self.partitions.iter().find(|(_, partition)| *partition.name == *name).map(|(id, _)| id)
    }

    pub fn app_of(&self, ask: AskId) -> &App {
        &self.apps[self.asks[ask].owner()]
    }

    pub fn leaf_of(&self, ask: AskId) -> QueueId {
        self.app_of(ask).queue
    }

    pub fn partition_of(&self, ask: AskId) -> PartitionId {
        self.queues[self.leaf_of(ask)].partition
    }

    pub fn by_arrival(&self, asks: &[AskId]) -> Vec<AskId> {
        let mut asks = asks.to_vec();
        asks.sort_unstable_by_key(|&ask| self.asks[ask].arrival);
        asks
    }

    /// The pending asks, in the order in which a cycle would come to them now.
    pub fn pending_in_order(&self) -> Vec<AskId> {
        let mut found = Vec::new();
        let mut stack: Vec<_> = self.partitions.iter().map(|(_, partition)| partition.root).collect();
        stack.reverse();
        while let Some(id) = stack.pop() {
            let (queue, first) = (&self.queues[id], found.len());
            let asks = queue.apps.values().flat_map(|&app| &self.apps[app].asks);
            found.extend(asks.filter(|&&ask| self.asks[ask].status == Status::Pending));
            found[first..].sort_by_cached_key(|&ask| (self.app_of(ask).order(&queue.settings), self.asks[ask].order()));
            let mut children = queue.children.clone();
            children.sort_by_cached_key(|&child| std::cmp::Reverse(self.queue_order(child)));
            stack.extend(children);
        }
        found
    }

    /// Enter an ask in a node's ledger.
    pub(crate) fn book(&mut self, id: AskId, placement: Placement) {
        let ask = &mut self.asks[id];
        ask.place_in_node = self.nodes.update(placement.node, |node| {
            node.ledger.add(&ask.demand, &placement.devices, placement.hold, 1);
            node.work.push(id);
            node.work.len() as u32 - 1
        });
        ask.placement = Some(placement);
    }

    /// Reverse exactly what `book` entered.
    pub(crate) fn unbook(&mut self, id: AskId) -> Placement {
        let ask = &mut self.asks[id];
        let (placement, place) = (ask.placement.take().expect("only booked work is unbooked"), ask.place_in_node);
        let moved = self.nodes.update(placement.node, |node| {
            node.ledger.add(&ask.demand, &placement.devices, placement.hold, -1);
            node.work.swap_remove(place as usize);
            node.work.get(place as usize).copied()
        });
        if let Some(moved) = moved {
            self.asks[moved].place_in_node = place;
        }
        placement
    }

    /// Count an ask as pending in its application and queues, or no longer with `times` at -1.
    pub(crate) fn count_pending(&mut self, id: AskId, times: i64) {
        let ask = &self.asks[id];
        let app = &mut self.apps[ask.owner()];
        let (before, priority) = (app.priorities.highest(), Some(ask.options.priority));
        app.priorities.replace(priority.filter(|_| times < 0), priority.filter(|_| times > 0));
        app.pending.add(ask.charge(), times);
        self.queues.update_path(app.queue, |queue| queue.pending.add(ask.charge(), times));
        if before != app.priorities.highest() {
            self.queues.replace_priority(app.queue, before, app.priorities.highest());
        }
    }

    /// Charge an ask to its application, queues and accounts, or refund it with `times` at -1.
    pub(crate) fn charge(&mut self, id: AskId, times: i64) {
        let ask = &self.asks[id];
        let app = &mut self.apps[ask.owner()];
        let tally = if ask.options.placeholder { &mut app.placeholders } else { &mut app.allocated };
        tally.add(ask.charge(), times);
        self.queues.update_path(app.queue, |queue| queue.allocated.add(ask.charge(), times));
        app.accounts.iter().for_each(|&account| self.accounts[account].used.add(ask.charge(), times));
    }

    pub(crate) fn count_preempted(&mut self, id: AskId, times: i64) {
        let (leaf, ask) = (self.leaf_of(id), &self.asks[id]);
        self.queues.update_path(leaf, |queue| queue.preempted.add(ask.charge(), times));
    }
}
