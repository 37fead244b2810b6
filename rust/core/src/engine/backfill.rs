//! Short work on held room: what will end before the room is needed may use it meanwhile, shortest first.

use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use crate::arena::{AskId, NodeId};
use crate::ask::Hold;
use crate::host::{Answer, Host};
use crate::placer::Placer;
use crate::time::Time;
use crate::transaction::Transaction;

/// Asks by how long they run, then by arrival.
type Queue = BTreeSet<(Time, u64, AskId)>;

/// The pending asks that say how long they run, and what has changed since none of them could backfill.
#[derive(Debug, Default)]
pub(super) struct Backfill {
    by_signature: BTreeMap<u64, Queue>,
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
        let (entry, asks) =
            ((duration, self.state.asks[id].arrival, id), self.backfill.by_signature.entry(signature).or_default());
        if !listed {
            asks.remove(&entry);
        } else if asks.insert(entry) {
            self.backfill.changed_signatures.insert(signature);
        }
        if asks.is_empty() {
            self.backfill.by_signature.remove(&signature);
        }
    }

    /// Returns whether an ask was placed.
    pub(super) fn try_backfill(&mut self, host: &mut dyn Host) -> Answer<bool> {
        let mut options = self.backfill_options();
        while let Some((entry @ (duration, _, ask), (signature, windows))) = options.pop_first() {
            let nodes: Vec<_> =
                windows.iter().filter(|&&(_, start)| self.state.now + duration <= start).map(|it| it.0).collect();
            if nodes.is_empty() {
                continue;
            }
            if self.quota_block(ask).is_none() && self.blaming(ask, |engine| engine.backfill_on(host, ask, &nodes))? {
                return Ok(true);
            }
            self.backfill.hindered.insert(signature);
            let later = (std::ops::Bound::Excluded(entry), std::ops::Bound::Unbounded);
            options.extend(
                self.backfill.by_signature[&signature].range(later).next().map(|&next| (next, (signature, windows))),
            );
        }
        self.backfill.changed_nodes.clear();
        self.backfill.changed_signatures.clear();
        Ok(false)
    }

    /// The shortest ask of each signature, with the held nodes that it fits and when each is needed.
    #[expect(clippy::type_complexity)]
    fn backfill_options(&self) -> BTreeMap<(Time, u64, AskId), (u64, Vec<(NodeId, Time)>)> {
        let (state, Backfill { by_signature, changed_nodes, changed_signatures, .. }) = (&self.state, &self.backfill);
        let mut options = BTreeMap::<_, (_, Vec<_>)>::new();
        let held = state.partitions.iter().flat_map(|(id, _)| self.claims.held_nodes(id).map(move |node| (id, node)));
        for (partition, node) in held.take_while(|_| !(changed_nodes.is_empty() && changed_signatures.is_empty())) {
            let is_changed = changed_nodes.contains(&node);
            let start = self.claims.start_on(partition, node).filter(|_| is_changed || !changed_signatures.is_empty());
            let Some(start) = start.filter(|&start| start > state.now && state.nodes[node].is_open()) else { continue };
            let ledger = std::cell::LazyCell::new(|| state.ledger_without(node, &[Hold::Reserved]));
            let mut consider = |signature: u64, asks: &Queue| {
                if let Some(&first @ (duration, _, ask)) = asks.first()
                    && state.now + duration <= start
                    && state.partition_of(ask) == partition
                    && ledger.fits(&state.asks[ask].demand)
                {
                    options.entry(first).or_insert((signature, Vec::new())).1.push((node, start));
                }
            };
            if is_changed {
                by_signature.iter().for_each(|(&signature, asks)| consider(signature, asks));
            } else {
                changed_signatures
                    .iter()
                    .for_each(|it| by_signature.get(it).into_iter().for_each(|asks| consider(*it, asks)));
            }
        }
        options
    }

    fn backfill_on(&mut self, host: &mut dyn Host, ask: AskId, nodes: &[NodeId]) -> Answer<bool> {
        let (plan, mut trial) = (self.plan(host, ask)?, Transaction::new(&mut self.state));
        for &node in nodes {
            trial.work_on(node, Hold::Reserved).into_iter().for_each(|held| drop(trial.lift(held)));
        }
        let search = Placer::binding(&mut self.ranker, host).search(&trial, &plan, Some(nodes))?;
        drop(trial);
        Ok(search.map(|placement| self.allocate(ask, placement)).is_ok())
    }
}
