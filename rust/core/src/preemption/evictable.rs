//! An upper bound on the room that preemption could make on each node, so that a hopeless search fails without a trial.

use super::Rules;
use super::rules::Exposure;
use crate::nodes::{Columns, Ledger, NodeSet};
use crate::prelude::*;
use crate::ranking::Lru;

const MAX_TABLES: usize = 64;

/// Each node's room once all that one kind of preemptor might remove has gone.
#[derive(Clone, Debug, Default)]
struct Table {
    room: Columns,
    stamps: SecondaryMap<NodeId, u64>,
    /// The clock of the nodes' changes when this table was last brought up to date.
    seen: u64,
}

/// Preemptors with the same `Exposure` share a table, which is patched as nodes change.
#[derive(Clone, Debug, Default)]
pub struct EvictableRoom(Lru<Exposure, Table>);

impl EvictableRoom {
    /// `own` are the preemptor's earmarked asks, whose room it may use too.
    pub fn bound<'a>(&'a mut self, state: &State, rules: &Rules, own: &[AskId]) -> RoomBound<'a> {
        let (table, changes) = (self.0.entry(rules.exposure(state), MAX_TABLES), state.nodes.changes());
        for id in changes.since(table.seen) {
            let stamp = changes.stamp(id).content;
            if let Some(node) = state.nodes.get(id)
                && std::mem::replace(table.stamps.entry(id), stamp) != stamp
            {
                let ledger = cleared(state, rules, id);
                node.allocatable.iter().for_each(|(resource, _)| table.room.set(resource, id, ledger.room(resource)));
            }
        }
        table.seen = changes.clock();
        let own = own.iter().filter_map(|&ask| state.asks[ask].node()).map(|node| {
            let mut ledger = cleared(state, rules, node);
            let is_own = |&&ask: &&AskId| state.asks[ask].app == Some(rules.app()) && state.asks[ask].has_earmark();
            let left = state.nodes[node].work.iter().filter(is_own).filter(|&&ask| !rules.displaces(state, ask));
            left.for_each(|&ask| state.add_to(&mut ledger, ask, -1));
            (node, ledger)
        });
        RoomBound { room: &table.room, own: own.collect() }
    }
}

fn cleared(state: &State, rules: &Rules, node: NodeId) -> Ledger {
    let mut ledger = state.nodes[node].ledger.clone();
    let removable = state.nodes[node].work.iter().filter(|&&ask| rules.might_remove(state, ask));
    removable.for_each(|&ask| state.add_to(&mut ledger, ask, -1));
    ledger
}

/// The bound for one preemptor.
pub struct RoomBound<'a> {
    room: &'a Columns,
    own: rustc_hash::FxHashMap<NodeId, Ledger>,
}

impl RoomBound<'_> {
    /// The open nodes on which there might be room for an ask of this size.
    pub fn nodes_for(&self, state: &State, partition: PartitionId, demand: &Demand) -> NodeSet {
        let mut nodes = state.nodes.open(partition).clone();
        demand.needs.iter().for_each(|(resource, amount)| self.room.narrow(&mut nodes, resource, amount));
        self.own.keys().filter(|&&node| self.places(node, demand) > 0).for_each(|&node| nodes.set(node, true));
        nodes
    }

    /// At most how many asks of this size the node could take.
    pub fn places(&self, node: NodeId, demand: &Demand) -> i64 {
        match self.own.get(&node) {
            Some(ledger) => demand.times_within(|resource| ledger.room(resource)),
            None => demand.times_within(|resource| self.room.get(resource, node)),
        }
    }
}
