//! Short work on held room: what will end before the room is needed may use it meanwhile, shortest first.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use super::Engine;
use crate::arena::{AskId, NodeId, Sidecar};
use crate::ask::Hold;
use crate::host::{Answer, Host};
use crate::placer::Placer;
use crate::resources::ResourceId;
use crate::time::Time;
use crate::transaction::Transaction;

/// The resources that rule out most held nodes before their ledgers are looked at.
const GLANCE: [ResourceId; 3] = [ResourceId::CPU, ResourceId::MEMORY, ResourceId::DEVICE];

/// An ask, ordered by how long it runs and then by arrival.
type Entry = (Time, u64, AskId);

/// The held nodes that asks of one signature fit, and when each is needed.
struct Windows {
    signature: u64,
    nodes: Vec<(NodeId, Time)>,
}

/// The pending asks that say how long they run, and what has changed since none of them could backfill.
#[derive(Debug, Default)]
pub(super) struct Backfill {
    by_signature: BTreeMap<u64, BTreeSet<Entry>>,
    /// For each held node, its room of each of `GLANCE` with the hold lifted, as of its last change.
    held_room: Sidecar<NodeId, [i64; GLANCE.len()]>,
    changed_nodes: BTreeSet<NodeId>,
    changed_signatures: BTreeSet<u64>,
    /// Signatures that would have fitted but for a quota or a hook, which can change while no held node does.
    hindered: BTreeSet<u64>,
}

impl Backfill {
    pub fn node_changed(&mut self, node: NodeId) {
        self.changed_nodes.insert(node);
    }

    pub fn retry_the_hindered(&mut self) {
        self.changed_signatures.append(&mut self.hindered);
    }
}

impl Engine {
    /// List or unlist a signed ask.
    pub(super) fn list_for_backfill(&mut self, id: AskId, listed: bool) {
        let Some(duration) = self.state.asks[id].options.duration else { return };
        let Some(signature) = self.signature(id).map(|signature| signature.serial()) else { return };
        let entry = (duration, self.state.asks[id].arrival, id);
        let asks = self.backfill.by_signature.entry(signature).or_default();
        if !listed {
            asks.remove(&entry);
        } else if asks.insert(entry) && (asks.first() == Some(&entry) || self.backfill.hindered.contains(&signature)) {
            self.backfill.changed_signatures.insert(signature);
        }
        if asks.is_empty() {
            self.backfill.by_signature.remove(&signature);
            self.backfill.changed_signatures.remove(&signature);
        }
    }

    /// Returns whether an ask was placed.
    pub(super) fn try_backfill(&mut self, host: &mut dyn Host) -> Answer<bool> {
        for &node in self.backfill.changed_nodes.iter().filter(|&&node| self.state.nodes.get(node).is_some()) {
            let ledger = self.state.ledger_without(node, &[Hold::Reserved]);
            *self.backfill.held_room.entry(node) = GLANCE.map(|resource| ledger.room(resource).max(0));
        }
        let mut options = self.backfill_options();
        while let Some((entry @ (duration, _, ask), windows)) = options.pop_first() {
            let in_time = windows.nodes.iter().filter(|&&(_, start)| self.state.now + duration <= start);
            let nodes: Vec<_> = in_time.map(|&(node, _)| node).collect();
            if nodes.is_empty() {
                continue;
            }
            if self.quota_block(ask).is_none() && self.blaming(ask, |engine| engine.backfill_on(host, ask, &nodes))? {
                return Ok(true);
            }
            self.backfill.hindered.insert(windows.signature);
            let mut longer = self.backfill.by_signature[&windows.signature].range((Excluded(entry), Unbounded));
            options.extend(longer.next().map(|&next| (next, windows)));
        }
        self.backfill.changed_nodes.clear();
        self.backfill.changed_signatures.clear();
        Ok(false)
    }

    /// The shortest ask of each signature that fits some held node in time.
    fn backfill_options(&self) -> BTreeMap<Entry, Windows> {
        let (state, Backfill { by_signature, changed_nodes, changed_signatures, .. }) = (&self.state, &self.backfill);
        let mut options = BTreeMap::<_, Windows>::new();
        if by_signature.is_empty() || (changed_nodes.is_empty() && changed_signatures.is_empty()) {
            return options;
        }
        let nodes: Vec<_> = match changed_signatures.is_empty() {
            true => changed_nodes.iter().copied().filter(|&node| state.nodes.get(node).is_some()).collect(),
            false => {
                let firsts = changed_signatures.iter().filter_map(|signature| by_signature.get(signature)?.first());
                let needs =
                    |&(_, _, ask): &Entry| GLANCE.map(|resource| state.asks[ask].demand.needs.or_zero(resource));
                let needs: Vec<_> = firsts.map(needs).collect();
                let might_fit =
                    |room: &[i64; 3]| needs.iter().any(|needs| needs.iter().zip(room).all(|(need, has)| need <= has));
                let held = state.partitions.iter().flat_map(|(id, _)| self.claims.held_nodes(id));
                held.filter(|node| {
                    self.backfill.held_room.get(*node).is_none_or(might_fit) || changed_nodes.contains(node)
                })
                .collect()
            }
        };
        for node in nodes.into_iter().filter(|&node| state.nodes[node].is_open()) {
            let partition = state.nodes[node].partition;
            let start = LazyCell::new(|| self.claims.start_on(partition, node).unwrap_or(state.now));
            let ledger = LazyCell::new(|| state.ledger_without(node, &[Hold::Reserved]));
            let consider = |&signature: &u64| {
                if let Some(&first @ (duration, _, ask)) = by_signature.get(&signature).and_then(BTreeSet::first)
                    && state.now < *start
                    && state.now + duration <= *start
                    && state.partition_of(ask) == partition
                    && ledger.fits(&state.asks[ask].demand)
                {
                    options.entry(first).or_insert(Windows { signature, nodes: Vec::new() }).nodes.push((node, *start));
                }
            };
            if changed_nodes.contains(&node) {
                by_signature.keys().for_each(consider);
            } else {
                changed_signatures.iter().for_each(consider);
            }
        }
        options
    }

    fn backfill_on(&mut self, host: &mut dyn Host, ask: AskId, nodes: &[NodeId]) -> Answer<bool> {
        let held: Vec<_> = nodes.iter().flat_map(|&node| self.state.work_on(node, Hold::Reserved)).collect();
        let (plan, mut trial) = (self.plan(host, ask)?, Transaction::new(&mut self.state));
        trial.lift_all(held);
        let search = Placer::binding(&mut self.ranker, host).search(&trial, &plan, Some(nodes))?;
        drop(trial);
        Ok(search.map(|placement| self.allocate(ask, placement)).is_ok())
    }
}
