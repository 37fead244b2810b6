//! One signature's ranking, kept exact by evaluating again only the nodes that have changed.

use rustc_hash::FxHashSet;

use super::evaluate::{Candidates, Evaluator};
use super::heap::{Entry, Heaps};
use super::plan::{Lack, Signature};
use crate::arena::NodeId;
use crate::error::{Discrepancy, verify};
use crate::host::Answer;
use crate::nodes::Nodes;

#[derive(Debug, Default)]
pub struct Ranking {
    pub heaps: Heaps,
    /// The clock of the nodes' changes when this was last brought up to date.
    seen: Option<u64>,
    /// Nodes with room that a filter refused and that any change might redeem.
    refused: FxHashSet<NodeId>,
    wanted_before: bool,
}

impl Ranking {
    pub fn is_built(&self) -> bool {
        self.seen.is_some()
    }

    /// Many signatures come only once, and a scan is cheaper than a ranking that is never used again.
    pub fn is_worth_building(&mut self, others_wait: bool) -> bool {
        std::mem::replace(&mut self.wanted_before, true) || others_wait
    }

    pub fn lack(&self) -> Lack {
        if self.refused.is_empty() { Lack::Room } else { Lack::NodeChange }
    }

    /// Returns how many nodes it looked at. Nothing is written until every hook has answered.
    pub fn refresh(
        &mut self,
        evaluator: &mut Evaluator,
        changed: &mut Vec<NodeId>,
        candidates: &mut Candidates,
    ) -> Answer<usize> {
        let (nodes, plan) = (&evaluator.state.nodes, evaluator.plan);
        let Signature { partition, demand, .. } = &*plan.signature;
        let worth_patching = nodes.slots() / 2 + 16;
        changed.clear();
        changed.extend(self.seen.iter().flat_map(|&seen| nodes.changes().since(seen)).take(worth_patching));
        let rebuild = self.seen.is_none() || changed.len() == worth_patching || self.heaps.is_mostly_empty_groups();
        if rebuild {
            nodes.scan(*partition, demand, &mut candidates.nodes);
        } else {
            if plan.may_ask_about_changes {
                // In the order of a scan, so that a fault names the same node.
                changed.sort_unstable();
            }
            candidates.nodes.extend(changed.iter().filter(|&&node| nodes.takes(node, *partition, demand)));
        }
        evaluator.run(plan.kept, candidates)?;
        evaluator.group(candidates)?;

        let width = plan.grouped.count();
        let entry =
            |(index, (node, points))| (Entry::new(nodes, node, points), &candidates.keys[index * width..][..width]);
        let entries = candidates.iter().enumerate().map(entry);
        if rebuild {
            self.refused.clear();
            self.heaps.rebuild(nodes.slots(), entries);
        } else {
            self.patch(changed, entries);
        }
        self.refused.extend(candidates.refused.iter().map(|&(node, _)| node));
        self.seen = Some(nodes.changes().clock());
        Ok(if rebuild { nodes.slots() } else { changed.len() })
    }

    fn patch<'a>(&mut self, changed: &[NodeId], entries: impl Iterator<Item = (Entry, &'a [u64])>) {
        let mut entries = entries.peekable();
        for node in changed {
            match entries.next_if(|(entry, _)| entry.node == *node) {
                Some((entry, key)) => self.heaps.set(entry, key),
                None => self.heaps.remove(*node),
            }
            if !self.refused.is_empty() {
                self.refused.remove(node);
            }
        }
    }

    pub fn audit(&self, nodes: &Nodes, signature: &Signature) -> Result<(), Discrepancy> {
        verify!(self.heaps.is_sound(), "a ranking is out of order");
        for entry in self.heaps.by_slot().filter(|it| Some(nodes.changes().version(it.node)) <= self.seen) {
            let has_room = nodes.takes(entry.node, signature.partition, &signature.demand);
            verify!(has_room && *entry == Entry::new(nodes, entry.node, entry.points()), "a ranking is stale");
        }
        Ok(())
    }
}
